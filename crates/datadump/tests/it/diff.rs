use datadump::analysis::{Difference, Options, diff};
use datadump::{DataType, Format, Route, TensorDesc};
use serde_json::json;

use crate::files::*;
use crate::layouts::Case;
use crate::rig::{NAMES, Rig, config};

#[test]
fn the_first_divergence_comes_with_its_errors() {
    let [a, b] = [0, 1].map(|_| tempfile::tempdir().unwrap());
    for (root, late, extra) in [(&a, [3.0, 4.0], "only_a"), (&b, [3.0, 5.0], "only_b")] {
        write_step(
            root.path(),
            2,
            &[
                ("z", &[f32::NAN], &[f32::INFINITY]),
                (extra, &[1.0], &[1.0]),
            ],
        );
        write_step(
            root.path(),
            10,
            &[("z", &[1.0], &late), ("a", &late, &late)],
        );
    }
    let report = diff(a.path(), b.path(), &Options::default()).unwrap();
    assert_eq!(
        (report.compared, report.differing, report.unmatched),
        (6, 3, [2, 2])
    );
    assert_eq!(
        report.divergences[0].place.to_string(),
        "output 0 of z (Op), step 10, rank 0"
    );
    let Difference::Values(errors) = &report.divergences[0].difference else {
        panic!("{report:?}")
    };
    assert_eq!(
        (
            errors.max_absolute,
            errors.max_relative,
            &errors.first_index[..]
        ),
        (1.0, 0.2, &[1][..])
    );
    assert!((errors.cosine - 29.0 / (5.0 * 34_f64.sqrt())).abs() < 1e-12);
    assert_eq!(
        diff(a.path(), b.path(), &Options::default().tolerance(0.21, 0.0))
            .unwrap()
            .differing,
        0
    );

    // Two steps of one run.
    let step = |step| a.path().join(format!("rank_0/Net/0/{step}"));
    assert_eq!(
        diff(step(2), step(10), &Options::default())
            .unwrap()
            .differing,
        2
    );
}

#[test]
fn the_routes_agree_with_each_other_and_with_their_statistics() {
    let [host, device, mut table] = [0, 1, 2].map(|_| Rig::new(&NAMES, 7));
    host.run_on_host(config(Route::Host, json!({})), 3).unwrap();
    let mut dumper = device.data_dumper(json!({"net_name": "Other"}));
    dumper.load().unwrap();
    device.run_on_device(&dumper, 3);
    let report = diff(
        host.folder.path(),
        device.folder.path(),
        &Options::default().tolerance(0.0, 0.0),
    )
    .unwrap();
    assert_eq!(
        (report.compared, report.differing, report.unmatched),
        (18, 0, [0, 0])
    );

    table.fault = Some((2, 2));
    table
        .run_on_host(config(Route::Host, json!({"saved_data": "statistic"})), 3)
        .unwrap();
    let report = diff(
        table.folder.path(),
        device.folder.path(),
        &Options::default(),
    )
    .unwrap();
    assert_eq!((report.compared, report.differing), (18, 1));
    assert_eq!(
        report.divergences[0].difference,
        Difference::Figure("maximum", "inf".into(), "5".into())
    );
}

#[test]
fn layouts_and_types_may_differ_but_shapes_and_large_integers_may_not() {
    let folder = tempfile::tempdir().unwrap();
    let compare = |a: Tensor, b: Tensor| {
        let [a, b] = [("a", a), ("b", b)]
            .map(|(name, tensor)| write_dump(folder.path().join(name), &[], &[tensor]));
        diff(a, b, &Options::default())
            .unwrap()
            .divergences
            .pop()
            .map(|divergence| divergence.difference)
    };
    let tiled = Case::new(Format::FRACTAL_NZ, [5, 19, 2, 1, 1], 16, 1);
    let shorts = (0..190_i16).flat_map(i16::to_le_bytes).collect();
    let device = (
        tiled.desc.clone(),
        0,
        tiled.on_device(&tiled.counting(), f32::NAN),
    );
    assert_eq!(
        compare(
            device,
            (TensorDesc::new(DataType::INT16, &[2, 5, 19]), 0, shorts)
        ),
        None
    );

    assert_eq!(
        compare(floats(&[1.0; 2]), floats(&[1.0; 3])),
        Some(Difference::Shapes(vec![2], vec![3]))
    );
    let seed = |value: u64| {
        (
            TensorDesc::new(DataType::UINT64, &[]),
            0,
            value.to_le_bytes().into(),
        )
    };
    let said = |a, b| compare(a, b).unwrap().to_string();
    assert!(said(seed(1 << 60), seed((1 << 60) + 1)).contains("max absolute error 1,"));
    assert!(said(floats(&[1.0]), floats(&[f32::NAN])).contains("1 by NaN or infinity"));
}

#[test]
fn runs_with_nothing_in_common_are_an_error() {
    let [a, b] = [0, 1].map(|_| tempfile::tempdir().unwrap());
    write_step(a.path(), 0, &[("x", &[1.0], &[1.0])]);
    assert!(
        diff(a.path(), b.path(), &Options::default())
            .unwrap_err()
            .to_string()
            .contains("holds no dumped tensors")
    );
    write_step(b.path(), 0, &[("y", &[1.0], &[1.0])]);
    assert!(
        diff(a.path(), b.path(), &Options::default())
            .unwrap_err()
            .to_string()
            .contains("no tensor in common")
    );
}
