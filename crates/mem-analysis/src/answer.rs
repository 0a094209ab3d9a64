//! What every answer can do, in any front end.

use mem_report::Report;
use serde::Serialize;

use crate::note::{Spelling, spell_all};
use crate::units::printable;
use crate::verdict::{Conclusion, Verdict};

/// A typed answer. It serialises to its figures, and [`json`](Self::json) adds its words.
pub trait Answer: Send + Sync {
    /// Its verdict, caveats and advice.
    fn conclusion(&self) -> &Conclusion;

    /// The paragraphs of its text that come before the conclusion.
    fn figures_text(&self) -> Vec<String>;

    /// What follows the conclusion.
    fn closing_text(&self) -> Option<String> {
        None
    }

    /// What the command prints as JSON.
    fn json(&self, spelling: Spelling) -> String;

    /// Its picture, if it has one, without the conclusion.
    fn picture(&self) -> Option<Report> {
        None
    }

    /// An answer that was asked for no verdict is a yes.
    fn verdict(&self) -> Verdict {
        self.conclusion().verdict().unwrap_or(Verdict::Yes)
    }

    /// What the command prints.
    fn text(&self, spelling: Spelling) -> String {
        let mut paragraphs = self.figures_text();
        paragraphs.extend(
            self.conclusion()
                .paragraphs(spelling)
                .chain(self.closing_text()),
        );
        printable(paragraphs.join("\n\n").trim_end())
    }

    /// Its page, with the same verdict and caveats as its text.
    fn page(&self, spelling: Spelling) -> Option<Report> {
        let page = self.picture()?.text(self.text(spelling));
        Some(self.conclusion().add_to(page, spelling))
    }
}

/// The keys that every answer with a conclusion has.
#[derive(Serialize)]
struct Json<'a, Figures> {
    #[serde(flatten)]
    figures: &'a Figures,
    verdict_text: Option<String>,
    advice: Option<String>,
    unsettled: Vec<String>,
    caveats: Vec<String>,
}

pub(crate) fn to_json(
    figures: &impl Serialize,
    conclusion: &Conclusion,
    spelling: Spelling,
) -> String {
    plain_json(&Json {
        figures,
        verdict_text: conclusion.verdict_text(spelling),
        advice: conclusion.advice_text(spelling),
        unsettled: spell_all(&conclusion.gaps, spelling),
        caveats: spell_all(conclusion.gaps.iter().chain(&conclusion.caveats), spelling),
    })
}

pub(crate) fn plain_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("an answer's keys are text")
}
