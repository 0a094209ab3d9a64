//! Memory snapshots.

use mem_formats::{read_snapshot, write_snapshot};
use mem_trace::{Category, Device, DeviceKind, Origin, RecordingBuilder, RecordingKind};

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
