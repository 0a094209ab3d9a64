//! The load and unload messages.

use device_abstraction::{DeviceBuffer, DumpControl, TaskId};
use hashbrown::HashMap;

use super::StepCounters;
use crate::proto::mapping::{Content, Input, Op, OpMappingInfo, Output, Shape, Task};
use crate::read::{OVERFLOW_NAME, OVERFLOW_TYPE};
use crate::selection::Selected;
use crate::{DataType, DumpError, Io, Result, Selection, TensorDesc};

pub(super) const LOAD: u32 = 1;
pub(super) const UNLOAD: u32 = 0;
const SLOT_BYTES: u64 = 8;

/// What the runtime knows of a kernel once it has been added to a model.
#[derive(Clone, Debug)]
pub struct RuntimeInfo {
    pub(super) task: TaskId,
    pub(super) args: DeviceBuffer,
}

impl RuntimeInfo {
    /// `args` is the kernel's table of 8-byte addresses: inputs, then outputs. The device reads it at each
    /// dump, so a tensor may move as long as its slot follows.
    pub fn new(task: TaskId, args: DeviceBuffer) -> Self {
        Self { task, args }
    }
}

pub(super) fn load(
    selection: &Selection,
    runtime_info: &HashMap<String, RuntimeInfo>,
    counters: Option<&StepCounters>,
    debug_task: Option<&RuntimeInfo>,
) -> Result<OpMappingInfo> {
    let config = &selection.config;
    // The receiver may run in another working directory.
    let folder =
        std::path::absolute(config.rank_folder()).map_err(DumpError::writing(&config.path))?;
    let Some(folder) = folder.to_str() else {
        return Err(DumpError::PathNotUtf8 { path: folder });
    };
    let mut message = OpMappingInfo {
        dump_path: format!("{folder}/"),
        model_name: Some(config.net_name.clone()),
        model_id: Some(config.graph_id),
        flag: LOAD,
        dump_data: if config.tensors {
            Content::Tensors
        } else {
            Content::Statistics
        }
        .into(),
        task: debug_task.map(overflow_task).into_iter().collect(),
        ..OpMappingInfo::default()
    };
    // A device that has steps to pick and no counter dumps nothing, and does not say so.
    if let Some(counters) = counters {
        counters.put_in(&mut message);
        message.dump_step = config.steps.to_string();
    }
    for kernel in selection.in_launch_order() {
        let Some(info) = runtime_info.get(&kernel.name) else {
            return Err(DumpError::MissingTask {
                kernel: kernel.name.clone(),
            });
        };
        message.task.push(kernel_task(selection, kernel, info)?);
    }
    Ok(message)
}

/// Each task has both its ids. Without the stream it would name a task of stream 0, perhaps another model's.
pub(super) fn unload(load: &OpMappingInfo) -> OpMappingInfo {
    let ids = |task: &Task| Task {
        task_id: task.task_id,
        stream_id: task.stream_id,
        ..Task::default()
    };
    OpMappingInfo {
        model_id: load.model_id,
        flag: UNLOAD,
        task: load.task.iter().map(ids).collect(),
        ..OpMappingInfo::default()
    }
}

fn task(id: TaskId, name: &str, op_type: &str) -> Task {
    let op = Some(Op {
        op_name: name.into(),
        op_type: op_type.into(),
    });
    Task {
        task_id: id.task,
        stream_id: id.stream,
        op,
        ..Task::default()
    }
}

fn shape(dims: &[u64]) -> Option<Shape> {
    Some(Shape { dim: dims.into() })
}

fn kernel_task(selection: &Selection, kernel: &Selected, info: &RuntimeInfo) -> Result<Task> {
    let inputs = kernel.inputs.len() as u64;
    let slots = (kernel.inputs.len() + kernel.outputs.len()) as u64;
    let is_elsewhere = *info.args.context() != selection.context;
    if info.args.len() < slots * SLOT_BYTES || is_elsewhere {
        return Err(DumpError::ArgumentTable {
            kernel: kernel.name.clone(),
            slots,
            bytes: info.args.len(),
            is_elsewhere,
        });
    }
    let address = |slot: u64| info.args.address().offset(slot * SLOT_BYTES).get();
    let input = selection
        .operands(kernel, Io::Input)
        .map(|(slot, tensor)| Input {
            data_type: tensor.desc.data_type.number(),
            format: tensor.desc.format.pack(tensor.desc.groups),
            shape: shape(&tensor.desc.shape),
            origin_shape: shape(&tensor.desc.host_shape),
            address: address(slot.index.into()),
            size: tensor.bytes,
            ..Input::default()
        });
    let output = selection
        .operands(kernel, Io::Output)
        .map(|(slot, tensor)| Output {
            origin_shape: shape(&tensor.desc.host_shape),
            ..output(
                &tensor.desc,
                address(inputs + u64::from(slot.index)),
                tensor.bytes,
            )
        });
    let op_type = if kernel.op.is_empty() {
        crate::names::UNKNOWN_TYPE
    } else {
        &kernel.op
    };
    Ok(Task {
        input: input.collect(),
        output: output.collect(),
        ..task(info.task, &kernel.name, op_type)
    })
}

fn output(desc: &TensorDesc, address: u64, size: u64) -> Output {
    Output {
        data_type: desc.data_type.number(),
        format: desc.format.pack(desc.groups),
        shape: shape(&desc.shape),
        original_output_format: desc.format.number().into(),
        address,
        size,
        ..Output::default()
    }
}

fn overflow_task(info: &RuntimeInfo) -> Task {
    let bytes = DumpControl::OVERFLOW_BUFFER_BYTES;
    let record = Output {
        original_name: OVERFLOW_NAME.into(),
        original_output_data_type: DataType::UINT8.number(),
        ..output(
            &TensorDesc::new(DataType::UINT8, &[bytes]),
            info.args.address().get(),
            bytes,
        )
    };
    Task {
        output: vec![record],
        ..task(info.task, OVERFLOW_NAME, OVERFLOW_TYPE)
    }
}
