//! Fits the forward and backward pass of a chain of layers into half its memory.

use mem_recompute::kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_recompute::mem_reuse::{Profile, Rules, Search};
use mem_recompute::{Random, recompute};

const LAYERS: usize = 9;
const MIB: u64 = 1 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = GraphBuilder::new();
    let mut saved = vec![graph.tensor(TensorSpec::sized("x", MIB).role(Role::Input))];
    for layer in 0..LAYERS {
        let output = graph.tensor(TensorSpec::sized(format!("a{layer}"), MIB));
        let kernel = KernelSpec::new(format!("f{layer}")).seconds(0.001);
        graph.kernel(kernel.inputs([saved[layer]]).outputs([output]));
        saved.push(output);
    }
    let mut gradient = saved[LAYERS];
    for layer in (0..LAYERS).rev() {
        let output = graph.tensor(TensorSpec::sized(format!("g{layer}"), MIB));
        let kernel = KernelSpec::new(format!("b{layer}")).seconds(0.002);
        graph.kernel(kernel.inputs([gradient, saved[layer]]).outputs([output]));
        gradient = output;
    }
    let graph = graph.build()?;

    let rules = Rules::new().with_profile(Profile::Aligned);
    let found = recompute(
        &graph,
        rules,
        Random::Once,
        &Search::new().capacity(6 * MIB),
    )?;
    let runs = found.schedule().runs();
    let names: Vec<&str> = runs.map(|id| graph[id].name()).collect();
    println!(
        "{:?} for {:.1}% more time: {}",
        found.fit(),
        found.extra_percent(),
        names.join(" ")
    );
    Ok(())
}
