//! Both dump routes, through the executor.

use std::path::Path;

use datadump::read::DumpFile;
use datadump::{DumpConfig, Route, Selection, SimulatedDump};
use device_abstraction::DebugTarget;
use device_abstraction::mock::{Kernel, MockDevice};
use kernel_graph::Role;
use mem_executor::{Executor, Launch};
use tempfile::tempdir;

use crate::{Bench, assert_refused, graph_of, tensor};

/// `settings` are JSON members. They come last, and so replace those of the same key.
fn config(route: Route, folder: &Path, settings: &str) -> DumpConfig {
    let json = format!(
        r#"{{"common_dump_settings": {{"dump_mode": 0, "path": "/d", "iteration": "all", "input_output": 0,
            "support_device": [0], {settings} "net_name": "Net"}}}}"#
    );
    DumpConfig::from_json(&json)
        .unwrap()
        .with_path(folder)
        .with_route(route)
}

fn start(executor: &mut Executor, mock: &MockDevice, config: &DumpConfig) {
    let selection = Selection::new(config, executor.graph(), mock.context());
    if config.route() == Some(Route::Host) {
        return executor.start_host_dump(selection).unwrap();
    }
    mock.set_hook(SimulatedDump::default());
    let target = DebugTarget::Model(mock.create_model());
    executor
        .start_device_dump(
            selection,
            move || target.clone(),
            |_, stream| mock.add_task(stream, None),
        )
        .unwrap();
}

fn as_mock_kernel(launch: &Launch<'_>) -> Kernel {
    let kernel = Kernel::new(launch.kernel().name()).dump(launch.needs_dump_flag());
    kernel.task(launch.dump_task().unwrap())
}

#[test]
fn the_device_follows_a_rebound_tensor_and_leaves_out_a_resized_one() {
    let (graph, [x, _]) = graph_of(
        [tensor("x", 8, Role::External), tensor("y", 8, Role::Output)],
        &[(0, &["x"], "y")],
    );
    let bench = Bench::new(0);
    let folder = tempdir().unwrap();
    let mut executor = bench.executor(&graph);
    let config = config(Route::Device, folder.path(), "");
    start(&mut executor, &bench.mock, &config);
    for (value, bytes) in [(1, 8), (2, 8), (3, 4)] {
        let buffer = bench.mock.context().alloc(bytes).unwrap();
        buffer.fill(value).unwrap();
        executor.set_size(x, bytes).unwrap();
        executor.bind(x, buffer).unwrap();
        let step = executor.step(|launch| {
            Ok(bench
                .mock
                .launch(launch.stream(), as_mock_kernel(launch), |_| Ok(()))
                .map(drop)?)
        });
        step.unwrap();
    }
    assert!(
        executor.finish_dump().unwrap().notes[0]
            .to_string()
            .contains("resized")
    );
    let input_of = |step: &str| {
        let file = config
            .folder()
            .join(step)
            .read_dir()
            .ok()?
            .next()?
            .unwrap()
            .path();
        Some(
            DumpFile::open(file).unwrap().kernels[0].tensors[0]
                .statistics()
                .unwrap()?
                .max(),
        )
    };
    assert_eq!(["0", "1", "2"].map(input_of), [Some(1.0), Some(2.0), None]);
    bench.mock.check().unwrap();
}

#[test]
fn a_step_that_is_not_selected_adds_no_device_call_and_no_allocation() {
    let (graph, _) = graph_of(
        [tensor("x", 8, Role::Input), tensor("y", 8, Role::Output)],
        &[(0, &["x"], "y")],
    );
    let bench = Bench::new(0);
    let folder = tempdir().unwrap();
    let mut executor = bench.executor(&graph);
    start(
        &mut executor,
        &bench.mock,
        &config(Route::Host, folder.path(), r#""iteration": "9","#),
    );
    executor.step(|_| Ok(())).unwrap();
    let calls = bench.mock.call_count(None);
    let heap = allocation_counter::measure(|| executor.step(|_| Ok(())).unwrap());
    assert_eq!((heap.count_total, bench.mock.call_count(None)), (0, calls));
}

#[test]
fn a_selection_that_cannot_work_is_refused() {
    let tensors = |bytes| {
        [
            tensor("x", bytes, Role::Input),
            tensor("y", 8, Role::Output),
        ]
    };
    let [graph, other] = [8, 16].map(|bytes| graph_of(tensors(bytes), &[(0, &["x"], "y")]).0);
    let bench = Bench::new(0);
    let folder = tempdir().unwrap();
    let mut executor = bench.executor(&graph);
    let select = |route, graph| {
        Selection::new(
            &config(route, folder.path(), ""),
            graph,
            bench.mock.context(),
        )
    };
    assert_refused(
        executor.start_host_dump(select(Route::Host, &other)),
        "another graph",
    );
    assert_refused(
        executor.start_host_dump(select(Route::Device, &graph)),
        "other dump route",
    );
    executor
        .start_host_dump(select(Route::Host, &graph))
        .unwrap();
    assert_refused(
        executor.start_host_dump(select(Route::Host, &graph)),
        "running already",
    );
}

#[test]
fn a_dump_goes_on_in_its_own_folder_and_another_run_is_refused() {
    let (graph, _) = graph_of(
        [tensor("x", 8, Role::Input), tensor("y", 8, Role::Output)],
        &[(0, &["x"], "y")],
    );
    let bench = Bench::new(0);
    let folder = tempdir().unwrap();
    let config = config(Route::Host, folder.path(), "");
    let mut executor = bench.executor(&graph);
    for _ in 0..2 {
        start(&mut executor, &bench.mock, &config);
        bench.step(&mut executor);
        assert_eq!(executor.finish_dump().unwrap().tensors, 2);
    }
    let selection = Selection::new(&config, &graph, bench.mock.context());
    assert_refused(
        bench.executor(&graph).start_host_dump(selection),
        "earlier dump",
    );
}

#[test]
fn a_device_dump_whose_launches_lack_the_flag_is_an_error() {
    let (graph, _) = graph_of(
        [tensor("x", 8, Role::Input), tensor("y", 8, Role::Output)],
        &[(0, &["x"], "y")],
    );
    let bench = Bench::new(0);
    let folder = tempdir().unwrap();
    let mut executor = bench.executor(&graph);
    start(
        &mut executor,
        &bench.mock,
        &config(Route::Device, folder.path(), ""),
    );
    let step = executor.step(|launch| {
        let kernel = as_mock_kernel(launch).dump(false);
        Ok(bench
            .mock
            .launch(launch.stream(), kernel, |_| Ok(()))
            .map(drop)?)
    });
    step.unwrap();
    assert_refused(executor.finish_dump(), "RT_KERNEL_DUMPFLAG");
}
