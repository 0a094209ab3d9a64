//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::AscendProfile;
use mem_formats_fuzz::read_text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let profile = read_text(bytes).and_then(|text| AscendProfile::parse(&text));
    for recording in profile.and_then(AscendProfile::into_recordings).into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
    }
});
