//! Making, saving and reading recordings.

use fastrand::Rng;
use mem_adapter::Pool;
use mem_adapter::device_abstraction::mock::MockDevice;
use mem_guide::mem_reuse::Search;
use mem_guide::{Event, Guide, GuideError, Recorder, Recording};

use crate::jobs::{FULL, Job};
use crate::{guide_of, play};

#[rustfmt::skip]
const EVENTS: [Event; 6] = [
    Event::Allocate { block: 0, stream: 0, bytes: 1000 },
    Event::Allocate { block: 1, stream: 1, bytes: 0 },
    Event::Use { block: 0, stream: 1 },
    Event::Free { block: 0 },
    Event::Room { limit: 1 << 29, available: 1 << 30 },
    Event::Refuse { stream: 0, bytes: 1 << 40 },
];

fn record(recorder: &Recorder) -> Recording {
    let mock = MockDevice::new(1 << 30);
    let pool = recorder
        .attach(Pool::builder().limit(1 << 29))
        .build(mock.context())
        .unwrap();
    let streams = [(); 2].map(|()| mock.context().create_stream().unwrap());
    let block = pool.alloc(&streams[0], 1000).unwrap();
    pool.alloc_group(&streams[1], [0]).unwrap();
    pool.record_use(block, &streams[0]).unwrap();
    pool.record_use(block, &streams[1]).unwrap();
    pool.free(block).unwrap();
    pool.free(block).unwrap_err();
    pool.alloc(&streams[0], 1 << 40).unwrap_err();
    recorder.recording()
}

#[test]
fn a_pools_calls_are_recorded_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.npumem");
    record(&Recorder::new()).save(&path).unwrap();
    let recording = Recording::open(&path).unwrap();
    assert!(recording.events().eq(EVENTS) && recording.is_complete());
    assert_eq!(recording, Recording::from_events(EVENTS).unwrap());
}

#[test]
fn an_empty_file_is_no_guide() {
    let empty = Recording::from_events([]).unwrap();
    assert!(matches!(
        Guide::with_padding(&empty, 0),
        Err(GuideError::Empty)
    ));
}

#[test]
fn a_recording_cut_anywhere_guides_a_run() {
    let run = Job::new(1).trained([FULL, 100, FULL, 300]).events;
    let live = play(&run, None).peak_live_bytes;
    for end in (0..12).chain((12..run.len()).step_by(97)) {
        assert_eq!(
            play(&run, Some(&guide_of(&run[..end]))).peak_live_bytes,
            live
        );
    }
}

#[test]
fn any_short_recording_guides_any_run() {
    let mut rng = Rng::with_seed(1);
    let random = |rng: &mut Rng| {
        let step: Vec<_> = (0..rng.usize(1..9))
            .map(|_| (rng.usize(..4), rng.u64(..4) << rng.u8(..30)))
            .collect();
        let mut live = Vec::new();
        let mut events = Vec::new();
        for (block, &(frees, bytes)) in (0..rng.u64(..60)).zip(step.iter().cycle()) {
            let bytes = bytes << u8::from(rng.u8(..9) == 0);
            events.push(Event::Allocate {
                block,
                stream: 0,
                bytes,
            });
            live.push(block);
            if frees > 0 && live.len() >= frees {
                events.push(Event::Free {
                    block: live.remove(live.len() - frees),
                });
            }
        }
        events
    };
    for _ in 0..600 {
        let [recorded, other] = [(); 2].map(|()| random(&mut rng));
        let recording = Recording::from_events(recorded.iter().copied()).unwrap();
        let guide = Guide::with_search(&recording, &Search::new().effort(0.0)).unwrap();
        for run in [recorded, other] {
            assert_eq!(
                play(&run, Some(&guide)).guided_requests as usize,
                run.iter()
                    .filter(|it| matches!(it, Event::Allocate { .. }))
                    .count()
            );
        }
    }
}
