//! Memory snapshots: why a job ran out, and who held the memory.

use std::process::Command;

use serde_json::{Value, json};

use crate::user::User;

const MIB: u64 = 1 << 20;

/// Plain data as a pickle of protocol 2, with nothing shared.
fn pickle(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Number(number) => {
            out.extend(b"\x8a\x08");
            out.extend(number.as_i64().unwrap().to_le_bytes());
        }
        Value::String(text) => {
            out.push(b'X');
            out.extend((text.len() as u32).to_le_bytes());
            out.extend(text.bytes());
        }
        Value::Array(items) => {
            out.extend(b"](");
            items.iter().for_each(|item| pickle(item, out));
            out.push(b'e');
        }
        Value::Object(pairs) => {
            out.extend(b"}(");
            for (key, value) in pairs {
                pickle(&json!(key), out);
                pickle(value, out);
            }
            out.push(b'u');
        }
        _ => out.push(b'N'),
    }
}

pub(crate) fn pickled(value: &Value) -> Vec<u8> {
    let mut bytes = b"\x80\x02".to_vec();
    pickle(value, &mut bytes);
    bytes.push(b'.');
    bytes
}

pub(crate) fn with_snapshot(segments: Vec<Value>, entries: Vec<Value>) -> User {
    let bytes = pickled(&json!({ "segments": segments, "device_traces": [entries] }));
    let user = User::with(&[]);
    user.write("snapshot", bytes);
    user
}

pub(crate) fn entry(action: &str, address: u64, size: u64, line: u64) -> Value {
    let frames = json!([
        { "filename": "??", "line": 0, "name": "c10::cuda::CUDACachingAllocator::malloc()" },
        { "filename": "/env/lib/python3.11/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward" },
        { "filename": "C:\\me\\net\\model.py", "line": line, "name": "forward" },
    ]);
    json!({ "action": action, "addr": address, "size": size, "stream": 0, "frames": frames })
}

/// Four segments of 100 MiB, in each of which a block of 20 MiB outlives a larger one. Then a request fails.
pub(crate) fn with_failure(requested: u64, device_free: u64) -> User {
    let mut segments = Vec::new();
    let mut entries = Vec::new();
    for start in (1..=4).map(|segment| segment * 1024 * MIB) {
        entries.extend([
            entry("segment_alloc", start, 100 * MIB, 1),
            entry("alloc", start, 100 * MIB, 1),
            entry("free_completed", start, 100 * MIB, 1),
            entry("alloc", start, 20 * MIB, 2),
        ]);
        let blocks = json!([{ "size": 20 * MIB, "state": "active_allocated" }, { "size": 80 * MIB, "state": "inactive" }]);
        segments.push(json!({ "address": start, "total_size": 100 * MIB, "blocks": blocks }));
    }
    let mut failure = entry("oom", 0, requested, 3);
    failure["device_free"] = device_free.into();
    entries.push(failure);
    with_snapshot(segments, entries)
}

#[test]
fn fragmentation_is_shown_first_with_its_pieces_its_owners_and_its_remedy() {
    let user = with_failure(200 * MIB, 10 * MIB);
    let answer = user.json(1, "replay snapshot");
    let failure = &answer["recorded_out_of_memory"];
    assert_eq!(failure["cause"], "fragmentation");
    assert_eq!(
        failure["unused_pieces"],
        json!([80 * MIB, 80 * MIB, 80 * MIB, 80 * MIB])
    );
    assert_eq!(failure["requested_by"], "net/model.py:3 (forward)");
    let owner = &failure["owners"][0];
    assert_eq!(
        [&owner["name"], &owner["module"], &owner["bytes"]],
        [
            &json!("net/model.py:2 (forward)"),
            &json!("torch.nn.modules.linear"),
            &json!(80 * MIB)
        ]
    );
    assert_eq!(answer["peak_live_bytes"], 160 * MIB);
    assert!(
        answer["remedies"]
            .as_array()
            .unwrap()
            .iter()
            .all(|remedy| remedy["gets_past"] == true)
    );
    let text = user.text(1, "replay snapshot");
    assert!(
        text.lines()
            .nth(2)
            .unwrap()
            .starts_with("The job ran out of memory")
    );
    assert!(text.contains("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"));
}

#[test]
fn each_cause_is_told_from_the_others() {
    for (requested, device_free, flags, status, cause) in [
        (400, 10, "", 1, "live_data"),
        (400, 10, "--capacity 420MiB", 1, "live_data"),
        // The card that is asked about does not change why the job failed on its own.
        (400, 10, "--capacity 8GiB", 3, "live_data"),
        (400, 10, "--recorded-on 8GiB", 1, "other_process"),
        // The driver's part of a full card is no other process.
        (335, 10, "--recorded-on 432MiB", 1, "live_data"),
        (335, 10, "--recorded-on 500MiB", 1, "other_process"),
        (400, 4000, "", 1, "limit"),
    ] {
        let answer = with_failure(requested * MIB, device_free * MIB)
            .json(status, &format!("replay snapshot {flags}"));
        assert_eq!(answer["recorded_out_of_memory"]["cause"], cause, "{flags}");
    }
}

#[test]
fn the_words_on_a_failure_agree_with_its_figures() {
    let too_little = "more than the 410.00 MiB that the job could have";
    with_failure(350 * MIB, 10 * MIB).says(3, "replay snapshot --capacity 1GiB", too_little);
    let withheld = "would not give its piece of 80.00 MiB";
    with_failure(50 * MIB, 0).says(1, "replay snapshot", withheld);
    with_failure(400 * MIB, 410 * MIB).says(1, "replay snapshot", "Cause: rounding");
    with_failure(318 * MIB, 0).says(1, "replay snapshot", "At best 2.00 MiB is left");

    let mut failure = entry("oom", 0, 8 * MIB, 2);
    failure["device_free"] = 0.into();
    let entries = vec![
        entry("alloc", 4096, 8 * MIB, 1),
        entry("free_requested", 4096, 8 * MIB, 1),
        failure,
    ];
    with_snapshot(Vec::new(), entries).says(1, "replay snapshot", "Synchronise the streams");
}

#[test]
fn what_grew_and_was_freed_before_the_failure_is_not_blamed() {
    let blocks = || (1..=6).map(|step| step << 30);
    let mut entries = Vec::from_iter(blocks().map(|address| entry("alloc", address, MIB, 9)));
    let advice = |entries: &[Value]| {
        let entries = [entries, &[entry("oom", 0, 1 << 50, 2)]].concat();
        with_snapshot(Vec::new(), entries).json(1, "replay snapshot")["advice"].to_string()
    };
    assert!(advice(&entries).contains("model.py:9"));
    entries.extend(blocks().map(|address| entry("free_completed", address, MIB, 9)));
    assert!(!advice(&entries).contains("model.py:9"));
}

#[test]
fn a_list_that_is_built_once_and_half_freed_is_no_leak() {
    let answer = |has_temporaries: bool, freed: u64, fails: bool| {
        let mut entries = Vec::new();
        for item in 1..=8 {
            entries.extend(has_temporaries.then(|| entry("alloc", 4096, MIB, 5)));
            entries.push(entry("alloc", item << 30, 100 * MIB, 9));
            entries.extend(has_temporaries.then(|| entry("free_completed", 4096, MIB, 5)));
        }
        entries.extend((1..=freed).map(|half| entry("free_completed", half << 31, 100 * MIB, 9)));
        entries.extend(fails.then(|| entry("oom", 0, 1 << 50, 2)));
        with_snapshot(Vec::new(), entries).json(fails.into(), "replay snapshot")
    };
    for fails in [false, true] {
        assert_eq!(answer(false, 4, fails)["growth"], Value::Null);
    }
    for has_temporaries in [false, true] {
        let advice = |freed| answer(has_temporaries, freed, true)["advice"].to_string();
        assert!(!advice(4).contains("keeps"));
        assert!(advice(0).contains("Each repetition keeps 100.00 MiB more"));
    }
    // A job that ends well frees its leak too.
    let leak = &answer(true, 4, false)["growth"]["owners"][0];
    assert_eq!(leak["bytes_per_step"], 100 * MIB);
}

#[test]
fn only_a_snapshot_claims_to_know_the_very_line() {
    let caveat = "knows functions, but not their lines";
    let events = json!([
        { "cat": "python_function", "name": "net.py(6): forward", "pid": 1, "tid": 1, "ts": 1, "dur": 9 },
        { "name": "[memory]", "pid": 1, "tid": 1, "ts": 2, "args": { "Bytes": 512, "Addr": 64 } },
    ]);
    let user = with_failure(MIB, 0);
    user.write("trace", json!({ "traceEvents": events }).to_string());
    user.says(0, "replay trace", caveat);
    assert!(!user.text(1, "replay snapshot").contains(caveat));
}

#[test]
fn blocks_that_replace_those_from_before_the_recording_are_no_leak() {
    let mut entries = Vec::new();
    for step in 1..=6 {
        entries.push(entry("alloc", step << 30, MIB, 9));
        entries.push(entry("free_completed", step << 40, MIB, 9));
    }
    let answer = with_snapshot(Vec::new(), entries).json(0, "plan snapshot");
    assert_eq!(answer["growth"]["steps"], 4);
    assert_eq!(answer["growth"]["owners"], json!([]));
}

#[test]
fn the_refused_request_counts_against_the_capacity() {
    let user = with_failure(200 * MIB, 0);
    assert_eq!(
        user.json(1, "plan snapshot --capacity 280MiB --reserve 0")["needed_bytes"],
        280 * MIB
    );
    assert_eq!(
        user.json(1, "plan snapshot --capacity 279MiB --reserve 0")["short_bytes"],
        MIB
    );
    user.says(1, "replay snapshot --capacity 279MiB", "refused request");
}

#[test]
fn a_leak_is_found_without_step_markers_and_a_steady_job_has_none() {
    for leak in [0, 3 * MIB] {
        let mut entries = vec![entry("alloc", 1 << 40, 50 * MIB, 1)];
        for step in 1..=6 {
            let layers = || (0..8).map(|layer| (1 << 41) + layer * 64 * MIB);
            entries.push(entry("alloc", 4096, 1000, 5));
            entries.extend(layers().map(|address| entry("alloc", address, step * MIB, 2)));
            entries.extend((leak > 0).then(|| entry("alloc", step << 30, leak, 9)));
            entries.extend(layers().map(|address| entry("free_completed", address, step * MIB, 2)));
            entries.push(entry("free_completed", 4096, 1000, 5));
        }
        let answer = with_snapshot(Vec::new(), entries).json(0, "plan snapshot");
        let leaks = Vec::from_iter(
            (leak > 0)
                .then(|| json!({ "name": "net/model.py:9 (forward)", "bytes_per_step": leak })),
        );
        assert_eq!(answer["growth"]["owners"], json!(leaks));
    }
}

#[test]
fn a_block_that_waits_for_another_stream_is_not_reused() {
    let entries = vec![
        entry("alloc", 4096, 8 * MIB, 1),
        entry("free_requested", 4096, 8 * MIB, 1),
        entry("alloc", 1 << 30, 8 * MIB, 2),
        entry("free_completed", 4096, 8 * MIB, 1),
    ];
    let answer = with_snapshot(Vec::new(), entries).json(0, "plan snapshot");
    assert_eq!(
        [&answer["peak_bytes"], &answer["waiting_at_peak_bytes"]],
        [16 * MIB, 8 * MIB]
    );
}

#[test]
fn our_own_snapshot_reads_back() {
    let user = User::with(&[(
        "trace.csv",
        "id,lower,upper,size\n=a,0,2,1000\nb,1,9,5000\nhuge,3,4,99999999\n",
    )]);
    user.text(1, "replay trace.csv --capacity 8MiB --snapshot ours");
    let answer = user.json(1, "plan ours --output plan.csv");
    assert_eq!(answer["peak_bytes"], 6000);
    assert_eq!(answer["recorded_out_of_memory"]["requested_by"], "huge");
    assert_eq!(answer["recorded_out_of_memory"]["cause"], "live_data");
    assert!(user.read("plan.csv").contains("\n'=a #0,"));
}

#[test]
fn a_pickle_is_never_run_and_no_cut_of_one_passes_for_whole() {
    let user = with_failure(MIB, 0);
    user.write("code", b"\x80\x02cos\nmkdir\nX\x03\x00\x00\x00ran\x85R.");
    user.says(2, "plan code", "`os.mkdir`");
    assert!(!user.path("ran").exists());
    let whole = std::fs::read(user.path("snapshot")).unwrap();
    for length in (2..whole.len()).step_by(whole.len() / 20) {
        user.write("cut", &whole[..length]);
        user.says(2, "replay cut", "cut short");
    }
}

#[test]
#[ignore = "needs Python, named by NPUMEM_PYTHON"]
fn a_simulated_allocators_true_figures_are_found_wherever_its_history_starts_needs_python() {
    let user = User::with(&[]);
    let output = Command::new(std::env::var_os("NPUMEM_PYTHON").expect("NPUMEM_PYTHON is set"))
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/python/snapshots.py"
        ))
        .arg(user.path(""))
        .arg("24")
        .output()
        .unwrap();
    let truths: serde_json::Map<String, Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(truths.len(), 24);
    for (file, truth) in truths {
        let answer = user.json(0, &format!("plan {file} --effort 0"));
        for key in [
            "peak_live_bytes",
            "held_before_bytes",
            "recorded_peak_reserved_bytes",
        ] {
            assert_eq!(answer[key], truth[key], "{file}: {key}");
        }
        let owners = answer["owners"].as_array().unwrap().iter();
        let owners: Value = owners
            .map(|owner| (owner["name"].as_str().unwrap(), owner["bytes"].clone()))
            .collect();
        assert!(
            truth["owners"].is_null() || owners == truth["owners"],
            "{file}: {owners}"
        );
    }
}
