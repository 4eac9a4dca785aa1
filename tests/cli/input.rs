//! Files as people save them: tables, other encodings, multi-line events and archives.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::{Ran, Rig, events, gzip, upto};

fn payloads(rig: &Rig) -> Vec<Value> {
    let records = rig.run("dump").exits(0).rows();
    records.iter().map(|it| it["payload"].clone()).collect()
}

fn enqueue_csv(flags: &str, input: impl Into<Vec<u8>>) -> (Rig, Ran) {
    let rig = Rig::new();
    let ran = rig.feed(&format!("enqueue --format csv {flags}"), input);
    (rig, ran)
}

fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let comma = "id,name,note\n007,\"Zoë \"\"Z\"\"\",\"a\nb\"\n8,Bo,\n";
    let with = |delimiter: &str| comma.replace(',', delimiter);
    let rows_ending = |end: &str| {
        comma
            .replace('\n', end)
            .replace(&format!("a{end}b"), "a\nb")
    };
    let latin = encoding_rs::WINDOWS_1252.encode(comma).0.into_owned();
    let cases: Vec<(&str, Vec<u8>)> = vec![
        ("", comma.into()),
        ("", comma.trim_end().into()),
        ("", with(";").into()),
        ("", with("\t").into()),
        ("", with("|").into()),
        ("--delimiter :", with(":").into()),
        ("", format!("sep=:\r\n{}", with(":")).into()),
        ("", rows_ending("\r\n").into()),
        ("", rows_ending("\r").into()),
        ("", rows_ending("\r\r\n").into()),
        ("", rows_ending(",\n").into()),
        ("", comma.replace("note", "note,").into()),
        ("", rows_ending(",\n").replace("note,", "note").into()),
        ("", format!("March orders\n{comma}").into()),
        ("", format!("Orders; March,,\n,,\nERP,,\n{comma}").into()),
        (
            "",
            format!("# made, today\n# by, the, ERP, here\n{comma}").into(),
        ),
        ("", format!("Orders, March\n{}", with(";")).into()),
        (
            "--column-names id,name,note",
            comma.replace("id,name,note\n", "").into(),
        ),
        (
            "--column-names id,name,note --header-line 1",
            comma.replace("id,name", "a,a").into(),
        ),
        ("", format!("\n,,\n{}", rows_ending("\n,,\n\n")).into()),
        ("", comma.replace("id,name,", " id , name,").into()),
        ("", comma.replace("8,", "\u{feff}id,name,note\n8,").into()),
        ("", format!("\u{feff}{comma}").into()),
        ("", utf16le(&format!("\u{feff}{}", with("\t")))),
        ("", gzip(comma)),
        ("--encoding utf-16le", utf16le(comma)),
        ("--encoding latin1", latin),
        ("--encoding latin1", format!("\u{feff}{comma}").into()),
        (
            "--header-line 3",
            format!("Orders, \"March\n\n{comma}").into(),
        ),
    ];
    let expected = "{\"id\":\"007\",\"name\":\"Zoë \\\"Z\\\"\",\"note\":\"a\\nb\"}\n\
                    {\"id\":\"8\",\"name\":\"Bo\",\"note\":\"\"}\n";
    for (flags, saved) in cases {
        let shown = saved.escape_ascii().to_string();
        let (rig, ran) = enqueue_csv(flags, saved);
        assert_eq!((ran.code, ran.err.as_str()), (Some(0), ""), "{shown}");
        assert_eq!(rig.run("dump --payload").out, expected, "{shown}");
    }
}

#[test]
fn unusual_tables_are_read_as_they_were_meant() {
    for (flags, table, row) in [
        (
            "",
            "id;Price, net\n1;2\n",
            json!({"id": "1", "Price, net": "2"}),
        ),
        (
            "",
            "id;price\n1;2,50\n",
            json!({"id": "1", "price": "2,50"}),
        ),
        ("", "\"a,b\";c\n1;2\n", json!({"a,b": "1", "c": "2"})),
        (
            "",
            ",size\n0,5\" nail\n",
            json!({"": "0", "size": "5\" nail"}),
        ),
        (
            "",
            "mail\na@example.com\n",
            json!({"mail": "a@example.com"}),
        ),
        ("", "BZ,PK\n1,2\n", json!({"BZ": "1", "PK": "2"})),
        (
            "--header-line 1 --delimiter tab",
            "price\n2,50\n",
            json!({"price": "2,50"}),
        ),
    ] {
        let (rig, ran) = enqueue_csv(flags, table);
        ran.exits(0);
        assert_eq!(payloads(&rig), [row]);
    }
}

#[test]
fn spaces_after_the_delimiters_are_dropped_only_if_the_header_has_them_too() {
    let (rig, ran) = enqueue_csv(
        "",
        "\"id\", \"name\",  size\n1, \"Smith, \"\"A\"\"\",  5\" nail\n \n",
    );
    ran.exits(0);
    rig.feed("enqueue --format csv", "id,name\n2, Bo\n")
        .exits(0);
    let typed = json!({"id": "1", "name": "Smith, \"A\"", "size": "5\" nail"});
    assert_eq!(payloads(&rig), [typed, json!({"id": "2", "name": " Bo"})]);
}

#[test]
fn a_doubtful_table_is_refused_with_its_cause_and_nothing_is_stored() {
    let table = "id,name,note\n1,a,b\n2,c,d\n";
    let titled = |title: &str| format!("{title}\n{table}").into_bytes();
    let wide: Vec<_> = (0..17_000).map(|n| format!("c{n}")).collect();
    for (input, words) in [
        (titled("Orders, March"), "--header-line 2 if that"),
        (titled("Orders,March,ERP"), "--header-line 2 if that"),
        (
            titled("Orders\nMade: 1 March, by ERP\n"),
            "--header-line 4 if that",
        ),
        (
            titled("Account,123\nHolder,Ann\n"),
            "--header-line 4 if that",
        ),
        (b"name\nSmith, Ann\nLee, Bo\n".into(), "single column"),
        (b"ann,30\nbo,4.5\n".into(), "--column-names"),
        (b"A-1,ann\nA-2,bo\n".into(), "--column-names"),
        (
            b"2026-01-31 10:00 UTC,a\n2026-01-31 11:00 UTC,b\n".into(),
            "--column-names",
        ),
        (b"id|name, first\n1|Lee, Bo\n".into(), "a comma or a bar"),
        (b"1,Ann\n2,Bo\n".into(), "looks like a row"),
        (b"2026-01-31T10:00:00Z;a\n".into(), "looks like a row"),
        (b"id,name,id\n1,2,3\n".into(), "\"id\" is repeated"),
        (b"id;Price, net\n1;2,50\n".into(), "--delimiter"),
        (b"id,\"name\n1,2\n".into(), "quote"),
        (b"id,caf\xe9\n1,2\n".into(), "--encoding"),
        (b"id,sum\n1,\xa35\n2,\xa36\n".into(), "--encoding"),
        (utf16le(table), "--encoding"),
        (b"PK\x03\x04\x14\0".into(), "save the sheet as CSV"),
        (wide.join(",").into(), "16384 columns"),
    ] {
        let (rig, ran) = enqueue_csv("", input);
        ran.exits(1)
            .says(words)
            .says("none of the input was stored");
        assert_eq!(rig.status()["totals"]["accepted"], 0);
    }
    enqueue_csv("--header-line 9", table)
        .1
        .exits(1)
        .says("line 9");
}

#[test]
fn a_name_says_which_files_are_tables() {
    for command in ["enqueue", "tail"] {
        let rig = Rig::new();
        rig.write("a.CSV", "Orders\nn,m\n1,x\n");
        rig.write("b.tsv.1.gz", gzip("n\tm\n2\tx\n"));
        rig.write("c.csv.jsonl", "{\"n\":\"3\"}\n");
        rig.run(&format!("{command} a.CSV b.tsv.1.gz c.csv.jsonl"))
            .exits(0);
        let mut numbers: Vec<_> = payloads(&rig).iter().map(|it| it["n"].clone()).collect();
        numbers.sort_by_key(Value::to_string);
        assert_eq!(numbers, ["1", "2", "3"]);
    }
}

#[test]
fn a_file_of_plain_text_is_refused_so_that_a_second_try_stores_it() {
    for command in ["enqueue", "tail"] {
        for line in ["INFO started", "[2026-01-31] started", "1709632800 21.5 40"] {
            let rig = Rig::new();
            rig.write("app.log", format!("{line}\n"));
            rig.run(&format!("{command} app.log"))
                .exits(1)
                .says("--format lines");
            assert_eq!(rig.lanes(), [0; 4]);
            rig.run(&format!("{command} app.log --format lines"))
                .exits(0);
            assert_eq!(payloads(&rig), [line]);
        }
        let rig = Rig::new();
        rig.write("app.log", format!("starting\n{}", events(1..=2)));
        rig.run(&format!("{command} app.log")).exits(65);
        assert_eq!(rig.numbers("dump"), [1, 2]);
    }
}

#[test]
fn a_header_in_another_order_holds_after_a_resume_and_stops_tail() {
    let rig = Rig::new();
    rig.write("a.csv", "n,m\n1,2\nm,n\n4,3\n6,5\n");
    rig.run("enqueue a.csv --skip-lines 4").exits(0);
    assert_eq!(payloads(&rig), [json!({"n": "5", "m": "6"})]);
    rig.run("enqueue -q all a.csv").exits(0);
    let rows = rig.run("dump -q all --payload").rows();
    assert_eq!(rows[1], json!({"n": "3", "m": "4"}));
    for _ in 0..2 {
        rig.run("tail -q t a.csv").exits(1).says("--header-line 3");
        assert_eq!(
            rig.run("dump -q t --payload").out,
            "{\"n\":\"1\",\"m\":\"2\"}\n"
        );
    }
}

#[test]
fn nothing_of_a_damaged_archive_in_a_file_is_stored() {
    let mut damaged = gzip(events(1..=20_000));
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    for command in ["enqueue", "tail"] {
        let rig = Rig::new();
        rig.write("a.gz", &damaged);
        rig.run(&format!("{command} a.gz")).exits(1).says("damaged");
        assert_eq!(rig.lanes(), [0; 4]);
    }
}

#[test]
fn a_bad_row_dies_alone() {
    let table: &[u8] =
        b"n,note\n1,a\n2\n3,\"open\n4,d\n5,\"e\nE\"\n6,\"f\" g\n7,\xe9\n8,h,i\n9,\"open\n10,j\n";
    let (rig, ran) = enqueue_csv("", table);
    ran.exits(65)
        .says("line 3 is not a valid row")
        .says("line 11 is")
        .says("--encoding");
    let stored: Vec<_> = payloads(&rig).iter().map(|it| it["note"].clone()).collect();
    assert_eq!(stored, ["a", "d", "e\nE", "j"]);
    assert_eq!(
        rig.run("dlq inspect --reason invalid --payload").bytes,
        b"2\n3,\"open\n6,\"f\" g\n7,\xe9\n8,h,i\n9,\"open\n"
    );
}

#[test]
fn a_run_that_was_cut_short_resumes_in_tables_and_in_multiline_events() {
    let rows: String = (1..=60).map(|n| format!("{n},\"a\nb\"\n")).collect();
    let bare_returns = rows.replace("\"\n", "\"\r");
    for (flags, input) in [
        ("--format csv", format!("n,note\n{rows}")),
        ("--format csv", format!("n,note\r{bare_returns}")),
        ("--format lines --multiline '^\\d'", rows.clone()),
    ] {
        let (whole, rig) = (Rig::new(), Rig::holding(0, "max_size = '2kB'"));
        whole
            .feed(&format!("enqueue {flags}"), input.clone())
            .exits(0);
        let (mut resume, mut sent, mut runs) = (String::new(), String::new(), 0);
        loop {
            let ran = rig.feed(&format!("enqueue --json {flags} {resume}"), input.clone());
            sent += &rig.run("forward --to -").exits(0).out;
            runs += 1;
            if ran.code == Some(0) {
                break;
            }
            let summary = ran.exits(75).row();
            let events = summary["stored_events"].as_u64().unwrap_or(0);
            resume = format!(
                "--skip-lines {} --skip-events {events}",
                summary["stored_lines"]
            );
        }
        assert!(runs > 1);
        assert_eq!(sent, whole.run("forward --to -").out);
    }
}

#[test]
fn a_large_table_keeps_every_row_across_reads() {
    let rows: String = (1..=20_000)
        .map(|n| format!("{n};\"x\r\n{n}\"\r\n"))
        .collect();
    let (rig, ran) = enqueue_csv("", format!("n;note\r\n{rows}"));
    ran.exits(0);
    let row = |n| format!("{{\"n\":\"{n}\",\"note\":\"x\\r\\n{n}\"}}\n");
    assert!(rig.run("dump --payload").out == (1..=20_000).map(row).collect::<String>());
}

#[test]
fn text_in_an_unnamed_encoding_is_stored_as_it_is_with_one_warning() {
    let rig = Rig::new();
    let ran = rig.feed("enqueue --format lines", &b"ok\ncaf\xe9\nna\xefve\n"[..]);
    assert_eq!(
        ran.exits(0)
            .says("line 2")
            .err
            .matches("name its encoding")
            .count(),
        1
    );
    assert_eq!(rig.run("dump --payload").bytes, b"ok\ncaf\xe9\nna\xefve\n");
    rig.feed("enqueue", utf16le("{}\n"))
        .exits(65)
        .says("--encoding");
}

#[test]
fn columns_may_be_named_by_numbers() {
    for (flags, first) in [("", "city"), ("", "1st"), ("--header-line 1", "2024")] {
        let (rig, ran) = enqueue_csv(flags, format!("{first},2025\n1,2\n"));
        ran.exits(0);
        assert_eq!(payloads(&rig), [json!({first: "1", "2025": "2"})]);
    }
}

#[test]
fn input_in_another_format_or_with_bare_carriage_returns_gets_a_warning_that_says_so() {
    for (flags, input, code, advice) in [
        ("", "id,name\n1,Ann\n", 65, Some("--format csv")),
        ("", "{\"n\":oops}\nid\n", 65, None),
        ("--format lines", "a\rb\rc\r", 0, Some("carriage returns")),
        ("", "{}\r{\r{}\r", 65, Some("carriage returns")),
        ("--format lines", "a\r\n1%\r2%\r\n", 0, None),
    ] {
        let ran = Rig::new()
            .feed(&format!("enqueue {flags}"), input)
            .exits(code);
        for words in ["--format csv", "carriage returns"] {
            let count = ran.err.matches(words).count();
            assert_eq!(count, usize::from(advice == Some(words)), "{input:?}");
        }
    }
}

#[test]
fn what_other_languages_allow_is_named() {
    for (input, cause) in [
        ("{\"a\": NaN}", "no NaN or Infinity"),
        ("{\"a\": [-Infinity]}", "no NaN or Infinity"),
        ("// orders\n{}", "no comments"),
        ("{\n  \"a\": 1 # one\n}", "no comments"),
        ("{'a': 1}", "double quotes"),
        ("{\"a\": None}", "true, false and null"),
        ("```json\n{}", "Markdown fence"),
        ("{\n  \"a\": 1,\n}", "no comma before"),
        ("{\"a\": [1, ]}", "no comma before"),
        ("{\"a\": }", "expected value\n"),
        ("{\"a\": \"\\#\"}", "invalid escape\n"),
    ] {
        Rig::new().feed("enqueue", input).exits(65).says(cause);
    }
}

#[test]
fn json_laid_out_with_bare_carriage_returns_is_stored_on_one_line() {
    let rig = Rig::new();
    rig.feed("enqueue", "{\r  \"n\": 1\r}\r{\"n\": 2}\r")
        .exits(0);
    assert_eq!(rig.run("dump --payload").out, "{\"n\":1}\n{\"n\": 2}\n");
}

#[test]
fn a_stack_trace_is_one_event() {
    let rig = Rig::new();
    let log = "\n  orphan\nERROR boom\r\n\tat a\r\n\r\n\tat b\r\n\r\nINFO next\nINFO last\n\tat c";
    rig.feed("enqueue --format lines --multiline ^[A-Z]", log)
        .exits(0);
    let expected = [
        "  orphan",
        "ERROR boom\n\tat a\n\n\tat b",
        "INFO next",
        "INFO last\n\tat c",
    ];
    assert_eq!(payloads(&rig), expected);
}

#[test]
fn an_open_pipe_holds_back_neither_a_short_event_nor_a_row_nor_a_last_stack_trace() {
    for (flags, sent, payload) in [
        ("", "12\n", json!(12)),
        ("--format lines", "BZ\n", json!("BZ")),
        ("--format csv", "a,b\n1,2\n", json!({"a": "1", "b": "2"})),
        ("--format lines --multiline ^E", "E\n at\n", json!("E\n at")),
    ] {
        let rig = Rig::new();
        let mut enqueue = rig.start(&format!("enqueue --print-ids {flags}"));
        enqueue
            .0
            .stdin
            .as_mut()
            .unwrap()
            .write_all(sent.as_bytes())
            .unwrap();
        let mut ids = BufReader::new(enqueue.0.stdout.as_mut().unwrap()).lines();
        ids.next().unwrap().unwrap();
        assert_eq!(payloads(&rig), [payload]);
    }
}

#[test]
fn archives_are_read_from_files_and_pipes_but_not_as_raw() {
    let rig = Rig::new();
    let zstd = |text: String| zstd::encode_all(text.as_bytes(), 1).unwrap();
    rig.write("a", [gzip(events(1..=2)), gzip(events(3..=4))].concat());
    rig.feed(
        "enqueue a -",
        [zstd(events(5..=6)), zstd(events(7..=8))].concat(),
    )
    .exits(0);
    assert_eq!(rig.numbers("dump"), upto(8));
    rig.feed("enqueue -q raw --format raw", gzip("x")).exits(0);
    assert_eq!(rig.run("dump -q raw --payload").bytes, gzip("x"));
    rig.feed("enqueue", &b"\xfd7zXZ\0\0\x04"[..])
        .exits(1)
        .says("xz");
}

#[test]
fn a_cut_archive_says_what_was_stored_and_stores_no_half_line() {
    let text = events(1..=60_000);
    for packed in [gzip(&text), zstd::encode_all(text.as_bytes(), 1).unwrap()] {
        let rig = Rig::new();
        let ran = rig
            .feed("enqueue --json", &packed[..packed.len() / 2])
            .exits(1);
        let stored = ran.row()["stored_lines"].as_u64().unwrap();
        ran.says("cut short")
            .says(&format!("--skip-lines {stored}"));
        assert!(stored > 0);
        rig.feed(&format!("enqueue --skip-lines {stored}"), packed)
            .exits(0);
        assert!(rig.run("dump --payload").out == text);
    }
    let mut damaged = gzip(events(1..=3));
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    Rig::new().feed("enqueue", damaged).exits(1).says("damaged");
}

#[test]
fn input_past_a_limit_is_refused() {
    let rig = Rig::holding(0, "max_event_size = '100kB'");
    let blank_line = " ".repeat(65_535) + "\n";
    let frame = zstd::encode_all(blank_line.repeat(128).as_bytes(), 1).unwrap();
    rig.feed("enqueue --format lines", frame.repeat(40))
        .exits(1)
        .says("1000 times its size");
    for (source, flags, words) in [
        (
            "echo a,b; echo 1,2; echo '3,\"'; yes",
            "--format csv",
            "never closed",
        ),
        ("yes | tr -d '\\n'", "--format csv", "max_event_size"),
        ("yes", "--format lines --multiline ^E", "--multiline"),
    ] {
        rig.sh(&format!("({source}) | spool enqueue {flags}"))
            .exits(1)
            .says(words);
    }
}

#[test]
fn options_that_do_not_fit_are_refused() {
    let rig = Rig::new();
    for (flags, words) in [
        ("--delimiter ;", "--format csv"),
        ("--header-line 2", "--format csv"),
        ("--column-names a", "--format csv"),
        ("--multiline x", "--format lines"),
        ("--format csv --split-arrays", "--format json"),
        ("--format raw --encoding latin1", "raw"),
        ("--format csv --delimiter ab", "one ASCII character"),
        ("--format lines --multiline (", "unclosed group"),
        ("--encoding klingon", "windows-1252"),
    ] {
        rig.run(&format!("enqueue -d 1 {flags}"))
            .exits(2)
            .says(words);
    }
    assert!(!rig.path("s").exists());
}
