//! A very small framework: a two-layer perceptron, its gradients and gradient descent, in `f32`.
//!
//! The backward pass uses two streams, products need a workspace, and the optimiser works in place. The
//! second layer's weight is decayed on another device, through a copy that the executor keeps fresh.

use npumem::adapter::Arena;
use npumem::copy_store::Replica;
use npumem::device::mock::{Kernel, KernelMemory, KernelResult, MockDevice};
use npumem::graph::{DType, Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};
use npumem::recompute::{Random, recompute};
use npumem::recorder::Region;
use npumem::reuse::{Fit, Rules, Search, plan};
use npumem::{Executor, ExecutorBuilder, Launch, LaunchResult};

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

const BATCH: u64 = 8;
const FEATURES: u64 = 4;
const HIDDEN: u64 = 8;
const RATE: f32 = 0.1;
const DECAY: f32 = 0.999;

fn matrix(name: &str, rows: u64, columns: u64) -> TensorSpec {
    TensorSpec::shaped(name, DType::Float32, [rows, columns])
}

/// The network's depth, and the memory that it has to train in.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Setup {
    /// How many times `tanh` follows the hidden layer.
    pub(crate) tanh_layers: usize,
    /// Kernels run again as needed to fit this many bytes.
    pub(crate) capacity: Option<u64>,
}

fn training_graph(tanh_layers: usize) -> Result<Graph, Failure> {
    let mut graph = GraphBuilder::new();
    graph.tensor(matrix("x", BATCH, FEATURES).role(Role::Input));
    graph.tensor(matrix("target", BATCH, 1).role(Role::Input));
    graph.tensor(matrix("w1", FEATURES, HIDDEN).role(Role::Weight));
    graph.tensor(matrix("w2", HIDDEN, 1).role(Role::Weight));
    let scratch = [4 * BATCH * HIDDEN];
    let mut add = |name: &str, op: &str, stream, inputs: &[&str], output, after: &[&str]| {
        let output = graph.tensor(output);
        let kernel = KernelSpec::new(name)
            .op(op)
            .stream(stream)
            .after(after.iter().copied());
        let workspaces = scratch.into_iter().filter(|_| op.starts_with("MatMul"));
        graph.kernel(
            kernel
                .inputs(inputs.iter().copied())
                .outputs([output])
                .workspaces(workspaces),
        );
    };
    add(
        "layer1",
        "MatMul",
        0,
        &["x", "w1"],
        matrix("z", BATCH, HIDDEN),
        &[],
    );
    add(
        "relu",
        "Relu",
        0,
        &["z"],
        matrix("h", BATCH, HIDDEN).may_overwrite(["z"]),
        &[],
    );
    let hidden = |layer: usize| format!("h{}", "'".repeat(layer));
    let gradient = |layer: usize| format!("d{}", hidden(layer));
    for layer in 1..=tanh_layers {
        let output = matrix(&hidden(layer), BATCH, HIDDEN);
        add(
            &format!("tanh{layer}"),
            "Tanh",
            0,
            &[&hidden(layer - 1)],
            output,
            &[],
        );
    }
    let top = hidden(tanh_layers);
    add(
        "layer2",
        "MatMul",
        0,
        &[&top, "w2"],
        matrix("y", BATCH, 1),
        &[],
    );
    add(
        "residual",
        "Sub",
        0,
        &["y", "target"],
        matrix("dy", BATCH, 1).may_overwrite(["y"]),
        &[],
    );
    add(
        "loss",
        "MeanSquare",
        1,
        &["dy"],
        matrix("loss", 1, 1).role(Role::Output),
        &[],
    );
    add(
        "grad_w2",
        "MatMulTransposeA",
        1,
        &[&top, "dy"],
        matrix("dw2", HIDDEN, 1),
        &[],
    );
    add(
        "grad_h",
        "MatMulTransposeB",
        0,
        &["dy", "w2"],
        matrix(&gradient(tanh_layers), BATCH, HIDDEN),
        &[],
    );
    for layer in (1..=tanh_layers).rev() {
        let inputs = [gradient(layer), hidden(layer)];
        let inputs = [&*inputs[0], &*inputs[1]];
        let output = matrix(&gradient(layer - 1), BATCH, HIDDEN);
        add(
            &format!("grad_tanh{layer}"),
            "TanhGrad",
            0,
            &inputs,
            output,
            &[],
        );
    }
    add(
        "grad_z",
        "ReluGrad",
        0,
        &["dh", "h"],
        matrix("dz", BATCH, HIDDEN).may_overwrite(["dh"]),
        &[],
    );
    add(
        "grad_w1",
        "MatMulTransposeA",
        0,
        &["x", "dz"],
        matrix("dw1", FEATURES, HIDDEN),
        &[],
    );
    add(
        "update_w1",
        "Sgd",
        0,
        &["w1", "dw1"],
        matrix("new_w1", FEATURES, HIDDEN).overwrites("w1"),
        &[],
    );
    // Without this wait the planner refuses the graph: `grad_h` may still be reading the old weight.
    add(
        "update_w2",
        "Sgd",
        1,
        &["w2", "dw2"],
        matrix("new_w2", HIDDEN, 1).overwrites("w2"),
        &["grad_h"],
    );
    Ok(graph.build()?)
}

fn decay_graph() -> Result<Graph, Failure> {
    let mut graph = GraphBuilder::new();
    let weight = graph.tensor(matrix("w2", HIDDEN, 1).role(Role::Weight));
    let decayed = graph.tensor(matrix("new_w2", HIDDEN, 1).overwrites(weight));
    graph.kernel(
        KernelSpec::new("decay_w2")
            .op("Decay")
            .inputs([weight])
            .outputs([decayed]),
    );
    Ok(graph.build()?)
}

/// The launch callback: queues the kernel's arithmetic on the mock. A real framework calls its driver here.
pub(crate) fn launch_on(mock: &MockDevice, launch: &mut Launch<'_>) -> LaunchResult {
    launch_then(mock, launch, |_| Ok(()))
}

/// As [`launch_on`], with `epilogue` as the last thing that the kernel does.
pub(crate) fn launch_then(
    mock: &MockDevice,
    launch: &mut Launch<'_>,
    epilogue: impl Fn(&mut KernelMemory<'_>) -> KernelResult + Send + 'static,
) -> LaunchResult {
    let kernel = launch.kernel();
    let graph = launch.addresses().graph();
    let columns = graph[kernel.outputs()[0]]
        .shape()
        .map_or(1, |shape| shape[1] as usize);
    let op = kernel.op().to_owned();
    let inputs = launch.inputs().to_vec();
    let output = launch.outputs()[0];
    let workspace = launch.workspaces().first().copied();
    mock.launch(launch.stream(), as_mock_kernel(launch), move |memory| {
        compute(memory, &op, &inputs, workspace, output, columns).and_then(|()| epilogue(memory))
    })?;
    Ok(())
}

/// A kernel that the device is to dump runs as the task that was loaded, and with the dump flag.
fn as_mock_kernel(launch: &Launch<'_>) -> Kernel {
    let kernel = Kernel::new(launch.kernel().name());
    #[cfg(feature = "dump")]
    if let Some(task) = launch.dump_task() {
        return kernel.task(task).dump(launch.needs_dump_flag());
    }
    kernel
}

fn compute(
    memory: &mut KernelMemory<'_>,
    op: &str,
    inputs: &[Region],
    workspace: Option<Region>,
    output: Region,
    columns: usize,
) -> KernelResult {
    let mut load = |region: &Region| memory.read_f32(region.address, region.size as usize / 4);
    let a = load(&inputs[0])?;
    let b = load(&inputs[inputs.len() - 1])?;
    let each = |f: fn(f32, f32) -> f32| {
        a.iter()
            .zip(&b)
            .map(|(&a, &b)| f(a, b))
            .collect::<Vec<f32>>()
    };
    let result = match (op, workspace) {
        ("Relu", _) => each(|z, _| if z < 0.0 { 0.0 } else { z }),
        ("ReluGrad", _) => each(|dh, h| if h > 0.0 { dh } else { 0.0 }),
        ("Tanh", _) => each(|h, _| h.tanh()),
        ("TanhGrad", _) => each(|dh, h| dh * (1.0 - h * h)),
        ("Sub", _) => each(|a, b| a - b),
        ("Sgd", _) => each(|weight, gradient| weight - RATE * gradient / BATCH as f32),
        ("Decay", _) => each(|weight, _| weight * DECAY),
        ("MeanSquare", _) => vec![a.iter().map(|a| a * a).sum::<f32>() / a.len() as f32],
        ("MatMul" | "MatMulTransposeA" | "MatMulTransposeB", Some(workspace)) => {
            let rows = output.size as usize / 4 / columns;
            let a = if op == "MatMulTransposeA" {
                transpose(&a, rows)
            } else {
                a
            };
            // The right operand is packed by columns in the workspace.
            let packed = if op == "MatMulTransposeB" {
                b
            } else {
                transpose(&b, columns)
            };
            memory.write_f32(workspace.address, &packed)?;
            let packed = memory.read_f32(workspace.address, packed.len())?;
            let depth = a.len() / rows;
            let dot = |row: &[f32], column: &[f32]| {
                row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>()
            };
            a.chunks(depth)
                .flat_map(|row| packed.chunks(depth).map(move |column| dot(row, column)))
                .collect()
        }
        _ => return Err(format!("there is no kernel for {op}").into()),
    };
    Ok(memory.write_f32(output.address, &result)?)
}

fn transpose(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns)
        .flat_map(|column| values.iter().copied().skip(column).step_by(columns))
        .collect()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn named(executor: &Executor, name: &str) -> Result<TensorId, Failure> {
    Ok(executor
        .graph()
        .tensor_named(name)
        .ok_or_else(|| format!("there is no tensor `{name}`"))?)
}

/// The network on its two devices.
pub(crate) struct Trainer {
    pub(crate) executor: Executor,
    decay: Executor,
    pub(crate) mocks: [MockDevice; 2],
    w2_on_host: Replica,
    data: fastrand::Rng,
}

impl Trainer {
    /// `seed` chooses how the mock interleaves streams, and nothing else.
    pub(crate) fn new(rules: Rules, seed: u64, settings: ExecutorBuilder) -> Result<Self, Failure> {
        Self::with(Setup::default(), rules, seed, settings)
    }

    pub(crate) fn with(
        setup: Setup,
        rules: Rules,
        seed: u64,
        settings: ExecutorBuilder,
    ) -> Result<Self, Failure> {
        let mocks = [0, 1].map(|index| {
            MockDevice::builder()
                .index(index)
                .seed(seed)
                .poison(0xFF)
                .build()
        });
        let lay = |builder: ExecutorBuilder,
                   mock: &MockDevice,
                   graph: Graph,
                   capacity: Option<u64>|
         -> Result<Executor, Failure> {
            let search = Search::new().effort(0.05);
            let (graph, plan) = if let Some(bytes) = capacity {
                let found = recompute(&graph, rules, Random::Once, &search.capacity(bytes))?;
                if found.fit() != Fit::Fits {
                    return Err(format!("no schedule was found for {bytes} bytes").into());
                }
                found.into_graph_and_plan()
            } else {
                let plan = plan(&graph, rules, &search)?;
                (graph, plan)
            };
            Ok(builder.build(
                &Arena::builder().size(1 << 20).build(mock.context())?,
                graph,
                plan.placement(),
            )?)
        };
        let mut executor = lay(
            settings,
            &mocks[0],
            training_graph(setup.tanh_layers)?,
            setup.capacity,
        )?;
        let store = executor.copy_store().clone();
        let beside = Executor::builder()
            .copy_store(&store)
            .recorder(executor.recorder());
        let mut decay = lay(beside, &mocks[1], decay_graph()?, None)?;

        let w2 = executor.replica(named(&executor, "w2")?)?;
        let w2_on_host = Replica::on_host("w2 on the host", vec![0; w2.len() as usize]);
        store.insert(&decay.replica(named(&decay, "w2")?)?, &w2)?;
        store.insert(&w2_on_host, &w2)?;

        let mut data = fastrand::Rng::with_seed(1);
        for (name, count) in [("w1", FEATURES * HIDDEN), ("w2", HIDDEN)] {
            let values: Vec<f32> = (0..count).map(|_| data.f32() - 0.5).collect();
            executor.write(named(&executor, name)?, &bytes(&values))?;
        }
        Ok(Self {
            executor,
            decay,
            mocks,
            w2_on_host,
            data,
        })
    }

    /// Trains on one batch, and returns its loss.
    pub(crate) fn step(&mut self) -> Result<f32, Failure> {
        self.step_with(launch_on)
    }

    /// As [`Self::step`], with another way of launching the training graph's kernels.
    pub(crate) fn step_with(
        &mut self,
        mut launcher: impl FnMut(&MockDevice, &mut Launch<'_>) -> LaunchResult,
    ) -> Result<f32, Failure> {
        let x: Vec<f32> = (0..BATCH * FEATURES)
            .map(|_| 2.0 * self.data.f32() - 1.0)
            .collect();
        let target: Vec<f32> = x
            .chunks(FEATURES as usize)
            .map(|x| (x[0] - x[1]).abs() + 0.5 * x[2])
            .collect();
        let executor = &mut self.executor;
        executor.write(named(executor, "x")?, &bytes(&x))?;
        executor.write(named(executor, "target")?, &bytes(&target))?;
        executor.step(|launch| launcher(&self.mocks[0], launch))?;
        self.decay
            .step(|launch| launch_on(&self.mocks[1], launch))?;
        Ok(f32::from_le_bytes(
            executor.read(named(executor, "loss")?)?[..].try_into()?,
        ))
    }

    /// The bytes of both weights, once the copies are seen to agree and the mocks to have found no bug.
    pub(crate) fn finish(mut self) -> Result<Vec<u8>, Failure> {
        let [w1, w2] = ["w1", "w2"]
            .map(|name| Ok::<_, Failure>(self.executor.read(named(&self.executor, name)?)?));
        let w1 = w1?;
        let w2 = w2?;
        if w2 != self.w2_on_host.to_vec()? || w2 != self.decay.read(named(&self.decay, "w2")?)? {
            return Err("the copies of `w2` differ".into());
        }
        self.mocks.iter().try_for_each(MockDevice::check)?;
        Ok([w1, w2].concat())
    }
}
