//! Notes what a pool does.

use std::sync::Arc;

use hashbrown::HashMap;
use mem_adapter::device_abstraction::raw::RawStream;
use mem_adapter::{Activity, Block, PoolBuilder};
use mem_trace::{Device, Event, Log, Origin, Recording, RecordingBuilder};
use parking_lot::Mutex;

/// About a million requests.
const DEFAULT_LIMIT_BYTES: usize = 8 << 20;

/// Records a pool's requests in memory, in a [`Log`] that stays small however long the run. Clones share it.
#[derive(Clone, Debug)]
pub struct Recorder(Arc<Mutex<Notes>>);

#[derive(Debug)]
struct Notes {
    log: Log,
    live: HashMap<Block, u64>,
    streams: HashMap<RawStream, u32>,
}

impl Notes {
    fn stream(&mut self, raw: RawStream) -> u32 {
        let next = self.streams.len() as u32;
        *self.streams.entry(raw).or_insert(next)
    }

    fn event(&mut self, activity: Activity) -> Option<Event> {
        Some(match activity {
            Activity::Allocated { block, stream, .. } => {
                self.live.insert(block, self.log.blocks());
                Event::Allocate {
                    block: self.log.blocks(),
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
                let room = Event::Room { limit, available };
                self.log.push(room, RecordingBuilder::UNKNOWN);
                Event::Refuse {
                    stream: self.stream(stream),
                    bytes,
                }
            }
            Activity::Trimmed => Event::EmptyCache,
            _ => return None,
        })
    }

    fn note(&mut self, activity: Activity) {
        let origin = match activity {
            Activity::Allocated { origin, .. } | Activity::Refused { origin, .. } => origin,
            _ => None,
        };
        if let Some(event) = self.event(activity) {
            self.log.push(
                event,
                origin.map_or(RecordingBuilder::UNKNOWN, |it| it as usize),
            );
        }
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::on_device(Device::default(), 0)
    }
}

impl Recorder {
    /// A recorder that keeps 8 MiB of events.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, for a pool on `device` whose requests each include `padding_bytes`.
    pub fn on_device(device: Device, padding_bytes: u64) -> Self {
        Self::with_log(Log::new(device, padding_bytes, DEFAULT_LIMIT_BYTES))
    }

    /// A recorder that keeps about `bytes` of events. Past 256 MiB, its file cannot be read back.
    pub fn with_limit(bytes: usize) -> Self {
        Self::with_log(Log::new(Device::default(), 0, bytes))
    }

    fn with_log(log: Log) -> Self {
        Self(Arc::new(Mutex::new(Notes {
            log,
            live: HashMap::new(),
            streams: HashMap::new(),
        })))
    }

    /// Records the pool that `builder` makes, as its observer. Streams are numbered as they first appear.
    pub fn attach(&self, builder: PoolBuilder) -> PoolBuilder {
        let notes = self.0.clone();
        builder.observer(move |activity| notes.lock().note(activity))
    }

    /// Adds an owner, and returns the number for its requests' [`origin`](mem_adapter::Request::origin).
    /// They may have no other number.
    pub fn add_origin(&self, origin: Origin) -> u32 {
        self.0.lock().log.add_origin(origin) as u32
    }

    /// Notes that the job already holds `bytes` outside the pool. Call it before the first request.
    pub fn note_earlier(&self, bytes: u64) {
        if bytes > 0 {
            self.0.lock().log.note_earlier(bytes);
        }
    }

    /// Looks at its log. The pool waits meanwhile.
    pub fn read<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        look(&self.0.lock().log)
    }

    /// What has happened so far. Recording goes on.
    ///
    /// # Panics
    /// If the sizes that it keeps add up past 2^61 bytes, which no device's can.
    pub fn recording(&self) -> Recording {
        self.read(Log::recording)
            .expect("a pool's own events make a recording")
    }
}
