//! Everything in one file of a dump.

use std::path::{Path, PathBuf};

use super::{Caveat, Options};
use crate::read::{DumpFile, FileKind, KernelDump, Site, Sites};
use crate::{DumpError, Result, Statistics};

/// The result of [`show`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShowReport {
    /// The file.
    pub path: PathBuf,
    /// What it is.
    pub kind: FileKind,
    /// Its kernels, in the file's order.
    pub kernels: Vec<ShownKernel>,
    /// What could not be read.
    pub caveats: Vec<Caveat>,
}

/// One kernel of a [`ShowReport`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShownKernel {
    /// What the file says of it.
    pub dump: KernelDump,
    /// For each of its tensors, the figures of its values, if the file has those.
    pub statistics: Vec<Option<Statistics>>,
    /// The module and the source lines, which only msprobe records.
    pub site: Site,
}

/// Reads one file, and the figures of each tensor in it.
///
/// # Errors
/// `path` is a folder, or cannot be read as a dump.
pub fn show(path: impl AsRef<Path>, options: &Options) -> Result<ShowReport> {
    let path = path.as_ref();
    if path.is_dir() {
        return Err(DumpError::NotOneFile { path: path.into() });
    }
    let file = DumpFile::open_with_encoding(path, options.encoding)?;

    let mut caveats = Caveat::about_file(path, &file);
    caveats.extend(file.cut(path).as_ref().map(Caveat::cut_off));
    let mut problems = Vec::new();
    let sites = (file.kind == FileKind::Msprobe)
        .then(|| Sites::beside(path, options.encoding, &mut problems));
    caveats.extend(problems.iter().map(Caveat::no_sites));

    let mut kernels = Vec::new();
    for dump in file.kernels {
        let statistics = dump
            .tensors
            .iter()
            .map(|it| it.statistics_in(options.order));
        let site = sites.as_ref().map(|sites| sites.of(&dump.launch.name));
        kernels.push(ShownKernel {
            statistics: statistics.collect::<Result<_>>()?,
            site: site.unwrap_or_default(),
            dump,
        });
    }
    Ok(ShowReport {
        path: path.into(),
        kind: file.kind,
        kernels,
        caveats,
    })
}
