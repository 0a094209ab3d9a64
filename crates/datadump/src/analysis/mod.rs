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
mod order;
mod scan;
mod show;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use bad_values::{BadValue, BadValues};
pub use caveat::{Caveat, CaveatKind, Gap};
pub use compare::{Difference, Errors};
pub use convert::{ConvertReport, convert};
pub use diff::{DiffReport, Divergence, diff};
pub use finding::{Fate, Finding, Mask, Overflow, Provenance};
use regex_lite::Regex;
pub use scan::{ScanReport, scan};
pub use show::{ShowReport, ShownKernel, show};

use crate::config::whole_name_regex;
use crate::names::file_safe;
use crate::read::{DumpedLaunch, Folder, Site, StoredTensor};
use crate::{DumpError, Encoding, HostOrder, Result, Slot};

/// The settings of [`scan`], [`diff`] and [`convert`].
#[derive(Clone)]
#[must_use]
pub struct Options {
    order: HostOrder,
    encoding: Encoding,
    threads: usize,
    ignored: Vec<Ignored>,
    allowed: BadValues,
    relative_tolerance: f64,
    absolute_tolerance: f64,
    progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

#[derive(Clone, Debug)]
struct Ignored {
    pattern: String,
    regex: Option<Regex>,
    /// The pattern as it would stand in a file name, in lower case.
    part: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            order: HostOrder::default(),
            encoding: Encoding::default(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            ignored: Vec::new(),
            allowed: BadValues::default(),
            relative_tolerance: 1e-5,
            absolute_tolerance: 1e-8,
            progress: Arc::new(|_, _| {}),
        }
    }
}

impl Options {
    /// The defaults: NCHW, every core, nothing ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the order of the host's dimensions.
    pub fn host_order(self, order: HostOrder) -> Self {
        Self { order, ..self }
    }

    /// Sets the encoding of tables and JSON files that have no byte order mark. The default is UTF-8.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Sets the number of threads.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            ..self
        }
    }

    /// Passes over the kernels whose name or type contains `pattern`, in any case and with whole numbers:
    /// `op1` is not in `op12`. `name-regex(…)` must match the whole name instead.
    pub fn ignore(mut self, pattern: &str) -> Result<Self> {
        let regex = whole_name_regex(pattern)?;
        if pattern.is_empty() {
            return Err(DumpError::EmptyPattern);
        }
        self.ignored.push(Ignored {
            pattern: pattern.into(),
            regex,
            part: file_safe(pattern).to_lowercase(),
        });
        Ok(self)
    }

    /// Makes [`scan`] take this kind of value for an ordinary one.
    pub fn allow(self, kind: BadValue) -> Self {
        Self {
            allowed: self.allowed.with(kind.into()),
            ..self
        }
    }

    /// Makes [`diff`] accept `|a − b| ≤ absolute + relative · |b|`. The defaults are NumPy's, 1e-5 and 1e-8.
    pub fn tolerance(self, relative: f64, absolute: f64) -> Self {
        Self {
            relative_tolerance: relative,
            absolute_tolerance: absolute,
            ..self
        }
    }

    /// Has `progress` called with the bytes read so far and the bytes in all.
    pub fn progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self {
            progress: Arc::new(progress),
            ..self
        }
    }

    /// The indices of the patterns that match.
    fn ignoring(&self, launch: &DumpedLaunch) -> impl Iterator<Item = usize> {
        let matches = |ignored: &Ignored| match &ignored.regex {
            Some(regex) => regex.is_match(&launch.name) || regex.is_match(&file_safe(&launch.name)),
            None => [&launch.name, &launch.op_type]
                .iter()
                .any(|text| has_part(&file_safe(text).to_lowercase(), &ignored.part)),
        };
        self.ignored
            .iter()
            .enumerate()
            .filter(move |(_, ignored)| matches(ignored))
            .map(|(index, _)| index)
    }
}

fn has_part(text: &str, part: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let cuts_a_number =
        |at: usize| text[..at].ends_with(is_digit) && text[at..].starts_with(is_digit);
    text.match_indices(part)
        .any(|(at, _)| !cuts_a_number(at) && !cuts_a_number(at + part.len()))
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("order", &self.order)
            .field("ignored", &self.ignored)
            .finish_non_exhaustive()
    }
}

/// Where in a run a tensor was dumped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The rank or device, if the folders give it.
    pub rank: Option<u64>,
    /// The step, if the folders give it.
    pub step: Option<u64>,
    /// The kernel.
    pub launch: DumpedLaunch,
    /// The operand.
    pub slot: Slot,
    /// The file.
    pub path: PathBuf,
    /// The operand as msprobe names it, such as `parameters.weight`.
    pub operand: Option<String>,
    /// The module and the source lines, which only msprobe records.
    pub site: Site,
}

impl Place {
    fn new(folder: &Folder, launch: &DumpedLaunch, tensor: &StoredTensor) -> Self {
        Self {
            rank: folder.rank,
            step: folder.step,
            launch: launch.clone(),
            slot: tensor.slot(),
            path: tensor.path().into(),
            operand: tensor.operand().map(Into::into),
            site: Site::default(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operand {
            Some(operand) => write!(f, "{operand} of {}", self.launch)?,
            None => write!(f, "{} of {}", self.slot, self.launch)?,
        }
        if let Some(step) = self.step {
            write!(f, ", step {step}")?;
        }
        if let Some(rank) = self.rank {
            write!(f, ", rank {rank}")?;
        }
        Ok(())
    }
}
