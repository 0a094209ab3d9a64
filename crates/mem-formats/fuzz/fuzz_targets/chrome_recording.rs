//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::parse_chrome_trace;
use mem_formats_fuzz::read_text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let recordings = read_text(bytes).and_then(|text| parse_chrome_trace(&text));
    for recording in recordings.into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
    }
});
