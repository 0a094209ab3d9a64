//! Real kernels on planned addresses, against ONNX Runtime running the whole model.
#![cfg(target_os = "linux")]

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use npumem::Executor;
use npumem::dump::analysis::{self, scan};
use npumem::dump::{DumpConfig, Route, Selection};
use npumem::graph::{Graph, Role, TensorId};
use npumem::onnx::Options;
use npumem::reuse::{Placement, Profile, Rules, Search, Streams, plan, verify_graph};
use onnx_kernels::{Model, Network, load_onnx_runtime};

const FIND_LIBRARY: &str = "import onnxruntime as o, pathlib as p
print(next(p.Path(o.__file__).parent.glob('capi/libonnxruntime.so*')), end='')";

fn open(path: &Path, dims: &[&str]) -> Model {
    let python = env::var_os("NPUMEM_PYTHON").expect("set NPUMEM_PYTHON");
    let found = Command::new(python)
        .args(["-c", FIND_LIBRARY])
        .output()
        .unwrap();
    load_onnx_runtime(Path::new(str::from_utf8(&found.stdout).unwrap())).unwrap();
    let options = dims
        .iter()
        .try_fold(Options::new(), |options, dim| options.parse_dim(dim));
    Model::new(&std::fs::read(path).unwrap(), &options.unwrap()).unwrap()
}

fn placement(graph: &Graph, reorder: bool) -> Placement {
    let rules = Rules::new()
        .with_profile(Profile::Aligned)
        .with_reorder(reorder);
    plan(graph, rules, &Search::new())
        .unwrap()
        .placement()
        .clone()
}

/// The planner keeps the file's order unless another saves memory. Here the last ready kernel runs first.
fn in_another_order(graph: &Graph) -> Placement {
    let rules = Rules::new()
        .with_profile(Profile::Aligned)
        .with_streams(Streams::AnyOrder);
    let mut placement = plan(graph, rules, &Search::new().effort(0.0))
        .unwrap()
        .placement()
        .clone();
    let mut waiting = placement.order().to_vec();
    let mut order = Vec::new();
    let mut is_done = vec![false; waiting.len()];
    while let Some(ready) = waiting.iter().rposition(|&kernel| {
        let mut producers = graph[kernel]
            .inputs()
            .iter()
            .filter_map(|&input| graph[input].producer());
        producers.all(|producer| is_done[producer.index()])
    }) {
        is_done[waiting[ready].index()] = true;
        order.push(waiting.remove(ready));
    }
    placement.set_order(order);
    placement
}

/// Moves the result of a matrix product or convolution onto an older tensor that is read after it.
fn with_one_wrong_offset(graph: &Graph, right: &Placement) -> Placement {
    let position = |kernel| right.order().iter().position(|other| *other == kernel);
    let reads = |tensor: TensorId| {
        let readers = graph
            .kernels()
            .filter(move |(_, it)| it.inputs().contains(&tensor));
        readers.map(|(id, _)| position(id))
    };
    let products = graph
        .kernels()
        .filter(|(_, kernel)| ["MatMul", "Conv"].contains(&kernel.op()));
    for (id, kernel) in products {
        let moved = kernel.outputs()[0];
        let victim = graph.tensors().find(|&(victim, tensor)| {
            tensor.role() == Role::Intermediate
                && tensor.dtype() == graph[moved].dtype()
                && tensor.bytes() >= graph[moved].bytes()
                && tensor
                    .producer()
                    .is_some_and(|producer| position(producer) < position(id))
                && !kernel.inputs().contains(&victim)
                && reads(victim).any(|read| read > position(id))
        });
        if let Some(offset) = victim.and_then(|(victim, _)| right.tensor(victim)) {
            let mut wrong = right.clone();
            wrong.set_tensor(moved, offset);
            return wrong;
        }
    }
    panic!("no tensor outlives a product");
}

fn a_nan_weight_is_traced_to_its_node(network: &mut Network<'_>, graph: &Graph) {
    let readers = |weight| {
        graph
            .kernels()
            .filter(move |(_, it)| it.inputs().contains(&weight))
    };
    let weights: Vec<TensorId> = (graph.tensors())
        .filter(|&(id, it)| {
            it.role() == Role::Weight && it.bytes() > 4096 && readers(id).count() == 1
        })
        .map(|(id, _)| id)
        .collect();
    let weight = weights[weights.len() / 2];
    let (_, reader) = readers(weight).next().unwrap();
    let mut bytes = network.executor.read(weight).unwrap();
    bytes[..4].copy_from_slice(&f32::NAN.to_le_bytes());
    network.executor.write(weight, &bytes).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let json = r#"{"common_dump_settings": {"dump_mode": 0, "path": "/d", "net_name": "Net", "iteration": "all",
        "saved_data": "statistic", "input_output": 2, "support_device": [0]}}"#;
    let config = DumpConfig::from_json(json)
        .unwrap()
        .with_path(folder.path())
        .with_route(Route::Host);
    let selection = Selection::new(&config, graph, network.executor.stream().context());
    network.executor.start_host_dump(selection).unwrap();
    network.run().unwrap();
    network.executor.finish_dump().unwrap();

    let report = scan(folder.path(), &analysis::Options::new()).unwrap();
    let plain = |name: &str| name.replace(|letter: char| !letter.is_alphanumeric(), "_");
    assert!(report.order_known);
    assert_eq!(
        plain(&report.first_nan.unwrap().place.launch.name),
        plain(reader.name())
    );
}

fn check(model: &Model) {
    let graph = model.graph();
    let (expected, _) = model.reference().unwrap();
    for bytes in expected.values().filter(|bytes| !bytes.is_empty()) {
        let values = bytes.as_chunks().0;
        assert!(
            values
                .iter()
                .all(|value| f32::from_le_bytes(*value).is_finite())
        );
        assert!(values.iter().any(|value| *value != values[0]));
    }
    for reordered in [placement(graph, true), in_another_order(graph)] {
        let mut network = Network::new(model, &reordered, Executor::builder()).unwrap();
        assert!(network.run().unwrap() == expected);
    }

    let right = placement(graph, false);
    let wrong = with_one_wrong_offset(graph, &right);
    assert!(verify_graph(graph, &wrong).is_err());
    let unverified = Executor::builder().verify(false);
    assert!(
        Network::new(model, &wrong, unverified)
            .unwrap()
            .run()
            .unwrap()
            != expected
    );

    let mut network = Network::new(model, &right, Executor::builder()).unwrap();
    for _ in 0..2 {
        assert!(network.run().unwrap() == expected);
    }
    a_nan_weight_is_traced_to_its_node(&mut network, graph);
}

fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../benches/workloads")
        .join(name)
}

#[test]
#[ignore = "needs Python, for the library in onnxruntime's wheel"]
fn llama_needs_python() {
    let dims = ["batch=1", "seq=8", "past=4", "total=12"];
    let model = open(&workload("llama_kv_dynamo.onnx"), &dims);
    assert_ne!(
        in_another_order(model.graph()).order(),
        placement(model.graph(), false).order()
    );
    check(&model);
}

#[test]
#[ignore = "needs Python, for the library in onnxruntime's wheel"]
fn unet_needs_python() {
    check(&open(
        &workload("unet_legacy.onnx"),
        &["batch=1", "height=40", "width=48"],
    ));
}

#[test]
#[ignore = "needs the corpus, and Python for the library in onnxruntime's wheel"]
fn minilm_needs_corpus_needs_python() {
    let corpus = PathBuf::from(env::var_os("NPUMEM_CORPUS").expect("set NPUMEM_CORPUS"));
    let dims = ["batch_size=2", "sequence_length=32"];
    check(&open(&corpus.join("models/onnx/minilm_hub.onnx"), &dims));
}
