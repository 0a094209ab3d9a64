//! Any text can be searched for messages, and the figures of those that are found agree with each other.

#![no_main]

use mem_formats::Log;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    for message in Log::parse(&text).into_iter().flat_map(|log| log.messages) {
        let figures = &message.figures;
        let live = figures.live.unwrap_or(0);
        assert!(message.line <= text.split('\n').count() && message.repeats > 0);
        assert!(figures.waiting <= live);
        assert!((figures.reserved).is_none_or(|held| held >= live + figures.private_unused));
    }
});
