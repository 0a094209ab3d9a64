//! `--link` and `--host` on `plan`, `fit` and `run`, and `check` of a schedule with moves.

use serde_json::{Value, json};

use crate::recompute::step;
use crate::user::{User, workload};

const PLAN: &str = "plan step.json --profile aligned --recompute";

/// Nothing may run again, and the last kernel updates a weight of 2 KiB.
fn step_with_weight() -> String {
    let mut graph: Value = step(true).parse().unwrap();
    let weight = json!({"name": "w", "bytes": 2048, "role": "weight"});
    let update = json!({"name": "update", "seconds": 0, "inputs": ["w", "g0"], "updates": ["w"]});
    graph["tensors"].as_array_mut().unwrap().push(weight);
    graph["kernels"].as_array_mut().unwrap().push(update);
    graph.to_string()
}

#[test]
fn a_schedule_with_moves_is_planned_checked_and_run() {
    let user = User::with(&[("step.json", &step_with_weight())]);
    user.says(
        1,
        &format!("{PLAN} --capacity 5KiB"),
        "(--recompute, --link)",
    );
    let plan = format!("{PLAN} --capacity 5KiB --link 4KiB/s");
    let answer = user.json(0, &format!("{plan} --output plan.json --report page.html"));
    assert_eq!(
        (&answer["weight_bytes"], &answer["host_weight_bytes"]),
        (&json!(0), &json!(2048))
    );
    // At least the weight's last store is a wait: half a second of twenty.
    assert_eq!(answer["extra_percent"], answer["wait_percent"]);
    assert!(
        (2.5..2.6).contains(&answer["wait_percent"].as_f64().unwrap()),
        "{answer}"
    );
    assert_eq!(answer["moved"][0]["name"], "layers.*.act");
    assert!(user.read("page.html").contains("To the host"));
    user.says(0, &plan, "at 4.1 kB/s; waits take 2.50%");

    let checked = user.json(0, "check step.json plan.json");
    let planned = plan.replace("plan", "run") + " --device mock";
    for ran in ["run step.json --device mock --plan plan.json", &planned] {
        let ran = user.json(0, ran);
        assert_eq!(
            (&ran["launches"], &ran["streams"]),
            (&json!(3 * 17), &json!(3))
        );
        for key in ["wait_percent", "stored_bytes", "host_peak_bytes"] {
            assert_eq!((&checked[key], &ran[key]), (&answer[key], &answer[key]));
        }
    }
}

#[test]
fn a_weight_that_is_loaded_into_the_plan_is_checked_whole() {
    const BYTES: u64 = 64 << 10;
    let graph = json!({"version": 1,
        "tensors": [{"name": "v", "bytes": BYTES, "role": "weight"}, {"name": "w", "bytes": BYTES, "role": "weight"},
                    {"name": "a", "bytes": 8}, {"name": "b", "bytes": 8, "role": "output"}],
        "kernels": [{"name": "f", "inputs": ["v"], "outputs": ["a"]},
                    {"name": "g", "inputs": ["w", "a"], "outputs": ["b"]}]});
    let user = User::with(&[("step.json", &graph.to_string())]);
    let flags = "--capacity 80KiB --recompute --link 1GB --device mock --steps 1";
    let ran = user.json(0, &format!("run step.json {flags}"));
    assert!(ran["checked_bytes"].as_u64() >= Some(2 * BYTES), "{ran}");
}

#[test]
fn a_missing_wait_is_caught_by_the_verifier_and_by_the_run() {
    let user = User::with(&[("step.json", &step(true))]);
    user.text(
        0,
        &format!("{PLAN} --capacity 5KiB --link 4KiB --output plan.json"),
    );
    let mut plan: Value = user.read("plan.json").parse().unwrap();
    // The first free now comes just before its load, so nothing waits for the store before the bytes are reused.
    let steps = plan["schedule"].as_array_mut().unwrap();
    let free = steps.iter().position(|step| step["free"].is_string());
    let free = steps.remove(free.unwrap());
    let load = steps.iter().position(|step| step["load"] == free["free"]);
    steps.insert(load.unwrap(), free);
    user.write("plan.json", plan.to_string());
    user.says(1, "check step.json plan.json", "Invalid");
    let run = "run step.json --device mock --plan plan.json";
    user.says(1, run, "the plan is unsafe");
    for seed in 0..4 {
        let ran = user.json(1, &format!("{run} --no-verify --seed {seed}"));
        assert!(
            ran["finding"]
                .as_str()
                .unwrap()
                .contains("nothing orders it"),
            "{ran}"
        );
    }
}

#[test]
fn the_host_is_capped_and_says_when_it_is_too_small() {
    let user = User::with(&[("step.json", &step(true))]);
    let plan = format!("{PLAN} --capacity 7KiB --link 1MB");
    let answer = user.json(0, &format!("{plan} --host 3KiB"));
    assert_eq!(answer["host_peak_bytes"], 3072);
    user.says(
        1,
        &format!("{plan} --host 2KiB"),
        "less what the host holds",
    );
    user.says(1, &format!("{plan} --host 2KiB"), "(--host)");
}

#[test]
fn a_link_needs_recomputation_and_a_speed() {
    let user = User::with(&[("step.json", &step(false))]);
    let plan = "plan step.json --capacity 8KiB";
    for (flags, complaint) in [
        ("--link 25GB", "--recompute"),
        ("--recompute --host 1GB", "--link"),
        ("--recompute --link", "--link 25GB"),
        ("--recompute --link 0", "bytes a second"),
        ("--recompute --link 200Gb/s", "bytes a second"),
    ] {
        user.says(2, &format!("{plan} {flags}"), complaint);
    }
    for (flags, speed) in [
        ("--link", 20e9),
        ("--link 25e9", 25e9),
        ("--link 12GB/s", 12e9),
    ] {
        let answer = user.json(
            0,
            &format!("plan step.json --card 910B --recompute {flags}"),
        );
        assert_eq!(answer["link_bytes_per_second"].as_f64(), Some(speed));
    }
}

#[test]
fn a_model_whose_weights_do_not_fit_runs_from_the_host() {
    let user = User::with_copy(&workload("unet_legacy.onnx"), "model.onnx");
    let flags =
        "--capacity 20MiB --reserve 0 --dim batch=1 --dim height=64 --dim width=64 --recompute";
    user.says(
        1,
        &format!("plan model.onnx {flags}"),
        "The weights alone are too large",
    );
    let answer = user.json(
        0,
        &format!("plan model.onnx {flags} --link 25GB --output plan.json"),
    );
    assert!(answer["host_weight_bytes"].as_u64() > Some(0), "{answer}");
    user.says(0, "check model.onnx plan.json", "of which weights take");
}
