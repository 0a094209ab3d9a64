//! A graph and, after a form feed, a plan for it.

#![no_main]

use mem_formats::{PlanFile, parse_graph};
use mem_formats_fuzz::read_text;
use mem_reuse::{Rules, verify_graph};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = read_text(bytes) else { return };
    let (graph, plan) = text.split_once('\u{c}').unwrap_or((&text, ""));
    let Ok(graph) = parse_graph(graph) else {
        return;
    };
    mem_formats_fuzz::plan_briefly(&graph, bytes.len());
    if let Ok(placement) =
        PlanFile::parse(plan).and_then(|file| file.to_placement(&graph, Rules::new()))
    {
        let _ = verify_graph(&graph, &placement);
    }
});
