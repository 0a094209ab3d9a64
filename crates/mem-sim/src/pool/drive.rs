//! Makes a workload's calls of one pool.

use std::ops::ControlFlow;

use device_abstraction::mock::MockDevice;
use hashbrown::HashMap;
use mem_adapter::{self as adapter, ALIGNMENT, Pool};
use mem_guide::{Guide, Learner};
use mem_trace::Recording;

use super::run::PoolRun;
use crate::setup::Setup;
use crate::usage::Request;
use crate::workload::{Ask, Call, Workload};

pub(super) const SPARE_BYTES: u64 = 64 << 20;

pub(super) struct Driver<'a> {
    pub(super) recording: &'a Recording,
    pub(super) workload: Workload<'a>,
    pub(super) setup: &'a Setup,
    pub(super) guide: Option<&'a Guide>,
}

impl Driver<'_> {
    pub(super) fn run(&self, limit: u64) -> adapter::Result<PoolRun> {
        let mut run = PoolRun {
            offsets: vec![None; self.recording.allocations().len()],
            ..PoolRun::default()
        };
        if limit < ALIGNMENT {
            let first = self.workload.try_each(|_, call| match call {
                Call::Alloc(ask) => ControlFlow::Break(ask.failure()),
                _ => ControlFlow::Continue(()),
            });
            run.usage.failure = first.break_value();
            return Ok(run);
        }
        // With room beside the pool, as an arena warns if it takes nearly the whole device.
        let mock = MockDevice::builder()
            .capacity(limit + limit / 8 + SPARE_BYTES)
            .backed(false)
            .virtual_memory(!self.setup.avoids_virtual_memory)
            .build();
        let learner = Learner::new();
        let builder = Pool::builder().limit(limit);
        let builder = match self.guide {
            _ if self.setup.is_learning => learner.attach(builder, self.guide),
            Some(guide) => guide.attach(builder),
            None => builder,
        };
        let pool = builder.build(mock.context())?;
        let mut streams = Vec::new();
        let mut blocks = HashMap::new();
        let mut segment_addresses = vec![None; self.recording.segments().len()];
        // Says whether the pool served it.
        let mut make = |time, call| -> adapter::Result<bool> {
            match call {
                Call::Free(request, _) => {
                    blocks.remove(&request).map_or(Ok(()), |it| pool.free(it))?;
                    return Ok(true);
                }
                Call::EmptyCache => _ = pool.trim()?,
                Call::Alloc(ref ask) => {
                    while streams.len() <= ask.stream {
                        streams.push(mock.context().create_stream()?);
                    }
                    let stream = &streams[ask.stream];
                    // A group takes no advice, and a private pool's segment is no request that a guide knows.
                    let served = match ask.request {
                        Request::Segment(_) => pool
                            .alloc_group(stream, [self.request(ask)])
                            .map(|group| group[0]),
                        _ => pool.alloc(stream, self.request(ask)),
                    };
                    let block = match served {
                        Ok(block) => block,
                        Err(adapter::Error::OutOfMemory(diagnosis)) => {
                            run.fail(ask.failure(), *diagnosis);
                            return Ok(false);
                        }
                        Err(error) => return Err(error),
                    };
                    blocks.insert(ask.request, block);
                    let address = Some(block.address().get());
                    match ask.request {
                        Request::Block(block) => run.offsets[block] = address,
                        Request::Segment(segment) => segment_addresses[segment] = address,
                        Request::Refusal(_) => {}
                    }
                    run.served_requests += 1;
                    if learner.is_due() {
                        run.learned_bytes = learner.learn(&pool).or(run.learned_bytes);
                    }
                }
            }
            run.note_reserved(time, pool.stats().reserved_bytes);
            Ok(true)
        };
        let stop = self.workload.try_each(|time, call| match make(time, call) {
            Ok(true) => ControlFlow::Continue(()),
            other => ControlFlow::Break(other),
        });
        stop.break_value().transpose()?;
        let stats = pool.stats();
        run.usage.peak_reserved_bytes = stats.peak_reserved_bytes;
        run.usage.driver_calls = stats.driver_calls;
        run.followed_requests = stats.followed_requests;
        run.settle_offsets(self.recording, &segment_addresses);
        Ok(run)
    }

    fn request(&self, ask: &Ask) -> adapter::Request {
        let recording = self.recording;
        let origin = match ask.request {
            Request::Block(block) => recording.allocations()[block].origin,
            Request::Refusal(refusal) => recording.refusals()[refusal].origin,
            Request::Segment(_) => {
                return adapter::Request::new(ask.bytes)
                    .persistent()
                    .tag("a private pool");
            }
        };
        let bytes = recording.repadded(ask.bytes, self.setup.padding_for(recording));
        adapter::Request::new(bytes).tag(recording.origins()[origin].name.clone())
    }
}
