//! Builds a shared library that stands in for CANN, so that tests can take the shim's real loading path.
//!
//! The library (in `library/`) shares no declaration with the shim. It keeps its two devices in host memory,
//! defers stream work, and refuses calls that break CANN's documented rules. Besides CANN's functions it
//! exports `standinViolations` and `standinLiveObjects`, both `fn() -> u64`, and `standinRefuseMapping`.
//!
//! It has the limits of the smallest cards: 1,023 events, 512 streams and 128 GiB for a reservation. Device 1
//! writes overflow records only to the task scheduler's memory.
//!
//! It is written from CANN's headers and manuals: passing on it is no proof of passing on a card.
#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, io};

/// Which CANN to imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// `libacl_rt.so`, with virtual memory, error messages and reusable events.
    Recent,
    /// `libascendcl.so`, with only the functions of the first releases.
    Old,
    /// `libacl_rt.so`, lacking `aclrtMemsetAsync` and `aclrtSynchronizeDevice`.
    Incomplete,
    /// `libascendcl.so` and the other libraries that the torch_npu wheel links to. It plays a 910B3 that can copy
    /// and cannot run kernels: a function that it does not implement ends the process.
    /// `python/standin.py` imports torch_npu on it.
    TorchNpu,
}

/// Puts the library in `root/lib64`, so that `root` can be `ASCEND_HOME_PATH`, and returns its path.
///
/// Each installed copy has a state of its own. Builds are kept in `cache`, such as `CARGO_TARGET_TMPDIR`.
pub fn install(form: Form, cache: &Path, root: &Path) -> io::Result<PathBuf> {
    let folder = root.join("lib64");
    fs::create_dir_all(&folder)?;
    let path = folder.join(if matches!(form, Form::Old | Form::TorchNpu) {
        "libascendcl.so"
    } else {
        "libacl_rt.so"
    });
    fs::copy(build(form, cache)?, &path)?;
    if form == Form::TorchNpu {
        // The loader takes links to one file as one library.
        for name in [
            "hccl",
            "acl_op_compiler",
            "ge_runner",
            "graph",
            "acl_tdt_channel",
        ] {
            fs::hard_link(&path, folder.join(format!("lib{name}.so")))?;
        }
    }
    Ok(path)
}

fn build(form: Form, cache: &Path) -> io::Result<PathBuf> {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock();

    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("library");
    let mut files = fs::read_dir(&sources)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let mut hasher = DefaultHasher::new();
    (
        form,
        files.iter().map(fs::read).collect::<io::Result<Vec<_>>>()?,
    )
        .hash(&mut hasher);
    let built = cache.join(format!("cann-standin-{:016x}.so", hasher.finish()));
    if built.exists() {
        return Ok(built);
    }

    // Built apart and renamed, because another test process may be doing the same.
    let scratch = cache.join(format!("cann-standin-build-{}", std::process::id()));
    fs::create_dir_all(&scratch)?;
    let features: &[&str] = match form {
        Form::Recent => &["complete", "recent"],
        Form::Old => &["complete"],
        Form::Incomplete => &[],
        Form::TorchNpu => &["complete", "recent", "torch_npu"],
    };
    let output = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args([
            "--edition=2024",
            "--crate-type=cdylib",
            "--crate-name=standin",
            "--cap-lints=allow",
        ])
        .args(["-Cstrip=debuginfo", "-o"])
        .arg(scratch.join("standin.so"))
        .args(
            features
                .iter()
                .map(|feature| format!("--cfg=feature=\"{feature}\"")),
        )
        // As Cargo built the test, if that was for another machine.
        .args(env::var("CARGO_BUILD_TARGET").map(|target| format!("--target={target}")))
        .args(env::var("RUSTFLAGS").unwrap_or_default().split_whitespace())
        .arg(sources.join("lib.rs"))
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).into_owned(),
        ));
    }
    fs::rename(scratch.join("standin.so"), &built)?;
    fs::remove_dir_all(scratch)?;
    Ok(built)
}
