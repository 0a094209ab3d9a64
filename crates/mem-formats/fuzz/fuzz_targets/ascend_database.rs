//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::AscendProfile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let profile = AscendProfile::from_database(file.path());
    for recording in profile.and_then(AscendProfile::into_recordings).into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
    }
});
