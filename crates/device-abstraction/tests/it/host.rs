//! The host device, and what safe code can do to it.

use device_abstraction::conformance::{self, Outcome};
use device_abstraction::host::Host;
use device_abstraction::{Context, DeviceBuffer};

const PAGE: u64 = 2 << 20;

fn host() -> Context {
    Host::new().capacity(32 * PAGE).open().unwrap()
}

/// The system's own count of the bytes that are resident in the mappings that start in `buffer`.
fn resident_bytes(buffer: &DeviceBuffer) -> u64 {
    let range = buffer.address().get()..buffer.address().get() + buffer.len();
    let mut is_inside = false;
    let mut bytes = 0;
    for line in std::fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let start = line.split_once('-').map(|(start, _)| start);
        if let Some(Ok(start)) = start.map(|start| u64::from_str_radix(start, 16)) {
            is_inside = range.contains(&start);
        } else if is_inside && let Some(size) = line.strip_prefix("Rss:") {
            bytes += size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
        }
    }
    bytes
}

#[test]
fn it_passes_every_conformance_check() {
    for context in [host(), Host::new().open().unwrap()] {
        for check in conformance::run(&context).checks {
            assert_eq!(check.outcome, Outcome::Passed, "{}", check.name);
        }
    }
}

#[test]
fn allocations_and_pages_share_the_capacity() {
    let context = host();
    let buffer = context.alloc(30 * PAGE).unwrap();
    let space = context.reserve(100, PAGE).unwrap();
    space.map_run(0..2).unwrap();
    assert_eq!(context.memory_info().unwrap().free, 0);
    assert!(space.map(2).unwrap_err().is_out_of_memory());
    assert!(context.alloc(u64::MAX).unwrap_err().is_out_of_memory());
    drop((buffer, space));
    assert_eq!(context.memory_info().unwrap().free, 32 * PAGE);
}

#[test]
fn unmapping_returns_the_memory_to_the_system() {
    let space = host().reserve(8, PAGE).unwrap();
    space.map_run(2..6).unwrap();
    let mapped = space.buffer().slice(2 * PAGE, 4 * PAGE).unwrap();
    mapped.fill(1).unwrap();
    assert_eq!(resident_bytes(&mapped), 4 * PAGE);
    space.unmap(2).unwrap();
    assert_eq!(resident_bytes(&space.buffer()), 0);
    space.map_run(2..6).unwrap();
    assert!(mapped.to_vec().unwrap().iter().all(|byte| *byte == 0));
}

#[test]
fn memory_that_was_never_written_reads_as_zeros() {
    assert_eq!(host().alloc(999).unwrap().to_vec().unwrap(), [0; 999]);
}

#[test]
fn touching_an_unmapped_page_is_an_error() {
    let context = host();
    let space = context.reserve(3, PAGE).unwrap();
    space.map(0).unwrap();
    space.map(2).unwrap();
    let across = space.buffer().slice(PAGE - 8, 16).unwrap();
    let other = context.alloc(16).unwrap();
    let stream = context.create_stream().unwrap();
    for outcome in [
        across.to_vec().map(drop),
        across.write(0, &[1; 16]),
        across.copy_from(&other),
        stream.copy(&across, &other),
        stream.fill(&space.buffer(), 1),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("unmapped"));
    }
}

#[test]
fn racing_writes_and_unmappings_never_tear_a_read() {
    let space = host().reserve(1, PAGE).unwrap();
    let buffer = space.buffer().slice(0, 1 << 16).unwrap();
    space.map(0).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..=255).for_each(|value| _ = buffer.fill(value)));
        scope.spawn(|| (0..100).for_each(|_| space.unmap(0).and(space.map(0)).unwrap()));
        for bytes in (0..200).filter_map(|_| buffer.to_vec().ok()) {
            assert_eq!(bytes, vec![bytes[0]; bytes.len()]);
        }
    });
    buffer.fill(7).unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [7; 1 << 16]);
}

#[test]
fn an_address_is_a_pointer_and_a_pointer_can_be_adopted() {
    let context = host();
    let buffer = context.alloc(4).unwrap();
    let mut own = vec![1u8, 2, 3, 4];
    let address = own.as_mut_ptr().expose_provenance() as u64;
    let address = device_abstraction::DeviceAddress::new(address);
    // SAFETY: the vector is initialised, and is the owner.
    let adopted = unsafe { context.adopt_buffer(address, 4, own) }.unwrap();
    buffer.copy_from(&adopted).unwrap();
    let pointer = std::ptr::with_exposed_provenance::<[u8; 4]>(buffer.address().get() as usize);
    // SAFETY: the buffer is alive, and nothing writes to it.
    assert_eq!(unsafe { *pointer }, [1, 2, 3, 4]);
}
