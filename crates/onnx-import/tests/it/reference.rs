//! The rules against other makers' results. Needs `NPUMEM_PYTHON`, with `onnx` and `onnxruntime`.

use std::path::Path;
use std::process::Command;

use onnx_import::{Error, Model, Options};
use serde_json::{Value, json};

#[derive(Default, Debug)]
struct Tally {
    passed: usize,
    /// Cases whose shapes the data decides, which are rightly refused.
    data_dependent: usize,
    refused: Vec<String>,
    wrong: Vec<String>,
}

/// Runs a script that writes models and `cases.json` into a folder, and imports them all.
fn check(script: &str) -> Tally {
    let python = std::env::var_os("NPUMEM_PYTHON").expect("NPUMEM_PYTHON is set");
    let folder = tempfile::tempdir().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/python")
        .join(script);
    let run = Command::new(python)
        .arg("-B")
        .arg(script)
        .arg(folder.path())
        .output()
        .unwrap();
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );

    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&read("cases.json")).unwrap();
    let mut tally = Tally::default();
    for case in &cases {
        let name = case["name"].as_str().unwrap();
        match shapes(&read(&format!("{name}.onnx"))) {
            Ok((ours, true)) if ours == case["outputs"] => tally.passed += 1,
            Ok((ours, true)) => tally
                .wrong
                .push(format!("{name}: {ours}, not {}", case["outputs"])),
            Ok((ours, false)) if covers(&ours, &case["outputs"]) => tally.data_dependent += 1,
            Ok((ours, false)) => tally
                .wrong
                .push(format!("{name}: {ours} does not bound {}", case["outputs"])),
            Err(Error::NeedsShape { .. }) if case["data_dependent"] == true => {
                tally.data_dependent += 1
            }
            Err(error) => tally.refused.push(format!("{name}: {error}")),
        }
    }
    eprintln!("{tally:#?}");
    assert!(tally.wrong.is_empty(), "{:#?}", tally.wrong);
    tally
}

/// The types and shapes of the outputs, and whether they are exact.
fn shapes(bytes: &[u8]) -> Result<(Value, bool), Error> {
    let model = Model::from_bytes(bytes)?;
    // These models have no open dimension, and some have an input that is truly empty.
    let bound = |options| {
        model
            .dims()
            .iter()
            .fold(options, |all: Options, dim| all.dim(dim, 0))
    };
    model.import(&bound(Options::literal()))?;
    let imported = model.import(&bound(Options::new()))?;
    let outputs = imported.outputs().iter().map(|&id| &imported.graph()[id]);
    let outputs = outputs.map(|tensor| json!([tensor.dtype().unwrap().name(), tensor.shape()]));
    Ok((
        outputs.collect(),
        imported
            .outputs()
            .iter()
            .all(|id| !imported.bounded().contains(id)),
    ))
}

fn covers(bound: &Value, actual: &Value) -> bool {
    match (bound, actual) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| covers(a, b))
        }
        (Value::Number(a), Value::Number(b)) => a.as_u64() >= b.as_u64(),
        _ => bound == actual,
    }
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime, named by NPUMEM_PYTHON"]
fn the_operator_cases_of_the_onnx_package_needs_python() {
    let tally = check("standard_cases.py");
    assert_eq!(tally.refused, [""; 0]);
    assert!(tally.passed > 1000, "{tally:?}");
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime, named by NPUMEM_PYTHON"]
fn fused_operators_old_opsets_and_shape_chains_as_onnxruntime_runs_them_needs_python() {
    let tally = check("runtime_cases.py");
    assert!(
        tally.passed > 0 && tally.data_dependent == 0 && tally.refused.is_empty(),
        "{tally:#?}"
    );
}
