//! The copy store, the recorder and the executor. Each peer is MindSpore's way of doing the job, under a lock.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::hint::black_box;
use std::sync::Mutex;

use benches::{Ratios, measure};
use criterion::Criterion;
use npumem::adapter::Arena;
use npumem::copy_store::{CopyStore, Replica, Run};
use npumem::device::DeviceAddress;
use npumem::device::mock::MockDevice;
use npumem::graph::{Graph, GraphBuilder, KernelSpec, Role, TensorSpec};
use npumem::recorder::{Launch, Recorder, Region};
use npumem::reuse::{Rules, Search, plan};
use npumem::{Executor, LaunchResult};

const COUNT: usize = 1000;
const MAP: &str = "a locked map of sets";
const TEXT: &str = "text under a lock";

fn kernel_name(index: usize) -> String {
    format!(
        "Default/network-WithLossCell/backbone-ResNet/layer{}/Conv2D-op{index}",
        index % 4
    )
}

/// Calls `work` on each of `threads` threads, often enough that starting them does not count.
fn on_threads(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    threads: usize,
    work: impl Fn() + Sync,
) -> Option<f64> {
    if threads == 1 {
        return measure(criterion, group, name, COUNT as u64, work);
    }
    measure(
        criterion,
        &format!("{group} on {threads} threads"),
        name,
        (threads * 50 * COUNT) as u64,
        || {
            std::thread::scope(|scope| {
                (0..threads).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| work())))
            });
        },
    )
}

/// A weight's address to those of its copies.
#[derive(Default)]
struct MapOfSets(Mutex<HashMap<usize, BTreeSet<usize>>>);

impl MapOfSets {
    fn insert(&self, key: usize, value: usize) {
        self.0.lock().unwrap().entry(key).or_default().insert(value);
    }

    fn fetch(&self, key: usize) -> BTreeSet<usize> {
        self.0
            .lock()
            .unwrap()
            .get(&key)
            .cloned()
            .unwrap_or_default()
    }
}

fn store(criterion: &mut Criterion, ratios: &mut Ratios) {
    let store = CopyStore::new();
    let peer = MapOfSets::default();
    let groups: Vec<[Replica; 3]> = (0..COUNT)
        .map(|_| ["w", "a", "b"].map(|name| Replica::on_host(name, vec![])))
        .collect();
    let fill = |run| {
        for [weight, copies @ ..] in &groups {
            copies
                .iter()
                .for_each(|copy| store.insert_for(run, copy, weight).unwrap());
        }
    };
    let fill_peer = || (0..2 * COUNT).for_each(|copy| peer.insert(copy / 2, copy));

    let ours = measure(criterion, "store/insert", "ours", 2 * COUNT as u64, || {
        let run = Run::new();
        fill(run);
        store.clear_run(run);
    });
    let theirs = measure(criterion, "store/insert", MAP, 2 * COUNT as u64, || {
        fill_peer();
        peer.0.lock().unwrap().clear();
    });
    ratios.add("copy store, insert and clear", ours, MAP, theirs);

    fill(Run::new());
    fill_peer();
    for threads in [1, 2] {
        let ours = on_threads(criterion, "store/fetch", "ours", threads, || {
            groups
                .iter()
                .for_each(|[weight, ..]| _ = black_box(store.fetch(weight)));
        });
        let theirs = on_threads(criterion, "store/fetch", MAP, threads, || {
            (0..COUNT).for_each(|key| _ = black_box(peer.fetch(key)))
        });
        ratios.add(
            &format!("copy store, fetch, {threads} thread(s)"),
            ours,
            MAP,
            theirs,
        );
    }
}

/// The names seen so far, and the text. A repeated name starts both afresh.
#[derive(Default)]
struct TextLog(Mutex<(BTreeSet<String>, String)>);

impl TextLog {
    fn record(&self, name: &str, operands: [&[Region]; 3]) -> LaunchResult {
        let (names, text) = &mut *self.0.lock().unwrap();
        if names.contains(name) {
            names.clear();
            text.clear();
        }
        names.insert(name.into());
        writeln!(text, "{name}")?;
        for (heading, regions) in ["kernel_inputs", "kernel_workspaces", "kernel_outputs"]
            .iter()
            .zip(operands)
        {
            writeln!(text, "{heading} {}", regions.len())?;
            regions
                .iter()
                .try_for_each(|region| writeln!(text, "&{} #{}", region.address, region.size))?;
        }
        Ok(writeln!(text)?)
    }
}

fn recorder(criterion: &mut Criterion, ratios: &mut Ratios) {
    let recorder = Recorder::new();
    let peer = TextLog::default();
    let names: Vec<String> = (0..COUNT).map(kernel_name).collect();
    let regions = [Region::new(DeviceAddress::new(0x12c0_c001_3000), 1 << 20); 16];
    for (inputs, threads) in [(2, 1), (2, 2), (16, 1)] {
        let group = format!("recorder/{inputs} inputs");
        let operands = [&regions[..inputs], &regions[..1], &regions[..1]];
        let ours = on_threads(criterion, &group, "ours", threads, || {
            for name in &names {
                let [inputs, workspaces, outputs] = black_box(operands);
                recorder.record(
                    Launch::new(name)
                        .inputs(inputs)
                        .workspaces(workspaces)
                        .outputs(outputs),
                );
            }
        });
        let theirs = on_threads(criterion, &group, TEXT, threads, || {
            names
                .iter()
                .for_each(|name| peer.record(name, black_box(operands)).unwrap());
        });
        ratios.add(
            &format!("recorder, a launch with {inputs} inputs, {threads} thread(s)"),
            ours,
            TEXT,
            theirs,
        );
    }
}

/// A chain of layers with a weight and a workspace each, which changes stream every 50 kernels.
fn layers(streams: usize) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(TensorSpec::sized("x", 4096).role(Role::Input));
    for index in 0..COUNT {
        let weight = graph.tensor(TensorSpec::sized(format!("w{index}"), 4096).role(Role::Weight));
        let next = graph.tensor(TensorSpec::sized(format!("t{index}"), 4096));
        let kernel = KernelSpec::new(kernel_name(index))
            .stream((index / 50 % streams) as u32)
            .workspaces([512]);
        graph.kernel(kernel.inputs([last, weight]).outputs([next]));
        last = next;
    }
    graph.build().unwrap()
}

/// It has no peer, so only criterion's own time is shown.
fn executor(criterion: &mut Criterion) {
    for streams in [1, 4] {
        let graph = layers(streams);
        let group = format!("executor/{streams} streams");
        let plan = plan(&graph, Rules::new(), &Search::new().effort(0.01)).unwrap();
        let arena = Arena::builder()
            .build(MockDevice::new(1 << 30).context())
            .unwrap();
        let mut executor = Executor::new(&arena, graph, plan.placement()).unwrap();
        measure(criterion, &group, "ours", COUNT as u64, || {
            let launch = |launch: &mut npumem::Launch<'_>| {
                black_box(launch);
                Ok(())
            };
            executor.step(launch).unwrap();
        });
    }
}

fn main() {
    let mut criterion = benches::quick_criterion();
    let mut ratios = Ratios::default();
    store(&mut criterion, &mut ratios);
    recorder(&mut criterion, &mut ratios);
    executor(&mut criterion);
    criterion.final_summary();
    ratios.print();
}
