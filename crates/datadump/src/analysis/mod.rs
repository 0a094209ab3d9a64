//! Questions about whole dumps: [`scan`], [`diff`] and [`convert`]; and about one file, [`show`].
//!
//! Each report prints as the command line's text, and serialises to its JSON.
//!
//! Each takes a folder at any level of a dump, or one file. In a folder, a file that cannot be read is listed
//! and skipped; given alone, it is an error. What a truncated file holds is read. A report says whether it found
//! something, and lists as [`Gap`]s what it could not see.
//!
//! They use every core, and their results do not depend on how many.

mod answer;
mod bad_values;
mod caveat;
mod compare;
mod convert;
mod diff;
mod finding;
mod index;
mod judge;
mod masks;
mod options;
mod order;
mod place;
mod scan;
mod show;

pub use bad_values::{BadValue, BadValues};
pub use caveat::{Caveat, CaveatKind, Gap};
pub use compare::{Difference, Errors};
pub use convert::{ConvertReport, convert};
pub use diff::{DiffReport, Divergence, diff};
pub use finding::{Fate, Finding, Mask, Overflow, Provenance};
pub use options::Options;
pub use place::Place;
pub use scan::{ScanReport, scan};
pub use show::{ShowReport, ShownKernel, show};
