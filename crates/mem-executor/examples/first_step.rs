//! Plans a graph of one kernel, and runs it on the mock device.

use mem_executor::Executor;
use mem_executor::device_abstraction::mock::MockDevice;
use mem_executor::kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use mem_executor::mem_adapter::Arena;
use mem_executor::mem_reuse::{Rules, Search, plan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::sized("x", 5).role(Role::Input));
    let y = graph.tensor(TensorSpec::sized("y", 5).role(Role::Output));
    graph.kernel(KernelSpec::new("copy").inputs([x]).outputs([y]));
    let graph = graph.build()?;
    let plan = plan(&graph, Rules::new(), &Search::new())?;

    let mock = MockDevice::new(32 << 30);
    let arena = Arena::builder().build(mock.context())?;
    let mut executor = Executor::new(&arena, graph, plan.placement())?;
    executor.write(x, b"hello")?;
    executor.step(|launch| {
        let table = launch.addresses();
        Ok(launch.stream().copy(&table.buffer(x)?, &table.buffer(y)?)?)
    })?;
    println!(
        "on the mock, y is {}",
        String::from_utf8(executor.read(y)?)?
    );
    Ok(())
}
