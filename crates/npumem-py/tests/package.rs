//! Runs the Python tests against the library that cargo has just built.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else if entry
            .path()
            .extension()
            .is_none_or(|extension| extension != "so")
        {
            std::fs::copy(entry.path(), target).unwrap();
        }
    }
}

fn pytest(file: &str) {
    pytest_with(file, &[], &[]);
}

/// `folders` come after the package on Python's path.
fn pytest_with(file: &str, folders: &[PathBuf], variables: &[(&str, &OsStr)]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let site = tempfile::tempdir().unwrap();
    copy_folder(&root.join("python"), site.path());
    let library = format!(
        "{}_native{}",
        std::env::consts::DLL_PREFIX,
        std::env::consts::DLL_SUFFIX
    );
    let built = std::env::current_exe().unwrap().with_file_name(library);
    std::fs::copy(built, site.path().join("npumem/_native.abi3.so")).unwrap();
    let output = Command::new(std::env::var_os("NPUMEM_PYTHON").expect("NPUMEM_PYTHON is set"))
        .args(["-m", "pytest", "-q", "-p", "no:cacheprovider"])
        .arg(root.join("tests/python").join(file))
        .env(
            "PYTHONPATH",
            std::env::join_paths([&[site.path().into()], folders].concat()).unwrap(),
        )
        // Where the compiled allocators are kept.
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs Python, named by NPUMEM_PYTHON"]
fn the_commands_work_as_functions_needs_python() {
    pytest("test_commands.py");
}

#[test]
#[ignore = "needs PyTorch in NPUMEM_PYTHON, and a C++ compiler"]
fn cpu_tensors_come_from_the_pool_needs_torch() {
    pytest("test_pool_cpu.py");
    pytest("test_pool_files.py");
}

#[test]
#[ignore = "needs PyTorch in NPUMEM_PYTHON, torch_npu in the folder NPUMEM_TORCH_NPU, and a C++ compiler"]
fn npu_tensors_come_from_the_pool_needs_torch_npu() {
    let cann = tempfile::tempdir().unwrap();
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = cann_standin::install(cann_standin::Form::TorchNpu, cache, cann.path()).unwrap();
    let torch_npu = std::env::var_os("NPUMEM_TORCH_NPU").expect("NPUMEM_TORCH_NPU is set");
    let importer = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cann-standin/python");
    pytest_with(
        "test_pool_npu.py",
        &[torch_npu.into(), importer],
        &[
            ("LD_LIBRARY_PATH", library.parent().unwrap().as_os_str()),
            ("TORCH_DEVICE_BACKEND_AUTOLOAD", "0".as_ref()),
        ],
    );
}

#[test]
#[ignore = "needs PyTorch and transformers in NPUMEM_PYTHON"]
fn estimates_match_real_runs_needs_torch() {
    pytest("test_estimate.py");
}

#[test]
#[ignore = "needs PyTorch and transformers in NPUMEM_PYTHON"]
fn estimates_of_one_rank_match_real_runs_needs_torch() {
    pytest("test_ranks.py");
}

#[test]
#[ignore = "needs PyTorch and transformers in NPUMEM_PYTHON"]
fn the_backend_keeps_to_its_budget_needs_torch() {
    pytest("test_backend.py");
}
