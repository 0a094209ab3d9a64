//! Checks the manifests against the layers in docs/architecture.md.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const BELOW_THE_FACADE: &[&str] = &[
    "datadump",
    "device-abstraction",
    "kernel-graph",
    "mem-adapter",
    "mem-analysis",
    "mem-executor",
    "mem-formats",
    "mem-guide",
    "mem-recompute",
    "mem-recorder",
    "mem-report",
    "mem-reuse",
    "mem-sim",
    "mem-trace",
    "onnx-import",
    "tensor-copy-store",
];

/// Each published crate, and the crates of the workspace that it may depend on.
const LAYERS: &[(&str, &[&str])] = &[
    ("device-abstraction", &[]),
    ("kernel-graph", &[]),
    ("user-files", &[]),
    ("mem-trace", &["device-abstraction", "user-files"]),
    ("mem-reuse", &["kernel-graph"]),
    ("onnx-import", &["kernel-graph"]),
    ("mem-adapter", &["device-abstraction"]),
    ("tensor-copy-store", &["device-abstraction"]),
    ("mem-recorder", &["device-abstraction", "user-files"]),
    (
        "datadump",
        &["device-abstraction", "kernel-graph", "user-files"],
    ),
    (
        "mem-formats",
        &["kernel-graph", "mem-reuse", "mem-trace", "user-files"],
    ),
    ("mem-guide", &["mem-adapter", "mem-reuse", "mem-trace"]),
    ("mem-recompute", &["kernel-graph", "mem-reuse"]),
    ("mem-report", &["kernel-graph", "mem-reuse"]),
    (
        "mem-executor",
        &[
            "datadump",
            "device-abstraction",
            "kernel-graph",
            "mem-adapter",
            "mem-recorder",
            "mem-reuse",
            "tensor-copy-store",
        ],
    ),
    (
        "mem-sim",
        &[
            "device-abstraction",
            "kernel-graph",
            "mem-adapter",
            "mem-executor",
            "mem-guide",
            "mem-recorder",
            "mem-reuse",
            "mem-trace",
        ],
    ),
    (
        "mem-analysis",
        &[
            "datadump",
            "device-abstraction",
            "kernel-graph",
            "mem-adapter",
            "mem-executor",
            "mem-formats",
            "mem-guide",
            "mem-recompute",
            "mem-recorder",
            "mem-report",
            "mem-reuse",
            "mem-sim",
            "mem-trace",
            "onnx-import",
            "user-files",
        ],
    ),
    ("npumem", BELOW_THE_FACADE),
    ("npumem-capi", &["npumem", "user-files"]),
    ("npumem-cli", &["npumem", "user-files"]),
];

pub(crate) fn published() -> impl Iterator<Item = &'static str> {
    LAYERS.iter().map(|&(name, _)| name)
}

pub(crate) fn libraries() -> impl Iterator<Item = &'static str> {
    published().filter(|&name| name != "npumem-cli")
}

pub(crate) fn check(metadata: &Value) -> Result<()> {
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    for package in list(&metadata["packages"])
        .iter()
        .filter(|package| package["publish"].is_null())
    {
        let name = &package["name"];
        let (_, allowed) = LAYERS
            .iter()
            .find(|(known, _)| name == known)
            .with_context(|| format!("{name} has no layer; add it to xtask/src/layers.rs"))?;
        for dependency in list(&package["dependencies"])
            .iter()
            .filter(|it| !it["path"].is_null() && it["kind"] != "dev")
        {
            let used = &dependency["name"];
            ensure!(
                allowed.iter().any(|allowed| used == allowed),
                "{name} may not depend on {used}; see docs/architecture.md"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn crates_of_one_layer_may_not_know_each_other() {
        let with = |used| json!({ "packages": [{ "name": "mem-reuse", "dependencies": [{ "name": used, "path": "..." }] }] });
        assert!(super::check(&with("kernel-graph")).is_ok());
        assert!(
            super::check(&with("onnx-import"))
                .unwrap_err()
                .to_string()
                .contains("may not depend on \"onnx-import\"")
        );
    }
}
