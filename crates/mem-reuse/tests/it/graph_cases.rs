//! Graphs with a known right answer: faults that users of other planners reported, and MindSpore's cases.

use kernel_graph::{Graph, GraphBuilder, KernelSpec, Lifelong, Role, TensorSpec};
use mem_reuse::{
    GraphViolation, Plan, PlanError, Profile, RefCounts, ReuseKind, Rules, Search, Streams, plan,
    verify_graph,
};

fn t(name: &str, bytes: u64) -> TensorSpec {
    TensorSpec::sized(name, bytes)
}

fn k(name: &str, inputs: &str, outputs: &str) -> KernelSpec {
    KernelSpec::new(name)
        .inputs(inputs.split_whitespace())
        .outputs(outputs.split_whitespace())
}

fn graph(
    tensors: impl IntoIterator<Item = TensorSpec>,
    kernels: impl IntoIterator<Item = KernelSpec>,
) -> Graph {
    let mut graph = GraphBuilder::new();
    tensors
        .into_iter()
        .for_each(|tensor| _ = graph.tensor(tensor));
    kernels
        .into_iter()
        .for_each(|kernel| _ = graph.kernel(kernel));
    graph.build().unwrap()
}

fn aligned() -> Rules {
    Rules::new().with_profile(Profile::Aligned)
}

fn attempt(graph: &Graph, rules: Rules) -> Result<Plan, PlanError> {
    plan(graph, rules, &Search::new())
}

fn peak(graph: &Graph, rules: Rules) -> u64 {
    attempt(graph, rules).unwrap().peak_bytes()
}

fn offsets<const N: usize>(graph: &Graph, plan: &Plan, names: [&str; N]) -> [u64; N] {
    names.map(|name| {
        plan.placement()
            .tensor(graph.tensor_named(name).unwrap())
            .unwrap()
    })
}

#[test]
fn a_view_keeps_its_base_alive() {
    let tensors = [
        t("a", 1024),
        t("v", 1024).view_of("a", 0),
        t("b", 1024),
        t("c", 512),
    ];
    assert_eq!(
        peak(
            &graph(
                tensors,
                [k("o0", "", "a"), k("o1", "", "b"), k("o2", "v b", "c")]
            ),
            aligned()
        ),
        2560
    );
}

#[test]
fn an_alias_read_on_another_stream_is_not_reused_without_an_event() {
    let with = |event: Option<&str>| {
        let tensors = [
            t("a", 512),
            t("b", 512).overwrites("a"),
            t("v", 512).view_of("b", 0),
            t("d", 512),
        ];
        graph(
            tensors,
            [
                k("o0", "", "a"),
                k("o1", "a", "b"),
                k("o2", "v", "").stream(1),
                k("o3", "", "d").after(event),
            ],
        )
    };
    assert_eq!(peak(&with(None), aligned()), 1024);
    assert_eq!(peak(&with(Some("o2")), aligned()), 512);
    assert_eq!(
        peak(&with(None), aligned().with_streams(Streams::Single)),
        512
    );
}

#[test]
fn an_unread_in_place_result_is_still_written_in_place() {
    let tensors = [
        t("buf", 2048),
        t("first", 2048).overwrites("buf"),
        t("second", 2048).overwrites("first"),
    ];
    let graph = graph(
        tensors,
        [
            k("make", "", "buf"),
            k("low", "", "first"),
            k("high", "", "second"),
            k("read", "second", ""),
        ],
    );
    let plan = attempt(&graph, aligned()).unwrap();
    assert_eq!(
        (
            plan.peak_bytes(),
            offsets(&graph, &plan, ["buf", "first", "second"])
        ),
        (2048, [0; 3])
    );
}

#[test]
fn two_halves_may_be_written_in_place_side_by_side() {
    let halves = [
        t("low", 1024).view_of("buf", 0),
        t("high", 1024).view_of("buf", 1024),
    ];
    let tensors = halves.into_iter().chain([
        t("buf", 2048),
        t("l", 1024).overwrites("low"),
        t("h", 1024).overwrites("high"),
    ]);
    let kernels = [
        k("make", "", "buf"),
        k("a", "low", "l"),
        k("b", "high", "h").stream(1),
        k("read", "l h", ""),
    ];
    assert_eq!(peak(&graph(tensors, kernels), aligned()), 2048);
}

#[test]
fn inputs_are_preserved_unless_donated() {
    let graph = graph(
        [t("x", 512).role(Role::Input), t("a", 512), t("b", 512)],
        [k("o0", "x", "a"), k("o1", "a", "b")],
    );
    assert_eq!(peak(&graph, aligned()), 1536);
    assert_eq!(peak(&graph, aligned().with_donate_inputs(true)), 1024);
    assert_eq!(
        peak(&graph, aligned().with_donate_inputs(true).with_reuse(false)),
        1536
    );
}

#[test]
fn weights_and_external_tensors_lie_outside() {
    let tensors = [
        t("x", 4096).role(Role::External),
        t("w", 100).role(Role::Weight),
        t("a", 512),
    ];
    let graph = graph(tensors, [k("o0", "x w", "a")]);
    let plan = attempt(&graph, aligned()).unwrap();
    let kernel = graph.order()[0];
    let addresses = plan.placement().addresses(&graph, 0x1000);
    assert_eq!((plan.peak_bytes(), plan.weight_bytes()), (512, 512));
    assert_eq!(
        (addresses.input(kernel, 0), addresses.output(kernel, 0)),
        (None, Some(0x1000))
    );
}

#[test]
fn a_donated_input_stays_in_place_and_a_racing_reader_is_named() {
    let with = |stream| {
        let tensors = [
            t("x", 1 << 20).role(Role::Input),
            t("y", 1 << 20).overwrites("x"),
            t("z", 1 << 20).overwrites("y"),
        ];
        graph(
            tensors,
            [
                k("first", "x", "y"),
                k("peek", "y", "").stream(stream),
                k("second", "y", "z"),
            ],
        )
    };
    let donated = aligned().with_donate_inputs(true);
    assert_eq!(peak(&with(0), donated), 1 << 20);
    let refusal = |graph: Graph, rules| attempt(&graph, rules).unwrap_err().to_string();
    assert!(
        refusal(with(1), donated)
            .contains("writes `z` over `y` while kernel `peek` may still need that")
    );
    assert!(refusal(with(0), donated.with_streams(Streams::AnyOrder)).contains("`peek`"));
    assert!(refusal(with(0), aligned()).contains("donate the inputs"));
}

#[test]
fn mindspores_six_tensor_graph_reaches_its_bound() {
    let sizes = [1024, 1024, 32, 2048, 256]
        .into_iter()
        .zip(1..)
        .map(|(bytes, id)| t(&format!("t{id}"), bytes));
    let kernels = [
        k("k0", "t0", "t1"),
        k("k1", "t1", "t2"),
        k("k2", "t2", "t3"),
        k("k3", "t2 t3", "t4"),
        k("k4", "t4", "t5").stream(1),
    ];
    let plan = attempt(
        &graph(sizes.chain([t("t0", 512).role(Role::External)]), kernels),
        Rules::new(),
    )
    .unwrap();
    assert_eq!((plan.peak_bytes(), plan.lower_bound_bytes()), (4608, 4608));
}

#[test]
fn sizes_follow_the_profile() {
    assert_eq!(
        [0, 480, 481, 510, 512, 993].map(|bytes| Profile::Ascend.padded(bytes).unwrap()),
        [512, 512, 1024, 1024, 1024, 1536]
    );
    assert_eq!(
        [0, 512, 513].map(|bytes| Profile::Aligned.padded(bytes).unwrap()),
        [0, 512, 1024]
    );
    assert_eq!(peak(&graph([], []), Rules::new()), 0);
    let huge = graph([t("a", u64::MAX - 10)], [k("make", "", "a")]);
    assert!(matches!(
        attempt(&huge, Rules::new()),
        Err(PlanError::Overflow { .. })
    ));
}

#[test]
fn a_graph_of_nop_nodes_is_one_buffer() {
    let tensors = [
        t("x", 2048).role(Role::Input),
        t("u", 1024).view_of("x", 512),
        t("v", 512).view_of("u", 512).role(Role::Output),
    ];
    let graph = graph(tensors, [k("a", "x", "u"), k("b", "u", "v")]);
    let plan = attempt(&graph, aligned()).unwrap();
    assert_eq!(
        (plan.peak_bytes(), offsets(&graph, &plan, ["x", "u", "v"])),
        (2048, [0, 512, 1024])
    );
}

#[test]
fn summaries_are_kept_unless_switched_off() {
    let graph = graph(
        [t("s", 512).role(Role::Summary), t("b", 512)],
        [k("a", "", "s"), k("b", "", "b")],
    );
    let summary = graph.tensor_named("s").unwrap();
    let freed = aligned().with_keep_summaries(false);
    assert_eq!(
        (
            peak(&graph, aligned()),
            RefCounts::new(&graph, aligned()).get(summary)
        ),
        (1024, None)
    );
    assert_eq!(
        (
            peak(&graph, freed),
            RefCounts::new(&graph, freed).get(summary)
        ),
        (512, Some(0))
    );
}

#[test]
fn collectives_are_contiguous_and_guarded_under_each_profile() {
    let tensors = [t("a", 100), t("b", 600), t("c", 100), t("d", 600)];
    let graph = graph(
        tensors,
        [
            k("p", "", "b"),
            k("q", "", "a"),
            k("reduce", "a b", "c d").collective(true),
        ],
    );
    for (profile, first, total) in [
        (Profile::Ascend, 512, 2 * (1536 + 1024)),
        (Profile::Aligned, 512, 2 * 1536),
        (Profile::Exact, 100, 1400),
    ] {
        let plan = attempt(&graph, Rules::new().with_profile(profile)).unwrap();
        let [a, b, c, d] = offsets(&graph, &plan, ["a", "b", "c", "d"]);
        assert_eq!(
            (b - a, d - c, a.min(c), plan.peak_bytes()),
            (first, first, profile.guard_bytes(), total),
            "{profile:?}"
        );
    }
}

#[test]
fn contradictory_collectives_are_refused_and_compatible_ones_are_not() {
    let with = |first: &str, second: &str| {
        let tensors = [
            t("a", 512),
            t("b", 512),
            t("c", 512),
            t("w", 512).role(Role::Weight),
        ];
        attempt(
            &graph(
                tensors,
                [
                    k("make", "", "a b c"),
                    k("one", first, "").collective(true),
                    k("two", second, "").collective(true),
                ],
            ),
            aligned(),
        )
    };
    assert_eq!(with("a b", "b c").unwrap().peak_bytes(), 1536);
    for (second, culprit) in [
        ("b a", "`a` cannot lie right after `b`"),
        ("a c", "`b` and `c`"),
        ("c c", "`two`"),
        ("c w", "`w` lies outside"),
    ] {
        let message = with("a b", second).unwrap_err().to_string();
        assert!(message.contains(culprit), "{message}");
    }
}

#[test]
fn bodies_share_one_area_and_leave_earlier_results_alone() {
    let branch = |scratch| {
        graph(
            [t("w", scratch), t("out", 512).role(Role::External)],
            [k("fill", "", "w"), k("use", "w", "out")],
        )
    };
    let kernels = [
        k("if1", "", "a").body("then", branch(0)),
        k("if2", "", "b")
            .body("then", branch(1024))
            .body("else", branch(512)),
        k("last", "a b", ""),
    ];
    let graph = graph([t("a", 512), t("b", 512)], kernels);
    let plan = attempt(&graph, aligned()).unwrap();
    assert_eq!(plan.peak_bytes(), 2048);
    let second = graph.order()[1];
    let mut broken = plan.placement().clone();
    let bodies = broken.body_area(second).unwrap().bodies().to_vec();
    broken.set_body_area(
        second,
        mem_reuse::BodyArea::new(offsets(&graph, &plan, ["a"])[0].min(1024), bodies),
    );
    assert!(
        verify_graph(&graph, &broken)
            .unwrap_err()
            .to_string()
            .contains("if2 (bodies)")
    );
}

#[test]
fn what_the_next_iteration_reads_is_not_handed_to_the_loop_body() {
    let body = graph(
        [t("k", 512).role(Role::External), t("t", 512)],
        [k("read", "k", ""), k("make", "", "t")],
    );
    let graph = graph(
        [t("k", 512)],
        [k("before", "", "k"), k("loop", "k", "").body("body", body)],
    );
    assert_eq!(peak(&graph, aligned()), 1024);
}

#[test]
fn parts_and_slices_are_aliased_only_where_the_profile_allows_and_it_pays() {
    let tensors = [
        t("a", 1024).may_lie_in("whole", 0),
        t("b", 1024).may_lie_in("whole", 1024),
        t("whole", 2048),
    ];
    let concat = graph(
        tensors,
        [k("p", "", "a"), k("q", "", "b"), k("cat", "a b", "whole")],
    );
    assert_eq!(peak(&concat, aligned()), 2048);
    assert_eq!(peak(&concat, aligned().with_concat_parts(false)), 4096);
    assert_eq!(
        peak(&concat, Rules::new()),
        2560 + 1536,
        "only the last part has spare bytes after it"
    );

    let tensors = [t("base", 4096), t("slice", 512).may_view("base", 512)];
    let sliced = |workspace| {
        graph(
            tensors.clone(),
            [
                k("p", "", "base"),
                k("cut", "base", "slice"),
                k("use", "slice", "").workspaces([workspace]),
            ],
        )
    };
    assert_eq!(peak(&sliced(0), aligned()), 4096);
    assert_eq!(
        peak(&sliced(4096), aligned()),
        4608,
        "a view would keep the base alive"
    );
}

#[test]
fn an_in_place_write_gives_way_to_a_part_that_saves_more() {
    let tensors = [
        t("early", 512),
        t("small", 512)
            .may_overwrite(["early"])
            .may_lie_in("whole", 0),
        t("large", 8192).may_lie_in("whole", 512),
        t("whole", 8704),
    ];
    let kernels = [
        k("start", "", "early"),
        k("busy", "", "").workspaces([8192]),
        k("add", "early", "small"),
        k("tile", "", "large"),
        k("cat", "small large", "whole"),
    ];
    assert_eq!(peak(&graph(tensors, kernels), aligned()), 8704 + 512);
}

#[test]
fn two_outputs_cannot_both_overwrite_one_tensor() {
    let tensors = [
        t("a", 512),
        t("b", 512).overwrites("a"),
        t("c", 512).overwrites("a"),
    ];
    let error = attempt(
        &graph(tensors, [k("p", "", "a"), k("q", "a", "b c")]),
        aligned(),
    )
    .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("give one of them bytes of its own"),
        "{error}"
    );
}

#[test]
fn each_reuse_has_its_reason_and_workspaces_are_summed() {
    let kernels = [
        k("first", "", "").workspaces([1024]),
        k("same_stream", "", "token").workspaces([1024]),
        k("by_data", "token", "").stream(1).workspaces([1024]),
        k("by_event", "", "")
            .stream(2)
            .after(["by_data"])
            .workspaces([1024, 0]),
    ];
    let graph = graph([t("token", 0)], kernels);
    let plan = attempt(&graph, aligned()).unwrap();
    let kinds: Vec<Vec<_>> = plan
        .reuse(&graph)
        .iter()
        .map(|list| list.iter().map(|reuse| (reuse.from, reuse.kind)).collect())
        .collect();
    assert_eq!(
        kinds,
        [
            vec![],
            vec![(0, ReuseKind::InStream)],
            vec![(1, ReuseKind::ByDependence)],
            vec![(2, ReuseKind::BetweenStreams)]
        ]
    );
    let totals = plan.totals(&graph);
    assert_eq!(
        (
            totals.workspace_bytes,
            totals.reused_workspace_bytes,
            totals.largest_workspaces
        ),
        (4096, 3072, vec![1024, 1024])
    );
}

/// `x` feeds `a`, which is `lifelong`; then `y` is made from `a`.
fn over_a_lifelong_tensor(kind: Lifelong, link: fn(TensorSpec) -> TensorSpec) -> Graph {
    let mut graph = GraphBuilder::new();
    graph.tensor(TensorSpec::sized("x", 512).role(Role::Input));
    graph.tensor(TensorSpec::sized("a", 512).lifelong(kind));
    graph.tensor(link(TensorSpec::sized("y", 512).role(Role::Output)));
    graph.kernel(KernelSpec::new("k0").inputs(["x"]).outputs(["a"]));
    graph.kernel(KernelSpec::new("k1").inputs(["a"]).outputs(["y"]));
    graph.build().unwrap()
}

#[test]
fn nothing_is_written_over_a_tensor_that_lasts_to_the_end() {
    let rules = Rules::new().with_profile(Profile::Aligned);
    for kind in [Lifelong::ToEnd, Lifelong::Always] {
        let forced = over_a_lifelong_tensor(kind, |y| y.overwrites("a"));
        let error = plan(&forced, rules, &Search::new())
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("writes `y` over `a`, which is kept to the end"),
            "{error}"
        );

        let permitted = over_a_lifelong_tensor(kind, |y| y.may_overwrite(["a"]));
        let [a, y] = ["a", "y"].map(|name| permitted.tensor_named(name).unwrap());
        let mut placement = plan(&permitted, rules, &Search::new())
            .unwrap()
            .placement()
            .clone();
        assert_eq!(placement.peak_bytes(), 1536);
        placement.set_tensor(y, placement.tensor(a).unwrap());
        let violation = verify_graph(&permitted, &placement).unwrap_err();
        assert!(
            matches!(violation, GraphViolation::KeptValueLost { .. }),
            "{violation}"
        );
    }
    let cleared = over_a_lifelong_tensor(Lifelong::FromStart, |y| y.overwrites("a"));
    assert_eq!(
        plan(&cleared, rules, &Search::new()).unwrap().peak_bytes(),
        1024
    );
}

/// With any step quadratic in the depth, this would take minutes.
#[test]
fn parts_nested_thirty_thousand_deep_share_one_buffer() {
    const DEPTH: u64 = 30_000;
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(t("x", 512).role(Role::Input));
    for level in 1..=DEPTH {
        let mut spec = t(&format!("t{level}"), 512 * level).role(Role::Output);
        if level < DEPTH {
            spec = spec.may_lie_in(format!("t{}", level + 1), 512);
        }
        let whole = graph.tensor(spec);
        graph.kernel(
            KernelSpec::new(format!("k{level}"))
                .inputs([last])
                .outputs([whole]),
        );
        last = whole;
    }
    let graph = graph.build().unwrap();
    let rules = Rules::new().with_profile(Profile::Aligned);
    let plain = plan(&graph, rules, &Search::new()).unwrap();
    assert_eq!(plain.peak_bytes(), 512 * (DEPTH + 1));

    let hurried = plan(
        &graph,
        rules,
        &Search::new().time_limit(std::time::Duration::ZERO),
    )
    .unwrap();
    assert!(hurried.peak_bytes() > plain.peak_bytes());
    assert!(hurried.lower_bound_bytes() <= plain.peak_bytes());
}
