//! Plans a chain of kernels on two streams, and tests the plan by running it on the mock device.

use mem_sim::kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_sim::mem_adapter::Arena;
use mem_sim::mem_adapter::device_abstraction::mock::MockDevice;
use mem_sim::mem_executor::Executor;
use mem_sim::mem_reuse::{Rules, Search, plan};
use mem_sim::selfcheck::{Coverage, SelfCheck};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(TensorSpec::sized("x", 1 << 20).role(Role::Input));
    for index in 0..10 {
        let next = graph.tensor(TensorSpec::sized(format!("t{index}"), 1 << 20));
        graph.kernel(
            KernelSpec::new(format!("k{index}"))
                .stream(index % 2)
                .inputs([last])
                .outputs([next]),
        );
        last = next;
    }
    let graph = graph.build()?;
    let rules = Rules::new();
    let mock = MockDevice::new(1 << 30);
    let plan = plan(&graph, rules, &Search::new())?;
    let mut executor = Executor::new(
        &Arena::builder().build(mock.context())?,
        graph,
        plan.placement(),
    )?;
    let outcome = SelfCheck::new(&mut executor, rules, Coverage::Full)?.run(3)?;
    mock.check()?;
    println!(
        "on the mock device, in {} planned bytes: {outcome:#?}",
        plan.peak_bytes()
    );
    Ok(())
}
