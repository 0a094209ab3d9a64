//! `plan`, `import` and `fit` for ONNX models.

use serde_json::json;

use crate::user::{User, workload};

const LLAMA: &str = "model --dim batch=1 --dim seq=1 --dim total=past+seq";
/// y = NonZero(x), where x is float32[n].
const HITS: &[u8] =
    b"\x08\x08\x3a\x28\x0a\x0f\x0a\x01x\x12\x01y\x22\x07NonZero\x5a\x10\x0a\x01x\x12\x0b\x0a\x09\
                      \x08\x01\x12\x05\x0a\x03\x12\x01n\x62\x03\x0a\x01y\x42\x02\x10\x11";

#[test]
fn the_answer_has_the_cache_apart_the_savings_and_the_caveat() {
    let user = User::with_copy(&workload("llama_kv_dynamo.onnx"), "model");
    let plan = format!("plan {LLAMA} --dim past=511 --profile exact --donate-inputs");
    let result = user.json(0, &format!("{plan} --report page.html"));
    assert_eq!(result["kv_cache_bytes"], 6 * 2 * 3 * 64 * 4 * (511 + 512));
    let savings = result["savings"].as_array().unwrap();
    assert_eq!(savings[0]["lower_bound_bytes"], 118_163_712);
    let saved: i64 = savings
        .iter()
        .map(|saving| saving["saved_bytes"].as_i64().unwrap())
        .sum();
    assert_eq!(json!(118_163_712 - saved), result["peak_bytes"]);
    assert_eq!(result["bounded_tensors"], 0);
    assert!(user.read("page.html").contains("present.0.key"));
    user.says(0, &plan, "scratch inside kernels, and training state");
    assert!(user.peak(&format!("{plan} --no-fold")) > 113_000_000);
    assert!(
        user.peak(&format!("{plan} --dtype float16"))
            < result["peak_bytes"].as_u64().unwrap() * 51 / 100
    );
}

#[test]
fn planning_an_imported_graph_equals_planning_its_model() {
    for (name, dims) in [
        ("loop_if_legacy.onnx", "--dim batch=2"),
        (
            "unet_legacy.onnx",
            "--dim batch=1 --dim height=64 --dim width=80",
        ),
    ] {
        let user = User::with_copy(&workload(name), "model");
        user.text(0, &format!("import model {dims} --output graph.json"));
        for profile in ["ascend", "exact"] {
            let peak = user.peak(&format!(
                "plan model {dims} --profile {profile} --output plan.json"
            ));
            assert_eq!(
                user.peak(&format!("plan graph.json --profile {profile}")),
                peak
            );
            assert_eq!(
                (
                    user.peak("check model plan.json"),
                    user.peak("check graph.json plan.json")
                ),
                (peak, peak)
            );
        }
    }
}

#[test]
fn fit_finds_the_last_value_that_plan_says_fits() {
    let user = User::with_copy(&workload("llama_kv_dynamo.onnx"), "model");
    let max = user.json(0, &format!("fit {LLAMA} --max past --capacity 400MiB"))["max"]
        .as_u64()
        .unwrap();
    user.text(
        0,
        &format!("plan {LLAMA} --dim past={max} --capacity 400MiB"),
    );
    user.text(
        1,
        &format!("plan {LLAMA} --dim past={} --capacity 400MiB", max + 1),
    );
    assert_eq!(
        user.json(1, &format!("fit {LLAMA} --max past --capacity 1MiB"))["max"],
        0
    );
    user.says(
        2,
        &format!("fit {LLAMA} --max seq --capacity 1GiB"),
        "remove its binding (--dim, --max)",
    );
    user.says(
        2,
        &format!("fit {LLAMA} --max psat --capacity 1GiB"),
        "no such dimension; it has batch, seq, total, past (--max psat)",
    );
}

#[test]
fn fit_says_what_is_needed_when_nothing_fits() {
    let user = User::with(&[]);
    user.write("model", HITS);
    let flags = "model --worst-case --profile exact --capacity 10";
    let result = user.json(1, &format!("fit {flags} --max n"));
    assert_eq!(
        (&result["needed_bytes"], &result["short_bytes"]),
        (&json!(4 + 8), &json!(2))
    );
}

#[test]
fn answers_that_rest_on_bounds_say_so() {
    let user = User::with(&[]);
    user.write("model", HITS);
    user.says(2, "plan model --dim n=100", "--worst-case");
    let plan = "plan model --dim n=100 --worst-case --profile exact";
    let result = user.json(0, &format!("{plan} --output plan.json"));
    assert_eq!(
        (&result["bounded_tensors"], &result["peak_bytes"]),
        (&json!(1), &json!(400 + 800))
    );
    assert_eq!(user.peak("check model plan.json"), 1200);
    user.says(
        1,
        &format!("{plan} --capacity 1000"),
        "for those bounds only",
    );
    user.says(
        1,
        &format!("{plan} --capacity 1000"),
        "Does not fit (proved for the upper bounds",
    );

    let fit = "fit model --max n --capacity 1200 --reserve 0 --profile exact";
    let result = user.json(0, &format!("{fit} --worst-case"));
    assert_eq!(
        (&result["bounded_tensors"], &result["max"]),
        (&json!(1), &json!(100))
    );
    user.says(0, &format!("{fit} --worst-case"), "for those bounds only");
    user.says(
        2,
        &format!("{fit} --shape y=int64[1,50]"),
        "would not grow with n",
    );
    user.text(0, &format!("{fit} --shape y=int64[1,n/2]"));
    user.says(
        0,
        &format!("{fit} --shape y=int64[1,50+0*n]"),
        "for those bounds only",
    );
}

#[test]
fn a_shape_that_changes_nothing_is_reported_once() {
    let user = User::with(&[]);
    user.write("model", HITS);
    let output = user
        .command("plan model --dim n=4 --worst-case --shape x=float32[9]")
        .output()
        .unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        warnings.matches("only checked as a limit").count(),
        1,
        "{warnings}"
    );
}

#[test]
fn check_overrides_one_recorded_dim_and_keeps_the_others() {
    let user = User::with_copy(&workload("llama_kv_dynamo.onnx"), "model");
    let peak = user.peak(&format!("plan {LLAMA} --dim past=10 --output plan.json"));
    assert_eq!(user.peak("check model plan.json --dim past=10"), peak);
    let output = user
        .command("check model plan.json --dim past=500")
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        !output.status.success() && said.contains("plan.json: "),
        "{said}"
    );
}

#[test]
fn fit_starts_above_sizes_that_the_model_refuses() {
    let user = User::with_copy(&workload("unet_legacy.onnx"), "model");
    let flags = "model --dim batch=1 --dim width=height --capacity 48MiB";
    let max = user.json(0, &format!("fit {flags} --max height"))["max"]
        .as_u64()
        .unwrap();
    user.text(0, &format!("plan {flags} --dim height={max}"));
    user.text(1, &format!("plan {flags} --dim height={}", max + 1));
}

#[test]
fn missing_dims_and_damaged_files_exit_2() {
    let user = User::with_copy(&workload("unet_legacy.onnx"), "model");
    user.says(2, "plan model --dim batch=1", "--dim height=");
    user.write("cut", &std::fs::read(user.path("model")).unwrap()[..5000]);
    user.says(2, "plan cut", "cut: ");
    user.write("other", [0x89, b'P', b'N', b'G', 0, 0, 0, 1]);
    user.says(2, "plan other", "other: it is no ONNX model");
}
