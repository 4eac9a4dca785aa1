//! Editing many dead letters, undoing that, importing them, and finding an event.

use serde_json::{Value, json};

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events, rows, upto};

pub fn held(input: &str) -> Rig {
    let rig = Rig::new();
    rig.feed("enqueue --source erp", input).exits(0);
    rig.run("hold --all").exits(0);
    rig
}

pub fn payloads(rig: &Rig) -> String {
    rig.run("dlq inspect --payload").exits(0).out
}

#[test]
fn an_edit_is_previewed_keeps_digits_and_is_undone_to_the_byte() {
    let input = "{\"n\": 1, \"big\": 9007199254740993, \"price\": 1.10}\n";
    let rig = held(input);
    let edit = r#"dlq edit --all --jq '.payload.currency = "EUR" | .labels.fixed = "yes"'"#;
    let before = rig.files("s/queues");
    let ran = rig.run(&format!("{edit} --dry-run --archive old")).exits(0);
    let shown = ran.says("would edit 1 dead letter").out;
    let changes: Vec<_> = shown
        .lines()
        .skip(1)
        .filter(|line| !line.starts_with(' '))
        .collect();
    let expected = [
        "+ label fixed=yes",
        "-   \"price\": 1.10",
        "+   \"price\": 1.10,",
        "+   \"currency\": \"EUR\"",
    ];
    assert_eq!(changes, expected);
    assert!(rig.files("s/queues") == before && !rig.path("old").exists());

    rig.run(&format!("{edit} --archive no/such/folder"))
        .exits(1);
    assert_eq!(payloads(&rig), input);
    for (archive, edited) in [("old", 1), ("again", 0)] {
        let ran = rig
            .run(&format!("{edit} --archive {archive} --json"))
            .exits(0);
        assert_eq!(ran.row(), json!({ "edited": edited }));
    }
    assert_eq!(
        rig.run("dlq inspect --payload --label fixed=yes").out,
        "{\"n\":1,\"big\":9007199254740993,\"price\":1.10,\"currency\":\"EUR\"}\n"
    );
    rig.sh("spool dlq edit - < old").exits(0);
    assert_eq!(payloads(&rig), input);
    assert_eq!(rig.letters()[0]["labels"], json!({"source": "erp"}));
}

#[test]
fn a_mistaken_program_changes_nothing_and_is_told_why() {
    let rig = held(&events(1..=2));
    let before = rig.letters();
    for (arguments, code, words) in [
        ("--all", 2, "say how to edit"),
        ("", 2, "say how to edit"),
        ("--jq .", 2, "say which"),
        ("--all --jq '.a ='", 2, "--jq"),
        ("--all --jq '.payload | .n = 0'", 65, "the whole record"),
        ("--all --jq '.n'", 2, ".payload.n"),
        ("--all --jq '.n = 0'", 2, ".payload.n"),
        ("--all --jq '.payload.n = 0 | .a = 0'", 2, ".a"),
        ("--all --jq '.payload = .pyload'", 2, ".pyload"),
        ("--all --jq '.[.format] = 0'", 65, "sets .json, and only"),
        ("--all --jq '.error.code = 0'", 65, "sets .error"),
        ("--all --jq '.id = \"0123456789ab\"'", 65, "sets .id"),
        ("--all --jq '., .'", 65, "is not edited"),
        ("--all --jq '.payload = .payload.m'", 65, "payload is null"),
        ("--all --jq '.labels.n = .payload.n'", 65, "tostring"),
        ("--all --jq '.payload.n += \"a\"'", 65, "is not edited"),
        (
            "--all --jq 'select(.payload.n > 2) | .payload = 0'",
            65,
            "--where",
        ),
    ] {
        let ran = rig.run(&format!("dlq edit {arguments}"));
        ran.exits(code).says(words);
        assert_eq!(rig.letters(), before, "{arguments}");
    }
}

#[test]
fn a_program_that_fails_on_one_letter_edits_the_others() {
    let rig = held("{\"n\":1}\n[]\n{\"n\":3}\n");
    let ran = rig.run("dlq edit --all --jq '.payload.n *= 10' --json --archive old");
    assert_eq!(ran.exits(65).row()["edited"], 2);
    assert_eq!(payloads(&rig), "[]\n{\"n\":10}\n{\"n\":30}\n");
    assert_eq!(rows(&rig.read("old")).len(), 2);
}

#[test]
fn a_new_label_leaves_the_payload_and_the_idempotency_key_alone() {
    let input = "{\"n\": 1, \"who\": \"Zo\\u00eb\\/\"}\n";
    let rig = held(input);
    let edit = |program: &str| rig.run(&format!("dlq edit --all --json --jq '{program}'"));
    assert_eq!(edit(".").exits(0).row()["edited"], 0);
    assert_eq!(edit(".labels.a = \"b\"").exits(0).row()["edited"], 1);
    assert_eq!(payloads(&rig), input);
    let id = rig.letters().remove(0)["id"].to_string();
    let endpoint = Endpoint::new(|_| 200);
    rig.configure(&endpoint.to());
    rig.sh("spool dlq replay --all; spool forward").exits(0);
    assert_eq!(endpoint.requests()[0].headers["idempotency-key"], id);
}

#[test]
fn invalid_input_is_not_replayed_after_a_new_label_or_an_undone_fix() {
    let rig = Rig::new();
    rig.run("enqueue -d \"{'n':1}\"").exits(65);
    let before = payloads(&rig);
    rig.write("fix", ".payload |= (gsub(\"'\"; \"\\\"\") | fromjson)");
    for script in [
        "spool dlq edit --all --jq '.labels.seen = \"yes\"'",
        "spool dlq edit --all --jq \"$(cat fix)\" --archive old; spool dlq edit - < old",
    ] {
        rig.sh(script).exits(0);
        assert_eq!(payloads(&rig), before);
        rig.run("dlq replay --all").exits(65).says("not valid JSON");
    }
    rig.sh("spool dlq edit --all --jq \"$(cat fix)\"; spool dlq replay --all")
        .exits(0);
    assert_eq!(rig.numbers("dump"), [1]);
}

#[test]
fn a_purge_of_every_kind_of_letter_is_undone_exactly() {
    let rig = Rig::new();
    let fill = r#"
        spool enqueue --source erp -d '{"price": 1.10}' -d null -d '"text"'
        echo line | spool enqueue --format lines
        printf 'two\nlines' | spool enqueue --format raw
        printf '\377' | spool enqueue --format raw -q other
        spool hold --all --all-queues
        spool dlq edit -q default --contains price --jq '.payload.n = 1'
        spool dlq replay -q default --all
        spool forward -q default --to 'exec:echo no >&2; exit 65' || :
        spool enqueue -d oops || :"#;
    rig.sh(fill).exits(0);
    let before = rig.run("dlq inspect").out;
    assert_eq!(before.lines().count(), 7);
    rig.run("dlq purge --all --all-queues --archive old")
        .exits(0);
    for imported in [7, 0] {
        let ran = rig.run("dlq import old old --json").exits(0);
        assert_eq!(ran.row(), json!({ "imported": imported }));
        assert_eq!(rig.run("dlq inspect").out, before);
    }
    assert_eq!(rig.lanes(), [0, 0, 6, 0]);
    rig.run("dlq replay -q default --all").exits(65);
    assert_eq!(rig.run("dlq import old --json").row()["imported"], 0);
    assert_eq!(rig.run("dlq import old --json -q all").row()["imported"], 7);
}

#[test]
fn records_are_imported_in_every_form_that_tools_leave_them_in() {
    let letters = held(&events(1..=3)).letters();
    let lines: String = letters
        .iter()
        .map(|letter| format!("{letter}\r\n\r\n"))
        .collect();
    let utf16 = format!("\u{feff}{lines}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [lines.into(), utf16, format!("{:#}", json!(letters)).into()] {
        let rig = Rig::new();
        rig.feed("dlq import -", input).exits(0);
        assert_eq!(rig.letters(), letters);
    }
}

#[test]
fn one_bad_record_stops_an_import_before_anything_is_stored() {
    let rig = held(&events(1..=2));
    let letters = rig.letters();
    rig.run("dlq purge --all").exits(0);
    rig.configure("max_event_size = 100");
    let with = |field: &str, value: Value| {
        let mut record = letters[1].clone();
        record[field] = value;
        record.to_string()
    };
    for (record, words) in [
        (letters[1].to_string()[..90].to_owned(), "EOF"),
        ("{\"n\":1}".to_owned(), "missing field `id`"),
        ("7 ".to_owned(), "not a JSON object"),
        (with("id", json!("0123456789ab")), "not a whole id"),
        (with("queue", json!("../up")), "name"),
        (with("format", json!("text")), "not a string"),
        (with("format", json!("xml")), "no format xml"),
        (with("enqueued_at", json!("2h")), "not a time"),
        (with("labels", json!({"a": 1})), "expected a string"),
        (with("payload", json!("x".repeat(100))), "max_event_size"),
        (with("origin", json!("x".repeat(5 << 20))), "4 MiB"),
    ] {
        rig.write("records", format!("{}\n{record}", letters[0]));
        let ran = rig.run("dlq import records").exits(2);
        ran.says("record 2 of records").says(words);
    }
    rig.write("records", letters[0].to_string());
    rig.run("dlq import records missing")
        .exits(1)
        .says("missing");
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn an_import_that_meets_max_size_says_so_and_can_be_run_again() {
    let rig = held(&events(1..=100));
    rig.run("dlq purge --all --archive old").exits(0);
    rig.configure("max_size = 3000");
    let ran = rig.run("dlq import old --json").exits(75).says("max_size");
    assert_eq!(ran.row()["imported"], rig.lanes()[2]);
    rig.configure("");
    rig.sh("for n in 1 2 3 4; do spool dlq import old & done; wait")
        .exits(0);
    assert_eq!(rig.numbers("dlq inspect"), upto(100));
}

#[test]
fn find_looks_in_every_lane_of_every_queue() {
    let rig = Rig::holding(3, "");
    let script = "spool hold --all --limit 2; spool dlq replay --all --limit 1; spool mode defer
                  spool enqueue -d '{\"n\":4}'; spool dlq inspect | spool dlq import -q other -";
    rig.sh(script).exits(0);
    let places = |selection: &str| -> Vec<String> {
        let found = rig.run(&format!("find {selection}")).exits(0).rows();
        let place = |it: &Value| format!("{} {} {}", it["payload"]["n"], it["queue"], it["lane"]);
        found.iter().map(|it| place(it).replace('"', "")).collect()
    };
    let copies = ["2 default dead", "2 other dead"];
    let waiting = ["4 default deferred", "3 default pending", "1 default retry"];
    assert_eq!(places("--all"), [&waiting[..], &copies].concat());
    let id = rig.letters()[0]["id"].as_str().unwrap().to_owned();
    for selection in [&id, &id[24..], "--where '.payload.n == 2'"] {
        assert_eq!(places(selection), copies);
    }
    rig.run("find 0123456789ab").exits(65).says("no event with");
    rig.run("find").exits(2).says("say which");
}

/// A record piped from one queue once purged the letter with its id in another.
#[test]
fn a_record_stands_for_the_letter_in_its_own_queue_and_an_id_for_all() {
    let rig = held(&events(1..=2));
    let copy = "spool dlq inspect | spool dlq import -q other -
                spool dlq edit -q other --all --jq '.payload.n *= 10'
                spool dlq edit --all-queues --all --jq '.payload.n += 100' --archive old";
    rig.sh(copy).exits(0);
    rig.sh("spool dlq edit - < old").exits(0);
    assert_eq!(rig.numbers("dlq inspect"), [1, 2, 10, 20]);

    let letters = rig.letters();
    let id = letters[0]["id"].as_str().unwrap();
    rig.run(&format!("dlq edit {id}"))
        .exits(2)
        .says("default, other");
    rig.feed("dlq purge -", letters[3].to_string()).exits(0);
    for verb in ["purge", "edit"] {
        let ran = rig.feed(&format!("dlq {verb} -"), letters[3].to_string());
        ran.exits(65).says(" in other");
    }
    assert_eq!(rig.numbers("dlq inspect"), [1, 2, 10]);
    for id in [id, &id[24..]] {
        assert_eq!(rig.numbers(&format!("dlq inspect {id}")), [1, 10]);
    }
    let foreign = json!({"id": letters[1]["id"], "queue": "elsewhere"});
    rig.feed("dlq purge -", foreign.to_string()).exits(0);
    assert_eq!(rig.numbers("dlq inspect"), [1, 10]);
}

/// An endpoint with six complaints, of which the commonest is that the currency is missing.
fn fussy_endpoint() -> Endpoint {
    Endpoint::new(|request| {
        let event = request.values().remove(0);
        let n = event["n"].as_u64().unwrap();
        let why = match n % 8 {
            1 => format!("customer C-{} not found", n * 37),
            2 => format!("total -{n}.50 is negative"),
            3 => format!("country 'X{n}' is not served"),
            4 => format!("column \"zip\" cannot hold '{n}-{n}'"),
            5 => format!("column \"city\" cannot hold '{n}-{n}'"),
            _ if event["currency"].is_string() => return Reply::from(200),
            _ => format!("order {n} has no currency"),
        };
        let answer = json!({"error": why, "request_id": format!("{:x}", n * 0x9e37_79b9)});
        Reply::With(400, String::new(), answer.to_string())
    })
}

#[test]
fn following_only_what_is_printed_one_of_six_causes_is_fixed_replayed_and_undone() {
    let endpoint = fussy_endpoint();
    let rig = Rig::holding(80, &endpoint.to());
    rig.run("forward").exits(65);
    // `--table` prints what a terminal is shown.
    let run = |command: &str| rig.sh(&format!("export COLUMNS=80; {command} --table"));
    let suggestion = |shown: &str, words: &str| {
        let mut commands = shown.lines().filter(|line| line.starts_with("  spool "));
        let command = commands.find(|line| line.contains(words));
        command
            .unwrap_or_else(|| panic!("{shown}"))
            .replace(" --table", "")
    };

    let status = run("spool status").exits(0).out;
    let summary = run(&suggestion(&status, "summary")).exits(0).out;
    assert_eq!(summary.matches("http:400").count(), 6, "{summary}");
    for words in [
        "has no currency",
        "not found",
        "negative",
        "served",
        "zip",
        "city",
    ] {
        assert!(summary.contains(words), "{summary}");
    }
    let letter = run(&suggestion(&summary, "inspect")).exits(0).out;
    assert!(letter.contains("has no"), "{letter}");

    let trial = suggestion(&summary, "edit").replace("KEY = \"NEW\"", "currency = \"EUR\"");
    let preview = run(&trial).exits(0).says("would edit 30 dead letters").out;
    assert!(preview.contains("+   \"currency\": \"EUR\""), "{preview}");
    let edited = run(&suggestion(&preview, "--archive")).exits(0).out;
    let (replay, undo) = (suggestion(&edited, "replay"), suggestion(&edited, "edit"));
    let (_, archive) = undo.split_once(" < ").unwrap();
    let fixed = || rig.run("find --contains EUR").rows().len();
    assert_eq!(fixed(), 30);

    // Once they are replayed, the undo says how to get them back first.
    run(&replay).exits(0);
    run(&undo).exits(65).says("`spool hold -q default -`");
    run(&format!("spool hold - < {archive}")).exits(0);
    run(&undo).exits(0);
    assert_eq!((fixed(), rig.lanes()), (0, [0, 0, 80, 0]));

    rig.sh("spool dlq edit --reason held --jq '.payload.currency = \"EUR\"'")
        .exits(0);
    run(&replay).exits(0);
    rig.run("forward").exits(0);
    assert_eq!((endpoint.taken().len(), rig.lanes()), (30, [0, 0, 50, 0]));
    run(&undo).exits(65).says("`spool dlq import -`");
    run(&format!("spool dlq import - < {archive}")).exits(0);
    assert_eq!((fixed(), rig.lanes()), (0, [0, 0, 80, 0]));
    assert_eq!(rig.run("dlq summary --by cause").rows().len(), 6);
}
