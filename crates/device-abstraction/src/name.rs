//! How a user names a device.

use std::str::FromStr;

/// Ascend's kernels may touch this many bytes past a tensor, so its allocators add them to each request.
pub const ASCEND_PADDING_BYTES: u64 = 32;

/// A device that can be opened. It is written `mock`, `host` or `ascend:N`, and `ascend` alone is the first card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum DeviceName {
    /// The simulation, which also looks for races.
    #[display("mock")]
    Mock,
    /// The machine's own memory.
    #[display("host")]
    Host,
    /// The Ascend card with this index.
    #[display("ascend:{_0}")]
    Ascend(u32),
}

impl DeviceName {
    /// What an allocator on it adds to each request.
    pub const fn padding_bytes(self) -> u64 {
        match self {
            Self::Mock | Self::Host => 0,
            Self::Ascend(_) => ASCEND_PADDING_BYTES,
        }
    }
}

/// Text that is no [`DeviceName`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write mock, host, ascend, or ascend:N for the card with index N")]
#[non_exhaustive]
pub struct UnknownDevice;

impl FromStr for DeviceName {
    type Err = UnknownDevice;

    fn from_str(text: &str) -> Result<Self, UnknownDevice> {
        match text {
            "mock" => Ok(Self::Mock),
            "host" => Ok(Self::Host),
            "ascend" => Ok(Self::Ascend(0)),
            _ => {
                let index = text.strip_prefix("ascend:").ok_or(UnknownDevice)?;
                index.parse().map(Self::Ascend).or(Err(UnknownDevice))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_nothing_else_is_one() {
        for name in [DeviceName::Mock, DeviceName::Host, DeviceName::Ascend(7)] {
            assert_eq!(name.to_string().parse(), Ok(name));
        }
        assert_eq!("ascend".parse(), Ok(DeviceName::Ascend(0)));
        for text in ["", "cuda", "ascend:", "ascend:-1", "host:0"] {
            assert_eq!(text.parse::<DeviceName>(), Err(UnknownDevice));
        }
    }
}
