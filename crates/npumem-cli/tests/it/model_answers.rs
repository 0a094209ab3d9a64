//! Small models on which an answer is easily wrong. Their shapes are those that onnxruntime gives.

use std::path::Path;

use serde_json::{Value, json};

use crate::user::User;

fn with_model(name: &str) -> User {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models");
    User::with_copy(&folder.join(name).with_extension("onnx"), "model")
}

fn tensor(user: &User, flags: &str, name: &str) -> Value {
    let graph: Value = user
        .text(0, &format!("import model {flags} --output -"))
        .parse()
        .unwrap();
    let mut tensors = graph["tensors"].as_array().unwrap().iter();
    tensors
        .find(|tensor| tensor["name"] == name)
        .unwrap()
        .clone()
}

#[test]
fn fit_steps_over_values_that_the_model_does_not_take() {
    for (name, max, next) in [
        ("fit_odd_only", 16_367, 16_369),
        ("fit_multiple_of_14", 2044, 2058),
        ("fit_multiple_of_128", 1920, 2048),
    ] {
        let user = with_model(name);
        let fit = user.json(0, "fit model --capacity 1MiB --reserve 0 --max n");
        assert_eq!(
            [&fit["max"], &fit["next"], &fit["limited_by"]],
            [&json!(max), &json!(next), &json!("capacity")]
        );
        let plan = user.json(
            1,
            &format!("plan model --capacity 1MiB --reserve 0 --dim n={next}"),
        );
        let least =
            plan["lower_bound_bytes"].as_u64().unwrap() + plan["weight_bytes"].as_u64().unwrap();
        assert_eq!(fit["next_least_bytes"], least);
    }
}

#[test]
fn a_branch_that_clashes_is_left_out_and_a_value_picks_one() {
    let user = with_model("if_by_rate");
    let dims = "--dim batch=2 --dim samples=40";
    assert_eq!(tensor(&user, dims, "y")["shape"], json!([2, 8]));
    assert!(
        user.warnings(&format!("plan model {dims}"))
            .contains("`else_branch` cannot run")
    );
    user.says(
        2,
        "plan model --dim batch=1 --dim samples=7",
        "neither branch can run",
    );

    let both = "--dim batch=2 --dim samples=20";
    assert_eq!(
        tensor(&user, &format!("{both} --value rate=44100"), "y")["shape"],
        json!([1, 8])
    );
    assert_eq!(
        tensor(&user, &format!("{both} --value rate=8000"), "y")["shape"],
        json!([2, 8])
    );
    user.says(
        2,
        &format!("plan model {dims} --value rate=8000"),
        "shapes clash",
    );
    user.says(
        2,
        &format!("plan model {dims} --value rat=1"),
        "it has x, rate",
    );
    user.says(
        2,
        &format!("plan model {dims} --value rate=0.5"),
        "int64 cannot hold 0.5",
    );

    let plan = user.json(
        0,
        &format!("plan model {both} --value rate=44100 --profile exact --output plan.json"),
    );
    assert_eq!(plan["weight_bytes"], (20 * 8 + 40 * 8) * 4 + 3 * 8);
    assert_eq!(user.peak("check model plan.json"), plan["peak_bytes"]);
    user.text(0, "run model --plan plan.json --device mock");
}

#[test]
fn a_backward_slice_is_as_large_as_onnxruntime_makes_it() {
    let user = with_model("flip_rows");
    assert_eq!(tensor(&user, "--dim n=500", "y")["shape"], json!([500, 32]));
    assert!(
        user.warnings("plan model --dim n=500")
            .contains("onnxruntime makes it float32[500,16]")
    );
}

#[test]
fn the_maximum_of_a_float_constant_is_a_constant() {
    assert_eq!(
        tensor(&with_model("reducemax_float"), "", "y")["shape"],
        json!([320])
    );
}

#[test]
fn a_sum_of_three_may_overwrite_only_the_first() {
    assert_eq!(
        tensor(&with_model("sum_in_place_third"), "", "y")["may_overwrite"],
        json!(["x"])
    );
}

#[test]
fn a_shared_cache_is_counted_once() {
    let user = with_model("gqa_shared");
    let flags = "model --dim past=4096 --dim total=17 --donate-inputs --profile exact";
    assert!(user.peak(&format!("plan {flags}")) <= 1_050_624);
    user.text(0, &format!("run {flags} --device mock"));
}

#[test]
fn the_verdict_says_when_attention_scores_would_overturn_it() {
    let user = with_model("gqa_shared");
    let plan = "plan model --dim past=4096 --dim total=17 --donate-inputs --profile exact";
    let scores = 4 * 4096 * 4;
    let total = user.json(0, plan)["total_bytes"].as_u64().unwrap();
    let tight = format!("{plan} --reserve 0 --capacity {}", total + scores - 1);
    user.says(3, &tight, "only with flash attention");
    user.says(0, &format!("{tight} --flash-attention"), "Fits, with");
    user.says(3, &tight, "`GroupQueryAttention_3`");
    let result = user.json(3, &tight);
    assert_eq!(result["attention_score_bytes"], scores);
    assert_eq!(result["fits_with_attention_scores"], false);
    user.says(
        0,
        &format!("{plan} --reserve 0 --capacity {}", total + scores),
        "Fits, with",
    );

    let fit = format!(
        "fit model --max past --dim total=17 --donate-inputs --profile exact --reserve 0 --capacity {}",
        total + scores
    );
    assert_eq!(user.json(3, &fit)["max_with_attention_scores"], 4096);
}

#[test]
fn no_plan_may_write_over_a_value_that_must_last_to_the_end() {
    let user = with_model("input_is_output");
    user.write(
        "plan.json",
        include_str!("../models/input_is_output.plan.json"),
    );
    assert_eq!(user.json(1, "check model plan.json")["valid"], false);
    user.says(1, "run model --plan plan.json --device mock", "unsafe");
    let forced = user.json(1, "run model --plan plan.json --device mock --no-verify");
    assert_eq!(forced["corruption"]["tensor"], "x");
    assert_eq!(user.peak("plan model --donate-inputs"), 2048);

    user.write(
        "graph.json",
        include_str!("../models/lifelong_overwrites.json"),
    );
    user.says(2, "plan graph.json", "`a`");
}
