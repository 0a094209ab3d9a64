//! Which tensors are copies of one another, and refreshing them.
//!
//! A [`Replica`] is one copy of a tensor, on a device or on the host. [`CopyStore::insert`] links two, and
//! all that are linked, however indirectly, form a [`Group`]. After a write, [`CopyStore::mark_modified`]
//! makes the others stale and [`CopyStore::refresh`] copies to them in stream order.
//!
//! ```
//! use device_abstraction::mock::MockDevice;
//! use tensor_copy_store::{CopyStore, Replica};
//!
//! let mock = MockDevice::new(1 << 30);
//! let stream = mock.context().create_stream()?;
//! let buffer = mock.context().alloc(4)?;
//! let master = Replica::on_host("w", vec![0; 4]);
//! let copy = Replica::on_device("w on the card", buffer.clone(), &stream)?;
//! let store = CopyStore::new();
//! store.insert(&copy, &master)?; // the second holds the value
//! assert_eq!(store.refresh(&copy)?, 1);
//!
//! stream.fill(&buffer, 2)?; // stands for a kernel that updates the copy
//! store.mark_modified(&copy);
//! assert_eq!(store.refresh(&copy)?, 1);
//! assert_eq!(master.to_vec()?, [2; 4]);
//! assert_eq!(store.refresh(&copy)?, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** a replica is known by its handle, which keeps its memory alive, and never by its address.

#![forbid(unsafe_code)]

mod conversion;
mod error;
mod groups;
mod replica;
mod store;
mod transfer;

pub use conversion::{Conversion, ConversionResult};
pub use error::{Error, Result};
pub use groups::{Group, Run};
pub use replica::Replica;
pub use store::CopyStore;

// So that a user of this crate alone can name the types in its API.
pub use device_abstraction;
