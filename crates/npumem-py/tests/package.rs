//! Runs the Python tests against the library that cargo has just built.

use std::path::Path;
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
        .args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"])
        .arg(root.join("tests/python").join(file))
        .env("PYTHONPATH", site.path())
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
