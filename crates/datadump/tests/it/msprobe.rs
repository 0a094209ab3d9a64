//! msprobe's `dump.json`.

use std::path::{Path, PathBuf};

use datadump::DumpError;
use datadump::analysis::{Fate, Gap, Options, Provenance, ScanReport, convert, diff, scan, show};
use datadump::read::DumpFile;
use serde_json::{Value, json};

use crate::files::write;

/// A kernel's name, its inputs and its outputs. An operand is `MIN..MAX`, `NaN`, `=VALUE` for a plain number, or
/// `!VALUE` for a tensor of one element.
type Entry<'a> = (&'a str, &'a str, &'a str);

fn operands(list: &str) -> String {
    let operand = |text: &str| {
        let text = text.replace("inf", "Infinity");
        if let Some(value) = text.strip_prefix('=') {
            return format!(r#"{{"type": "float", "value": {value}}}"#);
        }
        let shape = if text.starts_with('!') { "" } else { "2, 3" };
        let text = text.trim_start_matches('!');
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        format!(
            r#"{{"type": "torch.Tensor", "dtype": "torch.float16", "shape": [{shape}], "Max": {max}, "Min": {min}}}"#
        )
    };
    Vec::from_iter(list.split_whitespace().map(operand)).join(", ")
}

fn text_of(entries: &[Entry<'_>]) -> String {
    let entries = entries.iter().map(|(name, inputs, outputs)| {
        let inputs = operands(inputs);
        let outputs = operands(outputs);
        format!(
            r#""{name}": {{"input_args": [{inputs}], "input_kwargs": {{}}, "output": [{outputs}]}}"#
        )
    });
    let entries = Vec::from_iter(entries).join(",\n");
    format!("{{\"task\": \"statistics\", \"data\": {{\n{entries}}}}}")
}

fn write_rank(root: &Path, folder: &str, entries: &[Entry<'_>]) -> PathBuf {
    write(root.join(folder).join("dump.json"), text_of(entries))
}

fn scanned(path: &Path) -> ScanReport {
    scan(path, &Options::default()).unwrap()
}

/// The first bad kernel, the first with NaN, and the fate, with `-` for none.
fn summary(path: &Path) -> String {
    let answer = json!(scanned(path));
    let keys = ["/first/kernel", "/first_nan/kernel", "/fate/kind"];
    let words = keys.map(|key| answer.pointer(key).and_then(Value::as_str).unwrap_or("-"));
    words.join(" ")
}

#[test]
fn masks_are_told_from_faults() {
    let fill = ("fill", "0..1 =-inf", "-inf..1");
    let add = ("add", "0..1 -inf..0", "-inf..1");
    let softmax = ("softmax", "-inf..1", "0..1");
    let sqrt = ("sqrt", "-1..1", "NaN");
    let log = ("log", "0..9", "-inf..2");
    let cases: [(&[Entry<'_>], &str); 23] = [
        (&[fill, softmax], "- - -"),
        (&[add, softmax], "- - -"),
        (
            &[
                ("add", "0..1 -65504..0", "-65504..1"),
                ("softmax", "-65504..1", "0..1"),
            ],
            "- - -",
        ),
        (&[fill, softmax, sqrt], "sqrt sqrt lasted"),
        // The NaN swallows the mask before anything absorbs it.
        (
            &[
                ("triu", "-inf..-inf", "-inf..0"),
                sqrt,
                ("add", "NaN -inf..0", "NaN"),
            ],
            "sqrt sqrt lasted",
        ),
        // A product makes no mask.
        (
            &[
                ("Torch.matmul.0.forward", "0..99", "-inf..1"),
                ("fill", "-inf..1 =-inf", "-inf..1"),
                softmax,
            ],
            "Torch.matmul.0.forward - died_out",
        ),
        (
            &[
                ("Torch.matmul.0.forward", "0..1 -inf..0", "-inf..1"),
                softmax,
            ],
            "- - -",
        ),
        // A row that is masked whole.
        (
            &[fill, ("softmax", "-inf..1", "NaN")],
            "softmax softmax lasted",
        ),
        (
            &[fill, softmax, log, ("mul", "-inf..2 0..1", "NaN")],
            "log mul lasted",
        ),
        (
            &[log, ("mean", "-inf..2", "!-inf"), ("back", "0..1", "0..1")],
            "log - lasted",
        ),
        (&[log, ("other", "0..1", "0..1")], "log - last_seen"),
        // The backward pass makes an infinity of its own, which does die out.
        (
            &[
                log,
                ("mean", "-inf..2", "!-inf"),
                ("a", "1", "1..inf"),
                ("b", "1..inf", "1"),
            ],
            "log - lasted",
        ),
        (&[log], "log - lasted"),
        // A mask that reaches the loss.
        (&[fill, ("mean", "-inf..1", "!-inf")], "mean - lasted"),
        (&[("full", "=-inf", "!-inf")], "- - -"),
        (
            &[
                ("full", "=-inf", "!-inf"),
                ("where", "0..1 !-inf", "-inf..1"),
                softmax,
            ],
            "- - -",
        ),
        // A fault that joins a mask has died out only if the mask then does.
        (
            &[log, ("add", "-inf..2 -inf..0", "-inf..1")],
            "log - lasted",
        ),
        (
            &[log, ("add", "-inf..2 -inf..0", "-inf..1"), softmax],
            "- - -",
        ),
        (&[("cast", "0..1", "0..65504")], "cast - lasted"),
        (
            &[("exp", "0..99", "1..inf"), ("tanh", "1..inf", "0..1"), sqrt],
            "exp sqrt died_out",
        ),
        (
            &[sqrt, ("branch", "NaN", "0..1"), ("sum", "NaN", "NaN")],
            "sqrt sqrt lasted",
        ),
        (
            &[
                ("Torch.empty_like.0.forward", "0..1", "NaN"),
                ("Tensor.copy_.0.forward", "NaN 0..1", "0..1"),
            ],
            "- - -",
        ),
        (
            &[("Distributed.all_gather.0.forward", "NaN 0..1", "0..1")],
            "- - -",
        ),
    ];
    let root = tempfile::tempdir().unwrap();
    for (entries, expected) in cases {
        assert_eq!(
            summary(&write_rank(root.path(), "", entries)),
            expected,
            "{entries:?}"
        );
    }
}

#[test]
fn a_nan_that_dies_out_does_not_hide_one_that_lasts() {
    let sqrt = ("sqrt", "-1..1", "NaN");
    let select = ("where", "NaN -1..1", "-1..1");
    let linear = ("linear", "-1..1", "0..2");
    let fatal = [
        ("sqrt.backward", "0..1", "NaN"),
        ("linear.backward", "NaN", "NaN"),
    ];
    let lasting = |steps: &[&[Entry<'_>]]| {
        let root = tempfile::tempdir().unwrap();
        for (number, entries) in steps.iter().enumerate() {
            write_rank(root.path(), &format!("step{number}/rank0"), entries);
        }
        let report = scanned(root.path());
        assert_eq!(report.first_nan.as_ref().unwrap().place.launch.name, "sqrt");
        assert_eq!(
            report.to_string().contains("first NaN that lasts"),
            report.first_lasting_nan.is_some()
        );
        report.first_lasting_nan.map(|nan| nan.place.to_string())
    };
    let harmless = [sqrt, select, linear];
    let both = [&harmless[..], &fatal].concat();
    assert_eq!(lasting(&[&harmless, &harmless]), None);
    assert_eq!(
        lasting(&[&both]).unwrap(),
        "output.0 of sqrt.backward, step 0, rank 0"
    );
    assert_eq!(
        lasting(&[&harmless, &harmless, &both, &fatal]).unwrap(),
        "output.0 of sqrt.backward, step 2, rank 0"
    );
}

#[test]
fn a_step_that_a_loss_scaler_skips_does_not_hide_a_later_fault() {
    let linear = ("Functional.linear.0.forward", "0..1", "0..2");
    let unscale = ("Tensor.reciprocal.0.forward", "!512", "!0.002");
    let gradient = "Functional.linear.0.backward";
    let log = "Torch.log.0.forward";
    let clip = "Torch._foreach_mul_.0.forward";
    let clean: &[Entry<'_>] = &[linear, (gradient, "0..1", "0..1"), unscale];
    let overflow: &[Entry<'_>] = &[linear, (gradient, "-inf..inf", "NaN"), unscale];
    let clipped: &[Entry<'_>] = &[
        linear,
        (gradient, "0..1", "0..inf"),
        (clip, "0..inf", "NaN"),
    ];
    let backward_nan: &[Entry<'_>] = &[linear, (gradient, "0..1", "NaN"), unscale];
    let fault: &[Entry<'_>] = &[
        linear,
        (log, "-1..1", "NaN"),
        (gradient, "NaN", "NaN"),
        unscale,
    ];
    let poisoned: &[Entry<'_>] = &[(linear.0, "NaN", "NaN")];
    // The steps; then the first NaN that lasts, the skipped steps, and the later faults.
    let cases: [(&[&[Entry<'_>]], Value); 6] = [
        (
            &[overflow, overflow, clean, fault],
            json!([[log, 3], [0, 1], [log]]),
        ),
        (&[clipped, fault, clean], json!([[log, 1], [0], [log]])),
        (&[overflow, clean], json!([null, [0], []])),
        (
            &[overflow, poisoned, fault],
            json!([[gradient, 0], [], [linear.0]]),
        ),
        (
            &[backward_nan, backward_nan, fault],
            json!([[gradient, 0], [], [log]]),
        ),
        (
            &[overflow, clean, backward_nan, clean],
            json!([[gradient, 2], [0], []]),
        ),
    ];
    for (steps, expected) in cases {
        let root = tempfile::tempdir().unwrap();
        for (number, entries) in steps.iter().enumerate() {
            write_rank(root.path(), &format!("step{number}/rank0"), entries);
        }
        let report = scanned(root.path());
        let lasting = report.first_lasting_nan.as_ref();
        let lasting = lasting.map(|nan| (&nan.place.launch.name, nan.place.step));
        let later = Vec::from_iter(report.later.iter().map(|it| &it.place.launch.name));
        assert_eq!(json!([lasting, report.skipped_steps, later]), expected);
        assert_eq!(report.first().unwrap().place.step, Some(0));
        assert!(later.iter().all(|name| report.to_string().contains(*name)));
    }
}

#[test]
fn the_flags_of_nan_check_are_read() {
    let root = tempfile::tempdir().unwrap();
    let dump = |flags: [&str; 3]| {
        let kernels = [("add", "float16"), ("gt", "bool"), ("log", "float32")];
        let entries = kernels.iter().zip(flags).map(|((name, output), flag)| {
            let tensor = |dtype| json!({"type": "torch.Tensor", "dtype": format!("torch.{dtype}"), "shape": [2]});
            let [input, output] = ["float16", output].map(tensor);
            format!(r#""Torch.{name}.0.forward": {{"input_args": [{input}], "output": [{output}], {flag}}}"#)
        });
        let entries = Vec::from_iter(entries).join(",");
        let text = format!(r#"{{"task": "nan_check", "level": "L1", "data": {{{entries}}}}}"#);
        write(root.path().join("dump.json"), text)
    };
    let [no, yes] = [r#""is_nan": 0"#, r#""is_nan": 32"#];
    for (flags, expected) in [
        ([no, no, no], json!([true, null])),
        ([no, no, yes], json!([false, "Torch.log.0.forward"])),
        ([no, yes, yes], json!([false, "Torch.gt.0.forward"])),
        ([no, no, r#""is_nan": null"#], json!([null, null])),
        ([no, no, r#""is_nan_index": 2"#], json!([null, null])),
    ] {
        let report = scanned(&dump(flags));
        let is_clean = (report.found() || report.gaps.is_empty()).then(|| !report.found());
        assert_eq!(
            json!([is_clean, json!(report)["first"]["kernel"]]),
            expected
        );
    }
    let file = dump([no; 3]);
    let report = diff(&file, &file, &Options::default()).unwrap();
    assert_eq!(report.gaps, [Gap::Uncompared { tensors: 3 }]);
}

#[test]
fn steps_go_by_number_and_the_rank_that_made_the_nan_is_blamed() {
    let root = tempfile::tempdir().unwrap();
    let reduce = "Distributed.all_reduce.0.forward";
    for (folder, made) in [
        ("step10/rank0", "NaN"),
        ("step2/rank0", "1"),
        ("step2/rank1", "NaN"),
    ] {
        write_rank(
            root.path(),
            folder,
            &[("log", "1", made), (reduce, made, "NaN")],
        );
    }
    let report = scanned(root.path());
    assert_eq!(
        report.first().unwrap().place.to_string(),
        "output.0 of log, step 2, rank 1"
    );
    assert_eq!(
        (report.order_known, report.fate),
        (true, Some(Fate::Lasted))
    );

    write_rank(root.path(), "step2/rank2", &[("sqrt", "-1", "NaN")]);
    let report = scanned(root.path());
    assert!(!report.order_known && report.first().is_none());
    let ranks = report.candidates.iter().map(|it| it.place.rank);
    assert_eq!(Vec::from_iter(ranks), [Some(1), Some(2)]);
}

#[test]
fn a_backward_kernel_has_the_line_of_its_forward_call_in_both_layouts() {
    let root = tempfile::tempdir().unwrap();
    let file = write_rank(root.path(), "", &[("Torch.sqrt.1.backward", "0", "NaN")]);
    assert!(scanned(&file).caveats[0].message.contains("stack.json"));
    let lines = json!([
        "File /v/site-packages/torch/nn/module.py, line 5, in inner, \n call()",
        "File /v/site-packages/transformers/llama.py, line 7, in forward, \n x.sqrt()",
        "File /home/a, b/train.py, line 31, in <module>, \n model(x)",
    ]);
    let parents = json!({"Torch.sqrt.1.backward": ["Module.norm.Norm.backward.0", 0]});
    write(root.path().join("construct.json"), parents.to_string());
    for stacks in [
        json!({"0": [["Torch.sqrt.1.forward"], lines]}),
        json!({"Torch.sqrt.1.forward": lines}),
    ] {
        write(root.path().join("stack.json"), stacks.to_string());
        let report = scanned(root.path());
        assert!(report.caveats.is_empty(), "{report}");
        let expected = "  in Module.norm.Norm.backward.0
  at /v/site-packages/transformers/llama.py:7, in forward: x.sqrt()
  called from /home/a, b/train.py:31, in <module>: model(x)\n";
        assert!(report.to_string().contains(expected), "{report}");
        let shown = json!(show(&file, &Options::default()).unwrap());
        assert_eq!(shown["kernels"][0]["source"]["line"], 31);
    }
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_entries_and_says_so() {
    let root = tempfile::tempdir().unwrap();
    let text = text_of(&[
        ("log", "-1..1.5e-3", "NaN"),
        ("层", "-inf..inf =true", "NaN"),
    ]);
    let first_end = text.find(",\n").unwrap();
    for length in 0..text.len() {
        let file = write(root.path().join("dump.json"), &text.as_bytes()[..length]);
        match scan(&file, &Options::default().threads(1)) {
            Ok(report) => {
                assert_eq!(report.first().unwrap().place.launch.name, "log");
                assert!(matches!(report.skipped[..], [DumpError::CutOff { .. }]));
            }
            Err(error) => assert!(
                length < first_end && matches!(error, DumpError::CutOff { .. }),
                "{length}: {error}"
            ),
        }
    }
}

#[test]
fn a_module_that_takes_a_mask_and_makes_nan_is_blamed_for_the_nan() {
    let root = tempfile::tempdir().unwrap();
    let entry = ("Module.0.Block.forward.0", "0..1 -inf..0", "NaN");
    let report = scanned(&write_rank(root.path(), "", &[entry]));
    assert_eq!(report.first(), report.first_nan.as_ref());
    assert_eq!(report.mask.unwrap().place.operand.unwrap(), "input_args.1");
}

#[test]
fn a_file_whose_keys_were_sorted_has_lost_its_order() {
    let root = tempfile::tempdir().unwrap();
    let text = text_of(&[("add", "NaN", "NaN"), ("log", "-1", "NaN")]);
    let data = text.replace(r#""task": "statistics", "#, "");
    let sorted = format!(r#"{}, "task": "statistics"}}"#, &data[..data.len() - 1]);
    let report = scanned(&write(root.path().join("dump.json"), sorted));
    assert!(!report.order_known && report.first().is_none());
    assert_eq!(report.candidates[0].place.launch.name, "log");
}

#[test]
fn what_is_no_dump_is_refused_with_the_remedy() {
    let root = tempfile::tempdir().unwrap();
    let nested = format!(r#"{{"data": {{"k": {}"#, "[".repeat(100_000));
    for (text, expected) in [
        (
            r#"{"common_dump_settings": {}}"#,
            "give msprobe's dump.json",
        ),
        (r#"{"data": {}}"#, "it has no entries"),
        ("{\"data\": {\n\"k\": nonsense}}", "line 2"),
        (&nested, "recursion limit"),
        ("PK\x03\x04", "give its dump.json"),
    ] {
        let error = DumpFile::open(write(root.path().join("a.json"), text)).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let file = write_rank(root.path(), "", &[("k", "1", "1")]);
    let error = convert(&file, root.path(), &Options::default()).unwrap_err();
    assert!(matches!(error, DumpError::NoValues { .. }), "{error}");
    let huge = std::fs::File::options().write(true).open(&file).unwrap();
    huge.set_len(3 << 30).unwrap();
    assert!(matches!(
        DumpFile::open(&file),
        Err(DumpError::TooLarge { .. })
    ));
}

#[test]
fn diff_follows_the_files_order_and_uses_every_digit() {
    let [a, b] = [("proc7", "1.000001"), ("proc9", "1")].map(|(process, value)| {
        let root = tempfile::tempdir().unwrap();
        let entries = [("z", "1", "1"), ("y", "1", value), ("x", value, value)];
        write_rank(root.path(), &format!("step0/{process}"), &entries);
        root
    });
    let within = |relative| {
        diff(
            a.path(),
            b.path(),
            &Options::default().tolerance(relative, 0.0),
        )
    };
    let close = within(1e-5).unwrap();
    assert!(!close.found() && close.gaps.is_empty());
    let report = within(0.0).unwrap();
    let first = report.first().unwrap();
    assert_eq!(
        format!("{}: {}", first.place, first.difference),
        "output.0 of y, step 0: the maximum differs: 1.000001 and 1"
    );
}

/// The file that `torch.save` writes for three float32 values.
fn saved_file(values: [f32; 3]) -> Vec<u8> {
    // `torch.save(torch.tensor([1.0, 2.0, 3.0]), "t.pt")`
    let mut file = include_bytes!("../data/one_two_three.pt").to_vec();
    let bytes_of = |values: [f32; 3]| values.map(f32::to_le_bytes).concat();
    let at = file
        .windows(12)
        .position(|it| it == bytes_of([1.0, 2.0, 3.0]));
    file[at.unwrap()..][..12].copy_from_slice(&bytes_of(values));
    file
}

/// A kernel's name, the JSON of an argument after its inputs, and its tensors, of which the last is the output.
type SavedEntry<'a> = (&'a str, &'a str, &'a [[f32; 3]]);

/// Writes a dump of the task `tensor`. The values are in `KERNEL_TENSOR.pt`, by their numbers.
fn write_saved(root: &Path, entries: &[SavedEntry<'_>]) -> PathBuf {
    let entry = |(kernel, (name, argument, tensors)): (usize, &SavedEntry<'_>)| {
        let mut operands = Vec::new();
        for (index, values) in tensors.iter().enumerate() {
            let file = format!("{kernel}_{index}.pt");
            write(
                root.join("dump_tensor_data").join(&file),
                saved_file(*values),
            );
            let [min, max] =
                [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap());
            let figures = format!(r#""Max": {max:?}, "Min": {min:?}"#).replace("inf", "Infinity");
            operands.push(format!(r#"{{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [3], {figures}, "data_name": "{file}"}}"#));
        }
        let output = operands.pop().unwrap();
        let inputs = operands.join(", ");
        format!(r#""{name}": {{"input_args": [{inputs}, {argument}], "output": [{output}]}}"#)
    };
    let entries = Vec::from_iter(entries.iter().enumerate().map(entry)).join(",");
    write(
        root.join("dump.json"),
        format!(r#"{{"task": "tensor", "data": {{{entries}}}}}"#),
    )
}

#[test]
fn saved_values_show_an_overflow_beside_a_mask() {
    const INF: f32 = f32::INFINITY;
    let (plain, mask) = ([1.0, 2.0, 3.0], [0.0, 0.0, -INF]);
    let (masked, wider) = ([1.0, 2.0, -INF], [1.0, -INF, -INF]);
    let fill = r#"{"type": "float", "value": -Infinity}"#;
    let indices =
        r#"{"type": "torch.Tensor", "dtype": "torch.int64", "shape": [3], "Max": 2, "Min": 0}"#;
    let starts: [SavedEntry<'_>; 3] = [
        ("add", "null", &[plain, mask, masked]),
        ("fill", fill, &[plain, masked]),
        ("log", "null", &[plain, masked]),
    ];
    let cases: [(SavedEntry<'_>, bool); 7] = [
        (("mul", "null", &[masked, wider]), true),
        (("mul", "null", &[masked, masked]), false),
        (
            ("add_second", "null", &[masked, [0.0, -INF, 0.0], wider]),
            false,
        ),
        (("fill_second", fill, &[masked, wider]), false),
        (("gather", indices, &[masked, wider]), false),
        (
            ("Module.head.Head.forward.0", "null", &[masked, wider]),
            false,
        ),
        (
            ("Distributed.all_reduce.0.forward", "null", &[masked, wider]),
            false,
        ),
    ];
    let root = tempfile::tempdir().unwrap();
    let dump = |start: SavedEntry<'_>, middle: SavedEntry<'_>| {
        let entries = [
            start,
            middle,
            ("softmax", "null", &[*middle.2.last().unwrap(), plain]),
            // The next layer has the same mask.
            ("next_add", "null", &[plain, mask, [4.0, 5.0, -INF]]),
            ("next_softmax", "null", &[[4.0, 5.0, -INF], plain]),
        ];
        write_saved(root.path(), &entries)
    };
    for start in starts {
        for (middle, is_fault) in cases {
            let report = scanned(&dump(start, middle));
            assert!(report.gaps.is_empty() && report.mask.is_some(), "{report}");
            let found = report.first().map(|it| (&*it.place.launch.name, it.origin));
            let expected = is_fault.then_some(("mul", Provenance::KernelBesideMask));
            assert_eq!(found, expected, "{start:?} {middle:?}");
            assert_eq!(
                json!(report)["fate"]["kernel"],
                json!(is_fault.then_some("softmax"))
            );
        }
    }

    // Only the files that decide are read.
    let file = dump(starts[0], cases[1].0);
    for (damaged, gaps) in [("0_0.pt", 0), ("2_0.pt", 0), ("1_1.pt", 1)] {
        write(root.path().join("dump_tensor_data").join(damaged), "PK");
        let report = scanned(&file);
        assert_eq!(
            (report.found(), report.gaps.len()),
            (false, gaps),
            "{damaged}"
        );
    }
}

#[test]
fn saved_values_stand_in_for_figures_that_are_missing() {
    let root = tempfile::tempdir().unwrap();
    let tensor = json!({"type": "torch.Tensor", "dtype": "torch.float32", "shape": [3], "data_name": "t.pt"});
    let text = json!({"data": {"Torch.log.0.forward": {"output": [tensor]}}});
    let file = write(root.path().join("dump.json"), text.to_string());
    for (value, index) in [(2.0, Value::Null), (f32::NAN, json!([1]))] {
        write(
            root.path().join("dump_tensor_data/t.pt"),
            saved_file([1.0, value, 3.0]),
        );
        let report = scanned(&file);
        assert_eq!(report.gaps, []);
        assert_eq!(json!(report)["first"]["index"], index);
    }
}

#[test]
fn diff_compares_saved_values_whose_statistics_agree() {
    let saved = &saved_file([1.0, 2.0, 3.0])[..];
    let swapped = saved_file([1.0, 3.0, 2.0]);

    let root = tempfile::tempdir().unwrap();
    let dump = |run: &str, length: u64, file: &[u8]| {
        let tensor = json!({"type": "torch.Tensor", "dtype": "torch.float32", "shape": [length],
                            "Max": 3.0, "Min": 1.0, "data_name": "t.pt"});
        write(root.path().join(run).join("dump_tensor_data/t.pt"), file);
        let text = json!({"data": {"Torch.flip.0.forward": {"output": [tensor]}}});
        write(root.path().join(run).join("dump.json"), text.to_string());
        root.path().join(run)
    };
    let compared = |length, file: &[u8]| {
        let options = Options::default().threads(1);
        diff(dump("a", length, saved), dump("b", length, file), &options).unwrap()
    };
    let same = compared(3, saved);
    assert!(!same.found() && same.gaps.is_empty() && same.caveats.is_empty());
    assert_eq!(json!(compared(3, &swapped))["first"]["index"], json!([1]));
    // The file holds a slice.
    let sliced = compared(4, &swapped);
    assert!(!sliced.found() && sliced.to_string().contains("by statistics"));
    for length in (0..saved.len()).step_by(7) {
        let cut = compared(3, &saved[..length]);
        assert_eq!(cut.gaps, [Gap::Unread { files: 1 }], "{length}");
    }
    for at in 0..saved.len() {
        let mut damaged = saved.to_vec();
        damaged[at] ^= 0xFF;
        let report = compared(3, &damaged);
        assert_eq!(report.compared + report.skipped.len() as u64, 1, "{at}");
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS"]
fn real_dumps_give_the_kernel_where_the_fault_was_put_needs_corpus() {
    let folder = crate::required("NPUMEM_CORPUS").join("recordings");
    let expected = std::fs::read(folder.join("expected.json")).unwrap();
    let mut expected: serde_json::Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    expected.retain(|name, _| name.starts_with("msprobe/"));
    assert!(!expected.is_empty());
    for (name, expected) in expected {
        let report = scanned(&folder.join(&name));
        assert_eq!(
            !report.found() && report.gaps.is_empty(),
            expected["clean"],
            "{name}"
        );
        let answer = json!(report);
        assert_eq!(answer["complete"], true, "{name}");
        assert_eq!(
            answer["mask"]["kernel"],
            expected["deliberate_neg_inf"]["kernels"][0]
        );
        for found in [&answer["first"], &answer["first_nan"]] {
            assert_eq!(found["kernel"], expected["first_kernel"], "{name}");
            assert_eq!(found["step"], expected["step"], "{name}");
            assert_eq!(found["source"].is_null(), found.is_null(), "{name}");
        }
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS"]
fn a_real_run_under_a_loss_scaler_needs_corpus() {
    let report = scanned(&crate::required("NPUMEM_CORPUS").join("faults/files/loss_scale_dump"));
    let lasting = report.first_lasting_nan.unwrap().place;
    assert_eq!(
        (&*lasting.launch.name, lasting.step),
        ("Torch.log.0.forward", Some(3))
    );
    assert_eq!(report.skipped_steps, [0]);
}
