//! A snapshot in the user's words: weights, gradients, optimiser state and activations; its device and its settings.

use serde_json::{Value, json};

use crate::snapshots::{pickled, with_snapshot};
use crate::user::{User, corpus};

const MIB: u64 = 1 << 20;
const LAYERS: [u64; 3] = [10 * MIB, 20 * MIB, 20 * MIB];
const WEIGHTS: u64 = 50 * MIB;
const ACTIVATION: u64 = 7 * MIB;
const TEMPORARY: u64 = 3 * MIB;

fn stack(calls: &[(&str, &str)]) -> Value {
    let all = calls.iter().chain(&[("/job/train.py", "main")]);
    all.map(|(file, name)| json!({ "filename": file, "line": 1, "name": name }))
        .collect()
}

/// A training loop that knows what each of its blocks is.
#[derive(Default)]
struct Job {
    entries: Vec<Value>,
    /// The address, size and category of each live block.
    live: Vec<(u64, u64, &'static str)>,
}

impl Job {
    fn alloc(&mut self, size: u64, category: &'static str, frames: &Value) -> u64 {
        let address = (self.entries.len() as u64 + 1) << 30;
        self.entries
            .push(json!({ "action": "alloc", "addr": address, "size": size, "frames": frames }));
        self.live.push((address, size, category));
        address
    }

    fn free(&mut self, address: u64) {
        let index = self.live.iter().position(|it| it.0 == address).unwrap();
        let (_, size, _) = self.live.remove(index);
        self.entries
            .push(json!({ "action": "free_completed", "addr": address, "size": size }));
    }

    /// Runs until `fails_in` of the third step. The recording starts at step `start`, or at the very beginning.
    fn run(start: Option<usize>, node: &Value, fails_in: &str) -> (User, Value) {
        let load = stack(&[("/env/site-packages/torch/nn/modules/module.py", "_apply")]);
        let forward = stack(&[("/job/net.py", "forward")]);
        let adam = |function| stack(&[("/env/site-packages/torch/optim/adam.py", function)]);
        let mut job = Self::default();
        LAYERS
            .iter()
            .for_each(|&size| _ = job.alloc(size, "parameters", &load));
        let mut cut = 0;
        let failing = 'steps: {
            for step in 0..3 {
                if start == Some(step) {
                    cut = job.entries.len();
                }
                let fails = |phase| step == 2 && phase == fails_in;
                let saved = LAYERS.map(|_| {
                    let scratch = job.alloc(TEMPORARY, "temporaries", &forward);
                    let output = job.alloc(ACTIVATION, "activations", &forward);
                    job.free(scratch);
                    output
                });
                if fails("forward") {
                    break 'steps forward;
                }
                let mut gradients = Vec::new();
                for (layer, activation) in saved.into_iter().enumerate().rev() {
                    let incoming = job.alloc(TEMPORARY, "temporaries", node);
                    gradients.push(job.alloc(LAYERS[layer], "gradients", node));
                    if layer == 1 && fails("backward") {
                        break 'steps node.clone();
                    }
                    job.free(incoming);
                    job.free(activation);
                }
                for size in [LAYERS, LAYERS].concat().into_iter().filter(|_| step == 0) {
                    job.alloc(size, "optimizer_state", &adam("_init_group"));
                }
                let roots = LAYERS.map(|size| job.alloc(size, "temporaries", &adam("step")));
                if fails("optimizer") {
                    break 'steps adam("step");
                }
                roots
                    .into_iter()
                    .chain(gradients)
                    .for_each(|block| job.free(block));
            }
            unreachable!("it fails in the last step")
        };
        job.entries
            .push(json!({ "action": "oom", "size": MIB, "device_free": 0, "frames": failing }));
        let mut truth = json!({ "parameters": 0, "gradients": 0, "optimizer_state": 0, "activations": 0, "temporaries": 0, "unknown": 0 });
        let mut segments = Vec::new();
        for &(address, size, category) in &job.live {
            truth[category] = (truth[category].as_u64().unwrap() + size).into();
            let blocks = json!([{ "size": size, "state": "active_allocated" }]);
            segments.push(json!({ "address": address, "total_size": 1 << 29, "blocks": blocks }));
        }
        (with_snapshot(segments, job.entries.split_off(cut)), truth)
    }
}

fn node() -> Value {
    json!([{ "filename": "??", "line": 0, "name": "torch::autograd::generated::BmmBackward0::apply(std::vector&&)" }])
}

#[test]
fn each_block_has_its_category_wherever_the_recording_starts_and_the_job_fails() {
    for start in [None, Some(0), Some(1)] {
        for node in [node(), json!([])] {
            for fails_in in ["forward", "backward", "optimizer"] {
                let (user, truth) = Job::run(start, &node, fails_in);
                let answer = user.json(1, "replay snapshot");
                let found = &answer["recorded_out_of_memory"]["by_category"];
                assert_eq!(*found, truth, "from {start:?}, in {fails_in}, by {node}");
            }
        }
    }
}

#[test]
fn gradients_go_by_that_name() {
    let (user, _) = Job::run(Some(1), &node(), "optimizer");
    let answer = user.json(1, "replay snapshot");
    let mut owners = answer["owners"].as_array().unwrap().iter();
    let gradients = owners.find(|it| it["name"] == "gradients").unwrap();
    assert_eq!(gradients["bytes"], WEIGHTS);
    user.says(
        1,
        "replay snapshot --report why.html",
        "100.00 MiB   40.0%  optimiser state",
    );
}

#[test]
fn what_no_stack_or_lifetime_shows_stays_unknown() {
    let held = json!({ "address": 0, "total_size": 9 * MIB, "blocks": [{ "size": 8 * MIB, "state": "active_allocated" }] });
    let split = |function| {
        let entry = json!({ "action": "alloc", "addr": 8 * MIB, "size": MIB, "frames": stack(&[("/job/net.py", function)]) });
        with_snapshot(vec![held.clone()], vec![entry]).json(0, "replay snapshot")["by_category"]
            .take()
    };
    assert_eq!(split("prepare"), Value::Null);
    let known = split("forward");
    assert_eq!([&known["activations"], &known["unknown"]], [MIB, 8 * MIB]);
}

#[test]
fn a_smaller_batch_is_not_advised_where_the_weights_fill_the_card() {
    let advice = |function| {
        let frames = stack(&[("/job/net.py", function)]);
        let entries = vec![
            json!({ "action": "alloc", "addr": 0, "size": 100 * MIB, "frames": frames }),
            json!({ "action": "oom", "size": MIB, "device_free": 0, "frames": frames }),
        ];
        with_snapshot(Vec::new(), entries).json(1, "replay snapshot")["advice"].to_string()
    };
    assert!(advice("forward").contains("smaller batch"));
    assert!(!advice("from_pretrained").contains("smaller batch"));
}

/// Two blocks of 20 MiB keep two segments of 100 MiB, and a request of 120 MiB fails.
fn fragmented(first_address: u64, settings: &Value) -> Value {
    let starts = [first_address, first_address + (1 << 30)];
    let segments = starts.map(|start| json!({ "address": start, "total_size": 100 * MIB, "blocks": [{ "size": 20 * MIB, "state": "active_allocated" }] }));
    let mut entries = Vec::from(
        starts.map(|start| json!({ "action": "alloc", "addr": start, "size": 20 * MIB })),
    );
    entries.push(json!({ "action": "oom", "size": 120 * MIB, "device_free": 0 }));
    let user = User::with(&[]);
    user.write("snapshot", pickled(&json!({ "segments": segments, "device_traces": [entries], "allocator_settings": settings })));
    user.json(1, "replay snapshot")
}

#[test]
fn a_cuda_job_gets_no_rows_for_torch_npu() {
    for (address, settings, device) in [
        (
            0,
            json!({ "PYTORCH_ALLOC_CONF": "", "release_lock_on_cudamalloc": 0 }),
            "cuda:0",
        ),
        (0x7f5d << 32, json!({}), "cuda:0"),
        (0x12c0 << 32, json!({}), "device:0"),
    ] {
        let answer = fragmented(address, &settings);
        assert_eq!(answer["recorded_device"], device);
        assert_eq!(answer["torch_npu_model"].is_null(), device == "cuda:0");
    }
}

#[test]
fn what_is_set_is_not_advised() {
    for (text, is_advised) in [
        ("", true),
        ("max_split_size_mb:512, expandable_segments:True", false),
    ] {
        let answer = fragmented(0, &json!({ "PYTORCH_CUDA_ALLOC_CONF": text }));
        assert_eq!(
            answer["advice"].to_string().contains("expandable"),
            is_advised
        );
        assert_eq!(answer["allocator_settings"].as_str().unwrap_or(""), text);
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn real_jobs_have_their_models_sizes_needs_corpus() {
    // torchvision's ResNet-50 with ten classes, under Adam.
    let weights = 23_528_522 * 4;
    let user = User::with_copy(
        &corpus().join("recordings/snapshot/npu_empty_cache.pkl"),
        "npu",
    );
    let split = &user.json(0, "replay npu")["by_category"];
    let found = ["parameters", "gradients", "optimizer_state"].map(|key| &split[key]);
    assert_eq!(found, [weights, weights, 2 * weights]);
}
