//! Generates the `prost` messages from `proto/`, and the C library's header.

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

const C_FUNCTIONS: &str = "crates/npumem-capi/src/lib.rs";
const C_HEADER: &str = "crates/npumem-capi/include/npumem.h";

/// Writes every generated file or, with `check`, fails if one differs from its source.
pub(crate) fn run(root: &Path, check: bool) -> Result<()> {
    let mut files = vec![(C_HEADER, c_header(root)?)];
    for schema in SCHEMAS {
        let code = generate(root, schema)
            .with_context(|| format!("cannot compile proto/{}", schema.proto))?;
        files.push((schema.output, code));
    }
    let mut stale = Vec::new();
    for (output, code) in files {
        let path = root.join(output);
        if fs::read_to_string(&path).is_ok_and(|committed| committed == code) {
            continue;
        }
        if check {
            stale.push(output);
        } else {
            fs::write(&path, code).with_context(|| format!("cannot write {output}"))?;
        }
    }
    ensure!(
        stale.is_empty(),
        "generated code is stale: {}; run `cargo xtask codegen` and commit the result",
        stale.join(", ")
    );
    Ok(())
}

fn c_header(root: &Path) -> Result<String> {
    let config = cbindgen::Config {
        usize_is_size_t: true,
        ..Default::default()
    };
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join(C_FUNCTIONS))
        .with_language(cbindgen::Language::C)
        .with_cpp_compat(true)
        .with_include_guard("NPUMEM_H")
        .with_no_includes()
        .with_sys_include("stdbool.h")
        .with_sys_include("stddef.h")
        .with_sys_include("stdint.h")
        .with_header(format!(
            "/* Made from {C_FUNCTIONS} by `cargo xtask codegen`. Do not edit.\n \
             * Any thread may call any function. An `int` result is one of the statuses below. */"
        ))
        .generate()?;
    let mut header = Vec::new();
    bindings.write(&mut header);
    Ok(String::from_utf8(header)?)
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
