//! Makes a recording from events, takes it through the pool's file, and prints its peak.

use mem_trace::{Event, Recording};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let allocate = |block, bytes| Event::Allocate {
        block,
        stream: 0,
        bytes,
    };
    let events = [
        allocate(1, 4096),
        allocate(2, 1024),
        Event::Free { block: 1 },
    ];
    let mut file = Vec::new();
    Recording::from_events(events)?.write(&mut file)?;
    let (time, bytes) = Recording::from_bytes(&file)?.peak();
    println!("{bytes} bytes are live after event {time}");
    Ok(())
}
