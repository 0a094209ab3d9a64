//! The self-checking kernels against the verifier, on random graphs and on the corpus.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use device_abstraction::ascend::Cann;
use device_abstraction::mock::MockDevice;
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};
use mem_adapter::Arena;
use mem_executor::{Executor, Launch, LaunchResult};
use mem_formats::{SomasDump, decompress};
use mem_recompute::{Link, Means, recompute};
use mem_reuse::{Placement, Profile, Rules, Search, Streams, plan, verify_graph};
use mem_sim::selfcheck::{Coverage, Needs, Outcome, SelfCheck};
use onnx_import as onnx;

fn placed(graph: &Graph, rules: Rules) -> Placement {
    plan(graph, rules, &Search::new().effort(0.001))
        .unwrap()
        .placement()
        .clone()
}

/// Also says whether the mock found nothing.
fn run_with(
    graph: &Graph,
    placement: &Placement,
    seed: u64,
    coverage: Coverage,
    after: impl FnMut(&mut Launch<'_>) -> LaunchResult,
) -> (Outcome, bool) {
    let mock = MockDevice::builder().seed(seed).build();
    let arena = Arena::builder()
        .size(Needs::of(graph, placement).arena_bytes())
        .build(mock.context())
        .unwrap();
    let mut executor = Executor::builder()
        .verify(false)
        .simulate_host(seed % 4 == 3)
        .build(&arena, graph.clone(), placement)
        .unwrap();
    let outcome = SelfCheck::new(&mut executor, placement.rules(), coverage)
        .unwrap()
        .run_with(3, after)
        .unwrap();
    (outcome, mock.check().is_ok())
}

#[track_caller]
fn assert_clean(what: &str, graph: &Graph, placement: &Placement, seed: u64, coverage: Coverage) {
    let (outcome, is_race_free) = run_with(graph, placement, seed, coverage, |_| Ok(()));
    assert_eq!(
        (outcome.corruption, is_race_free, outcome.steps),
        (None, true, 3),
        "{what}, seed {seed}"
    );
    let launched = (graph.kernels()).filter(|(_, kernel)| kernel.moves().is_none());
    assert!(outcome.launches >= 3 * launched.count() as u64 && outcome.checked_bytes > 0);
}

/// Has every role and every kind of alias, and bodies to `depth`.
fn random_graph(rng: &mut fastrand::Rng, captures: &[(String, u64)], depth: u32) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut live: Vec<(String, u64)> = captures.to_vec();
    captures.iter().for_each(|(name, bytes)| {
        _ = graph.tensor(TensorSpec::sized(name, *bytes).role(Role::External))
    });
    let size = |rng: &mut fastrand::Rng| {
        if rng.bool() {
            512 * rng.u64(1..8)
        } else {
            rng.u64(1..4000)
        }
    };
    for role in [Role::Input, Role::Weight, Role::External] {
        live.push((format!("{role:?}{depth}"), size(rng)));
        let (name, bytes) = &live[live.len() - 1];
        graph.tensor(TensorSpec::sized(name, *bytes).role(role));
    }
    let mut names = Vec::new();
    for index in 0..12 {
        let name = format!("t{depth}.{index}");
        let mut bytes = size(rng);
        let (first, first_bytes) = live[rng.usize(..live.len())].clone();
        let mut kernel = KernelSpec::new(format!("make {name}"))
            .stream(rng.u32(..3))
            .workspaces([size(rng)]);
        kernel = kernel.inputs([&first, &live[rng.usize(..live.len())].0]);
        let kind = rng.u8(..9);
        let offset = rng.u64(..first_bytes) / 512 * 512;
        bytes = if kind < 3 {
            first_bytes - offset
        } else {
            bytes
        };
        let tensor = TensorSpec::sized(&name, bytes);
        let tensor = match kind {
            0 => tensor.view_of(&first, offset),
            1 => tensor.may_view(&first, offset),
            2 => tensor.may_overwrite([&first]),
            3 => tensor.role(Role::Dynamic),
            4 => tensor.role(Role::Output),
            5 if bytes > 1024 => {
                let part = format!("part of {name}");
                graph.tensor(TensorSpec::sized(&part, 512).may_lie_in(&name, 512));
                graph.kernel(
                    KernelSpec::new(format!("make {part}"))
                        .inputs([&first])
                        .outputs([&part]),
                );
                kernel = kernel.inputs([part]);
                tensor
            }
            6 if depth > 0 => {
                kernel = kernel.body(
                    "body",
                    random_graph(rng, &[(first, first_bytes)], depth - 1),
                );
                tensor
            }
            _ => tensor,
        };
        graph.tensor(tensor);
        graph.kernel(kernel.outputs([&name]));
        names.push(format!("make {name}"));
        live.push((name, bytes));
    }
    // An optimiser's step on the end of the weight, after all that could read it.
    let (weight, bytes) = &live[captures.len() + 1];
    let tail =
        graph.tensor(TensorSpec::sized("tail", bytes - bytes / 2).view_of(weight, bytes / 2));
    let new = graph.tensor(TensorSpec::sized("new", bytes - bytes / 2).overwrites(tail));
    graph.kernel(
        KernelSpec::new("update")
            .inputs([tail])
            .outputs([new])
            .after(names),
    );
    graph.build().unwrap()
}

#[test]
fn every_verified_plan_runs_clean() {
    for seed in 0..90 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rules = Rules::new()
            .with_profile(Profile::ALL[rng.usize(..3)])
            .with_streams(Streams::ALL[rng.usize(..3)])
            .with_donate_inputs(rng.bool())
            .with_reorder(rng.bool());
        let graph = random_graph(&mut rng, &[], 2);
        let coverage = if rng.bool() {
            Coverage::Full
        } else {
            Coverage::Sampled
        };
        assert_clean(
            "a random graph",
            &graph,
            &placed(&graph, rules),
            seed,
            coverage,
        );
    }
}

#[test]
fn every_plan_with_repeats_and_moves_runs_clean() {
    let mut with_stores = 0;
    let mut with_weights_on_host = 0;
    for seed in 0..90 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rules = Rules::new()
            .with_profile(Profile::ALL[rng.usize(..3)])
            .with_streams(Streams::ALL[rng.usize(..3)]);
        let graph = random_graph(&mut rng, &[], 1);
        let plain = plan(&graph, rules, &Search::new().effort(0.0)).unwrap();
        let capacity = (plain.peak_bytes() + plain.weight_bytes()) * rng.u64(70..95) / 100;
        let mut means = Means::default();
        let link = means.link.insert(Link::new(1 << rng.u32(38..44)));
        link.latency_seconds = 0.0;
        let search = Search::new().capacity(capacity).effort(0.002);
        let found = recompute(&graph, rules, means, &search).unwrap();
        with_stores += usize::from(found.figures().stored_bytes > 0);
        with_weights_on_host += found.schedule().on_host.len();
        let placement = found.plan().placement();
        let host_bytes = Needs::of(found.graph(), placement).host_bytes;
        assert_eq!(host_bytes, found.figures().host_bytes, "seed {seed}");
        assert_clean("a schedule", found.graph(), placement, seed, Coverage::Full);
    }
    assert!(
        with_stores > 25 && with_weights_on_host > 15,
        "{with_stores}, {with_weights_on_host}"
    );
}

/// Without aliases or padding, and on one stream, the verifier refuses just the plans that lose a value.
#[test]
fn a_moved_tensor_is_caught_exactly_when_the_verifier_refuses_it() {
    let mut caught = 0;
    for seed in 0..80 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut graph = GraphBuilder::new();
        let mut tensors = vec![graph.tensor(TensorSpec::sized("t0", 640).role(Role::Input))];
        for index in 1..8 {
            let input = tensors[rng.usize(..index)];
            let role = if index == 7 {
                Role::Output
            } else {
                Role::Intermediate
            };
            tensors
                .push(graph.tensor(
                    TensorSpec::sized(format!("t{index}"), 64 * rng.u64(1..40)).role(role),
                ));
            graph.kernel(
                KernelSpec::new(format!("make t{index}"))
                    .inputs([input, tensors[index - 1]])
                    .outputs([tensors[index]]),
            );
        }
        let graph = graph.build().unwrap();
        let mut placement = placed(
            &graph,
            Rules::new().with_profile(Profile::Exact).with_reuse(false),
        );
        let moved = tensors[rng.usize(..8)];
        placement.set_tensor(
            moved,
            rng.u64(..=placement.peak_bytes() - graph[moved].bytes()) / 64 * 64,
        );

        let corruption = run_with(&graph, &placement, seed, Coverage::Full, |_| Ok(()))
            .0
            .corruption;
        assert_eq!(
            corruption.is_some(),
            verify_graph(&graph, &placement).is_err(),
            "seed {seed}: {corruption:?}"
        );
        if let Some(corruption) = corruption {
            let culprit = corruption.culprit.unwrap();
            assert!(
                [&*corruption.tensor, &culprit.buffer].contains(&graph[moved].name()),
                "seed {seed}"
            );
            assert_eq!(culprit.kernel, Some(format!("make {}", culprit.buffer)));
            caught += 1;
        }
    }
    assert!((20..70).contains(&caught), "{caught}");
}

/// `a` is read on stream 1, while stream 0 goes on to make `b`.
fn unordered_reader() -> (Graph, [TensorId; 2]) {
    let mut graph = GraphBuilder::new();
    let [a, b] = [("a", 1 << 16), ("b", 512)]
        .map(|(name, bytes)| graph.tensor(TensorSpec::sized(name, bytes)));
    graph.kernel(KernelSpec::new("k0").outputs([a]));
    graph.kernel(KernelSpec::new("k1").stream(1).inputs([a]));
    graph.kernel(KernelSpec::new("k2").outputs([b]));
    (graph.build().unwrap(), [a, b])
}

#[test]
fn the_checks_do_not_hide_a_race_between_streams() {
    let (graph, [a, b]) = unordered_reader();
    let mut placement =
        Placement::new(&graph, Rules::new().with_profile(Profile::Aligned), 1 << 16);
    placement.set_tensor(a, 0);
    placement.set_tensor(b, 4096);
    for coverage in [Coverage::Full, Coverage::Sampled] {
        let runs: Vec<_> = (0..8)
            .map(|seed| run_with(&graph, &placement, seed, coverage, |_| Ok(())))
            .collect();
        assert!(runs.iter().all(|(_, is_race_free)| !is_race_free));
        let message = runs
            .iter()
            .find_map(|(outcome, _)| outcome.corruption.as_ref())
            .unwrap()
            .to_string();
        assert!(
            message.starts_with("`a` was overwritten at byte 4096"),
            "{message}"
        );
        assert!(
            message.contains("by kernel `k2` writing `b`, while kernel `k1` still needed it"),
            "{message}"
        );
    }
}

#[test]
fn a_stray_write_is_seen_and_blamed_on_no_kernel() {
    let (graph, [a, _]) = unordered_reader();
    let (outcome, _) = run_with(
        &graph,
        &placed(&graph, Rules::new()),
        0,
        Coverage::Full,
        |launch| {
            if launch.kernel().name() == "k0" && launch.step() == 1 {
                launch
                    .stream()
                    .fill(&launch.addresses().buffer(a)?.slice(30_000, 16)?, 0)?;
            }
            Ok(())
        },
    );
    let corruption = outcome.corruption.unwrap();
    assert_eq!(
        (
            &*corruption.tensor,
            corruption.offset,
            corruption.step,
            corruption.culprit
        ),
        ("a", 30_000, 1, None)
    );
}

#[test]
fn the_same_kernels_run_through_the_ascend_shim() {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    for form in [cann_standin::Form::Recent, cann_standin::Form::Old] {
        let root = tempfile::tempdir_in(cache).unwrap();
        cann_standin::install(form, cache, root.path()).unwrap();
        let context = Cann::load_from(root.path().join("lib64"))
            .unwrap()
            .open(0)
            .unwrap();
        let graph = random_graph(&mut fastrand::Rng::with_seed(1), &[], 1);
        let placement = placed(&graph, Rules::new());
        let arena = Arena::builder().size(1 << 20).build(&context).unwrap();
        let mut executor = Executor::new(&arena, graph, &placement).unwrap();
        let outcome = SelfCheck::new(&mut executor, placement.rules(), Coverage::Full)
            .unwrap()
            .run(3)
            .unwrap();
        assert_eq!(
            (outcome.corruption, outcome.steps, executor.streams().len()),
            (None, 3, 3)
        );
    }
}

fn corpus(folder: &str, ending: &str) -> Vec<PathBuf> {
    let Some(root) = std::env::var_os("NPUMEM_CORPUS") else {
        eprintln!("skipped: NPUMEM_CORPUS is not set");
        return Vec::new();
    };
    let entries = std::fs::read_dir(Path::new(&root).join("models").join(folder)).unwrap();
    let files: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.to_string_lossy().ends_with(ending))
        .collect();
    assert!(!files.is_empty());
    files
}

fn text_of(path: &Path) -> String {
    String::from_utf8(decompress(BufReader::new(File::open(path).unwrap())).unwrap()).unwrap()
}

#[test]
fn corpus_models_run_three_steps_clean() {
    for path in corpus("onnx", ".onnx") {
        let expected: serde_json::Value = text_of(&path.with_extension("expected.json.gz"))
            .parse()
            .unwrap();
        let dims = expected["dims"].as_object().unwrap().iter();
        let options = dims.fold(onnx::Options::new(), |options, (name, size)| {
            options.dim(name, size.as_u64().unwrap())
        });
        let graph = onnx::Model::read(File::open(&path).unwrap())
            .unwrap()
            .import(&options)
            .unwrap()
            .into_graph();
        assert_clean(
            &path.to_string_lossy(),
            &graph,
            &placed(&graph, Rules::new()),
            0,
            Coverage::Sampled,
        );
    }
}

#[test]
fn corpus_somas_dumps_run_three_steps_clean_under_ten_seeds() {
    for path in corpus("somas", ".ir.gz") {
        let (graph, theirs) = SomasDump::parse(&text_of(&path)).unwrap().into_parts();
        let ours = placed(&graph, theirs.rules());
        (0..10).for_each(|seed| {
            assert_clean(
                &path.to_string_lossy(),
                &graph,
                &ours,
                seed,
                Coverage::Sampled,
            )
        });
    }
}
