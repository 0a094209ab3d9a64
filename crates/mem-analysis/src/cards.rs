//! Which cards are known?

use serde::{Deserialize, Serialize};

use crate::answer::{Answer, to_json};
use crate::card::Card;
use crate::error::Result;
use crate::note::Spelling;
use crate::question::{Asker, Question};
use crate::units::rough_size;
use crate::verdict::Conclusion;

/// Lists the known cards. It has no options.
#[derive(Clone, Copy, Debug, Default, clap::Args, Deserialize)]
#[non_exhaustive]
pub struct CardsOptions {}

/// The answer to [`CardsOptions`].
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CardsAnswer {
    /// Each card.
    pub cards: Vec<CardRow>,
    #[serde(skip)]
    conclusion: Conclusion,
}

/// A card, and what a job gets of it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CardRow {
    /// The card.
    #[serde(flatten)]
    pub card: Card,
    /// Its total, less the runtime's share.
    pub usable_bytes: u64,
}

impl Question for CardsOptions {
    type Answer = CardsAnswer;

    fn ask(&self, _: &Asker) -> Result<CardsAnswer> {
        let row = |&card: &Card| CardRow {
            card,
            usable_bytes: card.usable_bytes(),
        };
        let mut conclusion = Conclusion::default();
        conclusion.caveat("The figures under `sourced` come from users' out-of-memory reports and logs. The others, and all speeds, are assumed.");
        conclusion.caveat("A job with collectives gets less, by their buffers. A 910C counts as one of its two dies.");
        Ok(CardsAnswer {
            cards: Card::all().iter().map(row).collect(),
            conclusion,
        })
    }
}

impl Answer for CardsAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn figures_text(&self) -> Vec<String> {
        let headings = [
            "card",
            "device",
            "total",
            "runtime",
            "usable",
            "TFLOP/s",
            "TB/s",
            "link GB/s",
            "sourced",
            "also",
        ];
        let rows = self.cards.iter().map(|CardRow { card, usable_bytes }| {
            [
                card.name.into(),
                card.kind.name().into(),
                rough_size(card.total_bytes),
                rough_size(card.runtime_bytes),
                rough_size(*usable_bytes),
                (card.speeds.flops / 1e12).to_string(),
                (card.speeds.memory_bytes_per_second / 1e12).to_string(),
                (card.speeds.link_bytes_per_second / 1e9).to_string(),
                card.sourced.join(", "),
                card.aliases.join(", "),
            ]
        });
        let line = |[
            name,
            kind,
            total,
            runtime,
            usable,
            flops,
            memory,
            link,
            sourced,
            also,
        ]: [String; 10]| {
            let text = format!(
                "{name:<11}{kind:<6}{total:>11}{runtime:>12}{usable:>12}{flops:>9}{memory:>6}{link:>11}  {sourced:<16}{also}"
            );
            text.trim_end().to_owned()
        };
        let lines = [headings.map(String::from)]
            .into_iter()
            .chain(rows)
            .map(line);
        vec![Vec::from_iter(lines).join("\n")]
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }
}
