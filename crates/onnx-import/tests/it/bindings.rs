//! Dimensions, given shapes and types, and the errors that ask for them.

use kernel_graph::{DType, Role};
use onnx_import::{Error, Model, Options};

use crate::build::{FLOAT, INT64, Message, assert_mentions, named, new, node, shape};

fn dims(bindings: &[&str]) -> Options {
    bindings
        .iter()
        .try_fold(Options::new(), |options, binding| {
            options.parse_dim(binding)
        })
        .unwrap()
}

fn given(text: &str) -> Options {
    Options::new().parse_shape(text).unwrap()
}

fn decoder() -> Message {
    new()
        .input("state", FLOAT, "batch,2,past,4")
        .input("new", FLOAT, "batch,2,seq,4")
        .input("mask", FLOAT, "total,1")
        .with(node("Concat", "state new", "grown").int("axis", 2))
        .op("Add", "grown mask", "y")
        .outputs("y grown")
}

#[test]
fn all_unbound_dims_are_listed() {
    let error = decoder().try_import(&dims(&["seq=1"])).unwrap_err();
    assert!(
        matches!(&error, Error::UnboundDims { dims, .. } if dims == &["batch", "past", "total"]),
        "{error}"
    );
    assert_mentions(
        &error.to_string(),
        &["without a value: batch, past, total;"],
    );
}

#[test]
fn one_model_imports_under_many_bindings() {
    let model = Model::from_bytes(&decoder().model().0).unwrap();
    assert_eq!(model.dims(), ["batch", "past", "seq", "total"]);
    for past in [0, 7, 1 << 30] {
        let imported = model
            .import(&dims(&["total = past + seq", "batch=2*n", "n=1", "seq=3"]).dim("past", past))
            .unwrap();
        assert_eq!(shape(imported.graph(), "y"), [2, 2, past + 3, 4]);
        assert!(imported.dims().any(|dim| dim == ("total", past + 3)));
        let cache: Vec<&str> = imported
            .kv_cache()
            .iter()
            .map(|&id| imported.graph()[id].name())
            .collect();
        assert_eq!(cache, ["state", "grown"]);
    }
}

#[test]
fn contradicting_dims_name_the_node_where_they_clash() {
    let message = decoder().refusal(&dims(&["batch=1", "past=7", "seq=1", "total=9"]));
    assert_mentions(
        &message,
        &[
            "`make_y` (Add)",
            "`grown` float32[1,2,8,4]",
            "`mask` float32[9,1]",
            "check the dimensions",
        ],
    );
}

#[test]
fn bad_bindings_are_explained() {
    let refusal = |last: &[&str]| decoder().refusal(&dims(&[&["batch=1", "seq=1"], last].concat()));
    assert_mentions(
        &refusal(&["past=1", "totl=2"]),
        &["no dimension `totl`", "batch, past, seq, total"],
    );
    assert_mentions(
        &refusal(&["past=total-1", "total=past+1"]),
        &["depends on itself"],
    );
    assert_mentions(
        &refusal(&["past=seq-2", "total=1"]),
        &["dimension `past", "negative"],
    );
    assert_mentions(
        &refusal(&["past=1", "total=past+sq"]),
        &["without a value: sq;"],
    );
    assert_mentions(
        &refusal(&["past=9223372036854775807", "total=1"]),
        &["`state`", "2^56"],
    );
    for text in ["seq", "=3", "seq=", "seq=1.5", "seq=2k", "batch=2"] {
        assert!(
            matches!(
                dims(&["batch=1"]).parse_dim(text),
                Err(Error::BadDim { .. })
            ),
            "{text}"
        );
    }
    for text in ["t", "t=int64", "t=long[2]", "t=int64[2,,3]", "t=int64[2"] {
        assert!(
            matches!(
                Options::new().parse_shape(text),
                Err(Error::BadShape { .. })
            ),
            "{text}"
        );
    }
    assert_mentions(
        &decoder().refusal(&Options::new().float_dtype(DType::Int8)),
        &["int8 is not a floating-point type"],
    );
}

#[test]
fn formulas_follow_from_their_dims_and_unnamed_dims_stay_apart() {
    let graph = new()
        .input("a", FLOAT, "n,2*n + 1")
        .input("b", FLOAT, "?,-1,past length + 1")
        .outputs("a");
    assert_eq!(
        Model::from_bytes(&graph.model().0).unwrap().dims(),
        ["n", "b:0", "b:1", "past length + 1"]
    );
    let graph = graph.import(&dims(&["n=3", "b:0=5", "b:1=b:0+1", "past length + 1=2"]));
    assert_eq!(
        (shape(&graph, "a"), shape(&graph, "b")),
        (&[3, 7][..], &[5, 6, 2][..])
    );
}

#[test]
fn a_tensor_bound_beyond_its_limit_is_named() {
    let graph = new()
        .input("x", FLOAT, "n")
        .op("Relu", "x", "t")
        .outputs("t");
    for tensor in ["t", "x"] {
        let limit = || Options::new().shape(tensor, DType::Float32, [256]);
        assert_eq!(
            named(&graph.import(&limit().dim("n", 200)), "t").bytes(),
            800
        );
        let error = graph.try_import(&limit().dim("n", 384)).unwrap_err();
        assert!(
            matches!(&error, Error::BoundExceeded { tensor: named, .. } if named == tensor),
            "{error}"
        );
    }
    assert_eq!(shape(&graph.import(&given("x=float32[9]")), "t"), [9]);
    assert_mentions(
        &graph.refusal(&given("z=float32[9]").dim("n", 1)),
        &["the shape of `z`", "no tensor"],
    );
}

#[test]
fn a_data_dependent_shape_takes_a_bound_and_is_never_folded() {
    let graph = new()
        .input("x", FLOAT, "n,5")
        .op("NonZero", "x", "hits")
        .declare("hits", INT64, "2,3");
    let graph = graph
        .op("Shape", "hits", "size")
        .op("ConstantOfShape", "size", "zeros")
        .op("Neg", "zeros", "y")
        .outputs("y");
    assert_mentions(
        &graph.refusal(&dims(&["n=4"])),
        &["`make_hits` (NonZero)", "here int64[2,20]"],
    );
    assert_mentions(
        &graph.refusal(&given("hits=int64[7]").dim("n", 4)),
        &["`hits`", "int64[7]"],
    );

    let imported = graph
        .try_import(&given("hits=int64[2, min(2*n, 100)]").dim("n", 4))
        .unwrap();
    assert_eq!(shape(imported.graph(), "y"), [2, 8]);
    assert_eq!(
        (
            imported.bounded().len(),
            named(imported.graph(), "zeros").role()
        ),
        (4, Role::Intermediate)
    );
}

#[test]
fn a_shape_that_needs_absent_values_says_which() {
    let graph = new()
        .input("x", FLOAT, "6")
        .weight("to", INT64, &[2])
        .op("Reshape", "x to", "y")
        .outputs("y");
    assert_mentions(
        &graph.refusal(&Options::new()),
        &["`y`", "values of `to`", "give its shape"],
    );
}

#[test]
fn an_unknown_operator_takes_its_shape_from_the_caller_or_the_file() {
    let graph = new()
        .input("x", FLOAT, "n")
        .with(node("Mystery", "x", "m").bytes(7, "acme"))
        .op("Relu", "m", "y")
        .outputs("y");
    assert_mentions(
        &graph.refusal(&dims(&["n=2"])),
        &["`make_m` (acme.Mystery)", "`m`", "give its shape"],
    );
    assert_eq!(
        shape(&graph.import(&given("m=float32[]").dim("n", 2)), "y"),
        [0; 0]
    );
    assert_eq!(
        shape(
            &graph
                .declare("m", FLOAT, "3*n,k")
                .import(&dims(&["n=2", "k=5"])),
            "y"
        ),
        [6, 5]
    );
}

#[test]
fn another_float_type_changes_floats_only() {
    let graph = new()
        .input("i", INT64, "3")
        .weight("w", FLOAT, &[9, 4])
        .op("Gather", "w i", "y")
        .outputs("y");
    let graph = graph.import(&Options::new().float_dtype(DType::BFloat16));
    assert_eq!(
        ["i", "w", "y"].map(|name| named(&graph, name).bytes()),
        [24, 72, 24]
    );
}
