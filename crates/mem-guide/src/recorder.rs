//! Notes what a pool does.

use std::sync::Arc;

use hashbrown::HashMap;
use mem_adapter::device_abstraction::raw::RawStream;
use mem_adapter::{Activity, Block, PoolBuilder};
use parking_lot::Mutex;

use crate::wire::Writer;
use crate::{Event, Recording};

/// About 8 million requests.
const DEFAULT_MOST_BYTES: usize = 64 << 20;

/// Records a pool's requests in memory, at about 8 bytes for a request and its free. Clones share the record.
#[derive(Clone, Debug)]
pub struct Recorder(Arc<Mutex<Log>>);

#[derive(Debug, Default)]
struct Log {
    events: Writer,
    live: HashMap<Block, u64>,
    streams: HashMap<RawStream, u32>,
    most_bytes: usize,
    has_dropped: bool,
}

impl Log {
    fn stream(&mut self, raw: RawStream) -> u32 {
        let next = self.streams.len() as u32;
        *self.streams.entry(raw).or_insert(next)
    }

    fn event(&mut self, activity: Activity) -> Option<Event> {
        Some(match activity {
            Activity::Allocated { block, stream, .. } => {
                self.live.insert(block, self.events.blocks);
                Event::Allocate {
                    block: self.events.blocks,
                    stream: self.stream(stream),
                    bytes: block.size(),
                }
            }
            Activity::Freed { block, .. } => Event::Free {
                block: self.live.remove(&block)?,
            },
            Activity::Used { block, stream, .. } => Event::Use {
                block: *self.live.get(&block)?,
                stream: self.stream(stream),
            },
            Activity::Refused {
                bytes,
                stream,
                limit,
                available,
                ..
            } => {
                self.events.push(Event::Room { limit, available });
                Event::Refuse {
                    stream: self.stream(stream),
                    bytes,
                }
            }
            _ => return None,
        })
    }

    fn note(&mut self, activity: Activity) {
        if self.events.bytes.len() >= self.most_bytes {
            self.has_dropped = true;
        } else if let Some(event) = self.event(activity) {
            self.events.push(event);
        }
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::with_limit(DEFAULT_MOST_BYTES)
    }
}

impl Recorder {
    /// A recorder that stops after 64 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// A recorder that stops after about `bytes`. Past 256 MiB, a recording cannot be read back.
    pub fn with_limit(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Log {
            most_bytes: bytes,
            ..Log::default()
        })))
    }

    /// Records the pool that `builder` makes, as its observer. Streams are numbered as they first appear.
    pub fn attach(&self, builder: PoolBuilder) -> PoolBuilder {
        let log = self.0.clone();
        builder.observer(move |activity| log.lock().note(activity))
    }

    /// What has happened so far. Recording goes on.
    pub fn recording(&self) -> Recording {
        let log = self.0.lock();
        Recording {
            events: log.events.clone(),
            is_complete: !log.has_dropped,
        }
    }
}
