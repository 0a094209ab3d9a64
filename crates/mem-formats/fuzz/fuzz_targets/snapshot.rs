//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::Recording;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for recording in Recording::from_snapshot(bytes).into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
    }
});
