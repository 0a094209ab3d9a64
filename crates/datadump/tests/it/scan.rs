use std::path::Path;

use datadump::analysis::{BadValue, Options, Provenance, scan};
use datadump::{DataType, TensorDesc};

use crate::files::*;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

fn first(root: &Path, options: Options) -> Option<(String, Provenance)> {
    scan(root, &options)
        .unwrap()
        .finding
        .map(|finding| (finding.place.to_string(), finding.origin))
}

fn found(place: &str, origin: Provenance) -> Option<(String, Provenance)> {
    Some((place.into(), origin))
}

#[test]
fn steps_and_kernels_are_taken_in_execution_order() {
    let root = tempfile::tempdir().unwrap();
    write_step(root.path(), 1, &[("z", &[1.0], &[2.0])]);
    write_step(root.path(), 10, &[("z", &[1.0], &[NAN])]);
    let mut kernels = vec![("clean", &[1.0][..], &[2.0][..]); 4];
    kernels.extend([("y", &[2.0][..], &[NAN][..]), ("a", &[NAN], &[NAN])]);
    write_step(root.path(), 2, &kernels);
    for threads in [1, 2, 7] {
        assert_eq!(
            first(root.path(), Options::default().threads(threads)),
            found("output 0 of y (Op), step 2, rank 0", Provenance::Kernel)
        );
    }
}

#[test]
fn ignoring_a_numbered_kernel_does_not_hide_one_with_a_longer_number() {
    let root = tempfile::tempdir().unwrap();
    write_step(
        root.path(),
        0,
        &[
            ("Select-op1", &[1.0], &[-INF]),
            ("Select-op12", &[1.0], &[f32::NAN]),
        ],
    );
    assert_eq!(
        first(
            root.path(),
            Options::default().ignore("Select-op1").unwrap()
        ),
        found(
            "output 0 of Select-op12 (Op), step 0, rank 0",
            Provenance::Kernel
        )
    );
}

#[test]
fn an_overflow_beside_a_masks_infinity_is_found() {
    let root = tempfile::tempdir().unwrap();
    write_step(
        root.path(),
        0,
        &[
            ("mask", &[1.0, 1.0], &[3e38, -INF]),
            ("mul", &[3e38, -INF], &[INF, -INF]),
        ],
    );
    assert_eq!(
        first(root.path(), Options::default().ignore("mask").unwrap()),
        found("output 0 of mul (Op), step 0, rank 0", Provenance::Kernel)
    );
}

#[test]
fn more_infinities_than_the_mask_has_are_found() {
    let masked: &[f32] = &[1.0, -3e38, -INF, -INF];
    let cases: [(&[f32], bool); 5] = [
        (&[2.0, -INF, -INF, -INF], true),
        (&[-INF, 2.0, 2.0, -INF], false),
        // A slice, and a broadcast without and with a fault.
        (&[-INF, -INF], false),
        (&[1.0, 1.0, -INF, -INF, 1.0, 1.0, -INF, -INF], false),
        (&[1.0, 1.0, -INF, -INF, 1.0, -INF, -INF, -INF], true),
    ];
    for (output, is_fault) in cases {
        let root = tempfile::tempdir().unwrap();
        let kernels = [("mask", &[1.0; 4][..], masked), ("mul", masked, output)];
        write_step(root.path(), 0, &kernels);
        let place = "output 0 of mul (Op), step 0, rank 0";
        assert_eq!(
            first(root.path(), Options::default().ignore("mask").unwrap()),
            found(place, Provenance::KernelBesideMask).filter(|_| is_fault),
            "{output:?}"
        );
    }
}

#[test]
fn a_mask_can_be_ignored_without_hiding_what_comes_of_it() {
    let root = tempfile::tempdir().unwrap();
    let kernels: [(_, &[f32], &[f32]); 4] = [
        ("layer_0_Mask", &[-INF], &[-INF]),
        ("scale", &[-INF], &[INF]),
        ("softmax", &[INF], &[NAN]),
        ("next", &[NAN], &[NAN]),
    ];
    write_step(root.path(), 0, &kernels);
    assert_eq!(
        first(root.path(), Options::default()),
        found(
            "input 0 of layer_0_Mask (Op), step 0, rank 0",
            Provenance::GraphInput
        )
    );
    let softmax = found(
        "output 0 of softmax (Op), step 0, rank 0",
        Provenance::Kernel,
    );
    for pattern in ["layer.0/mask", "name-regex(.*Mask)"] {
        assert_eq!(
            first(root.path(), Options::default().ignore(pattern).unwrap()),
            softmax
        );
    }
    assert_eq!(
        first(
            root.path(),
            Options::default()
                .allow(BadValue::NegativeInfinity)
                .allow(BadValue::PositiveInfinity)
        ),
        softmax
    );

    let options = ["mask", "softmax", "typo"]
        .into_iter()
        .try_fold(Options::default(), Options::ignore)
        .unwrap();
    let report = scan(root.path(), &options).unwrap();
    assert_eq!(
        (
            report.finding.is_none(),
            report.passed_over,
            report.unmatched_patterns
        ),
        (true, 4, vec!["typo".into()])
    );
}

#[test]
fn saturated_float16_is_found() {
    let root = tempfile::tempdir().unwrap();
    let output = (
        TensorDesc::new(DataType::FLOAT16, &[3]),
        0,
        from_hex("003cff7bfffb"),
    );
    write_dump(
        root.path().join("Cast.k.1.1.1"),
        &[floats(&[1.0, 1e6, -1e6])],
        &[output],
    );
    let finding = scan(root.path(), &Options::default())
        .unwrap()
        .finding
        .unwrap();
    let counted = finding.statistics.unwrap();
    assert_eq!(
        (
            counted.nan,
            counted.positive_infinity + counted.negative_infinity,
            counted.saturated
        ),
        (0, 0, 2)
    );
    assert_eq!(finding.element, Some((vec![1], 65504.0)));
}

#[test]
fn an_input_that_was_written_over_is_not_blamed() {
    let root = tempfile::tempdir().unwrap();
    let mut header = header(&[floats(&[NAN])], &[floats(&[NAN])]);
    (header.input[0].address, header.output[0].address) = (0x200, 0x200);
    write(
        root.path().join("Relu.k.1.1.1"),
        framed(&header, &bytes_of(&[NAN, NAN])),
    );
    assert_eq!(
        first(root.path(), Options::default()),
        found("output 0 of k (Relu)", Provenance::KernelOrItsInputs)
    );
}

#[test]
fn tables_of_old_and_new_releases_are_enough() {
    let head = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape";
    let cases = [
        (
            ",Max Value,Min Value,L2Norm Value",
            "float32",
            "2,1,3,",
            "-nan,-nan,-nan,",
            BadValue::Nan,
        ),
        (
            ",Max Value,Min Value,NaN Count",
            "float32",
            "2,1,0",
            "null,null,6",
            BadValue::Nan,
        ),
        (
            ",Min Value,Max Value",
            "float16",
            "1,2,",
            "-65504,2,",
            BadValue::Saturated,
        ),
        (
            ",Min Value,Max Value",
            "",
            "1,2,",
            "1,65504,",
            BadValue::Saturated,
        ),
        (
            ",L2Norm Value",
            "float32",
            "65504,",
            "inf,",
            BadValue::PositiveInfinity,
        ),
    ];
    for (columns, dtype, clean, bad, kind) in cases {
        let root = tempfile::tempdir().unwrap();
        let row = |time, io, figures| {
            format!("Add,k,0,0,{time},{io},0,24,{dtype},\"(2,3)\",{figures}\r\n")
        };
        // The kernel runs twice, and goes wrong the second time.
        let rows = [
            row(1, "input", clean),
            row(2, "output", clean),
            row(3, "input", clean),
            row(4, "output", bad),
        ];
        write(
            root.path().join("statistic.csv"),
            format!("\u{FEFF}{head}{columns}\r\n{}", rows.concat()),
        );
        let report = scan(root.path(), &Options::default()).unwrap();
        let finding = report.finding.unwrap();
        assert_eq!(
            (report.kernels, finding.origin, finding.kinds),
            (2, Provenance::Kernel, kind.into()),
            "{columns}"
        );
    }
}

#[test]
fn a_table_that_cannot_tell_is_not_called_clean() {
    let root = tempfile::tempdir().unwrap();
    let path = write(
        root.path().join("statistic.csv"),
        "Op Name,IO,Slot,Data Type,Count\nk,output,0,float32,6\n",
    );
    assert!(
        scan(&path, &Options::default())
            .unwrap_err()
            .to_string()
            .contains("statistic_category")
    );
    write(
        path.clone(),
        "Op Name,IO,Slot,Max Value\nk,input,0,1\nk,output,0,big\n",
    );
    assert!(
        scan(&path, &Options::default())
            .unwrap_err()
            .to_string()
            .contains("row 3: Max Value is \"big\"")
    );
}

#[test]
fn other_files_are_named_and_skipped() {
    let root = tempfile::tempdir().unwrap();
    write_step(root.path(), 0, &[("k", &[1.0], &[1.0])]);
    for name in [
        "0/notes.txt",
        "0/Op.cut.1.1.1",
        "0/.hidden",
        "../../graphs/net.ir",
        "../../.dump_metadata/config.json",
    ] {
        write(root.path().join("rank_0/Net/0").join(name), "text");
    }
    let report = scan(root.path(), &Options::default()).unwrap();
    let skipped: Vec<_> = report.skipped.iter().map(ToString::to_string).collect();
    assert!(report.tensors == 2 && skipped.len() == 2, "{skipped:?}");
    assert!(
        skipped[0].contains("Op.cut.1.1.1 is truncated")
            && skipped[1].contains("notes.txt: it is not an Ascend dump")
    );
}
