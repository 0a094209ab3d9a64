//! `--recompute` on `plan`, `fit` and `run`, and `check` of a schedule.

use std::collections::HashMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use npumem::formats::{decompress, parse_graph};
use npumem::graph::{Graph, Role};
use serde_json::{Value, json};

use crate::user::{User, workload};

/// Eight layers of 1 KiB, forwards and backwards. It needs 10 KiB as it is, and at least 4.
pub(crate) fn step(random: bool) -> String {
    let mut tensors = vec![json!({"name": "a0", "bytes": 1024, "role": "input"})];
    let mut kernels = Vec::new();
    for at in 1..=8 {
        tensors.push(json!({"name": format!("a{at}"), "bytes": 1024}));
        kernels.push(json!({
            "name": format!("f{at}"), "op": "Tanh", "module": format!("layers.{at}.act"), "seconds": 1,
            "random": random, "inputs": [format!("a{}", at - 1)], "outputs": [format!("a{at}")],
        }));
    }
    for at in (0..8).rev() {
        let gradient = if at == 7 {
            "a8".into()
        } else {
            format!("g{}", at + 1)
        };
        tensors.push(json!({"name": format!("g{at}"), "bytes": 1024}));
        kernels.push(json!({
            "name": format!("b{at}"), "seconds": 1.5,
            "inputs": [gradient, format!("a{at}")], "outputs": [format!("g{at}")],
        }));
    }
    json!({"version": 1, "tensors": tensors, "kernels": kernels}).to_string()
}

const PLAN: &str = "plan step.json --profile aligned --capacity 8KiB";

#[test]
fn a_schedule_is_planned_checked_and_run() {
    let user = User::with(&[("step.json", &step(false))]);
    user.says(1, PLAN, "(--recompute)");
    let answer = user.json(
        0,
        &format!("{PLAN} --recompute --output plan.json --report page.html"),
    );
    assert_eq!(answer["extra_percent"], 10.0);
    assert_eq!(answer["recomputed_kernels"], 2);
    assert!((9.99..=10.0).contains(&answer["extra_percent_bound"].as_f64().unwrap()));
    assert_eq!(answer["recomputed_modules"][0]["name"], "layers.*.act");
    assert_eq!(answer["curve"][0]["total_bytes"], 10240);
    assert!(user.read("page.html").contains("[8192,10.0,"));
    user.says(0, &format!("{PLAN} --recompute"), "<- this plan");

    user.says(0, "check step.json plan.json", "16 kernels in 18 runs");
    let planned = "run step.json --device mock --profile aligned --capacity 8KiB --recompute";
    for command in ["run step.json --device mock --plan plan.json", planned] {
        let ran = user.json(0, command);
        assert_eq!(
            (&ran["launches"], &ran["clean"]),
            (&json!(3 * 18), &json!(true))
        );
    }
}

#[test]
fn a_wrong_schedule_is_invalid() {
    let user = User::with(&[("step.json", &step(false)), ("random.json", &step(true))]);
    user.text(0, &format!("{PLAN} --recompute --output plan.json"));
    user.says(1, "check random.json plan.json", "runs the random kernel");
    user.says(
        1,
        "run random.json --device mock --plan plan.json",
        "runs the random kernel",
    );
    user.says(0, "check random.json plan.json --replay-random", "Valid");

    let mut plan: Value = user.read("plan.json").parse().unwrap();
    plan["schedule"].as_array_mut().unwrap().swap(0, 1);
    user.write("plan.json", plan.to_string());
    user.says(1, "check step.json plan.json", "runs `f2` before `f1`");
    user.says(
        2,
        "run step.json --device mock --plan plan.json --no-verify",
        "runs `f2` before `f1`",
    );
    plan["schedule"][0] = "f9".into();
    user.write("plan.json", plan.to_string());
    user.says(2, "check step.json plan.json", "schedule[0]");
}

#[test]
fn below_the_floor_it_says_what_sets_it() {
    let user = User::with(&[
        ("step.json", &step(false)),
        ("in.csv", "id,lower,upper,size\na,0,1,8\n"),
    ]);
    let low = "plan step.json --profile aligned --capacity 3KiB";
    user.says(1, low, "Recomputation cannot help");
    let answer = user.json(1, &format!("{low} --recompute"));
    assert_eq!(
        (&answer["verdict"], &answer["floor_bytes"]),
        (&json!("does_not_fit"), &json!(4096))
    );
    assert!(answer["extra_percent"].is_null());
    user.says(
        1,
        &format!("{low} --recompute"),
        "the operands of kernel `b",
    );
    user.says(
        3,
        "plan step.json --profile aligned --capacity 4KiB --recompute --effort 0",
        "No schedule found",
    );
    user.says(2, "plan step.json --recompute", "--capacity");
    user.says(
        2,
        "plan in.csv --capacity 1 --recompute",
        "no kernels to run again",
    );
}

#[test]
fn random_kernels_run_again_only_if_they_are_replayed() {
    let user = User::with(&[("step.json", &step(true))]);
    user.says(1, PLAN, "(--recompute, --replay-random)");
    user.says(1, &format!("{PLAN} --recompute"), "cannot be made again");
    user.text(
        0,
        &format!("{PLAN} --recompute --replay-random --output plan.json"),
    );
    user.says(0, "check step.json plan.json", "Valid");
}

#[test]
fn a_model_fits_a_larger_batch_at_an_estimated_cost() {
    // A Tanh's result skips three products.
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/long_skip.onnx");
    let user = User::with_copy(&model, "model.onnx");
    let fit = "fit model.onnx --capacity 1MiB --max batch";
    let plain = user.json(0, fit);
    let answer = user.json(0, &format!("{fit} --recompute"));
    assert!(answer["max"].as_u64() > plain["max"].as_u64(), "{answer}");
    assert!(
        answer["verdict_text"]
            .as_str()
            .unwrap()
            .contains("an estimated")
    );
}

/// The most live bytes and the extra time of a schedule, by the definition and nothing of the search's.
fn judge(graph: &Graph, schedule: &[Value]) -> (u64, f64) {
    let runs = Vec::from_iter(
        schedule
            .iter()
            .map(|name| &graph[graph.kernel_named(name.as_str().unwrap()).unwrap()]),
    );
    // Each result's bytes, and the runs for which it is alive.
    let mut results: Vec<(u64, RangeInclusive<usize>)> = Vec::new();
    let mut newest = HashMap::new();
    let keep = |results: &mut Vec<(u64, RangeInclusive<usize>)>, result: usize, until: usize| {
        let alive = &mut results[result].1;
        *alive = *alive.start()..=until.max(*alive.end());
    };
    for (id, tensor) in graph.tensors().filter(|(_, it)| it.producer().is_none()) {
        let bytes = if tensor.role() == Role::Input {
            tensor.bytes()
        } else {
            0
        };
        newest.insert(id, results.len());
        results.push((bytes, 0..=runs.len()));
    }
    for (step, kernel) in runs.iter().enumerate() {
        for input in kernel.inputs() {
            keep(&mut results, newest[input], step);
        }
        for &output in kernel.outputs() {
            let base = graph[output].view_of().map(|(base, _)| newest[&base]);
            newest.insert(output, base.unwrap_or(results.len()));
            results.extend(base.is_none().then(|| (graph[output].bytes(), step..=step)));
        }
    }
    for (id, _) in graph.tensors().filter(|(_, it)| it.role() == Role::Output) {
        keep(&mut results, newest[&id], runs.len());
    }
    let load = |step| {
        results
            .iter()
            .filter(|(_, alive)| alive.contains(&step))
            .map(|(bytes, _)| bytes)
            .sum()
    };
    let once: f64 = graph
        .kernels()
        .map(|(_, kernel)| kernel.seconds().unwrap())
        .sum();
    let all: f64 = runs.iter().map(|kernel| kernel.seconds().unwrap()).sum();
    (
        (0..runs.len()).map(load).max().unwrap(),
        100.0 * (all / once - 1.0),
    )
}

fn assert_judged_alike(graph: &[u8], budget: u64) {
    let user = User::with(&[]);
    user.write("step.json", graph);
    let plan = "plan step.json --profile exact";
    let weights = user.json(0, &format!("{plan} --effort 0"))["weight_bytes"]
        .as_u64()
        .unwrap();
    let capacity = weights + budget;
    let answer = user.json(
        0,
        &format!("{plan} --capacity {capacity} --recompute --output plan.json"),
    );
    let plan: Value = user.read("plan.json").parse().unwrap();
    let graph = parse_graph(&user.read("step.json")).unwrap();
    let (peak, extra_percent) = judge(&graph, plan["schedule"].as_array().unwrap());
    assert!(peak <= budget && extra_percent > 0.0);
    assert_eq!(answer["max_load"]["bytes"], peak);
    assert!((answer["extra_percent"].as_f64().unwrap() - extra_percent).abs() < 1e-6);
}

#[test]
fn another_judge_agrees_on_peak_and_time() {
    for kibibytes in 5..10 {
        assert_judged_alike(step(false).as_bytes(), kibibytes << 10);
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS"]
fn another_judge_agrees_on_real_steps_needs_corpus() {
    let corpus = PathBuf::from(std::env::var_os("NPUMEM_CORPUS").expect("set NPUMEM_CORPUS"));
    for (name, budget) in [("gpt2", 6_000_000_000), ("unet", 4_500_000_000)] {
        let file = File::open(corpus.join(format!("training/{name}.json.gz"))).unwrap();
        assert_judged_alike(&decompress(file).unwrap(), budget);
    }
}

#[test]
fn a_branch_or_a_loop_is_not_random_in_itself() {
    let user = User::with_copy(&workload("loop_if_legacy.onnx"), "model.onnx");
    user.text(0, "import model.onnx --dim batch=1 --output graph.json");
    let graph = user.read("graph.json");
    assert!(graph.contains("\"bodies\"") && !graph.contains("\"random\""));
}
