//! If and Loop.

use kernel_graph::{DType, Graph, Kernel, Role};
use onnx_import::Options;

use crate::build::{BOOL, FLOAT, INT64, Message, assert_mentions, named, new, node, shape};

fn producer<'a>(graph: &'a Graph, name: &str) -> &'a Kernel {
    &graph[named(graph, name).producer().unwrap()]
}

fn reads<'a>(graph: &'a Graph, name: &str) -> Vec<&'a str> {
    producer(graph, name)
        .inputs()
        .iter()
        .map(|&id| graph[id].name())
        .collect()
}

fn choose(result: &str, then_branch: Message, else_branch: Message) -> Message {
    node("If", "c", result)
        .body("then_branch", then_branch)
        .body("else_branch", else_branch)
}

fn doubled(input: &str, output: &str) -> Message {
    node("Concat", &format!("{input} {input}"), output).int("axis", 0)
}

#[test]
fn a_branch_result_lives_outside_its_scratch() {
    let plain = || new().op("Relu", "x", "r").outputs("r");
    let with_scratch = new()
        .with(doubled("x", "w"))
        .with(node("Split", "w", "r _").int("axis", 0))
        .outputs("r");
    let graph = new().input("x", FLOAT, "128").input("c", BOOL, "");
    let graph = graph
        .with(choose("a", plain(), plain()))
        .with(choose("b", with_scratch, plain()));
    let graph = graph
        .op("Add", "a b", "y")
        .outputs("y")
        .import(&Options::new());

    assert_eq!(
        (reads(&graph, "b"), named(&graph, "a").role()),
        (vec!["c", "x"], Role::Intermediate)
    );
    let branch = producer(&graph, "b").bodies()[0].graph();
    let tensors: Vec<_> = branch
        .tensors()
        .map(|(_, tensor)| (tensor.name(), tensor.role(), tensor.bytes()))
        .collect();
    assert_eq!(
        tensors,
        [
            ("x", Role::External, 512),
            ("w", Role::Intermediate, 1024),
            ("r", Role::External, 512)
        ]
    );
    assert_eq!(named(branch, "r").may_view(), None);
}

#[test]
fn what_a_loop_captures_stays_alive_and_untouched() {
    let body = new()
        .parameters("i go s")
        .op("Neg", "k", "u")
        .op("Add", "u s", "t")
        .op("Identity", "go", "on");
    let graph = new()
        .input("x", FLOAT, "128")
        .input("n", INT64, "")
        .op("Relu", "x", "k");
    let graph = graph
        .with(node("Loop", "n _ x", "y").body("body", body.outputs("on t")))
        .outputs("y")
        .import(&Options::new());

    assert_eq!(reads(&graph, "y"), ["n", "x", "k"]);
    let body = producer(&graph, "y").bodies()[0].graph();
    assert_eq!(
        ["k", "s", "t"].map(|name| named(body, name).role()),
        [Role::External, Role::Input, Role::Output]
    );
    assert_eq!(named(body, "u").may_overwrite(), []);
}

#[test]
fn captures_pass_through_nested_bodies() {
    let leaf = |name| new().op("Relu", name, "r").outputs("r");
    let outer = new()
        .with(choose("inner", leaf("x"), leaf("z")))
        .outputs("inner");
    let graph = new()
        .input("x", FLOAT, "4")
        .input("z", FLOAT, "4")
        .input("c", BOOL, "");
    let graph = graph
        .with(choose("y", outer, new().outputs("x")))
        .outputs("y")
        .import(&Options::new());
    assert_eq!(reads(&graph, "y"), ["c", "x", "z"]);
}

#[test]
fn a_condition_on_shapes_picks_one_branch() {
    let graph = new()
        .input("x", FLOAT, "n")
        .vector("one", &[1])
        .vector("axis", &[0])
        .op("Shape", "x", "s")
        .op("Equal", "s one", "c");
    let graph = graph
        .with(choose(
            "y",
            new().op("Squeeze", "x axis", "r").outputs("r"),
            new().outputs("x"),
        ))
        .outputs("y");
    for (n, expected, branch) in [(1, &[][..], "then_branch"), (3, &[3], "else_branch")] {
        let graph = graph.import(&Options::new().dim("n", n));
        assert_eq!(shape(&graph, "y"), expected);
        assert_eq!(
            producer(&graph, "y")
                .bodies()
                .iter()
                .map(|body| body.name())
                .collect::<Vec<_>>(),
            [branch]
        );
    }
}

#[test]
fn branches_of_different_sizes_give_a_bound() {
    let graph = |other: Message| {
        let graph = new().input("x", FLOAT, "4").input("c", BOOL, "");
        graph
            .with(choose(
                "y",
                new().outputs("x"),
                new().with(other).outputs("r"),
            ))
            .outputs("y")
    };
    let imported = graph(doubled("x", "r"))
        .try_import(&Options::new())
        .unwrap();
    assert_eq!(
        (shape(imported.graph(), "y"), imported.bounded()),
        (&[8][..], imported.outputs())
    );
    assert_mentions(
        &graph(node("Flatten", "x", "r")).refusal(&Options::new()),
        &["`y`", "(If)", "give its shape"],
    );
}

fn growing_loop(graph: Message) -> Message {
    let body = new()
        .parameters("i go s")
        .with(node("Concat", "s x", "t").int("axis", 0))
        .op("Neg", "x", "e");
    let graph = graph.input("x", FLOAT, "2");
    graph
        .with(node("Loop", "n _ x", "y all").body("body", body.outputs("go t e")))
        .outputs("y all")
}

#[test]
fn a_growing_loop_is_sized_for_its_last_iteration() {
    let imported = growing_loop(new().vector("n", &[5]))
        .try_import(&Options::new())
        .unwrap();
    let graph = imported.graph();
    assert_eq!(
        (shape(graph, "y"), shape(graph, "all"), imported.bounded()),
        (&[12][..], &[5, 2][..], &[][..])
    );
    let body = producer(graph, "y").bodies()[0].graph();
    assert_eq!([shape(body, "s"), shape(body, "t")], [[10], [12]]);
}

#[test]
fn a_loop_that_never_runs_returns_what_it_was_given() {
    let imported = growing_loop(new().vector("n", &[0]))
        .try_import(&Options::new())
        .unwrap();
    let graph = imported.graph();
    assert_eq!(
        (shape(graph, "y"), shape(graph, "all"), imported.bounded()),
        (&[2][..], &[0, 2][..], &[][..])
    );
}

#[test]
fn a_growing_loop_of_unknown_length_needs_bounds() {
    for (graph, count) in [
        (new().input("n", INT64, ""), 49),
        (new().vector("n", &[1 << 20]), 1 << 20),
    ] {
        let graph = growing_loop(graph);
        assert_mentions(
            &graph.refusal(&Options::new()),
            &["`y`", "(Loop)", "give its shape"],
        );
        let options = Options::new().shape("y", DType::Float32, [100]).shape(
            "all",
            DType::Float32,
            [count, 2],
        );
        let graph = graph.import(&options);
        assert_eq!(shape(&graph, "all"), [count, 2]);
        assert_eq!(shape(producer(&graph, "y").bodies()[0].graph(), "s"), [100]);
    }
}
