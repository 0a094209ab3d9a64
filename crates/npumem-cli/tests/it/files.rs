//! Encodings, and outputs that must not replace the input.

use std::fs::File;
use std::process::Command;

use crate::user::User;

const GBK: &[u8] = b"id,lower,upper,size\n\xd5\xc5\xc1\xbf,0,2,512\nb,1,3,512\n";

#[test]
fn text_in_another_encoding_gives_right_figures_and_names_the_flag() {
    let user = User::with(&[]);
    user.write("in.csv", GBK);
    for command in ["plan", "replay"] {
        let warnings = user.warnings(&format!("{command} in.csv"));
        assert!(
            warnings.contains("in.csv") && warnings.contains("--encoding"),
            "{warnings}"
        );
        assert_eq!(
            user.warnings(&format!("{command} in.csv --encoding gbk")),
            ""
        );
        let caveats = user.json(0, &format!("{command} in.csv"))["caveats"].to_string();
        assert!(caveats.contains("--encoding"), "{caveats}");
    }
    assert_eq!(user.peak("plan in.csv"), 1024);
    user.text(0, "plan in.csv --encoding gbk --output plan.csv");
    assert!(user.read("plan.csv").contains("张量,0,2,512"));
    user.says(
        2,
        "plan in.csv --encoding klingon",
        "no encoding has that label",
    );

    // In GBK the second byte of this name is a backslash.
    user.write("graph", b"{\"version\":1,\"kernels\":[],\"tensors\":[{\"name\":\"\x81\x5c\",\"bytes\":8,\"role\":\"input\"}]}");
    user.says(2, "plan graph", "--encoding");
    user.text(0, "plan graph --encoding gbk --output plan.json");
    // The plan is UTF-8, and has to be read back so.
    user.text(0, "check graph plan.json --encoding gbk");
    user.text(0, "check in.csv plan.csv --encoding gbk");
    user.text(0, "run graph --plan plan.json --device mock --encoding gbk");
}

#[test]
fn a_file_on_standard_input_is_not_replaced() {
    let table = "id,lower,upper,size\na,0,2,512\n";
    let user = User::with(&[("f", table)]);
    let status = |arguments: [&str; 3]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_npumem"));
        command
            .current_dir(user.path(""))
            .args(arguments)
            .arg("-")
            .stdin(File::open(user.path("f")).unwrap());
        command.output().unwrap().status.code()
    };
    assert_eq!(status(["plan", "--output", "f"]), Some(2));
    assert_eq!(status(["plan", "--report", "./f"]), Some(2));
    assert_eq!(status(["replay", "--snapshot", "f"]), Some(2));
    assert_eq!(status(["plan", "--output", "g"]), Some(0));
    assert_eq!(user.read("f"), table);
}

#[test]
fn no_file_is_written_with_damaged_names() {
    let user = User::with(&[("out", "kept")]);
    user.write("in.csv", GBK);
    let graph = b"{\"version\":1,\"kernels\":[],\"tensors\":[{\"name\":\"\xd5\xc5\",\"bytes\":8,\"role\":\"input\"}]}";
    user.write("graph", graph);
    for command in [
        "plan in.csv --output out",
        "plan in.csv --output -",
        "plan graph --output out",
        "import graph --output out",
        "replay in.csv --snapshot out",
    ] {
        user.says(2, command, "damaged names");
        user.says(2, command, "--encoding");
        assert_eq!(user.read("out"), "kept");
    }
    user.write(
        "noted.csv",
        b"id,lower,upper,size,note\na,0,2,512,\xd5\xc5\n",
    );
    user.text(0, "plan noted.csv --output out");
}

#[test]
fn an_id_stays_text_in_a_spreadsheet_and_its_plan_is_still_checked() {
    let ids = ["=1+1", "+a", "-a", "@a", "''=a", "'a", "\"a;=1\""];
    let table = |header: &str, cells: &str| {
        let rows = (0..)
            .zip(ids)
            .map(|(at, id)| format!("{id},{at},{},8{cells}\n", at + 1));
        format!("id,lower,upper,size{header}\n{}", String::from_iter(rows))
    };
    let user = User::with(&[
        ("in.csv", &table("", "")),
        ("old.csv", &table(",offset", ",0")),
    ]);
    user.text(0, "plan in.csv --output plan.csv");
    let plan = user.read("plan.csv");
    let written = plan
        .lines()
        .skip(1)
        .map(|row| row.split(',').next().unwrap());
    assert_eq!(
        Vec::from_iter(written),
        ["'=1+1", "'+a", "'-a", "'@a", "''=a", "'a", "\"a;=1\""]
    );
    user.text(0, "check in.csv plan.csv");
    user.text(0, "check in.csv old.csv");
    user.text(0, "plan plan.csv --output again.csv");
    assert_eq!(user.read("again.csv"), plan);
}
