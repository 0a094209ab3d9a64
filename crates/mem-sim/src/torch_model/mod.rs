//! Models of PyTorch's caching allocator, which keeps each stream's blocks apart. They run none of PyTorch's code.

mod blocks;
mod expandable;
mod fixed;
mod parts;

use std::ops::ControlFlow;

use hashbrown::HashMap;
use mem_trace::{DeviceKind, Recording};

use crate::setup::Setup;
use crate::usage::{Request, Usage};
use crate::workload::{Ask, Call, Workload};
use expandable::ExpandableSegments;
use fixed::FixedSegments;
use parts::{Allocator, Driver, MIN_BLOCK, SizeClass};

/// An allocator of PyTorch's that can be modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TorchPolicy {
    /// The default on CUDA.
    Cuda,
    /// CUDA with `expandable_segments:True`.
    CudaExpandable,
    /// torch_npu's default on an Ascend 910B: the same, with 32 bytes added to each request.
    Npu,
    /// torch_npu with `expandable_segments:True`, which maps pages as npumem's pool does.
    NpuExpandable,
}

impl TorchPolicy {
    /// The policy on this kind of device. That of CUDA stands in for all but Ascend's.
    pub fn on(kind: DeviceKind, has_expandable_segments: bool) -> Self {
        match (kind, has_expandable_segments) {
            (DeviceKind::Npu, false) => Self::Npu,
            (DeviceKind::Npu, true) => Self::NpuExpandable,
            (_, false) => Self::Cuda,
            (_, true) => Self::CudaExpandable,
        }
    }

    /// The policy that served the recording's job, if one did. It is the default unless the file says otherwise.
    pub fn of(recording: &Recording) -> Option<Self> {
        let mem_trace::Allocator::Torch(settings) = recording.allocator() else {
            return None;
        };
        let is_expandable = settings.expandable_segments == Some(true);
        Some(Self::on(recording.device_kind(), is_expandable))
    }

    /// What the policy would reserve. Without expandable segments, it keeps the job's own `max_split_size_mb`.
    pub fn model(self, recording: &Recording, setup: &Setup) -> Usage {
        let max_split_bytes = match recording.allocator() {
            mem_trace::Allocator::Torch(settings) => settings.max_split_bytes,
            _ => None,
        };
        let kind = match self {
            Self::Cuda | Self::CudaExpandable => DeviceKind::Cuda,
            Self::Npu | Self::NpuExpandable => DeviceKind::Npu,
        };
        let workload = Workload::new(recording, setup.refusals);
        let size_of = |ask: &Ask| {
            let padded = recording.repadded(ask.bytes, kind.padding_bytes());
            padded.max(1).next_multiple_of(MIN_BLOCK)
        };
        match self {
            Self::Cuda | Self::Npu => run(
                || FixedSegments::new(max_split_bytes),
                workload,
                size_of,
                setup,
            ),
            Self::CudaExpandable => run(ExpandableSegments::on_cuda, workload, size_of, setup),
            Self::NpuExpandable => run(ExpandableSegments::on_npu, workload, size_of, setup),
        }
    }
}

fn run<Stream: Allocator>(
    new_stream: impl Fn() -> Stream,
    workload: Workload<'_>,
    size_of: impl Fn(&Ask) -> u64,
    setup: &Setup,
) -> Usage {
    let mut streams = Vec::new();
    let mut driver = Driver {
        capacity: setup.capacity.unwrap_or(u64::MAX),
        reserved: 0,
        usage: Usage::default(),
    };
    let empty_cache = |streams: &mut [Stream], driver: &mut Driver| {
        streams.iter_mut().for_each(|any| any.empty_cache(driver));
    };
    let mut live = HashMap::new();
    let outcome = workload.try_each(|_, call| {
        match call {
            Call::Alloc(ask) => {
                streams.resize_with(streams.len().max(ask.stream + 1), &new_stream);
                let mut alloc = |streams: &mut [Stream], driver: &mut Driver| {
                    if let Request::Segment(_) = ask.request {
                        return driver
                            .has_room(ask.bytes)
                            .then(|| driver.take(ask.bytes, 1));
                    }
                    let size = size_of(&ask);
                    let block = streams[ask.stream].alloc(size, driver)?;
                    live.insert(ask.request, (ask.stream, block, SizeClass::of(size)));
                    Some(())
                };
                let served = alloc(&mut streams, &mut driver).or_else(|| {
                    empty_cache(&mut streams, &mut driver);
                    alloc(&mut streams, &mut driver)
                });
                if served.is_none() {
                    return ControlFlow::Break(ask.failure());
                }
            }
            Call::Free(request, bytes) => match live.remove(&request) {
                Some((stream, block, class)) => streams[stream].free(block, class),
                None => driver.give(bytes, 1),
            },
            Call::EmptyCache => empty_cache(&mut streams, &mut driver),
        }
        ControlFlow::Continue(())
    });
    Usage {
        failure: outcome.break_value(),
        ..driver.usage
    }
}
