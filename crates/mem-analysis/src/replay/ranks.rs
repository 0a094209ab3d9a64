//! Many ranks: a row for each, and the one to explain.

use super::answer::ReplayAnswer;
use super::comparison::Load;
use super::figures::{Comparison, Rank};
use crate::note::Note;
use crate::units::rough_size;
use crate::verdict::{Finding, Verdict};

impl Rank {
    pub(crate) fn of_file(file: &str) -> Self {
        let name = file.to_lowercase();
        let number_after = |word: &str| {
            name.rmatch_indices(word).find_map(|(at, _)| {
                let rest = name[at + word.len()..].trim_start_matches(['_', '-', '=']);
                rest.split(|c: char| !c.is_ascii_digit())
                    .next()?
                    .parse()
                    .ok()
            })
        };
        Self {
            file: file.into(),
            rank: ["rank", "ascend_pytorch_profiler", "worker"]
                .into_iter()
                .find_map(number_after),
            ..Self::default()
        }
    }

    fn of(answer: &ReplayAnswer) -> Self {
        let named = Self::of_file(&answer.loaded.file);
        let recorded = answer.recorded.as_ref();
        let death = recorded.and_then(|it| it.death());
        let process = answer.loaded.recording.as_ref().and_then(|it| it.process());
        Self {
            rank: process.and_then(|it| it.rank).or(named.rank),
            device: recorded.map(|it| it.recorded_device.clone()),
            peak_live_bytes: Some(answer.peak_live_bytes),
            recorded_peak_reserved_bytes: recorded.and_then(|it| it.recorded_peak_reserved_bytes),
            ran_out_of_memory: death.is_some(),
            cause: death.map(|it| it.cause),
            fits: answer.conclusion.verdict().and_then(Verdict::as_bool),
            ..named
        }
    }

    pub(super) const HEADINGS: [&str; 6] = ["file", "rank", "device", "peak live", "reserved", ""];

    pub(super) fn cells(&self) -> [String; 6] {
        let size = |bytes: Option<u64>| bytes.map(rough_size).unwrap_or_default();
        let mut remarks = Vec::from_iter(
            self.cause
                .map(|it| format!("out of memory ({})", it.words())),
        );
        remarks.extend(
            (self.fits == Some(false) && !self.ran_out_of_memory).then(|| "does not fit".into()),
        );
        remarks.extend(self.explained.then(|| "explained".into()));
        [
            self.file.clone(),
            self.rank.map(|it| it.to_string()).unwrap_or_default(),
            self.device.clone().unwrap_or_default(),
            size(self.peak_live_bytes),
            size(self.recorded_peak_reserved_bytes),
            remarks.join(", "),
        ]
    }
}

/// What is kept of each file.
struct Summary {
    row: Rank,
    load: Load,
    verdict: Option<Verdict>,
    gap: Option<Note>,
}

impl Summary {
    /// One that died, then one that does not fit, then the fullest.
    fn interest(&self) -> impl Ord + use<> {
        (
            self.row.ran_out_of_memory,
            self.verdict == Some(Verdict::No),
            self.load.needed_bytes,
        )
    }
}

#[derive(Default)]
pub(super) struct Ranks {
    all: Vec<Summary>,
    chosen: Option<(usize, ReplayAnswer)>,
}

impl Ranks {
    pub(super) fn alone(answer: ReplayAnswer) -> ReplayAnswer {
        let mut ranks = Self::default();
        ranks.add(answer);
        ranks.finish().expect("one was added")
    }

    pub(super) fn add(&mut self, answer: ReplayAnswer) {
        let summary = Summary {
            row: Rank::of(&answer),
            load: Load::of(&answer),
            verdict: answer.conclusion.verdict(),
            gap: answer.conclusion.gaps.first().cloned(),
        };
        let chosen = self.chosen.as_ref().map(|(index, _)| &self.all[*index]);
        if chosen.is_none_or(|chosen| summary.interest() > chosen.interest()) {
            self.chosen = Some((self.all.len(), answer));
        }
        self.all.push(summary);
    }

    /// The chosen rank's answer, with the verdict of the whole job. `None` if none was added.
    pub(super) fn finish(mut self) -> Option<ReplayAnswer> {
        let (index, mut answer) = self.chosen?;
        self.all[index].row.explained = true;
        answer.ranks = self.all.iter().map(|it| it.row.clone()).collect();
        let own = self.all.remove(index);
        let with = |verdict| self.all.iter().find(|it| it.verdict == Some(verdict));
        let conclusion = &mut answer.conclusion;
        if let Some(other) = with(Verdict::No).filter(|_| own.verdict != Some(Verdict::No)) {
            conclusion.reasons.clear();
            conclusion.find(
                Finding::Fails,
                format!(
                    "Does not fit: {} does not. Give that file alone.",
                    other.row.file
                ),
            );
        } else if let Some(other) =
            with(Verdict::Unknown).filter(|_| own.verdict == Some(Verdict::Yes))
        {
            let gap = other.gap.clone().unwrap_or_default();
            conclusion.add_late_gap(Note::with(
                format!("Of {}: {}", other.row.file, gap.text),
                gap.settings,
            ));
        }
        let others = Vec::from_iter(self.all.iter().map(|it| &it.load));
        answer.comparison = Comparison::of(&answer, &own.load, &others);
        Some(answer)
    }
}
