//! Finding and opening CANN's libraries.

use std::error::Error;
use std::path::{Path, PathBuf};

use libloading::Library;

use super::sys::Api;
use crate::{DeviceError, Result};

/// The present name of the ACL runtime, then the one that is being withdrawn.
const ACL_NAMES: [&str; 2] = ["libacl_rt.so", "libascendcl.so"];
const RTS_NAME: &str = "libruntime.so";
const SYSTEM_ROOTS: [&str; 4] = [
    "/usr/local/Ascend/cann",
    "/usr/local/Ascend/ascend-toolkit/latest",
    "/usr/local/Ascend/nnae/latest",
    "/usr/local/Ascend/latest",
];

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) path: PathBuf,
    pub(super) api: Api,
}

/// The folders to try, in order. The empty one stands for the loader's own search path.
pub(super) fn default_folders() -> Vec<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let roots = (["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"]
        .into_iter()
        .filter_map(variable))
    .chain(SYSTEM_ROOTS.map(PathBuf::from))
    .chain(variable("HOME").map(|home| home.join("Ascend/ascend-toolkit/latest")));
    let mut folders = vec![PathBuf::new()];
    for folder in roots.map(|root| root.join("lib64")) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

pub(super) fn load(folders: &[PathBuf]) -> Result<Loaded> {
    let mut attempts = Vec::new();
    let mut incomplete = None;
    for (folder, name) in folders
        .iter()
        .flat_map(|folder| ACL_NAMES.map(|name| (folder, name)))
    {
        let path = folder.join(name);
        let acl = match open(&path) {
            Ok(acl) => acl,
            Err(reason) => {
                attempts.push((path, reason));
                continue;
            }
        };
        // Leaked on purpose: CANN starts threads, and does not survive being unloaded.
        let libraries = Vec::leak(
            [acl]
                .into_iter()
                .chain(open(&folder.join(RTS_NAME)).ok())
                .collect(),
        );
        match Api::resolve(libraries) {
            Ok(api) => {
                tracing::debug!(library = %path.display(), missing = ?api.missing_optional(), "loaded CANN");
                return Ok(Loaded { path, api });
            }
            Err(symbols) => {
                incomplete = incomplete.or(Some(DeviceError::MissingSymbols {
                    library: path,
                    symbols,
                }))
            }
        }
    }
    Err(incomplete.unwrap_or(DeviceError::LibraryNotFound { attempts }))
}

fn open(path: &Path) -> Result<Library, String> {
    // SAFETY: loading runs the library's initialisers; a file with CANN's name is trusted to be CANN.
    // Binding now turns a broken installation into an error here, and not an abort at some later call.
    #[cfg(unix)]
    let library = unsafe {
        use libloading::os::unix;
        unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL).map(Library::from)
    };
    // SAFETY: as above.
    #[cfg(not(unix))]
    let library = unsafe { Library::new(path) };
    library.map_err(|error| {
        let reason = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        reason
            .strip_prefix(&format!("{}: ", path.display()))
            .unwrap_or(&reason)
            .to_owned()
    })
}
