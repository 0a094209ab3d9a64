//! What a recording says of the job as a whole.

use serde::Serialize;

/// What made a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordingKind {
    /// `_dump_snapshot` of PyTorch or torch_npu. Sizes are as requested.
    Snapshot,
    /// Ascend's profiler. Sizes are whole blocks.
    AscendProfile,
    /// `torch.profiler`. Sizes are whole blocks, except on the CPU.
    ChromeTrace,
    /// npumem's pool. Sizes are as requested, with their padding.
    Pool,
    /// A run without data. Sizes are as requested.
    DryRun,
    /// A list of lifetimes, which no job need have had.
    Lifetimes,
}

/// The kinds of device whose allocators npumem knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceKind {
    /// The file does not show it, or it is none of the others.
    #[default]
    Unknown,
    /// An Ascend card.
    Npu,
    /// An NVIDIA card.
    Cuda,
    /// The host.
    Cpu,
}

impl DeviceKind {
    /// What its allocators add to each request, as its kernels may touch that much past a tensor.
    pub fn padding_bytes(self) -> u64 {
        if self == Self::Npu {
            device_abstraction::ASCEND_PADDING_BYTES
        } else {
            0
        }
    }

    /// As PyTorch calls it, or `device`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "device",
            Self::Npu => "npu",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        }
    }
}

/// The device that a recording is of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub(crate) kind: DeviceKind,
    pub(crate) name: String,
}

impl Device {
    /// Named as PyTorch would, or `device:0` if its kind is unknown.
    pub fn new(kind: DeviceKind, index: u64) -> Self {
        let name = match kind {
            DeviceKind::Cpu => kind.name().into(),
            _ => format!("{}:{index}", kind.name()),
        };
        Self { kind, name }
    }

    /// From a name such as `npu:4`.
    pub fn named(name: &str) -> Self {
        let is_named = |kind: &DeviceKind| name.split(':').next() == Some(kind.name());
        let known = [DeviceKind::Npu, DeviceKind::Cuda, DeviceKind::Cpu];
        Self {
            kind: known.into_iter().find(is_named).unwrap_or_default(),
            name: name.into(),
        }
    }

    /// From a value of `c10::DeviceType`.
    pub fn of_torch_type(device_type: i64, index: i64) -> Self {
        let prefix = match device_type {
            0 => return Self::new(DeviceKind::Cpu, 0),
            1 => "cuda",
            6 => "hip",
            12 => "xpu",
            13 => "mps",
            15 => "hpu",
            19 => "mtia",
            // `PrivateUse1`, which torch_npu takes. A trace does not say which plug-in had it.
            20 => "npu",
            other => &format!("type{other}"),
        };
        Self::named(&format!("{prefix}:{index}"))
    }

    /// Its kind.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The type may also be given by PyTorch's number, as in `type20:0`.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let by_number = || {
            let (number, index) = name.strip_prefix("type")?.split_once(':')?;
            Some(Self::of_torch_type(
                number.parse().ok()?,
                index.parse().ok()?,
            ))
        };
        self.name == name || by_number().as_ref() == Some(self)
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::new(DeviceKind::Unknown, 0)
    }
}

/// The allocator that served a recording's job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Allocator {
    /// None did, or it is one that npumem has no model of, such as the CPU's.
    #[default]
    Unknown,
    /// The caching allocator of PyTorch or torch_npu.
    Torch(TorchSettings),
    /// npumem's pool.
    Pool,
}

/// How PyTorch's allocator was set. Each is `None` if the file does not show it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TorchSettings {
    /// `expandable_segments`.
    pub expandable_segments: Option<bool>,
    /// `max_split_size_mb`, if it was set.
    pub max_split_bytes: Option<u64>,
    /// The text of `PYTORCH_CUDA_ALLOC_CONF` or its like.
    pub configuration: Option<String>,
}

impl TorchSettings {
    /// Whether the text of its configuration turns them on.
    pub fn asks_for_expandable_segments(&self) -> bool {
        let text = self.configuration.as_deref().unwrap_or_default();
        text.replace(' ', "").contains("expandable_segments:True")
    }
}

/// The process whose pool wrote a file. Times are milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Its rank, if it is one of several.
    pub rank: Option<u32>,
    /// How many ranks its launcher started; 0 if no launcher said.
    pub ranks: u32,
    /// The id of the process that started it.
    pub parent: u32,
    /// When it started.
    pub started_at: u64,
    /// When it began to record.
    pub recorded_at: u64,
}

/// The peaks of what a process held beside its framework's pool. Each is `None` if the profile does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OtherPools {
    /// The most that was live in the pool of CANN's graph engine, GE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ge_peak_live_bytes: Option<u64>,
    /// The most that was live in both pools together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_ge_peak_live_bytes: Option<u64>,
    /// The most that both pools reserved together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_ge_peak_reserved_bytes: Option<u64>,
    /// The most that was live in torch_npu's allocator of workspaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_peak_live_bytes: Option<u64>,
    /// The most that that allocator held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_peak_reserved_bytes: Option<u64>,
    /// The most that the whole process held, as sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process_peak_reserved_bytes: Option<u64>,
    /// The most that all processes held on the device, as sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_peak_used_bytes: Option<u64>,
}
