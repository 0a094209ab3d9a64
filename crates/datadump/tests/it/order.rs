//! A kernel is called the first only where the dump shows an order.

use std::path::Path;

use datadump::analysis::{CaveatKind, Fate, Options, Provenance, ScanReport, diff, scan};
use serde_json::json;

use crate::files::*;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;
const HOST_HEADER: &str = "Op Type,Op Name,Timestamp,IO,Slot,Data Type,Shape,Max Value,Min Value";

fn write_arrays(folder: &Path, arrays: &[(&str, f32)]) {
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }\n";
    for (name, value) in arrays {
        let length = [header.len() as u8, 0];
        let parts = [
            b"\x93NUMPY\x01\0",
            &length[..],
            header.as_bytes(),
            &value.to_le_bytes(),
        ];
        write(folder.join(format!("{name}.npy")), parts.concat());
    }
}

fn scanned(path: &Path) -> ScanReport {
    scan(path, &Options::default()).unwrap()
}

fn first_name(report: &ScanReport) -> &str {
    &report.first().unwrap().place.launch.name
}

#[test]
fn counters_and_times_in_names_give_the_order() {
    let namings: [fn(&str, u64) -> String; 4] = [
        |name, at| format!("{name}_float32_{at}"),
        |name, at| format!("{name}_BFloat16_{at}"),
        |name, at| format!("{at}_{name}"),
        |name, at| format!("{name}.0.{}", 1_700_000_000_000_000 + at),
    ];
    for naming in namings {
        let [bad, good] = [(NAN, 8), (1.0, 97)].map(|(value, start)| {
            let root = tempfile::tempdir().unwrap();
            for (at, name) in (start..).zip(["stem", "mix_1.er", "head"]) {
                let value = if at == start { 1.0 } else { value };
                write_arrays(root.path(), &[(&naming(name, at), value)]);
            }
            root
        });
        let report = scanned(bad.path());
        assert_eq!(
            (first_name(&report), report.order_known),
            ("mix_1.er", true)
        );
        let report = diff(bad.path(), good.path(), &Options::default()).unwrap();
        assert_eq!((report.compared, report.order_known), (3, true));
        assert_eq!(report.first().unwrap().place.launch.name, "mix_1.er");
    }
}

#[test]
fn names_alone_give_candidates_and_no_first() {
    let [bad, good] = [0, 1].map(|_| tempfile::tempdir().unwrap());
    write_arrays(bad.path(), &[("a", NAN), ("b", 1.0), ("layer.0.1", NAN)]);
    write_arrays(good.path(), &[("a", 1.0), ("b", 1.0), ("layer.0.1", 1.0)]);
    let report = scanned(bad.path());
    assert!(report.found() && report.finding.is_some() && !report.to_string().contains("first"));
    let answer = json!(report);
    assert_eq!(
        ["order_known", "first", "first_nan", "fate"].map(|key| answer[key].clone()),
        [json!(false), json!(null), json!(null), json!(null)]
    );
    assert_eq!(report.candidates.len(), 2);

    let report = diff(bad.path(), good.path(), &Options::default()).unwrap();
    assert!(!report.order_known && report.first().is_none() && report.differing == 2);
    assert!(!report.to_string().contains("first"));
}

#[test]
fn a_sorted_table_has_an_order_only_while_its_timestamps_are_whole() {
    let table = |times: [&str; 3]| {
        let root = tempfile::tempdir().unwrap();
        let [add, mul, sub] = times;
        let text = format!(
            "{HOST_HEADER}\nAdd,add,{add},input,0,float32,(4),inf,1\nAdd,add,{add},output,0,float32,(4),inf,1\n\
             Mul,mul,{mul},input,0,float32,(4),2,1\nMul,mul,{mul},output,0,float32,(4),inf,1\n\
             Sub,sub,{sub},output,0,float32,(4),2,1\n"
        );
        scanned(&write(root.path().join("statistic.csv"), text))
    };
    assert_eq!(first_name(&table(["30", "20", "10"])), "mul");
    for lost in ["1.73391E+15", "1733910000000000", ""] {
        let report = table([lost; 3]);
        assert!(!report.order_known && report.first().is_none(), "{lost}");
        let candidates = report.candidates.iter();
        assert_eq!(
            Vec::from_iter(candidates.map(|it| (&*it.place.launch.name, it.origin))),
            [("mul", Provenance::Kernel), ("add", Provenance::Input)]
        );
    }
}

#[test]
fn two_graphs_are_ordered_by_their_rows_and_not_by_when_they_were_copied() {
    let root = tempfile::tempdir().unwrap();
    for (graph, name, time) in [(0, "late", 20), (1, "early", 10)] {
        write(
            root.path()
                .join(format!("rank_0/Net/{graph}/0/statistic.csv")),
            format!("{HOST_HEADER}\nOp,{name},{time},output,0,float32,(4),nan,nan\n"),
        );
    }
    assert_eq!(first_name(&scanned(root.path())), "early");
}

#[test]
fn a_device_row_without_figures_leaves_the_others_counting() {
    let root = tempfile::tempdir().unwrap();
    let table = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Count,Nan Count\n\
        Input,0,8,-,ND,2x2,,,,\nInput,1,16,DT_FLOAT,ND,2x2,,,,\nOutput,0,16,DT_FLOAT,ND,2x2,nan,nan,4,4\n";
    write(root.path().join("0/m/1/0/Div.div.2.2.17.csv"), table);
    let report = scanned(root.path());
    assert_eq!((first_name(&report), report.unchecked), ("div", 2));
    assert_eq!(
        report.finding.unwrap().origin,
        Provenance::KernelOrItsInputs
    );
}

#[test]
fn msprobes_table_has_names_in_its_rows_and_steps_in_its_folders() {
    let root = tempfile::tempdir().unwrap();
    let table = |step, figures| {
        let text = format!(
            "Op Type,Op Name,Timestamp,Input/Output,Slot,Data Type,Shape,Max Value,Min Value\n\
             Add,add,1,Output,0,DT_FLOAT,2x2,1,1\nDiv,div,2,Output,0,DT_FLOAT,2x2,{figures}\n"
        );
        write(
            root.path()
                .join(format!("rank_3/20250101/step_{step}/statistic.csv")),
            text,
        )
    };
    table(10, "nan,nan");
    table(2, "nan,nan");
    let emptied = table(1, ",");
    assert_eq!(
        scanned(root.path()).first().unwrap().place.to_string(),
        "output 0 of div (Div), step 2, rank 3"
    );
    assert_eq!(
        Vec::from_iter(scanned(&emptied).caveats.iter().map(|it| it.kind)),
        [CaveatKind::File, CaveatKind::Unchecked]
    );
}

#[test]
fn an_infinity_that_dies_out_does_not_hide_a_later_steps_nan() {
    let root = tempfile::tempdir().unwrap();
    write_step(
        root.path(),
        0,
        &[("mask", &[1.0], &[-INF]), ("softmax", &[-INF], &[0.0])],
    );
    write_step(
        root.path(),
        1,
        &[("mask", &[1.0], &[-INF]), ("log", &[-1.0], &[NAN])],
    );
    let report = scanned(root.path());
    assert_eq!(first_name(&report), "mask");
    assert!(matches!(&report.fate, Some(Fate::DiedOut(kernel)) if kernel.name == "softmax"));
    assert_eq!(
        report.first_nan.unwrap().place.to_string(),
        "output 0 of log (Op), step 1, rank 0"
    );
}

#[test]
fn a_table_in_another_encoding_keeps_its_figures_and_says_how_to_get_its_names() {
    let root = tempfile::tempdir().unwrap();
    let table = |name| format!("{HOST_HEADER}\nOp,{name},1,output,0,float32,(4),nan,nan\n");
    let as_bytes = table("\u{B2}\u{E3}")
        .chars()
        .map(|it| it as u8)
        .collect::<Vec<_>>();
    let gbk = write(root.path().join("gbk.csv"), as_bytes);
    assert!(scanned(&gbk).caveats[0].message.contains("encoding"));
    let report = scan(&gbk, &Options::default().encoding("gbk".parse().unwrap())).unwrap();
    assert_eq!((first_name(&report), report.caveats.len()), ("层", 0));

    let marked = format!("\u{FEFF}{}", table("层"));
    let utf16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(
        first_name(&scanned(&write(root.path().join("16.csv"), utf16))),
        "层"
    );
}

#[test]
fn kernels_whose_names_did_not_decode_are_not_paired_by_chance() {
    let root = tempfile::tempdir().unwrap();
    // In GBK, two names of two characters each.
    let convolution = b"\xbe\xed\xbb\xfd";
    let activation = b"\xbc\xa4\xbb\xee";
    let table = |file: &str, first: &[u8], second: &[u8]| {
        let parts = [
            b"Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value\nAdd,",
            first,
            b",0,0,100,output,0,16,float32,(4),1,1\nAdd,",
            second,
            b",1,0,101,output,0,16,float32,(4),2,2\n",
        ];
        write(root.path().join(file), parts.concat())
    };
    let a = table("a.csv", convolution, activation);
    let b = table("b.csv", activation, convolution);
    let refusal = diff(&a, &b, &Options::default()).unwrap_err().to_string();
    assert!(refusal.contains("encoding"), "{refusal}");
    let as_gbk = Options::default().encoding("gbk".parse().unwrap());
    assert_eq!(diff(&a, &b, &as_gbk).unwrap().differing, 2);
}
