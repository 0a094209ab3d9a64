//! Exported models against what onnxruntime observed.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use kernel_graph::{Graph, Tensor};
use onnx_import::{Folding, Model, Options};
use serde_json::{Value, json};

use crate::load::{max_load, weight_bytes};

/// Each model, with the peak that views, in-place operators and folding must reach.
const MODELS: [(&str, u64); 12] = [
    ("bert_base_legacy", 7_078_912),
    ("gpt2_dynamo", 52_249_600),
    ("llama_kv_dynamo", 8_265_216),
    ("llama_kv_legacy", 27_139_584),
    ("loop_if_legacy", 1_769_480),
    ("minilm_fused_ort", 4_718_608),
    ("minilm_hub", 7_079_936),
    ("minilm_quantized_hub", 7_086_080),
    ("mobilenet_v3_dynamo", 16_056_320),
    ("resnet50_legacy", 7_225_344),
    ("unet_legacy", 33_554_432),
    ("whisper_tiny_dynamo", 63_216_256),
];

struct Corpus(PathBuf);

impl Corpus {
    fn open() -> Self {
        let root = std::env::var_os("NPUMEM_CORPUS").expect("NPUMEM_CORPUS is set");
        Self(PathBuf::from(root).join("models/onnx"))
    }

    /// The few models that the repository holds.
    fn committed() -> Self {
        Self(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/workloads"))
    }

    fn model(&self, name: &str) -> Model {
        Model::read(File::open(self.0.join(format!("{name}.onnx"))).unwrap()).unwrap()
    }

    fn expected(&self, name: &str) -> Option<Value> {
        let file = File::open(self.0.join(format!("{name}.expected.json.gz"))).ok()?;
        Some(serde_json::from_reader(BufReader::new(GzDecoder::new(file))).unwrap())
    }
}

fn bound(options: Options, expected: &Value) -> Options {
    let dims = expected["dims"].as_object().unwrap();
    dims.iter().fold(options, |options, (name, value)| {
        options.dim(name, value.as_u64().unwrap())
    })
}

fn find<'a>(graph: &'a Graph, name: &str) -> Option<&'a Tensor> {
    let mut bodies = graph.kernels().flat_map(|(_, kernel)| kernel.bodies());
    graph
        .tensor_named(name)
        .map(|id| &graph[id])
        .or_else(|| bodies.find_map(|body| find(body.graph(), name)))
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn shapes_and_literal_loads_are_the_observed_ones_needs_corpus() {
    let corpus = Corpus::open();
    let mut files = 0;
    for (name, _) in MODELS {
        let model = corpus.model(name);
        for expected in [name, &format!("{name}.alt")]
            .into_iter()
            .filter_map(|name| corpus.expected(name))
        {
            files += 1;
            let graphs = [Options::literal(), Options::new()].map(|options| {
                model
                    .import(&bound(options, &expected))
                    .unwrap()
                    .into_graph()
            });
            let observed = ["inputs", "tensors", "body_tensors"]
                .into_iter()
                .filter_map(|key| expected[key].as_object());
            for (tensor, observed) in observed.flatten() {
                for graph in &graphs {
                    let ours =
                        find(graph, tensor).unwrap_or_else(|| panic!("{name} lacks {tensor}"));
                    let ours = json!([ours.dtype().unwrap().name(), ours.shape(), ours.bytes()]);
                    assert_eq!(
                        ours,
                        json!([observed["dtype"], observed["shape"], observed["bytes"]]),
                        "{name}: {tensor}"
                    );
                }
            }
            assert_eq!(
                max_load(&graphs[0]),
                expected["bounds"]["activations"]["max_load"],
                "{name}"
            );
        }
    }
    assert_eq!(files, 22);
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn savings_reach_their_figures_and_the_smallest_folds_never_lose_needs_corpus() {
    let corpus = Corpus::open();
    for (name, figure) in MODELS {
        let model = corpus.model(name);
        let expected = corpus.expected(name).unwrap();
        let [off, all, smallest] = [Folding::Off, Folding::All, Folding::Smallest].map(|folding| {
            let graph = model
                .import(&bound(Options::new().folding(folding), &expected))
                .unwrap()
                .into_graph();
            (max_load(&graph), max_load(&graph) + weight_bytes(&graph))
        });
        eprintln!("{name}: (load, total) unfolded {off:?}, folded {all:?}, smallest {smallest:?}");
        assert!(all.0 <= figure, "{name}: {} is over {figure}", all.0);
        // Small results are folded regardless, and may add a few kilobytes.
        assert!(
            smallest.1 <= all.1 && smallest.1 <= off.1 + off.1 / 1000,
            "{name}"
        );
    }
}

fn decoding() -> Options {
    let options = Options::new()
        .dim("batch", 1)
        .dim("seq", 1)
        .dim("past", 511);
    options.parse_dim("total=past+seq").unwrap()
}

fn assert_cache_and_modules(model: &Model, layers: usize) {
    assert_eq!(model.dims(), ["batch", "seq", "total", "past"]);
    let imported = model.import(&decoding()).unwrap();
    assert_eq!(imported.kv_cache().len(), 4 * layers);
    let mut kernels = imported.graph().kernels();
    assert!(kernels.any(|(_, kernel)| kernel.module() == "model/model/layers.1/self_attn/q_proj"));
    assert!(model.import(&decoding().dim("total", 500)).is_err());
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn the_legacy_llama_has_a_cache_and_modules_needs_corpus() {
    assert_cache_and_modules(&Corpus::open().model("llama_kv_legacy"), 30);
}

#[test]
fn llama_has_a_cache_modules_and_a_costly_fold() {
    let model = Corpus::committed().model("llama_kv_dynamo");
    assert_cache_and_modules(&model, 6);
    let imported = model
        .import(&decoding().folding(Folding::Smallest))
        .unwrap();
    let folds: Vec<_> = imported
        .folds()
        .iter()
        .map(|fold| (fold.weight_growth(), fold.is_folded()))
        .collect();
    assert_eq!(folds, [(49_152 * 576 * 4, false)]);
}
