//! A trace that is accepted can be packed.

#![no_main]

use mem_formats::{ProfilerTrace, read_text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(trace) = read_text(bytes).and_then(|text| ProfilerTrace::parse(&text)) else {
        return;
    };
    if let Ok((_, buffers)) = trace.into_buffers(None) {
        mem_formats_fuzz::pack_briefly(&buffers, bytes.len());
    }
});
