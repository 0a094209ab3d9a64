//! The pool's memory use on real allocation traces. Run with `--nocapture` to see the ratios.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use device_abstraction::mock::MockDevice;
use mem_adapter::Block;

use crate::{GIB, Rig};

struct Trace {
    name: String,
    /// Time, whether it is an allocation, buffer and size; at one time, frees come first.
    events: Vec<(u64, bool, usize, u64)>,
    peak_live: u64,
    /// The time and label of each phase.
    marks: Vec<(u64, String)>,
}

fn committed() -> Vec<Trace> {
    traces(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../benches/workloads"))
}

fn corpus() -> Vec<Trace> {
    let corpus = std::env::var_os("NPUMEM_CORPUS").expect("NPUMEM_CORPUS is set");
    traces(PathBuf::from(corpus).join("models/traces"))
}

fn traces(folder: PathBuf) -> Vec<Trace> {
    let files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: BTreeSet<String> = files
        .filter_map(|file| Some(file.strip_suffix(".csv.gz")?.to_owned()))
        .collect();
    assert!(!names.is_empty(), "no traces in {}", folder.display());
    let read = |name: String| {
        let file = std::fs::File::open(folder.join(format!("{name}.csv.gz"))).unwrap();
        let mut events = Vec::new();
        for (buffer, line) in BufReader::new(flate2::read::GzDecoder::new(file))
            .lines()
            .skip(1)
            .enumerate()
        {
            let row: Vec<u64> = line
                .unwrap()
                .split(',')
                .skip(1)
                .map(|cell| cell.parse().unwrap())
                .collect();
            events.extend([
                (row[0], true, buffer, row[2]),
                (row[1], false, buffer, row[2]),
            ]);
        }
        events.sort_unstable();
        let loads = events.iter().scan(0, |live, &(_, allocates, _, size)| {
            *live = if allocates {
                *live + size
            } else {
                *live - size
            };
            Some(*live)
        });
        let notes =
            std::fs::read(folder.join(format!("{name}.json"))).unwrap_or_else(|_| b"{}".into());
        let marks = serde_json::from_slice::<serde_json::Value>(&notes).unwrap()["marks"].take();
        Trace {
            name,
            peak_live: loads.max().unwrap(),
            events,
            marks: serde_json::from_value(marks).unwrap_or_default(),
        }
    };
    names.into_iter().map(read).collect()
}

fn rig(virtual_memory: bool, limit: u64) -> Rig {
    Rig::new(
        MockDevice::builder()
            .capacity(2 * limit)
            .backed(false)
            .virtual_memory(virtual_memory)
            .build(),
        limit,
    )
}

/// Returns the time of the last allocation that called the driver.
fn replay(rig: &Rig, trace: &Trace) -> Option<u64> {
    let mut blocks: Vec<Option<Block>> = vec![None; trace.events.len() / 2];
    let mut last_call = None;
    for &(time, allocates, buffer, size) in &trace.events {
        if allocates {
            let calls = rig.mock.call_count(None);
            blocks[buffer] = Some(
                rig.pool
                    .alloc(&rig.streams[0], size)
                    .unwrap_or_else(|error| panic!("{}: {error}", trace.name)),
            );
            last_call = last_call.max((rig.mock.call_count(None) > calls).then_some(time));
        } else {
            rig.pool.free(blocks[buffer].unwrap()).unwrap();
        }
    }
    assert_eq!(rig.pool.stats().peak_live_bytes, trace.peak_live);
    last_call
}

/// The high-water mark of textbook best fit in one endless range, with ties to the lowest address.
fn plain_best_fit(trace: &Trace) -> u64 {
    let mut holes = BTreeMap::from([(0, u64::MAX)]);
    let mut starts = vec![0; trace.events.len() / 2];
    let mut extent = 0;
    for &(_, allocates, buffer, size) in &trace.events {
        let size = size.max(1).next_multiple_of(512);
        if allocates {
            let fitting = holes.iter().filter(|(start, end)| *end - *start >= size);
            let (&start, &end) = fitting.min_by_key(|(start, end)| *end - *start).unwrap();
            holes.remove(&start);
            holes.extend((start + size < end).then_some((start + size, end)));
            starts[buffer] = start;
            extent = extent.max(start + size);
        } else {
            let start = starts[buffer];
            let end = starts[buffer] + size;
            let end = holes.remove(&end).unwrap_or(end);
            let before = holes
                .range(..start)
                .next_back()
                .filter(|(_, end)| **end == start);
            holes.insert(before.map_or(start, |(start, _)| *start), end);
        }
    }
    extent
}

#[test]
fn in_an_arena_the_pool_is_as_tight_as_plain_best_fit() {
    check_arena(&committed());
}

#[test]
fn with_pages_two_percent_of_slack_is_enough() {
    check_tight_limit(&committed());
}

#[test]
fn with_room_to_spare_driver_calls_are_few_and_then_cease() {
    check_roomy_limit(&committed());
}

#[test]
#[ignore = "needs the traces in NPUMEM_CORPUS"]
fn the_same_holds_on_all_traces_needs_corpus() {
    let traces = corpus();
    check_arena(&traces);
    check_tight_limit(&traces);
    assert!(check_roomy_limit(&traces) > 0, "no trace repeats a step");
}

fn check_arena(traces: &[Trace]) {
    let mut logs = Vec::new();
    for trace in traces {
        let rig = rig(false, 4 * trace.peak_live);
        replay(&rig, trace);
        let [ours, plain] = [rig.pool.stats().peak_reserved_bytes, plain_best_fit(trace)]
            .map(|bytes| bytes as f64 / trace.peak_live as f64);
        eprintln!(
            "{}: reserved over live {ours:.3}; plain best fit {plain:.3}",
            trace.name
        );
        assert!(ours <= 1.02 * plain, "{}", trace.name);
        logs.push(ours.ln());
    }
    let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
    eprintln!("geometric mean {mean:.4}");
    assert!(mean <= 1.05);
}

fn check_tight_limit(traces: &[Trace]) {
    let large: Vec<_> = traces
        .iter()
        .filter(|trace| trace.peak_live > 1_000_000_000)
        .collect();
    assert!(!large.is_empty());
    for trace in large {
        let rig = rig(true, trace.peak_live + trace.peak_live / 50);
        replay(&rig, trace);
        eprintln!(
            "{}: fits in 1.02 times its peak, with {} driver calls",
            trace.name,
            rig.pool.stats().driver_calls
        );
        rig.finish();
    }
}

/// Returns how many of the traces mark steps that repeat.
fn check_roomy_limit(traces: &[Trace]) -> usize {
    let mut repeating = 0;
    for trace in traces {
        let rig = rig(true, (2 * trace.peak_live + GIB).max(64 * GIB));
        let last_call = replay(&rig, trace);
        let stats = rig.pool.stats();
        // Expandable segments make two calls for each 20 MiB. Our first pages are mapped in shorter runs.
        let expandable = 2 * stats.peak_reserved_bytes.div_ceil(20 << 20);
        eprintln!(
            "{}: {} driver calls with room to spare",
            trace.name, stats.driver_calls
        );
        assert!(
            stats.driver_calls <= expandable + expandable / 8 + 256,
            "{}: {stats:?}",
            trace.name
        );
        // The first step makes the optimiser's state, so the third is the first to repeat the one before it.
        let steps: Vec<_> = trace
            .marks
            .iter()
            .filter_map(|(time, label)| {
                Some((*time, label.strip_prefix("forward ")?.split_once(' ')?.1))
            })
            .collect();
        if steps.len() > 2 && steps.iter().all(|(_, shape)| *shape == steps[0].1) {
            repeating += 1;
            assert!(
                last_call < Some(steps[2].0),
                "{}: {last_call:?} {steps:?}",
                trace.name
            );
        }
        assert_eq!(replay(&rig, trace), None, "{}", trace.name);
    }
    repeating
}
