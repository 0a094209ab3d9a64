//! Sizes that rest on an upper bound, and values that are followed only in part.

use onnx_import::{Error, Options};

use crate::build::{BOOL, FLOAT, INT64, Message, assert_mentions, named, new, node, shape};

fn given(shapes: &[&str]) -> Options {
    shapes
        .iter()
        .try_fold(Options::new(), |options, text| options.parse_shape(text))
        .unwrap()
}

/// The tensor that the import asks for.
fn asked_for(graph: &Message, options: &Options) -> String {
    match graph.try_import(options) {
        Err(Error::NeedsShape { tensor, .. }) => tensor,
        other => panic!("{:?}", other.map(|imported| imported.bounded().len())),
    }
}

/// `n` and `m` count the hits in two inputs of 100 elements.
fn counting() -> Message {
    let graph =
        [("a", "i", "n"), ("b", "j", "m")]
            .iter()
            .fold(new(), |graph, (input, hits, count)| {
                let graph = graph.input(input, FLOAT, "100").op("NonZero", input, hits);
                graph.with(node("Shape", hits, count).int("start", 1))
            });
    [0, 1, 7, 50, 100].iter().fold(graph, |graph, value| {
        graph.vector(&format!("c{value}"), &[*value])
    })
}

fn zeros_of(op: &str, operands: &str) -> Message {
    counting()
        .op(op, operands, "size")
        .op("ConstantOfShape", "size", "y")
        .outputs("y")
}

#[test]
fn a_shape_that_falls_as_a_bound_grows_is_asked_for() {
    let falling = [
        zeros_of("Sub", "c100 n"),
        zeros_of("Sub", "c50 n"),
        zeros_of("Sub", "n m"),
        zeros_of("Div", "c100 n"),
        zeros_of("Mod", "n c7"),
        counting().op("Slice", "a n c100", "y").outputs("y"),
        counting().op("Range", "n c100 c1", "y").outputs("y"),
        counting()
            .op("Equal", "n c0", "none")
            .op("Where", "none c100 c1", "size")
            .op("ConstantOfShape", "size", "y")
            .outputs("y"),
    ];
    for graph in falling {
        assert_eq!(asked_for(&graph, &Options::new().worst_case(true)), "y");
        assert_eq!(
            asked_for(&graph, &given(&["i=int64[1,100]", "j=int64[1,100]"])),
            "y"
        );
    }
    let rest = zeros_of("Sub", "c100 n").import(&given(&["y=float32[100]"]).worst_case(true));
    assert_eq!(named(&rest, "y").bytes(), 400);
}

#[test]
fn a_shape_that_is_large_only_between_the_trials_is_asked_for() {
    let scaled_if = |comparison| {
        let graph = counting().op(comparison, "n c7", "holds");
        graph
            .op("Mul", "n c50", "many")
            .op("Where", "holds many n", "size")
    };
    let table = Vec::from_iter((0..=100).map(|at| if at == 37 { 500 } else { 1 }));
    let turning = [
        scaled_if("Equal"),
        scaled_if("Less"),
        counting()
            .op("Div", "n c7", "whole")
            .op("Mul", "whole c7", "most")
            .op("Sub", "n most", "size"),
        counting()
            .vector("c8", &[8])
            .op("BitwiseAnd", "n c8", "size"),
        counting()
            .vector("table", &table)
            .op("Gather", "table n", "size"),
    ];
    for graph in turning {
        let graph = graph.op("ConstantOfShape", "size", "y").outputs("y");
        assert_eq!(asked_for(&graph, &Options::new().worst_case(true)), "y");
    }

    // How exporters write Expand, and a guard against no hits.
    for other in [-1, 0] {
        let guarded = counting()
            .vector("other", &[other])
            .op("Equal", "n other", "holds")
            .op("Where", "holds c1 n", "size")
            .op("ConstantOfShape", "size", "y")
            .outputs("y");
        let graph = guarded.import(&Options::new().worst_case(true));
        assert_eq!(shape(&graph, "y"), [100]);
    }
}

#[test]
fn a_falling_shape_is_found_behind_many_other_bounds() {
    let mut graph = counting();
    let mut counts = String::new();
    for at in 0..80 {
        let [input, hits, count] = ["x", "h", "k"].map(|name| format!("{name}{at}"));
        graph = graph
            .input(&input, FLOAT, "100")
            .op("NonZero", &input, &hits)
            .with(node("Shape", &hits, &count).int("start", 1));
        counts += &format!("{count} ");
    }
    let graph = graph
        .op("Sum", &counts, "all")
        .input("z", FLOAT, "10")
        .op("NonZero", "z", "late")
        .with(node("Shape", "late", "few").int("start", 1))
        .op("Sub", "all few", "size")
        .op("ConstantOfShape", "size", "y")
        .outputs("y");
    assert_eq!(asked_for(&graph, &Options::new().worst_case(true)), "y");
}

#[test]
fn a_shape_that_grows_with_a_bound_is_one() {
    let options = Options::new().worst_case(true);
    for (op, operands, length) in [
        ("Add", "n m", 200),
        ("Sub", "n c7", 93),
        ("Div", "n c7", 14),
        ("Min", "n c50", 50),
        ("Mul", "n n", 10_000),
    ] {
        assert_eq!(
            shape(&zeros_of(op, operands).import(&options), "y"),
            [length]
        );
    }
}

#[test]
fn a_trip_count_that_falls_as_a_bound_grows_is_no_limit() {
    let body = new().parameters("k go").op("Neg", "a", "e").outputs("go e");
    let looping = |op, operands| {
        counting()
            .op(op, operands, "trips")
            .with(node("Loop", "trips _", "y").body("body", body.clone()))
            .outputs("y")
    };
    let options = Options::new().worst_case(true);
    assert_eq!(asked_for(&looping("Sub", "c100 n"), &options), "y");
    assert_eq!(
        shape(&looping("Add", "c1 n").import(&options), "y"),
        [101, 100]
    );
}

#[test]
fn worst_cases_stand_in_for_the_shapes_that_are_not_given() {
    let graph = counting().outputs("i j");
    assert_mentions(
        &graph.refusal(&Options::new()),
        &["here int64[1,100]", "worst case"],
    );
    let imported = graph
        .try_import(&given(&["j=int64[1,9]"]).worst_case(true))
        .unwrap();
    assert_eq!(
        [shape(imported.graph(), "i"), shape(imported.graph(), "j")],
        [[1, 100], [1, 9]]
    );
    assert_eq!(imported.bounded().len(), 4);

    let unknown = new()
        .input("size", INT64, "1")
        .op("ConstantOfShape", "size", "y")
        .outputs("y");
    assert!(
        !unknown
            .refusal(&Options::new().worst_case(true))
            .contains("worst case")
    );
}

/// `s` is a row of 1,000 or a column of 900.
fn crossed() -> Message {
    let branch = |name| new().op("Relu", name, "r").outputs("r");
    let graph = new()
        .input("row", FLOAT, "1,1000")
        .input("column", FLOAT, "900,1")
        .input("c", BOOL, "");
    graph.with(
        node("If", "c", "s")
            .body("then_branch", branch("column"))
            .body("else_branch", branch("row")),
    )
}

#[test]
fn crossed_branches_are_sized_by_the_larger() {
    let graph = crossed()
        .op("Relu", "s", "y")
        .outputs("y")
        .import(&Options::new());
    assert_eq!([shape(&graph, "s"), shape(&graph, "y")], [[1, 1000]; 2]);
}

#[test]
fn what_the_smaller_branch_makes_larger_is_asked_for() {
    let gram = crossed()
        .op("Transpose", "s", "t")
        .op("MatMul", "s t", "y")
        .outputs("y");
    assert_mentions(
        &gram.refusal(&Options::new()),
        &["`y`", "float32[900,900]", "give its shape"],
    );
    assert_eq!(
        shape(&gram.import(&given(&["y=float32[900,900]"])), "y"),
        [900, 900]
    );

    let body = new()
        .parameters("k go v")
        .op("Neg", "v", "w")
        .outputs("go w");
    let looped = crossed()
        .input("n", INT64, "")
        .with(node("Loop", "n _ s", "y").body("body", body))
        .outputs("y");
    assert_eq!(asked_for(&looped, &Options::new()), "s");
    assert_eq!(
        shape(&looped.import(&given(&["s=float32[900,1000]"])), "y"),
        [900, 1000]
    );
}

#[test]
fn a_bound_inside_a_body_is_reported() {
    let branch = new()
        .op("NonZero", "x", "hits")
        .op("Relu", "x", "r")
        .outputs("r");
    let choice = node("If", "c", "y")
        .body("then_branch", branch)
        .body("else_branch", new().outputs("x"));
    let graph = new()
        .input("x", FLOAT, "8")
        .input("c", BOOL, "")
        .with(choice)
        .outputs("y");
    let imported = graph.try_import(&Options::new().worst_case(true)).unwrap();
    assert_eq!(imported.bounded(), imported.outputs());
}

#[test]
fn a_larger_shape_wins_over_an_initializer_that_a_run_may_replace() {
    let tiled = new()
        .input("x", FLOAT, "4")
        .vector("n", &[2])
        .op("Tile", "x n", "y")
        .outputs("y");
    let larger = given(&["y=float32[4000]"]);
    assert_eq!(shape(&tiled.import(&larger), "y"), [8]);

    let replaceable = tiled.input("n", INT64, "1");
    assert_eq!(shape(&replaceable.import(&Options::new()), "y"), [8]);
    let imported = replaceable.try_import(&larger).unwrap();
    assert_eq!(
        (shape(imported.graph(), "y"), imported.bounded()),
        (&[4000][..], imported.outputs())
    );
    assert_eq!(asked_for(&replaceable, &given(&["n=int64[1]"])), "y");
}

#[test]
fn positions_beyond_their_table_are_refused_at_any_length() {
    let graph = new()
        .input("x", FLOAT, "s")
        .weight("table", FLOAT, &[2000, 8]);
    let graph = graph
        .vector("zero", &[0])
        .vector("one", &[1])
        .vector("rows", &[4, 1])
        .vector("end", &[i64::MAX]);
    let graph = graph.op("Shape", "x", "n").op("Range", "zero n one", "r");
    for (step, longest) in [
        (node("Identity", "r", "p"), 2000),
        (node("Unsqueeze", "r zero", "p"), 2000),
        (node("Expand", "r rows", "p"), 2000),
        (node("Cast", "r", "p").int("to", 6), 2000),
        (node("Slice", "r one end", "p"), 2000),
        (node("Add", "one r", "p"), 1999),
        (node("Sub", "r one", "p"), 2001),
    ] {
        let graph = graph
            .clone()
            .with(step)
            .op("Gather", "table p", "y")
            .outputs("y");
        graph.import(&Options::new().dim("s", longest));
        assert_mentions(
            &graph.refusal(&Options::new().dim("s", longest + 1)),
            &["index 2000 is outside"],
        );
    }
    let head = graph
        .vector("most", &[2000])
        .op("Slice", "r zero most", "p")
        .op("Gather", "table p", "y");
    assert_eq!(
        shape(
            &head.outputs("y").import(&Options::new().dim("s", 6000)),
            "y"
        ),
        [2000, 8]
    );
}
