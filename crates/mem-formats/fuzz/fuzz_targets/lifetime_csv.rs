//! A table that is accepted can be packed, and what we write of it reads back.

#![no_main]

use mem_formats::{Format, Lifetimes, write_lifetimes};
use mem_formats_fuzz::read_text;
use mem_formats_fuzz::{pack_briefly, text_of};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = read_text(bytes) else { return };
    Format::detect(&text);
    let Ok(lifetimes) = Lifetimes::parse(&text) else {
        return;
    };
    let buffers = lifetimes.buffers();
    pack_briefly(buffers, bytes.len());
    let written = text_of(|out| write_lifetimes(out, buffers, &vec![0; buffers.len()]));
    assert_eq!(
        Lifetimes::parse(&written)
            .expect("we read our own table")
            .buffers()
            .len(),
        buffers.len()
    );
});
