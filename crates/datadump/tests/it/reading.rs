use datadump::analysis::{Gap, Options, convert, diff, scan};
use datadump::read::{DumpFile, OverflowUnit};
use datadump::{DataType, DumpError, HostOrder, TensorDesc};

use crate::files::*;

/// Huawei's reader finds the input [1, −2] and the float16 output [0.5, 3] in it.
const FILE_VECTOR: &str = "43000000000000000a03322e30108080f9c0c1c482031a10080210021a030a010230043a030a01022210\
    080110021a030a0102280832030a0102320f44656661756c742f4164642d6f70310000803f000000c000380042";
const NAME: &str = "Add.Default_Add-op1.3.7.1700000000000000";

#[test]
fn the_test_vector_is_read_and_written() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = DumpFile::open(write(folder.path().join(NAME), from_hex(FILE_VECTOR)))
        .unwrap()
        .kernels
        .remove(0);
    let launch = &kernel.launch;
    assert_eq!(
        (launch.to_string(), launch.task, launch.stream),
        ("Default/Add-op1 (Add)".into(), Some(3), Some(7))
    );
    let ranges = kernel.tensors.iter().map(|tensor| {
        tensor
            .statistics()
            .unwrap()
            .unwrap()
            .finite_range()
            .unwrap()
    });
    assert_eq!(ranges.collect::<Vec<_>>(), [(-2.0, 1.0), (0.5, 3.0)]);

    let input = floats(&[1.0, -2.0]);
    let output = (
        TensorDesc::new(DataType::FLOAT16, &[2]),
        0,
        from_hex("00380042"),
    );
    let payload = [&input.2[..], &output.2].concat();
    let mut header = header(&[input], &[output]);
    header.dump_time = launch.time;
    header.op_name = launch.name.clone();
    assert_eq!(framed(&header, &payload), from_hex(FILE_VECTOR));
}

#[test]
fn names_of_other_releases_are_read() {
    let folder = tempfile::tempdir().unwrap();
    write(
        folder.path().join("mapping.csv"),
        "123456,Add.long.5.6.77\n",
    );
    for (name, stream) in [
        ("Add.k.5.77", None),
        ("Add.k.5.6.77.4.1.2.0", Some(6)),
        ("123456", Some(6)),
    ] {
        let launch = DumpFile::open(write(folder.path().join(name), from_hex(FILE_VECTOR)))
            .unwrap()
            .kernels
            .remove(0)
            .launch;
        assert_eq!(
            (&*launch.op_type, launch.task, launch.stream, launch.time),
            ("Add", Some(5), stream, 77),
            "{name}"
        );
    }
}

#[test]
fn every_cut_is_named_and_no_damage_is_a_panic() {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(5);
    let path = write(folder.path().join(NAME), from_hex(FILE_VECTOR));
    let out = folder.path().join("out");
    let options = Options::default().threads(1);
    convert(&path, &out, &options).unwrap();
    for whole in [
        from_hex(FILE_VECTOR),
        std::fs::read(&files_in(&out)[0]).unwrap(),
    ] {
        for len in 0..whole.len() {
            let error = match scan(write(path.clone(), &whole[..len]), &options) {
                Ok(report) => {
                    assert_eq!(report.gaps, [Gap::Unread { files: 1 }]);
                    report.skipped[0].to_string()
                }
                Err(error) => error.to_string(),
            };
            assert!(
                error.contains(NAME) && error.contains("truncated"),
                "{len}: {error}"
            );
        }
        for _ in 0..500 {
            let mut damaged = whole.clone();
            (0..2).for_each(|_| damaged[rng.usize(..whole.len())] = rng.u8(..));
            write(path.clone(), damaged);
            let _ = (scan(&path, &options), convert(&path, &out, &options));
            assert!(
                diff(&path, &path, &options)
                    .ok()
                    .is_none_or(|report| report.differing == 0)
            );
        }
    }
}

#[test]
fn a_wild_length_is_not_believed() {
    let folder = tempfile::tempdir().unwrap();
    let open = |bytes: Vec<u8>| DumpFile::open(write(folder.path().join(NAME), bytes)).unwrap_err();
    let mut header = header(&[], &[floats(&[1.0]), floats(&[1.0])]);
    header
        .output
        .iter_mut()
        .for_each(|output| output.size = u64::MAX);
    assert!(matches!(
        open(framed(&header, &[0; 8])),
        DumpError::Truncated { .. }
    ));
    assert!(matches!(open(vec![0xFF; 64]), DumpError::Unreadable { .. }));
    assert!(
        open([[4, 0, 0, 0, 0, 0, 0, 0], [0x5A; 8]].concat())
            .to_string()
            .contains("nano")
    );
}

#[test]
fn spare_bytes_and_null_tensors_do_not_shift_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let mut header = header(&[floats(&[0.0]), floats(&[0.0])], &[floats(&[0.0])]);
    (
        header.input[1].size,
        header.input[1].address,
        header.output[0].address,
    ) = (8, 0x100, 0x200);
    let file = DumpFile::open(write(
        folder.path().join(NAME),
        framed(&header, &bytes_of(&[1.0, f32::NAN, 2.0])),
    ))
    .unwrap();
    let found = file.kernels[0].tensors.iter().map(|tensor| {
        (
            tensor.slot().to_string(),
            tensor.statistics().unwrap().unwrap().max(),
        )
    });
    assert_eq!(
        found.collect::<Vec<_>>(),
        [("input 1".into(), 1.0), ("output 0".into(), 2.0)]
    );
}

#[test]
fn a_column_major_array_is_put_in_row_major_order() {
    let folder = tempfile::tempdir().unwrap();
    let text = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n";
    let bytes = [
        b"\x93NUMPY\x01\0",
        &[text.len() as u8, 0][..],
        text.as_bytes(),
        &[1, 4, 2, 5, 3, 6],
    ]
    .concat();
    let tensor = DumpFile::open(write(folder.path().join("a.npy"), bytes))
        .unwrap()
        .kernels
        .remove(0)
        .tensors
        .remove(0);
    assert_eq!(
        tensor
            .to_host(&tensor.layout(HostOrder::Nchw).unwrap())
            .unwrap(),
        [1, 2, 3, 4, 5, 6]
    );
}

#[test]
fn overflow_records_of_both_layouts_are_decoded() {
    let folder = tempfile::tempdir().unwrap();
    let decode = |record| {
        DumpFile::open(write_record(folder.path(), record))
            .unwrap()
            .kernels
            .remove(0)
            .overflows
    };
    let mut old = vec![0; 2048];
    for (offset, value) in [
        (256, 1),
        (264, 2),
        (272, 3),
        (1040, 0x120),
        (768, 3 << 16),
        (512, 0xA00_u64),
    ] {
        old[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }
    let expected = [
        "DHA atomic add, task 0 of stream 0, model 0: underflow (status 0xa00)",
        "L2 atomic add, task 0 of stream 0, model 0: the source is NaN (status 0x30000)",
        "AI Core, task 3 of stream 2, model 1: floating-point overflow; overflow in a conversion to float16 (status 0x120)",
    ];
    assert_eq!(
        decode(old)
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        expected
    );

    use OverflowUnit::*;
    let cases: [(_, _, _, &[u64]); 4] = [
        (0, 0, AiCore, &[11]),
        (1, 1, VectorCore, &[11, 12, 13, 14]),
        (0, 2, AiCpu, &[8]),
        (1, 3, Sdma, &[10]),
    ];
    for (version, number, unit, status) in cases {
        let record = decode(new_record(version, number, *status.last().unwrap())).remove(0);
        assert_eq!(
            (
                record.unit,
                record.model,
                record.stream,
                record.task,
                &record.status[..]
            ),
            (unit, 1, 2, 3, status)
        );
    }
}

#[test]
#[ignore = "needs NPUMEM_CORPUS"]
fn mindspores_own_files_are_read_needs_corpus() {
    let corpus = crate::required("NPUMEM_CORPUS");
    for (folder, kernels, tensors) in [("dump/npy", 4, 7), ("dump/statistic", 5, 15)] {
        let report = scan(corpus.join(folder), &Options::default()).unwrap();
        assert_eq!(
            (
                report.kernels,
                report.tensors,
                report.skipped.len(),
                report.finding.is_none()
            ),
            (kernels, tensors, 0, true)
        );
    }
    let relu = DumpFile::open(files_in(&corpus.join("dump/npy")).pop().unwrap())
        .unwrap()
        .kernels
        .remove(0);
    let statistics = relu.tensors[0].statistics().unwrap().unwrap();
    assert_eq!(
        (
            &*relu.launch.name,
            statistics.finite_range(),
            statistics.mean()
        ),
        ("Default_ReLU-op0", Some((0.0, 4.0)), 1.0)
    );
}
