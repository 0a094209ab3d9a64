//! Tests of recordings, and of guided pools on the mock device.

mod corpus;
mod following;
mod jobs;
mod learning;
mod recordings;
mod safety;
mod steps;

use std::collections::HashMap;

use mem_adapter::device_abstraction::Stream;
use mem_adapter::device_abstraction::mock::MockDevice;
use mem_adapter::{Block, Pool, PoolBuilder, PoolStats};
use mem_guide::{Event, Guide, Recording};

fn guide_of(events: &[Event]) -> Guide {
    Guide::new(&Recording::from_events(events.iter().copied()).unwrap()).unwrap()
}

/// Plays `events` on a pool without pages, so that its reserved bytes are exact.
fn play(events: &[Event], guide: Option<&Guide>) -> PoolStats {
    play_on(Pool::builder().virtual_memory(false), events, guide)
}

fn play_on(builder: PoolBuilder, events: &[Event], guide: Option<&Guide>) -> PoolStats {
    let builder = guide
        .into_iter()
        .fold(builder, |builder, guide| guide.attach(builder));
    let mut player = Player::new(builder, 1 << 40);
    events.iter().for_each(|event| player.play(event));
    player.pool.stats()
}

/// A pool on a mock of its own, and its blocks by their numbers.
struct Player {
    pool: Pool,
    streams: [Stream; 3],
    live: HashMap<u64, Block>,
}

impl Player {
    fn new(builder: PoolBuilder, capacity: u64) -> Self {
        let mock = MockDevice::builder()
            .capacity(capacity)
            .backed(false)
            .build();
        Self {
            pool: builder.build(mock.context()).unwrap(),
            streams: [(); 3].map(|()| mock.context().create_stream().unwrap()),
            live: HashMap::new(),
        }
    }

    fn play(&mut self, event: &Event) {
        match *event {
            Event::Allocate {
                block,
                stream,
                bytes,
            } => {
                let new = self.pool.alloc(&self.streams[stream as usize], bytes);
                assert!(self.live.insert(block, new.unwrap()).is_none());
            }
            Event::Free { block } => self.pool.free(self.live.remove(&block).unwrap()).unwrap(),
            Event::Use { block, stream } => {
                let user = &self.streams[stream as usize];
                self.pool.record_use(self.live[&block], user).unwrap();
            }
            _ => {}
        }
    }
}

fn overhead(stats: &PoolStats) -> f64 {
    stats.peak_reserved_bytes as f64 / stats.peak_live_bytes as f64
}

fn followed(stats: &PoolStats) -> f64 {
    stats.followed_requests as f64 / stats.guided_requests as f64
}
