//! The mock against naive models.

use std::collections::BTreeSet;
use std::sync::mpsc;

use device_abstraction::mock::MockDevice;

#[test]
fn sparse_memory_equals_a_plain_array() {
    const LEN: usize = 300_032;
    let mut rng = fastrand::Rng::with_seed(1);
    let mock = MockDevice::builder()
        .poison(0xAB)
        .page_size(LEN as u64 / 2)
        .build();
    let space = mock.context().reserve(2, LEN as u64 / 2).unwrap();
    space.map(0).and(space.map(1)).unwrap();
    let mut noise = vec![0; LEN];
    rng.fill(&mut noise);
    for buffer in [mock.context().alloc(LEN as u64).unwrap(), space.buffer()] {
        let mut model = vec![0xAB; LEN];
        for _ in 0..300 {
            let start = rng.usize(..LEN);
            let len = rng.usize(..=LEN - start) >> rng.u32(..3).pow(3);
            let part = buffer.slice(start as u64, len as u64).unwrap();
            if rng.bool() {
                let value = rng.u8(..);
                model[start..][..len].fill(value);
                if rng.bool() {
                    part.fill(value)
                } else {
                    part.write(0, &model[start..][..len])
                }
                .unwrap();
            } else {
                model[start..][..len].copy_from_slice(&noise[..len]);
                part.write(0, &noise[..len]).unwrap();
            }
            assert!(buffer.to_vec().unwrap() == model);
        }
    }
}

#[test]
fn a_huge_device_costs_only_what_is_written() {
    let mock = MockDevice::new(64 << 30);
    let buffer = mock.context().alloc(64 << 30).unwrap();
    buffer.fill(3).unwrap();
    buffer.write(40 << 30, b"here").unwrap();
    buffer
        .slice(0, 8 << 20)
        .unwrap()
        .copy_from(&buffer.slice(1 << 30, 8 << 20).unwrap())
        .unwrap();
    assert_eq!(
        buffer.slice((40 << 30) - 1, 6).unwrap().to_vec().unwrap(),
        b"\x03here\x03"
    );
    assert_eq!(mock.resident_bytes(), 64 << 10);
}

#[test]
fn the_seed_chooses_the_interleaving() {
    let order = |seed| {
        let mock = MockDevice::builder().seed(seed).build();
        let streams = [(); 2].map(|()| mock.context().create_stream().unwrap());
        let (sender, ran) = mpsc::channel();
        for index in 0..4 {
            let sender = sender.clone();
            mock.launch(
                &streams[index % 2],
                "note",
                move |_| Ok(sender.send(index)?),
            )
            .unwrap();
        }
        mock.context().synchronize().unwrap();
        ran.try_iter().collect::<Vec<_>>()
    };
    assert_eq!(order(5), order(5));
    // Two streams of two kernels can run in six orders.
    assert_eq!((0..500).map(order).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_race_is_found_exactly_when_two_conflicting_kernels_are_unordered() {
    let mut racy_programs = 0;
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mock = MockDevice::builder().seed(seed).build();
        let buffer = mock.context().alloc(32).unwrap();
        let streams = [(); 3].map(|()| mock.context().create_stream().unwrap());
        let event = mock.context().create_event().unwrap();
        // The kernels that are ordered before each stream's next one, and before the event.
        let mut before = [0u64; 3];
        let mut before_event = 0;
        let mut kernels: Vec<(u64, u64, bool)> = Vec::new();
        let mut racy = false;
        for _ in 0..24 {
            let index = rng.usize(..3);
            let stream = &streams[index];
            match rng.u8(..8) {
                0 | 1 => stream
                    .record(&event)
                    .map(|()| before_event = before[index])
                    .unwrap(),
                2 | 3 => stream
                    .wait(&event)
                    .map(|()| before[index] |= before_event)
                    .unwrap(),
                4 => stream
                    .synchronize()
                    .map(|()| before = before.map(|known| known | before[index]))
                    .unwrap(),
                _ => {
                    let start = rng.u64(..24);
                    let len = rng.u64(1..8);
                    let writes = rng.bool();
                    racy |= kernels.iter().enumerate().any(|(id, &(from, to, wrote))| {
                        before[index] >> id & 1 == 0
                            && (writes || wrote)
                            && from < start + len
                            && start < to
                    });
                    before[index] |= 1 << kernels.len();
                    kernels.push((start, start + len, writes));
                    let at = buffer.address().offset(start);
                    mock.launch(stream, "access", move |memory| {
                        Ok(if writes {
                            memory.declare_write(at, len)
                        } else {
                            memory.declare_read(at, len)
                        }?)
                    })
                    .unwrap();
                }
            }
        }
        assert_eq!(mock.check().is_err(), racy, "seed {seed}");
        racy_programs += u32::from(racy);
    }
    assert!((100..500).contains(&racy_programs), "{racy_programs}");
}
