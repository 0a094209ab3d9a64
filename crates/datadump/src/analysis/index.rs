//! From the files of a folder to its kernels, in execution order.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::order::Run;
use super::{Caveat, Gap, Options, Place};
use crate::names::file_safe;
use crate::read::{DumpFile, DumpedLaunch, FileKind, Folder, KernelDump, Sites, Tree};
use crate::{DumpError, Result};

/// More threads than this only wait for the disk.
const MOST_THREADS: usize = 256;

/// Keeps track of a pass over a dump: what was skipped, how far it is, and which patterns have matched.
pub(super) struct Pass<'a> {
    options: &'a Options,
    pool: ThreadPool,
    pub(super) skipped: Vec<DumpError>,
    pub(super) caveats: Vec<Caveat>,
    done: Mutex<u64>,
    total: u64,
    matched: Vec<bool>,
    /// Those of the `dump.json` that was asked about last.
    sites: Option<(PathBuf, Sites)>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(options: &'a Options, trees: &mut [&mut Tree]) -> Result<Self> {
        let skipped = trees
            .iter_mut()
            .flat_map(|tree| tree.unreadable.drain(..))
            .collect();
        let total = trees.iter().map(|tree| tree.bytes).sum();
        let pool = ThreadPoolBuilder::new()
            .num_threads(options.threads.min(MOST_THREADS))
            .build()
            .map_err(|error| DumpError::Threads {
                source: error.into(),
            })?;
        (options.progress)(0, total);
        Ok(Self {
            options,
            pool,
            skipped,
            caveats: Vec::new(),
            done: Mutex::new(0),
            total,
            matched: vec![false; options.ignored.len()],
            sites: None,
        })
    }

    /// Runs `work` on every thread, and collects the results in the items' order.
    pub(super) fn map<Item: Sync, Out: Send, All: FromParallelIterator<Out> + Send>(
        &self,
        items: &[Item],
        work: impl Fn(&Item) -> Out + Sync + Send,
    ) -> All {
        let is_wanted = |_: &&Item| !(self.options.is_cancelled)();
        self.pool
            .install(|| items.par_iter().filter(is_wanted).map(work).collect())
    }

    pub(super) fn advance(&self, bytes: u64) {
        if bytes > 0 {
            let mut done = self.done.lock();
            *done = done.saturating_add(bytes).min(self.total);
            (self.options.progress)(*done, self.total);
        }
    }

    /// Adds the module and the source lines to a place in one of msprobe's files.
    pub(super) fn add_site(&mut self, place: &mut Place) {
        if place.operand.is_none() {
            return;
        }
        self.sites.take_if(|(path, _)| *path != place.path);
        let mut problems = Vec::new();
        let (_, sites) = self.sites.get_or_insert_with(|| {
            let sites = Sites::beside(&place.path, self.options.encoding, &mut problems);
            (place.path.clone(), sites)
        });
        place.site = sites.of(&place.launch.name);
        for caveat in problems.iter().map(Caveat::no_sites) {
            if !self.caveats.contains(&caveat) {
                self.caveats.push(caveat);
            }
        }
    }

    pub(super) fn ignores(&mut self, launch: &DumpedLaunch) -> bool {
        self.options
            .ignoring(launch)
            .map(|index| self.matched[index] = true)
            .count()
            > 0
    }

    pub(super) fn unmatched_patterns(&self) -> Vec<String> {
        let unmatched = self
            .options
            .ignored
            .iter()
            .zip(&self.matched)
            .filter(|(_, matched)| !**matched);
        unmatched
            .map(|(ignored, _)| ignored.pattern.clone())
            .collect()
    }

    /// The caveats so far, then those about skipped files and idle patterns.
    pub(super) fn all_caveats(&mut self) -> Vec<Caveat> {
        let mut caveats = std::mem::take(&mut self.caveats);
        if Gap::unread(&self.skipped).is_some() {
            caveats.push(Caveat::incomplete());
        }
        let patterns = self.unmatched_patterns();
        caveats.extend(patterns.iter().map(|it| Caveat::unmatched_pattern(it)));
        caveats
    }

    /// Reads the headers of a folder's files.
    pub(super) fn open_files(
        &mut self,
        tree: &Tree,
        folder: &Folder,
        mut take: impl FnMut(&str, DumpFile),
    ) -> Result<()> {
        let before = self.skipped.len();
        let files = folder
            .files()
            .map_err(|error| self.skipped.push(error))
            .unwrap_or_default();
        let opened: Vec<_> = self.map(&files, |(path, name)| {
            DumpFile::open_as(path, name, self.options.encoding)
        });
        let mut cut_off = Vec::new();
        for ((path, name), file) in files.iter().zip(opened) {
            match file {
                Ok(file) => {
                    cut_off.extend(file.cut(path));

                    self.caveats.extend(Caveat::about_file(path, &file));
                    take(name, file);
                }
                Err(error) => self.skipped.push(error),
            }
        }
        self.fail_if_alone(tree, before)?;
        self.skipped.extend(cut_off);
        Ok(())
    }

    /// A file that is the whole dump cannot be skipped.
    pub(super) fn fail_if_alone(&mut self, tree: &Tree, skipped_before: usize) -> Result<()> {
        if tree.is_one_file && self.skipped.len() > skipped_before {
            Err(self.skipped.swap_remove(skipped_before))
        } else {
            Ok(())
        }
    }

    pub(super) fn run<'f>(&mut self, tree: &Tree, folder: &'f Folder) -> Result<Run<'f>> {
        let mut parts = Vec::new();
        let mut kernels = Vec::new();
        self.open_files(tree, folder, |_, file| match file.kind {
            FileKind::Msprobe => kernels.extend(file.kernels),
            kind => parts.extend(file.kernels.into_iter().map(|kernel| (kind, kernel))),
        })?;
        kernels.extend(assemble(parts));
        kernels.sort_by_key(|kernel| kernel.launch.stamp());
        Ok(Run { folder, kernels })
    }

    /// The error for a dump in which nothing could be read.
    pub(super) fn nothing_in(mut self, root: &Path) -> DumpError {
        if root.is_file() && !self.skipped.is_empty() {
            return self.skipped.swap_remove(0);
        }
        DumpError::NoTensors {
            path: root.into(),
            skipped: self.skipped.len(),
            source: self.skipped.into_iter().next().map(Into::into),
        }
    }
}

/// Joins the parts of each launch. MindSpore gives each tensor its own file and time, and a kernel in a loop
/// runs many times, so the n-th appearance of an operand belongs to the n-th launch.
fn assemble(mut parts: Vec<(FileKind, KernelDump)>) -> Vec<KernelDump> {
    // Values come before figures, and the device's own file before what was converted from it.
    parts.sort_by_key(|(kind, kernel)| (*kind as u8, kernel.launch.stamp()));
    let mut kernels = Vec::<KernelDump>::new();
    let mut launches = HashMap::<DumpedLaunch, Vec<usize>>::new();
    let mut appearances = HashMap::new();
    for (kind, part) in parts {
        if part.tensors.is_empty() {
            kernels.push(part);
            continue;
        }
        let task = DumpedLaunch {
            name: file_safe(&part.launch.name),
            time: 0,
            sequence: None,
            ..part.launch.clone()
        };
        let launches = launches.entry(task).or_default();
        for tensor in part.tensors {
            let first = launches.first().copied().unwrap_or(kernels.len());
            let seen: &mut usize = appearances
                .entry((first, kind as u8, tensor.slot()))
                .or_default();
            if *seen == launches.len() {
                launches.push(kernels.len());
                kernels.push(KernelDump {
                    launch: part.launch.clone(),
                    ..KernelDump::default()
                });
            }
            let kernel = &mut kernels[launches[*seen]];
            *seen += 1;
            let tensors = &mut kernel.tensors;
            match tensors.binary_search_by_key(&tensor.slot(), |other| other.slot()) {
                Err(at) => tensors.insert(at, tensor),
                Ok(at) if tensors[at].is_cut() && tensor.is_whole_account() => tensors[at] = tensor,
                Ok(_) => {}
            }
        }
    }
    kernels
}
