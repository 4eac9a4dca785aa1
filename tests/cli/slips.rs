//! Slips in mending and storing events, each of which must lose nothing.

use serde_json::{Value, json};

use crate::mending::{held, payloads};
use crate::support::{Rig, events, rows};

const ID: &str = "1234567890123456789";
/// As jq 1.6 prints it.
const ROUNDED: &str = "1234567890123456800";

#[test]
fn a_program_must_give_one_record_for_a_letter() {
    let rig = held(r#"{"items":[]} {"items":[1]} {"items":[2,3]}"#);
    let ran = rig.run("dlq edit --all --jq '.payload = .payload.items[]' --json --archive old");
    let ran = ran.exits(65).says("gives no record");
    assert_eq!(ran.err.matches("is not edited").count(), 2);
    assert_eq!(ran.row()["edited"], 1);
    assert_eq!(payloads(&rig), "{\"items\":[]}\n{\"items\":[2,3]}\n1\n");
    assert_eq!(rows(&rig.read("old")).len(), 1);
}

#[test]
fn a_missing_field_does_not_become_null_unless_the_program_says_so() {
    let input = "{\"total\":5,\"note\":null}\n";
    let rig = held(input);
    let edit = |program: &str| rig.run(&format!("dlq edit --all --jq '{program}'"));
    for program in [
        ".payload.total = .payload.totl",
        ".payload |= {sum: .totl, note}",
        ".payload.sum = .payload.totl | del(.payload.total)",
    ] {
        edit(program).exits(65).says("`// null`");
        assert_eq!(payloads(&rig), input);
    }
    edit(".payload |= {total, remark: (.note // null)}").exits(0);
    edit(".payload |= tojson").exits(0);
    edit(".payload |= fromjson").exits(0);
    edit(".payload.tax = (.payload.tax // null)").exits(0);
    assert_eq!(
        payloads(&rig),
        "{\"total\":5,\"remark\":null,\"tax\":null}\n"
    );
}

#[test]
fn a_piped_record_with_a_field_that_no_record_has_stops_the_edit() {
    let rig = held(&events(1..=2));
    let before = rig.letters();
    let mut records = before.clone();
    records[0]["payload"]["n"] = 5.into();
    records[1]["n"] = 5.into();
    let ran = rig.feed("dlq edit -", Value::from(records).to_string());
    ran.exits(2).says("record 2").says(".payload.n");
    assert_eq!(rig.letters(), before);
}

#[test]
fn an_edit_takes_only_an_empty_archive_and_a_purge_adds_to_one() {
    let rig = held(&events(1..=2));
    rig.write("undo", "");
    rig.run("dlq edit --all --limit 1 --jq '.payload.n = 9' --archive undo")
        .exits(0);
    let (letters, archive) = (rig.letters(), rig.read("undo"));
    let id = &letters[0]["id"];
    for edit in [
        "--all --jq '.payload.n = 0'",
        "--all --jq . --dry-run",
        "- < undo",
        &id.to_string(),
    ] {
        let script = format!("EDITOR='sed -i s/2/3/' spool dlq edit {edit} --archive undo");
        rig.sh(&script).exits(2).says("undo is not empty");
        assert!(rig.letters() == letters && rig.read("undo") == archive);
    }
    for _ in 0..2 {
        rig.run("dlq purge --all --limit 1 --archive purged")
            .exits(0);
    }
    rig.run("dlq import purged").exits(0);
    assert_eq!(rig.letters(), letters);
}

#[test]
fn a_number_that_a_pipe_has_rounded_keeps_its_digits() {
    let rig = held(&format!(r#"{{"id":{ID},"n":1}} {{"id":{ID}}}"#));
    let records = rig.run("dlq inspect").out.replace(ID, ROUNDED);
    let ran = rig.feed("dlq edit - --json", records.replace("\"n\":1", "\"n\":2"));
    assert_eq!(
        ran.exits(0).says("keep their digits").row(),
        json!({"edited": 1})
    );
    assert_eq!(
        payloads(&rig),
        format!("{{\"id\":{ID}}}\n{{\"id\":{ID},\"n\":2}}\n")
    );

    rig.run(&format!("dlq edit --all --jq '.payload = {ROUNDED}'"))
        .exits(0);
    assert_eq!(payloads(&rig), format!("{ROUNDED}\n{ROUNDED}\n"));
}

#[test]
fn a_number_that_an_editor_has_rounded_keeps_its_digits() {
    let rig = held(&format!(r#"{{"id":{ID}}}"#));
    let id = rig.letters().remove(0)["id"].to_string();
    let edit = |script: &str| rig.sh(&format!("EDITOR='sed -i {script}' spool dlq edit {id}"));
    edit(&format!("-e s/{ID}/{ROUNDED}/ -e s/id/key/")).exits(0);
    assert_eq!(payloads(&rig), format!("{{\"key\":{ID}}}\n"));
    edit("s/3456789$/3456788/").exits(0);
    assert_eq!(payloads(&rig), "{\"key\":1234567890123456788}\n");
}

#[test]
fn emptying_the_file_calls_off_an_edit() {
    let rig = Rig::new();
    let id = rig.run("enqueue --format raw --print-ids -d text").out;
    rig.run("hold --all").exits(0);
    let before = rig.letters();
    let ran = rig.sh(&format!("EDITOR='sed -i d' spool dlq edit --json {id}"));
    assert_eq!(ran.exits(0).row()["edited"], 0);
    assert_eq!(rig.letters(), before);
}

#[test]
fn text_that_its_encoding_cannot_read_is_not_sent() {
    for (format, input) in [
        ("lines", &b"\x93\xfa\n\x93 x\n"[..]),
        ("json", b"\"\x93\xfa\"\n\"\x93 x\"\n"),
        ("csv", b"id,day\n1,\x93\xfa\n2,\x93 x\n"),
    ] {
        let rig = Rig::new();
        let ran = rig.feed(
            &format!("enqueue --format {format} --encoding shift_jis"),
            input,
        );
        ran.exits(65).says("is not Shift_JIS");
        assert_eq!(rig.lanes(), [1, 0, 1, 0]);
        assert!(rig.run("dump --payload").out.contains('日'));
    }
}

#[test]
fn the_editor_does_not_overwrite_an_edit_made_while_it_was_open() {
    let rig = held(&events(1..=1));
    let id = rig.letters().remove(0)["id"].to_string();
    rig.write(
        "editor",
        "spool dlq edit --all --jq '.payload.n = 2'; sed -i s/1/3/ \"$1\"",
    );
    let ran = rig.sh(&format!("EDITOR='sh editor' spool dlq edit {id}"));
    ran.exits(1)
        .says("another edit")
        .says("what you wrote is in");
    assert_eq!(rig.numbers("dlq inspect"), [2]);
}

#[test]
fn files_and_texts_are_stored_in_the_order_given() {
    let rig = Rig::new();
    rig.write("two", "2");
    rig.feed("enqueue -d 1 two --data=3 - -d5", "4").exits(0);
    assert_eq!(rig.run("dump --payload").out, "1\n2\n3\n4\n5\n");
}
