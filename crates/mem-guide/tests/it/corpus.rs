//! PyTorch's own allocation traces. With `--nocapture` these print the figures of docs/performance.md.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use fastrand::Rng;
use mem_guide::Event;

use crate::jobs::with_logging;
use crate::{followed, guide_of, overhead, play};

pub(crate) const REPEATING: [&str; 3] =
    ["gpt2_train", "llama1b_checkpoint_train", "resnet50_train"];
pub(crate) const OTHERS: [&str; 4] = [
    "bert_varlen_train",
    "llama7b_long_train",
    "llama1b_decode",
    "encoder_profiler",
];

/// A trace, in which each event has a time of its own.
pub(crate) struct Trace {
    pub(crate) events: Vec<Event>,
    /// The name of each pass, with the index of its first event.
    marks: Vec<(usize, String)>,
}

impl Trace {
    pub(crate) fn read(name: &str) -> Self {
        let corpus = std::env::var_os("NPUMEM_CORPUS").expect("set NPUMEM_CORPUS");
        let open = |ending| {
            File::open(PathBuf::from(&corpus).join(format!("models/traces/{name}.{ending}")))
                .unwrap()
        };
        let mut timed = Vec::new();
        for line in BufReader::new(flate2::read::GzDecoder::new(open("csv.gz")))
            .lines()
            .skip(1)
        {
            let cells: Vec<u64> = line
                .unwrap()
                .split(',')
                .map(|it| it.parse().unwrap())
                .collect();
            let [block, lower, upper, bytes] = cells[..] else {
                panic!("{cells:?}")
            };
            timed.push((
                lower,
                Event::Allocate {
                    block,
                    stream: 0,
                    bytes,
                },
            ));
            timed.push((upper, Event::Free { block }));
        }
        timed.sort_by_key(|(time, _)| *time);
        let about: serde_json::Value = serde_json::from_reader(open("json")).unwrap();
        let marks = about["marks"].as_array().into_iter().flatten();
        Self {
            events: timed.into_iter().map(|(_, event)| event).collect(),
            marks: marks
                .map(|mark| {
                    (
                        mark[0].as_u64().unwrap() as usize,
                        mark[1].as_str().unwrap().into(),
                    )
                })
                .collect(),
        }
    }

    /// Where a pass starts. Past the last step, that is the teardown.
    pub(crate) fn start_of(&self, pass: &str, step: usize) -> usize {
        let name = format!("{pass} {step}");
        let is_it =
            |mark: &&(usize, String)| mark.1 == name || mark.1.starts_with(&format!("{name} "));
        self.marks
            .iter()
            .find(is_it)
            .or(self.marks.last())
            .unwrap()
            .0
    }

    /// Three steps, and then `more` like the third, with a forward pass whose blocks are all freed after the second of those.
    fn extended(&self, more: u64) -> Vec<Event> {
        const COPY: u64 = 1 << 32;
        let [second, third, end] = [1, 2, 3].map(|step| self.start_of("forward", step));
        let step = &self.events[third..end];
        let allocated = |events: &[Event]| -> Vec<u64> {
            let block = |event: &Event| match event {
                Event::Allocate { block, .. } => Some(*block),
                _ => None,
            };
            events.iter().filter_map(block).collect()
        };
        let successors: HashMap<u64, u64> = allocated(&self.events[second..third])
            .into_iter()
            .zip(allocated(step))
            .collect();
        let copy = |event: &Event, number: u64| match *event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => Event::Allocate {
                block: block + number * COPY,
                stream,
                bytes,
            },
            Event::Free { block } => Event::Free {
                block: match successors.get(&block) {
                    Some(successor) => successor + (number - 1) * COPY,
                    None => block + number * COPY,
                },
            },
            other => other,
        };
        let mut events = self.events[..end].to_vec();
        for number in 1..=more {
            events.extend(step.iter().map(|event| copy(event, number)));
            if number == 2 {
                let forward = &self.events[third..self.start_of("backward", 2)];
                let mut live = allocated(forward);
                for event in forward {
                    match event {
                        Event::Free { block } if successors.contains_key(block) => continue,
                        Event::Free { block } => live.retain(|other| other != block),
                        _ => {}
                    }
                    events.push(copy(event, more + 1));
                }
                events.extend(
                    live.iter()
                        .map(|&block| copy(&Event::Free { block }, more + 1)),
                );
            }
        }
        events
    }
}

/// The overheads of the guided and the unguided pool.
fn compare(title: &str, recorded: &[Event], run: &[Event]) -> (f64, f64) {
    let guide = guide_of(recorded);
    let guided = play(run, Some(&guide));
    let plain = overhead(&play(run, None));
    println!(
        "{title}: unguided {plain:.4}, guided {:.4}, followed {:.3}, step {:?}",
        overhead(&guided),
        followed(&guided),
        guide.step_requests()
    );
    (overhead(&guided), plain)
}

#[test]
#[ignore = "needs the corpus"]
fn three_steps_guide_a_longer_run_needs_corpus() {
    for name in REPEATING {
        let trace = Trace::read(name);
        let run = with_logging(&trace.extended(5), 24, &mut Rng::with_seed(1));
        let (guided, _) = compare(name, &trace.events[..trace.start_of("forward", 3)], &run);
        assert!(guided <= 1.005, "{name}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn varying_lengths_are_no_worse_needs_corpus() {
    for name in OTHERS {
        let trace = Trace::read(name);
        let (guided, plain) = compare(&format!("{name}, by itself"), &trace.events, &trace.events);
        assert!(guided <= plain, "{name}");
    }
    let trace = Trace::read("bert_varlen_train");
    let recorded = &trace.events[..trace.start_of("forward", 3)];
    let (guided, plain) = compare("bert_varlen_train, by 3 steps", recorded, &trace.events);
    assert!(guided <= plain);
}

#[test]
#[ignore = "needs the corpus"]
fn a_recording_that_misses_the_peak_costs_little_needs_corpus() {
    let trace = Trace::read("llama7b_long_train");
    let recorded = &trace.events[..trace.start_of("forward", 8)];
    let (guided, plain) = compare("llama7b_long_train, by 4 steps", recorded, &trace.events);
    assert!(guided <= 1.02 * plain);
}

#[test]
#[ignore = "needs the corpus"]
fn the_wrong_recording_costs_little_needs_corpus() {
    let traces: Vec<_> = REPEATING
        .iter()
        .chain(&OTHERS)
        .map(|name| (name, Trace::read(name)))
        .collect();
    let plain: Vec<_> = traces
        .iter()
        .map(|(_, trace)| overhead(&play(&trace.events, None)))
        .collect();
    for (recorded, trace) in &traces {
        let guide = guide_of(&trace.events);
        for ((name, other), plain) in traces
            .iter()
            .zip(&plain)
            .filter(|((name, _), _)| name != recorded)
        {
            let ratio = overhead(&play(&other.events, Some(&guide))) / plain;
            println!("{name}, by {recorded}: {ratio:.4} of unguided");
            assert!(ratio <= 1.02);
        }
    }
}
