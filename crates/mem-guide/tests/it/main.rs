//! Tests of recordings, and of guided pools on the mock device.

mod corpus;
mod following;
mod jobs;
mod learning;
mod recordings;
mod safety;
mod steps;

use std::collections::HashMap;

use mem_adapter::device_abstraction::mock::MockDevice;
use mem_adapter::{Pool, PoolBuilder, PoolStats};
use mem_guide::{Event, Guide, Recording};

fn guide_of(events: &[Event]) -> Guide {
    Guide::new(&Recording::from_events(events.iter().copied()).unwrap()).unwrap()
}

/// Plays `events` on a pool without pages, so that its reserved bytes are exact.
fn play(events: &[Event], guide: Option<&Guide>) -> PoolStats {
    play_on(Pool::builder().virtual_memory(false), events, guide)
}

fn play_on(builder: PoolBuilder, events: &[Event], guide: Option<&Guide>) -> PoolStats {
    let mock = MockDevice::builder()
        .capacity(1 << 40)
        .backed(false)
        .build();
    let builder = guide
        .into_iter()
        .fold(builder, |builder, guide| guide.attach(builder));
    let pool = builder.build(mock.context()).unwrap();
    let streams = [(); 3].map(|()| mock.context().create_stream().unwrap());
    let mut live = HashMap::new();
    for event in events {
        match *event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => {
                live.insert(block, pool.alloc(&streams[stream as usize], bytes).unwrap());
            }
            Event::Free { block } => pool.free(live.remove(&block).unwrap()).unwrap(),
            Event::Use { block, stream } => pool
                .record_use(live[&block], &streams[stream as usize])
                .unwrap(),
            _ => {}
        }
    }
    pool.stats()
}

fn overhead(stats: &PoolStats) -> f64 {
    stats.peak_reserved_bytes as f64 / stats.peak_live_bytes as f64
}

fn followed(stats: &PoolStats) -> f64 {
    stats.followed_requests as f64 / stats.guided_requests as f64
}
