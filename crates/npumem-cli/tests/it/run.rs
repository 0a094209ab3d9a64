//! `npumem run`.

use std::fs;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::user::User;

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
        let output = command
            .current_dir(&self.0)
            .env_remove("RANK_ID")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    fn run(&self, arguments: &str) -> (i32, Value) {
        let (status, printed) =
            self.npumem(&format!("run graph.json --device mock --json {arguments}"));
        (status, printed.parse().expect(&printed))
    }

    /// Writes `plan.json`, with one tensor moved onto another.
    fn corrupt(&self, moved: &str, onto: &str) {
        assert_eq!(
            self.npumem("plan graph.json --no-reuse --output plan.json")
                .0,
            0
        );
        let path = self.0.path().join("plan.json");
        let mut plan: Value = fs::read_to_string(&path).unwrap().parse().unwrap();
        let tensors = plan["tensors"].as_array_mut().unwrap();
        let [moved, onto] = [moved, onto].map(|name| {
            tensors
                .iter()
                .position(|tensor| tensor["name"] == name)
                .unwrap()
        });
        tensors[moved]["offset"] = tensors[onto]["offset"].clone();
        fs::write(path, plan.to_string()).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_host_runs_a_plan_and_loses_a_value_under_a_wrong_one() {
    let folder = Folder::new();
    let (status, printed) = folder.npumem("run graph.json --device host");
    assert!(status == 0 && printed.contains("host:0\n"), "{printed}");
    folder.corrupt("b", "a");
    let (status, printed) =
        folder.npumem("run graph.json --device host --plan plan.json --no-verify");
    assert!(
        status == 1 && printed.contains("`a` was overwritten"),
        "{printed}"
    );
}

#[test]
fn a_graph_runs_clean_and_the_output_says_where() {
    let folder = Folder::new();
    let (status, printed) = folder.npumem("run graph.json --device mock");
    assert_eq!(status, 0, "{printed}");
    for expected in [
        "mock:0 (simulated)",
        "3, with 12 launches",
        "Total Static Memory size",
        "Clean",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
    for (flags, streams) in [
        ("--reorder", 2),
        ("--single-stream", 1),
        ("--any-order", 3),
        ("--max-streams 1", 1),
    ] {
        let (status, run) = folder.run(&format!("--steps 5 {flags}"));
        assert_eq!(
            (status, &run["launches"], &run["streams"]),
            (0, &json!(20), &json!(streams)),
            "{flags}"
        );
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
    let found = ["tensor", "kernel", "written", "reader"]
        .map(|key| run["corruption"][key].as_str().unwrap());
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
        assert!(
            status == 1 && run["finding"].as_str().unwrap().contains("race"),
            "{run}"
        );
    }
}

#[test]
fn the_capacity_includes_the_weights() {
    let folder = Folder::new();
    let needed = folder.run("--steps 1").1["arena"]["needed_bytes"]
        .as_u64()
        .unwrap();
    assert_eq!(folder.run(&format!("--capacity {needed}")).0, 0);
    for capacity in [needed - 1, 0] {
        let (status, run) = folder.run(&format!("--capacity {capacity}"));
        assert_eq!((status, &run["fits"]), (1, &json!(false)));
    }
}

#[test]
fn bad_usage_exits_2_with_the_remedy() {
    let folder = Folder::new();
    fs::write(
        folder.0.path().join("lifetimes.csv"),
        "id,lower,upper,size\na,0,1,8\n",
    )
    .unwrap();
    for (arguments, expected) in [
        ("run graph.json", "--device"),
        ("run graph.json --device gpu", "write mock, host, ascend"),
        (
            "run graph.json --device ascend --seed 1",
            "remove the seed (--seed)",
        ),
        ("run graph.json --device mock --no-verify", "--plan"),
        (
            "run graph.json --device mock --plan graph.json",
            "give the plan JSON",
        ),
        ("run lifetimes.csv --device mock", "has no kernels"),
    ] {
        let (status, printed) = folder.npumem(arguments);
        assert!(
            status == 2 && printed.contains(expected),
            "{arguments}: {printed}"
        );
    }
}

const DUMPED_RUN: &str = "run graph.json --device mock --dump-config dump.json";

/// With `dump.json`, which has `settings` in its common section and asks for the host route.
fn dumping(settings: Value) -> User {
    let mut config = json!({"e2e_dump_settings": {"enable": true}, "common_dump_settings": {
        "dump_mode": 0, "path": "out", "net_name": "Net", "iteration": "all", "input_output": 0, "support_device": [0],
    }});
    config["common_dump_settings"]
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    User::with(&[("graph.json", GRAPH), ("dump.json", &config.to_string())])
}

#[test]
fn both_routes_dump_the_same_tensors_and_the_variable_is_enough() {
    let user = dumping(json!({"iteration": "1-2"}));
    let dump = &user.json(0, DUMPED_RUN)["dump"];
    assert_eq!(
        (&dump["route"], &dump["tensors"], &dump["notes"]),
        (&json!("host"), &json!(2 * 11), &json!([]))
    );
    let mut on_device = user.command("run graph.json --device mock --seed 1 --dump-route device");
    fs::rename(user.path("out"), user.path("host")).unwrap();
    on_device
        .env("MINDSPORE_DUMP_CONFIG", "dump.json")
        .assert()
        .success();
    assert_eq!(
        user.path("out/rank_0/Net/0/2").read_dir().unwrap().count(),
        4
    );
    assert_eq!(user.json(0, "dump diff host out")["compared"], 2 * 11);

    user.command(DUMPED_RUN)
        .env("RANK_ID", "3")
        .assert()
        .success();
    assert!(user.path("out/rank_3/Net/0/1").is_dir());
}

#[test]
fn a_dump_that_would_be_empty_says_why() {
    for route in ["host", "device"] {
        for (settings, expected) in [
            (
                json!({"dump_mode": 1, "kernels": ["Conv9"]}),
                r#"kernels: "Conv9" matches no kernel"#,
            ),
            (
                json!({"support_device": [4, 5]}),
                "[4, 5] does not list this device (0)",
            ),
            (
                json!({"iteration": "3"}),
                r#"iteration: "3" matches no step"#,
            ),
            (json!({"op_debug_mode": 4}), "is not supported"),
        ] {
            let user = dumping(settings);
            user.says(0, &format!("{DUMPED_RUN} --dump-route {route}"), expected);
            assert!(!user.path("out").exists());
        }
    }
}

#[test]
fn statistics_of_one_step_and_a_budget_keep_a_dump_small() {
    let user = dumping(json!({"iteration": "2", "saved_data": "statistic"}));
    assert_eq!(user.json(0, DUMPED_RUN)["dump"]["tensors"], 0);
    assert_eq!(
        user.read("out/rank_0/Net/0/2/statistic.csv")
            .lines()
            .count(),
        1 + 11
    );

    let dump = &dumping(json!({"iteration": "2"}))
        .json(0, &format!("{DUMPED_RUN} --dump-budget 1KiB"))["dump"];
    assert_eq!(
        (&dump["tensors"], &dump["over_budget"]),
        (&json!(1), &json!(10))
    );
}

#[test]
fn a_dump_that_cannot_be_made_exits_2() {
    dumping(json!({"iteration": "5-3"})).says(
        2,
        DUMPED_RUN,
        "dump.json: common_dump_settings.iteration",
    );
    let user = dumping(json!({"path": "graph.json"}));
    user.says(2, DUMPED_RUN, "cannot write graph.json");
    user.says(
        2,
        &format!("{DUMPED_RUN} --dump-route device"),
        "cannot write",
    );
    user.says(
        2,
        "run graph.json --device mock --dump-route host",
        "needs a dump (--dump-config)",
    );
}

/// Users' scripts read these keys. One may be added; none may go.
#[test]
fn the_keys_of_the_json_are_frozen() {
    let run = dumping(json!({})).json(0, &format!("{DUMPED_RUN} --record records"));
    let folder = Folder::new();
    folder.corrupt("b", "a");
    let failed = folder.run("--plan plan.json --no-verify").1;
    for (object, keys) in [
        (
            &run,
            "device simulated kernels peak_bytes weight_bytes fits streams steps launches coverage",
        ),
        (&run, "checked_bytes corruption finding fault clean record"),
        (
            &run["arena"],
            "size_bytes static_bytes dynamic_bytes needed_bytes",
        ),
        (
            &run["dump"],
            "route folder notes tensors bytes rows over_budget overflows",
        ),
        (&failed, "violation"),
        (
            &failed["corruption"],
            "tensor offset address step reader kernel written",
        ),
    ] {
        keys.split(' ')
            .for_each(|key| assert!(object.get(key).is_some(), "{key} is not in {object}"));
    }
}

#[test]
fn the_arena_is_reported_with_the_weights_in_it() {
    let (_, run) = Folder::new().run("--steps 1");
    assert_eq!(run["weight_bytes"], 512);
    assert_eq!(run["arena"]["static_bytes"], 512);
}
