//! The folder that Ascend's profiler writes, and the files in it.

use std::path::{Path, PathBuf};

use mem_formats::{self as formats, AscendProfile, Encoding};
use mem_trace::Recording;

use super::{Content, input_name, read_text, unreadable, wrong_kind};
use crate::error::Result;

const ALLOCATIONS: [&str; 2] = ["operator_memory.csv", "operator_memory.csv.gz"];
const SAMPLES: [&str; 2] = ["memory_record.csv", "memory_record.csv.gz"];
/// The user's folder holds one for each rank, and each of those holds `ASCEND_PROFILER_OUTPUT`.
const FOLDER_DEPTH: usize = 3;
/// A folder with more entries than this is no profile's, and is not searched to its end.
const MAX_ENTRIES: usize = 100_000;
const LISTED: usize = 8;

fn existing(folder: &Path, names: [&str; 2]) -> Option<PathBuf> {
    names
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

/// The files of `folder` that list allocations. A table is enough, as a database beside it holds the same.
pub(super) fn allocation_files(folder: &Path, entries: &[PathBuf]) -> Vec<PathBuf> {
    let named = |prefix: &str, suffix: &str| -> Vec<PathBuf> {
        let matches = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(prefix) && name.trim_end_matches(".gz").ends_with(suffix)
        };
        entries.iter().filter(matches).cloned().collect()
    };
    // msprof adds the time to the table's name.
    let tables = existing(folder, ALLOCATIONS)
        .map_or_else(|| named("operator_memory_", ".csv"), |table| vec![table]);
    if tables.is_empty() {
        named("ascend_pytorch_profiler", ".db")
    } else {
        tables
    }
}

pub(super) fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.take(MAX_ENTRIES).flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The one file under `top` that lists allocations. The nearest ones count.
pub(super) fn find_in(top: &Path) -> Result<PathBuf> {
    let mut level = vec![(top.to_owned(), list(top).map_err(unreadable(top))?)];
    let mut found = Vec::new();
    for depth in 0..=FOLDER_DEPTH {
        found.extend(
            level
                .iter()
                .flat_map(|(folder, entries)| allocation_files(folder, entries)),
        );
        if !found.is_empty() || depth == FOLDER_DEPTH {
            break;
        }
        let below = level
            .into_iter()
            .flat_map(|(_, entries)| entries)
            .take(MAX_ENTRIES);
        level = below
            .filter_map(|folder| list(&folder).ok().map(|entries| (folder, entries)))
            .collect();
    }
    let remedy: String = match &found[..] {
        [only] => return Ok(only.clone()),
        [] => "it has no operator_memory.csv or ascend_pytorch_profiler_RANK.db, so name a file, or profile with profile_memory=True".into(),
        several => {
            let names: Vec<String> = several.iter().take(LISTED).map(|path| input_name(path)).collect();
            format!("it has {} profiles, so name one, such as {}", several.len(), names.join(", "))
        }
    };
    Err(wrong_kind(&input_name(top), "a folder", remedy))
}

/// The timeline can be gigabytes, and holds no allocations.
pub(super) fn point_to_neighbour(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !name.starts_with("trace_view.json") || !path.is_file() {
        return Ok(());
    }
    let folder = path.with_file_name(".");
    match allocation_files(&folder, &list(&folder).unwrap_or_default())
        .first()
        .and_then(|file| file.file_name())
    {
        Some(neighbour) => Err(wrong_kind(
            &input_name(path),
            "the timeline of an Ascend profile",
            format!(
                "it holds no allocations, so give {}, or its folder",
                path.with_file_name(neighbour).display()
            ),
        )),
        None => Ok(()),
    }
}

/// Reads `operator_memory.csv`, with the samples beside it if there are any.
pub(super) fn parse_table(
    text: &str,
    path: Option<&Path>,
    encoding: Encoding,
) -> Result<Vec<Recording>, formats::Error> {
    let mut profile = AscendProfile::parse(text)?;
    if let Some(samples) = path.and_then(|path| existing(path.parent()?, SAMPLES)) {
        let mut sampled = profile.clone();
        match read_text(&samples, encoding, &Default::default(), |text| {
            sampled.add_samples(text)
        }) {
            Ok(()) => profile = sampled,
            Err(error) => {
                tracing::warn!("the memory outside the framework's pool is left out: {error}")
            }
        }
    }
    profile.into_recordings()
}

pub(super) fn is_database(start: &[u8]) -> bool {
    start.starts_with(b"SQLite format 3\0")
}

#[cfg(feature = "sqlite")]
pub(super) fn read_database(path: &Path, name: &str) -> Result<Content> {
    let recordings = AscendProfile::from_database(path).and_then(AscendProfile::into_recordings);
    recordings
        .map(Content::Recordings)
        .map_err(|error| crate::AnalysisError::content(name, error))
}

/// SQLite reads files.
#[cfg(feature = "sqlite")]
pub(super) fn read_database_bytes(bytes: &[u8], name: &str) -> Result<Content> {
    let folder = tempfile::tempdir().map_err(unreadable(Path::new(name)))?;
    let path = folder.path().join("profile.db");
    std::fs::write(&path, bytes).map_err(unreadable(Path::new(name)))?;
    read_database(&path, name)
}

#[cfg(not(feature = "sqlite"))]
pub(super) fn read_database(_: &Path, name: &str) -> Result<Content> {
    read_database_bytes(&[], name)
}

#[cfg(not(feature = "sqlite"))]
pub(super) fn read_database_bytes(_: &[u8], name: &str) -> Result<Content> {
    let remedy = "build with the feature `sqlite`, or give operator_memory.csv";
    Err(wrong_kind(name, "an SQLite database", remedy))
}
