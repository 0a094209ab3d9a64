//! A chain of kernels on the mock, which takes turns with two buffers as a planned graph does.

use datadump::*;
use device_abstraction::mock::{Kernel, MockDevice};
use device_abstraction::{DebugTarget, DeviceBuffer, OverflowMode, Stream, TaskId};
use kernel_graph::{DType, Graph, GraphBuilder, KernelId, KernelSpec, Role, TensorSpec};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::files::bytes_of;

pub(crate) const NAMES: [&str; 3] = ["Default/Add-op0", "Default/ReLU-op1", "Default/Conv2D-op2"];

/// A valid configuration, with `settings` put into its common section.
pub(crate) fn config_json(route: Route, settings: Value) -> Value {
    let mut json = json!({"common_dump_settings": {
        "dump_mode": 0, "path": "/d", "net_name": "Net", "iteration": "all", "input_output": 0,
        "kernels": [], "support_device": [0],
    }});
    json["common_dump_settings"]
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    if route == Route::Host {
        json["e2e_dump_settings"] = json!({"enable": true});
    }
    json
}

pub(crate) fn config(route: Route, settings: Value) -> DumpConfig {
    DumpConfig::from_json(&config_json(route, settings).to_string()).unwrap()
}

/// Each kernel's type is the part of its name between the last `/` and the last `-`.
pub(crate) fn chain(names: &[&str], len: u64) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(TensorSpec::shaped("t0", DType::Float32, [len]).role(Role::Input));
    for (index, name) in (1..).zip(names) {
        let next = graph.tensor(TensorSpec::shaped(
            format!("t{index}"),
            DType::Float32,
            [len],
        ));
        let op = name
            .rsplit('/')
            .next()
            .unwrap()
            .rsplit_once('-')
            .map_or("", |(op, _)| op);
        graph.kernel(KernelSpec::new(*name).op(op).inputs([last]).outputs([next]));
        last = next;
    }
    graph.build().unwrap()
}

/// Kernel `k` of step `s` reads `s + k` in every element, and adds one.
pub(crate) struct Rig {
    pub(crate) mock: MockDevice,
    pub(crate) graph: Graph,
    pub(crate) stream: Stream,
    pub(crate) folder: TempDir,
    pub(crate) counter: DeviceBuffer,
    /// The step and kernel whose element 1 overflows.
    pub(crate) fault: Option<(u64, usize)>,
    buffers: [DeviceBuffer; 2],
    tasks: Vec<(TaskId, DeviceBuffer)>,
}

impl Rig {
    pub(crate) fn new(names: &[&str], len: u64) -> Self {
        let mock = MockDevice::builder().seed(len).build();
        mock.set_hook(SimulatedDump::default());
        let context = mock.context();
        // Not the first stream, so that a stream id that is left out shows.
        let _first = context.create_stream().unwrap();
        let stream = context.create_stream().unwrap();
        let buffers = [0, 1].map(|_| context.alloc(4 * len).unwrap());
        let task = |index: usize| {
            let args = context.alloc(16).unwrap();
            args.write(
                0,
                &[index, index + 1]
                    .map(|at| buffers[at % 2].address().get().to_le_bytes())
                    .concat(),
            )
            .unwrap();
            (mock.add_task(&stream, None).unwrap(), args)
        };
        let tasks = (0..names.len()).map(task).collect();
        let counter = context.alloc(8).unwrap();
        Self {
            graph: chain(names, len),
            stream,
            folder: tempfile::tempdir().unwrap(),
            counter,
            fault: None,
            buffers,
            tasks,
            mock,
        }
    }

    pub(crate) fn select(&self, config: DumpConfig) -> Selection {
        Selection::new(
            &config.with_path(self.folder.path()),
            &self.graph,
            self.mock.context(),
        )
    }

    pub(crate) fn runtime_info(&self) -> Vec<(String, RuntimeInfo)> {
        let kernels = (40..).zip(self.graph.kernels()).zip(&self.tasks);
        kernels
            .map(|((id, (_, kernel)), (task, args))| {
                (
                    unique_name(kernel.name(), id),
                    RuntimeInfo::new(*task, args.clone()),
                )
            })
            .collect()
    }

    /// A dumper that has everything but is not loaded.
    pub(crate) fn data_dumper(&self, settings: Value) -> DataDumper {
        let target = DebugTarget::Model(self.mock.create_model());
        let mut dumper = DataDumper::new(self.select(config(Route::Device, settings)), move || {
            target.clone()
        })
        .unwrap();
        dumper.set_runtime_info(self.runtime_info()).unwrap();
        dumper.set_step_counters(StepCounters::step(&self.counter).unwrap());
        dumper
    }

    fn start(&self, step: u64) {
        let at = self.buffers[0].address();
        let counter = self.counter.address();
        let len = self.buffers[0].len() / 4;
        let feed = bytes_of(&vec![step as f32; len as usize]);
        self.mock
            .launch(&self.stream, "feed", move |memory| {
                memory.write(counter, &step.to_le_bytes())?;
                Ok(memory.write(at, &feed)?)
            })
            .unwrap();
    }

    fn operands(&self, id: KernelId) -> [&[DeviceBuffer]; 2] {
        [0, 1].map(|side| std::slice::from_ref(&self.buffers[(id.index() + side) % 2]))
    }

    fn launch(&self, id: KernelId, step: u64, dump: bool) {
        let [from, to] = self.operands(id).map(|buffers| buffers[0].address());
        let len = self.buffers[0].len() as usize / 4;
        let faulty = self.fault == Some((step, id.index()));
        let kernel = Kernel::new(self.graph[id].name())
            .task(self.tasks[id.index()].0)
            .dump(dump);
        self.mock
            .launch(&self.stream, kernel, move |memory| {
                let mut values: Vec<_> = memory
                    .read_f32(from, len)?
                    .iter()
                    .map(|value| value + 1.0)
                    .collect();
                if faulty {
                    values[1] = f32::INFINITY;
                    memory.raise_overflow(OverflowMode::AiCore);
                }
                Ok(memory.write_f32(to, &values)?)
            })
            .unwrap();
    }

    pub(crate) fn run_on_device(&self, dumper: &DataDumper, steps: u64) {
        for step in 0..steps {
            self.start(step);
            self.graph
                .order()
                .iter()
                .for_each(|&id| self.launch(id, step, dumper.needs_dump_flag(id)));
        }
        self.stream.synchronize().unwrap();
        self.mock.check().unwrap();
    }

    pub(crate) fn run_on_host(&self, config: DumpConfig, steps: u64) -> Result<DumpReport> {
        self.run_selection(self.select(config), steps)
    }

    pub(crate) fn run_selection(&self, selection: Selection, steps: u64) -> Result<DumpReport> {
        let mut dumper = HostDumper::new(selection);
        for step in 0..steps {
            self.start(step);
            dumper.begin_step(step);
            for &id in self.graph.order() {
                let [inputs, outputs] = self.operands(id);
                dumper.before_launch(id, &self.stream, inputs)?;
                self.launch(id, step, false);
                dumper.after_launch(id, &self.stream, outputs)?;
            }
        }
        let report = dumper.flush();
        self.stream.synchronize().unwrap();
        self.mock.check().unwrap();
        report
    }
}
