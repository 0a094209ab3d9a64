//! Views, in-place operators, pieces and folding.

use kernel_graph::{Graph, Role};
use onnx_import::{Folding, Options};

use crate::build::{FLOAT, INT8, Message, named, new, node, shape};
use crate::load::{max_load, weight_bytes};

fn ops(graph: &Graph) -> Vec<&str> {
    graph.kernels().map(|(_, kernel)| kernel.op()).collect()
}

#[test]
fn each_switch_controls_one_saving() {
    let graph = new()
        .input("x", FLOAT, "1,8")
        .weight("w", FLOAT, &[8, 8])
        .op("Transpose", "w", "wt")
        .op("MatMul", "x wt", "m")
        .op("Flatten", "m", "flat")
        .op("Relu", "flat", "r")
        .with(node("Split", "r", "a b").int("axis", 1))
        .op("Transpose", "b", "column")
        .op("MatMul", "column a", "square")
        .with(node("Concat", "a square", "y").int("axis", 0))
        .outputs("y");
    let switches = [
        Options::views,
        Options::in_place,
        Options::slice_views,
        Options::concat_parts,
        |options: Options, on| options.folding(if on { Folding::All } else { Folding::Off }),
    ];
    for (at, switch) in switches.into_iter().enumerate() {
        for (options, on) in [(Options::literal(), true), (Options::new(), false)] {
            let graph = graph.import(&switch(options, on));
            let seen = [
                named(&graph, "flat").view_of().is_some()
                    && named(&graph, "column").view_of().is_some(),
                !named(&graph, "r").may_overwrite().is_empty(),
                named(&graph, "b")
                    .may_view()
                    .is_some_and(|(_, offset)| offset == 16),
                named(&graph, "square")
                    .may_lie_in()
                    .is_some_and(|(_, offset)| offset == 16),
                named(&graph, "w").role() == Role::Folded,
            ];
            assert_eq!(
                seen,
                std::array::from_fn(|other| (other == at) == on),
                "switch {at} set to {on}"
            );
        }
    }
}

#[test]
fn outputs_never_alias_inputs_weights_or_each_other() {
    let graph = new()
        .input("x", FLOAT, "4")
        .weight("w", FLOAT, &[4])
        .op("Relu", "x", "r");
    let graph = graph
        .op("Identity", "x", "a")
        .op("Identity", "w", "b")
        .op("Flatten", "r", "c")
        .op("Identity", "r", "d");
    let graph = graph.outputs("a b c d").import(&Options::new());
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| named(&graph, name).view_of().is_some()),
        [false, false, true, false]
    );
    assert_eq!(named(&graph, "b").role(), Role::Output);
}

#[test]
fn only_planned_operands_of_the_same_size_may_be_overwritten() {
    let graph = new()
        .input("row", FLOAT, "4")
        .input("x", FLOAT, "4,4")
        .weight("w", FLOAT, &[4, 4]);
    let graph = graph
        .op("Where", "row w x", "s")
        .op("Add", "x x", "twice")
        .op("Less", "s x", "narrow")
        .op("Transpose", "s", "t")
        .op("MatMul", "t s", "y");
    let graph = graph.outputs("y narrow").import(&Options::new());
    for name in ["s", "twice"] {
        assert_eq!(
            named(&graph, name).may_overwrite(),
            [graph.tensor_named("x").unwrap()]
        );
    }
    for name in ["narrow", "t", "y"] {
        assert!(
            named(&graph, name).may_overwrite().is_empty()
                && named(&graph, name).view_of().is_none(),
            "{name}"
        );
    }
}

#[test]
fn of_more_than_two_operands_only_a_first_that_appears_once_may_be_overwritten() {
    let graph = new()
        .input("a", FLOAT, "4")
        .input("b", FLOAT, "4")
        .input("row", FLOAT, "1")
        .weight("w", FLOAT, &[4])
        .vector("start", &[0])
        .vector("end", &[4])
        .op("Identity", "a", "view")
        .op("Slice", "a start end", "copy");
    for op in ["Sum", "Mean", "Max", "Min"] {
        for (operands, expected) in [
            ("a b", &["a", "b"][..]),
            ("a b b", &["a"]),
            ("a b a", &[]),
            ("a b view", &[]),
            ("a b copy", &[]),
            ("row w a a", &[]),
            ("w a b", &[]),
        ] {
            for views in [true, false]
                .into_iter()
                .filter(|&views| views || !operands.contains("view"))
            {
                let graph = graph
                    .clone()
                    .op(op, operands, "y")
                    .outputs("y")
                    .import(&Options::new().views(views));
                let old: Vec<&str> = named(&graph, "y")
                    .may_overwrite()
                    .iter()
                    .map(|&id| graph[id].name())
                    .collect();
                assert_eq!(old, expected, "{op}({operands})");
            }
        }
    }
}

/// Lists the elements that a slice takes, and checks that a view is offered exactly when they are a run.
#[test]
fn a_slice_is_a_view_exactly_when_it_is_contiguous() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let dims = [(); 3].map(|()| random.i64(1..4));
        let starts = dims.map(|dim| random.i64(0..dim));
        let steps = dims.map(|_| [1, 1, 2, -1][random.usize(..4)]);
        let ends = steps.map(|step| if step < 0 { i64::MIN } else { random.i64(1..5) });
        let along = |axis: usize| {
            let all = (0..4).map(move |at| starts[axis] + at * steps[axis]);
            all.filter(move |&at| {
                (0..dims[axis]).contains(&at) && (steps[axis] < 0 || at < ends[axis])
            })
        };
        let taken = (0..3).fold(vec![0], |outer, axis| {
            outer
                .iter()
                .flat_map(|outer| along(axis).map(move |at| outer * dims[axis] + at))
                .collect()
        });
        let expected = taken
            .first()
            .filter(|_| taken.windows(2).all(|pair| pair[1] == pair[0] + 1));

        let graph = new().input("x", FLOAT, &dims.map(|dim| dim.to_string()).join(","));
        let graph = graph
            .vector("s", &starts)
            .vector("e", &ends)
            .vector("p", &steps)
            .op("Slice", "x s e _ p", "piece");
        let graph = graph
            .op("Neg", "piece", "y")
            .outputs("y")
            .import(&Options::new());
        let piece = named(&graph, "piece");
        assert_eq!(piece.bytes(), 4 * taken.len() as u64);
        let offset = piece
            .view_of()
            .or(piece.may_view())
            .map(|(_, offset)| offset);
        assert_eq!(
            offset,
            expected.map(|&first| 4 * first as u64),
            "{dims:?} {starts:?} {ends:?} {steps:?}"
        );
    }
}

#[test]
fn interleaved_pieces_are_not_placed() {
    let graph = new()
        .input("x", FLOAT, "2,4")
        .with(node("Split", "x", "a b").int("axis", 1));
    let graph = graph
        .with(node("Concat", "b a", "y").int("axis", -1))
        .outputs("y")
        .import(&Options::new());
    assert_eq!(
        (
            named(&graph, "a").may_view(),
            named(&graph, "a").may_lie_in()
        ),
        (None, None)
    );
}

#[test]
fn shape_chains_fold_but_chance_does_not() {
    let graph =
        new()
            .input("x", FLOAT, "2,3")
            .op("Shape", "x", "s")
            .op("ConstantOfShape", "s", "zeros");
    let graph = graph
        .op("RandomNormalLike", "zeros", "noise")
        .op("Neg", "noise", "n")
        .op("Add", "x n", "y");
    let graph = graph.outputs("y").import(&Options::new());
    assert_eq!(ops(&graph), ["RandomNormalLike", "Neg", "Add"]);
    assert_eq!(
        (named(&graph, "s").role(), shape(&graph, "s")),
        (Role::Folded, &[2][..])
    );
    assert_eq!(weight_bytes(&graph), 24);
}

#[test]
fn a_weight_and_its_views_count_once() {
    let graph = new()
        .input("x", FLOAT, "64,64")
        .weight("w", FLOAT, &[64, 64])
        .op("Identity", "w", "tied");
    let graph = graph
        .op("MatMul", "x w", "a")
        .op("MatMul", "a tied", "y")
        .outputs("y");
    assert_eq!(weight_bytes(&graph.import(&Options::new())), 64 * 64 * 4);
}

/// Four layers whose weights are dequantised at the top of the file.
fn quantised() -> Message {
    let graph = new()
        .input("h0", FLOAT, "1,128")
        .weight("scale", FLOAT, &[]);
    let graph = (0..4).fold(graph, |graph, at| {
        graph.weight(&format!("q{at}"), INT8, &[128, 128]).op(
            "DequantizeLinear",
            &format!("q{at} scale"),
            &format!("w{at}"),
        )
    });
    (0..4)
        .fold(graph, |graph, at| {
            graph.op("MatMul", &format!("h{at} w{at}"), &format!("h{}", at + 1))
        })
        .outputs("h4")
}

#[test]
fn the_smallest_folding_dequantises_one_weight_at_a_time() {
    let all = quantised().try_import(&Options::new()).unwrap();
    assert_eq!(
        (weight_bytes(all.graph()), max_load(all.graph())),
        (4 * 65_536, 1024)
    );
    assert!(all.folds().len() == 4 && all.folds().iter().all(|fold| fold.is_folded()));

    let smallest = quantised().import(&Options::new().folding(Folding::Smallest));
    assert_eq!(
        (weight_bytes(&smallest), max_load(&smallest)),
        (4 * 16_384 + 4, 65_536 + 1024)
    );
    assert_eq!(ops(&smallest), ["DequantizeLinear", "MatMul"].repeat(4));

    let fold = &all.folds()[2];
    let one_undone = quantised().import(&Options::new().unfold(fold.name()));
    assert_eq!(
        weight_bytes(all.graph()) + 4 - weight_bytes(&one_undone),
        fold.weight_growth()
    );
    for folding in [Folding::All, Folding::Smallest, Folding::Off] {
        let refusal = quantised().refusal(&Options::new().folding(folding).unfold("w22"));
        assert!(refusal.contains("cannot unfold `w22`"), "{refusal}");
    }
}

#[test]
fn the_smallest_folding_keeps_a_fold_that_pays() {
    // Unfolded, `big` is alive with its own source; folded, only the result is stored.
    let graph = quantised()
        .vector("to", &[256, 256])
        .op("ConstantOfShape", "to", "source")
        .op("Transpose", "source", "big");
    let graph = graph
        .input("x", FLOAT, "1,256")
        .op("MatMul", "x big", "y")
        .outputs("y");
    let total = |options: &Options| {
        let graph = graph.import(options);
        weight_bytes(&graph) + max_load(&graph)
    };
    let names = ["w0", "w1", "w2", "w3", "big"];
    let choices = (0..32).map(|mask| {
        (0..5)
            .filter(|at| mask >> at & 1 == 1)
            .fold(Options::new(), |options, at| options.unfold(names[at]))
    });
    assert_eq!(
        Some(total(&Options::new().folding(Folding::Smallest))),
        choices.map(|options| total(&options)).min()
    );
}

#[test]
fn operators_that_draw_random_numbers_are_marked() {
    let graph = new()
        .input("x", FLOAT, "1,8")
        .input("ratio", FLOAT, "")
        .input("training", crate::build::BOOL, "")
        .op("RandomNormalLike", "x", "noise")
        .op("Bernoulli", "noise", "coins")
        .op("Dropout", "coins", "same")
        .op("Dropout", "same ratio training", "dropped")
        .op("Relu", "dropped", "y")
        .outputs("y");
    for options in [Options::new(), Options::literal()] {
        let graph = graph.import(&options);
        let random: Vec<bool> = graph.kernels().map(|(_, k)| k.is_random()).collect();
        assert_eq!(random, [true, true, false, true, false]);
    }
}
