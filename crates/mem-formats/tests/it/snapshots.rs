//! Memory snapshots.

use mem_formats::{Error, read_snapshot, write_snapshot};
use mem_trace::{
    Allocator, Category, Device, DeviceKind, Omission, Origin, PrivatePool, Recording,
    RecordingBuilder, RecordingKind,
};

#[test]
fn a_dry_run_reads_back_from_its_snapshot() {
    let mut job = RecordingBuilder::new(RecordingKind::DryRun, Device::new(DeviceKind::Npu, 2));
    let stack = [
        ("my (old) net.py", 6, "forward"),
        ("cell 3", 40, "<module>"),
    ];
    let activations = Some(Category::Activations);
    let layer = Origin::of_python(stack, Some("fc1"), Some("aten::mm"), activations);
    let layer = job.add_origin(layer);
    let weights = job.add_origin(Origin::of_python(
        [],
        None,
        None,
        Some(Category::Parameters),
    ));
    job.alloc(1 << 33, 0, weights);
    for _ in 0..1000 {
        job.mark_step();
        let hidden = job.alloc(1000, 7, layer);
        job.record_stream(hidden, 0);
        job.free(hidden);
    }
    job.empty_cache();
    job.refuse(1 << 40, 0, layer, Some(5));
    let written = job.finish().unwrap();

    let mut file = Vec::new();
    write_snapshot(&written, &mut file).unwrap();
    assert!(file.len() < 500_000, "each stack is written once");
    let [read] = &read_snapshot(&file).unwrap()[..] else {
        panic!("there is one device");
    };
    assert!(read.events().eq(written.events()));
    assert_eq!((read.device(), read.peak()), ("npu:2", written.peak()));
    assert_eq!(read.omissions(), written.omissions());
    for (one, other) in read.allocations().iter().zip(written.allocations()) {
        assert_eq!(read.origins()[one.origin], written.origins()[other.origin]);
    }
}

const GIB: u64 = 1 << 30;
const GRAPH_POOL: &[u8] = include_bytes!("../data/graph_pool.pickle");
const SURVIVED_REFUSAL: &[u8] = include_bytes!("../data/survived_refusal.pickle");

fn only(file: &[u8]) -> Recording {
    read_snapshot(file).unwrap().remove(0)
}

/// With each of Python's `LONG1` integers that is `from` made `to`, from the `first` on.
fn with_number(file: &[u8], from: u64, to: u64, first: usize) -> Vec<u8> {
    let long = |number: u64| [&[0x8a, 5], &number.to_le_bytes()[..5]].concat();
    let places = (0..file.len()).filter(|&at| file[at..].starts_with(&long(from)));
    let mut edited = file.to_vec();
    for at in places.skip(first) {
        edited[at..at + 7].copy_from_slice(&long(to));
    }
    edited
}

#[test]
fn a_snapshot_without_history_says_so_and_gives_its_settings() {
    let recording = only(include_bytes!("../data/no_history.pickle"));
    assert_eq!(recording.omissions(), [Omission::NoHistory]);
    assert!(Omission::NoHistory.could_overturn_fit());
    assert_eq!(recording.device_kind(), DeviceKind::Cuda);
    let Allocator::Torch(settings) = recording.allocator() else {
        panic!("PyTorch's allocator made it");
    };
    assert_eq!(settings.expandable_segments, Some(false));
    assert_eq!(settings.max_split_bytes, None);
}

#[test]
fn a_private_pool_is_known_with_its_blocks_and_its_unused_bytes() {
    let recording = only(GRAPH_POOL);
    let pools =
        Vec::from_iter((0..recording.allocations().len()).map(|block| recording.pool_of(block)));
    let graph = Some(PrivatePool(0, 1));
    assert_eq!(pools, [None, graph, graph, graph, graph]);
    let time = recording.fatal_refusal().unwrap().time;
    assert_eq!(recording.private_unused_bytes(time), 8 * GIB);
    assert_eq!(recording.unused_pieces(time), Some(Vec::new()));
}

#[test]
fn a_refused_workspace_is_survived() {
    let recording = only(SURVIVED_REFUSAL);
    assert!(recording.refusals()[0].was_survived && recording.fatal_refusal().is_none());
    assert_eq!(
        (recording.peak().1, recording.omissions()),
        (12 * GIB, &[][..])
    );
}

#[test]
fn a_size_that_contradicts_its_segment_is_named() {
    // The weights' size is in the segment (4 times), its block (2), its `segment_alloc` and its `alloc`.
    for (first, complaint) in [
        (4, "segments[0]: it has no valid `size`"),
        (7, "`requested_size`"),
    ] {
        let error = read_snapshot(&with_number(GRAPH_POOL, 12 * GIB, 13 * GIB, first));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    // Those of the activations, in the entries of the last steps.
    let error = read_snapshot(&with_number(SURVIVED_REFUSAL, 6 * GIB, 70 * GIB, 9)).unwrap_err();
    assert!(matches!(error, Error::LiveAboveReserved { .. }), "{error}");
}
