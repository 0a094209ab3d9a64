//! Writing and reading the pool's file.

use mem_trace::{
    Category, Device, DeviceKind, Event, Log, Omission, Origin, Process, Recording,
    RecordingBuilder, TraceError,
};

use crate::allocate;

/// Files that releases wrote. They must stay readable.
const VERSION_1: &[u8] = include_bytes!("../frozen/recording-v1.rec");
const VERSION_2: &[u8] = include_bytes!("../frozen/recording-v2.rec");

#[rustfmt::skip]
const EVENTS: [Event; 6] = [
    Event::Allocate { block: 0, stream: 0, bytes: 1000 },
    Event::Allocate { block: 1, stream: 1, bytes: 0 },
    Event::Use { block: 0, stream: 1 },
    Event::Free { block: 0 },
    Event::Room { limit: 1 << 29, available: 1 << 30 },
    Event::Refuse { stream: 0, bytes: 1 << 40 },
];
const PROCESS: Process = Process {
    rank: Some(3),
    ranks: 8,
    parent: 77,
    started_at: 1_700_000_000_000,
    recorded_at: 1_700_000_004_000,
};

fn layer() -> Origin {
    let stack = [("net.py", 6, "forward"), ("train.py", 40, "<module>")];
    let category = Some(Category::Activations);
    Origin::of_python(stack, Some("fc1"), Some("aten::mm"), category)
}

/// A run that has every kind of entry, and is too long for its log.
fn long_run() -> Vec<u8> {
    let mut log = Log::new(Device::new(DeviceKind::Npu, 3), 32, 128);
    let layer = log.add_origin(layer());
    let nobody = RecordingBuilder::UNKNOWN;
    log.push(allocate(0, 4128), nobody);
    for block in 1..=40 {
        log.push(
            allocate(block, if block == 9 { 1 << 20 } else { 544 }),
            layer,
        );
        log.push(Event::Free { block }, nobody);
    }
    let used = Event::Use {
        block: 0,
        stream: 1,
    };
    for event in [used, Event::EmptyCache, Event::Step, EVENTS[4]] {
        log.push(event, nobody);
    }
    log.push(EVENTS[5], layer);
    [log.to_bytes(Some(PROCESS)), vec![Log::END]].concat()
}

#[test]
fn version_1_opens_whole() {
    let recording = Recording::from_bytes(VERSION_1).unwrap();
    assert!(recording.events().eq(EVENTS) && recording.is_complete());
    assert_eq!(recording, Recording::from_events(EVENTS).unwrap());
}

#[test]
fn version_1_from_ascend_is_known_by_its_padding() {
    let read = |body: &[u8]| Recording::from_bytes(&[Recording::MAGIC, body].concat()).unwrap();
    // 4,128 and 36 bytes, and then 4,096 and 36.
    let padded = read(b"\x01a\x00\xa0\x20a\x00\x24.");
    assert_eq!(padded.device_kind(), DeviceKind::Npu);
    assert_eq!(padded.repadded(4128, 32), 4128);
    assert_eq!(read(b"\x01a\x00\x80\x20a\x00\x24.").padding_bytes(), 0);
}

#[test]
fn version_2_opens_whole_and_is_what_a_log_writes() {
    assert_eq!(long_run(), VERSION_2);
    let recording = Recording::from_bytes(VERSION_2).unwrap();
    assert_eq!(
        (recording.device(), recording.padding_bytes()),
        ("npu:3", 32)
    );
    assert_eq!(recording.process(), Some(PROCESS));
    assert_eq!(recording.peak().1, 4128 + (1 << 20));
    let refusal = recording.fatal_refusal().unwrap();
    assert_eq!(recording.origins()[refusal.origin], layer());
    assert_eq!(refusal.room.unwrap().bytes(), 1 << 29);
    assert_eq!(recording.uses().len(), 1);
    assert_eq!(recording.step_boundaries(), recording.cache_emptied_at());
    assert!(recording.dropped().is_some() && !recording.is_complete());

    let mut again = Vec::new();
    recording.write(&mut again).unwrap();
    assert_eq!(Recording::from_bytes(&again).unwrap(), recording);
}

#[test]
fn a_file_that_is_cut_anywhere_gives_its_first_events_and_says_so() {
    for file in [VERSION_1, VERSION_2] {
        let whole = Vec::from_iter(Recording::from_bytes(file).unwrap().events());
        for end in Recording::MAGIC.len() + 1..file.len() {
            let cut = Recording::from_bytes(&file[..end]).unwrap();
            assert!(whole.starts_with(&Vec::from_iter(cut.events())));
            assert!(cut.omissions().contains(&Omission::CutShort));
        }
    }
}

#[test]
fn bad_bytes_are_named() {
    let cases: [(&[u8], &str); 7] = [
        (b"\x03", "version 3"),
        (b"\x01x", "byte 19: no event"),
        (
            b"\x01a\x00\x01f\x01f\x01",
            "byte 24: it names a block that is not live",
        ),
        (b"\x01f\x00", "not live"),
        (
            b"\x01a\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
            "64 bits",
        ),
        (b"\x01..", "follow the end mark"),
        (b"\x02A\x00\x01\x03", "an owner that is not in the file"),
    ];
    for (body, expected) in cases {
        let error = Recording::from_bytes(&[Recording::MAGIC, body].concat()).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let other = Recording::from_bytes(b"id,lower");
    assert!(matches!(other, Err(TraceError::NotARecording)));
}
