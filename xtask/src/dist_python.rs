//! Installs the Python package outside the checkout: from a git URL, from an sdist, and from a wheel.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, Shell, first_file};

const PACKAGE: &str = "crates/npumem-py";
const USE: &str = "import npumem, sys; from importlib.resources import files
assert files('npumem').joinpath('py.typed').is_file() and 'torch' not in sys.modules
assert npumem.plan(sys.argv[1], dim={'batch': 2}).peak_bytes > 0";

/// `folder` holds `clone`, and takes all that is built.
pub(crate) fn run(shell: &Shell<'_>, folder: &Path, clone: &Path, model: &str) -> Result<()> {
    let venv = folder.join("venv");
    shell::run(shell.python("-m venv").arg(&venv))?;
    let tool = |name: &str, arguments: &str| -> Command {
        let mut tool = shell.command(venv.join("bin").join(name), arguments);
        tool.current_dir(folder)
            .env("CARGO_TARGET_DIR", folder.join("target"))
            .envs(shell::BUILD_ONCE)
            .env("MATURIN_PEP517_ARGS", "--profile dev");
        tool
    };
    shell::run(&mut tool("pip", "install --quiet maturin"))?;
    shell::run(
        tool("maturin", "sdist --out sdist --manifest-path")
            .arg(clone.join(PACKAGE).join("Cargo.toml")),
    )?;
    // Installing an sdist is building this wheel and installing that.
    shell::run(
        tool(
            "pip",
            "wheel --quiet --no-cache-dir --no-deps --wheel-dir wheel",
        )
        .arg(first_file(&folder.join("sdist"))?),
    )?;
    let wheel = first_file(&folder.join("wheel"))?;
    ensure!(
        wheel.to_string_lossy().contains("abi3"),
        "{} is not for the stable ABI",
        wheel.display()
    );

    let url = format!("git+file://{}#subdirectory={PACKAGE}", clone.display());
    for source in [wheel.into_os_string(), url.into()] {
        shell::run(tool("pip", "install --quiet --no-cache-dir --force-reinstall").arg(source))?;
        shell::run(tool("python", "-c").arg(USE).arg(clone.join(model)))?;
        shell::output(tool("npumem", "plan --dim batch=2").arg(clone.join(model)))?;
    }
    println!("The Python package installs from an sdist's wheel and from git, and works.");
    Ok(())
}
