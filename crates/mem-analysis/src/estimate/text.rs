//! An estimate as text and as a page.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mem_report::Report;

use super::answer::EstimateAnswer;
use super::answer::EstimateRemedy;
use crate::answer::{Answer, to_json};
use crate::note::Spelling;
use crate::question::Asker;
use crate::recompute::without_numbers;
use crate::units::{rough_size, share_line};
use crate::verdict::Conclusion;

const MODULES_SHOWN: usize = 8;

impl EstimateAnswer {
    fn shares<'a>(&self, title: String, sizes: impl Iterator<Item = (&'a str, u64)>) -> String {
        let lines = sizes.map(|(name, bytes)| share_line(bytes, self.peak_live_bytes, name));
        Vec::from_iter([title].into_iter().chain(lines)).join("\n")
    }

    /// Numbered layers count together.
    fn module_groups(&self) -> Vec<(String, u64)> {
        let mut groups: BTreeMap<String, u64> = BTreeMap::new();
        for (module, bytes) in &self.by_module {
            *groups.entry(without_numbers(module)).or_default() += bytes;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|&(_, bytes)| Reverse(bytes));
        groups.truncate(MODULES_SHOWN);
        groups
    }

    fn needs(&self) -> String {
        let line = |name: &str, bytes| format!("\n  {:>11}  {name}", rough_size(bytes));
        let mut text = String::from("The peak of each phase, with kernels' scratch");
        text.extend(
            self.by_phase
                .iter()
                .map(|(phase, &bytes)| line(&format!("{phase:?}").to_lowercase(), bytes)),
        );
        if self.build_peak_bytes > self.by_phase.values().copied().max().unwrap_or(0) {
            text += &line(
                "building the model, if that is on the card",
                self.build_peak_bytes,
            );
        }
        if self.device != "cpu" {
            text += &line(
                "reserved by the allocator, by its model",
                self.peak_reserved_bytes,
            );
        }
        text
    }
}

impl Answer for EstimateAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }

    fn picture(&self) -> Option<Report> {
        self.replay(&Asker::default())
            .ok()
            .filter(|_| self.peak_live_bytes > 0)?
            .picture()
    }

    fn closing_text(&self) -> Option<String> {
        let line = |remedy: &EstimateRemedy| {
            let is_within = self
                .capacity
                .is_some_and(|it| remedy.needed_bytes <= it.usable_bytes);
            let verdict = match remedy.fits {
                None => "unknown",
                Some(true) => "fits",
                Some(false) if is_within => "fragments",
                Some(false) => "too large",
            };
            format!(
                "\n  {:>11}  {verdict:<9}  {}",
                rough_size(remedy.needed_bytes),
                remedy.change
            )
        };
        let lines = String::from_iter(self.remedies.iter().map(line));
        (!lines.is_empty()).then(|| format!("What would make it fit, each with its peak{lines}"))
    }

    fn figures_text(&self) -> Vec<String> {
        let name = &self.varied;
        let found = self.max.zip(self.why.as_ref()).map(|(max, why)| match max {
            0 => format!("No {name} fits. {why}"),
            _ => format!("The largest {name} that fits is {max}. {why}"),
        });
        let what = if self.serving.is_some() {
            "Serving"
        } else if self.observed.is_step {
            "A steady step"
        } else {
            "The job"
        };
        let versions = self
            .recipe
            .transformers
            .iter()
            .map(|version| format!(" and transformers {version}"));
        let title = format!(
            "{what} on {}, estimated with no device, on torch {}{}: peak {}",
            self.device,
            self.recipe.torch,
            String::from_iter(versions),
            rough_size(self.peak_live_bytes)
        );
        let groups = self.module_groups();
        let mut paragraphs = Vec::from_iter(found);
        paragraphs.extend(self.assumed_recipe.clone());
        paragraphs.extend(self.recipe.make_fit.iter().map(|it| {
            format!(
                "Within its budget of {}, make_fit {}.",
                rough_size(it.capacity_bytes),
                it.describe()
            )
        }));
        if let Some(serving) = &self.serving {
            paragraphs.push(format!("{title}\n{}", serving.text()));
        } else {
            let categories = self
                .by_category
                .iter()
                .map(|(it, &bytes)| (it.name(), bytes));
            paragraphs.push(self.shares(title, categories));
            let modules = groups.iter().map(|(name, bytes)| (&**name, *bytes));
            paragraphs.push(self.shares("The largest modules at the peak".into(), modules));
            paragraphs.push(self.needs());
        }
        paragraphs.extend(
            self.capacity
                .map(|capacity| format!("Capacity {}.", capacity.describe())),
        );
        paragraphs
    }
}
