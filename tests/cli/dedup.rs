//! Dedup keys.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Rig, events, upto, wait_for};

const KEY: &str = "dedup_key = '.payload.n'";

#[test]
fn a_second_run_adds_only_what_is_new_even_after_delivery() {
    let rig = Rig::holding(3, &format!("{KEY}\ntransaction_log = 'log'"));
    rig.run("forward -q default --to -").exits(0);
    let again = events(1..=5) + &events(5..=5);
    let summary = rig.feed("enqueue --json", again).exits(0).row();
    assert_eq!([&summary["enqueued"], &summary["duplicates"]], [2, 4]);
    assert_eq!(rig.numbers("dump -q default"), [4, 5]);
    let totals = &rig.status()["totals"];
    assert_eq!([&totals["accepted"], &totals["duplicates"]], [5, 4]);
    let logged = rig.run("dump -q log --count --contains enqueued");
    assert_eq!(logged.out.trim(), "5");

    let printed = rig.feed("enqueue --print-ids", events(5..=6)).exits(0).out;
    let stored = rig.run("dump -q default --ids --where '.payload.n == 6'");
    assert_eq!(printed, stored.out);
}

#[test]
fn keys_match_only_when_they_are_the_same_value() {
    let rig = Rig::new();
    for (key, first, second, duplicates) in [
        (".payload.k", r#"{"k":"é"}"#, r#"{"k": "\u00e9"}"#, 1),
        (".payload.k", r#"{"k":[1,2]}"#, r#"{"k":[1, 2]}"#, 1),
        (".payload.k", r#"{"k":1}"#, r#"{"k":"1"}"#, 0),
        (".payload.k", r#"{"k":false}"#, r#"{"k":false}"#, 1),
        (".payload", "9007199254740992", "9007199254740993", 0),
        (
            "[.payload.a, .payload.b // 0]",
            r#"{"a":1}"#,
            r#"{"a":1}"#,
            1,
        ),
        // These have no key.
        ("[.payload.a, .payload.b]", r#"{"a":1}"#, r#"{"a":1}"#, 0),
        (".payload.k", "{}", "{}", 0),
        (".payload.k", r#"{"k":""}"#, r#"{"k":""}"#, 0),
        ("[.payload.a, .payload.b]", "{}", "{}", 0),
    ] {
        let line = format!("enqueue --json --dedup-key '{key}'");
        let summary = rig.feed(&line, format!("{first}\n{second}")).exits(0).row();
        assert_eq!(summary["duplicates"], duplicates, "{first} {second}");
        assert_eq!(summary["enqueued"], 2 - duplicates, "{first} {second}");
    }
}

#[test]
fn a_key_that_fails_kills_only_its_event() {
    let rig = Rig::holding(1, &format!("{KEY}\ncompress = true"));
    let input = events(1..=2) + "[7]\nnot json\n" + &events(2..=3);
    let ran = rig.feed("enqueue --json", input).exits(65);
    let summary = ran.says("dedup_key rejects 1 of the new events").row();
    assert_eq!([&summary["dead"], &summary["duplicates"]], [2, 2]);
    assert_eq!(rig.numbers("dump"), [1, 2, 3]);
    let letter = &rig.letters()[0];
    assert_eq!(letter["payload"], json!([7]));
    assert_eq!(letter["error"]["code"], "event:dedup_key");
    assert_eq!(rig.lanes(), [3, 0, 2, 0]);
}

#[test]
fn a_bad_key_or_window_is_refused_before_anything_is_stored() {
    let rig = Rig::new();
    let ran = rig.run("enqueue -d 1 --dedup-key '.payload.['");
    ran.exits(2).says("--dedup-key: ");
    for setting in ["dedup_key = 'nothing_such'", "dedup_window = '0s'"] {
        rig.configure(setting);
        rig.run("enqueue -d 1").exits(2).says("line 2: dedup_");
    }
    assert!(!rig.path("s/queues").exists());
}

#[test]
fn an_event_that_was_refused_or_discarded_can_come_again() {
    let rig = Rig::holding(2, &format!("{KEY}\nmax_size = 1000"));
    let summary = rig.feed("enqueue --json", events(1..=40)).exits(75).row();
    let stored = rig.lanes()[0];
    assert_eq!(
        [&summary["stored_lines"], &summary["duplicates"]],
        [stored, 2]
    );
    rig.feed("enqueue", events(1..=stored)).exits(0);
    rig.configure(KEY);
    for (mode, code) in [("reject", 69), ("discard", 0), ("open", 0)] {
        rig.run(&format!("mode {mode}")).exits(0);
        rig.feed("enqueue", events(1..=40)).exits(code);
    }
    assert_eq!(rig.numbers("dump"), upto(40));
}

#[test]
fn a_key_is_forgotten_after_the_window() {
    let rig = Rig::holding(2, KEY);
    rig.configure(&format!("{KEY}\ndedup_window = '1ms'"));
    wait_for(|| rig.feed("enqueue --json", events(2..=2)).row()["enqueued"] == 1);
    rig.configure(KEY);
    rig.feed("enqueue", events(1..=2)).exits(0);
    assert_eq!(rig.numbers("dump"), [1, 2, 2, 1]);
}

#[test]
fn without_a_key_nothing_is_remembered() {
    let rig = Rig::holding(2, "");
    rig.feed("enqueue", events(1..=2)).exits(0);
    assert_eq!(rig.numbers("dump"), [1, 2, 1, 2]);
    assert_eq!(rig.file_count("s/queues/default/keys"), 0);
}

#[test]
fn killed_and_racing_producers_store_each_event_once() {
    const COUNT: u64 = 60_000;
    let rig = Rig::holding(0, KEY);
    rig.write("in", events(1..=COUNT));
    let seen = || {
        let totals = &rig.status()["totals"];
        totals["accepted"].as_u64().unwrap() + totals["duplicates"].as_u64().unwrap()
    };
    for round in 1..=4 {
        let mut producers = [(); 2].map(|()| rig.start("enqueue in"));
        let before = seen();
        wait_for(|| seen() > before + round * 8000);
        for producer in &mut producers {
            producer.signal(Signal::KILL);
        }
    }
    for mut producer in [(); 3].map(|()| rig.start("enqueue in")) {
        assert_eq!(producer.wait(), Some(0));
    }
    assert_eq!(rig.run("dump --payload").out, events(1..=COUNT));

    std::fs::remove_dir_all(rig.path("s/queues/default/key-index")).unwrap();
    rig.run("enqueue in").exits(0);
    assert_eq!(rig.lanes(), [COUNT, 0, 0, 0]);
}
