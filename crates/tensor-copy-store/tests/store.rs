//! Groups against a naive model, and refreshes on the mock.

use std::collections::BTreeSet;

use device_abstraction::mock::{Call, Fault, MockDevice};
use tensor_copy_store::{CopyStore, Error, Replica, Run};

fn host(name: &str) -> Replica {
    Replica::on_host(name, vec![1; 4])
}

fn on(mock: &MockDevice, name: &str, len: u64) -> Replica {
    let buffer = mock.context().alloc(len).unwrap();
    let stream = mock.context().create_stream().unwrap();
    stream.fill(&buffer, 1).unwrap();
    Replica::on_device(name, buffer, &stream).unwrap()
}

fn two_mocks(seed: u64) -> [MockDevice; 2] {
    [0, 1].map(|index| MockDevice::builder().index(index).seed(seed).build())
}

#[test]
fn a_write_to_a_copy_of_a_copy_reaches_all_and_a_read_copies_nothing() {
    let mocks = two_mocks(0);
    let w = host("w");
    let c1 = on(&mocks[0], "c1", 4);
    let c2 = on(&mocks[1], "c2", 4);
    let c3 = on(&mocks[0], "c3", 4);
    let store = CopyStore::new();
    for (copy, original) in [(&c1, &w), (&c2, &w), (&c3, &c1)] {
        store.insert(copy, original).unwrap();
    }
    c3.write(&[2; 4]).unwrap();
    store.mark_modified(&c3);
    assert_eq!(store.refresh(&c3).unwrap(), 3);
    for replica in [&w, &c1, &c2, &c3] {
        assert_eq!(replica.to_vec().unwrap(), [2; 4], "{replica:?}");
    }
    let calls = mocks.each_ref().map(|mock| mock.call_count(None));
    assert_eq!(store.refresh(&c1).unwrap(), 0);
    assert_eq!(mocks.each_ref().map(|mock| mock.call_count(None)), calls);
    mocks.iter().for_each(|mock| mock.check().unwrap());
}

#[test]
fn copies_on_one_device_keep_stream_order_without_the_host_waiting() {
    for seed in 0..50 {
        let mock = MockDevice::builder().seed(seed).build();
        let context = mock.context();
        let [writer, reader] = [(); 2].map(|()| context.create_stream().unwrap());
        let [from, to, seen] = [1, 1, 8].map(|len| context.alloc(len).unwrap());
        let source = Replica::on_device("from", from.clone(), &reader).unwrap();
        let store = CopyStore::new();
        store
            .insert(
                &Replica::on_device("to", to.clone(), &reader).unwrap(),
                &source,
            )
            .unwrap();
        for value in 0..8 {
            writer.fill(&from, value).unwrap();
            store.mark_modified(&source);
            store.refresh_on(&source, &writer).unwrap();
            reader
                .copy(&to, &seen.slice(value.into(), 1).unwrap())
                .unwrap();
        }
        assert_eq!(mock.call_count(Some(Call::Synchronize)), 0);
        context.synchronize().unwrap();
        assert_eq!(seen.to_vec().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
        mock.check().unwrap();
    }
}

#[test]
fn a_tensor_larger_than_the_staging_crosses_devices() {
    let mocks = two_mocks(1);
    let len = (17 << 20) + 3;
    let from = on(&mocks[0], "from", len);
    let to = on(&mocks[1], "to", len);
    let store = CopyStore::new();
    let mut data = (0..=250).collect::<Vec<u8>>().repeat(len as usize / 250);
    data.truncate(len as usize);
    store.insert(&to, &from).unwrap();
    from.write(&data).unwrap();
    store.mark_modified(&from);
    assert_eq!(store.refresh(&to).unwrap(), 1);
    assert!(to.to_vec().unwrap() == data);
}

#[test]
fn a_failed_copy_leaves_only_its_target_stale() {
    let mocks = two_mocks(2);
    let w = host("w");
    let broken = on(&mocks[0], "broken", 4);
    let sound = on(&mocks[1], "sound", 4);
    let store = CopyStore::new();
    store.insert(&broken, &w).unwrap();
    store.insert(&sound, &w).unwrap();
    w.write(&[5; 4]).unwrap();
    store.mark_modified(&w);
    mocks[0].inject(Some(Call::Copy), 0, Fault::Driver);
    let error = store.refresh(&w).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("cannot refresh `broken` from `w`: mock Copy failed"),
        "{error}"
    );
    assert_eq!(
        [&w, &broken, &sound].map(Replica::is_stale),
        [false, true, false]
    );
    assert_eq!(store.refresh(&w).unwrap(), 1);
    assert_eq!(broken.to_vec().unwrap(), [5; 4]);
}

#[test]
fn a_fault_in_any_call_of_a_copy_on_one_device_leaves_no_race() {
    for skip in 0.. {
        let mock = MockDevice::builder().seed(skip).build();
        let store = CopyStore::new();
        let from = on(&mock, "from", 4);
        let to = on(&mock, "to", 4);
        store.insert(&to, &from).unwrap();
        mock.inject(None, skip, Fault::Driver);
        if store.refresh(&from).is_ok() {
            assert_eq!((skip, mock.failed_calls().len()), (5, 0));
            break;
        }
        assert!(to.is_stale());
        from.stream()
            .unwrap()
            .fill(from.buffer().unwrap(), 2)
            .unwrap();
        store.refresh(&from).unwrap();
        assert_eq!(to.to_vec().unwrap(), [2; 4]);
        mock.check().unwrap();
    }
}

#[test]
fn the_original_holds_the_value_for_all_that_join_it() {
    let a = host("a");
    let b = host("b");
    let master = Replica::on_host("w", vec![5; 4]);
    let store = CopyStore::new();
    store.insert(&b, &a).unwrap();
    store.refresh(&a).unwrap();
    store.insert(&b, &master).unwrap();
    assert_eq!(store.refresh(&a).unwrap(), 2);
    assert_eq!(
        [&a, &b, &master].map(|replica| replica.to_vec().unwrap()),
        [[5; 4]; 3]
    );
    store.insert(&master, &a).unwrap();
    assert_eq!(store.refresh(&a).unwrap(), 0);
}

#[test]
fn a_layout_is_named_once_and_before_linking() {
    let a = host("a");
    let b = host("b");
    let c = host("c");
    assert_eq!(
        (a.clone().in_layout("u8").unwrap(), a.layout()),
        (a.clone(), "u8")
    );
    assert!(a.clone().in_layout("u8").is_ok());
    CopyStore::new().insert(&b, &c).unwrap();
    for replica in [a, b, c] {
        assert!(matches!(
            replica.in_layout("u16"),
            Err(Error::LayoutSettled { .. })
        ));
    }
}

#[test]
fn a_dropped_write_is_not_forgotten() {
    let a = host("a");
    let b = host("b");
    let c = host("c");
    let store = CopyStore::new();
    store.insert(&b, &a).unwrap();
    store.mark_modified(&a);
    store.insert(&c, &b).unwrap();
    assert!(c.is_stale());
    store.remove(&a);
    assert!(matches!(
        store.refresh(&b),
        Err(Error::NoCurrentCopy { .. })
    ));
}

#[test]
fn layouts_are_converted_and_sizes_must_agree_within_one() {
    let wide = Replica::on_host("wide", vec![0; 8])
        .in_layout("u16")
        .unwrap();
    let narrow = on(&MockDevice::new(1 << 20), "narrow", 4);
    let odd = Replica::on_host("odd", vec![0; 5]);
    assert!(matches!(
        CopyStore::new().insert(&wide, &narrow),
        Err(Error::NoConverter { .. })
    ));
    let store = CopyStore::with_converter(|conversion| {
        if conversion.to.layout() != "u16" {
            return Err("cannot narrow".into());
        }
        conversion
            .target
            .iter_mut()
            .step_by(2)
            .zip(conversion.source)
            .for_each(|(to, from)| *to = *from);
        Ok(())
    });
    store.insert(&wide, &narrow).unwrap();
    assert!(matches!(
        store.insert(&odd, &wide),
        Err(Error::SizeMismatch { .. })
    ));
    assert!(matches!(
        store.replace(&wide, &odd),
        Err(Error::SizeMismatch { .. })
    ));
    assert!(matches!(odd.write(&[0]), Err(Error::WrongLength { .. })));
    assert_eq!(store.len(), 2);

    store.mark_modified(&narrow);
    store.refresh(&narrow).unwrap();
    assert_eq!(wide.to_vec().unwrap(), [1, 0, 1, 0, 1, 0, 1, 0]);
    store.mark_modified(&wide);
    assert!(
        store
            .refresh(&wide)
            .unwrap_err()
            .to_string()
            .ends_with("cannot narrow")
    );
}

#[test]
fn a_new_tensor_at_an_old_address_is_no_copy() {
    let mock = MockDevice::new(1 << 20);
    let old = on(&mock, "old", 4);
    let store = CopyStore::new();
    store.insert(&old, &host("w")).unwrap();
    let stream = mock.context().create_stream().unwrap();
    let new = Replica::on_device("new", old.buffer().unwrap().clone(), &stream).unwrap();
    assert!(store.fetch(&new).is_none());
    drop((old, new));
    assert!(mock.allocated_bytes() > 0);
    store.clear();
    assert_eq!(mock.allocated_bytes(), 0);
}

#[test]
fn fetching_and_refreshing_a_clean_group_allocate_nothing() {
    let w = host("w");
    let store = CopyStore::new();
    (0..20).for_each(|_| store.insert(&host("copy"), &w).unwrap());
    assert_eq!(store.refresh(&w).unwrap(), 20);
    let counted = allocation_counter::measure(|| {
        assert_eq!(store.fetch(&w).unwrap().len(), 21);
        assert_eq!(store.refresh(&w).unwrap(), 0);
    });
    assert_eq!(counted.count_total, 0);
}

/// The model keeps every link; a removed replica stays in it as a nameless junction.
#[test]
fn groups_match_a_naive_model() {
    const COUNT: usize = 7;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let replicas: Vec<Replica> = (0..COUNT).map(|index| host(&index.to_string())).collect();
        let store = CopyStore::new();
        let runs = [Run::new(), Run::new(), Run::new()];
        let mut links: Vec<([usize; 2], Option<Run>)> = Vec::new();
        for junction in COUNT..COUNT + 40 {
            let a = rng.usize(..COUNT);
            let b = rng.usize(..COUNT);
            let run = runs[rng.usize(..3)];
            let mut rename = |new| {
                links
                    .iter_mut()
                    .flat_map(|link| &mut link.0)
                    .filter(|end| **end == a)
                    .for_each(|end| *end = new);
            };
            match rng.u8(..9) {
                0 => {
                    rename(junction);
                    store.remove(&replicas[a]);
                }
                1 => {
                    rename(b);
                    store.replace(&replicas[a], &replicas[b]).unwrap();
                }
                2 => {
                    links.retain(|link| link.1 != Some(run));
                    store.clear_run(run);
                }
                3 => {
                    links.push(([a, b], None));
                    store.insert(&replicas[a], &replicas[b]).unwrap();
                }
                _ => {
                    links.push(([a, b], Some(run)));
                    store.insert_for(run, &replicas[a], &replicas[b]).unwrap();
                }
            }
            let mut reached = BTreeSet::from([b]);
            while let Some((ends, _)) = links
                .iter()
                .find(|([x, y], _)| reached.contains(x) != reached.contains(y))
            {
                reached.extend(ends);
            }
            let expected: Vec<Replica> = reached
                .iter()
                .filter_map(|&at| replicas.get(at).cloned())
                .collect();
            let found = store.fetch(&replicas[b]);
            assert_eq!(
                found.as_deref(),
                Some(&expected[..]).filter(|group| group.len() > 1),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn runs_on_many_threads_leave_each_other_alone() {
    let store = CopyStore::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for value in 0..=255 {
                    let run = Run::new();
                    let w = host("w");
                    let copy = host("copy");
                    store.insert_for(run, &copy, &w).unwrap();
                    copy.write(&[value; 4]).unwrap();
                    store.mark_modified(&copy);
                    assert_eq!(store.refresh(&copy).unwrap(), 1);
                    assert_eq!(w.to_vec().unwrap(), [value; 4]);
                    store.clear_run(run);
                }
            });
        }
    });
    assert!(store.is_empty());
}

/// A replica lets go of its stream by waiting for it, which here drops a kernel that looks into the store.
/// Under the store's lock, that would never end.
#[test]
fn a_replica_is_let_go_after_the_store_is_unlocked() {
    struct Looker(CopyStore, std::sync::mpsc::Sender<usize>);
    impl Drop for Looker {
        fn drop(&mut self) {
            self.1.send(self.0.len()).unwrap();
        }
    }
    let mock = MockDevice::new(1 << 20);
    let store = CopyStore::new();
    let run = Run::new();
    let (sender, seen) = std::sync::mpsc::channel();
    let copy = on(&mock, "copy", 4);
    let stream = copy.stream().unwrap();
    mock.stall(stream, true).unwrap();
    let looker = Looker(store.clone(), sender);
    mock.launch(stream, "slow", move |_| {
        let _ = &looker;
        Ok(())
    })
    .unwrap();
    store.insert_for(run, &copy, &host("original")).unwrap();
    drop(copy);
    store.clear_run(run);
    assert_eq!(seen.try_recv(), Ok(0));
}

#[test]
fn a_pinned_replica_orders_its_copies_across_streams_and_the_host_does_not_wait() {
    use device_abstraction::mock::Call;

    for seed in 0..16 {
        let mock = MockDevice::builder().seed(seed).build();
        let context = mock.context();
        let [from, to] = ["from", "to"].map(|name| {
            let stream = context.create_stream().unwrap();
            Replica::on_device(name, context.alloc(8).unwrap(), &stream).unwrap()
        });
        let host = Replica::pinned("host", context, 8).unwrap();
        let store = CopyStore::new();
        let waits = mock.call_count(Some(Call::Synchronize));
        for value in 1..4 {
            from.stream()
                .unwrap()
                .fill(from.buffer().unwrap(), value)
                .unwrap();
            for (copy, original) in [(&host, &from), (&to, &host)] {
                store.insert(copy, original).unwrap();
                assert_eq!(store.refresh(copy).unwrap(), 1);
                store.clear();
            }
        }
        assert_eq!(mock.call_count(Some(Call::Synchronize)), waits);
        assert_eq!([to.to_vec().unwrap(), host.to_vec().unwrap()], [[3; 8]; 2]);
        mock.check().unwrap();
    }
}
