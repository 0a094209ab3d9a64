//! The recordings and logs of a job, in its folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use hashbrown::HashSet;

use super::{input_name, profile, unreadable, wrong_kind};
use crate::error::Result;

/// A job's folder may hold one for each run, node, step and rank.
const MAX_DEPTH: usize = 8;
/// A tree with more entries is no job's.
const MAX_ENTRIES: usize = 100_000;
const LOG_EXTENSIONS: [&str; 4] = ["log", "txt", "out", "err"];

/// A program's source may quote a message, so a log is known by its name.
pub(crate) fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut endings = name.split('.').skip(1);
    endings.any(|ending| LOG_EXTENSIONS.contains(&ending))
}

fn is_recording(path: &Path) -> bool {
    // A rank that is killed as it dumps leaves an empty file.
    let is_named_so = path.to_string_lossy().ends_with(".pickle");
    let is_empty = path.metadata().is_ok_and(|it| it.len() == 0);
    File::open(path).map_or(is_named_so, mem_formats::starts_as_recording)
        || (is_named_so && is_empty)
}

/// What is under `top`, with `rank2` before `rank10`.
pub(crate) fn files_in(top: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut entry_count = 0;
    let mut folders = vec![(top.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let mut entries = profile::list(&folder).map_err(unreadable(&folder))?;
        entry_count += entries.len();
        if entry_count >= MAX_ENTRIES {
            let remedy =
                format!("it has over {MAX_ENTRIES} entries, so name the folder of the recordings");
            return Err(wrong_kind(&input_name(top), "a folder", remedy));
        }
        // The rest of a profile's folder holds the same again.
        let profiles = profile::allocation_files(&folder, &entries);
        entries.retain(|path| {
            !path.file_name().is_some_and(|name| {
                name.to_string_lossy().starts_with(['.']) || name == "trace_view.json"
            })
        });
        // Of a link such as `latest` and its target, the target is kept.
        entries.sort_by_key(|path| path.is_symlink());
        for path in entries {
            if !seen.insert(path.canonicalize().unwrap_or(path.clone())) {
                continue;
            }
            if path.is_dir() {
                folders.extend((depth < MAX_DEPTH).then_some((path, depth + 1)));
            } else if profiles.contains(&path)
                || (path.is_file() && (is_log(&path) || is_recording(&path)))
            {
                found.push(path);
            }
        }
    }
    found.sort_by_cached_key(|path| natural_key(&path.to_string_lossy()));
    Ok(found)
}

/// Of two runs of digits, the longer is the larger number.
fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let length = |run: &[u8]| {
        if run[0].is_ascii_digit() {
            run.len()
        } else {
            0
        }
    };
    runs.map(|run| (length(run), run.to_vec())).collect()
}
