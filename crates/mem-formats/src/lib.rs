//! The file formats of npumem: lifetime CSV, graph and plan JSON, MindSpore's SOMAS dumps, and a [`Recording`](mem_trace::Recording) of
//! a real job, from a memory snapshot, an Ascend profile or a `torch.profiler` trace. A [`Log`] has the out-of-memory
//! messages of any text.
//!
//! [`decompress`] unpacks, [`parse_text`] decodes any [`Encoding`], and
//! [`Format::detect`] tells the formats apart by content.
//!
//! ```
//! use mem_formats::{Encoding, Lifetimes, decompress, parse_text};
//!
//! let bytes = decompress(&b"id,lower,upper,size\na,0,3,1024\n"[..])?;
//! let (lifetimes, undecodable) = parse_text(&bytes, Encoding::default(), Lifetimes::parse)?;
//! assert_eq!((lifetimes.buffers()[0].size(), undecodable), (1024, None));
//! # Ok::<(), mem_formats::Error>(())
//! ```
//!
//! **Invariant:** this crate opens no file, except for a database with the feature `sqlite`. An [`Error`] names the
//! place in the file, and the caller adds the file's name.
#![doc = include_str!("details.md")]
#![forbid(unsafe_code)]

mod detect;
mod error;
mod foreign;
mod graph_json;
mod gzip;
mod json;
mod lifetimes;
mod messages;
mod plan_json;
mod recording;
mod somas;
mod step_json;
mod text;

pub use detect::{Format, starts_as_recording};
pub use error::Error;
#[doc(hidden)]
pub use foreign::{refuse_foreign_file, refuse_foreign_text};
pub use graph_json::{parse_graph, write_graph};
pub use gzip::{check_size, decompress};
pub use lifetimes::{Lifetimes, write_lifetimes};
pub use messages::{Log, Message, MessageFigures, Obstacle, Shortage};
pub use plan_json::PlanFile;
pub use recording::{AscendProfile, is_pickle, parse_chrome_trace, read_snapshot, write_snapshot};
pub use somas::SomasDump;
pub use text::parse_text;
pub use user_files::{Encoding, Undecodable};

// So that a user of this crate alone can name the types in its API.
pub use kernel_graph;
pub use mem_reuse;
pub use mem_trace;
