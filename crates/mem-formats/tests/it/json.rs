//! Graph JSON and plan JSON.

use mem_formats::{Format, PlanFile, parse_graph, write_graph};
use mem_reuse::{Profile, Rules, verify_graph};

const GRAPH: &str = include_str!("../frozen/graph-v1.json");
const PLAN: &str = include_str!("../frozen/plan-v1.json");

#[test]
fn the_frozen_graph_with_every_key_is_written_back_unchanged() {
    let mut written = Vec::new();
    write_graph(&mut written, &parse_graph(GRAPH).unwrap()).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), GRAPH);
    assert_eq!(
        (Format::detect(GRAPH), Format::detect(PLAN)),
        (Format::Graph, Format::Plan)
    );
}

#[test]
fn the_frozen_plan_is_valid_and_is_written_back_unchanged() {
    let graph = parse_graph(GRAPH).unwrap();
    let placement = PlanFile::parse(PLAN)
        .unwrap()
        .to_placement(&graph, Rules::new())
        .unwrap();
    assert_eq!(
        (
            placement.rules().profile(),
            verify_graph(&graph, &placement)
        ),
        (Profile::Aligned, Ok(()))
    );
    let mut written = Vec::new();
    PlanFile::new(&graph, &placement)
        .write(&mut written)
        .unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), PLAN);
}

#[test]
fn whole_floats_and_nulls_mean_what_they_say() {
    let variant = GRAPH.replace("512", "512.0").replace(
        r#""op": "Concat""#,
        r#""op": "Concat", "after": null, "stream": null"#,
    );
    assert_eq!(parse_graph(&variant).unwrap(), parse_graph(GRAPH).unwrap());
}

#[test]
fn faults_in_a_graph_name_their_place() {
    for (from, to, expected) in [
        (
            "\"overwrites\"",
            "\"overwrite\"",
            "at tensors[7].overwrite: unknown field `overwrite`",
        ),
        ("\"collective\"", "\"colective\"", "at kernels[3].colective"),
        (
            "\"contiguous\"",
            "\"contigous\"",
            "unknown field `contigous`",
        ),
        (
            "\"float16\"",
            "\"half\"",
            "tensors[0], `x`: `half` is not known; use one of bool",
        ),
        ("\"summary\"", "\"sumary\"", "`sumary` is not known"),
        ("[8, 64]", "[-1, 64]", "at tensors[0].shape[0]"),
        (
            "\"bytes\": 1536",
            "\"role\": null",
            "`whole`: it has no size",
        ),
        ("\"view_of\": \"whole\", ", "", "an offset but no `view_of`"),
        (
            "\"version\": 1",
            "\"version\": 2, \"new\": 1",
            "this is version 2",
        ),
        ("\"version\": 1,", "", "no `version`"),
        ("[\"y\", \"z\"]]", "[\"y\", \"z\"],]", "trailing commas"),
        (
            "\"outputs\": [\"t\"]",
            "\"outputs\": [\"u\"]",
            "kernel `k4`, body `then`: kernel `inner` refers to the tensor `u`",
        ),
    ] {
        let message = parse_graph(&GRAPH.replace(from, to))
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{to}: {message}");
    }
}

#[test]
fn thirty_nested_bodies_are_read_and_thousands_are_refused() {
    let nested = |depth: usize| {
        let opening =
            r#""kernels": [{"name": "k", "bodies": [{"name": "b", "tensors": [], "#.repeat(depth);
        parse_graph(&format!(
            r#"{{"version": 1, "tensors": [], {opening}"kernels": []{}}}"#,
            "}]}]".repeat(depth)
        ))
    };
    assert!(nested(30).is_ok());
    assert!(
        nested(5000)
            .unwrap_err()
            .to_string()
            .contains("deeper than the limit of 128 levels")
    );
}

#[test]
fn a_plan_for_another_graph_is_refused() {
    let graph = parse_graph(GRAPH).unwrap();
    for (from, to, expected) in [
        (
            "\"name\": \"kept\"",
            "\"name\": \"lost\"",
            "no tensor `lost`",
        ),
        (
            "\"name\": \"kept\"",
            "\"name\": \"x\"",
            "`x` is placed twice",
        ),
        (
            "\"bytes\": 1536",
            "\"bytes\": 1535",
            "`whole` has 1535 bytes but needs 1536",
        ),
        ("\"index\": 0", "\"index\": 1", "no workspace 1"),
        ("\"aligned\"", "\"round\"", "options: `round` is not known"),
    ] {
        let message = PlanFile::parse(&PLAN.replace(from, to))
            .unwrap()
            .to_placement(&graph, Rules::new())
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{to}: {message}");
    }
}

const TIMED_GRAPH: &str = include_str!("../frozen/graph-v1-seconds.json");
const SCHEDULED_PLAN: &str = include_str!("../frozen/plan-v1-schedule.json");

#[test]
fn the_frozen_schedule_is_valid_and_is_written_back_unchanged() {
    let graph = parse_graph(TIMED_GRAPH).unwrap();
    let mut written = Vec::new();
    write_graph(&mut written, &graph).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), TIMED_GRAPH);

    let file = PlanFile::parse(SCHEDULED_PLAN).unwrap();
    let unrolled = graph
        .unroll(&file.schedule(&graph).unwrap().unwrap())
        .unwrap();
    let placement = file.to_placement(&unrolled, Rules::new()).unwrap();
    verify_graph(&unrolled, &placement).unwrap();
    let mut written = Vec::new();
    PlanFile::scheduled(&unrolled, &placement, file.replays_random())
        .write(&mut written)
        .unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), SCHEDULED_PLAN);
}

const WEIGHTED_GRAPH: &str = include_str!("../frozen/graph-v1-weight.json");
const MOVING_PLAN: &str = include_str!("../frozen/plan-v1-moves.json");

#[test]
fn the_frozen_moves_are_valid_and_are_written_back_unchanged() {
    let graph = parse_graph(WEIGHTED_GRAPH).unwrap();
    let file = PlanFile::parse(MOVING_PLAN).unwrap();
    let schedule = file.schedule(&graph).unwrap().unwrap();
    let unrolled = graph.unroll(&schedule).unwrap();
    let placement = file.to_placement(&unrolled, Rules::new()).unwrap();
    verify_graph(&unrolled, &placement).unwrap();
    let mut written = Vec::new();
    let again = PlanFile::scheduled(&unrolled, &placement, false).with_link(file.link());
    again.write(&mut written).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), MOVING_PLAN);
}

#[test]
fn a_wrong_move_is_refused_with_its_place() {
    let graph = parse_graph(WEIGHTED_GRAPH).unwrap();
    for (step, expected) in [
        (r#"{"drop": "a"}"#, "use one of store, free, load"),
        (r#"{"store": "a", "free": "a"}"#, "several moves"),
        (r#"{"store": "z"}"#, "no tensor `z`"),
        (r#"{"store": 1}"#, "expected a string"),
        ("{}", "is empty"),
        ("7", "a kernel's name, or one move"),
    ] {
        let file = PlanFile::parse(&MOVING_PLAN.replace(r#"{"store": "a"}"#, step));
        let message = file
            .and_then(|it| it.schedule(&graph))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("schedule[2]") && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn a_caller_that_ignores_the_schedule_gets_no_placement() {
    let graph = parse_graph(TIMED_GRAPH).unwrap();
    let file = PlanFile::parse(SCHEDULED_PLAN).unwrap();
    let error = file.to_placement(&graph, Rules::new()).unwrap_err();
    assert!(error.to_string().contains("schedule"), "{error}");
}

#[test]
fn a_time_that_is_no_time_is_refused() {
    for seconds in ["-1.0", "1e300", "\"fast\""] {
        let error = parse_graph(&TIMED_GRAPH.replace("0.001", seconds)).unwrap_err();
        assert!(error.to_string().contains("seconds"), "{error}");
    }
}
