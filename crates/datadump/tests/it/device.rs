use std::sync::{Arc, Mutex};

use datadump::analysis::{Options, scan};
use datadump::proto::mapping::{OpMappingInfo, Task};
use datadump::read::DumpFile;
use datadump::*;
use device_abstraction::TaskId;
use device_abstraction::mock::{Fault, Hook, HookResult, KernelMemory, MockDevice};
use kernel_graph::{DType, GraphBuilder, KernelSpec, Role, TensorSpec};
use prost::Message;
use serde_json::json;

use crate::files::{files_in, from_hex, names_in};
use crate::rig::{NAMES, Rig, config};

/// Encoded with the descriptors in MindSpore 1.10.
const LOAD_VECTOR: &str = "0a0a2f642f72616e6b5f302f12034e6574180020802028802430802838014248080310071a160a0f44\
    656661756c742f4164642d6f703112034164642215080210021a030a01022088404002480452030a01023213080110021a030a0102\
    208040280832030a01024a05307c352d38";
const UNLOAD_VECTOR: &str = "180042020803";

/// Keeps the bytes that the runtime is handed.
#[derive(Clone, Default)]
pub(crate) struct Tap(pub(crate) Arc<Mutex<Vec<Vec<u8>>>>);

impl Hook for Tap {
    fn load_info(&mut self, message: &[u8], _: &mut KernelMemory<'_>) -> HookResult {
        self.0.lock().unwrap().push(message.into());
        Ok(())
    }
}

/// The load and unload messages for the kernel of the vectors, with the addresses that the vectors have.
fn messages_for(task: TaskId) -> [Vec<u8>; 2] {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::shaped("x", DType::Float32, [2]).role(Role::Input));
    let y = graph.tensor(TensorSpec::shaped("y", DType::Float16, [2]));
    graph.kernel(
        KernelSpec::new("Default/Add-op1")
            .op("Add")
            .inputs([x])
            .outputs([y]),
    );
    let mock = MockDevice::new(1 << 20);
    let tap = Tap::default();
    mock.set_hook(tap.clone());
    let memory = mock.context().alloc(0x3000).unwrap();
    let at = |offset| memory.slice(offset, 16).unwrap();

    let selection = Selection::new(
        &config(Route::Device, json!({"iteration": "0|5-8"})),
        &graph.build().unwrap(),
        mock.context(),
    );
    let mut dumper = DataDumper::new(selection, || {
        panic!("the model is needed only for overflow detection")
    })
    .unwrap();
    dumper
        .set_runtime_info([("Default/Add-op1_17", RuntimeInfo::new(task, at(0x2000)))])
        .unwrap();
    dumper.set_step_counters(
        StepCounters::epochs(&at(0x1000), &at(0x1400), 10.try_into().unwrap()).unwrap(),
    );
    dumper.load().unwrap();
    drop(dumper);

    let [load, unload] = tap.0.lock().unwrap().clone().try_into().unwrap();
    let mut load = OpMappingInfo::decode(&load[..]).unwrap();
    let base = memory.address().get();
    load.iterations_per_loop_addr = load.iterations_per_loop_addr.and(Some(0x1200));
    [&mut load.step_id_addr, &mut load.loop_cond_addr]
        .into_iter()
        .flatten()
        .for_each(|address| *address -= base);
    load.task[0].input[0].address -= base;
    load.task[0].output[0].address -= base;
    [load.encode_to_vec(), unload]
}

#[test]
fn the_messages_equal_the_test_vectors() {
    let [load, unload] = messages_for(TaskId { stream: 7, task: 3 });
    assert_eq!(load, from_hex(LOAD_VECTOR));
    let mut ids_only = Task::default();
    ids_only.task_id = 3;
    ids_only.stream_id = 7;
    assert_eq!(OpMappingInfo::decode(&unload[..]).unwrap().task, [ids_only]);
    assert_eq!(
        messages_for(TaskId { stream: 0, task: 3 })[1],
        from_hex(UNLOAD_VECTOR)
    );
}

#[test]
fn only_a_decimal_id_is_stripped() {
    assert_eq!(
        strip_unique_id(&unique_name("a_b/Add-op1", 42)),
        Some("a_b/Add-op1")
    );
    assert_eq!(["Add-op1", "a_b", "a_"].map(strip_unique_id), [None; 3]);
}

#[test]
fn the_selected_outputs_of_the_selected_steps_are_dumped() {
    let rig = Rig::new(&NAMES, 4);
    let mut dumper = rig.data_dumper(
        json!({"dump_mode": 1, "kernels": ["relu"], "iteration": "1|3", "input_output": 2}),
    );
    // Loading twice must not dump twice.
    dumper.load().and_then(|()| dumper.load()).unwrap();
    rig.run_on_device(&dumper, 5);
    let root = rig.folder.path();
    assert_eq!(
        names_in(root),
        [1, 3].map(|step| format!("rank_0/Net/0/{step}/ReLU.Default_ReLU-op1.1.1.T"))
    );
    let kernel = DumpFile::open(&files_in(root)[1])
        .unwrap()
        .kernels
        .remove(0);
    let [tensor] = &kernel.tensors[..] else {
        panic!("{kernel:?}")
    };
    assert_eq!(
        (
            &*kernel.launch.name,
            tensor.slot().io,
            tensor.statistics().unwrap().unwrap().mean()
        ),
        (NAMES[1], Io::Output, 5.0)
    );

    dumper.unload().unwrap();
    rig.run_on_device(&dumper, 5);
    assert_eq!(files_in(root).len(), 2);
}

#[test]
fn epochs_give_consecutive_steps() {
    let rig = Rig::new(&NAMES[..1], 4);
    let epoch = rig.mock.context().alloc(8).unwrap();
    let mut dumper = rig.data_dumper(json!({}));
    dumper.set_step_counters(
        StepCounters::epochs(&epoch, &rig.counter, 2.try_into().unwrap()).unwrap(),
    );
    dumper.load().unwrap();
    for number in 0..2_u64 {
        epoch.write(0, &number.to_le_bytes()).unwrap();
        rig.run_on_device(&dumper, 2);
    }
    assert_eq!(
        names_in(rig.folder.path()),
        [0, 1, 2, 3].map(|step| format!("rank_0/Net/0/{step}/Add.Default_Add-op0.0.1.T"))
    );
    assert!(StepCounters::step(&epoch.slice(0, 4).unwrap()).is_err());
}

#[test]
fn without_a_counter_every_step_is_dumped_and_that_is_said() {
    let rig = Rig::new(&NAMES[..1], 4);
    let mut dumper = DataDumper::new(
        rig.select(config(Route::Device, json!({"iteration": "1"}))),
        || unreachable!(),
    )
    .unwrap();
    assert!(
        dumper
            .load()
            .unwrap_err()
            .to_string()
            .contains("Default/Add-op0 is selected and has no task")
    );
    dumper.set_runtime_info(rig.runtime_info()).unwrap();
    dumper.load().unwrap();
    rig.run_on_device(&dumper, 2);
    assert_eq!(
        names_in(rig.folder.path()),
        ["rank_0/Net/0/Add.Default_Add-op0.0.1.T"; 2]
    );
    assert!(
        dumper.selection().notes()[0]
            .to_string()
            .contains("no step counter")
    );
}

#[test]
fn overflow_mode_dumps_the_kernel_at_fault_and_a_record() {
    let mut rig = Rig::new(&NAMES, 4);
    rig.fault = Some((2, 1));
    let mut dumper = rig.data_dumper(json!({"op_debug_mode": 3}));
    dumper.load().unwrap();
    rig.run_on_device(&dumper, 4);
    let expected = [
        "Opdebug.Node_OpDebug.0.65535.T",
        "ReLU.Default_ReLU-op1.1.1.T",
    ];
    assert_eq!(
        names_in(&rig.folder.path().join("rank_0/Net/0")),
        expected.map(|name| format!("2/{name}"))
    );

    let report = scan(rig.folder.path(), &Options::default()).unwrap();
    let [overflow] = &report.overflows[..] else {
        panic!("{report:?}")
    };
    assert_eq!(
        (&*overflow.kernel.as_ref().unwrap().name, overflow.step),
        (NAMES[1], Some(2))
    );
    assert_eq!(overflow.record.causes, ["floating-point overflow"]);
}

#[test]
fn the_devices_statistics_are_enough_for_a_scan() {
    let mut rig = Rig::new(&NAMES, 4);
    rig.fault = Some((1, 1));
    let mut dumper = rig.data_dumper(json!({"saved_data": "statistic"}));
    dumper.load().unwrap();
    rig.run_on_device(&dumper, 3);
    let place = scan(rig.folder.path(), &Options::default())
        .unwrap()
        .finding
        .unwrap()
        .place;
    assert_eq!(
        (&*place.launch.name, place.step),
        ("Default_ReLU-op1", Some(1))
    );
    let table = std::fs::read_to_string(place.path).unwrap();
    assert_eq!(
        table.lines().last(),
        Some("Output,0,16,DT_FLOAT,ND,4,inf,3,inf,4,0,0,1")
    );
}

#[test]
fn nothing_is_left_behind_whichever_call_fails() {
    for skip in 0.. {
        let rig = Rig::new(&NAMES, 4);
        let before = rig.mock.leaks().len();
        let mut dumper = rig.data_dumper(json!({"op_debug_mode": 3}));
        rig.mock.inject(None, skip, Fault::Driver);
        let outcome = dumper
            .load()
            .and_then(|()| dumper.load())
            .and_then(|()| dumper.unload());
        drop(dumper);
        let Some(&failed) = rig.mock.failed_calls().first() else {
            assert!(outcome.is_ok() && skip > 10);
            break;
        };
        // Memory that the driver refuses to free is beyond help.
        let stuck = usize::from(failed == device_abstraction::mock::Call::Free);
        assert_eq!(
            rig.mock.leaks().len(),
            before + stuck,
            "{failed:?} after {skip} calls"
        );
        rig.mock.check().unwrap();
    }
}

#[test]
fn what_the_device_may_still_read_is_leaked_when_the_last_wait_fails() {
    use device_abstraction::mock::Call;
    let rig = Rig::new(&NAMES, 4);
    let mut dumper = rig.data_dumper(json!({"op_debug_mode": 3}));
    dumper.load().unwrap();
    let frees = rig.mock.call_count(Some(Call::Free));
    for skip in 0..4 {
        rig.mock
            .inject(Some(Call::Synchronize), skip, Fault::Driver);
    }
    drop(dumper);
    assert_eq!(rig.mock.failed_calls().len(), 4);
    assert_eq!(rig.mock.call_count(Some(Call::Free)), frees);
}
