//! Given values, branches that cannot run, zero dimensions, tied weights and fused attention.

use kernel_graph::DType;
use onnx_import::{Folding, Options};

use crate::build::{BOOL, FLOAT, INT64, Message, assert_mentions, named, new, node, shape, tensor};
use crate::load::weight_bytes;

fn valued(binding: &str) -> Options {
    Options::new().parse_value(binding).unwrap()
}

fn choose(then_branch: Message, else_branch: Message) -> Message {
    node("If", "c", "y")
        .body("then_branch", then_branch)
        .body("else_branch", else_branch)
}

fn external(graph: Message, name: &str, dims: &[i64], offset: &str) -> Message {
    let entry = |key: &str, value: &str| new().bytes(1, key).bytes(2, value);
    let stored = tensor(name, FLOAT, dims)
        .bytes(13, entry("location", "data"))
        .bytes(13, entry("offset", offset));
    graph.bytes(5, stored.number(14, 1))
}

fn fused(op: &str, inputs: &str, outputs: &str) -> Message {
    node(op, inputs, outputs)
        .bytes(7, "com.microsoft")
        .int("num_heads", 2)
}

#[test]
fn a_given_value_fixes_the_shapes_that_follow_from_it() {
    let graph = new()
        .input("size", INT64, "2")
        .op("Abs", "size", "s")
        .op("ConstantOfShape", "s", "y")
        .outputs("y");
    assert_mentions(
        &graph.refusal(&Options::new()),
        &["the input `size`, whose value can be given"],
    );
    for binding in ["size=[3, 4]", "size=3,-4.0"] {
        let imported = graph.try_import(&valued(binding)).unwrap();
        assert_eq!(shape(imported.graph(), "y"), [3, 4]);
        assert_eq!(imported.bounded(), []);
    }
    assert_mentions(&graph.refusal(&valued("size=3")), &["2 elements and not 1"]);
    assert!(valued("size=1,2").parse_value("size=1,3").is_err());
    assert!(Options::new().parse_value("size=big").is_err());
}

#[test]
fn a_constant_that_is_not_computed_is_not_blamed_on_the_data() {
    let graph = new()
        .vector("c", &[2])
        .op("MatMul", "c c", "m")
        .op("ConstantOfShape", "m", "y")
        .outputs("y");
    assert_mentions(
        &graph.refusal(&Options::new()),
        &["`make_m` (MatMul), whose values npumem does not compute"],
    );
}

#[test]
fn the_weights_of_a_branch_that_is_ruled_out_still_count() {
    let uses = |weight: &str| new().op("MatMul", &format!("x {weight}"), "r").outputs("r");
    let graph = new()
        .input("x", FLOAT, "1,4")
        .input("c", BOOL, "")
        .weight("a", FLOAT, &[4, 8])
        .weight("b", FLOAT, &[5, 8]);
    let graph = graph.with(choose(uses("a"), uses("b"))).outputs("y");
    for options in [Options::new(), valued("c=true")] {
        assert_eq!(weight_bytes(&graph.import(&options)), (4 + 5) * 8 * 4);
    }
}

#[test]
fn a_branch_that_clashes_only_at_a_bound_is_not_left_out() {
    let graph = new()
        .input("x", FLOAT, "10")
        .input("c", BOOL, "")
        .vector("three", &[3])
        .op("NonZero", "x", "hits");
    let of_three = new().op("Reshape", "hits three", "r").outputs("r");
    let graph = graph
        .with(choose(of_three, new().outputs("three")))
        .outputs("y");
    assert_mentions(&graph.refusal(&Options::new().worst_case(true)), &["clash"]);
}

#[test]
fn a_dimension_of_zero_must_be_bound() {
    let graph = new()
        .input("x", FLOAT, "0,8")
        .op("Relu", "x", "y")
        .outputs("y");
    assert_mentions(&graph.refusal(&Options::new()), &["without a value: x:0"]);
    assert_eq!(
        shape(&graph.import(&Options::new().dim("x:0", 0)), "y"),
        [0, 8]
    );
    for options in [
        Options::new().dim("x:0", 3),
        Options::new().shape("x", DType::Float32, [3, 8]),
    ] {
        let bound = graph.try_import(&options).unwrap();
        assert_eq!(shape(bound.graph(), "y"), [3, 8]);
        assert!(bound.warnings().is_empty());
    }
}

#[test]
fn initializers_on_the_same_external_bytes_count_once() {
    const BYTES: u64 = 64 * 64 * 4;
    let mut graph = new().input("x", FLOAT, "64,64");
    for (name, offset) in [("a", "0"), ("b", "0"), ("other", "16384")] {
        graph = external(graph, name, &[64, 64], offset);
    }
    let tied = graph.clone().op("Sum", "x a b other", "y").outputs("y");
    for options in [Options::new(), Options::literal()] {
        assert_eq!(weight_bytes(&tied.import(&options)), 2 * BYTES);
    }

    let transposed = graph
        .op("Transpose", "b", "t")
        .op("Sum", "x a t", "y")
        .outputs("y");
    let imported = transposed
        .try_import(&Options::new().folding(Folding::Smallest))
        .unwrap();
    assert_eq!(imported.folds()[0].weight_growth(), BYTES);

    let branch = || {
        external(new(), "w", &[64, 64], "0")
            .op("MatMul", "x w", "r")
            .outputs("r")
    };
    let merged = new()
        .input("x", FLOAT, "1,64")
        .input("c", BOOL, "")
        .with(choose(branch(), branch()))
        .outputs("y");
    for options in [Options::new(), valued("c=true"), valued("c=false")] {
        let graph = merged.import(&options);
        let bodies = graph.kernels().flat_map(|(_, kernel)| kernel.bodies());
        assert_eq!(
            bodies.map(|body| weight_bytes(body.graph())).sum::<u64>(),
            0
        );
        assert_eq!(weight_bytes(&graph), BYTES);
    }
}

#[test]
fn fused_attention_shares_a_cache_of_fixed_length_and_reports_its_scores() {
    let graph = new()
        .input("x", FLOAT, "1,3,16")
        .input("filled", INT64, "1")
        .input("past", FLOAT, "2,1,2,50,8")
        .input("keys", FLOAT, "1,2,50,8")
        .input("values", FLOAT, "1,2,50,8")
        .weight("w", FLOAT, &[16, 48]);
    let sharing = fused("Attention", "x w _ _ past _ filled", "y present")
        .int("past_present_share_buffer", 1);
    for (node, old, keys) in [
        (sharing, Some("past"), 50),
        (fused("Attention", "x w _ _ past", "y present"), None, 53),
        (
            fused(
                "MultiHeadAttention",
                "x x x _ _ _ keys values filled",
                "y k present",
            ),
            Some("values"),
            50,
        ),
        (
            fused(
                "MultiHeadAttention",
                "x x x _ _ _ keys values",
                "y k present",
            ),
            None,
            53,
        ),
        (
            node("Attention", "x x x _ keys values", "y k present")
                .int("q_num_heads", 2)
                .int("kv_num_heads", 2),
            None,
            53,
        ),
    ] {
        let model = graph.clone().with(node).outputs("y present");
        let imported = model
            .try_import(&Options::new().float_dtype(DType::Float16))
            .unwrap();
        let graph = imported.graph();
        let overwritten = named(graph, "present").may_overwrite().first();
        assert_eq!(overwritten.map(|&id| graph[id].name()), old);
        assert_eq!(
            imported.fused_attention()[0].score_bytes(),
            2 * 3 * keys * 2
        );
    }
}
