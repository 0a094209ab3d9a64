//! Our bytes, read by NumPy and by Huawei's own code. `tests/python/oracles.py` does the reading.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use datadump::analysis::{Options, convert};
use datadump::read::DumpFile;
use datadump::*;
use serde_json::{Value, json};

use crate::device::Tap;
use crate::files::*;
use crate::layouts::Case;
use crate::required;
use crate::rig::{NAMES, Rig, config};

fn ask(python: &Path, arguments: &[&dyn AsRef<OsStr>]) -> Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python/oracles.py");
    let output = Command::new(python)
        .arg(script)
        .args(arguments)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_str(stdout.lines().last().unwrap()).unwrap()
}

/// The interpreter, and the wheel whose library holds MindSpore's descriptors.
fn huawei() -> (PathBuf, PathBuf) {
    (
        required("NPUMEM_PYTHON"),
        required("NPUMEM_MINDSPORE_WHEEL"),
    )
}

#[test]
#[ignore = "needs NPUMEM_PYTHON"]
fn numpy_reads_every_type_as_it_decodes_the_same_bytes_needs_python() {
    let python = required("NPUMEM_PYTHON");
    let folder = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(6);
    let widths = [
        (1, &[3, 4, 34, 35, 36][..]),
        (2, &[2, 5, 6, 27]),
        (4, &[1, 7, 9]),
        (8, &[8, 10, 12, 16]),
        (16, &[17]),
    ];
    for (width, numbers) in widths {
        for data_type in numbers.iter().map(|&number| DataType::from_number(number)) {
            let bytes: Vec<_> = (0..=255)
                .chain((256..3000 * width).map(|_| rng.u8(..)))
                .collect();
            write(folder.path().join(format!("{data_type}.raw")), &bytes);
            let tensor = (TensorDesc::new(data_type, &[3, 1000]), 0, bytes);
            convert(
                write_dump(folder.path().join(data_type.to_string()), &[], &[tensor]),
                folder.path(),
                &Options::default(),
            )
            .unwrap();
        }
    }
    assert_eq!(ask(&python, &[&"types", &folder.path()]), 17);
}

#[test]
#[ignore = "needs NPUMEM_PYTHON"]
fn numpy_reads_the_host_routes_files_needs_python() {
    let python = required("NPUMEM_PYTHON");
    let rig = Rig::new(&NAMES[..1], 2);
    rig.run_on_host(config(Route::Host, json!({})), 1).unwrap();
    let files = files_in(rig.folder.path());
    assert_eq!(
        ask(&python, &[&"load", &files[0], &files[1]]),
        json!([[0.0, 0.0], [1.0, 1.0]])
    );
}

#[test]
#[ignore = "needs NPUMEM_PYTHON and NPUMEM_MINDSPORE_WHEEL"]
fn huaweis_descriptors_encode_our_messages_to_the_same_bytes_needs_python() {
    let (python, wheel) = huawei();
    let rig = Rig::new(&NAMES, 4);
    let tap = Tap::default();
    rig.mock.set_hook(tap.clone());
    for settings in [json!({"iteration": "0|5-8"}), json!({"op_debug_mode": 3})] {
        rig.data_dumper(settings).load().unwrap();
    }
    for (index, message) in tap.0.lock().unwrap().iter().enumerate() {
        write(rig.folder.path().join(index.to_string()), message);
    }
    let flags_and_tasks = ask(&python, &[&"messages", &wheel, &rig.folder.path()]);
    assert_eq!(flags_and_tasks, json!([[1, 3], [0, 3], [1, 4], [0, 4]]));
}

#[test]
#[ignore = "needs NPUMEM_PYTHON and NPUMEM_MINDSPORE_WHEEL"]
fn huaweis_reader_returns_our_tensors_needs_python() {
    let (python, wheel) = huawei();
    let formats = [
        Format::NC1HWC0,
        Format::FRACTAL_Z,
        Format::NHWC,
        Format::HWCN,
        Format::NDC1HWC0,
        Format::FRACTAL_NZ,
    ];
    for (format, target) in formats
        .into_iter()
        .zip(["NCHW", "NCHW", "NCHW", "NCHW", "NCDHW", "ND"])
    {
        let folder = tempfile::tempdir().unwrap();
        let case = Case::new(format, [18, 19, 2, 2, 3], 16, 1);
        let tensor = (case.desc.clone(), 0, case.on_device(&case.counting(), 0.0));
        let file = write_dump(
            folder.path().join("Op.k.1.2.1700000000000000"),
            &[],
            &[tensor],
        );
        let ours = folder.path().join("ours");
        convert(&file, &ours, &Options::default()).unwrap();
        let theirs = ask(&python, &[&"convert", &wheel, &file, &"-f", &target]);
        assert!(
            theirs == ask(&python, &[&"load", &files_in(&ours)[0]]),
            "{format}"
        );
    }
}

#[test]
#[ignore = "needs NPUMEM_PYTHON and NPUMEM_MINDSPORE_WHEEL"]
fn huaweis_reader_reads_the_simulated_devices_files_needs_python() {
    let (python, wheel) = huawei();
    let mut rig = Rig::new(&NAMES, 2);
    rig.fault = Some((0, 1));
    let mut dumper = rig.data_dumper(json!({"op_debug_mode": 3}));
    dumper.load().unwrap();
    rig.run_on_device(&dumper, 1);
    let [record, kernel] = files_in(rig.folder.path()).try_into().unwrap();
    assert_eq!(
        ask(&python, &[&"convert", &wheel, &kernel]),
        json!([[1.0, 1.0], [2.0, "inf"]])
    );

    let ours = DumpFile::open(&record)
        .unwrap()
        .kernels
        .remove(0)
        .overflows
        .remove(0);
    let theirs = &ask(&python, &[&"convert", &wheel, &record])[0]["AI Core"];
    assert_eq!(
        [&theirs["stream_id"], &theirs["task_id"], &theirs["status"]],
        [ours.stream, ours.task, ours.status[0]]
    );
}
