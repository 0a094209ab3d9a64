//! Lifetime CSV.

use std::io::Write;

use mem_formats::{Encoding, Error, Lifetimes, decompress, parse_text, write_lifetimes};
use mem_reuse::{Buffer, Gap};

const CLEAN: &str = "id,lower,upper,size\né,0,3,4096\nb,1,2,1048576\n";

fn read(bytes: &[u8]) -> Result<Vec<Buffer>, Error> {
    let (lifetimes, _) = parse_text(&decompress(bytes)?, Encoding::default(), Lifetimes::parse)?;
    Ok(lifetimes.into_buffers())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_clean_files_buffers() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let marked = format!("\u{feff}{CLEAN}");
    let mut variants = vec![
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ];
    variants.extend([gzip(CLEAN.as_bytes()), marked.into()]);
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        (",", ";"),
        (",", "\t"),
        (",", " , "),
        ("\n", "\n\n,,,\n"),
        ("\n", ",extra\n"),
        ("\n", ",,\n"),
        ("id,", "My model, run 2\n\nid,"),
        ("id,", "sep=,\n# id,"),
        ("id,lower,upper,size", " ID ,\"Lower\", \"UPPER\",Size"),
        ("id,lower", "Buffer ID,begin"),
        ("4096", "4096.0"),
        ("4096", "\"4,096\""),
        ("4096", "4.096e+03"),
        ("4096", "+04096"),
        ("1048576", "\"1,048,576\""),
        ("1048576", "1 048 576"),
        ("1048576", "1.048576E+06"),
        ("b,", "\"b\","),
        ("1048576\n", "1048576"),
    ] {
        variants.push(CLEAN.replace(from, to).into());
    }
    variants.push(
        CLEAN
            .replace(',', ";")
            .replace("4096", "4096,00")
            .replace("1048576", "1.048.576")
            .into(),
    );
    for variant in variants {
        let buffers = read(&variant)
            .unwrap_or_else(|error| panic!("{}: {error}", String::from_utf8_lossy(&variant)));
        assert_eq!(
            buffers,
            [
                Buffer::new("é", 0..3, 4096),
                Buffer::new("b", 1..2, 1_048_576)
            ]
        );
    }
}

#[test]
fn other_encodings_are_named_not_guessed() {
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let unmarked: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = Lifetimes::parse(CLEAN).unwrap();
    for (bytes, label) in [(&latin, "windows-1252"), (&unmarked, "utf-16le")] {
        let parsed = parse_text(bytes, label.parse().unwrap(), Lifetimes::parse).unwrap();
        assert_eq!(parsed, (clean.clone(), None));
    }

    let (damaged, undecodable) = parse_text(&latin, Encoding::default(), Lifetimes::parse).unwrap();
    assert_eq!(damaged.buffers()[0], Buffer::new("\u{fffd}", 0..3, 4096));
    assert_eq!(undecodable.unwrap().line, 2);
    let same_once_damaged = b"id,lower,upper,size\n\xe9,0,1,8\n\xe8,0,1,8\n";
    for bytes in [&unmarked[..], same_once_damaged] {
        let error = parse_text(bytes, Encoding::default(), Lifetimes::parse).unwrap_err();
        assert!(error.to_string().contains("encoding"), "{error}");
    }
}

#[test]
fn wrong_or_ambiguous_cells_are_named_by_row_and_column() {
    for (rows, expected) in [
        (
            "a,3,1,8",
            "row 2, column 3 (`upper`): 1 is before the start",
        ),
        ("\n\na,0,1,-8", "row 4, column 4 (`size`): -8 is negative"),
        (
            "a,0,1,8\r\n\r\na,0,1,8",
            "row 4, column 1 (`id`): the id `a` is already in row 2",
        ),
        (
            "a,0,1,9223372036854775808\nb,0,1,9223372036854775808",
            "row 3, column 4 (`size`): here the sizes add up",
        ),
        ("a,0,1,18446744073709551615", "row 2, column 4"),
        ("a,0,1,18446744073709551616", "does not fit in 64 bits"),
        ("a,0,1,1.5", "`1.5` is not whole"),
        ("a,0,1,4.000", "decimal mark or a thousands separator"),
        ("a,0,1,1.05E+06", "rounded by a spreadsheet"),
        ("a,0,1,1e400", "too large"),
        ("a,0,1,4KiB", "not a number"),
        (
            "a,0,1,1,048,576",
            "row 2, column 5: `048` is beyond the header",
        ),
        ("a,0,1", "row 2, column 4 (`size`): the cell is empty"),
        (",0,1,8", "row 2, column 1"),
        ("\"a,0,1,8\nb,0,1,8", "row 2, column 1: its quote runs on"),
    ] {
        let message = read(format!("id,lower,upper,size\n{rows}").as_bytes())
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{rows:?}: {message}");
    }
    for (text, expected) in [
        ("id,lower,size\n", "no column `upper`"),
        (
            "id,lower,upper,end,size\n",
            "`upper` and `end` mean the same",
        ),
        ("", "it is empty"),
        (
            "id,lower,upper,size,gaps\na,0,9,8,3",
            "column 5 (`gaps`): `3` is not a gap",
        ),
        (
            "id,lower,upper,size,gaps\na,0,9,8,1-5 4-6",
            "has the gap 4-6",
        ),
        (
            "id,lower,upper,size,offset\na,0,9,8,-1",
            "leave the cell empty",
        ),
        ("id,lower,upper,size,alignment\na,0,9,8,0", "cannot be 0"),
    ] {
        let message = read(text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

#[test]
fn zero_sizes_empty_lifetimes_and_no_rows_are_valid() {
    assert_eq!(read(b"id,lower,upper,size\n").unwrap(), []);
    assert_eq!(
        read(b"id,lower,upper,size\na,2,2,8\nb,-3,1,0").unwrap(),
        [Buffer::new("a", 2..2, 8), Buffer::new("b", -3..1, 0)]
    );
}

#[test]
fn a_written_plan_reads_back_with_every_column() {
    let gaps = Buffer::new("a,\"b\"", -9..9, 8)
        .with_gap(Gap::partial(2..3, 1..4))
        .with_gap(Gap::empty(-4..-2));
    let buffers = [
        gaps.with_alignment(4),
        Buffer::new("c", 0..1, 1).with_hint(7),
    ];
    let mut text = Vec::new();
    write_lifetimes(&mut text, &buffers, &[16, 3]).unwrap();
    let [a, c] = buffers;
    assert_eq!(
        read(&text).unwrap(),
        [a.with_fixed_offset(16), c.with_fixed_offset(3)]
    );
}

#[test]
fn damaged_gzip_is_refused() {
    let packed = gzip(CLEAN.as_bytes());
    assert!(
        read(&packed[..packed.len() - 6])
            .unwrap_err()
            .to_string()
            .contains("damaged or cut short")
    );
}

#[test]
fn gzip_without_end_is_refused_after_little_of_it_is_read() {
    let endless = gzip(&[b'\n'; 1 << 20]).repeat(10_000);
    let mut unread = &endless[..];
    assert!(
        decompress(&mut unread)
            .unwrap_err()
            .to_string()
            .contains("limit of 200 times")
    );
    assert!(endless.len() - unread.len() < 1 << 20);
}

#[test]
fn no_row_is_lost_to_a_quote_or_invented_from_a_total() {
    let outcome = |rows: &str| {
        let parsed = Lifetimes::parse(&format!("id,lower,upper,size,note\n{rows}"));
        parsed
            .map(|lifetimes| lifetimes.buffers().len())
            .map_err(|error| error.to_string())
    };
    for rows in [
        "a,0,9,3,\"5 inch\nb,0,9,3,x\n",
        "a,0,9,3,\"5 inch\nb,0,9,4KiB,6 inch\"\n",
        "a,0,9,3,\"5 inch\nb,0,9,3,6 inch\"\nc,0,9,3,y\n",
    ] {
        assert!(
            outcome(rows)
                .unwrap_err()
                .contains("row 2, column 5: its quote runs on")
        );
    }
    assert_eq!(
        outcome("a,0,9,3,\"one,\ntwo, three, four, five\"\nb,0,9,3,x\n"),
        Ok(2)
    );
    assert_eq!(
        outcome(
            "a,0,9,3,\"one\ntwo, 3, four, five, six\nand, so, on, and, on, again\"\nb,0,9,3,x\n"
        ),
        Ok(2)
    );
    assert_eq!(outcome("a,0,3,100\nb,3,9,200\nTotal,,,300\n"), Ok(2));
    assert_eq!(outcome("a,0,3,100\nb,3,9,200\nsum,8,10,300\n"), Ok(3));
    for total in ["Total,3,12,300", "Total:,3,12,300", "TOTAL,0,9,300"] {
        assert!(
            outcome(&format!("a,0,3,100\nb,3,9,200\n{total}"))
                .unwrap_err()
                .contains("looks like a total")
        );
    }
    assert!(
        outcome("\"a,0,3,10,x\nb\",1,4,20,y")
            .unwrap_err()
            .contains("its quote runs on")
    );
}

#[test]
fn an_id_that_would_not_read_back_is_refused_in_any_layout() {
    for text in [
        "id,lower,upper,size,a,b,c,d\n\"c, 2,-1,\nb,2,4,x\",1,7,2\n",
        "id;lower;upper;size\n\"a\nb,1,2,3\";1;7;2\n",
        "id,note,lower,upper,size\n\"a\nb,1,2,3\",x,1,7,2\n",
    ] {
        let error = Lifetimes::parse(text).unwrap_err().to_string();
        assert!(
            error.contains("row 2, column 1: its quote runs on"),
            "{error}"
        );
    }
    let plain = Lifetimes::parse("id,lower,upper,size\n\"one,\ntwo\",1,7,2\n").unwrap();
    assert_eq!(plain.buffers()[0].name(), "one,\ntwo");
}

#[test]
fn offsets_must_match_the_buffers() {
    assert!(write_lifetimes(Vec::new(), &[Buffer::new("a", 0..1, 8)], &[]).is_err());
}
