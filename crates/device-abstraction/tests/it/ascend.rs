//! The shim's real loading path, against the stand-in library.

use std::path::Path;

use cann_standin::Form;
use device_abstraction::ascend::Cann;
use device_abstraction::conformance::{self, Outcome};
use device_abstraction::raw::{RawModel, RawStream};
use device_abstraction::{DebugTarget, DeviceError, ModelHandle, OverflowMode, Result, TaskId};
use libloading::{Library, Symbol};
use tempfile::TempDir;

/// A private copy of the stand-in, which the test can also call as a framework would.
struct Installed {
    root: TempDir,
    library: Library,
}

impl Installed {
    fn new(form: Form) -> Self {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let root = TempDir::new_in(cache).unwrap();
        let path = cann_standin::install(form, cache, root.path()).unwrap();
        // SAFETY: the stand-in has no initialisers of its own.
        let library = unsafe { Library::new(path) }.unwrap();
        Self { root, library }
    }

    fn load(&self) -> Result<Cann> {
        Cann::load_from(self.root.path().join("lib64"))
    }

    fn function<F>(&self, name: &str) -> Symbol<'_, F> {
        // SAFETY: every caller names the function's true type.
        unsafe { self.library.get(name) }.unwrap()
    }

    fn handle_from(&self, name: &str) -> usize {
        let mut handle = 0;
        assert_eq!(
            self.function::<extern "C" fn(&mut usize) -> i32>(name)(&mut handle),
            0
        );
        handle
    }

    fn start_framework(&self, device: i32) -> usize {
        let mut context = 0;
        assert_eq!(
            self.function::<extern "C" fn(usize) -> i32>("aclInit")(0),
            0
        );
        assert_eq!(
            self.function::<extern "C" fn(&mut usize, i32) -> i32>("aclrtCreateContext")(
                &mut context,
                device
            ),
            0
        );
        context
    }

    fn violations_and_live_objects(&self) -> [u64; 2] {
        ["standinViolations", "standinLiveObjects"]
            .map(|name| self.function::<extern "C" fn() -> u64>(name)())
    }
}

#[test]
fn both_forms_conform_and_release_everything() {
    for (form, skips) in [(Form::Recent, 0), (Form::Old, 2)] {
        let installed = Installed::new(form);
        let cann = installed.load().unwrap();
        assert_eq!(cann.missing_functions().is_empty(), form == Form::Recent);
        let report = conformance::run(&cann.open(1).unwrap());
        assert!(report.passed(), "{report:#?}");
        assert_eq!(
            report
                .checks
                .iter()
                .filter(|check| check.outcome != Outcome::Passed)
                .count(),
            skips
        );
        assert_eq!(installed.violations_and_live_objects(), [0, 0]);
    }
}

#[test]
fn a_missing_library_lists_where_it_looked() {
    let empty = TempDir::new().unwrap();
    std::fs::write(empty.path().join("libascendcl.so"), "not a library").unwrap();
    let error = Cann::load_from(empty.path()).unwrap_err();
    assert!(
        matches!(&error, DeviceError::LibraryNotFound { attempts } if attempts[0].1 != attempts[1].1)
    );
    for expected in [
        &format!("{}/libacl_rt.so: ", empty.path().display()),
        "libascendcl.so",
        "set_env.sh",
    ] {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn every_missing_symbol_is_named() {
    let error = Installed::new(Form::Incomplete)
        .load()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("libacl_rt.so lacks aclrtSynchronizeDevice, aclrtMemsetAsync"),
        "{error}"
    );
}

#[test]
fn errors_carry_the_message_of_cann() {
    let installed = Installed::new(Form::Recent);
    let cann = installed.load().unwrap();
    assert!(
        cann.open(2)
            .unwrap_err()
            .to_string()
            .contains("this process sees 2")
    );
    let error = cann.open(0).unwrap().alloc(1 << 40).unwrap_err();
    assert!(
        matches!(error, DeviceError::OutOfMemory { call: "aclrtMalloc", requested, .. } if requested == 1 << 40)
    );
    assert!(
        error.to_string().contains("too little memory left"),
        "{error}"
    );
}

#[test]
fn a_pending_event_is_not_taken_for_done() {
    for form in [Form::Recent, Form::Old] {
        let installed = Installed::new(form);
        let context = installed.load().unwrap().open(0).unwrap();
        let stream = context.create_stream().unwrap();
        let event = context.create_event().unwrap();
        stream.fill(&context.alloc(64).unwrap(), 1).unwrap();
        stream.record(&event).unwrap();
        assert_eq!([event.is_done(), event.is_done()], [Ok(false), Ok(true)]);
    }
}

#[test]
fn a_framework_keeps_its_context() {
    let installed = Installed::new(Form::Recent);
    let theirs = installed.start_framework(1);
    let context = installed.load().unwrap().open(0).unwrap();
    assert!(conformance::run(&context).passed());
    drop(context);
    assert_eq!(installed.handle_from("aclrtGetCurrentContext"), theirs);
    assert_eq!(installed.violations_and_live_objects(), [0, 0]);
}

#[test]
fn an_adopted_stream_is_used_and_left_alive() {
    let installed = Installed::new(Form::Recent);
    installed.start_framework(1);
    let raw = RawStream(installed.handle_from("aclrtCreateStream"));
    // SAFETY: the test never destroys the context or the stream.
    let (context, stream) = unsafe {
        let context = installed.load().unwrap().adopt_current_context().unwrap();
        (context.clone(), context.adopt_stream(raw))
    };
    let buffer = context.alloc(3).unwrap();
    stream.fill(&buffer, 5).unwrap();
    drop(stream);
    assert_eq!(
        (context.info().index, buffer.to_vec().unwrap()),
        (1, vec![5; 3])
    );
    drop((buffer, context));
    assert_eq!(installed.violations_and_live_objects(), [0, 1]);
}

#[test]
fn the_stand_in_refuses_a_thread_without_a_context_and_swapped_arguments() {
    let installed = Installed::new(Form::Recent);
    installed.start_framework(0);
    let stream = installed.handle_from("aclrtCreateStream");
    let event = installed.handle_from("aclrtCreateEvent");
    let record = *installed.function::<extern "C" fn(usize, usize) -> i32>("aclrtRecordEvent");
    assert_eq!([record(event, stream), record(stream, event)], [0, 107_017]);
    assert_eq!(
        std::thread::spawn(move || record(event, stream))
            .join()
            .unwrap(),
        107_002
    );
    assert_eq!(installed.violations_and_live_objects()[0], 2);
}

#[test]
fn dump_calls_keep_their_ids_apart_and_are_optional_one_by_one() {
    for form in [Form::Recent, Form::Old] {
        let installed = Installed::new(form);
        let context = installed.load().unwrap().open(0).unwrap();
        let control = context.dump_control().unwrap();
        let buffer = context.alloc(2048).unwrap();
        // SAFETY: the stand-in takes any non-null model handle.
        let model = unsafe { ModelHandle::from_raw(&context, RawModel(8)) };
        let debug_task = TaskId {
            stream: 3,
            task: 40,
        };
        let last_task = TaskId {
            stream: 3,
            task: 41,
        };
        control.load_info(&buffer).unwrap();
        assert_eq!(control.last_task(Some(&model)), Ok(last_task));
        assert_eq!(
            control.register_overflow(&DebugTarget::Model(model), OverflowMode::Both, &buffer),
            Ok(debug_task)
        );

        let stream = DebugTarget::Stream(context.create_stream().unwrap());
        let for_stream = control.register_overflow(&stream, OverflowMode::AiCore, &buffer);
        if form == Form::Recent {
            assert_eq!(
                (for_stream, control.last_task(None)),
                (Ok(debug_task), Ok(last_task))
            );
            control.unregister_overflow(&stream).unwrap();
        } else {
            assert!(
                for_stream
                    .unwrap_err()
                    .to_string()
                    .contains("rtDebugRegisterForStream")
            );
        }
        drop((control, stream, buffer, context));
        assert_eq!(installed.violations_and_live_objects(), [0, 0]);
    }
}

#[test]
fn opening_a_device_twice_shares_its_context() {
    let installed = Installed::new(Form::Recent);
    let cann = installed.load().unwrap();
    for _ in 0..2 {
        let first = cann.open(0).unwrap();
        let second = cann.clone().open(0).unwrap();
        assert!(first == second && first != cann.open(1).unwrap());
        let buffer = first.alloc(64).unwrap();
        second.create_stream().unwrap().fill(&buffer, 1).unwrap();

        let separate = installed.load().unwrap().open(0).unwrap();
        let error = separate
            .create_stream()
            .unwrap()
            .fill(&buffer, 1)
            .unwrap_err();
        assert!(
            error.to_string().contains("of this one opened separately"),
            "{error}"
        );
    }
    assert_eq!(installed.violations_and_live_objects(), [0, 0]);
}

#[test]
fn a_chip_that_refuses_to_map_has_no_virtual_memory_but_a_full_one_has() {
    let refusing = Installed::new(Form::Recent);
    refusing.function::<extern "C" fn()>("standinRefuseMapping")();
    assert_eq!(refusing.load().unwrap().open(0).unwrap().page_size(), None);
    assert_eq!(refusing.violations_and_live_objects(), [0, 0]);

    let full = Installed::new(Form::Recent);
    let first = full.load().unwrap().open(0).unwrap();
    let all = first
        .alloc(first.memory_info().unwrap().free - 4096)
        .unwrap();
    assert_eq!(
        full.load().unwrap().open(0).unwrap().page_size(),
        Some(2 << 20)
    );
    drop((all, first));
    assert_eq!(full.violations_and_live_objects(), [0, 0]);
}

#[test]
fn the_stand_in_and_the_mock_have_the_limits_of_a_card() {
    let installed = Installed::new(Form::Recent);
    let card = installed.load().unwrap().open(0).unwrap();
    for context in [
        &card,
        device_abstraction::mock::MockDevice::new(64 << 30).context(),
    ] {
        assert_eq!(context.max_reservation(), 128 << 30);
        context.reserve(64 << 10, 2 << 20).unwrap();
        assert!(
            context
                .reserve((64 << 10) + 1, 2 << 20)
                .unwrap_err()
                .is_out_of_memory()
        );
    }
    let events: Vec<_> = (0..2000).map_while(|_| card.create_event().ok()).collect();
    let streams: Vec<_> = (0..2000).map_while(|_| card.create_stream().ok()).collect();
    assert_eq!((events.len(), streams.len()), (1023, 512));
}

#[test]
fn overflow_records_lie_where_the_task_scheduler_reaches_them() {
    let installed = Installed::new(Form::Recent);
    for (device, is_limited) in [(0, false), (1, true)] {
        let context = installed.load().unwrap().open(device).unwrap();
        let control = context.dump_control().unwrap();
        let register = |buffer| {
            let target = DebugTarget::Stream(context.create_stream().unwrap());
            control.register_overflow(&target, OverflowMode::Both, &buffer)
        };
        register(control.alloc_overflow_buffer().unwrap()).unwrap();
        assert_eq!(register(context.alloc(2048).unwrap()).is_err(), is_limited);
    }
    assert_eq!(installed.violations_and_live_objects(), [1, 0]);
}
