//! Plan quality on real workloads. Effort is counted in steps, so these results are the same on every machine.

use std::io::Read;
use std::path::PathBuf;

use serde_json::Value;

use crate::user::User;

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let corpus = std::env::var_os("NPUMEM_CORPUS").expect("NPUMEM_CORPUS is set");
    let all = PathBuf::from(corpus)
        .join(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> = all
        .filter(|path| path.to_string_lossy().ends_with(ending))
        .collect();
    assert!(!files.is_empty(), "nothing in {folder} ends with {ending}");
    files.sort();
    files
}

fn excess(result: &Value) -> f64 {
    result["peak_bytes"].as_f64().unwrap() / result["lower_bound_bytes"].as_f64().unwrap() - 1.0
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn the_challenging_set_fits_needs_corpus() {
    for file in files("packing/challenging", ".csv") {
        assert!(User::with_copy(&file, "in").peak("plan in --capacity 1048576") <= 1_048_576);
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn default_effort_comes_close_to_the_bound_needs_corpus() {
    let sets = [
        ("packing/somas", "", 0.007),
        ("packing/iopddl", "", 0.007),
        ("packing/tiling", "", 0.0),
        ("models/traces", ".csv.gz", 0.000_01),
        ("models/somas", ".ir.gz", 0.005),
    ];
    for (folder, ending, allowed) in sets {
        for file in files(folder, ending) {
            let result = User::with_copy(&file, "in").json(0, "plan in");
            assert!(excess(&result) <= allowed, "{}: {result}", file.display());
        }
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn mindspores_own_plans_are_valid_and_reordering_beats_a_list_scheduler_needs_corpus() {
    for (file, load) in
        files("models/somas", ".ir.gz")
            .iter()
            .zip([176_207_872, 9_639_936, 338_358_784])
    {
        let user = User::with_copy(file, "in");
        assert!(user.peak("plan in") <= user.peak("check in"));
        assert!(
            user.peak("plan in --single-stream --reorder") <= load * 1005 / 1000,
            "{}",
            file.display()
        );
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn literal_models_have_the_recorded_bound_and_reach_it_needs_corpus() {
    for file in files("models/onnx", ".expected.json.gz") {
        let mut text = String::new();
        flate2::read::GzDecoder::new(std::fs::File::open(&file).unwrap())
            .read_to_string(&mut text)
            .unwrap();
        let expected: Value = text.parse().unwrap();
        if expected["body_tensors"]
            .as_object()
            .is_some_and(|tensors| !tensors.is_empty())
            || expected["body_tensors"]
                .as_array()
                .is_some_and(|tensors| !tensors.is_empty())
        {
            continue;
        }
        let name = file
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .split('.')
            .next()
            .unwrap();
        let dims: String = expected["dims"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!(" --dim {name}={value}"))
            .collect();
        let user = User::with_copy(&file.with_file_name(format!("{name}.onnx")), "in");
        let result = user.json(
            0,
            &format!("plan in --literal --profile exact --donate-inputs{dims}"),
        );
        assert_eq!(
            result["lower_bound_bytes"],
            expected["bounds"]["activations"]["max_load"],
            "{}",
            file.display()
        );
        assert!(excess(&result) <= 0.001, "{}: {result}", file.display());
    }
}

#[test]
#[ignore = "needs the corpus, named by NPUMEM_CORPUS"]
fn the_model_of_pytorch_reserves_what_was_measured_for_its_policy_needs_corpus() {
    let ratio = |file: &PathBuf| {
        let result = User::with_copy(file, "in").json(0, "replay in --no-virtual-memory");
        result["pytorch_model"]["peak_reserved_bytes"]
            .as_f64()
            .unwrap()
            / result["peak_live_bytes"].as_f64().unwrap()
    };
    let ratios: Vec<f64> = files("models/traces", ".csv.gz")
        .iter()
        .map(ratio)
        .collect();
    let mean = ratios
        .iter()
        .product::<f64>()
        .powf(1.0 / ratios.len() as f64);
    assert!((mean - 1.17).abs() < 0.01, "{ratios:?}");
}
