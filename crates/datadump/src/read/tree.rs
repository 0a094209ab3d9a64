//! The folders of a dump. Only one folder's files are listed at a time, so a long run costs no more memory.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::Launch;
use crate::files::MAPPING_FILE;
use crate::names::from_cell;
use crate::{DumpError, Result};

/// What MindSpore keeps beside the tensors.
const OTHER_FOLDERS: [&str; 2] = ["graphs", "execution_order"];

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
        let (mut tree, mut pending) = (Self::default(), Vec::new());
        tree.visit(root, root, &mut pending)?;
        while let Some(path) = pending.pop() {
            if let Err(error) = tree.visit(root, &path, &mut pending) {
                tree.unreadable.push(error);
            }
        }
        // Each graph counts its own steps, so only time orders two graphs.
        let one_graph = tree
            .folders
            .windows(2)
            .all(|pair| pair[0].graph == pair[1].graph);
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
        let (mut named, mut modified, mut any) = (None, None, false);
        for entry in entries(path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // A link to a folder is not followed, because it may lead in a circle.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.extend((!OTHER_FOLDERS.contains(&&*name)).then(|| entry.path()));
                continue;
            }
            any = true;
            let launch = Launch::parse(name.trim_end_matches(".csv"))
                .or_else(|| Some(Launch::parse_tensor(&name)?.0));
            named = launch
                .map(|launch| launch.time)
                .into_iter()
                .chain(named)
                .min();
            if let Ok(metadata) = entry.path().metadata() {
                self.bytes += metadata.len();
                let age = metadata
                    .modified()
                    .ok()
                    .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
                modified = age
                    .map(|age| age.as_micros() as u64)
                    .into_iter()
                    .chain(modified)
                    .min();
            }
        }
        self.folders
            .extend(any.then(|| Folder::new(root, path, named.or(modified).unwrap_or(0))));
        Ok(())
    }

    /// The folders in groups that ran together: one step of one graph, on every rank.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &[Folder]> {
        self.folders
            .chunk_by(|a, b| (a.graph, a.step) == (b.graph, b.step))
    }
}

/// The entries of a folder, without hidden ones and the mapping file.
fn entries(path: &Path) -> Result<impl Iterator<Item = Result<fs::DirEntry>>> {
    let is_listed =
        |name: OsString| !name.as_encoded_bytes().starts_with(b".") && name != MAPPING_FILE;
    let entries = fs::read_dir(path).map_err(DumpError::reading(path))?;
    let entries = entries.filter(move |entry| {
        entry
            .as_ref()
            .map_or(true, |entry| is_listed(entry.file_name()))
    });
    Ok(entries.map(|entry| entry.map_err(DumpError::reading(path))))
}

impl Folder {
    /// Reads `rank_<r>/<net>/<graph>/<step>`, or CANN's `<device>/<model>/<model id>/<step>`.
    fn new(root: &Path, path: &Path, start: u64) -> Self {
        let full = path.canonicalize().unwrap_or_else(|_| path.into());
        let names: Vec<_> = full
            .iter()
            .rev()
            .map(|name| name.to_str().unwrap_or_default())
            .collect();
        let number = |depth: usize| names.get(depth).and_then(|name| name.parse().ok());
        let (step, graph) = (number(0), number(0).and(number(1)));
        let rank = names
            .iter()
            .find_map(|name| name.strip_prefix("rank_")?.parse().ok())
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

    /// Its files, sorted by name.
    pub(crate) fn files(&self) -> Result<Vec<Listed>> {
        let mut names = Vec::from_iter(self.only.clone());
        if names.is_empty() {
            for entry in entries(&self.path)? {
                let entry = entry?;
                names.extend(
                    (!entry.file_type().is_ok_and(|kind| kind.is_dir())).then(|| entry.file_name()),
                );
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

/// The folder's long names by their short ones. Without the file, or a line of it, the short name serves.
pub(super) fn read_mapping(folder: &Path) -> HashMap<String, String> {
    let path = folder.join(MAPPING_FILE);
    let reader = path.is_file().then(|| {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_path(path)
            .ok()
    });
    let lines = reader
        .flatten()
        .into_iter()
        .flat_map(|reader| reader.into_records().map_while(Result::ok));
    lines
        .filter(|line| line.len() > 1)
        .map(|line| {
            (
                line[0].to_owned(),
                from_cell(&line.iter().skip(1).collect::<Vec<_>>().join(",")).to_owned(),
            )
        })
        .collect()
}

pub(super) fn original_name<'a>(mapping: &'a HashMap<String, String>, name: &'a str) -> &'a str {
    let stem = name.split('.').next().unwrap_or(name);
    mapping
        .get(name)
        .or_else(|| mapping.get(stem))
        .map_or(name, String::as_str)
}
