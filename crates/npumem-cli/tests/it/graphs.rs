//! `plan`, `check` and `import` for graph JSON and SOMAS dumps.

use serde_json::{Value, json};

use crate::user::{User, workload};

const GRAPH: &str = r#"{"version": 1,
 "tensors": [{"name": "x", "bytes": 512, "role": "input"}, {"name": "w", "bytes": 512, "role": "weight"},
             {"name": "a", "bytes": 1024}, {"name": "v", "bytes": 1024, "view_of": "a"}, {"name": "b", "bytes": 1024}],
 "kernels": [{"name": "k0", "inputs": ["x", "w"], "outputs": ["a"]},
             {"name": "k1", "stream": 1, "inputs": ["v"]},
             {"name": "k2", "outputs": ["b"]}]}"#;

#[test]
fn a_plan_of_a_somas_graph_may_not_move_an_update_past_a_reader_on_its_stream() {
    let graph = |stream: u32| {
        let text = r#"{"version": 1,
            "tensors": [{"name": "w", "bytes": 512, "role": "weight"}, {"name": "%0T", "bytes": 512, "role": "output"}],
            "kernels": [{"name": "read", "inputs": ["w"], "outputs": ["%0T"]},
                        {"name": "update", "stream": STREAM, "inputs": ["w"], "updates": ["w"]}]}"#;
        text.replace("STREAM", &stream.to_string())
    };
    for (stream, order, status) in [
        (0, r#"["read", "update"]"#, 0),
        (0, r#"["update", "read"]"#, 1),
        (1, r#"["update", "read"]"#, 0),
    ] {
        let plan = format!(
            r#"{{"version": 1, "peak_bytes": 1024, "order": {order}, "tensors": [{{"name": "%0T", "offset": 0}}]}}"#
        );
        let user = User::with(&[("graph.json", &graph(stream)), ("plan.json", &plan)]);
        user.text(status, "check graph.json plan.json");
    }
}

#[test]
fn a_plan_is_checked_under_the_options_it_records_unless_flags_override_them() {
    let user = User::with(&[("graph.json", GRAPH)]);
    assert_eq!(user.peak("plan graph.json"), 1024 + 2 * 1536);
    assert_eq!(
        user.peak("plan graph.json --profile aligned --single-stream --output plan.json"),
        1536
    );
    assert_eq!(user.peak("check graph.json plan.json"), 1536);
    user.says(
        1,
        "check graph.json plan.json --any-order",
        "`a` and `b` share bytes",
    );
    user.says(1, "check graph.json plan.json --profile ascend", "padding");

    let mut plan: Value = user.read("plan.json").parse().unwrap();
    assert_eq!(plan["order"], json!(["k0", "k1", "k2"]));
    plan["order"] = json!(["k1", "k0", "k2"]);
    user.write("plan.json", plan.to_string());
    user.says(1, "check graph.json plan.json", "`k1` comes before `k0`");
    user.says(2, "check plan.json", "give its graph first");
    user.says(2, "check graph.json", "add its plan");
}

#[test]
fn the_capacity_includes_the_weights() {
    let user = User::with(&[("graph.json", GRAPH)]);
    assert_eq!(
        user.json(0, "plan graph.json --profile aligned --capacity 3072")["weight_bytes"],
        512
    );
    assert_eq!(
        user.json(1, "plan graph.json --profile aligned --capacity 3071")["short_bytes"],
        1
    );
}

#[test]
fn explain_says_whose_bytes_and_why() {
    let user = User::with(&[("graph.json", GRAPH)]);
    user.says(
        0,
        "plan graph.json --single-stream --explain b",
        "of `a`, in-stream",
    );
    user.says(0, "plan graph.json --explain b", "new: no earlier buffer");
    user.says(
        0,
        "plan graph.json --explain w",
        "outside the planned region",
    );
    user.says(2, "plan graph.json --explain nope", "no tensor `nope`");
}

#[test]
fn mindspores_plan_is_valid_and_ours_is_no_larger() {
    let user = User::with_copy(&workload("resnet50_train.ir.gz"), "dump");
    assert_eq!(user.peak("check dump"), 477_176_832);
    let result = user.json(0, "plan dump --output plan.json");
    assert_eq!(
        (&result["somas_peak_bytes"], &result["lower_bound_bytes"]),
        (&json!(477_176_832), &json!(473_698_816))
    );
    assert!(user.peak("check dump plan.json") <= 473_698_816 * 1005 / 1000);

    user.says(0, "import dump --output graph.json", "--profile aligned");
    let reordered = user.json(
        0,
        "plan graph.json --profile aligned --single-stream --reorder",
    );
    assert_eq!(reordered["given_order_peak_bytes"], 351_185_408);
    assert!(reordered["peak_bytes"].as_u64().unwrap() <= 338_358_784);
}

#[test]
fn a_reordering_that_had_no_time_proves_nothing() {
    let user = User::with_copy(&crate::user::workload("resnet50_train.ir.gz"), "somas");
    let plan = "plan somas --single-stream --reorder --capacity 545616384";
    assert_eq!(
        user.json(3, &format!("{plan} --time-limit 0"))["verdict"],
        "not_found"
    );
    assert_eq!(user.json(0, plan)["verdict"], "fits");
}

#[test]
fn a_read_that_races_with_an_update_is_refused_except_in_a_somas_import() {
    let racy = r#"{"version": 1,
     "tensors": [{"name": "w", "bytes": 1024, "role": "weight"}, {"name": "y", "bytes": 512, "role": "output"}],
     "kernels": [{"name": "read", "stream": 1, "inputs": ["w"], "outputs": ["y"]},
                 {"name": "opt", "inputs": ["w"], "updates": ["w"]}]}"#;
    let user = User::with(&[
        ("racy.json", racy),
        (
            "ordered.json",
            &racy.replace(r#""opt","#, r#""opt", "after": ["read"],"#),
        ),
        ("one_stream.json", &racy.replace(r#""stream": 1,"#, "")),
        ("somas.json", &racy.replace(r#""y""#, r#""%0T""#)),
    ]);
    let race = "`opt` updates `w` in a race with kernel `read`";
    user.text(0, "plan ordered.json --output plan.json");
    user.text(0, "run ordered.json --device mock");
    user.says(2, "plan racy.json", race);
    user.says(1, "check racy.json plan.json", race);
    user.says(1, "run racy.json --plan plan.json --device mock", race);
    user.says(
        1,
        "run racy.json --plan plan.json --no-verify --device mock",
        "race",
    );
    user.text(0, "plan racy.json --single-stream");
    user.text(0, "run somas.json --device mock");

    let mut swapped: Value = user.read("plan.json").parse().unwrap();
    swapped["order"] = json!(["opt", "read"]);
    user.write("swapped.json", swapped.to_string());
    user.says(1, "check one_stream.json swapped.json", race);
}
