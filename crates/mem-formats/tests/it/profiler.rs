//! `torch.profiler` traces.

use mem_formats::{Format, parse_chrome_trace};
use mem_trace::{DeviceKind, Omission};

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
    let [host, card] = &parse_chrome_trace(&text).unwrap()[..] else {
        panic!("there are two devices");
    };
    assert_eq!((host.device(), card.device()), ("cpu", "cuda:0"));
    assert_eq!(card.device_kind(), DeviceKind::Cuda);
    let blocks = card.allocations().iter();
    let lives = blocks.map(|block| (block.allocated_at, block.freed_at, block.bytes));
    assert!(lives.eq([(0, 1, 4), (2, 3, 8), (4, 6, 16), (5, 6, 32)]));
    assert!(card.omissions().contains(&Omission::NoTotals));
}

#[test]
fn a_trace_without_memory_events_says_how_to_record_them() {
    let error = parse_chrome_trace(&trace(&[])).unwrap_err();
    assert!(error.to_string().contains("profile_memory=True"));
}
