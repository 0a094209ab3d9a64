//! Generates the `prost` messages from `proto/`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// One schema, and the committed file that is made from it.
struct Schema {
    /// A file in `proto/`.
    proto: &'static str,
    /// The generated module, relative to the workspace.
    output: &'static str,
    /// Users see its types, so they must be able to gain fields.
    is_public: bool,
}

const SCHEMAS: &[Schema] = &[
    Schema {
        proto: "onnx.proto",
        output: "crates/onnx-import/src/read/proto.rs",
        is_public: false,
    },
    Schema {
        proto: "op_mapping_info.proto",
        output: "crates/datadump/src/proto/mapping.rs",
        is_public: true,
    },
    Schema {
        proto: "dump_data.proto",
        output: "crates/datadump/src/proto/header.rs",
        is_public: true,
    },
];

/// Writes every generated module or, with `check`, fails if one differs from its schema.
pub(crate) fn run(root: &Path, check: bool) -> Result<()> {
    let mut stale = Vec::new();
    for schema in SCHEMAS {
        let code = generate(root, schema)
            .with_context(|| format!("cannot compile proto/{}", schema.proto))?;
        let path = root.join(schema.output);
        if fs::read_to_string(&path).is_ok_and(|committed| committed == code) {
            continue;
        }
        if check {
            stale.push(schema.output);
        } else {
            fs::write(&path, code).with_context(|| format!("cannot write {}", schema.output))?;
        }
    }
    ensure!(
        stale.is_empty(),
        "generated code is stale: {}; run `cargo xtask codegen` and commit the result",
        stale.join(", ")
    );
    Ok(())
}

fn generate(root: &Path, schema: &Schema) -> Result<String> {
    let descriptors = protox::compile([schema.proto], [root.join("proto")])?;
    let folder = tempfile::tempdir()?;
    let mut config = prost_build::Config::new();
    if schema.is_public {
        config.type_attribute(".", "#[non_exhaustive]");
    }
    config.out_dir(folder.path()).compile_fds(descriptors)?;

    let files = fs::read_dir(folder.path())?.collect::<Result<Vec<_>, _>>()?;
    ensure!(
        files.len() == 1,
        "a schema must hold exactly one package, and this one has {}",
        files.len()
    );
    let messages = fs::read_to_string(files[0].path())?;
    let header = format!(
        "// Made from proto/{} by `cargo xtask codegen`. Do not edit.\n",
        schema.proto
    );
    rustfmt(root, &(header + &messages))
}

/// Formats with the workspace's settings, so that `cargo fmt` leaves the output alone.
fn rustfmt(root: &Path, code: &str) -> Result<String> {
    let mut child = Command::new("rustfmt")
        .args(["--edition", "2024"])
        .current_dir(root)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start rustfmt; run `rustup component add rustfmt`")?;
    child
        .stdin
        .take()
        .context("rustfmt has no standard input")?
        .write_all(code.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "rustfmt refused the generated code"
    );
    Ok(String::from_utf8(output.stdout)?)
}
