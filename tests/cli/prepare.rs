//! `prepare`: filtering, masking and splitting before the disk.

use serde_json::{Value, json};

use crate::support::{Rig, events, upto};

const CARD: &str = "4111111111111111";
const MASK: &str =
    r#"prepare = '.payload | select(.path != "/health-probe") | .note |= gsub("\\d{16}"; "****")'"#;

fn visits() -> String {
    format!("{{\"path\":\"/health-probe\"}}\n{{\"path\":\"/buy\",\"note\":\"card {CARD}\"}}\n")
}

fn has_secrets(rig: &Rig, folder: &str) -> bool {
    let mut files = rig.files(folder);
    files.retain(|(path, _)| !path.ends_with("spool.toml"));
    assert!(!files.is_empty());
    let mut texts = files
        .iter()
        .map(|(_, bytes)| String::from_utf8_lossy(bytes));
    texts.any(|text| text.contains(CARD) || text.contains("health-probe"))
}

/// Lines that give none to three events each, and how many those are. The events are numbered from 1.
fn orders(lines: u64) -> (String, u64) {
    let mut text = String::new();
    let mut count = 0;
    for line in 0..lines {
        let items = (count + 1..=count + line % 4).map(|n| json!({ "n": n }));
        text += &format!("{}\n", items.collect::<Value>());
        count += line % 4;
    }
    (text, count)
}

#[test]
fn what_is_dropped_or_masked_is_in_no_file() {
    for command in ["enqueue --json in", "tail --json in"] {
        let settings = format!("{MASK}\ntransaction_log = 'log'\ndedup_key = '.payload'");
        let rig = Rig::holding(0, &settings);
        rig.write("in", visits());
        let summary = rig.run(command).exits(0).row();
        assert_eq!([&summary["enqueued"], &summary["filtered"]], [1, 1]);
        let stored = rig.run("dump -q default --payload").row();
        assert_eq!(stored, json!({"path": "/buy", "note": "card ****"}));
        let totals = &rig.run("status -q default --json").row()["totals"];
        assert_eq!([&totals["accepted"], &totals["filtered"]], [1, 1]);
        assert!(!has_secrets(&rig, "s"), "{command}");
    }
}

#[test]
fn the_fallback_spool_gets_only_what_is_prepared() {
    let rig = Rig::holding(
        0,
        &format!("{MASK}\nmax_size = 1\nfallback_dir = '../other'"),
    );
    let ids = rig.feed("enqueue --print-ids", visits()).exits(65).out;
    let letter = rig.run("--dir other dlq inspect").row();
    assert_eq!(letter["id"], ids.trim());
    assert_eq!(letter["payload"]["note"], "card ****");
    assert!(!has_secrets(&rig, "other"));
}

#[test]
fn each_value_is_an_event_with_its_id_printed_and_a_string_is_text() {
    let rig = Rig::new();
    let command = "enqueue --print-ids --source erp --prepare .payload[]";
    let ids = rig.feed(command, r#"[1.10, "a\"b"] [] [{}]"#).exits(0).out;
    assert_eq!(ids, rig.run("dump --label source=erp --ids").out);
    assert_eq!(rig.run("dump --payload").out, "1.10\na\"b\n{}\n");
}

#[test]
fn a_failure_is_one_dead_letter_as_it_came_and_a_replay_is_not_prepared() {
    for code in [
        "1, error",
        ".payload.missing",
        "repeat(1)",
        r#""x" * 200"#,
        ".payload | select(.n > 5)",
    ] {
        let rig = Rig::holding(0, &format!("max_event_size = 100\nprepare = '{code}'"));
        rig.feed("enqueue", r#"{"n":"7"}"#)
            .exits(65)
            .says("prepare fails on 1");
        assert_eq!(rig.lanes(), [0, 0, 1, 0], "{code}");
        assert_eq!(
            rig.run("dlq inspect").row()["error"]["code"],
            "event:prepare"
        );
        rig.run("dlq replay --all").exits(0);
        rig.run("forward --to file:out").exits(0);
        assert_eq!(rig.read("out"), "{\"n\":\"7\"}\n");
    }
}

#[test]
fn bytes_that_no_pattern_could_match_are_a_dead_letter() {
    let rig = Rig::holding(0, "prepare = '.payload'");
    rig.feed("enqueue --format raw", *b"\xff\x00").exits(65);
    assert_eq!(rig.letters()[0]["format"], "base64");
    rig.feed("enqueue --format lines", *b"caf\xe9\n").exits(65);
    assert_eq!(rig.lanes(), [0, 0, 2, 0]);
}

#[test]
fn a_slip_is_refused_before_anything_is_read() {
    let rig = Rig::new();
    let refused = rig.feed("enqueue --prepare 'select(.path)'", "{}");
    refused.exits(2).says(".payload.path");
}

#[test]
fn a_full_queue_takes_all_of_an_input_or_none_and_the_rest_follows_once() {
    let (text, count) = orders(41);
    for more in ["", "compress = true", "dedup_key = '.payload.n'"] {
        for command in ["enqueue", "tail"] {
            let settings =
                format!("prepare = '.payload[]'\nmax_size = 1000\nto = 'file:../out'\n{more}");
            let rig = Rig::holding(0, &settings);
            rig.write("in", &text);
            let mut skip = String::new();
            let mut runs = 0;
            loop {
                let ran = rig.run(&format!("{command} --json in {skip}"));
                if let Some(lines) = ran.row().get("stored_lines") {
                    skip = format!("--skip-lines {lines}");
                }
                rig.run("forward").exits(0);
                runs += 1;
                if ran.code == Some(0) {
                    break;
                }
                assert!(runs < 50, "{}", ran.err);
            }
            let sent = crate::support::rows(&rig.read("out"));
            let sent: Vec<u64> = sent.iter().map(|row| row["n"].as_u64().unwrap()).collect();
            assert_eq!((sent, runs > 2), (upto(count), true), "{command} {more}");
            let totals = &rig.status()["totals"];
            assert_eq!([&totals["filtered"], &totals["duplicates"]], [11, 0]);
        }
    }
}

#[test]
fn a_closed_queue_moves_no_position_even_over_lines_that_are_filtered() {
    let rig = Rig::holding(0, "prepare = '.payload[]'");
    rig.write("in", "[]\n");
    rig.run("mode reject").exits(0);
    assert_ne!(rig.run("tail in").code, Some(0));
    rig.run("mode open").exits(0);
    for filtered in [1, 0] {
        assert_eq!(
            rig.run("tail --json in").exits(0).row()["filtered"],
            filtered
        );
    }
}

#[test]
fn a_copy_is_not_prepared_again() {
    let queues = "[queues.default]\ncopy_to = ['b']\n[queues.b]\nto = 'file:../out'";
    let rig = Rig::holding(0, &format!("prepare = '[.payload]'\n{queues}"));
    rig.feed("enqueue", "1").exits(0);
    for _ in 0..2 {
        rig.run("forward").exits(0);
    }
    assert_eq!(rig.read("out"), "[1]\n");
}

#[test]
fn a_target_is_told_that_its_prepare_does_not_apply_to_copies() {
    let queues = "[queues.default]\ncopy_to = ['b']\n[queues.b]\nto = 'file:../out'";
    let rig = Rig::holding(1, &format!("{queues}\nprepare = '.payload.n + 1'"));
    rig.feed("enqueue -q b", events(7..=7)).exits(0);
    for command in ["check", "forward"] {
        let words = "b: prepare does not apply to the copies from default";
        rig.run(command).exits(0).says(words);
    }
    assert_eq!(rig.read("out"), "8\n{\"n\":1}\n");
    assert_eq!(rig.run("forward --quiet").exits(0).err, "");
    rig.configure(&format!("prepare = '.payload.n'\n{queues}"));
    assert_eq!(rig.run("check").exits(0).err, "");
}

#[test]
fn a_key_of_the_delivery_keeps_all_its_items_and_drops_all_of_a_repeat() {
    let queues = "[queues.default]\ncopy_to = ['b']\n[queues.b]\nto = 'file:../out'";
    for (key, sent) in [
        (".labels.delivery", "1\n1\n2\n2\n3\n"),
        (".payload", "1\n2\n3\n"),
    ] {
        let settings = format!("prepare = '.payload[]'\ndedup_key = '{key}'\n{queues}");
        let rig = Rig::holding(0, &settings);
        for (delivery, items) in [("a", "[1,1,2]"), ("a", "[1,1,2]"), ("b", "[2,3]")] {
            rig.feed(&format!("enqueue --label delivery={delivery}"), items)
                .exits(0);
        }
        rig.run("forward").exits(0);
        assert_eq!(rig.read("out"), sent, "{key}");
    }
}

#[test]
fn events_keep_their_order_when_several_cores_share_the_work() {
    let rig = Rig::new();
    rig.configure(
        r#"[queues.default]
        prepare = '.payload | if .n % 500 == 0 then error else select(.n % 2 == 1) | {n}, {n: (.n + 1)} end'
        transform = '.payload | if .n % 701 == 0 then error else {n} end'
        to = "-""#,
    );
    let lines: String = (1..=3000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    rig.feed("enqueue", lines)
        .exits(65)
        .says("prepare fails on");
    let ran = rig.run("forward").exits(65);
    let sent = (1..=3000).filter(|n| n % 701 != 0);
    let expected: String = sent.map(|n| format!("{{\"n\":{n}}}\n")).collect();
    assert!(ran.out == expected);
    let dead = [500, 1000, 1500, 2000, 2500, 3000, 701, 1402, 2103, 2804];
    assert_eq!(rig.numbers("dlq inspect"), dead);
}
