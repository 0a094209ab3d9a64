//! ONNX bytes to a kernel graph with every shape known.
//!
//! [`Model::read`] takes in a file's structure and skips its weights. [`Model::import`] then binds the
//! symbolic dimensions, infers every type and shape, and states which tensors can share bytes. It is cheap
//! enough to call again for each batch size of a search.
//!
//! ```
//! use onnx_import::{Model, Options};
//!
//! // y = Relu(x), where x is float32[batch, 8].
//! let bytes = b"\x08\x08\x3a\x2d\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x5a\x18\x0a\x01x\x12\x13\x0a\x11\x08\x01\
//!               \x12\x0d\x0a\x07\x12\x05batch\x0a\x02\x08\x08\x62\x03\x0a\x01y\x42\x02\x10\x11";
//! let model = Model::from_bytes(bytes)?;
//! assert_eq!(model.dims(), ["batch"]);
//!
//! let imported = model.import(&Options::new().dim("batch", 4))?;
//! let y = &imported.graph()[imported.outputs()[0]];
//! assert_eq!((y.shape(), y.bytes()), (Some(&[4, 8][..]), 128));
//! assert_eq!(y.may_overwrite().len(), 1);
//! # Ok::<(), onnx_import::Error>(())
//! ```
//!
//! **Invariant:** it never guesses. A shape that follows neither from the file nor from the [`Options`] is
//! an [`Error`] that says what to add. It opens no file, and leaves to the planner whether sharing is safe.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

// The three stages, in order.
mod read;

mod infer;

mod emit;

// What they share.
mod error;
mod fact;
mod ir;
mod limits;
mod model;
mod ops;
mod options;

pub use emit::caveats::FusedAttention;
pub use error::Error;
pub use model::{Fold, Imported, Model};
pub use options::{Folding, Options};

// So that a user of this crate alone can name the types in its API.
pub use kernel_graph;
