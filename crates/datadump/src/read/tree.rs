//! The folders of a dump. Only one folder's files are listed at a time, so a long run costs no more memory.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use hashbrown::HashSet;

use super::DumpFile;
use super::mapping::{original_name, read_mapping};
use crate::names::{COMPANIONS, DUMP_FILE, DumpedLaunch, MAPPING_FILE, STATISTICS_FILE};
use crate::{DumpError, Result};

/// What MindSpore keeps beside the tensors.
const OTHER_FOLDERS: [&str; 2] = ["graphs", "execution_order"];

/// `step3` and `rank0` count only this near the files, as a folder further up may have such a name by chance.
const LABELLED_LEVELS: usize = 3;

/// A folder with files in it: usually one step of one graph on one rank.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Its path below the dump's root.
    pub(crate) relative: PathBuf,
    pub(crate) rank: Option<u64>,
    pub(crate) graph: Option<u64>,
    pub(crate) step: Option<u64>,
    /// The earliest time in its files' names, or failing that the time of its earliest file.
    start: u64,
    /// Set when the dump is this one file.
    only: Option<OsString>,
}

/// A file to open, with the name that it was meant to have.
pub(crate) type Listed = (PathBuf, String);

#[derive(Debug, Default)]
pub(crate) struct Tree {
    /// In execution order.
    pub(crate) folders: Vec<Folder>,
    pub(crate) bytes: u64,
    pub(crate) is_one_file: bool,
    pub(crate) unreadable: Vec<DumpError>,
}

impl Tree {
    pub(crate) fn open(root: &Path) -> Result<Self> {
        let metadata = root.metadata().map_err(DumpError::reading(root))?;
        if !metadata.is_dir() {
            let parent = root
                .parent()
                .filter(|parent| !parent.as_os_str().is_empty())
                .unwrap_or(Path::new("."));
            let folder = Folder {
                only: root.file_name().map(Into::into),
                ..Folder::new(parent, parent, 0)
            };
            return Ok(Self {
                folders: vec![folder],
                bytes: metadata.len(),
                is_one_file: true,
                unreadable: Vec::new(),
            });
        }
        let mut tree = Self::default();
        let mut pending = Vec::new();
        tree.visit(root, root, &mut pending)?;
        // Links may lead to one folder twice, in a circle, or up and out of the dump.
        let real_root = root.canonicalize().map_err(DumpError::reading(root))?;
        let mut seen: HashSet<PathBuf> = real_root.ancestors().map(Into::into).collect();
        while let Some(path) = pending.pop() {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let is_shortcut = path.is_symlink() && real.starts_with(&real_root);
            if !is_shortcut
                && seen.insert(real)
                && let Err(error) = tree.visit(root, &path, &mut pending)
            {
                tree.unreadable.push(error);
            }
        }
        // Each graph counts its own steps, so only time orders two graphs.
        let mut steps = tree.folders.iter().filter(|folder| folder.step.is_some());
        let graph = steps.next().and_then(|folder| folder.graph);
        let one_graph = steps.all(|folder| folder.graph == graph);
        if !one_graph {
            tree.folders
                .iter_mut()
                .for_each(Folder::take_start_from_table);
        }
        tree.folders.sort_by_cached_key(|folder| {
            (
                folder.step.filter(|_| one_graph),
                folder.start,
                folder.step,
                folder.path.clone(),
            )
        });
        Ok(tree)
    }

    fn visit(&mut self, root: &Path, path: &Path, pending: &mut Vec<PathBuf>) -> Result<()> {
        let mut named = Vec::new();
        let mut modified = Vec::new();
        let mut has_files = false;
        for entry in entries(path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_folder(&entry) {
                pending.extend((!OTHER_FOLDERS.contains(&&*name)).then(|| entry.path()));
                continue;
            }
            has_files = true;
            let launch = match name.strip_suffix(".npy") {
                Some(stem) => DumpedLaunch::parse_array(stem).0,
                None => DumpedLaunch::parse(name.trim_end_matches(".csv")).unwrap_or_default(),
            };
            if launch.time > 0 {
                named.push(launch.time);
            }
            if let Ok(metadata) = entry.path().metadata() {
                self.bytes += metadata.len();
                if let Ok(time) = metadata.modified()
                    && let Ok(age) = time.duration_since(std::time::UNIX_EPOCH)
                {
                    modified.push(age.as_micros() as u64);
                }
            }
        }
        if has_files {
            let start = named.iter().min().or(modified.iter().min());
            self.folders
                .push(Folder::new(root, path, *start.unwrap_or(&0)));
        }
        Ok(())
    }

    /// The folders in groups that ran together: one step of one graph, on every rank.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &[Folder]> {
        self.folders
            .chunk_by(|a, b| (a.graph, a.step) == (b.graph, b.step))
    }
}

fn is_folder(entry: &fs::DirEntry) -> bool {
    let kind = entry.file_type();
    kind.is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
}

/// The entries of a folder, without hidden ones, the mapping file and the companions of msprobe's file.
fn entries(path: &Path) -> Result<impl Iterator<Item = Result<fs::DirEntry>>> {
    let is_msprobe = path.join(DUMP_FILE).is_file();
    let is_listed = move |name: OsString| {
        let is_companion = is_msprobe && COMPANIONS.iter().any(|other| name == *other);
        !name.as_encoded_bytes().starts_with(b".") && name != MAPPING_FILE && !is_companion
    };
    let entries = fs::read_dir(path).map_err(DumpError::reading(path))?;
    let entries = entries.filter(move |entry| {
        entry
            .as_ref()
            .map_or(true, |entry| is_listed(entry.file_name()))
    });
    Ok(entries.map(|entry| entry.map_err(DumpError::reading(path))))
}

impl Folder {
    /// Reads `rank_<r>/<net>/<graph>/<step>`, CANN's `<device>/<model>/<model id>/<step>`, and msprobe's
    /// `step<s>/rank<r>` and `rank_<r>/<time>/step_<s>`.
    fn new(root: &Path, path: &Path, start: u64) -> Self {
        let full = path.canonicalize().unwrap_or_else(|_| path.into());
        let names: Vec<_> = full
            .iter()
            .rev()
            .map(|name| name.to_str().unwrap_or_default())
            .collect();
        let number = |depth: usize| names.get(depth).and_then(|name| name.parse().ok());
        let labelled = |label: &str| {
            names.iter().take(LABELLED_LEVELS).find_map(|name| {
                let number = name.strip_prefix(label)?;
                number.trim_start_matches('_').parse().ok()
            })
        };
        let step = number(0).or_else(|| labelled("step"));
        let graph = number(0).and(number(1));
        let rank = labelled("rank")
            .or_else(|| {
                names
                    .iter()
                    .find_map(|name| name.strip_prefix("rank_")?.parse().ok())
            })
            .or(graph.and(number(3)));
        let relative = path.strip_prefix(root).unwrap_or(Path::new("")).into();
        Self {
            path: path.into(),
            relative,
            rank,
            graph,
            step,
            start,
            only: None,
        }
    }

    /// A table's name has no time, and copying a file changes its own.
    fn take_start_from_table(&mut self) {
        if let Ok(table) = DumpFile::open(self.path.join(STATISTICS_FILE)) {
            let times = table.kernels.iter().map(|kernel| kernel.launch.time);
            self.start = times.filter(|&time| time > 0).min().unwrap_or(self.start);
        }
    }

    /// Its files, sorted by name.
    pub(crate) fn files(&self) -> Result<Vec<Listed>> {
        let mut names = Vec::from_iter(self.only.clone());
        if names.is_empty() {
            for entry in entries(&self.path)? {
                let entry = entry?;
                names.extend((!is_folder(&entry)).then(|| entry.file_name()));
            }
        }
        names.sort_unstable();
        let mapping = read_mapping(&self.path);
        let listed = |name: &OsString| {
            (
                self.path.join(name),
                original_name(&mapping, &name.to_string_lossy()).into(),
            )
        };
        Ok(names.iter().map(listed).collect())
    }
}
