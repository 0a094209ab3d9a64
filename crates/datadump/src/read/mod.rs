//! Reading dumps: the device's files, `.npy` files, tables of statistics, and msprobe's `dump.json`.
//!
//! [`DumpFile::open`] reads a header and checks it against the file's length. Tensor data is read only when
//! it is asked for, and in pieces.

mod binary;
mod figures;
mod file;
mod mapping;
mod msprobe;
mod open;
mod overflow;
mod source;
mod stored;
mod tables;
mod tree;

pub use figures::Figures;
pub use file::{DumpFile, FileKind, KernelDump};
pub(crate) use msprobe::Sites;
pub use msprobe::{Frame, Site};
#[cfg(feature = "mock")]
pub(crate) use overflow::old_overflow_record;
pub(crate) use overflow::{OVERFLOW_NAME, OVERFLOW_TYPE};
pub use overflow::{OverflowRecord, OverflowUnit};
pub use stored::StoredTensor;
pub(crate) use stored::{CHUNK_BYTES, Data};
pub(crate) use tree::{Folder, Tree};

pub use crate::names::DumpedLaunch;
pub(crate) use crate::table::six_digits;
