//! A dump that is accepted can be checked and planned.

#![no_main]

use mem_formats::SomasDump;
use mem_formats_fuzz::read_text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(dump) = read_text(bytes).and_then(|text| SomasDump::parse(&text)) else {
        return;
    };
    let _ = mem_reuse::verify_graph(dump.graph(), dump.placement());
    mem_formats_fuzz::plan_briefly(dump.graph(), bytes.len());
});
