//! Putting events in.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::support::{Rig, Running, events, upto};

/// Writes to an `enqueue --print-ids`, and waits until it has stored one event.
fn send_and_read_id(enqueue: &mut Running, text: &str) -> String {
    let stdin = enqueue.0.stdin.as_mut().unwrap();
    stdin.write_all(text.as_bytes()).unwrap();
    let stdout = BufReader::new(enqueue.0.stdout.as_mut().unwrap());
    stdout.lines().next().unwrap().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_events() {
    let clean = "{\"a\":\"é😀\"}\n{\"b\":[1,2]}\n";
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(to_bytes)
            .collect::<Vec<u8>>()
    };
    for saved in [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}\n\n{}", clean.trim_end()).into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        for format in ["json", "lines"] {
            let rig = Rig::new();
            rig.feed(&format!("enqueue --format {format}"), saved.clone())
                .exits(0);
            assert_eq!(rig.run("dump --payload").out, clean);
        }
    }
}

#[test]
fn whatever_is_accepted_comes_back_byte_for_byte() {
    let rig = Rig::holding(0, "max_event_size = 1000");
    let odd = "18446744073709551616\n1e400\n{ \"z\" : 1.10, \"z\":\"\\ud800\\u0000\" }\n";
    rig.feed("enqueue", odd).exits(0);
    assert_eq!(rig.run("forward --to -").exits(0).out, odd);
    for raw in [
        b"\0\xff\r\nno newline".to_vec(),
        vec![b'x'; 1000],
        Vec::new(),
    ] {
        rig.feed("enqueue --format raw", raw.clone()).exits(0);
        assert_eq!(rig.run("dump --payload").bytes, raw);
        assert_eq!(rig.run("forward --to exec:cat").exits(0).bytes, raw);
    }
    rig.feed("enqueue --format raw", vec![b'x'; 1001])
        .exits(1)
        .says("max_event_size");
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn invalid_input_becomes_a_dead_letter_that_names_its_place() {
    let rig = Rig::new();
    rig.write("in.json", "{\"n\":1}\n{oops\n{\n  \"n\": 2\n}\n");
    let ran = rig
        .run("enqueue in.json --json --source erp")
        .exits(65)
        .says("in.json line 2");
    assert_eq!(
        ran.row(),
        json!({"enqueued": 2, "deferred": 0, "discarded": 0, "dead": 1, "stored_lines": 5})
    );
    let letter = &rig.letters()[0];
    assert_eq!(
        [
            &letter["payload"],
            &letter["error"]["reason"],
            &letter["labels"]["source"]
        ],
        ["{oops", "invalid", "erp"]
    );
    rig.run("dlq replay --all").exits(65).says("dlq edit");
    assert_eq!(rig.numbers("dump"), [1, 2]);
}

#[test]
fn an_open_pipe_is_committed_as_it_goes_and_holds_up_nobody() {
    let rig = Rig::new();
    let mut tail = rig.start("enqueue --print-ids");
    let id = send_and_read_id(&mut tail, "{\"n\":1}\n{\"n\":");
    rig.feed("enqueue --lock-timeout 5s", events(2..=2))
        .exits(0);
    drop(tail);
    assert_eq!(
        (rig.numbers(&format!("dump {id}")), rig.numbers("dump")),
        (vec![1], vec![1, 2])
    );
}

#[test]
fn a_full_queue_says_where_to_resume_and_drops_nothing() {
    let rig = Rig::holding(0, "max_size = '3kB'");
    rig.write("in", events(1..=100));
    let mut stored = 0;
    while stored < 100 {
        let ran = rig.run(&format!("enqueue in --json --skip-lines {stored}"));
        stored = ran.row()["stored_lines"].as_u64().unwrap();
        if stored < 100 {
            ran.exits(75).says(&format!("--skip-lines {stored}"));
        }
        rig.run("forward --to file:out").exits(0);
    }
    assert_eq!(rig.read("out"), events(1..=100));
}

#[test]
fn an_array_larger_than_any_event_is_split() {
    let rig = Rig::holding(0, "max_event_size = 100");
    let array = format!("[{}]", events(1..=50_000).trim_end().replace('\n', ","));
    rig.feed("enqueue", array.clone())
        .exits(1)
        .says("--split-arrays");
    rig.feed("enqueue --split-arrays", array).exits(0);
    assert_eq!(rig.numbers("dump"), upto(50_000));
}

#[test]
#[ignore = "needs script"]
fn on_a_terminal_a_whole_array_gets_a_word_about_splitting() {
    let rig = Rig::new();
    for (arguments, is_told) in [
        ("-d [1,2]", true),
        ("-d [1,2] -d [3,4]", false),
        ("-d [[1,2]] --split-arrays", false),
        ("-d [1,2] --format lines", false),
    ] {
        let ran = rig.sh(&format!(
            "script -qec 'spool enqueue {arguments}' /dev/null"
        ));
        assert_eq!(
            ran.exits(0).out.contains("--split-arrays"),
            is_told,
            "{arguments}"
        );
    }
    assert_eq!(rig.run("enqueue -d [1,2]").exits(0).err, "");
}

#[test]
fn endless_input_is_refused_under_a_memory_cap() {
    let rig = Rig::new();
    for (source, format) in [
        ("yes x | tr -d '\\n'", "json"),
        ("cat /dev/zero", "lines"),
        ("yes", "raw"),
        ("yes [ | tr -d '\\n'", "json"),
        ("echo [; yes 1,", "json"),
    ] {
        rig.sh(&format!(
            "ulimit -d 200000; ({source}) | spool enqueue --format {format}"
        ))
        .exits(1)
        .says("max_event_size");
    }
    rig.feed("enqueue", "[".repeat(200) + &"]".repeat(200))
        .exits(65)
        .says("128");
    assert_eq!(rig.lanes(), [0, 0, 1, 0]);
}

#[test]
fn a_large_label_on_many_small_events_takes_little_memory() {
    let rig = Rig::holding(0, "");
    rig.run("mode discard").exits(0);
    let label = "x".repeat(15_000);
    for separator in ["\n", " "] {
        rig.write("in", format!("1{separator}").repeat(40_000));
        let ran = rig.sh(&format!(
            "ulimit -d 100000; spool enqueue in --json --label k={label}"
        ));
        assert_eq!(ran.exits(0).row()["discarded"], 40_000);
    }
}

#[test]
fn bulk_input_is_stored_where_no_thread_can_be_started() {
    let rig = Rig::new();
    rig.write("in", events(1..=30_000));
    // No thread can have a stack of this size.
    rig.sh("RUST_MIN_STACK=1000000000000000 spool enqueue in")
        .exits(0);
    assert_eq!(rig.numbers("dump"), upto(30_000));
}

#[test]
fn skipping_more_lines_than_there_are_is_refused() {
    let ran = Rig::new().feed("enqueue --json --skip-lines 500", events(1..=100));
    let summary = ran.exits(2).says("none of it was stored").row();
    assert_eq!([&summary["enqueued"], &summary["stored_lines"]], [0, 100]);
}

#[test]
fn an_open_pipe_goes_on_into_a_spool_that_has_replaced_the_old() {
    let rig = Rig::new();
    let mut tail = rig.start("enqueue --print-ids");
    send_and_read_id(&mut tail, &events(1..=1));
    rig.sh("mv s old; cp -a old s").exits(0);
    send_and_read_id(&mut tail, &events(2..=2));
    assert_eq!(rig.numbers("dump"), [1, 2]);
    assert_eq!(rig.numbers("--dir old dump"), [1]);
}

#[test]
fn what_cannot_be_committed_goes_to_the_fallback_and_alerts_once() {
    let rig = Rig::holding(
        1,
        "max_size = 100\nfallback_dir = '../spare'\nalert_command = 'cat >> alerts'",
    );
    for n in 2..=3 {
        rig.feed("enqueue", events(n..=n)).exits(65);
    }
    assert_eq!(
        rig.numbers("--dir spare dlq inspect --reason not-committed"),
        [2, 3]
    );
    assert_eq!(rig.read("alerts").lines().count(), 1);
    rig.run("--dir spare dlq replay --all").exits(0);
    assert_eq!(
        rig.run("--dir spare forward --to -").exits(0).out,
        events(2..=3)
    );
}

#[test]
fn a_typo_creates_no_queue_once_queues_are_named() {
    let rig = Rig::new();
    rig.configure("[queues.orders]");
    rig.run("enqueue -q ordrs -d 1")
        .exits(2)
        .says("nearest is orders");
    rig.run("enqueue -q ../up -d 1").exits(2);
    assert_eq!(rig.file_count("s"), 1);
}

#[test]
#[cfg(not(feature = "serve"))]
fn a_build_that_cannot_take_events_over_http_names_the_feature() {
    let rig = Rig::new();
    rig.run("serve").exits(2).says("--features serve");
    assert!(!rig.path("s").exists());
}
