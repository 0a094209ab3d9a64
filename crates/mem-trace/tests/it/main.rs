//! Tests of recordings, and of the pool's file.

mod building;
mod file;
mod long_runs;

use mem_trace::Event;

fn allocate(block: u64, bytes: u64) -> Event {
    Event::Allocate {
        block,
        stream: 0,
        bytes,
    }
}
