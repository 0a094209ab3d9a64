//! The device's side of dumping, for the mock.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use device_abstraction::mock::{Hook, HookResult, KernelInfo, KernelMemory};
use device_abstraction::raw::RawTarget;
use device_abstraction::{DeviceAddress, OverflowMode, TaskId};
use prost::Message;

use super::message::{LOAD, UNLOAD};
use crate::config::Steps;
use crate::files::{timestamp, write_parts};
use crate::names::{DumpedLaunch, file_safe};
use crate::proto::header::{self, DumpData, OpInput, OpOutput, OriginalOp};
use crate::proto::mapping::{self, AddressType, Content, OpMappingInfo, Task};
use crate::read::old_overflow_record;
use crate::table::{DEVICE_HEADER, Row};
use crate::{DataType, Format, Io, Slot, Statistics, TensorDesc};

const READ_PIECE_BYTES: u64 = 1 << 20;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Does on a mock what Ascend's device-side program and CANN's receiver do with an `OpMappingInfo`.
///
/// Install it with [`MockDevice::set_hook`](device_abstraction::mock::MockDevice::set_hook). It follows the
/// published source of that program and knows only the bytes that it is sent. A task is dumped after it has
/// run, so an input that the kernel overwrites shows its new value. A failed write fails the kernel.
#[derive(Debug, Default)]
pub struct SimulatedDump {
    tasks: BTreeMap<TaskId, Vec<(Arc<Model>, Task)>>,
    /// How many `end_graph` tasks have run, by model.
    ended: BTreeMap<Option<u32>, u64>,
    watches: Vec<Watch>,
}

/// A load message without its tasks.
#[derive(Debug)]
struct Model {
    info: OpMappingInfo,
    steps: Steps,
}

#[derive(Debug)]
struct Watch {
    target: RawTarget,
    mode: OverflowMode,
    buffer: DeviceAddress,
    task: TaskId,
}

/// A tensor as it was found in device memory.
struct Fetched {
    slot: Slot,
    desc: TensorDesc,
    address: u64,
    /// Empty if the address is null.
    bytes: Vec<u8>,
}

fn id_of(task: &Task) -> TaskId {
    TaskId {
        stream: task.stream_id,
        task: task.task_id,
    }
}

impl Hook for SimulatedDump {
    fn load_info(&mut self, message: &[u8], _: &mut KernelMemory<'_>) -> HookResult {
        let mut info = OpMappingInfo::decode(message)?;
        let tasks = std::mem::take(&mut info.task);
        match info.flag {
            LOAD => {
                let model = Arc::new(Model {
                    steps: Steps::parse_on_device(&info.dump_step)?,
                    info,
                });
                for task in tasks {
                    self.tasks
                        .entry(id_of(&task))
                        .or_default()
                        .push((model.clone(), task));
                }
            }
            UNLOAD => {
                tasks
                    .iter()
                    .for_each(|task| drop(self.tasks.remove(&id_of(task))));
                if info.model_id.is_some() {
                    self.ended.remove(&info.model_id);
                    self.tasks.values_mut().for_each(|entries| {
                        entries.retain(|(model, _)| model.info.model_id != info.model_id)
                    });
                }
            }
            flag => return Err(format!("flag {flag} is neither load nor unload").into()),
        }
        Ok(())
    }

    fn register_overflow(
        &mut self,
        target: RawTarget,
        mode: OverflowMode,
        buffer: DeviceAddress,
        task: TaskId,
    ) {
        self.watches.push(Watch {
            target,
            mode,
            buffer,
            task,
        });
    }

    fn unregister_overflow(&mut self, target: RawTarget) {
        self.watches.retain(|watch| watch.target != target);
    }

    fn after_kernel(&mut self, kernel: &KernelInfo, memory: &mut KernelMemory<'_>) -> HookResult {
        let Some(entries) = self.tasks.get(&kernel.task) else {
            return Ok(());
        };
        for (model, _) in entries.iter().filter(|(_, task)| task.end_graph) {
            *self.ended.entry(model.info.model_id).or_default() += 1;
        }
        let overflow = kernel
            .overflow
            .zip(entries.first())
            .and_then(|(kind, (model, _))| {
                Some((
                    kind,
                    model,
                    self.watches.iter().find(|watch| {
                        self.covers(watch, kernel, model) && watch.mode.overlaps(kind)
                    })?,
                ))
            });
        if kernel.dump || overflow.is_some() {
            self.dump(kernel.task, memory)?;
        }
        if let Some((kind, model, watch)) = overflow {
            memory.poke(
                watch.buffer,
                &old_overflow_record(kind, model.info.model_id.unwrap_or(0), kernel.task),
            )?;
            self.dump(watch.task, memory)?;
        }
        Ok(())
    }
}

impl SimulatedDump {
    /// The mock does not say which model a kernel is in, so a model's watch covers what was loaded with it.
    fn covers(&self, watch: &Watch, kernel: &KernelInfo, model: &Arc<Model>) -> bool {
        match watch.target {
            RawTarget::Stream(stream) => stream == kernel.stream,
            _ => self
                .tasks
                .get(&watch.task)
                .into_iter()
                .flatten()
                .any(|(other, _)| Arc::ptr_eq(model, other)),
        }
    }

    fn dump(&self, id: TaskId, memory: &mut KernelMemory<'_>) -> HookResult {
        for (model, task) in self
            .tasks
            .get(&id)
            .into_iter()
            .flatten()
            .filter(|(_, task)| !task.end_graph)
        {
            let info = &model.info;
            let step = match info.step_id_addr {
                Some(_) => {
                    let mut counter = |address: Option<u64>| {
                        address.map_or(Ok(0), |address| read_u64(memory, address))
                    };
                    let per_epoch = counter(info.iterations_per_loop_addr)?.wrapping_add(1);
                    counter(info.step_id_addr)?
                        .wrapping_mul(per_epoch)
                        .wrapping_add(counter(info.loop_cond_addr)?)
                }
                None if info.dump_step.is_empty() => {
                    self.ended.get(&info.model_id).copied().unwrap_or(0)
                }
                None => continue,
            };
            let mut sizes = task
                .input
                .iter()
                .map(|input| input.size)
                .chain(task.output.iter().map(|output| output.size));
            if model.steps.contains(step) && sizes.any(|size| size > 0) {
                write_task(info, task, step, memory)?;
            }
        }
        Ok(())
    }
}

fn read_u64(memory: &mut KernelMemory<'_>, address: u64) -> Outcome<u64> {
    let mut bytes = [0; 8];
    memory.peek(DeviceAddress::new(address), &mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

/// Reads in pieces, so that a wild size is a bad access and not an allocation.
fn read_bytes(memory: &mut KernelMemory<'_>, address: u64, size: u64) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    while address != 0 && (bytes.len() as u64) < size {
        let start = bytes.len();
        bytes.resize(
            start + (size - start as u64).min(READ_PIECE_BYTES) as usize,
            0,
        );
        memory.peek(
            DeviceAddress::new(address).offset(start as u64),
            &mut bytes[start..],
        )?;
    }
    Ok(bytes)
}

fn follow(memory: &mut KernelMemory<'_>, address: u64, kind: AddressType) -> Outcome<u64> {
    let hops = match kind {
        AddressType::Raw => 0,
        AddressType::Traditional => 1,
        AddressType::NoTiling => 2,
        other => return Err(format!("{} is not simulated", other.as_str_name()).into()),
    };
    (0..hops).try_fold(address, |address, _| {
        if address == 0 {
            Ok(0)
        } else {
            read_u64(memory, address)
        }
    })
}

fn dims(shape: Option<&mapping::Shape>) -> &[u64] {
    shape.map_or(&[], |shape| &shape.dim)
}

fn fetch_all(task: &Task, memory: &mut KernelMemory<'_>) -> Outcome<Vec<Fetched>> {
    // Inputs and outputs are different types with the same fields.
    macro_rules! side {
        ($io:expr, $tensors:expr) => {
            (0..).zip(&$tensors).map(|(index, tensor)| {
                let (format, groups) = Format::unpack(tensor.format);
                let desc = TensorDesc::new(
                    DataType::from_number(tensor.data_type),
                    dims(tensor.origin_shape.as_ref()),
                );
                let desc = desc
                    .on_device(format, dims(tensor.shape.as_ref()))
                    .grouped(groups);
                (
                    Slot { io: $io, index },
                    desc,
                    tensor.address,
                    tensor.addr_type(),
                    tensor.size,
                )
            })
        };
    }
    let tensors = side!(Io::Input, task.input).chain(side!(Io::Output, task.output));
    tensors
        .map(|(slot, desc, address, kind, size)| {
            let address = follow(memory, address, kind)?;
            Ok(Fetched {
                slot,
                desc,
                address,
                bytes: read_bytes(memory, address, size)?,
            })
        })
        .collect()
}

fn write_task(
    info: &OpMappingInfo,
    task: &Task,
    step: u64,
    memory: &mut KernelMemory<'_>,
) -> HookResult {
    let mut folder = PathBuf::from(&info.dump_path);
    folder.extend(info.model_name.as_deref().map(file_safe));
    folder.extend(info.model_id.map(|id| id.to_string()));
    folder.extend(info.step_id_addr.map(|_| step.to_string()));
    let op = task.op.clone().unwrap_or_default();
    let launch = DumpedLaunch::new(
        &op.op_type,
        &op.op_name,
        task.task_id,
        task.stream_id,
        timestamp(),
    );
    let tensors = fetch_all(task, memory)?;

    if info.dump_data() == Content::Statistics && op.op_type != crate::read::OVERFLOW_TYPE {
        let lines = tensors.iter().map(
            |Fetched {
                 slot, desc, bytes, ..
             }| {
                let needed = desc.bytes().map_or(bytes.len(), |needed| {
                    needed.min(bytes.len() as u64) as usize
                });
                Row {
                    slot: *slot,
                    desc,
                    bytes,
                    statistics: Statistics::of(desc.data_type, &bytes[..needed]),
                }
                .device_line()
            },
        );
        let parts = [DEVICE_HEADER.into(), lines.collect::<String>()];
        write_parts(
            &folder,
            &(launch.file_stem() + ".csv"),
            &parts.each_ref().map(String::as_bytes),
        )?;
        return Ok(());
    }

    let mut header = file_header(task, &tensors);
    header.op_name = op.op_name;
    header.dump_time = launch.time;
    let mut extras = Vec::new();
    for buffer in &task.buffer {
        header.buffer.push(header::OpBuffer {
            buffer_type: buffer.buffer_type,
            size: buffer.size,
            ..Default::default()
        });
        extras.push(read_bytes(memory, buffer.address, buffer.size)?);
    }
    for space in &task.space {
        header.space.push(header::Workspace {
            r#type: space.r#type,
            size: space.size,
            ..Default::default()
        });
        extras.push(read_bytes(memory, space.data_addr, space.size)?);
    }
    let header = header.encode_to_vec();
    let length = (header.len() as u64).to_le_bytes();
    let payload = tensors
        .iter()
        .map(|tensor| &tensor.bytes)
        .chain(&extras)
        .map(Vec::as_slice);
    write_parts(
        &folder,
        &launch.file_stem(),
        &[&length[..], &header]
            .into_iter()
            .chain(payload)
            .collect::<Vec<_>>(),
    )?;
    Ok(())
}

fn file_header(task: &Task, tensors: &[Fetched]) -> DumpData {
    let shape = |dims: &[u64]| Some(header::Shape { dim: dims.into() });
    macro_rules! entry {
        ($type:ident, $given:expr, $found:expr) => {
            $type {
                data_type: $given.data_type,
                format: $found.desc.format.number().into(),
                sub_format: $found.desc.groups.into(),
                shape: shape(&$found.desc.shape),
                original_shape: shape(&$found.desc.host_shape),
                size: $given.size,
                address: $found.address,
                offset: $given.offset,
                ..$type::default()
            }
        };
    }
    let (inputs, outputs) = tensors.split_at(task.input.len());
    let output = task
        .output
        .iter()
        .zip(outputs)
        .map(|(given, found)| OpOutput {
            original_op: (!given.original_name.is_empty()).then(|| OriginalOp {
                name: given.original_name.clone(),
                output_index: given.original_output_index as u32,
                data_type: given.original_output_data_type,
                format: given.original_output_format,
            }),
            ..entry!(OpOutput, given, found)
        });
    DumpData {
        version: "2.0".into(),
        input: task
            .input
            .iter()
            .zip(inputs)
            .map(|(given, found)| entry!(OpInput, given, found))
            .collect(),
        output: output.collect(),
        attr: task
            .attr
            .iter()
            .map(|attr| header::OpAttr {
                name: attr.name.clone(),
                value: attr.value.clone(),
            })
            .collect(),
        ..DumpData::default()
    }
}
