//! Tests of the executor, on the mock and on the stand-in CANN library.

mod copies;
#[cfg(feature = "dump")]
mod dump;
mod failures;
mod memory;
mod moves;
mod sizes;
mod streams;

use device_abstraction::mock::MockDevice;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};
use mem_adapter::Arena;
use mem_executor::{Executor, ExecutorBuilder, Launch, LaunchResult};
use mem_reuse::{Placement, Rules, Search, plan};

// Losing `Send` or `Sync` would break users without changing a signature.
const _: () = {
    const fn check<T: Send + Sync + 'static>() {}
    check::<(
        Executor,
        ExecutorBuilder,
        mem_executor::AddressTable,
        mem_executor::ExecutorError,
    )>();
};

/// A mock, and an arena on it.
struct Bench {
    mock: MockDevice,
    arena: Arena,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let mock = MockDevice::builder().seed(seed).build();
        Self {
            arena: Arena::builder()
                .size(64 << 20)
                .build(mock.context())
                .unwrap(),
            mock,
        }
    }

    fn lay(&self, builder: ExecutorBuilder, graph: &Graph, rules: Rules) -> Executor {
        builder
            .build(&self.arena, graph.clone(), &placed(graph, rules))
            .unwrap()
    }

    fn executor(&self, graph: &Graph) -> Executor {
        self.lay(Executor::builder(), graph, Rules::new())
    }

    /// Fills each output with one more than the sum of the first bytes of the inputs.
    fn add_one(&self, launch: &mut Launch<'_>) -> LaunchResult {
        if launch.is_view() {
            return Ok(());
        }
        let inputs = launch.inputs().to_vec();
        let written = [launch.workspaces(), launch.outputs()].concat();
        self.mock
            .launch(launch.stream(), launch.kernel().name(), move |memory| {
                let mut sum = 1u8;
                let mut first = [0];
                for input in &inputs {
                    memory.declare_read(input.address, input.size)?;
                    memory.read(input.address, &mut first)?;
                    sum = sum.wrapping_add(first[0]);
                }
                Ok(written
                    .iter()
                    .try_for_each(|region| memory.fill(region.address, region.size, sum))?)
            })?;
        Ok(())
    }

    fn step(&self, executor: &mut Executor) {
        executor.step(|launch| self.add_one(launch)).unwrap();
    }
}

fn placed(graph: &Graph, rules: Rules) -> Placement {
    plan(graph, rules, &Search::new().effort(0.001))
        .unwrap()
        .into_placement()
}

fn tensor(name: &str, bytes: u64, role: Role) -> TensorSpec {
    TensorSpec::sized(name, bytes).role(role)
}

/// A kernel is its stream, its inputs and its output, and is named `make OUTPUT`.
fn graph_of<const N: usize>(
    tensors: [TensorSpec; N],
    kernels: &[(u32, &[&str], &str)],
) -> (Graph, [TensorId; N]) {
    let mut graph = GraphBuilder::new();
    let ids = tensors.map(|tensor| graph.tensor(tensor));
    for &(stream, inputs, output) in kernels {
        let kernel = KernelSpec::new(format!("make {output}")).stream(stream);
        graph.kernel(kernel.inputs(inputs.iter().copied()).outputs([output]));
    }
    (graph.build().unwrap(), ids)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, mem_executor::ExecutorError>,
    expected: &str,
) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}
