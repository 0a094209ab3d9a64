//! What every reader and writer of a user's files needs, written once.
//!
//! [`Text`] decodes bytes, [`read_config`] reads a small settings file, [`table`] reads rows, and a [`Draft`] is
//! a file that appears whole or not at all.
//!
//! **Invariant:** it knows no format of npumem's, and never guesses an encoding.

#![forbid(unsafe_code)]

mod cell;
mod config;
mod draft;
mod rank;
pub mod table;
mod text;
mod words;

pub use cell::{from_cell, to_cell};
pub use config::{ConfigError, read_config};
pub use draft::Draft;
pub use rank::{BadRank, launched, rank, variable};
pub use text::{Encoding, Text, Undecodable, UnknownEncoding};
pub use words::{count, quoted};
