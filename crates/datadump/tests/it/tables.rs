//! `statistic.csv` after a trip through a spreadsheet or a data frame.

use datadump::Result;
use datadump::read::DumpFile;

const HEADER: &str = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,NaN Count";
const ROW: &str = "Div,d,3,0,1700000000000000,output,1,24000,float32,(6000),0.5,2";

fn open(text: &str) -> Result<DumpFile> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    DumpFile::open(&file)
}

#[test]
fn resaved_tables_give_the_same_values() {
    let plain = format!("{HEADER}\n{ROW}\n");
    for text in [
        plain.clone(),
        format!("\u{FEFF}{}", plain.replace('\n', "\r\n")),
        format!("sep=;\n{}", plain.replace(',', ";").replace("0.5", "0,5")),
        format!("Step 7,,\n\n{plain}"),
        format!("{}\n{ROW}", HEADER.to_lowercase().replace(' ', "_")),
        format!(",{HEADER}\n0,{ROW}"),
        format!("{HEADER}\nDiv,d,3.0,0.0,1.7E+15,output,1.0,24000.0,float32,-6000,5E-01,2.0"),
    ] {
        let kernel = &open(&text).expect(&text).kernels[0];
        let launch = &kernel.launch;
        let tensor = &kernel.tensors[0];
        assert_eq!(
            (&*launch.name, launch.task, launch.time),
            ("d", Some(3), 1_700_000_000_000_000),
            "{text}"
        );
        assert_eq!(
            (tensor.slot().index, tensor.bytes(), tensor.desc().shape()),
            (1, 24000, &[6000][..])
        );
        assert_eq!(
            tensor.figures().map(|figures| (figures.max, figures.nan)),
            Some((Some(0.5), Some(2)))
        );
    }
}

#[test]
fn a_line_without_a_time_keeps_its_place() {
    let later = ROW.replace("1700000000000000", "").replace(",d,", ",e,");
    let kernels = open(&format!("{HEADER}\n{ROW}\n{later}")).unwrap().kernels;
    assert_eq!(kernels[1].launch.time, kernels[0].launch.time);
}

#[test]
fn what_would_be_a_guess_names_the_line_and_the_column() {
    for (from, to, expected) in [
        ("24000", "24.000", "row 3: Data Size is \"24.000\""),
        ("0.5", "\"1,234\"", "row 3: Max Value is \"1,234\""),
        ("0.5", "#NAME?", "row 3: Max Value"),
        (
            "0.5,2",
            ",",
            "row 3: Max Value is empty, which may mean NaN",
        ),
        ("Op Name", "Kernel", "row 3: it has no Op Name"),
    ] {
        let error = open(&format!("title\n{HEADER}\n{ROW}").replace(from, to))
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn no_line_is_lost_to_a_stray_quote() {
    let merged = format!(
        "{HEADER}\n{}\n{}\n",
        ROW.replace(",d,", ",\"d,"),
        ROW.replace(",d,", ",e\",")
    );
    for text in [merged, format!("{HEADER},note\n{ROW},\"5 inch\n{ROW},ok\n")] {
        assert!(
            open(&text)
                .unwrap_err()
                .to_string()
                .contains("its quote runs on"),
            "{text}"
        );
    }
}
