//! msprobe's `dump.json`: the figures of each operator and module that ran in one step on one rank.
//!
//! The order of its keys is the order of execution. It holds bare `NaN` and `Infinity`, which `jiter` reads and
//! strict JSON parsers do not.

mod json;
mod sites;
mod values;

use jiter::{Jiter, JiterError, JsonValue, Peek};

pub(crate) use sites::Sites;
pub use sites::{Frame, Site};

use super::file::Cut;
use super::source::Source;
use super::{Data, DumpFile, DumpedLaunch, Figures, FileKind, KernelDump, StoredTensor};
use crate::names::DUMP_FILE;
use crate::tensor::Shape;
use crate::{DataType, DumpError, Io, Result, Slot, TensorDesc};
use json::{for_each_member, is_early_end, malformed};

/// The task `nan_check` records, for each entry, the device's overflow register in place of figures.
const FLAG: &str = "is_nan";
/// What stands for it until msprobe has fetched it from the device.
const PENDING_FLAG: &str = "is_nan_index";

/// Bounds the memory of operands' names, however deep and long the keys are.
const LONGEST_OPERAND_NAME: usize = 200;

/// Calls that fill an argument without reading it: the call, and the argument's position and keyword.
const FILLED_ARGUMENTS: &[(&str, &str, &str)] = &[
    ("Distributed.recv", "0", "tensor"),
    ("Distributed.irecv", "0", "tensor"),
    ("Distributed.broadcast", "0", "tensor"),
    ("Distributed.scatter", "0", "tensor"),
    ("Distributed.gather", "1", "gather_list"),
    ("Distributed.all_gather", "0", "tensor_list"),
    ("Distributed.all_gather_into_tensor", "0", "output_tensor"),
    ("Distributed._all_gather_base", "0", "output_tensor"),
    ("Distributed.reduce_scatter", "0", "output"),
    ("Distributed.reduce_scatter_tensor", "0", "output"),
    ("Distributed._reduce_scatter_base", "0", "output"),
    ("Distributed.all_to_all", "0", "output_tensor_list"),
    ("Distributed.all_to_all_single", "0", "output"),
    ("Tensor.copy_", "0", "self"),
    ("Tensor.fill_", "0", "self"),
    ("Tensor.zero_", "0", "self"),
    ("Tensor.normal_", "0", "self"),
    ("Tensor.uniform_", "0", "self"),
    ("Tensor.bernoulli_", "0", "self"),
    ("Tensor.exponential_", "0", "self"),
];
/// Operators whose outputs hold whatever was in the memory before.
const ALLOCATORS: [&str; 4] = ["empty", "empty_like", "empty_strided", "new_empty"];

pub(super) fn read(source: &Source<'_>, text: &str) -> Result<DumpFile> {
    let bytes = text.as_bytes();
    let mut file = DumpFile::new(FileKind::Msprobe, Vec::new());
    let mut json = Jiter::new(bytes).with_allow_inf_nan();
    let error = match read_entries(source, &mut json, &mut file.kernels) {
        Ok(true) if !file.kernels.is_empty() => return Ok(file),
        Ok(true) => source.unreadable(
            "it has no entries; check msprobe's list and scope, and that the job reached stop()",
        ),
        Ok(false) => {
            let error =
                source.unreadable("it is JSON without a \"data\" object; give msprobe's dump.json");
            // MindSpore's configuration often has that name too.
            if source.name == DUMP_FILE {
                return Err(DumpError::Foreign(error.into()));
            }
            error
        }
        Err(error) if !is_early_end(&error) => malformed(&source.path, bytes, error),
        Err(_) => {
            file.cut = Some(Cut::Entries);
            match file.cut(&source.path) {
                Some(error) if file.kernels.is_empty() => error,
                _ => return Ok(file),
            }
        }
    };
    // Under any name, a file with tensors is msprobe's.
    match file.kernels.iter().any(|it| !it.tensors.is_empty()) {
        true => Err(error),
        false => Err(source.as_foreign(error)),
    }
}

/// Parses one entry at a time, so those before an error are kept. Returns whether there was a `data` object.
fn read_entries(
    source: &Source<'_>,
    json: &mut Jiter<'_>,
    kernels: &mut Vec<KernelDump>,
) -> Result<bool, JiterError> {
    let mut has_data = false;
    for_each_member(json, |key, json| {
        // msprobe writes the task first, so a tool such as `jq -S` has moved the keys, and the order with them.
        if key == "task" && has_data {
            for kernel in kernels.iter_mut() {
                kernel.launch.sequence = None;
            }
        }
        if key != "data" || json.peek()? != Peek::Object {
            return json.next_skip();
        }
        has_data = true;
        for_each_member(json, |name, json| {
            let launch = DumpedLaunch {
                op_type: op_type(&name).into(),
                name,
                sequence: Some(kernels.len() as u64),
                ..DumpedLaunch::default()
            };
            kernels.push(read_kernel(source, launch, &json.next_value()?));
            Ok(())
        })
    })?;
    json.finish()?;
    Ok(has_data)
}

/// `log` in `Torch.log.1.forward`, and `Linear` in `Module.fc1.Linear.forward.0`.
fn op_type(name: &str) -> &str {
    name.rsplit('.').nth(2).unwrap_or_default()
}

fn read_kernel(source: &Source<'_>, launch: DumpedLaunch, entry: &JsonValue<'_>) -> KernelDump {
    let mut operands = Operands {
        source,
        kernel: KernelDump {
            launch,
            ..KernelDump::default()
        },
        counts: [0; 2],
    };
    if let JsonValue::Object(fields) = entry {
        let is_gradient = operands.kernel.launch.is_parameter_gradient();
        for (field, value) in fields.iter() {
            match &**field {
                "is_recompute" | FLAG | PENDING_FLAG => {}
                _ if is_gradient => operands.collect(Io::Output, field, value),
                "output" => operands.collect(Io::Output, field, value),
                _ => operands.collect(Io::Input, field, value),
            }
        }
    }
    if let Some(flag) = member(entry, FLAG) {
        operands.flag(real(flag).map(|register| register != 0.0));
    }
    let mut kernel = operands.kernel;
    kernel.tensors.sort_by_key(StoredTensor::slot);
    kernel.tensors.shrink_to_fit();
    kernel
}

/// Gathers the tensors and plain values of one entry from its nested lists and objects.
struct Operands<'a> {
    source: &'a Source<'a>,
    kernel: KernelDump,
    /// The tensors so far, by [`Io`].
    counts: [u32; 2],
}

impl Operands<'_> {
    fn collect(&mut self, io: Io, name: &str, value: &JsonValue<'_>) {
        let name = &name[..name.floor_char_boundary(LONGEST_OPERAND_NAME)];
        let is_typed = matches!(member(value, "type"), Some(JsonValue::Str(_)));
        match value {
            JsonValue::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.collect(io, &format!("{name}.{index}"), item);
                }
            }
            _ if is_typed && member(value, "shape").is_some() => self.add_tensor(io, name, value),
            _ if is_typed && member(value, "value").is_some() => {
                if let Some(text) = member(value, "value").and_then(plain_text) {
                    self.kernel.attributes.push((name.into(), text));
                }
            }
            JsonValue::Object(fields) => {
                for (key, field) in fields.iter() {
                    self.collect(io, &format!("{name}.{key}"), field);
                }
            }
            _ => {}
        }
    }

    /// Gives the outputs their kernel's flag, which says nothing of the inputs.
    fn flag(&mut self, flagged: Option<bool>) {
        let can_show_it = |it: &StoredTensor| {
            it.slot().io == Io::Output && !it.is_always_finite() && !it.unjudged
        };
        if flagged != Some(false) && !self.kernel.tensors.iter().any(can_show_it) {
            self.add_tensor(Io::Output, FLAG, &JsonValue::Null);
        }
        for tensor in &mut self.kernel.tensors {
            let is_output = tensor.slot().io == Io::Output;
            match &mut tensor.data {
                Data::Figures(figures) if is_output => figures.flagged = flagged,
                _ => tensor.unjudged = true,
            }
        }
    }

    fn add_tensor(&mut self, io: Io, name: &str, value: &JsonValue<'_>) {
        let text = |key| member(value, key).and_then(plain_text);
        let real = |key| member(value, key).and_then(real);
        let data_type = text("dtype")
            .and_then(|name| DataType::from_name(name.rsplit('.').next()?))
            .unwrap_or(DataType::from_number(0));
        let shape = member(value, "shape").and_then(shape).unwrap_or_default();
        let desc = TensorDesc::new(data_type, &shape);
        let figures = Figures {
            max: real("Max"),
            min: real("Min"),
            mean: real("Mean"),
            l2_norm: real("Norm"),
            hash: text("md5"),
            has_all_digits: true,
            ..Figures::default()
        };
        let index = self.counts[io as usize];
        self.counts[io as usize] += 1;
        let bytes = desc.bytes().unwrap_or(0);
        let mut tensor = StoredTensor::new(
            self.source,
            Slot { io, index },
            desc,
            bytes,
            Data::Figures(figures.into()),
        );
        tensor.unjudged = is_uninitialised(&self.kernel.launch, name);
        tensor.operand = Some(name.into());
        tensor.values_file = text("data_name").map(Into::into);
        self.kernel.tensors.push(tensor);
    }
}

fn is_uninitialised(launch: &DumpedLaunch, operand: &str) -> bool {
    let mut parts = operand.split('.');
    let field = parts.next().unwrap_or_default();
    let argument = parts.next().unwrap_or_default();
    let fills_it = |&(call, position, keyword): &(&str, &str, &str)| {
        let after_call = launch.name.strip_prefix(call);
        after_call.is_some_and(|rest| rest.starts_with('.'))
            && [("input_args", position), ("input_kwargs", keyword)].contains(&(field, argument))
    };
    ALLOCATORS.contains(&&*launch.op_type) && operand != FLAG
        || (field, argument) == ("input_kwargs", "out")
        || FILLED_ARGUMENTS.iter().any(fills_it)
}

fn member<'v, 'j>(object: &'v JsonValue<'j>, key: &str) -> Option<&'v JsonValue<'j>> {
    let JsonValue::Object(fields) = object else {
        return None;
    };
    let (_, value) = fields.iter().find(|(name, _)| name == key)?;
    Some(value)
}

fn real(value: &JsonValue<'_>) -> Option<f64> {
    match value {
        JsonValue::Float(value) => Some(*value),
        JsonValue::Int(value) => Some(*value as f64),
        JsonValue::Bool(value) => Some(u8::from(*value).into()),
        other => plain_text(other)?.parse().ok(),
    }
}

fn plain_text(value: &JsonValue<'_>) -> Option<String> {
    match value {
        JsonValue::Str(text) => Some(text.to_string()),
        JsonValue::Bool(value) => Some(value.to_string()),
        JsonValue::Int(value) => Some(value.to_string()),
        JsonValue::BigInt(value) => Some(value.to_string()),
        JsonValue::Float(value) => Some(format!("{value:?}")),
        _ => None,
    }
}

fn shape(value: &JsonValue<'_>) -> Option<Shape> {
    let JsonValue::Array(dims) = value else {
        return None;
    };
    let dim = |dim: &JsonValue<'_>| match dim {
        JsonValue::Int(dim) => u64::try_from(*dim).ok(),
        other => plain_text(other)?.trim_end_matches(".0").parse().ok(),
    };
    dims.iter().map(dim).collect()
}
