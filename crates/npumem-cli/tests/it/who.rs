//! `npumem who`.

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};

const RECORD: &str = "\
Default/Add-op1\nkernel_inputs 1\n&0x1000 #64\nkernel_workspaces 0\nkernel_outputs 1\n&0x1400 #64\n
Default/Neg-op2\nkernel_inputs 1\n&0x1400 #64\nkernel_workspaces 0\nkernel_outputs 1\n&0x1000 #32\n\n";

/// The exit status, and all that was printed.
fn who(record: &str, arguments: &[&str]) -> (i32, String) {
    let output = cargo_bin_cmd!("npumem")
        .args(["who", "-"])
        .args(arguments)
        .write_stdin(record)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn the_newest_use_comes_first() {
    let expected = "\
Launches recorded: 2

Buffers that hold 0x1410, newest first:
  Default/Neg-op2: input 0, 64 bytes at 0x1400 (the last launch)
  Default/Add-op1: output 0, 64 bytes at 0x1400 (1 launch before the last)

The nearest end is 976 bytes before it:
  Default/Add-op1: input 0, 64 bytes at 0x1000 (1 launch before the last)
";
    for address in ["0x1410", "5136", "&0X1410"] {
        assert_eq!(who(RECORD, &[address]), (0, expected.into()));
    }
    assert!(
        who(RECORD, &["0x1410", "--limit", "1"])
            .1
            .contains("and 1 older; raise the limit")
    );
}

#[test]
fn an_overrun_is_a_no_that_names_the_buffer_before_it() {
    let (status, printed) = who(RECORD, &["0x1444", "--json"]);
    let answer: Value = printed.parse().unwrap();
    assert_eq!(
        (status, &answer["touching"], &answer["gap_bytes"]),
        (1, &json!([]), &json!(4))
    );
    assert_eq!(answer["ending_before"][1]["kernel"], "Default/Add-op1");
}

#[test]
fn bad_input_exits_2_with_the_place() {
    for (record, address, expected) in [
        (RECORD, "12c0", "with 0x before a hexadecimal one"),
        (
            &RECORD[..40],
            "0",
            "standard input: line 3: expected `&ADDRESS #SIZE`",
        ),
        (
            r#"{"version": 1, "dropped": 0, "launches": []}"#,
            "0",
            "it holds no launches",
        ),
        (
            r#"{"version": 1, "tensors": []}"#,
            "0",
            "give a whole `mem_address_list` file",
        ),
    ] {
        let (status, printed) = who(record, &[address]);
        assert!(status == 2 && printed.contains(expected), "{printed}");
    }
}

/// Users' scripts read these keys. One may be added; none may go or change its meaning.
#[test]
fn the_json_is_frozen() {
    let record = r#"{"version": 1, "dropped": 2, "launches": [{"name": "k", "step": 7, "stream": 1, "workspaces": [],
        "inputs": [{"address": "0x10", "size": 8}], "outputs": [{"address": "0x20", "size": 4}]}]}"#;
    let touch = |operand, address, size| {
        json!({
            "kernel": "k", "step": 7, "stream": 1, "launches_ago": 0, "operand": operand, "index": 0,
            "address": address, "size": size,
        })
    };
    let expected = json!({
        "address": "0x21", "launches": 1, "dropped": 2, "touches": 1, "gap_bytes": 9,
        "touching": [touch("output", "0x20", 4)], "ending_before": [touch("input", "0x10", 8)],
    });
    assert_eq!(
        who(record, &["0x21", "--json"]).1.parse::<Value>().unwrap(),
        expected
    );
}
