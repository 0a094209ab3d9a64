//! What a recording makes of its events.

use mem_trace::{Device, Event, Recording, RecordingBuilder, RecordingKind, TraceError};

use crate::allocate;

#[test]
fn a_refusal_is_survived_only_if_real_work_follows() {
    let died = |blocks_after: u64, bytes: u64| {
        let refused = Event::Refuse {
            stream: 0,
            bytes: 1 << 35,
        };
        let after = (1..=blocks_after).map(|block| allocate(block, bytes));
        let events = [allocate(0, 1 << 33), refused].into_iter().chain(after);
        let recording = Recording::from_events(events).unwrap();
        recording.fatal_refusal().is_some()
    };
    assert!(died(0, 0) && died(3, 4096));
    assert!(!died(1, 1 << 31) && !died(500, 4096));
}

#[test]
fn lifetimes_keep_their_order_and_their_times() {
    let lifetimes = [("b", 7..9, 10), ("a", -5..7, 100), ("never", 3..3, 1000)];
    let recording = Recording::from_lifetimes(lifetimes).unwrap();
    let (time, bytes) = recording.peak();
    assert_eq!((recording.file_time(time), bytes), (-5, 100));
    let b = &recording.allocations()[0];
    assert_eq!(&*recording.origins()[b.origin].name, "b");
    let times = [b.allocated_at, b.freed_at].map(|time| recording.file_time(time));
    assert_eq!(times, [7, 9]);
}

#[test]
fn events_that_contradict_each_other_are_named() {
    let twice = Recording::from_events([allocate(7, 1), allocate(7, 1)]).unwrap_err();
    assert_eq!(twice.to_string(), "event 1 allocates a live block");
    let huge = Recording::from_events([allocate(0, u64::MAX)]);
    assert!(matches!(huge, Err(TraceError::TooLarge)));
}

#[test]
fn every_part_of_an_inferred_block_is_allocated_among_the_events() {
    let mut builder = RecordingBuilder::new(RecordingKind::AscendProfile, Device::default());
    for total in [0, 1000, 700, 0] {
        builder.match_total(total);
    }
    let events = Vec::from_iter(builder.finish().unwrap().events());
    let free = |block| Event::Free { block };
    assert_eq!(
        events,
        [allocate(0, 700), allocate(1, 300), free(1), free(0)]
    );
}
