//! What a tensor's bytes mean: element types, layouts and statistics.

mod blocks;
mod data_type;
mod format;
mod lanes;
mod layout;
mod scalar;
mod statistics;
mod transpose;

pub use data_type::DataType;
pub use format::Format;
pub use layout::{HostOrder, Layout, LayoutError};
pub(crate) use scalar::{FLOAT16_MAX, Scalar};
pub use statistics::Statistics;

pub(crate) type Shape = smallvec::SmallVec<[u64; 4]>;

/// The number of elements. It saturates, so a wild shape fails any comparison with a real size.
pub(crate) fn element_count(shape: &[u64]) -> u64 {
    shape
        .iter()
        .fold(1, |count, &dim| count.saturating_mul(dim))
}

/// The dimensions with `separator` between them.
pub(crate) fn join_dims(shape: &[u64], separator: &str) -> String {
    shape
        .iter()
        .map(u64::to_string)
        .collect::<Vec<_>>()
        .join(separator)
}

/// Which side of a kernel a tensor is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Io {
    /// The kernel reads it.
    Input,
    /// The kernel writes it.
    Output,
}

impl Io {
    /// `input` or `output`.
    pub const fn name(self) -> &'static str {
        match self {
            Io::Input => "input",
            Io::Output => "output",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Io::Input, Io::Output]
            .into_iter()
            .find(|io| io.name().eq_ignore_ascii_case(name))
    }
}

/// One operand of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{} {index}", io.name())]
pub struct Slot {
    /// The side.
    pub io: Io,
    /// The position on that side.
    pub index: u32,
}

/// How a tensor lies in device memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorDesc {
    pub(crate) data_type: DataType,
    pub(crate) format: Format,
    pub(crate) groups: u16,
    pub(crate) shape: Shape,
    pub(crate) host_shape: Shape,
}

impl TensorDesc {
    /// A dense, row-major tensor.
    pub fn new(data_type: DataType, shape: &[u64]) -> Self {
        Self {
            data_type,
            format: Format::ND,
            groups: 0,
            shape: shape.into(),
            host_shape: shape.into(),
        }
    }

    /// The same tensor, laid out on the device in `format` with the dimensions `device_shape`.
    #[must_use]
    pub fn on_device(self, format: Format, device_shape: &[u64]) -> Self {
        Self {
            format,
            shape: device_shape.into(),
            ..self
        }
    }

    /// Sets the group count of a grouped convolution's filter.
    #[must_use]
    pub fn grouped(self, groups: u16) -> Self {
        Self { groups, ..self }
    }

    /// The element type.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The layout on the device.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The dimensions on the device, padding included.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The dimensions as the model sees them. Empty for a scalar, and where a file does not give them.
    pub fn host_shape(&self) -> &[u64] {
        &self.host_shape
    }

    /// The bytes that the device shape needs, if the width of the type is known.
    pub(crate) fn bytes(&self) -> Option<u64> {
        let bits = u128::from(element_count(&self.shape)) * u128::from(self.data_type.bits()?);
        Some(bits.div_ceil(8).try_into().unwrap_or(u64::MAX))
    }
}
