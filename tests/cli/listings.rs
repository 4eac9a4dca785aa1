//! `--select` and `--csv`.

use crate::support::{Ran, Rig};

const AWKWARD: &str = r#"
{"n":-5,"name":"Zoë, \"Z\"\nsecond line","ref":9007199254740993,"price":1.10}
{"n":2,"name":"=1+1","ref":"007","price":null}
{"n":3,"name":"a;=1+1","ref":123456789012345,"price":"-3.20"}"#;

fn held(payloads: &str) -> Rig {
    let rig = Rig::new();
    rig.feed("enqueue", payloads).exits(0);
    rig.run("hold --all").exits(0);
    rig
}

/// The header and the rows.
fn sheet(ran: &Ran) -> Vec<Vec<String>> {
    let text = ran.out.strip_prefix('\u{feff}').unwrap();
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn every_listing_selects_and_writes_csv() {
    let rig = held(r#"{"n":1}"#);
    rig.sh(r#"spool enqueue -d '{"n":1}'; spool mode defer; spool enqueue -d '{"n":1}'"#)
        .exits(0);
    for listing in ["dump", "dlq inspect", "defer inspect", "find --limit 1"] {
        let run = |options: &str| rig.run(&format!("{listing} {options}")).exits(0);
        assert_eq!(
            run("--select '{z: .payload.n, queue}'").out,
            "{\"z\":1,\"queue\":\"default\"}\n"
        );
        assert_eq!(
            run("--select '{z: .payload.n, queue}' --table").out,
            "z  queue\n1  default\n"
        );
        assert_eq!(sheet(&run("--csv --select .payload")), [["n"], ["1"]]);
        let whole = sheet(&run("--csv"));
        assert_eq!(whole[1][0], run("--ids").out.trim());
        assert_eq!(
            [whole[0].last().unwrap(), whole[1].last().unwrap()],
            ["payload", "{\"n\":1}"]
        );
    }
    assert_eq!(sheet(&rig.run("dump --csv --contains nothing")).len(), 1);
}

#[test]
fn select_prints_every_output_with_all_its_digits() {
    let rig = held(r#"{"a":[9007199254740993,1.10,null,"x"]} {"a":[]} {"a":7}"#);
    let ran = rig.run("dlq inspect --select '.payload.a[]'").exits(65);
    assert_eq!(
        ran.says("--select failed on 1 record").out,
        "9007199254740993\n1.10\nnull\n\"x\"\n"
    );
    rig.run("dlq inspect --select .total")
        .exits(0)
        .says(".payload.total");
    rig.run("dlq inspect --select 'def f: f; f'")
        .exits(1)
        .says("--select was stopped");
    for slip in [
        "--select '.a >'",
        "--csv --json",
        "--csv --count",
        "--select . --ids",
        "--csv --where '.a >'",
    ] {
        assert_eq!(rig.run(&format!("dlq inspect {slip}")).exits(2).out, "");
    }
}

#[test]
fn csv_keeps_text_as_text_and_numbers_as_numbers() {
    let ran = held(AWKWARD)
        .run("dlq inspect --csv --select .payload")
        .exits(0);
    let expected = "\u{feff}\"n\",\"name\",\"ref\",\"price\"\n\
                    -5,\"Zoë, \"\"Z\"\"\nsecond line\",\"'9007199254740993\",1.10\n\
                    2,\"'=1+1\",\"'007\",\"\"\n\
                    3,\"a;=1+1\",123456789012345,\"'-3.20\"\n";
    assert_eq!(ran.out, expected);
}

#[test]
fn the_columns_are_the_first_objects_keys_and_the_rest_has_one_more() {
    let rig = held(r#"null {"b":1,"=a":2} {"=a":3,"b":4} {"b":5,"c":6}"#);
    let ran = rig.run("dlq inspect --csv --select .payload").exits(0);
    let expected = [
        ["b", "'=a", "other"],
        ["", "", ""],
        ["1", "2", ""],
        ["4", "3", ""],
        ["5", "", r#"{"c":6}"#],
    ];
    assert_eq!(sheet(&ran.says("has the rest of 1 row")), expected);
    let ran = rig.run("dlq inspect --limit 1 --csv --select '[.queue, .tries]'");
    assert_eq!(sheet(&ran), [["1", "2"], ["default", "0"]]);
    let ran = rig.run("dlq inspect --limit 1 --csv --select .queue");
    assert_eq!(sheet(&ran), [["value"], ["default"]]);
}

#[test]
fn no_value_is_lost_whichever_shape_comes_first() {
    let mut values = [
        (r#""text""#, ["", "text"]),
        ("[1,2]", ["", "[1,2]"]),
        (r#"{"other":7}"#, ["7", ""]),
    ];
    for _ in 0..values.len() {
        values.rotate_left(1);
        let rig = held(&values.map(|(json, _)| json).join("\n"));
        let rows = sheet(&rig.run("dlq inspect --csv --select .payload").exits(0));
        assert_eq!(rows[0], ["other", "other_"]);
        assert_eq!(rows[1..], values.map(|(_, row)| row));
        let table = rig.run("dlq inspect --table --select .payload").out;
        assert!(table.contains("text") && table.contains("[1,2]"), "{table}");
    }
}

#[test]
fn rows_that_outgrow_memory_are_all_written_or_the_listing_fails() {
    let rig = held("1");
    let list = r#"spool dlq inspect --csv --select 'range(90) | {n: ., text: ("x" * 100000)}'"#;
    let rows = sheet(&rig.sh(list).exits(0));
    assert_eq!(
        (rows.len(), &*rows[90][0], rows[90][1].len()),
        (91, "89", 100_000)
    );
    let ran = rig.sh(&format!("TMPDIR=absent {list}"));
    assert_eq!(ran.exits(1).says("set TMPDIR").out, "");
}

#[test]
fn a_narrow_table_of_values_has_ids_that_can_be_pasted() {
    let foreign = "01a2cd73-523b-76ad-8feb-2566217ba9ae";
    let rig = held(&format!(r#""{foreign}""#));
    let select =
        "{a: .payload, b: .payload, c: .payload, d: .payload, e: .payload, f: .payload, id}";
    let table = rig.sh(&format!(
        "COLUMNS=80 spool dlq inspect --table --select '{select}'"
    ));
    let id = table.out.split_whitespace().last().unwrap();
    assert_eq!(id.len(), 12);
    assert_eq!(rig.run(&format!("find --count {id}")).exits(0).out, "1\n");
    let table = rig.run("dlq inspect --table --select .payload").out;
    assert!(table.contains(foreign), "{table}");
}

#[test]
fn a_summary_goes_to_a_spreadsheet() {
    let rig = held(AWKWARD);
    let causes = sheet(&rig.run("dlq summary --csv").exits(0));
    assert_eq!(
        causes[0][..5],
        ["queue", "cause", "pattern", "count", "reason"]
    );
    assert_eq!(causes[1][3..5], ["3", "held"]);
    let names = sheet(&rig.run("dlq summary --csv --by .payload.name").exits(0));
    assert_eq!((names.len(), &*names[1][1]), (4, "'=1+1"));
}

#[test]
fn a_table_of_values_obeys_no_escape_from_outside() {
    let rig = held(r#"{"\u001b[2J":"\u001b[2J"}"#);
    let table = rig
        .run("dlq inspect --table --select .payload")
        .exits(0)
        .out;
    assert_eq!(table, "\\u{1b}[2J\n\\u{1b}[2J\n");
}
