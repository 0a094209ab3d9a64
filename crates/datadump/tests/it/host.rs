use datadump::analysis::{Options, Provenance, scan};
use datadump::read::DumpFile;
use datadump::*;
use device_abstraction::mock::{Call, MockDevice};
use kernel_graph::{DType, GraphBuilder, KernelSpec, Role, TensorSpec};
use serde_json::json;

use crate::files::{bytes_of, files_in, names_in};
use crate::rig::{NAMES, Rig, config, config_json};

/// The lines of a step's table, without the timestamps.
fn table(rig: &Rig, step: u64) -> Vec<String> {
    let text = std::fs::read_to_string(
        rig.folder
            .path()
            .join(format!("rank_0/Net/0/{step}/statistic.csv")),
    )
    .unwrap();
    let is_time = |cell: &&str| cell.len() == 16 && cell.parse::<u64>().is_ok();
    text.lines()
        .map(|line| {
            line.split(',')
                .filter(|cell| !is_time(cell))
                .collect::<Vec<_>>()
                .join(",")
        })
        .collect()
}

#[test]
fn files_have_mindspores_names_and_the_values_from_before_reuse() {
    let rig = Rig::new(&NAMES, 1000);
    let report = rig
        .run_on_host(config(Route::Host, json!({"iteration": "0|2-3|9"})), 5)
        .unwrap();
    assert_eq!((report.tensors, report.bytes), (18, 18 * 4128));
    assert_eq!(report.notes, [Note::UnmatchedSteps("9".into())]);
    assert_eq!(
        names_in(rig.folder.path())[7],
        "rank_0/Net/0/2/Add.Default_Add-op0.0.0.T.output.0.DefaultFormat.Float32.npy"
    );
    for path in files_in(rig.folder.path()) {
        let step: u32 = path
            .parent()
            .unwrap()
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .parse()
            .unwrap();
        let kernel = DumpFile::open(&path).unwrap().kernels.remove(0);
        let expected =
            f64::from(step + kernel.launch.task.unwrap() + kernel.tensors[0].slot().io as u32);
        assert_eq!(
            kernel.tensors[0]
                .statistics()
                .unwrap()
                .unwrap()
                .finite_range(),
            Some((expected, expected))
        );
    }
}

#[test]
fn a_second_dump_leaves_the_first_whole() {
    let rig = Rig::new(&NAMES, 4);
    let full = |steps: &str| {
        config(
            Route::Host,
            json!({"saved_data": "full", "iteration": steps}),
        )
    };
    let contents = || {
        let files = files_in(rig.folder.path()).into_iter();
        Vec::from_iter(files.map(|path| (std::fs::read(&path).unwrap(), path)))
    };
    rig.run_on_host(full("1"), 3).unwrap();
    let first = contents();
    let errors = [
        rig.run_on_host(full("1"), 3).unwrap_err(),
        rig.run_on_host(full("0|2"), 3).unwrap_err(),
        rig.data_dumper(json!({})).load().unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, DumpError::EarlierDump { .. }), "{error}");
    }
    assert_eq!(contents(), first);

    // A run that goes on from a later step, another rank and another graph are no second dump.
    rig.data_dumper(json!({"initial_iteration": 2}))
        .load()
        .unwrap();
    rig.run_on_host(full("1").with_rank(1), 2).unwrap();
    rig.run_on_host(full("1").with_graph_id(1), 2).unwrap();
}

#[test]
fn statistics_of_one_step_make_one_table_and_no_data_files() {
    let rig = Rig::new(&NAMES[..2], 4);
    let report = rig
        .run_on_host(
            config(
                Route::Host,
                json!({"iteration": "2", "saved_data": "statistic"}),
            ),
            3,
        )
        .unwrap();
    assert_eq!((report.rows, names_in(rig.folder.path()).len()), (4, 1));
    let expected = [
        "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value,L2Norm Value",
        "Add,Default_Add-op0,0,0,input,0,16,float32,\"(4)\",2,2,4,",
        "Add,Default_Add-op0,0,0,output,0,16,float32,\"(4)\",3,3,6,",
        "ReLU,Default_ReLU-op1,1,0,input,0,16,float32,\"(4)\",3,3,6,",
        "ReLU,Default_ReLU-op1,1,0,output,0,16,float32,\"(4)\",4,4,8,",
    ];
    assert_eq!(table(&rig, 2), expected);
}

#[test]
fn categories_come_in_the_configured_order() {
    let rig = Rig::new(&NAMES[..1], 1);
    let categories = ["hash", "zero count", "md5", "avg", "positive zero count"];
    let settings =
        json!({"saved_data": "statistic", "input_output": 1, "statistic_category": categories});
    rig.run_on_host(config(Route::Host, settings), 1).unwrap();
    // The digests of four zero bytes.
    let figures =
        ",9069ca78e7450a285173431b3e52c5c25299e473,1,f1d3ff8443297732862df21dc4e57262,0,0,";
    let lines = table(&rig, 0);
    assert!(
        lines[0].ends_with(",SHA1,Zero Count,MD5,Avg Value,Positive Zero Count")
            && lines[1].ends_with(figures)
    );
}

#[test]
fn a_tensor_over_the_budget_is_skipped_and_counted() {
    let rig = Rig::new(&NAMES[..1], 1024);
    let report = rig
        .run_on_host(
            config(Route::Host, json!({"input_output": 2})).with_byte_budget(1024),
            1,
        )
        .unwrap();
    assert_eq!(
        (
            report.tensors,
            report.over_budget,
            files_in(rig.folder.path()).len()
        ),
        (0, 1, 1)
    );

    let rig = Rig::new(&NAMES[..1], 1024);
    rig.run_on_host(config(Route::Host, json!({})).with_byte_budget(5000), 1)
        .unwrap();
    let scanned = scan(rig.folder.path(), &Options::default()).unwrap();
    assert_eq!((scanned.tensors, scanned.gaps.len()), (1, 1));

    let rig = Rig::new(&NAMES[..1], 1024);
    let report = rig
        .run_on_host(
            config(Route::Host, json!({"saved_data": "full"})).with_byte_budget(5000),
            1,
        )
        .unwrap();
    assert_eq!((report.tensors, report.over_budget, report.rows), (1, 1, 2));
    assert_eq!(
        scan(rig.folder.path(), &Options::default())
            .unwrap()
            .tensors,
        2
    );
}

#[test]
fn a_step_that_is_not_selected_makes_no_device_call() {
    let rig = Rig::new(&NAMES, 4);
    let counts = || {
        [Call::Copy, Call::AllocHost, Call::CreateEvent].map(|call| rig.mock.call_count(Some(call)))
    };
    let before = counts();
    rig.run_on_host(config(Route::Host, json!({"iteration": "100"})), 10)
        .unwrap();
    assert_eq!(
        (counts(), rig.folder.path().read_dir().unwrap().count()),
        (before, 0)
    );
}

#[test]
fn host_memory_is_bounded_and_given_back() {
    let rig = Rig::new(&NAMES, 4);
    let before = rig.mock.leaks().len();
    assert_eq!(
        rig.run_on_host(config(Route::Host, json!({"saved_data": "statistic"})), 100)
            .unwrap()
            .rows,
        600
    );
    assert!(rig.mock.call_count(Some(Call::AllocHost)) <= 20);
    assert_eq!(rig.mock.leaks().len(), before);
}

#[test]
fn a_folder_that_cannot_be_written_is_an_error_after_the_steps_have_run() {
    let rig = Rig::new(&NAMES, 4);
    std::fs::write(rig.folder.path().join("rank_0"), "in the way").unwrap();
    let error = rig
        .run_on_host(config(Route::Host, json!({"saved_data": "full"})), 20)
        .unwrap_err();
    assert!(matches!(error, DumpError::Write { .. }), "{error}");
    assert_eq!(
        (
            rig.mock.call_count(Some(Call::Launch)),
            names_in(rig.folder.path()).len()
        ),
        (80, 1)
    );
}

#[test]
fn awkward_names_stay_in_the_folder_and_stay_text() {
    let long = "é,".repeat(200);
    let mut rig = Rig::new(&["../../up", "=1+1", &long], 4);
    rig.fault = Some((0, 2));
    rig.run_on_host(
        config(
            Route::Host,
            json!({"saved_data": "full", "net_name": "../.."}),
        ),
        1,
    )
    .unwrap();
    let names = names_in(rig.folder.path());
    assert!(
        names.len() == 8
            && names
                .iter()
                .all(|name| name.rsplit_once('/').unwrap().0 == "rank_0/_____/0/0"),
        "{names:?}"
    );

    let folder = rig.folder.path().join("rank_0/_____/0/0");
    assert!(
        std::fs::read_to_string(folder.join("statistic.csv"))
            .unwrap()
            .contains("Kernel,'=1+1,")
    );
    let report = scan(&folder, &Options::default()).unwrap();
    let finding = report.finding.unwrap();
    assert_eq!(
        (
            report.kernels,
            finding.place.launch.name,
            finding.element.unwrap().0
        ),
        (3, long, vec![1])
    );
}

#[test]
fn overflow_mode_keeps_the_first_kernels_that_overflow() {
    let mut rig = Rig::new(&NAMES, 4);
    rig.fault = Some((1, 0));
    let report = rig
        .run_on_host(
            config(
                Route::Host,
                json!({"op_debug_mode": 3, "overflow_number": 2}),
            ),
            3,
        )
        .unwrap();
    assert_eq!((report.overflows, report.tensors), (2, 4));
    assert!(
        names_in(rig.folder.path())
            .iter()
            .all(|name| name.starts_with("rank_0/Net/0/1/") && !name.contains("Conv"))
    );
}

#[test]
fn trans_flag_puts_tensors_in_host_layout() {
    for (convert, shape) in [(true, &[1, 3, 1, 2][..]), (false, &[1, 1, 1, 2, 16])] {
        let rig = Rig::new(&NAMES[..1], 32);
        let mut json = config_json(Route::Host, json!({"input_output": 2}));
        json["e2e_dump_settings"]["trans_flag"] = convert.into();
        let mut selection = rig.select(DumpConfig::from_json(&json.to_string()).unwrap());
        let desc = TensorDesc::new(DataType::FLOAT32, &[1, 3, 1, 2])
            .on_device(Format::NC1HWC0, &[1, 1, 1, 2, 16]);
        selection
            .describe(rig.graph.tensor_named("t1").unwrap(), desc)
            .unwrap();
        rig.run_selection(selection, 1).unwrap();
        let file = DumpFile::open(&files_in(rig.folder.path())[0]).unwrap();
        assert_eq!(file.kernels[0].tensors[0].desc().shape(), shape);
    }
}

#[test]
fn an_element_that_was_never_written_is_traced_with_poison() {
    let mut graph = GraphBuilder::new();
    let x = graph.tensor(TensorSpec::shaped("x", DType::Float32, [3]).role(Role::Input));
    let [rows, sum] = [("rows", 4), ("sum", 1)]
        .map(|(name, len)| graph.tensor(TensorSpec::shaped(name, DType::Float32, [len])));
    let pad = graph.kernel(KernelSpec::new("pad").inputs([x]).outputs([rows]));
    let reduce = graph.kernel(KernelSpec::new("reduce").inputs([rows]).outputs([sum]));
    let graph = graph.build().unwrap();
    for seed in 0..8 {
        let mock = MockDevice::builder().poison(0xFF).seed(seed).build();
        let folder = tempfile::tempdir().unwrap();
        let context = mock.context();
        let config = config(Route::Host, json!({})).with_path(folder.path());
        let stream = context.create_stream().unwrap();
        let buffers = [12, 16, 4].map(|len| context.alloc(len).unwrap());
        buffers[0].write(0, &bytes_of(&[1.0, 2.0, 3.0])).unwrap();
        let mut dumper = HostDumper::new(Selection::new(&config, &graph, context));
        dumper.begin_step(0);
        for (at, id) in [pad, reduce].into_iter().enumerate() {
            let from = buffers[at].address();
            let to = buffers[at + 1].address();
            dumper
                .before_launch(id, &stream, &buffers[at..=at])
                .unwrap();
            mock.launch(&stream, "kernel", move |memory| {
                let values = memory.read_f32(from, 3 + at)?;
                Ok(memory.write_f32(
                    to,
                    &if id == pad {
                        values
                    } else {
                        vec![values.iter().sum()]
                    },
                )?)
            })
            .unwrap();
            dumper
                .after_launch(id, &stream, &buffers[at + 1..])
                .unwrap();
        }
        dumper.flush().unwrap();
        let finding = scan(folder.path(), &Options::default())
            .unwrap()
            .finding
            .unwrap();
        assert_eq!(
            (
                &*finding.place.launch.name,
                finding.origin,
                finding.element.unwrap().0
            ),
            ("pad", Provenance::Kernel, vec![3])
        );
    }
}
