//! A flight recorder of kernel launches and their addresses.
//!
//! Give a [`Recorder`] each [`Launch`]. After a device fault, take a [`Record`] and ask it
//! [`who`](Record::who) used the address. [`Settings`] say where and when records are written to files.
//!
//! ```
//! use device_abstraction::DeviceAddress;
//! use mem_recorder::{Launch, Recorder, Region};
//!
//! let recorder = Recorder::new();
//! let x = Region::new(DeviceAddress::new(0x1000), 64);
//! let y = Region::new(DeviceAddress::new(0x1400), 64);
//! recorder.record(Launch::new("Default/Add-op1").step(3).inputs(&[x]).outputs(&[y]));
//!
//! let record = recorder.snapshot();
//! let answer = record.who(DeviceAddress::new(0x1444));
//! assert!(answer.touching.is_empty());
//! assert_eq!(answer.ending_before[0].launch.name, "Default/Add-op1");
//! assert_eq!(answer.ending_before[0].region, y);
//! ```
//!
//! **Invariant:** recording allocates nothing, fails never and calls no device. Memory is fixed at creation.

#![forbid(unsafe_code)]

mod answer;
mod error;
mod export;
mod forms;
mod json;
mod launch;
mod record;
mod recorder;
mod ring;
mod settings;
mod text;

pub use answer::{BufferUse, WhoAnswer};
pub use error::{Error, Result};
pub use export::Exported;
pub use launch::{Launch, Region};
pub use record::{Operand, Record, RecordedLaunch, Touch, Who};
pub use recorder::{PanicGuard, Recorder};
pub use settings::{Mode, Settings};

// So that a user of this crate alone can name the types in its API.
pub use device_abstraction;
