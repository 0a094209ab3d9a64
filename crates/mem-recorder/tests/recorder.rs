//! The ring against a plain list, the two file forms, and the settings.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use device_abstraction::DeviceAddress;
use mem_recorder::{Launch, Mode, Operand, Record, Recorder, Region, Settings};

const TEXT: &str = include_str!("samples/record.txt");
const JSON: &str = include_str!("samples/record-v1.json");

fn at(address: u64, size: u64) -> Region {
    Region::new(DeviceAddress::new(address), size)
}

fn with_samples(settings: Settings) -> Recorder {
    let recorder = Recorder::with_settings(settings);
    let inputs = [at(0x1000, 64), at(0x1200, 64), Region::default()];
    let sum = [at(0x1400, 64)];
    recorder.record(
        Launch::new("Default/Add-op1")
            .step(7)
            .inputs(&inputs)
            .outputs(&sum),
    );
    recorder.record(
        Launch::new("Default/Sort-op2")
            .step(7)
            .stream(1)
            .inputs(&sum)
            .workspaces(&[at(0x1000, 512)]),
    );
    recorder
}

fn files_under(path: &Path) -> usize {
    fs::read_dir(path.join("rank_0/rdr")).map_or(0, Iterator::count)
}

#[test]
fn both_forms_are_as_frozen() {
    let record = with_samples(Settings::new()).snapshot();
    assert_eq!((&*record.to_text(), &*record.to_json()), (TEXT, JSON));
    assert_eq!(Record::parse(JSON.as_bytes()).unwrap(), record);
}

#[test]
fn either_form_says_who() {
    for form in [
        TEXT,
        JSON,
        &format!("\u{feff}{}", TEXT.replace('\n', "\r\n")),
    ] {
        let record = Record::parse(form.as_bytes()).unwrap();
        let ask = |address| {
            let who = record.who(DeviceAddress::new(address));
            [who.touching, who.ending_before].map(|list| {
                list.iter()
                    .map(|t| (t.launches_ago, t.operand, t.index))
                    .collect::<Vec<_>>()
            })
        };
        assert_eq!(
            ask(0x103f),
            [
                vec![(0, Operand::Workspace, 0), (1, Operand::Input, 0)],
                vec![]
            ]
        );
        assert_eq!(
            ask(0x1200),
            [
                vec![(1, Operand::Input, 1)],
                vec![(0, Operand::Workspace, 0)]
            ]
        );
        assert_eq!(
            ask(0x1440),
            [
                vec![],
                vec![(0, Operand::Input, 0), (1, Operand::Output, 0)]
            ]
        );
    }
}

#[test]
fn odd_names_survive_the_text_form() {
    let recorder = Recorder::new();
    ["{a}", "", "two\nlines", "&0x1 #2", "核"]
        .into_iter()
        .for_each(|name| recorder.record(Launch::new(name)));
    let record = Record::parse(recorder.snapshot().to_text().as_bytes()).unwrap();
    let names: Vec<&str> = record.launches.iter().map(|launch| &*launch.name).collect();
    assert_eq!(names, ["{a}", "", "two lines", "&0x1 #2", "核"]);
}

#[test]
fn damaged_files_are_refused_with_the_place() {
    for (input, expected) in [
        (
            TEXT.replace("#512", "#many"),
            "line 13: expected `&ADDRESS #SIZE`",
        ),
        (
            TEXT.replace("inputs 3", "inputs 1"),
            "line 4: expected `kernel_workspaces COUNT`",
        ),
        (
            "id,lower,upper,size".into(),
            "line 1: expected `kernel_inputs COUNT`, but found the end",
        ),
        (
            JSON.replace("\"version\": 1", "\"version\": 2"),
            "has version 2",
        ),
        (
            JSON.replace("0x1200", "0xg"),
            "\"0xg\" is not an address like \"0x1400\" at line 2",
        ),
        (JSON[..100].into(), "EOF while parsing"),
    ] {
        let error = Record::parse(input.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_ring_keeps_the_newest_launches_and_counts_the_rest() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let recorder = Recorder::with_settings(Settings::new().with_capacity(4096));
        let mut all = Vec::new();
        for step in 0..100 {
            let name = "é".repeat(rng.usize(..120));
            let lists = [(); 3].map(|()| {
                (0..rng.usize(..9))
                    .map(|_| at(rng.u64(..), rng.u64(..)))
                    .collect::<Vec<_>>()
            });
            recorder.record(
                Launch::new(&name)
                    .step(step)
                    .inputs(&lists[0])
                    .workspaces(&lists[1])
                    .outputs(&lists[2]),
            );
            all.push((name, Some(step), lists));
            let record = recorder.snapshot();
            let kept: Vec<_> = record
                .launches
                .into_iter()
                .map(|l| (l.name, l.step, [l.inputs, l.workspaces, l.outputs]))
                .collect();
            assert_eq!(kept, all[record.dropped as usize..], "seed {seed}");
            assert!(kept.len() >= all.len().min(5));
            if rng.u8(..40) == 0 {
                recorder.clear();
                all.clear();
            }
        }
    }
}

#[test]
fn a_launch_larger_than_the_ring_is_dropped_alone() {
    let recorder = with_samples(Settings::new().with_capacity(1024));
    recorder.record(Launch::new("huge").inputs(&[at(1, 1); 1000]));
    let record = recorder.snapshot();
    assert_eq!((record.launches.len(), record.dropped), (2, 1));
}

#[test]
fn threads_never_tear_a_launch_or_lose_count() {
    let recorder = Recorder::with_settings(Settings::new().with_capacity(8192));
    let check = || {
        let record = recorder.snapshot();
        for launch in &record.launches {
            let step = launch.step.unwrap();
            let stream = launch.stream.unwrap();
            assert_eq!(
                launch.inputs,
                vec![at(step, stream.into()); step as usize % 30]
            );
        }
        record.launches.len() as u64 + record.dropped
    };
    std::thread::scope(|scope| {
        for stream in 0..4 {
            let recorder = &recorder;
            scope.spawn(move || {
                for step in 0..10_000 {
                    let inputs = &[at(step, stream.into()); 30][..step as usize % 30];
                    recorder.record(Launch::new("loop").step(step).stream(stream).inputs(inputs));
                }
            });
        }
        (0..100).for_each(|_| assert!(check() <= 40_000));
    });
    assert_eq!(check(), 40_000);
}

#[test]
fn recording_allocates_nothing() {
    let recorder = Recorder::with_settings(Settings::new().with_capacity(8192));
    let name = "n".repeat(500);
    let counted = allocation_counter::measure(|| {
        (0..500).for_each(|len| {
            recorder.record(Launch::new(&name[..len]).outputs(&[at(1, 1); 50][..len % 50]))
        });
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
#[cfg(unix)]
fn exports_have_mindspores_paths_and_modes() {
    use std::os::unix::fs::PermissionsExt;
    let root = tempfile::tempdir().unwrap();
    let recorder = with_samples(Settings::new().with_path(root.path()).with_rank(3));
    let files = recorder.export().unwrap();
    assert_eq!(recorder.export().unwrap(), files);
    assert_eq!(fs::read_to_string(&files.text).unwrap(), TEXT);
    assert_eq!(fs::read_to_string(&files.json).unwrap(), JSON);
    let name = files
        .text
        .strip_prefix(root.path())
        .unwrap()
        .to_str()
        .unwrap();
    let time = name
        .strip_prefix("rank_3/rdr/KERNEL.mem_address_list.")
        .unwrap()
        .strip_suffix(".txt")
        .unwrap();
    assert!(time.len() == 14 && time.parse::<u64>().is_ok(), "{name}");
    let modes = files
        .text
        .ancestors()
        .take(3)
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o400, 0o700, 0o700]);

    let blocked = with_samples(
        Settings::new()
            .with_path(&files.text)
            .with_mode(Mode::OnFailure),
    );
    assert!(
        blocked
            .export()
            .unwrap_err()
            .to_string()
            .starts_with("cannot write")
    );
    assert_eq!(blocked.report_failure(), None);
}

#[test]
fn the_mode_decides_what_a_panic_and_a_normal_end_write() {
    for (mode, on_panic, at_end) in [
        (Mode::Off, 0, 0),
        (Mode::OnFailure, 2, 0),
        (Mode::Always, 2, 2),
    ] {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [failing, ending] = roots
            .each_ref()
            .map(|root| with_samples(Settings::new().with_mode(mode).with_path(root.path())));
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            let _guard = failing.guard();
            panic!("in a launch");
        }));
        assert!(panicked.is_err());
        drop(ending.guard());
        assert_eq!(files_under(roots[1].path()), 0);
        drop(ending);
        assert_eq!(
            roots.each_ref().map(|root| files_under(root.path())),
            [on_panic, at_end]
        );
    }
}

#[test]
fn finishing_clears_and_a_later_drop_keeps_the_file() {
    let root = tempfile::tempdir().unwrap();
    let recorder = with_samples(
        Settings::new()
            .with_mode(Mode::Always)
            .with_path(root.path()),
    );
    let files = recorder.finish().unwrap().unwrap();
    assert_eq!(recorder.snapshot(), Record::default());
    drop(recorder);
    assert_eq!(fs::read_to_string(files.text).unwrap(), TEXT);
}

#[test]
fn variables_are_checked_and_the_file_wins() {
    let from = |values: [&str; 4]| {
        let names = ["MS_RDR_ENABLE", "MS_RDR_MODE", "MS_RDR_PATH", "RANK_ID"];
        Settings::from_variables(|name| {
            Some(values[names.iter().position(|known| *known == name)?].into())
        })
    };
    assert_eq!(from(["true", "3", "relative", "-1"]), Settings::new());
    assert_eq!(from(["0", "2", "", ""]).mode(), Mode::Off);
    let settings = from(["1", "2", "/data/rdr", "5"]);
    assert_eq!(
        (settings.mode(), settings.folder()),
        (Mode::Always, "/data/rdr/rank_5/rdr".into())
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        r#"{"rdr": {"mode": 1, "path": "/other"}, "sys": {"mem_reuse": true}}"#,
    )
    .unwrap();
    let settings = settings.with_config_file(file.path()).unwrap();
    assert_eq!(
        (settings.mode(), settings.folder()),
        (Mode::OnFailure, "/other/rank_5/rdr".into())
    );
    let utf16: Vec<u8> = "\u{feff}{\"rdr\": {\"mode\": 2}}"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fs::write(&file, utf16).unwrap();
    assert_eq!(
        settings
            .clone()
            .with_config_file(file.path())
            .unwrap()
            .mode(),
        Mode::Always
    );
    file.as_file().set_len(17 << 20).unwrap();
    assert!(
        settings
            .clone()
            .with_config_file(file.path())
            .unwrap_err()
            .to_string()
            .contains("over 16 MiB")
    );
    fs::write(&file, r#"{"rdr": {"enable": "yes"}}"#).unwrap();
    let error = settings
        .with_config_file(file.path())
        .unwrap_err()
        .to_string();
    assert!(
        error.ends_with("`rdr.enable` is \"yes\", but must be true or false"),
        "{error}"
    );
}

#[test]
fn no_recorder_replaces_the_files_of_another() {
    let root = tempfile::tempdir().unwrap();
    let recorders =
        [(); 8].map(|()| Recorder::with_settings(Settings::new().with_path(root.path())));
    let exports = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..)
            .zip(&recorders)
            .map(|(number, recorder)| {
                recorder.record(Launch::new(&format!("kernel-{number}")));
                scope.spawn(|| recorder.export().and_then(|_| recorder.export()).unwrap())
            })
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Vec<_>>()
    });
    assert_eq!(files_under(root.path()), 16);
    for (number, files) in exports.iter().enumerate() {
        assert_eq!(files.text.with_extension("json"), files.json);
        for path in [&files.text, &files.json] {
            assert!(
                fs::read_to_string(path)
                    .unwrap()
                    .contains(&format!("kernel-{number}"))
            );
        }
    }
}

#[test]
fn the_record_of_a_fault_outlives_later_faults_exports_and_the_end() {
    let root = tempfile::tempdir().unwrap();
    let recorder = with_samples(
        Settings::new()
            .with_mode(Mode::Always)
            .with_path(root.path()),
    );
    let fault = recorder.report_failure().unwrap();
    // What is left of a pair still keeps its name.
    fs::remove_file(&fault.text).unwrap();
    recorder.record(Launch::new("later"));
    let second = recorder.report_failure().unwrap();
    assert_eq!(second.json, fault.json.with_extension("2.json"));
    recorder.export().unwrap();
    drop(recorder);
    assert_eq!(
        (
            fs::read_to_string(fault.json).unwrap(),
            files_under(root.path())
        ),
        (JSON.into(), 7)
    );
}

#[test]
fn a_module_and_a_name_start_the_files_and_cannot_leave_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let long = "n".repeat(70);
    for (module, name, start) in [
        (
            "RUNTIME_FRAMEWORK",
            "graph-0",
            "RUNTIME_FRAMEWORK.graph-0.2".to_owned(),
        ),
        ("../up", &long, format!("___up.{}.2", &long[..64])),
    ] {
        let settings = Settings::new()
            .with_path(root.path())
            .with_name(module, name);
        let files = Recorder::with_settings(settings.clone()).export().unwrap();
        for file in [files.text, files.json] {
            let within = file.strip_prefix(settings.folder()).unwrap();
            assert!(within.to_str().unwrap().starts_with(&start), "{within:?}");
        }
    }
}
