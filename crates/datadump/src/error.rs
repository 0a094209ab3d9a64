//! The one error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

use device_abstraction::DeviceError;
use kernel_graph::TensorId;
use user_files::Undecodable;

use crate::Slot;
use crate::tensor::LayoutError;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The result of writing or reading a dump.
pub type Result<T, E = DumpError> = std::result::Result<T, E>;

/// Why a dump could not be set up, written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum DumpError {
    /// The configuration is not valid.
    #[error("{}{problem}", path.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())))]
    Config {
        path: Option<PathBuf>,
        problem: String,
    },
    /// The configuration does not decode.
    #[error("{}: {source}, or name its encoding", path.display())]
    ConfigEncoding {
        path: PathBuf,
        source: user_files::ConfigError,
    },
    /// A file or folder cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
    /// A file or folder cannot be written, for example because the disk is full.
    #[error("cannot write {}: {cause}; make room, or choose another folder", path.display())]
    Write {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
    /// A file ends before the data that its header promises.
    #[error(
        "{} is truncated: it has {actual} bytes and its header needs {expected}; \
         wait for the dump to finish, or copy the file again",
        path.display()
    )]
    Truncated {
        path: PathBuf,
        expected: u64,
        actual: u64,
    },
    /// A file is no part of a dump, by its name and by its content. This holds what reading it as one gave.
    #[error(transparent)]
    Foreign(Box<DumpError>),
    /// A file of a dump is damaged, or in a form that is not read.
    #[error("{}: {problem}", path.display())]
    Unreadable { path: PathBuf, problem: String },
    /// A table or msprobe's `dump.json` ends early, as a crash leaves it.
    #[error(
        "{} is cut off after {entries} whole entries, so what ran later is not known; \
         copy it again, or dump that step again",
        path.display()
    )]
    CutOff { path: PathBuf, entries: usize },
    /// A JSON file has a syntax error.
    #[error("{}: line {line}: {source}; use the file as msprobe wrote it", path.display())]
    Malformed {
        path: PathBuf,
        line: usize,
        source: Cause,
    },
    /// A table or a JSON file is over the limit.
    #[error(
        "{} is over the limit of {} GiB for a table or a JSON file; dump fewer kernels in a step",
        path.display(), limit >> 30
    )]
    TooLarge { path: PathBuf, limit: u64 },
    /// Text could not be read, and some of its bytes were not in the encoding.
    #[error("{source} ({undecodable})")]
    Encoding {
        #[source]
        undecodable: Undecodable,
        source: Cause,
    },
    /// Names that did not decode have become the same, so their tensors cannot be paired with another run's.
    #[error(
        "{}: several kernels are called `{name}`, as their names did not decode; name the file's encoding",
        path.display()
    )]
    AmbiguousName { path: PathBuf, name: String },
    /// A folder was given where one file is needed.
    #[error("{} is a folder; name one file, or use `npumem dump scan`", path.display())]
    NotOneFile { path: PathBuf },
    /// Nothing in a dump could be read.
    #[error(
        "{}: it holds no dumped tensors; name the folder that the dump wrote to{}",
        path.display(),
        source.as_ref().map_or(String::new(), |first| format!(" ({skipped} skipped; the first: {first})"))
    )]
    NoTensors {
        path: PathBuf,
        skipped: usize,
        source: Option<Cause>,
    },
    /// A dump has no figure that could show a bad value.
    #[error(
        "{}: none of its tensors can be checked; add \"max\" and \"min\" to statistic_category \
         (for msprobe, set summary_mode to \"statistics\"), or dump tensors",
        path.display()
    )]
    NoFigures { path: PathBuf },
    /// A dump to convert has figures and no values.
    #[error(
        "{}: it holds statistics only, so there is nothing to convert; dump with saved_data \"tensor\", \
         or open msprobe's .pt files with torch.load",
        path.display()
    )]
    NoValues { path: PathBuf },
    /// Two runs have no tensor to compare.
    #[error(
        "{} and {} have no tensor in common: one has {}, the other {}; dump the same kernels and steps",
        paths[0].display(), paths[1].display(), examples[0], examples[1]
    )]
    NothingInCommon {
        paths: [PathBuf; 2],
        examples: [String; 2],
    },
    /// A folder holds an earlier dump, which is never replaced or added to.
    #[error(
        "{} is from an earlier dump, and this one would replace it or be mixed with it; move that away, or choose another folder",
        path.display()
    )]
    EarlierDump { path: PathBuf },
    /// The device was to dump a step, and left no file of it.
    #[error(
        "the device dumped nothing into {}; launch each selected kernel as its task and with RT_KERNEL_DUMPFLAG, \
         and start CANN's receiver first",
        path.display()
    )]
    NothingDumped { path: PathBuf },
    /// A thread that writes files has panicked, which is a bug in this crate.
    #[error("a dump writer panicked; the dump is incomplete")]
    WriterPanicked,
    /// The system refused to start the threads.
    #[error("cannot start the threads: {source}; ask for fewer")]
    Threads { source: Cause },
    /// A pattern of kernels to ignore is empty.
    #[error("an empty pattern would ignore every kernel; give part of a name")]
    EmptyPattern,
    /// A `name-regex(…)` pattern does not parse.
    #[error("{pattern:?} is not a regular expression: {source}")]
    BadPattern { pattern: String, source: Cause },
    /// A tensor is not of the graph that the selection was made for.
    #[error("{0:?} belongs to another graph; make the selection from that one")]
    ForeignTensor(TensorId),
    /// A tensor was described as larger than it is.
    #[error(
        "the shape {shape:?} needs {needed} bytes, and the tensor has {bytes}; correct the description"
    )]
    ShapeTooLarge {
        shape: Vec<u64>,
        needed: u64,
        bytes: u64,
    },
    /// A launch came with fewer buffers than its kernel has operands.
    #[error("kernel {kernel}: no buffer was given for {slot}; give one for each operand")]
    MissingBuffer { kernel: String, slot: Slot },
    /// The dump's folder cannot be named to the device.
    #[error("the device needs a UTF-8 path, not {}; choose another folder", path.display())]
    PathNotUtf8 { path: PathBuf },
    /// A task's name lacks its id.
    #[error("{name:?} does not end in an id; see `unique_name`")]
    NameWithoutId { name: String },
    /// A selected kernel has no task on the device.
    #[error("kernel {kernel} is selected and has no task; give it to `set_runtime_info`")]
    MissingTask { kernel: String },
    /// A kernel was given twice.
    #[error("kernel {kernel} has two tasks; give each kernel once")]
    DuplicateTask { kernel: String },
    /// A task's argument table is too short, or on another device.
    #[error("kernel {kernel} needs {slots} address slots on the dumped device, and has {bytes} bytes{}", if *is_elsewhere { " on another" } else { "" })]
    ArgumentTable {
        kernel: String,
        slots: u64,
        bytes: u64,
        is_elsewhere: bool,
    },
    /// A step counter's buffer is too short.
    #[error(
        "the device reads a step counter as 8 bytes, and this buffer has {bytes}; give a longer one"
    )]
    ShortCounter { bytes: u64 },
    /// A tensor cannot be put in host layout.
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// A device call failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl DumpError {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Read {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Write {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn unreadable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unreadable {
            path: path.into(),
            problem: problem.into(),
        }
    }
}
