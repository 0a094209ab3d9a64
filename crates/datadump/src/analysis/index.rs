//! From the files of a folder to its kernels, in execution order.

use std::path::Path;

use hashbrown::HashMap;

use super::Options;
use super::parallel::for_all;
use crate::names::file_safe;
use crate::read::{DumpFile, FileKind, Folder, KernelDump, Launch, Tree};
use crate::{DumpError, Result};

/// Keeps track of a pass over a dump: what was skipped, how far it is, and which patterns have matched.
pub(super) struct Pass<'a> {
    options: &'a Options,
    pub(super) skipped: Vec<DumpError>,
    done: u64,
    total: u64,
    matched: Vec<bool>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(options: &'a Options, trees: &mut [&mut Tree]) -> Self {
        let skipped = trees
            .iter_mut()
            .flat_map(|tree| tree.unreadable.drain(..))
            .collect();
        let total = trees.iter().map(|tree| tree.bytes).sum();
        (options.progress)(0, total);
        Self {
            options,
            skipped,
            done: 0,
            total,
            matched: vec![false; options.ignored.len()],
        }
    }

    pub(super) fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        (self.options.progress)(self.done.min(self.total), self.total);
    }

    pub(super) fn ignores(&mut self, launch: &Launch) -> bool {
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
        for_all(
            &files,
            self.options.threads,
            |(path, name)| DumpFile::open_as(path, name),
            |(_, name), file| match file {
                Ok(file) => take(name, file),
                Err(error) => self.skipped.push(error),
            },
        );
        self.fail_if_alone(tree, before)
    }

    /// A file that is the whole dump cannot be skipped.
    pub(super) fn fail_if_alone(&mut self, tree: &Tree, skipped_before: usize) -> Result<()> {
        if tree.is_one_file && self.skipped.len() > skipped_before {
            Err(self.skipped.swap_remove(skipped_before))
        } else {
            Ok(())
        }
    }

    pub(super) fn kernels(&mut self, tree: &Tree, folder: &Folder) -> Result<Vec<KernelDump>> {
        let mut parts = Vec::new();
        self.open_files(tree, folder, |_, file| {
            parts.extend(file.kernels.into_iter().map(|kernel| (file.kind, kernel)))
        })?;
        Ok(assemble(parts))
    }

    /// The error for a dump in which nothing could be read.
    pub(super) fn nothing_in(&self, root: &Path) -> DumpError {
        let first = self
            .skipped
            .first()
            .map(|error| format!(" ({} skipped; the first: {error})", self.skipped.len()));
        DumpError::unreadable(
            root,
            format!(
                "it holds no dumped tensors; name the folder that the dump wrote to{}",
                first.unwrap_or_default()
            ),
        )
    }
}

/// Joins the parts of each launch. MindSpore gives each tensor its own file and time, and a kernel in a loop
/// runs many times, so the n-th appearance of an operand belongs to the n-th launch.
fn assemble(mut parts: Vec<(FileKind, KernelDump)>) -> Vec<KernelDump> {
    // Values come before figures, and the device's own file before what was converted from it.
    parts.sort_by_key(|(kind, kernel)| (*kind as u8, kernel.launch.time));
    let mut kernels = Vec::<KernelDump>::new();
    let mut launches = HashMap::<Launch, Vec<usize>>::new();
    let mut appearances = HashMap::new();
    for (kind, part) in parts {
        if part.tensors.is_empty() {
            kernels.push(part);
            continue;
        }
        let task = Launch {
            name: file_safe(&part.launch.name),
            time: 0,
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
            if let Err(at) = kernel
                .tensors
                .binary_search_by_key(&tensor.slot(), |other| other.slot())
            {
                kernel.tensors.insert(at, tensor);
            }
        }
    }
    kernels.sort_by_key(|kernel| kernel.launch.time);
    kernels
}
