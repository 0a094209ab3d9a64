//! What leaves an answer unknown, and what does not.

use std::path::Path;

use datadump::analysis::{Gap, Options, convert, diff, scan};
use datadump::{DataType, TensorDesc};

use crate::files::*;

const UNREAD: [Gap; 1] = [Gap::Unread { files: 1 }];

fn gaps(root: &Path, options: &Options) -> Vec<Gap> {
    let report = scan(root, options).unwrap();
    assert!(!report.found(), "{report}");
    report.gaps
}

#[test]
fn a_truncated_file_is_read_up_to_its_last_whole_value() {
    let root = tempfile::tempdir().unwrap();
    let options = Options::default().threads(1);
    let [bad, good] = [("bad", f32::NAN), ("good", 2.0)].map(|(run, value)| {
        let path = root.path().join(run).join("Op.k.1.1.1");
        let device = write_dump(path, &[floats(&[1.0])], &[floats(&[1.0, value, 3.0])]);
        let arrays = root.path().join(run).join("arrays");
        convert(&device, &arrays, &options).unwrap();
        [device, files_in(&arrays).remove(1)]
    });
    for (file, reference) in bad.iter().zip(good) {
        let whole = std::fs::read(file).unwrap();
        for missing in 1..=8 {
            write(file.clone(), &whole[..whole.len() - missing]);
            let has_nan = missing <= 4;
            let report = scan(file, &options).unwrap();
            assert_eq!(report.gaps, UNREAD);
            let index = report.finding.map(|it| it.element.unwrap().0);
            assert_eq!(index, has_nan.then(|| vec![1]), "{missing}");
            let report = diff(file, &reference, &options).unwrap();
            assert_eq!((report.found(), &report.gaps[..]), (has_nan, &UNREAD[..]));
        }
    }
}

#[test]
fn a_truncated_table_keeps_its_whole_rows() {
    let root = tempfile::tempdir().unwrap();
    let last = "b,output,0,float32,\"(2,3)\",nan,nan";
    for (first, is_found) in [("1,1", false), ("nan,nan", true)] {
        for (length, padding) in (1..last.len()).flat_map(|it| [(it, ""), (it, "\0\0\0")]) {
            let text = format!(
                "Op Name,IO,Slot,Data Type,Shape,Max Value,Min Value\na,output,0,float32,(1),{first}\n{}{padding}",
                &last[..length]
            );
            let file = write(root.path().join("statistic.csv"), &text);
            let report = scan(file, &Options::default().threads(1)).unwrap();
            assert_eq!(
                (report.found(), &report.gaps[..]),
                (is_found, &UNREAD[..]),
                "{text}"
            );
        }
    }
}

#[test]
fn a_stray_file_is_no_gap_and_a_damaged_one_is() {
    let strays: [(&str, &[u8]); 9] = [
        (".DS_Store", b"\0\0\0\x01Bud1"),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0\0\0\0\0\0"),
        ("nohup.out", b""),
        ("train.log", b"step 1 \xd5\xc5"),
        ("0.log", b"rank 0"),
        ("loss.jsonl", b"{\"loss\": 1}\n{\"loss\": 2}\n"),
        ("dump.json", b"{\"common_dump_settings\": {}}"),
        ("model.pt", b"PK\x03\x04"),
        ("backup.tar.gz", b"\x1f\x8b\x08\0\0\0\0\0\0"),
    ];
    let damaged: [(&str, &[u8]); 8] = [
        ("Op.cut.1.1.1", b""),
        ("Op.zeroed.1.1.1", &[0; 64]),
        ("Op.k.1.1.1.gz", b"\x1f\x8b\x08\0\0\0\0\0\0"),
        ("x.npy", b""),
        ("statistic.csv", b"Op Ty"),
        ("dump.json", b"{\"task\": \"statistics\", \"data\": {}}"),
        ("stack.json", b"{}"),
        ("dump_error_info.log", b"Torch.add.0.forward"),
    ];
    for (files, expected) in [(&strays[..], &[][..]), (&damaged, &UNREAD)] {
        for (name, bytes) in files {
            let root = tempfile::tempdir().unwrap();
            write_step(root.path(), 0, &[("k", &[1.0], &[1.0])]);
            write(root.path().join("rank_0/Net/0/1").join(name), bytes);
            let options = Options::default().threads(1);
            assert_eq!(gaps(root.path(), &options), expected, "{name}");
            let diffed = diff(&root, &root, &options).unwrap();
            assert_eq!(diffed.gaps.len(), expected.len(), "{name}");
        }
    }
}

#[test]
fn only_a_tensor_that_can_hide_a_bad_value_is_unchecked() {
    let root = tempfile::tempdir().unwrap();
    let of_type = |data_type| (TensorDesc::new(data_type, &[2]), 0, vec![0xFF]);
    let finite = [
        DataType::INT4,
        DataType::FLOAT4_E2M1,
        DataType::from_number(13),
    ];
    write_dump(
        root.path().join("Op.a.1.1.1"),
        &finite.map(of_type),
        &[floats(&[1.0])],
    );
    assert_eq!(gaps(root.path(), &Options::default()), []);

    write_dump(
        root.path().join("Op.odd.2.1.2"),
        &[],
        &[of_type(DataType::from_number(99))],
    );
    let table = "Op Name,IO,Slot,Data Type,Max Value\nodd_max,output,0,float32,1\nindex,output,0,int32,null\n";
    write(root.path().join("statistic.csv"), table);
    assert_eq!(
        gaps(root.path(), &Options::default()),
        [Gap::Unchecked { tensors: 2 }]
    );
    assert_eq!(
        gaps(root.path(), &Options::default().ignore("odd").unwrap()),
        []
    );
}

#[test]
fn tensors_that_one_run_lacks_are_a_gap_unless_they_are_ignored() {
    let [a, b] = [0, 1].map(|_| tempfile::tempdir().unwrap());
    write_step(
        a.path(),
        0,
        &[("k", &[1.0], &[1.0]), ("extra", &[1.0], &[1.0])],
    );
    write_step(b.path(), 0, &[("k", &[1.0], &[1.0])]);
    let report = diff(&a, &b, &Options::default()).unwrap();
    assert_eq!(report.gaps, [Gap::Unmatched { tensors: 2 }]);
    assert!(
        report.gaps[0]
            .to_string()
            .starts_with("2 tensors had no match")
    );
    let ignoring = Options::default().ignore("extra").unwrap();
    assert_eq!(diff(&a, &b, &ignoring).unwrap().gaps, []);
}

#[test]
fn figures_that_cannot_show_equal_values_are_a_gap() {
    let root = tempfile::tempdir().unwrap();
    let compared = |columns: &str, rows: [&str; 2], options: &Options| {
        let [a, b] = [0, 1].map(|side| {
            let row = rows[side];
            let text = format!("Op Name,IO,Slot,Data Type,{columns}\nk,output,0,float32,{row}\n");
            write(root.path().join(format!("{side}/statistic.csv")), text)
        });
        let report = diff(a, b, options).unwrap();
        (report.found(), report.gaps)
    };
    let usual = Options::default();
    let exact = Options::default().tolerance(0.0, 0.0);
    let hashed = "Max Value,MD5";
    assert_eq!(compared(hashed, ["1,aa"; 2], &usual), (false, vec![]));
    assert_eq!(
        compared(hashed, ["1,aa", "1,bb"], &usual),
        (false, vec![Gap::OtherChecksums { tensors: 1 }])
    );
    assert_eq!(compared(hashed, ["1,aa", "1,bb"], &exact), (true, vec![]));
    assert_eq!(
        compared("NaN Count", ["0"; 2], &usual),
        (false, vec![Gap::Uncompared { tensors: 1 }])
    );
    assert_eq!(compared("NaN Count", ["0", "1"], &usual), (true, vec![]));
    assert_eq!(
        compared("NaN Count,MD5", ["0,aa", "0,bb"], &usual),
        (true, vec![])
    );
}

#[test]
#[cfg(unix)]
fn a_linked_folder_is_read_once() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let [dump, elsewhere] = ["dump", "elsewhere"].map(|name| root.path().join(name));
    write_step(&dump, 0, &[("k", &[1.0], &[1.0])]);
    write_step(&elsewhere, 1, &[("k", &[1.0], &[1.0])]);
    symlink(&elsewhere, dump.join("more")).unwrap();
    symlink("rank_0", dump.join("latest")).unwrap();
    symlink("..", dump.join("up")).unwrap();
    let report = scan(&dump, &Options::default()).unwrap();
    assert_eq!((report.kernels, report.gaps), (2, vec![]));
}
