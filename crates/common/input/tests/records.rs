//! Records come out exactly, or the message names the line.

use std::path::Path;

use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use veilram_error::{ErrorKind, Result};
use veilram_input::{COLUMN_LIMIT, Dialect, Encoding, OddRow, ROW_LIMIT, Record, Records, keys};
use veilram_testkit::outside_vectors;

fn file(extension: &str, bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(format!(".{extension}")).unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    file
}

/// The records, and the remarks in one text.
fn read(path: &Path, key: Option<&str>) -> Result<(Vec<Record>, String)> {
    read_as(path, &Dialect::default(), key)
}

fn read_as(path: &Path, dialect: &Dialect, key: Option<&str>) -> Result<(Vec<Record>, String)> {
    let mut records = Records::open(path, dialect, key)?;
    let all = records.by_ref().collect::<Result<_>>();
    assert!(records.next().is_none());
    Ok((all?, records.remarks().join("\n")))
}

/// An empty `remark` means that there is none.
#[track_caller]
fn gives(file: NamedTempFile, key: Option<&str>, expected: &[(&str, &str)], remark: &str) {
    let (records, remarks) = read(file.path(), key).unwrap();
    let pairs: Vec<_> = records.iter().map(|record| (&*record.key, &*record.value)).collect();
    assert_eq!(pairs, expected);
    assert!(remarks.contains(remark) && remarks.is_empty() == remark.is_empty(), "{remarks:?}");
}

#[track_caller]
fn refuses(file: NamedTempFile, key: Option<&str>, cause: &str) {
    let error = read(file.path(), key).map(|_| ()).expect_err(cause);
    assert!(error.to_string().contains(cause), "{error}, not {cause}");
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn spaces_behind_the_separators_are_remarked_on() {
    gives(file("csv", "k, v\na, 1\n"), None, &[("a", r#"{"k":"a"," v":" 1"}"#)], "keep them");
}

#[test]
fn a_decimal_comma_in_every_row_is_no_separator() {
    let rows =
        [("a@x", r#"{"email":"a@x","pay":"10,50"}"#), ("b@x", r#"{"email":"b@x","pay":"2,00"}"#)];
    gives(file("csv", "email;pay\r\na@x;10,50\r\nb@x;2,00\r\n"), None, &rows, "");
    refuses(file("csv", "email;pay, net\na@x;10,50\nb@x;2,00\n"), None, "ambiguous");
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn csv_spectrum_equals_its_json_twins() {
    let Some(folder) = outside_vectors("csv-spectrum") else { return };
    let cases: Vec<_> =
        folder.join("csvs").read_dir().unwrap().map(|e| e.unwrap().path()).collect();
    assert!(cases.len() >= 11);
    for case in cases {
        let twin = folder.join("json").join(case.file_name().unwrap()).with_extension("json");
        let rows: Vec<Map<_, _>> = serde_json::from_slice(&std::fs::read(twin).unwrap()).unwrap();
        let key = rows[0].keys().next().unwrap();
        let (records, remarks) = read(&case, Some(key)).unwrap();
        assert_eq!((records.len(), &*remarks), (rows.len(), ""), "{case:?}");
        for (record, row) in records.iter().zip(rows) {
            assert_eq!(record.key, *row.values().next().unwrap(), "{case:?}");
            assert_eq!(record.value, Value::from(row).to_string(), "{case:?}");
        }
    }
}

/// The file has no JSON twin, but it quotes only where it must, so its records give its lines back.
#[test]
fn country_codes_give_their_file_back() {
    let Some(path) = outside_vectors("country-codes.csv") else { return };
    let text = std::fs::read_to_string(&path).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let (records, remarks) = read(&path, Some("ISO3166-1-Alpha-3")).unwrap();
    assert_eq!((records.len(), &*remarks), (249, ""));
    let written = |cell: &str| match cell.contains([',', '"']) {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell.to_owned(),
    };
    for (index, record) in records.iter().enumerate() {
        let row: Map<_, _> = serde_json::from_str(&record.value).unwrap();
        let cells: Vec<_> = row.values().map(|cell| written(cell.as_str().unwrap())).collect();
        assert_eq!(row.keys().cloned().collect::<Vec<_>>().join(","), lines[0]);
        assert_eq!(cells.join(","), lines[index + 1]);
        assert_eq!(record.key, row["ISO3166-1-Alpha-3"]);
        assert_eq!(record.line, index as u64 + 2);
    }
}

#[test]
fn files_as_people_save_them() {
    let clean = "id,note\nZoë,\"a, b\"\nBob,€\n";
    let expected =
        [("Zoë", r#"{"id":"Zoë","note":"a, b"}"#), ("Bob", r#"{"id":"Bob","note":"€"}"#)];
    let json = format!("{}\r\n\r\n\u{feff}{}", expected[0].1, expected[1].1);
    for (bytes, remark) in [
        (clean.into(), ""),
        (format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(), ""),
        (clean.replace('\n', "\r").trim_end().into(), ""),
        (clean.replace('\n', "\r\r\n").into(), ""),
        (utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes), ""),
        (utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes), ""),
        ("id\tnote\nZoë\ta, b\nBob\t€\n".into(), ""),
        ("sep=:\r\nid:note\r\nZoë:a, b\r\nBob:€\r\n".into(), ""),
        ("\n;;;\n;id;note;\n \n;Zoë;a, b;\n;;;\n;Bob;€;\n\n".into(), ""),
        ("id,note\nZoë,\"a, b\",\nBob,€,\n".into(), ""),
        (format!("Our list,\n,\n{clean}").into(), "the header is in line 3"),
        (format!("# saved on Monday, May 4, by Ann\n{clean}").into(), "saved on Monday"),
        (format!("```csv\n{clean}```\n").into(), "the header is in line 2"),
        (json.into(), ""),
    ] {
        for extension in ["csv", "tsv", "txt"] {
            gives(file(extension, &bytes), None, &expected, remark);
            gives(file(extension, &bytes), Some(" ID"), &expected, remark);
        }
    }
    let titled = format!("Saved:,Monday\n\n{clean}");
    gives(file("csv", titled), Some("id"), &expected, "the header is in line 3");
}

#[test]
fn cells_are_exact() {
    let text = "k,v\r\n a ,\" x\r\ny\rz \"\r\n#b,5\" disk\r\ne\u{301},007\r\nshort,\r\n";
    let expected = [
        (" a ", r#"{"k":" a ","v":" x\r\ny\rz "}"#),
        ("#b", r##"{"k":"#b","v":"5\" disk"}"##),
        ("e\u{301}", "{\"k\":\"e\u{301}\",\"v\":\"007\"}"),
        ("short", r#"{"k":"short","v":""}"#),
    ];
    gives(file("csv", text), None, &expected, "line 2 has spaces");
    let (records, _) = read(file("csv", text).path(), None).unwrap();
    assert_eq!(records.iter().map(|record| record.line).collect::<Vec<_>>(), [2, 5, 6, 7]);
    let other_separators = [("1", r#"{"k":"1","v":"a;b\nc;d\ne;f"}"#)];
    gives(file("csv", "k,v\n1,\"a;b\nc;d\ne;f\"\n"), None, &other_separators, "");
    gives(file("tsv", "k\tv,w\n1\t2,3\n"), None, &[("1", r#"{"k":"1","v,w":"2,3"}"#)], "");
    gives(file("csv", ",v\n0,a\n"), None, &[("a", r#"{"":"0","v":"a"}"#)], "");
    let saved_twice = [("a", r#"{"":"0","Unnamed: 0":"0","v":"a"}"#)];
    gives(file("csv", ",Unnamed: 0,v\n0,0,a\n"), None, &saved_twice, "");
    gives(file("csv", ",v\nx,a\n"), None, &[("x", r#"{"":"x","v":"a"}"#)], "");
    gives(file("csv", ",v\n7,a\n"), Some(""), &[("7", r#"{"":"7","v":"a"}"#)], "");
    gives(file("csv", "k,v\n"), None, &[], "");
}

#[test]
fn one_column() {
    let expected = [("a;b", r#"{"k":"a;b"}"#), ("k", r#"{"k":"k"}"#), ("c,d", r#"{"k":"c,d"}"#)];
    gives(file("csv", "k\na;b\nk\n\"c,d\"\n"), None, &expected, "");
    gives(file("tsv", "k\na;b\nk\nc,d\n"), Some("k"), &expected, "");
    let titled = "Our list\n\nk\na;b\nk\n\"c,d\"\n";
    gives(file("csv", titled), Some("k"), &expected, "the header is in line 3");
    refuses(file("csv", titled), None, "line 1: \"Our list\" could be a heading, a title");
    refuses(file("csv", "name\nSmith, John\nAnn\nBob\n"), None, "line 2: there are 2 cells");
}

#[test]
fn the_key_column() {
    let text = "id,Name,name ,2024\n1,a,b,c\n";
    for (column, key) in [("ID ", "1"), ("Name", "a"), ("name ", "b"), ("2024", "c")] {
        assert_eq!(read(file("csv", text).path(), Some(column)).unwrap().0[0].key, key);
    }
    refuses(file("csv", text), Some("NAME"), r#"could be "Name" or "name ""#);
    // A cell of the data does not turn its row into the header.
    refuses(file("csv", text), Some("a"), r#"the columns are "id", "Name", "name ", "2024""#);
    refuses(file("jsonl", r#"{"a":1,"b":2}"#), Some("c"), r#"the columns are "a", "b""#);
}

#[test]
fn nothing_is_misread_in_silence() {
    for (text, cause) in [
        ("k,v\na,\"b\nc,d\n", "line 2: a quotation mark is never closed"),
        ("k,v\na,\"b\"\"", "line 2: a quotation mark is never closed"),
        ("k,v\na,b\n\"", "line 3: a quotation mark is never closed"),
        ("k,v\na,\"b\nc,\"d\"\n", "line 2: a quoted cell goes on"),
        ("k,v\ra,b\rc,\"say \\\"hi\\\"\"\r", "line 3: a quoted cell goes on"),
        ("k,v\na,\"b\" \n", "line 2: a quoted cell goes on"),
        ("k,v,w\na, \"b,c\"\n", "line 2: a space stands before"),
        ("\"k,v\na,b\n", "line 1: a quotation mark is never closed"),
        ("k,v\na,b\n\nc,d,e\n", "line 4: there are 3 cells"),
        ("k,v,w\na,b,\nc,Smith, John,\n", "line 3: there are 4 cells"),
        ("k,,w\na,b,c\n", "line 2: column 2 has data but no heading"),
        ("k,v,k\na,b,c\n", "line 1: two columns are named \"k\""),
        ("k,v\na,b\n ,c\n", "line 3: the key is empty"),
        ("k,v;w\na,b;c\n", "could separate"),
        ("10.0.0.1\n10.0.0.2\n", "line 1: \"10.0.0.1\" could be a heading"),
        ("evil.com\nbad.org\n", "--no-header"),
        ("ann@example.org,Ann\nbob@example.org,Bob\n", "--no-header"),
        ("ann,555-0100\nbob,555-0101\n", "--no-header"),
        ("ann,spam\nbob,spam\n", "--no-header"),
        ("host-1,10.0.0.1\nhost-2,10.0.0.2\n", "--no-header"),
        ("reason,email\nspam,a@x.org\n", "or in \"email\"; say which with --key-column"),
        ("user_1\nuser_2\n", "--no-header"),
        ("localhost\n10.0.0.1\n10.0.0.2\n", "--no-header"),
        (",v\n7,a\n9,b\n", "could be keys or row numbers"),
        ("k,v\na,b\n# c,d\n", "line 3: this could be a comment"),
        ("k,v\na,b\nk,v\n", "line 3: this repeats the header"),
        ("k,v\na,b\nc\n", "line 3: this row has too few cells"),
        ("k\na\n\"\"\n", "line 3: the key is empty"),
        ("k,v\na,b\nc,\0\n", "line 3: this is not text"),
        ("\u{feff}\n \n", "is empty"),
        (",,\n,,\n", "is empty"),
    ] {
        refuses(file("csv", text), None, cause);
    }
    refuses(file("csv", b"k,v\n\xc3\xab,\"b\n\xeb\"\n"), None, "line 3: this is not text in UTF-8");
    refuses(file("csv", utf16("k,v\na,b\n", u16::to_le_bytes)), None, "--encoding");
}

#[test]
fn options_settle_what_a_file_cannot() {
    let keys_of = |bytes: &[u8], dialect| {
        let (records, _) = read_as(file("csv", bytes).path(), &dialect, None)?;
        Ok::<_, veilram_error::Error>(
            records.into_iter().map(|record| record.key).collect::<Vec<_>>(),
        )
    };
    let named = |name: &str| Dialect {
        encoding: Encoding::for_label(name.as_bytes()),
        ..Dialect::default()
    };
    assert_eq!(keys_of(b"name\n\xc8\xe2\xe0\xed\n", named("windows-1251")).unwrap(), ["Иван"]);
    assert_eq!(
        keys_of(&utf16("name\nŁódź\n", u16::to_be_bytes), named("utf-16be")).unwrap(),
        ["Łódź"]
    );
    assert!(
        keys_of(b"name\na\n\x82\n", named("shift_jis")).unwrap_err().to_string().contains("line 3")
    );
    let headless = Dialect { has_no_header: true, ..Dialect::default() };
    assert_eq!(keys_of(b"evil.com\nbad.org\n", headless).unwrap(), ["evil.com", "bad.org"]);
    let odd = b"k,v\na,1\n# b,2\n\xef\xbb\xbfk,v\nc\n";
    assert_eq!(
        keys_of(odd, Dialect { skip: OddRow::ALL.into(), ..Dialect::default() }).unwrap(),
        ["a"]
    );
    let all = keys_of(odd, Dialect { keep: OddRow::ALL.into(), ..Dialect::default() });
    assert_eq!(all.unwrap(), ["a", "# b", "\u{feff}k", "c"]);
}

#[test]
fn json_lines() {
    let text = concat!(
        r#"{"id": 1.50, "s": "\u00e9\"\n", "big": 123456789012345678901234567890, "e": 1E400}"#,
        "\n\n",
        r#"{"z": null, "id": "b", "o": {"x": [1.0, true]}}"#
    );
    let expected = [
        ("1.50", r#"{"id":"1.50","s":"é\"\n","big":"123456789012345678901234567890","e":"1E400"}"#),
        ("b", r#"{"z":"null","id":"b","o":"{\"x\": [1.0, true]}"}"#),
    ];
    gives(file("jsonl", text), None, &expected, "");
    for (second, cause) in [
        (r#"{"j":1}"#, "line 2: the key, \"k\", is missing"),
        (r#"{"k":null}"#, "line 2: the key, \"k\", is missing or null"),
        (r#"{"k":""}"#, "line 2: the key is empty"),
        (r#"{"k":1,"\u006b":2}"#, "line 2: two columns are named"),
        (r#"{"k":1}{"k":2}"#, "line 2: bad JSON"),
        (r#"{"k":"\ud800"}"#, "line 2: \"k\" has half a surrogate"),
        (&format!(r#"{{"k":{}"#, "[".repeat(1 << 20)), "line 2: bad JSON"),
        ("7", "line 2: this is not a JSON object"),
    ] {
        refuses(file("jsonl", format!("{{\"k\":0}}\n{second}\n")), None, cause);
    }
    refuses(file("txt", "[\n{\"k\":1}, 7\n]"), None, "line 2: this is not a JSON object");
    refuses(file("jsonl", "{}"), None, "line 1: the object is empty");
}

#[test]
fn rows_have_limits() {
    let row = |bytes: usize| file("csv", format!("k,v\na,{}\r\nb,c\n", "x".repeat(bytes - 2)));
    let (records, _) = read(row(ROW_LIMIT).path(), None).unwrap();
    assert_eq!((records[0].value.len(), records[1].line), (ROW_LIMIT + 14, 3));
    refuses(row(ROW_LIMIT + 1), None, "line 2: a row has more than 8 MiB");
    refuses(file("csv", format!("k,v\na,\"{}", "\n".repeat(ROW_LIMIT))), None, "line 2: a row has");
    refuses(file("csv", format!("k,v\na{}", ",".repeat(COLUMN_LIMIT))), None, "65536 cells");
    refuses(file("jsonl", "x".repeat(ROW_LIMIT + 1)), None, "line 1: a row has more than 8 MiB");
}

#[test]
fn a_long_file_is_streamed() {
    let note = |index: u64| format!("é\r\n\"{}", "😀".repeat(index as usize % 7));
    let row = |index| format!("{index},\"{}\"\r\n", note(index).replace('"', "\"\""));
    let text = "k,v\r\n".to_owned() + &(0..50_000).map(row).collect::<String>();
    for bytes in [utf16(&format!("\u{feff}{text}"), u16::to_le_bytes), text.into_bytes()] {
        let file = file("csv", &bytes);
        let size = bytes.len() as u64;
        let mut records = Records::open(file.path(), &Dialect::default(), None).unwrap();
        for index in 0..50_000 {
            let key = index.to_string();
            let line = 2 + 2 * index;
            let value = json!({"k": key, "v": note(index)}).to_string();
            assert_eq!(records.next().unwrap().unwrap(), Record { line, key, value });
            assert!(records.progress().0 < size * index / 50_000 + (160 << 10));
        }
        assert!(records.next().is_none());
        assert_eq!(records.progress(), (size, Some(size)));
    }
}

#[test]
fn any_short_input_gives_records_or_a_message() {
    let parts: [&[u8]; 16] = [
        b"a",
        b"b",
        b",",
        b";",
        b"\t",
        b"\"",
        b"\n",
        b"\r",
        b" ",
        b"\xc3\xa9",
        b"\xef\xbb\xbf",
        b"\xff",
        b"\0",
        b"sep=",
        b"{\"a\":",
        b"}",
    ];
    let file = file("csv", "");
    let mut state = 1_u64;
    let mut accepted = 0;
    let mut draw = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 60) as usize
    };
    for round in 0..2_000 {
        let bytes: Vec<_> = (0..2 * draw()).flat_map(|_| parts[draw()]).copied().collect();
        let bytes = [[&b""[..], b"a\n"][round % 2], &bytes].concat();
        std::fs::write(file.path(), &bytes).unwrap();
        match read(file.path(), [None, Some("a")][round % 2]) {
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput, "{bytes:?}"),
            Ok((records, _)) => {
                for record in records {
                    let row: Map<_, _> = serde_json::from_str(&record.value).unwrap();
                    assert!(row.values().any(|cell| record.key == *cell), "{bytes:?}");
                    accepted += 1;
                }
            }
        }
    }
    assert!(accepted > 50, "{accepted}");
}

#[test]
fn keys_are_whole_lines() {
    let text = "Zoë\r\n\r\n \n a,\"b\" \r# c";
    let keys = |bytes: Vec<u8>| keys(file("txt", bytes).path(), &Dialect::default()).unwrap();
    for bytes in [text.into(), utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)] {
        assert_eq!(keys(bytes), ["Zoë", " a,\"b\" ", "# c"]);
    }
    assert!(keys(Vec::new()).is_empty());
}
