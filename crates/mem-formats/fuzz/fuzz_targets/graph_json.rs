//! A graph and, after a form feed, a plan for it.

#![no_main]

use mem_formats::{PlanFile, parse_graph};
use mem_formats_fuzz::read_text;
use mem_recompute::{Random, verify_schedule};
use mem_reuse::{Rules, verify_graph};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = read_text(bytes) else { return };
    let (graph, plan) = text.split_once('\u{c}').unwrap_or((&text, ""));
    let Ok(graph) = parse_graph(graph) else {
        return;
    };
    mem_formats_fuzz::plan_briefly(&graph, bytes.len());
    let Ok(file) = PlanFile::parse(plan) else {
        return;
    };
    let graph = match file.schedule(&graph) {
        Ok(Some(schedule)) => {
            let verdict = verify_schedule(&graph, &schedule, Random::Replayed);
            match graph.unroll(&schedule) {
                Ok(unrolled) => unrolled,
                Err(error) => return assert!(verdict.is_err(), "a valid schedule: {error}"),
            }
        }
        _ => graph,
    };
    if let Ok(placement) = file.to_placement(&graph, Rules::new()) {
        let _ = verify_graph(&graph, &placement);
    }
});
