use std::sync::{Arc, mpsc};

use device_abstraction::mock::{
    Call, Fault, FindingKind, Hook, HookResult, Kernel, KernelInfo, KernelMemory, MockDevice,
};
use device_abstraction::{DebugTarget, DeviceError, OverflowMode};

use crate::kinds;

#[test]
fn freeing_under_a_kernel_is_found_whether_or_not_it_has_run() {
    for has_run in [false, true] {
        let mock = MockDevice::new(1 << 20);
        let stream = mock.context().create_stream().unwrap();
        let buffer = mock.context().alloc(64).unwrap();
        let at = buffer.address();
        mock.stall(&stream, !has_run).unwrap();
        mock.launch(&stream, "late", move |memory| {
            Ok(memory.declare_read(at, 64)?)
        })
        .unwrap();
        mock.run_queued();
        drop(buffer);
        assert_eq!(stream.synchronize().is_ok(), has_run);
        assert_eq!(kinds(&mock), [FindingKind::UseAfterFree]);
        assert!(
            mock.findings()[0]
                .message
                .contains("kernel late on stream 0")
        );
    }
}

#[test]
fn bad_releases_and_leaks_are_found() {
    let mock = MockDevice::new(1 << 20);
    let device = mock.context().device();
    let freed = device.alloc(64).unwrap();
    let kept = device.alloc(100).unwrap();
    assert_eq!(freed.get() % 512, 64);
    // SAFETY: the mock checks every address.
    let results = unsafe {
        [
            device.free(freed),
            device.free(freed),
            device.free(kept.offset(1)),
        ]
    };
    assert_eq!(results.map(|result| result.is_ok()), [true, false, false]);
    assert_eq!(
        kinds(&mock),
        [FindingKind::DoubleFree, FindingKind::InvalidCall]
    );
    assert_eq!(
        mock.leaks()
            .iter()
            .map(|leak| leak.address)
            .collect::<Vec<_>>(),
        [Some(kept)]
    );
}

#[test]
fn an_overrun_and_an_unmapped_page_are_out_of_bounds() {
    let mock = MockDevice::builder().page_size(512).build();
    let stream = mock.context().create_stream().unwrap();
    let buffer = mock.context().alloc(64).unwrap();
    let at = buffer.address();
    mock.launch(&stream, "overrun", move |memory| {
        Ok(memory.write(at.offset(60), &[0; 5])?)
    })
    .unwrap();
    assert!(matches!(
        stream.synchronize(),
        Err(DeviceError::KernelFailed { .. })
    ));
    assert_eq!(stream.synchronize(), Ok(()));
    let space = mock.context().reserve(2, 512).unwrap();
    space.map(0).unwrap();
    assert!(space.buffer().write(511, &[0; 2]).is_err());
    assert_eq!(kinds(&mock), [FindingKind::OutOfBounds; 2]);
}

#[test]
fn the_host_races_with_work_that_it_has_not_waited_for() {
    let mock = MockDevice::new(4 << 20);
    let stream = mock.context().create_stream().unwrap();
    let space = mock.context().reserve(1, 2 << 20).unwrap();
    space.map(0).unwrap();
    stream.fill(&space.buffer(), 1).unwrap();
    mock.run_queued();
    space.buffer().read(0, &mut [0]).unwrap();
    space.unmap(0).unwrap();
    assert_eq!(kinds(&mock), [FindingKind::Race, FindingKind::UseAfterFree]);
}

#[test]
fn a_kernel_may_panic_and_may_own_a_buffer() {
    let mock = MockDevice::new(1 << 20);
    let stream = mock.context().create_stream().unwrap();
    let buffer = mock.context().alloc(64).unwrap();
    mock.launch(&stream, "broken", move |_| panic!("{} bytes", buffer.len()))
        .unwrap();
    assert_eq!(
        stream.synchronize().unwrap_err().to_string(),
        "kernel broken failed: panicked: 64 bytes"
    );
    assert_eq!(mock.allocated_bytes(), 0);
}

#[test]
fn other_processes_and_injected_faults_deny_memory() {
    let mock = MockDevice::new(1000);
    mock.set_held_by_others(600);
    assert!(mock.context().alloc(401).unwrap_err().is_out_of_memory());
    mock.inject(Some(Call::Alloc), 1, Fault::OutOfMemory);
    assert_eq!(
        [(); 3].map(|()| mock.context().alloc(400).is_ok()),
        [true, false, true]
    );
    mock.inject(Some(Call::Free), 0, Fault::Driver);
    drop(mock.context().alloc(1));
    assert!(matches!(
        mock.context().take_drop_error(),
        Some(DeviceError::Driver { .. })
    ));
}

struct Spy(mpsc::Sender<String>);

impl Hook for Spy {
    fn load_info(&mut self, message: &[u8], _: &mut KernelMemory<'_>) -> HookResult {
        Ok(self.0.send(str::from_utf8(message)?.to_owned())?)
    }

    fn after_kernel(&mut self, kernel: &KernelInfo, _: &mut KernelMemory<'_>) -> HookResult {
        Ok(self.0.send(format!(
            "{} {} {} {:?}",
            kernel.name, kernel.task.task, kernel.dump, kernel.overflow
        ))?)
    }
}

#[test]
fn a_hook_sees_dump_messages_and_kernels() {
    let mock = MockDevice::new(1 << 20);
    let (sender, seen) = mpsc::channel();
    mock.set_hook(Spy(sender));
    let control = mock.context().dump_control().unwrap();
    let stream = mock.context().create_stream().unwrap();
    let buffer = mock.context().alloc(2048).unwrap();
    let model = mock.create_model();
    buffer.write(0, b"load\xFF").unwrap();
    control.load_info(&buffer.slice(0, 4).unwrap()).unwrap();
    assert!(matches!(
        control.load_info(&buffer),
        Err(DeviceError::Driver { code: 507_019, .. })
    ));

    let task = mock.add_task(&stream, Some(&model)).unwrap();
    assert_eq!(control.last_task(Some(&model)), Ok(task));
    let target = DebugTarget::Model(model);
    assert_eq!(
        [(); 2].map(|()| control
            .register_overflow(&target, OverflowMode::Both, &buffer)
            .is_ok()),
        [true, false]
    );
    mock.launch(&stream, "plain", |_| Ok(())).unwrap();
    let overflow = |memory: &mut KernelMemory<'_>| {
        memory.raise_overflow(OverflowMode::AiCore);
        Ok(())
    };
    mock.launch(&stream, Kernel::new("exp").task(task).dump(true), overflow)
        .unwrap();
    drop((stream, control, buffer));
    assert_eq!(
        seen.try_iter().collect::<Vec<_>>(),
        ["load", "plain 1 false None", "exp 0 true Some(AiCore)"]
    );
    assert_eq!(mock.leaks(), []);
}

#[test]
fn check_reports_a_kernel_that_failed_or_panicked_whoever_ran_it() {
    for (panics, dropped_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let mock = MockDevice::new(1 << 20);
        let stream = mock.context().create_stream().unwrap();
        mock.launch(&stream, "bad", move |_| {
            if panics {
                panic!("wrong")
            } else {
                Err("wrong".into())
            }
        })
        .unwrap();
        let _kept = (!dropped_first).then_some(stream);
        let error = mock.check().unwrap_err();
        assert!(
            matches!(&error, DeviceError::KernelFailed { name, .. } if name == "bad"),
            "{error}"
        );
        assert_eq!(mock.check(), Err(error));
    }
}

#[test]
fn a_device_call_inside_a_kernel_is_an_error() {
    for call in 0..9 {
        let mock = MockDevice::new(1 << 20);
        let context = mock.context();
        let stream = context.create_stream().unwrap();
        let buffer = context.alloc(4).unwrap();
        let event = Arc::new(context.create_event().unwrap());
        let captured = (mock.clone(), stream.clone(), buffer.clone(), event.clone());
        mock.stall(&stream, true).unwrap();
        mock.launch(&stream, "nested", move |_| {
            let (mock, stream, buffer, event) = &captured;
            Ok(match call {
                0 => buffer.write(0, &[1; 4]),
                1 => stream.fill(buffer, 1),
                2 => stream.synchronize(),
                3 => stream.record(event),
                4 => stream.wait(event),
                5 => event.synchronize(),
                6 => mock.context().synchronize(),
                7 => mock.check(),
                _ => mock
                    .findings()
                    .is_empty()
                    .then_some(())
                    .ok_or(DeviceError::Unsupported("findings")),
            }?)
        })
        .unwrap();
        mock.stall(&stream, false).unwrap();
        // Queueing this much runs the kernel while the stream is locked.
        (0..2000).for_each(|_| stream.fill(&buffer, 0).and(stream.record(&event)).unwrap());
        let error = stream.synchronize().unwrap_err().to_string();
        assert!(
            error.contains("a device call was made inside a kernel"),
            "{call}: {error}"
        );
        assert_eq!(buffer.to_vec().unwrap(), [0; 4]);
    }
}
