//! The pool's replay, and the models of PyTorch's allocator.

use mem_sim::{Refusals, Request, Setup, TorchPolicy, Usage, replay_pool};
use mem_trace::{
    Allocator, Device, DeviceKind, PrivatePool, Recording, RecordingBuilder, RecordingKind,
    Segment, TorchSettings,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const NOBODY: usize = RecordingBuilder::UNKNOWN;

fn job(kind: DeviceKind) -> RecordingBuilder {
    RecordingBuilder::new(RecordingKind::Snapshot, Device::new(kind, 0))
}

/// The pool, and both policies of the recording's device.
fn each_allocator(recording: &Recording, setup: Setup) -> [Usage; 3] {
    let model =
        |expands| TorchPolicy::on(recording.device_kind(), expands).model(recording, &setup);
    let pool = replay_pool(recording, &setup, None).unwrap();
    [pool.usage, model(false), model(true)]
}

#[test]
fn no_allocator_can_use_a_private_pool_until_it_is_released() {
    for (is_released, needed) in [(false, 26 * GIB), (true, 20 * GIB)] {
        let mut job = job(DeviceKind::Cuda);
        job.alloc(12 * GIB, 0, NOBODY);
        let captured = job.alloc(2 * GIB, 0, NOBODY);
        job.place(captured, 0..2 * GIB);
        job.free(captured);
        job.empty_cache();
        let end = if is_released { job.now() + 1 } else { i64::MAX };
        job.refuse(6 * GIB, 0, NOBODY, None);
        job.set_segments(vec![Segment {
            addresses: 0..8 * GIB,
            during: 0..end,
            is_expandable: false,
            pool: Some(PrivatePool(0, 1)),
        }]);
        let recording = job.finish().unwrap();
        let within = |bytes| Setup::new().refusals(Refusals::Fatal).capacity(bytes);
        let run = replay_pool(&recording, &within(64 * GIB), None).unwrap();
        assert_eq!(run.needed_bytes, needed);
        assert!(run.offsets[captured].is_some());
        let fit = |bytes| each_allocator(&recording, within(bytes)).map(|usage| usage.fits());
        assert_eq!(
            [fit(needed - GIB), fit(needed + GIB)],
            [[false; 3], [true; 3]]
        );
    }
}

#[test]
fn every_allocator_gives_its_cache_back_when_the_job_did() {
    for (empties, mebibytes) in [(false, 280..=282), (true, 160..=162)] {
        let mut job = job(DeviceKind::Cuda);
        let first = job.alloc(120 * MIB, 0, NOBODY);
        job.free(first);
        if empties {
            job.empty_cache();
        }
        job.alloc(160 * MIB, 1, NOBODY);
        let peaks = each_allocator(&job.finish().unwrap(), Setup::new());
        let peaks = peaks.map(|usage| usage.peak_reserved_bytes / MIB);
        assert!(peaks.iter().all(|it| mebibytes.contains(it)), "{peaks:?}");
    }
}

#[test]
fn ascends_padding_is_added_once() {
    for included in [0, 32] {
        let fit = |requested| {
            let mut job = job(DeviceKind::Npu);
            job.set_padding(included);
            job.alloc(requested + included, 0, NOBODY);
            let within = Setup::new().capacity(40 * MIB);
            each_allocator(&job.finish().unwrap(), within).map(|usage| usage.fits())
        };
        assert_eq!([fit(40 * MIB - 32), fit(40 * MIB)], [[true; 3], [false; 3]]);
    }
}

#[test]
fn a_refusal_that_the_job_survived_is_made_again_only_on_request() {
    let mut job = job(DeviceKind::Cuda);
    job.refuse(30 * GIB, 0, NOBODY, None);
    job.alloc(2 * GIB, 0, NOBODY);
    let recording = job.finish().unwrap();
    let failures = |refusals| {
        each_allocator(
            &recording,
            Setup::new().capacity(4 * GIB).refusals(refusals),
        )
        .map(|usage| usage.failure.map(|failure| failure.request))
    };
    assert_eq!(failures(Refusals::Fatal), [None; 3]);
    assert_eq!(failures(Refusals::UpTo(0)), [Some(Request::Refusal(0)); 3]);
}

#[test]
fn the_jobs_own_limit_on_splitting_is_kept() {
    for (max_split_bytes, mebibytes) in [(None, 200), (Some(128 * MIB), 250)] {
        let mut settings = TorchSettings::default();
        settings.max_split_bytes = max_split_bytes;
        let mut job = job(DeviceKind::Cuda);
        job.set_allocator(Allocator::Torch(settings));
        let large = job.alloc(200 * MIB, 0, NOBODY);
        job.free(large);
        job.alloc(50 * MIB, 0, NOBODY);
        let recording = job.finish().unwrap();
        let usage = TorchPolicy::of(&recording)
            .unwrap()
            .model(&recording, &Setup::new());
        assert_eq!(usage.peak_reserved_bytes, mebibytes * MIB);
    }
}
