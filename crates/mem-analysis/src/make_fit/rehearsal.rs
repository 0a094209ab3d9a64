//! Runs orders against a survey, as the Python package will, and counts the bytes.

use std::collections::BTreeSet;

use super::orders::{Action, Orders};
use super::survey::Survey;

/// Peaks, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Need {
    pub(super) device: u64,
    pub(super) host: u64,
    /// The host's, without its rounding.
    pub(super) moved: u64,
}

struct Device<'a> {
    survey: &'a Survey,
    /// For each value, how many hold it: the model's code, the tape, and autograd's nodes.
    holders: Vec<u32>,
    is_on_tape: Vec<bool>,
    live: u64,
    peak: u64,
}

impl Device<'_> {
    fn hold(&mut self, value: usize) {
        self.holders[value] += 1;
        if self.holders[value] == 1 {
            self.live += self.survey.values[value].bytes;
        }
    }

    fn let_go(&mut self, value: usize) {
        self.holders[value] -= 1;
        if self.holders[value] == 0 {
            self.live -= self.survey.values[value].bytes;
        }
    }

    fn set_on_tape(&mut self, value: usize, is_held: bool) {
        match (
            std::mem::replace(&mut self.is_on_tape[value], is_held),
            is_held,
        ) {
            (false, true) => self.hold(value),
            (true, false) => self.let_go(value),
            _ => {}
        }
    }

    fn reach(&mut self, more: u64) {
        self.peak = self.peak.max(self.live + more);
    }
}

pub(super) fn rehearse(survey: &Survey, orders: &Orders, footprint: impl Fn(u64) -> u64) -> Need {
    let Survey { values, steps } = survey;
    let results = survey.results();
    let mut device = Device {
        survey,
        holders: vec![0; values.len()],
        is_on_tape: vec![false; values.len()],
        live: 0,
        peak: 0,
    };
    let mut ending = vec![Vec::new(); steps.len()];
    let loans = steps.iter().filter_map(|it| it.borrows);
    for (value, end) in values
        .iter()
        .map(|it| it.released)
        .enumerate()
        .chain(loans.clone())
    {
        end.and_then(|end| ending.get_mut(end))
            .into_iter()
            .for_each(|list| list.push(value));
    }
    let mut stored = orders.stored.clone();
    let mut segments = orders.segments.iter().peekable();
    for (step, it) in steps.iter().enumerate() {
        ending[step].iter().for_each(|&value| device.let_go(value));
        for &action in segments
            .next_if(|(start, _)| *start == step)
            .into_iter()
            .flat_map(|it| &it.1)
        {
            match action {
                Action::Repeat(step) => {
                    let step_bytes = results[step]
                        .iter()
                        .map(|&value| values[value].bytes)
                        .sum::<u64>();
                    steps[step]
                        .reads
                        .iter()
                        .for_each(|&value| device.hold(value));
                    device.reach(step_bytes + steps[step].scratch_bytes);
                    results[step]
                        .iter()
                        .for_each(|&value| device.set_on_tape(value, true));
                    steps[step]
                        .reads
                        .iter()
                        .for_each(|&value| device.let_go(value));
                }
                Action::Store(value) => drop(stored.insert(value)),
                Action::Load(value) => device.set_on_tape(value, true),
                Action::Release(value) => device.set_on_tape(value, false),
            }
            device.reach(0);
        }
        for &value in &results[step] {
            device.hold(value);
            device.set_on_tape(value, orders.kept.contains(&value));
        }
        it.borrows.inspect(|&(value, _)| device.hold(value));
        device.reach(it.scratch_bytes);
    }

    let remade: BTreeSet<usize> = orders
        .repeated()
        .flat_map(|step| results[step].iter().copied())
        .collect();
    let asked = loans.map(|it| it.0).chain(
        orders
            .repeated()
            .flat_map(|step| steps[step].reads.iter().copied()),
    );
    stored.extend(asked.filter(|value| {
        values[*value].is_taped && !orders.kept.contains(value) && !remade.contains(value)
    }));
    let sizes = stored.iter().map(|&value| values[value].bytes);
    Need {
        device: device.peak,
        host: sizes.clone().map(footprint).sum(),
        moved: sizes.sum(),
    }
}
