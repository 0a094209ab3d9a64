//! `plan` and `check` for lifetime CSV.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::user::User;

const BUFFERS: &str = "id,lower,upper,size\na,0,2,4096\nb,1,3,3072\nc,2,4,2048\nd,2,4,1024\n";

fn user() -> User {
    User::with(&[("in.csv", BUFFERS)])
}

#[test]
fn a_plan_is_summed_up_written_and_checked() {
    let user = user();
    let result = user.json(0, "plan in.csv --output plan.csv");
    let keys = [
        "buffers",
        "peak_bytes",
        "lower_bound_bytes",
        "no_reuse_bytes",
        "optimal",
    ]
    .map(|key| result[key].clone());
    assert_eq!(json!(keys), json!([4, 7168, 7168, 10240, true]));
    assert!(
        user.read("plan.csv")
            .starts_with("id,lower,upper,size,offset\na,0,2,4096,")
    );
    assert_eq!(
        (
            user.peak("check plan.csv"),
            user.peak("check in.csv plan.csv")
        ),
        (7168, 7168)
    );
    user.says(
        0,
        "plan in.csv",
        "Fullest at time 1: 7.00 KiB in 2 buffers\n     4.00 KiB   57.1%  a",
    );
    assert_eq!(
        (
            user.peak("plan in.csv --no-reuse"),
            user.peak("plan in.csv --profile ascend")
        ),
        (10240, 8192)
    );
}

#[test]
fn not_fitting_says_by_how_much_when_and_why_and_writes_no_plan() {
    let user = user();
    let result = user.json(1, "plan in.csv --capacity 4KiB --output plan.csv");
    let keys = ["fits", "verdict", "needed_bytes", "short_bytes"].map(|key| result[key].clone());
    assert_eq!(json!(keys), json!([false, "does_not_fit", 7168, 3072]));
    assert!(!user.path("plan.csv").exists());
    user.says(
        1,
        "plan in.csv --capacity 4KiB",
        "(3,072 bytes) too much. The buffers listed for time 1",
    );
}

#[test]
fn minimallocs_command_line_and_columns_work() {
    let csv =
        "buffer_id,start,end,size,alignment,hint,gaps\nx,0,9,6,4,-1,3-4 6-6@0:2\ny,3,4,5,1,8,\n";
    let user = User::with(&[("in.csv", csv)]);
    user.says(
        0,
        "--input=in.csv --capacity=12 --output=out.csv --timeout=10s --validate --minimize_capacity",
        "Fits",
    );
    assert_eq!(
        user.read("out.csv"),
        "id,lower,upper,size,alignment,hint,gaps,offset\nx,0,10,6,4,-1,3-5 6-7@0:2,0\ny,3,5,5,1,8,,0\n"
    );
}

#[test]
fn a_clash_is_named_with_its_rows_time_and_bytes() {
    let user = User::with(&[
        (
            "plan.csv",
            "id,lower,upper,size,offset\na,0,5,8,0\n\nb,3,6,8,4\n",
        ),
        ("in.csv", BUFFERS),
    ]);
    let clash = "buffers `a` and `b` both hold bytes 4..8 at time 3";
    user.says(
        1,
        "check plan.csv",
        &format!("plan.csv: rows 2 and 4: {clash}"),
    );
    user.says(2, "plan plan.csv", clash);
    user.says(
        2,
        "check in.csv",
        "in.csv: row 2: buffer `a` has no `offset`",
    );
    user.says(1, "check in.csv plan.csv", "buffer `c` has no row");
}

#[test]
fn gzip_on_standard_input_and_a_plan_on_standard_output() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(b"id,lower,upper,size\na,0,1,8\n").unwrap();
    user()
        .command("plan - --output -")
        .write_stdin(packed.finish().unwrap())
        .assert()
        .success()
        .stdout("id,lower,upper,size,offset\na,0,1,8,0\n");
}

#[test]
fn bad_input_and_usage_exit_2_and_leave_files_alone() {
    let user = User::with(&[
        ("in.csv", BUFFERS),
        ("bad.csv", "id,lower,upper,size\na,3,1,8\n"),
        ("old.csv", "kept"),
    ]);
    user.says(
        2,
        "plan bad.csv --output old.csv",
        "bad.csv: row 2, column 3 (`upper`)",
    );
    user.says(2, "plan absent.csv", "absent.csv: cannot read it");
    user.says(
        2,
        "plan in.csv --output nowhere/plan.csv",
        "cannot write nowhere/plan.csv",
    );
    user.says(2, "plan in.csv --reorder", "has no kernels");
    user.says(2, "plan in.csv --dim n=1", "for ONNX models (--dim)");
    user.says(2, "plan in.csv --capacity lots", "512MiB");
    assert_eq!(user.read("old.csv"), "kept");
    assert_eq!(std::fs::read_dir(user.path("")).unwrap().count(), 3);
}

#[test]
fn a_closed_pipe_is_an_orderly_exit() {
    let user = user();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(env!("CARGO_BIN_EXE_npumem"))
        .arg("plan")
        .arg(user.path("in.csv"))
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_the_best_plan() {
    // Alignments that do not divide each other keep the bound out of reach and out of proof.
    let rows: String = (0..300u64)
        .map(|id| {
            format!(
                "{id},{},{},{},{}\n",
                id % 40,
                id % 40 + 9,
                1000 + id * 37 % 991,
                3 + id % 11
            )
        })
        .collect();
    let user = User::with(&[("in.csv", &format!("id,lower,upper,size,alignment\n{rows}"))]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_npumem"));
    command
        .current_dir(user.path(""))
        .args("plan in.csv --time-limit 600 --output plan.csv --json -v".split(' '));
    let mut child = command
        .env_remove("RUST_LOG")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("pack{")));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &result["interrupted"]),
        (Some(0), &json!(true))
    );
    assert_eq!(user.peak("check plan.csv"), result["peak_bytes"]);
}

#[test]
fn no_output_replaces_the_input_or_another_output() {
    let user = user();
    let before = user.read("in.csv");
    user.says(
        2,
        "plan in.csv --output ./in.csv",
        "would replace the input",
    );
    user.says(
        2,
        "replay in.csv --report in.csv",
        "would replace the input",
    );
    user.says(
        2,
        "import in.csv --output in.csv",
        "would replace the input",
    );
    user.says(
        2,
        "plan in.csv --output same --report same",
        "would replace another output",
    );
    assert_eq!(user.read("in.csv"), before);
}

#[test]
fn the_summary_names_ignored_columns_and_fixed_offsets() {
    let user = User::with(&[(
        "in.csv",
        "id,lower,upper,size,aligment,offset\na,0,1,8,512,8\n",
    )]);
    user.says(0, "plan in.csv", "Columns ignored: `aligment`.");
    user.says(
        1,
        "plan in.csv --capacity 8",
        "proved around the fixed offsets",
    );
    user.write(
        "model.onnx",
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    );
    user.says(2, "plan model.onnx", "git lfs pull");
}

#[test]
fn a_file_past_the_limit_is_refused_by_its_length() {
    let user = user();
    std::fs::File::create(user.path("huge"))
        .unwrap()
        .set_len(5 << 30)
        .unwrap();
    user.says(2, "plan huge", "limit of 4 GiB");
    user.says(2, "who huge 0x10", "limit of 4 GiB");
}
