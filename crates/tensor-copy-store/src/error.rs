//! The one error type of this crate.

use device_abstraction::DeviceError;

use crate::Replica;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why replicas could not be linked, read or refreshed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum Error {
    /// Two replicas of one layout differ in size. Nothing changed.
    #[error(
        "`{}` has {} bytes and `{}` has {}, so they cannot be copies; slice the longer one, or name their layouts",
        first.name(), first.len(), second.name(), second.len()
    )]
    SizeMismatch { first: Replica, second: Replica },
    /// Two replicas differ in layout, and the store cannot convert. Nothing changed.
    #[error(
        "`{}` has layout `{}` and `{}` has `{}`; make the store with `CopyStore::with_converter`",
        first.name(), first.layout(), second.name(), second.layout()
    )]
    NoConverter { first: Replica, second: Replica },
    /// A replica's layout was named too late, or twice. Nothing changed.
    #[error("`{}` cannot change its layout to `{wanted}`; name a layout once, before linking", replica.name())]
    LayoutSettled { replica: Replica, wanted: String },
    /// Data for a replica is not of its size.
    #[error("cannot write {given} bytes to `{}`, which has {}", replica.name(), replica.len())]
    WrongLength { replica: Replica, given: u64 },
    /// The replica that held the newest value left the group before a refresh.
    #[error(
        "`{}` is stale and no copy of it is current; write it and call `mark_modified`", replica.name()
    )]
    NoCurrentCopy { replica: Replica },
    /// Some copies failed. The others were made, and another refresh tries only these.
    #[error("cannot refresh {} from `{}`: {cause}", list(stale), from.name())]
    Refresh {
        from: Replica,
        stale: Vec<Replica>,
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The device failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

fn list(replicas: &[Replica]) -> String {
    replicas
        .iter()
        .map(|replica| format!("`{}`", replica.name()))
        .collect::<Vec<_>>()
        .join(", ")
}
