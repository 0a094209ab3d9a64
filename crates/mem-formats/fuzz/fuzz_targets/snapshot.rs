//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::read_snapshot;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for recording in read_snapshot(bytes).into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
    }
});
