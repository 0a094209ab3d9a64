//! Every kind of broken graph is refused with its culprit named.

use kernel_graph::{DType, Graph, GraphBuilder, GraphError, KernelSpec, Role, TensorSpec};

fn t(name: &str) -> TensorSpec {
    TensorSpec::sized(name, 64)
}

fn k(name: &str, inputs: &[&str], outputs: &[&str]) -> KernelSpec {
    KernelSpec::new(name)
        .inputs(inputs.iter().copied())
        .outputs(outputs.iter().copied())
}

fn build(tensors: Vec<TensorSpec>, kernels: Vec<KernelSpec>) -> Result<Graph, GraphError> {
    let mut graph = GraphBuilder::new();
    for tensor in tensors {
        graph.tensor(tensor);
    }
    for kernel in kernels {
        graph.kernel(kernel);
    }
    graph.build()
}

#[test]
fn faults_name_their_culprit() {
    let make_a = || k("p", &[], &["a"]);
    let cases = [
        (vec![t("a"), t("a")], vec![], "two tensors are named `a`"),
        (
            vec![],
            vec![k("p", &[], &[]), k("p", &[], &[])],
            "two kernels are named `p`",
        ),
        (
            vec![],
            vec![k("p", &["ghost"], &[])],
            "kernel `p` refers to the tensor `ghost`",
        ),
        (
            vec![],
            vec![k("p", &[], &[]).after(["ghost"])],
            "refers to the kernel `ghost`",
        ),
        (
            vec![t("a")],
            vec![make_a(), k("q", &[], &["a"])],
            "`a` is produced by both `p` and `q`",
        ),
        (
            vec![t("a")],
            vec![k("p", &["a"], &[])],
            "no kernel produces tensor `a`",
        ),
        (
            vec![t("a")],
            vec![k("q", &["a"], &[]), make_a()],
            "`q` reads `a` before `p` writes it",
        ),
        (
            vec![t("a"), t("b")],
            vec![k("p", &["b"], &["a"]), k("q", &["a"], &["b"])],
            "`p` waits for `q` waits for `p`",
        ),
        (
            vec![],
            vec![k("p", &[], &[]).after(["q"]), k("q", &[], &[])],
            "`p` waits for `q` waits for `p`",
        ),
        (
            vec![t("a"), t("v").view_of("a", 1)],
            vec![make_a()],
            "`v` (64 bytes at offset 1) reaches past",
        ),
        (
            vec![t("a"), t("v").view_of("a", u64::MAX)],
            vec![make_a()],
            "reaches past",
        ),
        (
            vec![t("u").view_of("v", 0), t("v").view_of("u", 0)],
            vec![],
            "`u` aliases itself",
        ),
        (
            vec![t("a"), t("v").view_of("a", 0)],
            vec![make_a(), k("q", &[], &["v"])],
            "add that to the inputs of `q`",
        ),
        (
            vec![t("a"), t("b").may_overwrite(["a"])],
            vec![make_a(), k("q", &[], &["b"])],
            "`a` is not one",
        ),
        (
            vec![t("a").role(Role::Input)],
            vec![make_a()],
            "`a` is a graph input",
        ),
        (
            vec![t("a").role(Role::Folded)],
            vec![k("p", &["a"], &[])],
            "`a` is folded away",
        ),
        (
            vec![t("a")],
            vec![make_a(), k("q", &[], &[]).updates(["a"])],
            "add it to its inputs",
        ),
        (
            vec![TensorSpec::shaped("a", DType::Float32, [1 << 31, 1 << 31])],
            vec![],
            "`a` has 2^64 bytes",
        ),
    ];
    for (tensors, kernels, expected) in cases {
        let message = build(tensors, kernels).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_stream_may_be_listed_before_the_one_it_waits_for() {
    let graph = build(
        vec![t("a")],
        vec![k("q", &["a"], &[]).stream(1), k("p", &[], &["a"])],
    )
    .unwrap();
    let names: Vec<&str> = graph.order().iter().map(|&id| graph[id].name()).collect();
    assert_eq!(names, ["p", "q"]);
}

#[test]
fn a_long_chain_of_views_adds_up_offsets_and_waits_for_the_base() {
    let n = 100_000;
    let mut tensors: Vec<_> = (1..n)
        .rev()
        .map(|i| TensorSpec::sized(format!("v{i}"), n - i).view_of(format!("v{}", i - 1), 1))
        .collect();
    tensors.push(TensorSpec::sized("v0", n));
    let graph = build(
        tensors,
        vec![k("p", &[], &["v0"]), k("q", &["v99999"], &[]).stream(1)],
    )
    .unwrap();
    let last = graph.tensor_named("v99999").unwrap();
    assert_eq!(graph.root(last), (graph.tensor_named("v0").unwrap(), n - 1));
    assert_eq!(
        graph[graph.kernel_named("q").unwrap()].waits(),
        [graph.kernel_named("p").unwrap()]
    );
}

#[test]
fn narrow_types_are_packed() {
    assert_eq!(DType::Int4.bytes_for(&[3, 3]), Some(5));
    assert_eq!(DType::Float32.bytes_for(&[]), Some(4));
    assert_eq!(
        DType::Float32.bytes_for(&[u64::MAX, u64::MAX, u64::MAX, 0]),
        Some(0)
    );
}
