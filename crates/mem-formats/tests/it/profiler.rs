//! `torch.profiler` traces.

use mem_formats::{Format, ProfilerTrace};
use mem_reuse::Buffer;

/// Each event is a time, an address, bytes and a CUDA device, or -1 for the CPU.
fn trace(events: &[(f64, u64, i64, i64)]) -> String {
    let event = |&(ts, address, bytes, device): &(f64, u64, i64, i64)| {
        let kind = i64::from(device >= 0);
        format!(
            r#",{{"name":"[memory]","ts":{ts},"args":{{"Addr":{address},"Bytes":{bytes},"Device Type":{kind},"Device Id":{device}}}}}"#
        )
    };
    format!(
        r#"{{"traceEvents":[{{"name":"aten::add","ts":"soon","args":{{"Bytes":"many"}}}}{}]}}"#,
        events.iter().map(event).collect::<String>()
    )
}

#[test]
fn events_are_sorted_and_paired_by_address() {
    let text = trace(&[
        (3.0, 1, -8, 0),
        (1.0, 1, 8, 0),
        (0.5, 9, -4, 0),
        (4.0, 1, 16, 0),
        (5.0, 2, 32, 0),
        (2.0, 1, 99, -1),
    ]);
    assert_eq!(Format::detect(&text), Format::ProfilerTrace);
    let (device, buffers) = ProfilerTrace::parse(&text)
        .unwrap()
        .into_buffers(None)
        .unwrap();
    assert_eq!(
        (&device[..], &buffers[..]),
        (
            "cuda:0",
            &[
                Buffer::new("0", 0..1, 8),
                Buffer::new("1", 2..5, 16),
                Buffer::new("2", 3..4, 32)
            ][..]
        )
    );
}

#[test]
fn it_does_not_guess_between_accelerators_and_says_how_to_record_memory() {
    let two = ProfilerTrace::parse(&trace(&[(1.0, 1, 8, 0), (2.0, 1, 4, 1)])).unwrap();
    assert!(
        two.clone()
            .into_buffers(None)
            .unwrap_err()
            .to_string()
            .contains("cuda:0, cuda:1")
    );
    assert_eq!(two.into_buffers(Some("cuda:1")).unwrap().1[0].size(), 4);
    assert!(
        ProfilerTrace::parse(&trace(&[]))
            .unwrap_err()
            .to_string()
            .contains("profile_memory=True")
    );
}
