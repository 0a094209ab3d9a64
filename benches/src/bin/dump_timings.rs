//! npumem's side of `figures/dump.py`. Each command prints its least CPU times, in seconds, as JSON.
//!
//! ```text
//! statistics TYPE FILE                              the figures of raw values, and a plain read of them
//! layout TYPE FORMAT HOST_SHAPE DEVICE_SHAPE FILE   converts the file in place; shapes are like 2x3
//! unselected KERNELS                                a step without a dump, and one that each route leaves out
//! ```

use std::error::Error;
use std::fs;
use std::hint::black_box;

use npumem::Executor;
use npumem::adapter::Arena;
use npumem::device::DebugTarget;
use npumem::device::mock::MockDevice;
use npumem::dump::{
    DataType, DumpConfig, Format, HostOrder, Layout, Route, Selection, Statistics, TensorDesc,
};
use npumem::graph::{GraphBuilder, KernelSpec, Role, TensorSpec};
use npumem::reuse::{Rules, Search, plan};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const REPEATS: usize = 7;
const UNSELECTED: &str = r#"{"common_dump_settings": {"dump_mode": 0, "path": "unused", "net_name": "Net",
    "iteration": "1000000000", "input_output": 0, "support_device": [0]}}"#;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["statistics", name, file] => statistics(data_type(name)?, &fs::read(file)?)?,
        ["layout", name, format, host, device, file] => {
            let format = Format::from_name(format).ok_or("unknown format")?;
            layout(
                &TensorDesc::new(data_type(name)?, &shape(host)?)
                    .on_device(format, &shape(device)?),
                file,
            )?
        }
        ["unselected", kernels] => unselected(kernels.parse()?)?,
        _ => return Err("usage: dump_timings statistics|layout|unselected ...".into()),
    };
    println!("{result}");
    Ok(())
}

fn data_type(name: &str) -> Result<DataType> {
    Ok(DataType::from_name(name).ok_or("unknown type")?)
}

fn shape(text: &str) -> Result<Vec<u64>> {
    Ok(text
        .split('x')
        .map(str::parse)
        .collect::<std::result::Result<_, _>>()?)
}

fn cpu_seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    black_box(work());
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}

fn least_seconds<T>(mut work: impl FnMut() -> T) -> f64 {
    (0..REPEATS)
        .map(|_| cpu_seconds(&mut work))
        .fold(f64::INFINITY, f64::min)
}

fn statistics(data_type: DataType, bytes: &[u8]) -> Result<Value> {
    let found = Statistics::of(data_type, bytes).ok_or("the type cannot be decoded")?;
    let words = || {
        black_box(bytes)
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_le_bytes(word))
    };
    Ok(json!({
        "seconds": least_seconds(|| Statistics::of(data_type, black_box(bytes))),
        "read_seconds": least_seconds(|| words().fold(0, u64::wrapping_add)),
        "figures": [
            found.max(), found.min(), found.mean(), found.l2_norm(), found.negative, found.positive, found.nan,
            found.negative_infinity, found.positive_infinity,
        ],
    }))
}

fn layout(desc: &TensorDesc, file: &str) -> Result<Value> {
    let layout = Layout::new(desc, HostOrder::Nchw)?;
    let device = fs::read(file)?;
    let mut host = vec![0; layout.host_bytes()];
    layout.to_host(&device, &mut host)?;
    let seconds = least_seconds(|| layout.to_host(black_box(&device), &mut host));
    fs::write(file, host)?;
    Ok(json!({ "seconds": seconds }))
}

fn unselected(kernels: usize) -> Result<Value> {
    let mut graph = GraphBuilder::new();
    let mut last = graph.tensor(TensorSpec::sized("x", 64).role(Role::Input));
    for index in 0..kernels {
        let next = graph.tensor(TensorSpec::sized(format!("t{index}"), 64));
        graph.kernel(
            KernelSpec::new(format!("Default/Add-op{index}"))
                .inputs([last])
                .outputs([next]),
        );
        last = next;
    }
    let graph = graph.build()?;
    let plan = plan(&graph, Rules::new(), &Search::new())?;

    // One executor serves all three, so that its place in memory favours none.
    let mock = MockDevice::new(1 << 30);
    let mut executor = Executor::new(
        &Arena::builder().build(mock.context())?,
        graph,
        plan.placement(),
    )?;
    let config = DumpConfig::from_json(UNSELECTED)?;
    let mut least = [f64::INFINITY; 3];
    for _ in 0..20 {
        for (route, least) in [None, Some(Route::Host), Some(Route::Device)]
            .into_iter()
            .zip(&mut least)
        {
            let select = |route| {
                Selection::new(
                    &config.clone().with_route(route),
                    executor.graph(),
                    mock.context(),
                )
            };
            match route.map(select) {
                None => {}
                Some(selection) if route == Some(Route::Host) => {
                    executor.start_host_dump(selection)?
                }
                Some(selection) => {
                    let target = DebugTarget::Stream(executor.stream().clone());
                    let add_task = |_, stream: &_| mock.add_task(stream, None);
                    executor.start_device_dump(selection, move || target.clone(), add_task)?;
                }
            }
            executor.step(|_| Ok(()))?;
            *least = least.min(least_seconds(|| executor.step(|_| Ok(()))));
            executor.finish_dump()?;
        }
    }
    Ok(json!({ "none": least[0], "host": least[1], "device": least[2] }))
}
