//! Checks the manifests against the layers in docs/architecture.md.

use anyhow::{Context, Result, ensure};
use cargo_metadata::{DependencyKind, Metadata};

/// Every crate of the workspace, published or not, from the lowest layer up.
const LAYERS: &[&str] = &[
    "device-abstraction kernel-graph user-files cann-standin",
    "mem-trace mem-reuse onnx-import mem-adapter tensor-copy-store mem-recorder datadump",
    "mem-formats mem-report mem-guide mem-executor mem-recompute",
    "mem-sim",
    "mem-analysis",
    "npumem",
    "npumem-cli npumem-capi",
    "npumem-py onnx-kernels manual benches xtask",
];

pub(crate) fn check(workspace: &Metadata) -> Result<()> {
    for package in &workspace.packages {
        let ours = package.dependencies.iter().filter(|it| it.path.is_some());
        let built_in = ours.filter(|it| it.kind != DependencyKind::Development);
        check_crate(&package.name, built_in.map(|it| it.name.as_str()))?;
    }
    Ok(())
}

fn check_crate<'a>(name: &str, uses: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let own = layer(name)?;
    for used in uses {
        ensure!(
            layer(used)? < own,
            "{name} may not depend on {used}, which is not in a lower layer; see docs/architecture.md"
        );
    }
    Ok(())
}

fn layer(name: &str) -> Result<usize> {
    LAYERS
        .iter()
        .position(|layer| layer.split(' ').any(|known| known == name))
        .with_context(|| format!("{name} has no layer; add it to xtask/src/layers.rs"))
}

#[cfg(test)]
mod tests {
    use super::check_crate;

    #[test]
    fn a_crate_uses_only_lower_layers_and_every_crate_has_one() {
        let refusal = |name, used| check_crate(name, [used]).unwrap_err().to_string();
        assert!(check_crate("mem-reuse", ["kernel-graph"]).is_ok());
        assert!(refusal("mem-reuse", "onnx-import").contains("may not depend on onnx-import"));
        assert!(refusal("npumem-cli", "npumem-py").contains("may not depend on npumem-py"));
        assert!(refusal("npumem-py", "benches").contains("may not depend on benches"));
        assert!(refusal("newcomer", "npumem").contains("newcomer has no layer"));
    }
}
