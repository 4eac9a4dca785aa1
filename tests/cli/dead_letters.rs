//! Looking at, mending and clearing dead letters.

use serde_json::json;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events, rows, upto};

/// 1 to 6 died of 400, and 7 to 10 of 422.
fn ten_letters() -> (Rig, Endpoint) {
    let endpoint = Endpoint::new(|request| if request.numbers()[0] > 6 { 422 } else { 400 });
    let rig = Rig::holding(10, &endpoint.to());
    rig.run("forward").exits(65);
    (rig, endpoint)
}

#[test]
fn a_selection_picks_the_same_letters_in_every_command() {
    let (rig, _) = ten_letters();
    for (selection, expected) in [
        ("--code http:422", vec![7, 8, 9, 10]),
        ("--reason rejected --contains 1", vec![1, 10]),
        (
            "--code http:400 --where '.payload.n % 2 == 0' --limit 2",
            vec![2, 4],
        ),
        (
            "--since 2020-01-01 --until 2999-01-01T00:00:00+02:00",
            upto(10),
        ),
        ("--message 'said 4[2]2'", vec![7, 8, 9, 10]),
        ("--cause 00000000", vec![]),
        ("--older-than 1h", vec![]),
        ("--label source=erp", vec![]),
    ] {
        assert_eq!(
            rig.numbers(&format!("dlq inspect {selection}")),
            expected,
            "{selection}"
        );
        for (verb, done) in [("purge", "purged"), ("replay", "replayed")] {
            assert_eq!(
                rig.run(&format!("dlq {verb} {selection} --dry-run --json"))
                    .exits(0)
                    .row()[done],
                expected.len()
            );
        }
        let groups = rig.run(&format!("dlq summary {selection}")).exits(0).rows();
        assert_eq!(
            groups
                .iter()
                .map(|group| group["count"].as_u64().unwrap())
                .sum::<u64>(),
            expected.len() as u64
        );
    }
    assert_eq!(rig.lanes(), [0, 0, 10, 0]);
}

#[test]
fn nothing_is_purged_unless_it_is_selected() {
    let (rig, _) = ten_letters();
    for selection in [
        "",
        "--limit 3",
        "--contains ''",
        "--message ''",
        "--message '('",
        "--cause 'not found'",
        "--where ''",
        "''",
        "--where '.a >'",
    ] {
        rig.run(&format!("dlq purge {selection}")).exits(2);
    }
    rig.run("dlq purge -").exits(0);
    rig.run("dlq purge 0123456789ab")
        .exits(65)
        .says("no dead letter");
    rig.run("dlq purge --all --archive no/such/folder").exits(1);
    assert_eq!(rig.lanes(), [0, 0, 10, 0]);
}

#[test]
fn ids_are_taken_in_every_form_and_the_archive_has_the_records() {
    let (rig, _) = ten_letters();
    let letters = rig.letters();
    let id = |n: usize| letters[n]["id"].as_str().unwrap();
    let stdin = format!(
        "{}\n\"{}\"\n{:#}\n{}\r\n{}",
        id(0),
        id(1),
        letters[2],
        letters[3],
        &id(4)[24..]
    );
    assert_eq!(
        rig.feed("dlq purge - --json --archive kept", stdin)
            .exits(0)
            .row(),
        json!({"purged": 5})
    );
    assert_eq!(
        (rows(&rig.read("kept")), rig.letters()),
        (letters[..5].to_vec(), letters[5..].to_vec())
    );
}

#[test]
fn purging_by_age_needs_no_traffic_and_leaves_no_copy() {
    let rig = Rig::new();
    rig.sh(
        "spool enqueue -d '\"old-secret\"' -d '{\"n\":1}'; spool hold --contains old; sleep 0.05",
    )
    .exits(0);
    let between = jiff::Timestamp::now();
    rig.sh("sleep 0.05; spool hold --all; spool dlq replay --contains 1; spool hold --all")
        .exits(0);
    rig.run(&format!("dlq purge --until {between}")).exits(0);
    assert!(rig.numbers("dlq inspect") == [1] && !rig.stores("old-secret"));
    rig.sh("sleep 0.05; spool dlq purge --older-than 10ms")
        .exits(0);
    assert_eq!(rig.file_count("s/queues/default/dlq"), 0);
}

#[test]
fn a_listing_can_be_piped_into_a_purge_while_others_work() {
    let rig = Rig::holding(4000, "to = 'file:/dev/null'");
    rig.run("hold --all").exits(0);
    let _forwarder = rig.start("forward --follow");
    let busy = "for n in 1 2 3 4 5 6 7 8 9; do spool enqueue -d 0 -d oops || :; done &";
    rig.sh(&format!(
        "{busy} spool dlq inspect | grep '0}}}}$' | spool dlq purge -; wait"
    ))
    .exits(0);
    assert_eq!(
        rig.numbers("dlq inspect --reason held"),
        (1..=4000).filter(|n| n % 10 != 0).collect::<Vec<_>>()
    );
    assert_eq!(
        rig.sh("(spool dlq inspect; echo $? >&2) | head -n 1")
            .exits(0)
            .err,
        "0\n"
    );
}

#[test]
fn a_second_failure_returns_with_the_same_id_and_a_longer_history() {
    let (rig, _) = ten_letters();
    let before = rig.letters().remove(9);
    rig.sh("spool dlq replay --contains 10; spool forward")
        .exits(65);
    let after = rig.letters().remove(9);
    assert_eq!(
        [
            &after["id"],
            &after["history"][0]["action"],
            &after["history"][1]["action"]
        ],
        [&before["id"], &"failed".into(), &"replayed".into()]
    );
}

#[test]
fn an_edit_from_a_pipe_counts_only_what_differs_and_changes_the_key() {
    let (rig, endpoint) = ten_letters();
    let changed = rig
        .run("dlq inspect")
        .out
        .replace("{\"n\":3}", "{\"n\":33,\"big\":18446744073709551616}");
    assert_eq!(
        rig.feed("dlq edit - --json --dry-run", changed.clone())
            .exits(0)
            .row()["edited"],
        1
    );
    assert_eq!(
        rig.feed("dlq edit - --json", changed).exits(0).row(),
        json!({"edited": 1})
    );
    let letter = rig.letters().remove(9);
    assert!(letter["history"][0]["by"].is_string() && letter["history"][0]["at"].is_string());
    endpoint.answer(|_| 200);
    rig.sh("spool dlq replay --contains 33; spool forward")
        .exits(0);
    let request = endpoint.requests().pop().unwrap();
    assert_eq!(request.body, b"{\"n\":33,\"big\":18446744073709551616}");
    assert_eq!(
        request.headers["idempotency-key"],
        format!("\"{}.1\"", letter["id"].as_str().unwrap())
    );
    rig.feed("dlq edit -", "{\"id\":\"0123456789ab\"}")
        .exits(2)
        .says("payload");
}

#[test]
fn a_piped_edit_stores_labels_and_reports_a_changed_queue() {
    let rig = Rig::new();
    rig.sh("spool enqueue --source erp -d '{\"n\":1}'; spool hold --all")
        .exits(0);
    let before = rig.letters().remove(0);
    rig.feed("dlq edit -", before.to_string()).exits(0);
    for (field, value, words) in [
        ("labels", json!({"fixed": true}), "must be a string"),
        ("labels", json!({"source": ""}), "and a value"),
        ("labels", json!({"a": "x".repeat(20_000)}), "16 KiB"),
        ("labels", json!(["erp"]), "must be an object"),
        ("queue", json!("other"), "keeps its queue"),
    ] {
        let mut record = before.clone();
        record[field] = value;
        let ran = rig.feed("dlq edit -", record.to_string());
        ran.exits(65).says(words);
        assert_eq!(rig.letters()[0], before);
    }
    let record = json!({"id": before["id"], "payload": {"n": 2}});
    rig.feed("dlq edit -", record.to_string()).exits(0);
    assert_eq!(rig.numbers("dlq inspect --label source=erp"), [2]);
    let record = json!({"id": before["id"], "labels": {}, "payload": {"n": 2}});
    rig.feed("dlq edit -", record.to_string()).exits(0);
    assert_eq!(rig.letters()[0]["labels"], json!({}));
}

#[test]
fn several_records_for_one_letter_must_agree() {
    let (rig, _) = ten_letters();
    let letters = rig.letters();
    let short_id = &letters[1]["id"].as_str().unwrap()[24..];
    let records = [
        json!({"id": letters[0]["id"], "payload": {"n": 11}}),
        json!({"id": short_id, "payload": {"n": 22}}),
        json!({"id": "0123456789ab", "payload": 0}),
        json!({"id": letters[0]["id"], "payload": {"n": 111}}),
        json!({"id": letters[1]["id"], "payload": {"n": 22}}),
    ];
    let ran = rig.feed("dlq edit -", json!(records).to_string());
    ran.exits(65)
        .says("0123456789ab is not edited")
        .says("several records");
    assert_eq!(rig.letters()[0], letters[0]);
    assert_eq!(rig.numbers("dlq inspect")[9], 22);
}

/// The lane was once read twice for every 8 MiB of records.
#[test]
fn a_large_piped_edit_reads_the_letters_once_in_any_order() {
    let rig = Rig::new();
    let padding = "x".repeat(20_000);
    let event = |n| format!("{{\"n\":{n},\"old\":\"{padding}\"}}\n");
    let input: String = (0..2400).map(event).collect();
    rig.feed("enqueue --format lines", input).exits(0);
    rig.run("hold --all").exits(0);
    let listing = rig.run("dlq inspect").out.replace("old", "new");
    let mut records: Vec<&str> = listing.lines().step_by(2).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut records);
    rig.write("records", records.join("\n"));
    let lane_bytes = rig.status()["bytes"].as_u64().unwrap();
    // A shell's count includes the children that it has waited for.
    let counts = rig.sh("spool dlq edit - < records; cat /proc/$$/io");
    let counts = counts.exits(0).out;
    let bytes_read: u64 = counts.split_whitespace().nth(1).unwrap().parse().unwrap();
    // The lane, and the records of half of it, from stdin and again from the temporary file.
    assert!(bytes_read > lane_bytes, "{counts}");
    assert!(bytes_read < lane_bytes * 5 / 2, "{counts}");
    assert_eq!(rig.run("dlq inspect --contains new --count").out, "1200\n");
    assert_eq!(rig.lanes(), [0, 0, 2400, 0]);
}

/// A lane's folder was once listed at every missing segment, and for every commit of a purge.
#[test]
#[ignore = "needs strace"]
fn scattered_changes_in_tiny_segments_list_a_folder_only_a_few_times() {
    let rig = Rig::holding(4000, "segment_size = 100\ndlq_segment_size = 100");
    let every = |nth: u64| format!("--where '.payload.n % {nth} == 0'");
    for (command, lanes) in [
        (format!("hold {}", every(2)), [2000, 0, 2000, 0]),
        ("hold --all --limit 1500".to_owned(), [500, 0, 3500, 0]),
        (format!("dlq replay {}", every(4)), [500, 1000, 2500, 0]),
        ("dlq purge --all".to_owned(), [500, 1000, 0, 0]),
        ("forward --to file:/dev/null".to_owned(), [0; 4]),
    ] {
        let trace = "strace -f --seccomp-bpf -y -e trace=getdents64 -o trace";
        rig.sh(&format!("{trace} spool {command}")).exits(0);
        assert_eq!(rig.lanes(), lanes, "{command}");
        let trace = rig.read("trace");
        // Each listing ends with a call that returns 0.
        let listings = |folder: &str| {
            let calls = trace.lines().filter(|line| line.contains(folder));
            calls.filter(|line| line.ends_with("= 0")).count()
        };
        assert!(listings("/queues>") > 0, "{trace:.1000}");
        for folder in ["/pending>", "/retry>", "/dlq>"] {
            let count = listings(folder);
            assert!(count <= 3, "{command} listed {folder} {count} times");
        }
    }
}

#[test]
fn events_behind_long_runs_of_missing_segments_are_found() {
    let rig = Rig::holding(600, "segment_size = 100");
    rig.run("hold --where '.payload.n | . > 1 and . < 598'")
        .exits(0);
    assert_eq!(rig.numbers("dump"), [1, 598, 599, 600]);
    rig.run("hold --where '.payload.n | . == 1 or . == 599'")
        .exits(0);
    assert_eq!(rig.lanes(), [2, 0, 598, 0]);
    let sent = rig.run("forward --to -").exits(0).out;
    assert_eq!(sent, events(598..=598) + &events(600..=600));
}

#[test]
fn a_misspelt_field_in_a_filter_wipes_no_payload() {
    let rig = Rig::new();
    rig.sh("printf '1\\nnull\\n' | spool enqueue; echo null | spool enqueue --format lines; spool hold --all").exits(0);
    let before = rig.letters();
    let wiped: String = before
        .iter()
        .map(|letter| format!("{}\n", json!({"id": letter["id"], "payload": null})))
        .collect();
    assert_eq!(
        rig.feed("dlq edit -", wiped)
            .exits(65)
            .err
            .matches("new payload is null")
            .count(),
        2
    );
    assert_eq!(rig.letters(), before);
}

#[test]
fn invalid_input_must_be_mended_into_json() {
    let rig = Rig::new();
    let id = rig.run("enqueue --print-ids -d \"{'n':1}\"").exits(65).out;
    let edit = |editor: &str| rig.sh(&format!("EDITOR=\"{editor}\" spool dlq edit --json {id}"));
    assert_eq!(edit("true").exits(0).row()["edited"], 0);
    edit("false").exits(1);
    edit("sed -i s/1/2/")
        .exits(1)
        .says("not valid JSON")
        .says("what you wrote is in");
    rig.feed(
        "dlq edit -",
        json!({"id": id.trim(), "payload": "{still bad"}).to_string(),
    )
    .exits(65);
    rig.write(
        "mend",
        "printf '\\357\\273\\277{\\r\\n  \"n\": 1\\r\\n}\\r\\n' > \"$1\"",
    );
    assert_eq!(edit("sh mend").exits(0).row()["edited"], 1);
    assert_eq!(
        rig.sh("spool dlq replay --all; spool forward --to -")
            .exits(0)
            .out,
        events(1..=1)
    );
}

#[test]
fn text_and_bytes_keep_their_kind_through_an_edit() {
    let rig = Rig::new();
    rig.sh("echo one | spool enqueue --format lines; printf '\\377a' | spool enqueue --format raw; spool hold --all")
        .exits(0);
    let records = rig.run("dlq inspect").out;
    rig.feed("dlq edit -", records.replace("\"one\"", "\"two\\nlines\""))
        .exits(65)
        .says("one line");
    rig.feed(
        "dlq edit -",
        records
            .replace("\"one\"", "\"two\"")
            .replace("/2E=", "/2I="),
    )
    .exits(0);
    assert_eq!(rig.run("dlq inspect --payload").bytes, b"two\n\xffb");
}

#[test]
fn no_other_command_changes_the_letters_or_a_strangers_files() {
    let (rig, _) = ten_letters();
    let strangers = [
        "s/notes",
        "s/queues/README",
        "s/queues/default/dlq/1.seg.bak",
        "s/queues/default/pending/notes",
    ];
    for name in strangers {
        rig.write(name, "mine");
    }
    let before = rig.letters();
    rig.sh("for c in init status dump verify repair pause resume forward 'mode defer' 'defer replay --open' 'dlq summary'; do spool $c; done").exits(0);
    assert!(rig.letters() == before && strangers.iter().all(|name| rig.read(name) == "mine"));
}

#[test]
#[ignore = "writes 3 GB"]
fn more_than_a_gibibyte_of_letters_rotates_and_is_listed_and_purged_in_64_mebibytes() {
    let rig = Rig::new();
    let peak = |command: &str| format!("/usr/bin/time -a -o peaks -f %M spool {command}");
    let fill = format!(
        "seq -f '{{\"n\":%.0f,\"x\":\"{}\"}}' 1200000 | {}; {}",
        "x".repeat(900),
        peak("enqueue"),
        peak("hold --all")
    );
    rig.sh(&fill).exits(0);
    assert_eq!(rig.file_count("s/queues/default/dlq"), 2);
    assert_eq!(
        rig.sh(&format!("{} | wc -l", peak("dlq inspect"))).out,
        "1200000\n"
    );
    rig.sh(&format!(
        "{} | {}; {}",
        peak("dlq inspect --contains 77,"),
        peak("dlq purge -"),
        peak("dlq purge --all")
    ))
    .exits(0);
    assert!(
        rig.read("peaks")
            .lines()
            .all(|kib| kib.parse::<u64>().unwrap() < 64 << 10),
        "{}",
        rig.read("peaks")
    );
    assert!(rig.lanes() == [0; 4] && rig.disk_bytes("s/queues") < 1 << 20);
}
