use device_abstraction::DeviceError;
use device_abstraction::conformance::{self, Outcome};
use device_abstraction::mock::{Call, Fault, MockDevice};

#[test]
fn the_mock_conforms_under_many_interleavings() {
    for seed in 0..20 {
        let mock = MockDevice::builder().seed(seed).poison(0xFF).build();
        let report = conformance::run(mock.context());
        assert!(
            report
                .checks
                .iter()
                .all(|check| check.outcome == Outcome::Passed),
            "{report:#?}"
        );
        assert_eq!((mock.findings(), mock.leaks()), (vec![], vec![]));
    }
}

#[test]
fn a_device_that_loses_data_does_not_conform() {
    let report = conformance::run(MockDevice::builder().backed(false).build().context());
    assert_eq!(
        report
            .checks
            .iter()
            .filter(|check| matches!(check.outcome, Outcome::Failed(_)))
            .count(),
        9
    );
}

#[test]
fn a_fault_at_any_call_is_reported_and_leaks_nothing() {
    let clean = MockDevice::new(1 << 30);
    conformance::run(clean.context());
    for skip in 0..clean.call_count(None) {
        let mock = MockDevice::new(1 << 30);
        mock.inject(None, skip, Fault::Driver);
        assert!(!conformance::run(mock.context()).passed(), "call {skip}");
        let failed = mock.failed_calls()[0];
        assert_eq!(mock.findings(), [], "{failed:?} at {skip}");
        assert!(
            mock.leaks().is_empty() || failed.releases(),
            "{failed:?} at {skip}: {:?}",
            mock.leaks()
        );
    }
}

#[test]
fn bad_ranges_never_reach_the_device() {
    let mock = MockDevice::new(1 << 20);
    let context = mock.context();
    let buffer = context.alloc(100).unwrap();
    let stream = context.create_stream().unwrap();
    let mut pinned = context.alloc_pinned(100).unwrap();
    let calls = mock.call_count(None);
    assert_eq!(
        buffer.write(98, &[0; 3]),
        Err(DeviceError::OutOfBounds {
            offset: 98,
            len: 3,
            size: 100
        })
    );
    assert!(buffer.read(u64::MAX, &mut [0; 2]).is_err());
    assert!(buffer.slice(1, u64::MAX).is_err());
    assert!(stream.upload(&mut pinned, 1, &buffer).is_err());
    assert!(stream.download(&buffer, &mut pinned, usize::MAX).is_err());
    assert!(stream.copy(&buffer, &buffer.slice(0, 99).unwrap()).is_err());
    assert!(
        stream
            .copy(
                &buffer.slice(0, 50).unwrap(),
                &buffer.slice(49, 50).unwrap()
            )
            .is_err()
    );
    assert!(context.alloc(0).is_err() && context.alloc_pinned(0).is_err());
    assert!(context.reserve(u64::MAX, 2 << 20).is_err() && context.reserve(1, 512).is_err());
    stream.fill(&buffer.slice(100, 0).unwrap(), 0).unwrap();
    stream.copy(&buffer, &buffer).unwrap();
    assert_eq!(mock.call_count(None), calls);
}

#[test]
fn only_a_synchronous_copy_crosses_devices() {
    let here = MockDevice::new(1 << 30);
    let there = MockDevice::new(1 << 30);
    let len = (8 << 20) + 5;
    let near = here.context().alloc(len).unwrap();
    let far = there.context().alloc(len).unwrap();
    far.write(len - 7, b"crossed").unwrap();
    near.copy_from(&far).unwrap();
    assert_eq!(
        near.slice(len - 7, 7).unwrap().to_vec().unwrap(),
        b"crossed"
    );
    let stream = here.context().create_stream().unwrap();
    assert_eq!(
        stream.copy(&far, &near),
        Err(DeviceError::WrongDevice("buffer"))
    );
    assert_eq!(
        stream.record(&there.context().create_event().unwrap()),
        Err(DeviceError::WrongDevice("event"))
    );
}

#[test]
fn queued_work_keeps_dropped_buffers_alive() {
    let mock = MockDevice::new(1 << 20);
    let stream = mock.context().create_stream().unwrap();
    mock.stall(&stream, true).unwrap();
    stream
        .upload(
            &mut mock.context().alloc_pinned(512).unwrap(),
            0,
            &mock.context().alloc(512).unwrap(),
        )
        .unwrap();
    assert_eq!(
        (
            mock.allocated_bytes(),
            mock.call_count(Some(Call::Synchronize))
        ),
        (512, 0)
    );
    stream.synchronize().unwrap();
    drop(stream);
    assert_eq!((mock.findings(), mock.leaks()), (vec![], vec![]));
}

#[test]
fn a_stream_that_nobody_waits_for_still_lets_go() {
    let mock = MockDevice::new(4096 * 64);
    let stream = mock.context().create_stream().unwrap();
    for _ in 0..10_000 {
        stream.fill(&mock.context().alloc(64).unwrap(), 0).unwrap();
    }
    assert_eq!(mock.check(), Ok(()));
}

#[test]
fn a_pinned_buffer_waits_for_its_own_copy_only() {
    let mock = MockDevice::new(1 << 20);
    let stream = mock.context().create_stream().unwrap();
    let buffer = mock.context().alloc(4).unwrap();
    let mut pinned = mock.context().alloc_pinned(6).unwrap();
    mock.stall(&stream, true).unwrap();
    stream.fill(&buffer, 1).unwrap();
    stream.download(&buffer, &mut pinned, 2).unwrap();
    mock.launch(&stream, "later", |_| Err("it ran".into()))
        .unwrap();
    assert_eq!(pinned.is_ready(), Ok(false));
    assert_eq!(pinned.bytes().unwrap(), [0, 0, 1, 1, 1, 1]);
    assert_eq!(
        stream.synchronize().unwrap_err().to_string(),
        "kernel later failed: it ran"
    );
}

#[test]
fn adopted_memory_keeps_its_owner_until_queued_work_is_done() {
    let mock = MockDevice::new(1 << 20);
    let context = mock.context();
    let stream = context.create_stream().unwrap();
    let theirs = context.alloc(64).unwrap();
    let at = theirs.address();
    let token = std::sync::Arc::new(());
    // SAFETY: `theirs` outlives the adopted buffer and its work.
    let adopted = unsafe { context.adopt_buffer(at.offset(8), 4, token.clone()) }.unwrap();
    assert!(adopted.slice(0, 5).is_err());
    stream.fill(&adopted, 7).unwrap();
    drop(adopted);
    assert_eq!(std::sync::Arc::strong_count(&token), 2);
    stream.synchronize().unwrap();
    assert_eq!(
        (
            std::sync::Arc::strong_count(&token),
            mock.call_count(Some(Call::Free))
        ),
        (1, 0)
    );
    assert_eq!(theirs.to_vec().unwrap()[7..13], [0, 7, 7, 7, 7, 0]);
    // SAFETY: the range is refused, and so never used.
    assert!(unsafe { context.adopt_buffer(at, u64::MAX, ()) }.is_err());
}

#[test]
fn an_events_raw_handle_is_the_drivers() {
    let mock = MockDevice::new(1 << 20);
    let context = mock.context();
    let stream = context.create_stream().unwrap();
    let event = context.create_event().unwrap();
    let buffer = context.alloc(4).unwrap();
    mock.stall(&stream, true).unwrap();
    stream.fill(&buffer, 7).and(stream.record(&event)).unwrap();
    // SAFETY: the event is alive.
    unsafe { context.device().synchronize_event(event.raw()) }.unwrap();
    assert_eq!(
        (buffer.to_vec().unwrap(), mock.check()),
        (vec![7; 4], Ok(()))
    );
}

/// With a lock held around the destructor, this would never end.
#[test]
fn the_owner_of_adopted_memory_may_use_the_stream_when_it_is_dropped() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use device_abstraction::{Event, Stream};

    struct Owner(Stream, Arc<Event>, Arc<AtomicUsize>);
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.record(&self.1).unwrap();
            self.2.fetch_add(1, Ordering::Relaxed);
        }
    }
    let mock = MockDevice::new(1 << 20);
    let context = mock.context();
    let memory = context.alloc(64).unwrap();
    let stream = context.create_stream().unwrap();
    let event = Arc::new(context.create_event().unwrap());
    let dropped = Arc::new(AtomicUsize::new(0));
    let use_adopted = || {
        let owner = Owner(stream.clone(), event.clone(), dropped.clone());
        // SAFETY: `memory` outlives all the work.
        let buffer = unsafe { context.adopt_buffer(memory.address(), 64, owner) }.unwrap();
        stream.fill(&buffer, 1).unwrap();
        stream.record(&event).unwrap();
        mock.run_queued();
    };
    let waits: [&dyn Fn() -> device_abstraction::Result<()>; 3] =
        [&|| stream.synchronize(), &|| event.synchronize(), &|| {
            context.synchronize()
        }];
    for (before, wait) in waits.into_iter().enumerate() {
        use_adopted();
        wait().unwrap();
        assert_eq!(dropped.load(Ordering::Relaxed), before + 1);
    }
    // With no wait at all, the stream lets go as it checks its own progress.
    (0..1000).for_each(|_| use_adopted());
    assert!(dropped.load(Ordering::Relaxed) > 256);
    stream.synchronize().unwrap();
}

#[test]
fn a_run_of_pages_is_mapped_moved_and_unmapped_as_a_whole() {
    let mock = MockDevice::builder().page_size(512).build();
    let space = mock.context().reserve(8, 512).unwrap();
    let mapped = || {
        (0..8)
            .filter(|page| space.is_mapped(*page))
            .collect::<Vec<_>>()
    };
    space.map_run(1..4).unwrap();
    for refused in [
        space.map(3),
        space.map_run(0..2),
        space.map_run(7..9),
        space.unmap(2),
        space.move_page(1, 6),
    ] {
        assert!(matches!(refused, Err(DeviceError::InvalidArgument(_))));
    }
    assert_eq!(mapped(), [1, 2, 3]);
    space.move_page(1, 5).unwrap();
    assert_eq!(mapped(), [5, 6, 7]);
    space.unmap(5).unwrap();
    assert_eq!(mock.allocated_bytes(), 0);
}
