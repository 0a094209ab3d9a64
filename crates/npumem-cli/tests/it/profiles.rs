//! Profiler traces, Ascend profiles, and the files that are neither.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::user::User;

const MIB: u64 = 1 << 20;

/// 100 MiB is held before. 60 of it is freed, with no row, before `c`. `b` waits for another stream.
const OPERATOR_MEMORY: &str = "\
Name,Size(KB),Allocation Time(us),Release Time(us),Active Release Time(us),Allocation Total Allocated(MB),Allocation Total Reserved(MB),Stream Ptr,Device Type\r
aten::a,10240.0,1736405443871259.720\t,,,110.0,200.0,1,NPU:4\r
aten::b,20480.0,1736405443871259.721\t,1736405443871259.722\t,1736405443871300.0\t,130.0,200.0,2,NPU:4\r
aten::c,71680.0,1736405443871259.723\t,1736405443871400.0\t,1736405443871399.0\t,120.0,220.0,1,NPU:4\r
cann::d,1024.0,1736405443871259.0\t,1736405443871260.0\t,,1.0,64.0,,NPU:4\r
";

fn with_recording(name: &str) -> User {
    User::with_copy(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/recordings")
            .join(name),
        "trace",
    )
}

#[test]
fn what_was_held_before_a_trace_is_in_its_peak() {
    let user = with_recording("weights_before_trace.json");
    for command in ["replay", "plan"] {
        let answer = user.json(1, &format!("{command} trace --capacity 512MiB"));
        assert_eq!(
            [&answer["peak_live_bytes"], &answer["held_before_bytes"]],
            [1_145_044_992, 900 * MIB]
        );
        assert_eq!(answer["owners"][0]["name"], "held before the recording");
    }
}

#[test]
fn a_trace_of_the_cpu_gives_no_yes() {
    // Each step is an operator, and the bytes that it takes. A block's address is its size.
    let check = |held: i64, steps: &[(&str, i64)]| {
        let mut total = held;
        let mut events = Vec::new();
        for (time, &(name, bytes)) in (0..).step_by(10).zip(steps) {
            total += bytes;
            let args = json!({"Bytes": bytes, "Addr": bytes.abs(), "Total Allocated": total});
            events.push(json!({"name": name, "cat": "cpu_op", "ts": time, "dur": 5}));
            events.push(json!({"name": "[memory]", "ts": time + 1, "args": args}));
        }
        let user = User::with(&[("trace", &json!({"traceEvents": events}).to_string())]);
        for command in ["replay", "plan"] {
            user.says(
                3,
                &format!("{command} trace --capacity 1GiB"),
                "Estimate the job",
            );
            user.says(
                1,
                &format!("{command} trace --capacity 64KiB"),
                "Does not fit",
            );
            user.text(0, &format!("{command} trace"));
        }
    };
    let linear = ("aten::linear", 1 << 20);
    let batch = ("aten::randn", 1 << 19);
    check(0, &[batch, linear]);
    check(0, &[("aten::empty", 64), linear]);
    // An earlier profile counted only the gradients, or only its result.
    check(1 << 18, &[("zero", -(1 << 18)), linear]);
    check(1 << 18, &[batch, linear]);
    // A head that is built inside looks like the whole model.
    check(0, &[("aten::empty", 1 << 18), batch, linear]);
    // Any operator may read an older tensor.
    check(0, &[batch]);
}

#[test]
fn a_refused_request_is_on_top_of_what_was_live() {
    let user = with_recording("oom_trace.json");
    let answer = user.json(1, "replay trace --capacity 64GiB");
    assert_eq!(
        answer["recorded_out_of_memory"]["requested_bytes"],
        4096 * MIB
    );
    assert_eq!(answer["recorded_out_of_memory"]["cause"], "live_data");
    assert_eq!(
        user.json(1, "plan trace")["recorded_out_of_memory"]["cause"],
        "undetermined"
    );
    assert_eq!(
        user.json(1, "plan trace --capacity 66GiB")["recorded_out_of_memory"]["cause"],
        "fragmentation"
    );
    let larger = user.json(3, "replay trace --capacity 256GiB");
    assert_eq!(larger["recorded_out_of_memory"]["cause"], "undetermined");

    let real = with_recording("cpu_out_of_memory.json.gz");
    let answer = real.json(1, "replay trace --capacity 1TiB");
    assert_eq!(answer["peak_live_bytes"], 3_301_564);
    assert_eq!(answer["recorded_out_of_memory"]["live_bytes"], 2_386_608);
    assert!(answer["operators"][0]["name"].is_string());
}

#[test]
fn a_verdict_says_which_allocator_it_speaks_of() {
    let answer = with_recording("torch_fails.csv").json(0, "replay trace --capacity 16MiB");
    assert!(
        answer["verdict_text"]
            .to_string()
            .contains("Fits with npumem's pool")
    );
    assert_eq!(answer["pytorch_model"]["fits"], false);
}

#[test]
fn unescaped_windows_paths_are_read_and_name_their_line() {
    let answer = with_recording("trace_backslash.json").json(0, "replay trace");
    assert_eq!(answer["peak_live_bytes"], 3072);
    assert_eq!(answer["owners"][0]["name"], "models/unet.py:12 (forward)");
}

#[test]
fn a_plan_that_names_a_traces_buffers_by_number_still_checks() {
    let user = with_recording("trace_backslash.json");
    user.write(
        "plan.csv",
        "id,lower,upper,size,offset\n0,0,2,1024,2048\n1,1,3,2048,0\n",
    );
    assert_eq!(user.peak("check trace plan.csv"), 3072);
}

#[test]
fn a_profiles_totals_decide_its_peak_however_it_was_saved() {
    let mut rows: Vec<&str> = OPERATOR_MEMORY.lines().collect();
    rows[1..].reverse();
    let in_a_spreadsheet = OPERATOR_MEMORY
        .replace(',', ";")
        .replace('.', ",")
        .replace('\t', "");
    for table in [
        OPERATOR_MEMORY,
        &rows.join("\n"),
        &format!("\u{feff}{in_a_spreadsheet}"),
    ] {
        let answer = User::with(&[("table", table)]).json(0, "plan table");
        let figures = [
            "peak_live_bytes",
            "held_before_bytes",
            "recorded_peak_reserved_bytes",
            "peak_bytes",
            "ge_peak_live_bytes",
        ];
        assert_eq!(
            figures.map(|key| answer[key].as_u64().unwrap() / MIB),
            [130, 100, 220, 140, 1]
        );
        assert_eq!(
            [&answer["recorded_device"], &answer["streams"]],
            [&json!("npu:4"), &json!(2)]
        );
    }
    let rounded = OPERATOR_MEMORY.replace("1736405443871259.720", "1.73641E+15");
    User::with(&[("table", &rounded)]).says(2, "plan table", "row 2, column `Allocation Time(us)`: `1.73641E+15` is a time that a spreadsheet has rounded");
    let tied = OPERATOR_MEMORY
        .replace(".721", ".720")
        .replace(".723", ".720");
    User::with(&[("table", &tied)]).says(0, "plan table", "the times were rounded");
    let cut = &OPERATOR_MEMORY[..OPERATOR_MEMORY.len() - 20];
    User::with(&[("table", cut)]).says(2, "plan table", "row 5: it has");
}

/// 4,096 bytes are held before, and the row without a stream is GE's.
#[test]
fn a_profiles_database_is_read_as_a_file_or_from_a_pipe() {
    let user = with_recording("two_pools.db");
    let piped = user
        .command("plan - --json")
        .pipe_stdin(user.path("trace"))
        .unwrap()
        .unwrap();
    for answer in [
        user.json(0, "plan trace"),
        serde_json::from_slice(&piped.stdout).unwrap(),
    ] {
        let figures = [
            "peak_bytes",
            "held_before_bytes",
            "allocations",
            "outside_bytes",
        ];
        assert_eq!(
            figures.map(|key| answer[key].as_u64().unwrap()),
            [7168, 4096, 3, 128]
        );
    }
}

#[test]
fn a_profiles_folder_is_searched_and_its_other_files_point_to_the_table() {
    let user = User::with(&[]);
    let output = "run/rank0/ASCEND_PROFILER_OUTPUT";
    std::fs::create_dir_all(user.path(output)).unwrap();
    user.says(2, "replay run", "no operator_memory.csv");
    user.write(&format!("{output}/operator_memory.csv"), OPERATOR_MEMORY);
    user.write(&format!("{output}/trace_view.json"), "[]");
    user.write(
        &format!("{output}/memory_record.csv"),
        "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Device Type\nAPP,1.0,,1000.0,NPU:4\n",
    );
    assert_eq!(user.json(0, "replay run")["outside_bytes"], 780 * MIB);
    // What lay outside the allocator lies on the card too.
    user.says(1, "replay run --capacity 512MiB", "Does not fit");
    assert_eq!(
        user.json(0, "replay run --capacity 1GiB")["reserve_bytes"],
        780 * MIB
    );
    for other in ["trace_view.json", "memory_record.csv"] {
        user.says(
            2,
            &format!("replay {output}/{other}"),
            "operator_memory.csv, or its folder",
        );
    }
    std::fs::create_dir_all(user.path("run/rank1/out")).unwrap();
    user.write("run/rank1/out/operator_memory.csv", OPERATOR_MEMORY);
    user.says(2, "plan run", "it has 2 profiles, so name one");
    assert_eq!(user.json(0, "replay run")["ranks"][1]["rank"], 1);
}

#[test]
fn a_file_that_holds_no_answer_is_named_with_the_way_forward() {
    for (content, named) in [
        (
            &br#"{"architectures": ["LlamaForCausalLM"], "model_type": "llama"}"#[..],
            "Hugging Face configuration",
        ),
        (b"PK\x03\x04\0\0model/data.pkl", "PyTorch checkpoint"),
        (b"PK\x03\x04\0\0model/data/weights/weight_0", "torch.export"),
        (
            b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
            "PyTorch checkpoint",
        ),
        (b"\x08\x01\0\0\0\0\0\0{\"w\":{}}", "safetensors"),
        (
            b"CUDA out of memory. Tried to allocate 2.00 GiB",
            "`replay`",
        ),
        (b"SQLite format 3\0", "database"),
    ] {
        let user = User::with(&[]);
        user.write("file", content);
        user.says(2, "plan file", named);
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn every_real_recording_has_its_known_peaks_needs_corpus() {
    let folder = PathBuf::from(std::env::var_os("NPUMEM_CORPUS").expect("NPUMEM_CORPUS is set"))
        .join("recordings");
    let expected: Value = std::fs::read_to_string(folder.join("expected.json"))
        .unwrap()
        .parse()
        .unwrap();
    let recordings = expected
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, truth)| truth["peak_live_bytes"].is_u64());
    let mut checked = 0;
    for (file, truth) in recordings {
        let output = User::with(&[])
            .command("replay --json")
            .arg(folder.join(file))
            .output()
            .unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        let has_died = answer["recorded_out_of_memory"]["survived"] == false;
        assert_eq!(output.status.code(), Some(has_died.into()), "{file}");
        for key in [
            "peak_live_bytes",
            "held_before_bytes",
            "allocations",
            "recorded_peak_reserved_bytes",
            "with_ge_peak_live_bytes",
            "with_ge_peak_reserved_bytes",
            "process_peak_reserved_bytes",
        ] {
            assert!(
                truth[key].is_null() || answer[key] == truth[key],
                "{file}: {key} is {}",
                answer[key]
            );
        }
        assert_eq!(
            answer["recorded_out_of_memory"]["requested_bytes"], truth["oom"]["requested_bytes"],
            "{file}"
        );
        let owners = answer["owners"].as_array().unwrap().iter();
        assert_eq!(
            owners
                .map(|owner| owner["bytes"].as_u64().unwrap())
                .sum::<u64>(),
            truth["peak_live_bytes"],
            "{file}"
        );
        checked += 1;
    }
    assert!(checked >= 13, "only {checked} recordings");
}

#[test]
fn a_traces_device_has_its_name_and_answers_to_its_number_too() {
    for (number, name) in [(20, "npu:1"), (12, "xpu:1"), (99, "type99:1")] {
        let args = json!({ "Bytes": 512, "Addr": 64, "Device Type": number, "Device Id": 1 });
        let events = json!([{ "name": "[memory]", "pid": 1, "tid": 1, "ts": 2, "args": args }]);
        let user = User::with(&[("trace", &json!({ "traceEvents": events }).to_string())]);
        for asked in [name, &format!("type{number}:1")] {
            let answer = user.json(0, &format!("replay trace --trace-device {asked}"));
            assert_eq!(answer["recorded_device"], name);
        }
        user.says(
            2,
            &format!("replay trace --trace-device type{number}:0"),
            name,
        );
    }
}
