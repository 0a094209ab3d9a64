//! `npumem run`.

use std::fs;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};
use tempfile::TempDir;

const GRAPH: &str = r#"{"version": 1,
 "tensors": [{"name": "x", "bytes": 2000, "role": "input"}, {"name": "w", "bytes": 100, "role": "weight"},
             {"name": "a", "bytes": 2000}, {"name": "b", "bytes": 2000}, {"name": "c", "bytes": 2000},
             {"name": "y", "bytes": 2000, "role": "output"}],
 "kernels": [{"name": "k0", "inputs": ["x", "w"], "outputs": ["a"], "workspaces": [2048]},
             {"name": "k1", "inputs": ["x"], "outputs": ["b"]},
             {"name": "k2", "stream": 1, "inputs": ["x"], "outputs": ["c"]},
             {"name": "k3", "inputs": ["a", "b", "c"], "outputs": ["y"]}]}"#;

/// A folder with `graph.json` in it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("graph.json"), GRAPH).unwrap();
        Self(folder)
    }

    /// The exit status, and all that was printed.
    fn npumem(&self, arguments: &str) -> (i32, String) {
        let mut command = cargo_bin_cmd!("npumem");
        let output =
            command.current_dir(&self.0).env_remove("RANK_ID").args(arguments.split(' ')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    fn run(&self, arguments: &str) -> (i32, Value) {
        let (status, printed) = self.npumem(&format!("run graph.json --device mock --json {arguments}"));
        (status, printed.parse().expect(&printed))
    }

    /// Writes `plan.json`, with one tensor moved onto another.
    fn corrupt(&self, moved: &str, onto: &str) {
        assert_eq!(self.npumem("plan graph.json --no-reuse --output plan.json").0, 0);
        let path = self.0.path().join("plan.json");
        let mut plan: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
        let tensors = plan["tensors"].as_array_mut().unwrap();
        let [moved, onto] =
            [moved, onto].map(|name| tensors.iter().position(|tensor| tensor["name"] == name).unwrap());
        tensors[moved]["offset"] = tensors[onto]["offset"].clone();
        fs::write(path, plan.to_string()).unwrap();
    }
}

#[test]
fn a_graph_runs_clean_and_the_output_says_where() {
    let folder = Folder::new();
    let (status, printed) = folder.npumem("run graph.json --device mock");
    assert_eq!(status, 0, "{printed}");
    for expected in ["mock:0 (simulated)", "3, with 12 launches", "Total Static Memory size", "Clean"] {
        assert!(printed.contains(expected), "{printed}");
    }
    for (flags, streams) in
        [("--reorder", 2), ("--single-stream", 1), ("--any-order", 3), ("--max-streams 1", 1)]
    {
        let (status, run) = folder.run(&format!("--steps 5 {flags}"));
        assert_eq!((status, &run["launches"], &run["streams"]), (0, &json!(20), &json!(streams)), "{flags}");
        // Six reads, `y` as it is made, the weight, the workspace, and `x` and `y` at the end.
        assert_eq!(run["checked_bytes"], 5 * (7 * 2000 + 100 + 2048 + 2 * 2000));
    }
}

#[test]
fn a_corrupted_plan_is_refused_and_without_the_verifier_names_the_culprit() {
    let folder = Folder::new();
    folder.corrupt("b", "a");
    let (status, refused) = folder.run("--plan plan.json");
    assert_eq!((status, &refused["steps"]), (1, &Value::Null));

    let (status, run) = folder.run("--plan plan.json --no-verify --record out");
    let found = ["tensor", "kernel", "written", "reader"].map(|key| run["corruption"][key].as_str().unwrap());
    assert_eq!((status, found), (1, ["a", "k1", "b", "k3"]));
    let [record, address] =
        [&run["record"], &run["corruption"]["address"]].map(|text| text.as_str().unwrap());
    let (status, printed) = folder.npumem(&format!("who {record} {address}"));
    assert!(
        status == 0 && printed.contains("k1: output 0") && printed.contains("step 2, stream 0"),
        "{printed}"
    );
}

#[test]
fn a_race_between_streams_fails_under_every_seed() {
    let folder = Folder::new();
    folder.corrupt("c", "a");
    for seed in 0..3 {
        let (status, run) = folder.run(&format!("--plan plan.json --no-verify --seed {seed}"));
        assert!(status == 1 && run["finding"].as_str().unwrap().contains("race"), "{run}");
    }
}

#[test]
fn the_capacity_includes_the_weights() {
    let folder = Folder::new();
    let needed = folder.run("--steps 1").1["arena"]["needed_bytes"].as_u64().unwrap();
    assert_eq!(folder.run(&format!("--capacity {needed}")).0, 0);
    for capacity in [needed - 1, 0] {
        let (status, run) = folder.run(&format!("--capacity {capacity}"));
        assert_eq!((status, &run["fits"]), (1, &json!(false)));
    }
}

#[test]
fn bad_usage_exits_2_with_the_remedy() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("lifetimes.csv"), "id,lower,upper,size\na,0,1,8\n").unwrap();
    for (arguments, expected) in [
        ("run graph.json", "--device"),
        ("run graph.json --device gpu", "write mock, ascend"),
        ("run graph.json --device ascend --seed 1", "remove --seed"),
        ("run graph.json --device mock --no-verify", "--plan"),
        ("run graph.json --device mock --plan graph.json", "give the plan JSON"),
        ("run lifetimes.csv --device mock", "has no kernels"),
    ] {
        let (status, printed) = folder.npumem(arguments);
        assert!(status == 2 && printed.contains(expected), "{arguments}: {printed}");
    }
}
