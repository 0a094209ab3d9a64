//! Kernels that test a plan by running it.
//!
//! Each writes a pattern of its own, which depends on the position and the step, and checks that its inputs
//! still hold their producers' patterns. They are only copies and fills, so they run on any device.
//!
//! ```
//! use mem_sim::selfcheck::{Coverage, SelfCheck};
//! use kernel_graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
//! use mem_reuse::{Placement, Rules};
//! use device_abstraction::mock::MockDevice;
//! use mem_adapter::Arena;
//! use mem_executor::Executor;
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.tensor(TensorSpec::sized("x", 400).role(Role::Input));
//! let y = graph.tensor(TensorSpec::sized("y", 400).role(Role::Output));
//! graph.kernel(KernelSpec::new("transpose").inputs([x]).outputs([y]));
//! let graph = graph.build()?;
//! let mut wrong = Placement::new(&graph, Rules::new(), 512);
//! wrong.set_tensor(x, 0);
//! wrong.set_tensor(y, 0);
//!
//! let arena = Arena::builder().build(MockDevice::new(1 << 30).context())?;
//! let mut executor = Executor::builder().verify(false).build(&arena, graph, &wrong)?;
//! let outcome = SelfCheck::new(&mut executor, wrong.rules(), Coverage::Full)?.run(3)?;
//! let corruption = outcome.corruption.unwrap();
//! assert_eq!(corruption.tensor, "x");
//! assert_eq!(corruption.culprit.unwrap().kernel.unwrap(), "transpose");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checker;
mod pattern;
mod scope;

use std::collections::BTreeSet;
use std::fmt;

use device_abstraction::DeviceAddress;
use kernel_graph::{Graph, Role};
use mem_executor::{Executor, ExecutorError, Launch, LaunchResult};
use mem_reuse::{Placement, Profile, Rules};

use checker::Checker;
use scope::Scope;

/// How much of each tensor is checked. Weights that stay on the device lie where no plan reaches, and are always sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// Every byte.
    Full,
    /// Its ends, and a few of the places where another buffer starts. Every byte is still written, but the
    /// middle with one value, which costs the mock no memory.
    Sampled,
}

/// The write that destroyed a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// The kernel; `None` for the writing of a graph's input.
    pub kernel: Option<String>,
    /// The tensor or workspace that it was writing.
    pub buffer: String,
}

/// A value that was not there when it was needed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corruption {
    /// The tensor or workspace.
    pub tensor: String,
    /// The first wrong byte in it that was seen.
    pub offset: u64,
    /// That byte's address.
    pub address: DeviceAddress,
    /// The step.
    pub step: u64,
    /// The kernel that needed it; `None` if it was to last to the end of the step.
    pub reader: Option<String>,
    /// Whose pattern was there instead, if anyone's.
    pub culprit: Option<Culprit>,
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            tensor,
            offset,
            address,
            step,
            ..
        } = self;
        write!(
            f,
            "`{tensor}` was overwritten at byte {offset} ({address}) "
        )?;
        match &self.culprit {
            Some(Culprit {
                kernel: Some(kernel),
                buffer,
            }) => {
                write!(f, "by kernel `{kernel}` writing `{buffer}`")
            }
            Some(Culprit {
                kernel: None,
                buffer,
            }) => write!(f, "by the graph's input `{buffer}`"),
            None => write!(f, "with bytes that no kernel of the graph writes there"),
        }?;
        match &self.reader {
            Some(reader) => write!(
                f,
                ", while kernel `{reader}` still needed it in step {step}"
            ),
            None => write!(f, ", although it is kept to the end of step {step}"),
        }
    }
}

/// What a self-checking run saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The steps that ran.
    pub steps: u64,
    /// The kernels launched, those of bodies included.
    pub launches: u64,
    /// The bytes that were read back and compared.
    pub checked_bytes: u64,
    /// The earliest check that failed, if any did.
    pub corruption: Option<Corruption>,
}

/// Self-checking kernels for an executor. They use at most 129 MiB of pinned memory.
#[derive(Debug)]
pub struct SelfCheck<'a> {
    executor: &'a mut Executor,
    scope: Scope,
    checker: Checker,
}

impl<'a> SelfCheck<'a> {
    /// Binds the external tensors to memory of its own, and gives them and the weights their first values.
    /// `rules` are those of the executor's plan.
    pub fn new(
        executor: &'a mut Executor,
        rules: Rules,
        coverage: Coverage,
    ) -> Result<Self, ExecutorError> {
        let stream = executor.stream().clone();
        let mut checker = Checker::new(stream.context(), coverage)?;
        let mut scope = Scope::new(executor.addresses(), rules, None, &stream, &mut checker)?;
        checker.index();
        scope.fill_host(executor, &mut checker)?;
        scope
            .externals
            .iter()
            .try_for_each(|(&external, buffer)| executor.bind(external, buffer.clone()))?;
        scope.fill(executor.addresses(), Role::External, &stream, &mut checker)?;
        Ok(Self {
            executor,
            scope,
            checker,
        })
    }

    /// Runs `steps` steps, or fewer once a check is known to have failed, and waits for them.
    pub fn run(self, steps: u64) -> Result<Outcome, ExecutorError> {
        self.run_with(steps, |_| Ok(()))
    }

    /// As [`run`](Self::run), and calls `after` once each kernel of the main graph is queued.
    pub fn run_with(
        self,
        steps: u64,
        mut after: impl FnMut(&mut Launch<'_>) -> LaunchResult,
    ) -> Result<Outcome, ExecutorError> {
        let Self {
            executor,
            mut scope,
            mut checker,
        } = self;
        let stream = executor.stream().clone();
        while checker.outcome.steps < steps && checker.outcome.corruption.is_none() {
            checker.step = executor.steps();
            scope.fill(executor.addresses(), Role::Input, &stream, &mut checker)?;
            executor.step(|launch| {
                scope.launch(launch, &mut checker)?;
                after(launch)
            })?;
            scope.end(executor.addresses(), &stream, &mut checker)?;
            checker.outcome.steps += 1;
        }
        checker.drain()?;
        executor.synchronize()?;
        Ok(checker.outcome)
    }
}

/// What a graph takes from an arena when its dynamic tensors have their declared sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// The planned region.
    pub region_bytes: u64,
    /// The padded weights, those of bodies included.
    pub weight_bytes: u64,
    /// The dynamic tensors, if all were alive at once.
    pub dynamic_bytes: u64,
    /// What its moves take on the host, and so not from the arena.
    pub host_bytes: u64,
}

impl Needs {
    /// The needs of `graph` under `placement`.
    pub fn of(graph: &Graph, placement: &Placement) -> Self {
        let profile = placement.rules().profile();
        let weights = graph.tensors().filter(|(_, t)| t.role() == Role::Host);
        let moved = graph
            .kernels()
            .filter_map(|(_, kernel)| Some(kernel.moves()?.1));
        let on_host: BTreeSet<_> = weights.map(|(id, _)| id).chain(moved).collect();
        Self {
            host_bytes: (on_host.iter().map(|&id| graph[id].bytes())).fold(0, u64::saturating_add),
            region_bytes: placement.peak_bytes(),
            weight_bytes: padded_sum(graph, Role::Weight, profile),
            dynamic_bytes: padded_sum(graph, Role::Dynamic, Profile::Ascend),
        }
    }

    /// The size of an arena that surely holds them, with room for the pool's holes.
    pub fn arena_bytes(self) -> u64 {
        let parts = [
            self.region_bytes.max(1),
            self.weight_bytes,
            self.dynamic_bytes,
            self.dynamic_bytes,
        ];
        let rounded = parts.map(|bytes| Profile::Aligned.padded(bytes).unwrap_or(u64::MAX));
        rounded.into_iter().fold(0, u64::saturating_add)
    }
}

fn padded_sum(graph: &Graph, role: Role, profile: Profile) -> u64 {
    let roots = graph
        .tensors()
        .filter(|(_, tensor)| tensor.role() == role && tensor.base().is_none());
    let own = roots.map(|(_, tensor)| profile.padded(tensor.bytes()).unwrap_or(u64::MAX));
    let bodies = graph.kernels().flat_map(|(_, kernel)| kernel.bodies());
    own.chain(bodies.map(|body| padded_sum(body.graph(), role, profile)))
        .fold(0, u64::saturating_add)
}
