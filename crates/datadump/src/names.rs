//! The names of dump files, and kernel names as they appear in them.

use std::fmt;

use crate::{DataType, Format, Io, Slot};

pub(crate) const STATISTICS_FILE: &str = "statistic.csv";
/// Marks a step of which the byte budget left tensors with neither a file nor statistics.
pub(crate) const OVER_BUDGET_FILE: &str = "over_budget.txt";
/// Lists the files whose names were too long, as `<file>,<name>`.
pub(crate) const MAPPING_FILE: &str = "mapping.csv";

/// msprobe's file of one step on one rank.
pub(crate) const DUMP_FILE: &str = "dump.json";
pub(crate) const STACK_FILE: &str = "stack.json";
pub(crate) const PARENT_FILE: &str = "construct.json";
/// What lies beside it. None of these is read as a dump of its own.
pub(crate) const COMPANIONS: [&str; 3] = [STACK_FILE, PARENT_FILE, VALUES_FOLDER];
pub(crate) const VALUES_FOLDER: &str = "dump_tensor_data";
/// Where msprobe notes the calls that it could not dump.
pub(crate) const ERROR_FILE: &str = "dump_error_info.log";

/// A shorter number at the end of a name is not taken for a time.
const LEAST_TIME_DIGITS: usize = 10;

/// Stands for an empty operator type, which would make a hidden file.
pub(crate) const UNKNOWN_TYPE: &str = "Kernel";

/// A name as one field of a file name. It cannot name another folder.
pub(crate) fn file_safe(name: &str) -> String {
    name.replace(
        |c: char| matches!(c, ' ' | '.' | '/' | '\\') || c.is_control(),
        "_",
    )
}

/// One launch of a kernel, as a dump names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DumpedLaunch {
    /// The operator type; empty if the file's name does not give it.
    pub op_type: String,
    /// The kernel's name. Unless a header gives it, `_` stands for each space, dot and slash.
    pub name: String,
    /// The task id.
    pub task: Option<u32>,
    /// The stream id, which older releases leave out.
    pub stream: Option<u32>,
    /// When it was dumped, in microseconds since 1970; 0 if the dump does not say.
    pub time: u64,
    /// Its number in execution order, in a dump that counts kernels instead of timing them.
    pub sequence: Option<u64>,
}

impl DumpedLaunch {
    pub(crate) fn new(op_type: &str, name: &str, task: u32, stream: u32, time: u64) -> Self {
        let op_type = file_safe(if op_type.is_empty() {
            UNKNOWN_TYPE
        } else {
            op_type
        });
        Self {
            op_type,
            name: file_safe(name),
            task: Some(task),
            stream: Some(stream),
            time,
            sequence: None,
        }
    }

    /// Grows in execution order, as far as the dump gives one.
    pub(crate) fn stamp(&self) -> (u64, Option<u64>) {
        (self.time, self.sequence)
    }

    /// Whether it is msprobe's entry for the gradients of a module's parameters.
    pub(crate) fn is_parameter_gradient(&self) -> bool {
        let mut last_parts = self.name.rsplit('.').take(2);
        last_parts.any(|part| part == "parameters_grad")
    }

    /// Whether its name puts it in the backward pass. MindSpore's scope for that is `Gradients`.
    pub(crate) fn is_backward(&self) -> bool {
        let mut last_parts = self.name.rsplit('.').take(2);
        last_parts.any(|part| matches!(part, "backward" | "parameters_grad"))
            || self.name.starts_with("Gradients")
            || self.op_type.ends_with("Grad")
    }

    /// Whether it is one of msprobe's calls that bring in other ranks' data.
    pub(crate) fn is_collective(&self) -> bool {
        self.name.starts_with("Distributed.")
    }

    pub(crate) fn is_same_task(&self, other: &Self) -> bool {
        (&self.name, &self.op_type, self.task, self.stream)
            == (&other.name, &other.op_type, other.task, other.stream)
    }

    /// `<op_type>.<op_name>.<task_id>.<stream_id>.<microseconds>`
    pub(crate) fn file_stem(&self) -> String {
        let task = self.task.unwrap_or(0);
        let stream = self.stream.unwrap_or(0);
        format!(
            "{}.{}.{task}.{stream}.{}",
            self.op_type, self.name, self.time
        )
    }

    /// Reads what [`Self::file_stem`] writes, also without the stream, and with the four fields that an FFTS+
    /// task adds.
    pub(crate) fn parse(stem: &str) -> Option<Self> {
        let mut fields = stem.split('.');
        let op_type = fields.next()?.to_owned();
        let name = fields.next()?.to_owned();
        let numbers = fields
            .map(|field| field.parse().ok())
            .collect::<Option<Vec<u64>>>()?;
        let (task, stream, time) = match numbers[..] {
            [task, time] => (task, None, time),
            [task, stream, time, ..] => (task, Some(stream.try_into().ok()?), time),
            _ => return None,
        };
        Some(Self {
            op_type,
            name,
            task: Some(task.try_into().ok()?),
            stream,
            time,
            sequence: None,
        })
    }

    /// Reads the name of a `.npy` file, without its extension. One that follows no convention stands for the
    /// output of a kernel of that name.
    pub(crate) fn parse_array(stem: &str) -> (Self, Slot, Option<Format>) {
        if let Some(parsed) = Self::parse_tensor(stem) {
            return parsed;
        }
        let (launch, index) = Self::parse_timed_output(stem).unwrap_or_else(|| {
            let (name, sequence) = split_counter(stem).unzip();
            let launch = Self {
                name: name.unwrap_or(stem).into(),
                sequence,
                ..Self::default()
            };
            (launch, 0)
        });
        let io = Io::Output;
        (launch, Slot { io, index }, None)
    }

    /// Reads `<name>.<output>.<microseconds>`, as Huawei's tools name a reference run's arrays.
    fn parse_timed_output(stem: &str) -> Option<(Self, u32)> {
        let mut fields = stem.rsplitn(3, '.');
        let time = fields.next().filter(|it| it.len() >= LEAST_TIME_DIGITS)?;
        let index = fields.next()?.parse().ok()?;
        let launch = Self {
            name: fields.next()?.into(),
            time: time.parse().ok()?,
            ..Self::default()
        };
        Some((launch, index))
    }

    /// Reads `<stem>.<io>.<slot>[.<format>[.<type>]]`.
    fn parse_tensor(name: &str) -> Option<(Self, Slot, Option<Format>)> {
        let fields: Vec<_> = name.split('.').collect();
        let (at, io) = fields
            .iter()
            .enumerate()
            .skip(4)
            .find_map(|(at, field)| Some((at, Io::from_name(field)?)))?;
        let slot = Slot {
            io,
            index: fields.get(at + 1)?.parse().ok()?,
        };
        let format = fields.get(at + 2).and_then(|name| Format::from_name(name));
        Some((Self::parse(&fields[..at].join("."))?, slot, format))
    }
}

/// Reads MindSpore's `TensorDump` names: `<name>_<type>_<counter>`, and in release 2.3 `<counter>_<name>`.
fn split_counter(stem: &str) -> Option<(&str, u64)> {
    let trailing = || {
        let (rest, counter) = stem.rsplit_once('_')?;
        let mut cuts = rest.rmatch_indices('_').map(|(at, _)| at);
        let cut = cuts.find(|&at| DataType::from_name(&rest[at + 1..]).is_some())?;
        Some((&rest[..cut], counter.parse().ok()?))
    };
    let leading = || {
        let (counter, name) = stem.split_once('_')?;
        Some((name, counter.parse().ok()?))
    };
    trailing().or_else(leading)
}

impl fmt::Display for DumpedLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The names come from files, and must not steer a terminal.
        let printable = |text: &str| text.replace(char::is_control, "\u{FFFD}");
        f.write_str(&printable(&self.name))?;
        if self.op_type.is_empty() {
            Ok(())
        } else {
            write!(f, " ({})", printable(&self.op_type))
        }
    }
}
