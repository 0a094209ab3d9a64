//! Both dump routes, on a network that trains.

use std::path::Path;

use npumem::Executor;
use npumem::device::mock::MockDevice;
use npumem::device::{DebugTarget, OverflowMode};
use npumem::dump::analysis::{Options, Provenance, diff, scan};
use npumem::dump::{DumpConfig, Io, Note, Route, Selection, SimulatedDump};
use npumem::reuse::Rules;
use tempfile::tempdir;

use crate::mlp::{Trainer, launch_on, launch_then};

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
