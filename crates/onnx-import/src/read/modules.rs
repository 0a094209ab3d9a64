//! Recovers the module that a node came from, as a path such as `model/layers.1/self_attn`.

use super::proto;

/// `prefix` names the function calls around the node. Empty if the exporter recorded nothing.
pub(crate) fn module_path(prefix: &str, node: &proto::Node) -> String {
    let namespace = node.metadata.iter().find(|entry| entry.key == "namespace");
    match namespace {
        Some(entry) => from_namespace(&String::from_utf8_lossy(&entry.value)),
        // TorchScript and TensorFlow exporters put the path in the node's name.
        None => {
            let name = [prefix, &node.name].concat();
            name.rsplit_once('/')
                .map_or("", |(path, _)| path.trim_matches('/'))
                .to_owned()
        }
    }
}

/// The dynamo exporter writes `: Root/a: ClassA/a.b.0: ClassB/node: aten.op`, each name in full.
fn from_namespace(namespace: &str) -> String {
    let modules = namespace
        .rsplit_once('/')
        .map_or("", |(modules, _)| modules);
    let mut path = Vec::new();
    let mut parent = "";
    for full in modules
        .split('/')
        .filter_map(|level| level.split(':').next())
        .filter(|name| !name.is_empty())
    {
        path.push(
            full.strip_prefix(parent)
                .and_then(|own| own.strip_prefix('.'))
                .unwrap_or(full),
        );
        parent = full;
    }
    path.join("/")
}
