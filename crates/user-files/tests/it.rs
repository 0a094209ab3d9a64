//! The crate through its public interface.

use std::fs;
use std::io::{ErrorKind, Write};

use user_files::table::{RowError, Table};
use user_files::{Draft, Encoding, Text, read_config};

const GBK: &[u8] = b"id\n\xd5\xc5\xc1\xbf\n";

#[test]
fn a_byte_order_mark_wins_and_nothing_is_guessed() {
    let gbk: Encoding = "gbk".parse().unwrap();
    assert_eq!(Text::decode(GBK, gbk).as_str(), "id\n张量\n");
    assert_eq!(
        Text::decode("\u{feff}张量".as_bytes(), gbk).as_str(),
        "张量"
    );
    assert_eq!(Text::decode(b"\xff\xfe\x20\x5f", gbk).as_str(), "张");
    assert_eq!(Text::decode(GBK, gbk).undecodable(), None);
    assert_eq!(
        Text::decode(GBK, Encoding::default())
            .undecodable()
            .unwrap()
            .line,
        2
    );
    assert!("klingon".parse::<Encoding>().is_err());
}

#[test]
fn a_configuration_must_decode() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    fs::write(&path, GBK).unwrap();
    assert_eq!(
        read_config(&path, "gbk".parse().unwrap()).unwrap(),
        "id\n张量\n"
    );
    let error = read_config(&path, Encoding::default()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "it is not UTF-8 text (line 2); save it as UTF-8"
    );
}

#[test]
fn a_draft_changes_its_target_only_when_it_is_committed() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("n".repeat(255));
    let draft = |content: &str| {
        let draft = Draft::new(&target).unwrap();
        draft.file().write_all(content.as_bytes()).unwrap();
        draft
    };
    draft("first").commit_new().unwrap();
    drop(draft("dropped"));
    assert_eq!(
        draft("late").commit_new().unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert_eq!(fs::read_to_string(&target).unwrap(), "first");
    draft("second").commit().unwrap();
    assert_eq!(fs::read_to_string(&target).unwrap(), "second");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_draft_whose_destructor_never_runs_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let draft = Draft::new(&folder.path().join("plan.csv")).unwrap();
    draft.file().write_all(b"half").unwrap();
    std::mem::forget(draft);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[cfg(unix)]
fn a_draft_writes_through_links_and_keeps_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().canonicalize().unwrap().join(name);
    let write = |name: &str, content: &str| {
        Draft::write(&path(name), |out| out.write_all(content.as_bytes()))
    };
    fs::create_dir(path("store")).unwrap();
    symlink("store/real", path("near")).unwrap();
    symlink("near", path("far")).unwrap();
    assert_eq!(
        Draft::probe(&path("far")).unwrap(),
        Some(path("store/real"))
    );
    assert!(!path("store/real").exists());

    write("far", "through a dangling link").unwrap();
    fs::set_permissions(path("store/real"), fs::Permissions::from_mode(0o640)).unwrap();
    write("far", "again").unwrap();
    assert!(path("far").is_symlink() && path("near").is_symlink());
    assert_eq!(fs::read_to_string(path("store/real")).unwrap(), "again");
    let kept = fs::metadata(path("store/real")).unwrap().permissions();
    assert_eq!(kept.mode() & 0o777, 0o640);

    symlink("loop", path("loop")).unwrap();
    assert!(write("loop", "").is_err() && path("loop").is_symlink());
    assert_eq!(
        write("store", "").unwrap_err().kind(),
        ErrorKind::IsADirectory
    );
    symlink("/dev/null", path("null")).unwrap();
    assert_eq!(Draft::probe(&path("null")).unwrap(), None);
    write("null", "gone").unwrap();
    assert!(path("null").is_symlink());
}

#[test]
fn undecodable_bytes_get_their_line_and_advice_that_can_help() {
    let advice = |bytes: &[u8], label: &str| {
        let text = Text::decode(bytes, label.parse().unwrap());
        text.undecodable().unwrap().to_string()
    };
    for lines in [&b"a\nb\n\xff"[..], b"a\r\nb\r\n\xff", b"a\rb\r\xff"] {
        let said = advice(lines, "utf-8");
        assert!(
            said.starts_with("line 3 ") && said.ends_with("name the file's encoding"),
            "{said}"
        );
    }
    assert!(advice(b"a\xff", "gbk").contains("not GBK; check that this is"));
    assert!(advice(b"\xef\xbb\xbfa\xff", "gbk").contains("not UTF-8; its byte order mark wins"));
}

/// Each row as `NUMBER:CELLS`.
fn rows(text: &str) -> Result<Vec<String>, RowError> {
    let table = Table::candidates(text, 9).find(|table| table.titles().eq(["a", "b"]));
    let mut rows = Vec::new();
    table.unwrap().for_each_row(
        |row| row.is_full(0),
        |row| {
            row.require_all_cells()?;
            rows.push(format!(
                "{}:{}",
                row.number(),
                Vec::from_iter(row.cells()).join(" ")
            ));
            Ok::<_, RowError>(())
        },
    )?;
    Ok(rows)
}

#[test]
fn rows_have_their_lines_whatever_ends_and_parts_them() {
    let text = "A title, no more\n\n#a,b\n1, 2\n\n,\na,b\n\"3\n\", \"4\"\n5,6";
    for end in ["\n", "\r\n", "\r"] {
        for delimiter in [",", ";", "\t", "|"] {
            let text = text.replace('\n', end).replace(',', delimiter);
            assert_eq!(
                rows(&text).unwrap(),
                ["4:1 2", "8:3 4", "10:5 6"],
                "{text:?}"
            );
        }
    }
}

#[test]
fn a_row_that_does_not_fit_is_named() {
    for (row, expected) in [
        ("1", "row 2: it has 1 cells under 2 columns"),
        ("1,2,3", "row 2, column 3: `3` is beyond"),
        ("1,\"2\n3,4", "row 2, column 2: its quote runs on"),
    ] {
        let error = rows(&format!("a,b\n{row}")).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
