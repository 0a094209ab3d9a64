//! What is accepted is a consistent recording.

#![no_main]

use mem_formats::{read_snapshot, write_snapshot};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for recording in read_snapshot(bytes).into_iter().flatten() {
        mem_formats_fuzz::examine(&recording);
        let mut ours = Vec::new();
        write_snapshot(&recording, &mut ours).expect("memory takes every write");
        read_snapshot(&ours).ok();
    }
});
