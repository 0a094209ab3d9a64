//! `npumem dump`.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use serde_json::{Value, json};

/// A device's file for `Default/Add-op1`, without the four bytes of its float16 output. Its input is [1, −2].
const HEAD: &str = "43000000000000000a03322e30108080f9c0c1c482031a10080210021a030a010230043a030a01022210080110\
    021a030a0102280832030a0102320f44656661756c742f4164642d6f70310000803f000000c0";
const NAME: &str = "Add.Default_Add-op1.3.7.1700000000000000";
/// 0.5 and 3.
const CLEAN: &str = "00380042";
/// 0.5 and 65504.
const SATURATED: &str = "0038ff7b";

/// Writes the file into step 7 of `run`, and returns its relative path.
fn write(folder: &Path, run: &str, output: &str) -> String {
    let hex = format!("{HEAD}{output}");
    let step = format!("{run}/rank_0/Net/0/7");
    let bytes = (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
    fs::create_dir_all(folder.join(&step)).unwrap();
    fs::write(folder.join(&step).join(NAME), bytes.collect::<Vec<_>>()).unwrap();
    format!("{step}/{NAME}")
}

/// Runs the binary in `folder`, checks its exit status, and returns what it printed.
#[track_caller]
fn npumem(folder: &Path, arguments: &str, status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_npumem"));
    let command = command
        .current_dir(folder)
        .env_remove("MINDSPORE_DUMP_CONFIG")
        .env_remove("RANK_ID");
    let output = command
        .args(arguments.split(' '))
        .assert()
        .code(status)
        .get_output()
        .clone();
    String::from_utf8(if status == 2 {
        output.stderr
    } else {
        output.stdout
    })
    .unwrap()
}

#[track_caller]
fn json_of(folder: &Path, arguments: &str, status: i32) -> Value {
    serde_json::from_str(&npumem(folder, &format!("{arguments} --json"), status)).unwrap()
}

#[test]
fn show_prints_the_header_and_the_statistics() {
    let folder = tempfile::tempdir().unwrap();
    let file = write(folder.path(), "a", CLEAN);
    let expected = "\
Default/Add-op1 (Add), task 3, stream 7, 2023-11-14T22:13:20.000000Z
  input 0: float32 ND [2], 8 bytes
    min -2, max 1, mean -0.5, l2norm 2.23607, count 2, zero 0, nan 0, positive_inf 0, negative_inf 0, saturated 0
  output 0: float16 ND [2], 4 bytes
    min 0.5, max 3, mean 1.75, l2norm 3.04138, count 2, zero 0, nan 0, positive_inf 0, negative_inf 0, saturated 0
";
    assert_eq!(
        npumem(folder.path(), &format!("dump show {file}"), 0),
        format!("{file}: an Ascend dump file\n{expected}")
    );
}

#[test]
fn scan_names_the_kernel_the_step_and_the_element() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write(folder, "a", SATURATED);
    let first = &json_of(folder, "dump scan a", 1)["first"];
    let found = ["kernel", "step", "origin", "kinds", "index"].map(|key| first[key].clone());
    assert_eq!(
        json!(found),
        json!(["Default/Add-op1", 7, "kernel", ["saturated"], [1]])
    );
    assert!(
        npumem(folder, "dump scan a", 1)
            .contains("holds 1 saturated; the first is 65504 at index [1]")
    );
    assert!(
        npumem(folder, "dump scan a --ignore add --ignore Conv9", 0)
            .contains("\"Conv9\" matched no kernel")
    );
    assert!(npumem(folder, "dump scan a", 1).contains("--ignore 'name-regex(Default/Add-op1)'"));
    npumem(
        folder,
        "dump scan a --ignore name-regex(Default/Add-op1)",
        0,
    );
    assert_eq!(
        json_of(folder, "dump scan a --allow -inf --allow saturated", 0)["clean"],
        true
    );
}

#[test]
fn converted_files_equal_their_source_and_differ_from_another_run() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let file = write(folder, "a", CLEAN);
    write(folder, "b", "00380044");
    assert_eq!(
        json_of(folder, "dump convert a --output npy/a", 0)["written"],
        2
    );
    assert!(folder.join(format!("npy/{file}.output.0.npy")).is_file());
    assert_eq!(json_of(folder, "dump diff a npy", 0)["compared"], 2);

    let first = &json_of(folder, "dump diff npy b", 1)["first"];
    let found =
        ["io", "index", "max_absolute_error", "max_relative_error"].map(|key| first[key].clone());
    assert_eq!(json!(found), json!(["output", [1], 1.0, 0.25]));
    npumem(folder, "dump diff a b --rtol 0.3", 0);
}

#[test]
fn a_damaged_file_is_named_and_leaves_the_answer_unknown() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let cut = write(folder, "a/cut", "00");
    let foreign = "a/notes.txt";
    write(folder, "a/whole", CLEAN);
    fs::write(folder.join(foreign), "some notes on this run").unwrap();
    for (command, status) in [
        ("scan a", 3),
        ("diff a a", 3),
        ("convert a --output npy", 0),
    ] {
        let text = npumem(folder, &format!("dump {command}"), status);
        assert!(
            text.contains(&format!("skipped: {cut} is truncated")) && text.contains(foreign),
            "{text}"
        );
    }
    let answer = json_of(folder, &format!("dump scan {cut}"), 3);
    let keys = ["verdict", "clean", "complete"].map(|key| answer[key].clone());
    assert_eq!(json!(keys), json!(["unknown", null, false]));
    assert_eq!(answer["gaps"][0]["kind"], "unread");
    assert!(npumem(folder, &format!("dump show {cut}"), 2).contains("truncated"));
    for file in [foreign, "missing"] {
        for command in [
            "show",
            "scan",
            "convert --output npy",
            &format!("diff {file}"),
        ] {
            assert!(
                npumem(folder, &format!("dump {command} {file}"), 2).contains(file),
                "{command} {file}"
            );
        }
    }
    fs::remove_file(folder.join(cut)).unwrap();
    assert_eq!(json_of(folder, "dump scan a", 0)["complete"], true);
}

#[test]
fn a_conversion_is_never_replaced_or_added_to_by_another_run() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let file = write(folder, "a", CLEAN);
    let other = write(folder, "b", SATURATED);
    let renamed = format!("{other}1");
    npumem(folder, "dump convert a --output npy", 0);
    npumem(folder, &format!("dump convert {file} --output single"), 0);
    let refused = |arguments: &str| {
        let text = npumem(folder, &format!("dump convert {arguments}"), 2);
        assert!(text.contains("earlier dump"), "{text}");
    };
    refused("npy --output npy");
    refused(&format!("{other} --output single"));
    fs::rename(folder.join(&other), folder.join(&renamed)).unwrap();
    refused("b --output npy");
    npumem(folder, "dump diff a npy", 0);
    npumem(folder, "dump scan single", 0);
    npumem(
        folder,
        &format!("dump convert {renamed} --output single"),
        0,
    );
}

#[test]
fn every_command_that_reads_text_takes_an_encoding() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let dump = |figure: &str| {
        let entry = format!(
            r#"": {{"output": [{{"type": "torch.Tensor", "shape": [1], "Max": {figure}, "Min": 0}}]}}}}}}"#
        );
        [&b"{\"data\": {\"\xB2\xE3"[..], entry.as_bytes()].concat()
    };
    fs::write(folder.join("a.json"), dump("NaN")).unwrap();
    fs::write(folder.join("b.json"), dump("1")).unwrap();
    for (command, status) in [("scan", 1), ("show", 0), ("diff b.json", 1)] {
        let command = format!("dump {command} a.json");
        assert!(npumem(folder, &command, status).contains("--encoding"));
        assert!(npumem(folder, &format!("{command} --encoding gbk"), status).contains('层'));
    }
}

/// Users' scripts read these keys. One may be added; none may go or change its meaning.
#[test]
fn the_json_of_each_command_is_frozen() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let a = write(folder, "a", "0000ff7b");
    let b = write(folder, "b", "0000ff77");
    let with = |mut object: Value, more: Value| {
        object
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        object
    };
    let launch = json!({
        "kernel": "Default/Add-op1", "op_type": "Add", "task": 3, "stream": 7, "timestamp": 1_700_000_000_000_000_u64,
    });
    let place = with(
        launch.clone(),
        json!({"rank": 0, "step": 7, "io": "output", "slot": 0, "file": a}),
    );
    let report = |keys| {
        with(
            json!({"complete": true, "skipped": [], "unmatched_ignores": [], "caveats": []}),
            keys,
        )
    };

    let mut shown = json_of(folder, &format!("dump show {a}"), 0);
    shown["kernels"][0]["tensors"]
        .as_array_mut()
        .unwrap()
        .remove(0);
    let output = json!({
        "io": "output", "slot": 0, "dtype": "float16", "format": "ND", "shape": [2], "host_shape": [2],
        "bytes": 4, "overwritten": false,
        "statistics": {
            "min": 0.0, "max": 65504.0, "mean": 32752.0, "l2norm": 65504.0, "count": 2, "zero": 1, "nan": 0,
            "positive_inf": 0, "negative_inf": 0, "saturated": 1,
        },
    });
    let kernel = with(
        launch,
        json!({"attributes": {}, "overflows": [], "tensors": [output]}),
    );
    assert_eq!(
        shown,
        json!({"kind": "device", "kernels": [kernel], "caveats": []})
    );

    let first = json!({
        "origin": "kernel", "dtype": "float16", "kinds": ["saturated"], "count": 1, "index": [1], "value": 65504.0,
    });
    let first = with(place.clone(), first);
    let scanned = json!({
        "verdict": "bad_value", "order_known": true, "first_nan": null, "first_lasting_nan": null, "candidates": [first], "mask": null,
        "fate": {"kind": "lasted", "kernel": null},
        "clean": false, "first": first, "overflows": [], "kernels": 1, "tensors": 2,
        "unchecked": 0, "passed_over": 0, "gaps": [], "unsettled": [], "skipped_steps": [], "later": [],
    });
    assert_eq!(json_of(folder, "dump scan a", 1), report(scanned));

    let first = json!({
        "other_file": b, "count": 2, "differing": 1, "not_finite": 0, "index": [1], "values": [65504.0, 32752.0],
        "max_absolute_error": 32752.0, "max_relative_error": 1.0, "cosine_similarity": 1.0,
        "difference": "1 of 2 values differ; max absolute error 32752, max relative error 1, cosine similarity 1",
    });
    let first = with(place, first);
    let compared = json!({
        "same": false, "first": first, "divergences": [first], "compared": 2, "differing": 1,
        "only_in_a": 0, "only_in_b": 0, "gaps": [], "unsettled": [], "verdict": "different", "order_known": true,
    });
    assert_eq!(json_of(folder, "dump diff a b", 1), report(compared));
    assert_eq!(
        json_of(folder, "dump convert a --output npy", 0),
        report(json!({"written": 2, "unconverted": []}))
    );
}
