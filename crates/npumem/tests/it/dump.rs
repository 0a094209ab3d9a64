//! Both dump routes, through the executor.

use std::path::Path;

use npumem::Executor;
use npumem::device::mock::MockDevice;
use npumem::device::{DebugTarget, OverflowMode};
use npumem::dump::analysis::{Options, Provenance, diff, scan};
use npumem::dump::read::DumpFile;
use npumem::dump::{DumpConfig, Io, Note, Route, Selection, SimulatedDump};
use npumem::graph::Role;
use npumem::reuse::Rules;
use tempfile::tempdir;

use crate::mlp::{Trainer, as_mock_kernel, launch_on, launch_then};
use crate::{Bench, assert_refused, graph_of, tensor};

const ROUTES: [Route; 2] = [Route::Host, Route::Device];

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

/// Ten steps, in the eighth of which `faulty` leaves a NaN in its output's last element.
fn train(config: &DumpConfig, seed: u64, faulty: &str) -> Vec<Note> {
    let mut trainer = Trainer::new(Rules::new(), seed, Executor::builder()).unwrap();
    start(&mut trainer.executor, &trainer.mocks[0], config);
    for _ in 0..10 {
        let step = trainer.step_with(|mock, launch| {
            if (launch.step(), launch.kernel().name()) != (7, faulty) {
                return launch_on(mock, launch);
            }
            let output = launch.outputs()[0];
            launch_then(mock, launch, move |memory| {
                memory.raise_overflow(OverflowMode::AiCore);
                Ok(memory.write_f32(output.address.offset(output.size - 4), &[f32::NAN])?)
            })
        });
        step.unwrap();
    }
    let notes = trainer.executor.finish_dump().unwrap().notes;
    trainer.finish().unwrap();
    notes
}

#[test]
fn a_nan_injected_at_step_7_is_traced_to_its_kernel_by_both_routes() {
    for route in ROUTES {
        for (seed, faulty, index) in [
            (0, "layer1", [7, 7]),
            (1, "grad_w2", [7, 0]),
            (2, "update_w1", [3, 7]),
        ] {
            let folder = tempdir().unwrap();
            assert_eq!(train(&config(route, folder.path(), ""), seed, faulty), []);
            let found = scan(folder.path(), &Options::default())
                .unwrap()
                .finding
                .unwrap();
            let place = (
                &*found.place.launch.name,
                found.place.step,
                found.place.slot.io,
            );
            assert_eq!(place, (faulty, Some(7), Io::Output), "{route:?}");
            assert_eq!(found.element.unwrap().0, index);
            // The device dumps after the kernel, and so never sees the input that one overwrites.
            let is_input_lost = (route, faulty) == (Route::Device, "update_w1");
            assert_eq!(
                found.origin,
                if is_input_lost {
                    Provenance::KernelOrItsInputs
                } else {
                    Provenance::Kernel
                }
            );
        }
    }
}

#[test]
fn statistics_alone_and_overflow_mode_trace_it_too() {
    for route in ROUTES {
        for settings in [r#""saved_data": "statistic","#, r#""op_debug_mode": 3,"#] {
            let folder = tempdir().unwrap();
            train(&config(route, folder.path(), settings), 3, "grad_h");
            let place = scan(folder.path(), &Options::default())
                .unwrap()
                .finding
                .unwrap()
                .place;
            assert_eq!(
                (&*place.launch.name, place.step),
                ("grad_h", Some(7)),
                "{route:?} {settings}"
            );
        }
    }
}

#[test]
fn the_routes_dump_the_same_values_under_different_interleavings() {
    let folders = [(Route::Host, 4), (Route::Device, 5)].map(|(route, seed)| {
        let folder = tempdir().unwrap();
        train(
            &config(route, folder.path(), r#""input_output": 2,"#),
            seed,
            "none",
        );
        folder
    });
    let report = diff(
        &folders[0],
        &folders[1],
        &Options::default().tolerance(0.0, 0.0),
    )
    .unwrap();
    assert!(
        report.differing == 0 && report.compared == 10 * 11,
        "{report:?}"
    );
}

#[test]
fn steps_count_from_the_initial_iteration_and_selectors_without_a_match_are_named() {
    let settings = r#""dump_mode": 1, "kernels": ["loss", "Conv9"], "iteration": "2|256", "initial_iteration": 250,"#;
    for route in ROUTES {
        let folder = tempdir().unwrap();
        let config = config(route, folder.path(), settings);
        let notes = train(&config, 0, "none");
        assert_eq!(
            notes,
            [
                Note::UnmatchedKernel("Conv9".into()),
                Note::UnmatchedSteps("2".into())
            ]
        );
        let steps: Vec<_> = config
            .folder()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect();
        assert_eq!(steps, ["256"]);
        assert_eq!(scan(folder.path(), &Options::default()).unwrap().kernels, 1);
    }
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
