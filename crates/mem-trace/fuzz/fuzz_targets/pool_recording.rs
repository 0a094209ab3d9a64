//! Whatever is read as a pool's file is written and read again with the same events.

#![no_main]

use mem_trace::Recording;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(recording) = Recording::from_bytes(bytes) else {
        return;
    };
    let mut file = Vec::new();
    recording.write(&mut file).expect("memory takes every write");
    let again = Recording::from_bytes(&file).expect("we read our own file");
    assert_eq!(again.peak(), recording.peak());
    assert_eq!(again.events().count(), recording.events().count());
    assert_eq!(again.is_complete(), recording.is_complete());
});
