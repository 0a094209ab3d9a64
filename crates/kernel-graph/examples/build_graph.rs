//! Describes a graph on two streams and lists what each kernel waits for.

use kernel_graph::{DType, GraphBuilder, GraphError, KernelSpec, Role, TensorSpec};

fn main() -> Result<(), GraphError> {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::shaped("x", DType::Float16, [8, 64]).role(Role::Input));
    let a = graph.tensor(TensorSpec::sized("a", 1024));
    let v = graph.tensor(TensorSpec::sized("v", 512).view_of(a, 512));
    let y = graph.tensor(TensorSpec::sized("y", 512).role(Role::Output));
    graph.kernel(
        KernelSpec::new("matmul")
            .inputs([x])
            .outputs([a])
            .workspaces([2048]),
    );
    graph.kernel(
        KernelSpec::new("softmax")
            .stream(1)
            .inputs([v])
            .outputs([y]),
    );
    let graph = graph.build()?;

    for &id in graph.order() {
        let waits: Vec<&str> = graph[id]
            .waits()
            .iter()
            .map(|&earlier| graph[earlier].name())
            .collect();
        println!(
            "{} on stream {} waits for {waits:?}",
            graph[id].name(),
            graph[id].stream()
        );
    }
    Ok(())
}
