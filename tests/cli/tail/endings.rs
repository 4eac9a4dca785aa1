//! When a last line or event counts as whole, and what goes on from one generation to the next.

use super::{append, backdate, stored, tail};
use crate::support::{Rig, events, gzip};

const MULTILINE: &str = "log* --format lines --multiline ^E";
const DAY: u64 = 24 * 60 * 60;

#[test]
fn a_last_line_with_no_newline_is_stored_if_it_is_whole_json_or_a_day_old() {
    let rig = Rig::new();
    for (text, count) in [("{\"n\":1}", 1), ("\n{\n\"n\":2\n}", 2), ("\n3", 2)] {
        append(&rig, "log", text);
        tail(&rig, "log");
        assert_eq!(rig.lanes(), [count, 0, 0, 0], "{text}");
    }
    backdate(&rig, "log", DAY - 600);
    tail(&rig, "log");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
    backdate(&rig, "log", DAY + 600);
    tail(&rig, "log");
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn nuls_at_the_end_are_left_until_they_become_text() {
    let rig = Rig::new();
    rig.write("log", events(1..=2) + &"\0".repeat(5000));
    tail(&rig, "log");
    rig.write("log", events(1..=4));
    tail(&rig, "log");
    assert_eq!(stored(&rig), events(1..=4));
}

#[test]
fn an_event_with_an_unfinished_line_waits_and_only_it_counts_as_behind() {
    let rig = Rig::new();
    rig.write("log", "E1\n at a\nE2\n at");
    backdate(&rig, "log", 60);
    tail(&rig, MULTILINE);
    assert_eq!(rig.status()["tail_behind_bytes"], 6);
    append(&rig, "log", " b\n");
    backdate(&rig, "log", 60);
    tail(&rig, MULTILINE);
    assert_eq!(stored(&rig), "E1\n at a\nE2\n at b\n");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
}

#[test]
fn an_event_goes_on_through_rotations() {
    let rig = Rig::new();
    rig.write("log.2.gz", gzip("E1\nE2\n at a\n"));
    rig.write("log.1", " at b\n");
    rig.write("log", " at c\nE3\n");
    backdate(&rig, "log.2.gz", 70);
    backdate(&rig, "log", 60);
    for _ in 0..2 {
        tail(&rig, MULTILINE);
        assert_eq!(stored(&rig), "E1\nE2\n at a\n at b\n at c\nE3\n");
        assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    }
}

#[test]
fn a_pattern_that_matches_no_first_line_is_warned_of() {
    let rig = Rig::new();
    rig.write("log", "a\nb\n");
    backdate(&rig, "log", 60);
    rig.run(&format!("tail {MULTILINE}"))
        .exits(0)
        .says("does not match --multiline");
}

#[test]
fn a_table_keeps_its_header_until_a_generation_has_another() {
    let rig = Rig::new();
    for (turn, text) in [
        "name,town\nann,rome\n",
        "bob,oslo\n",
        "town,name\nbern,cy\n",
    ]
    .iter()
    .enumerate()
    {
        append(&rig, "t.csv", text);
        tail(&rig, "t.csv* --format csv");
        rig.sh(&format!("cp t.csv t.csv.{turn}; : > t.csv"))
            .exits(0);
    }
    let rows = rig.run("dump --payload").rows();
    let names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
    assert_eq!(names, ["ann", "bob", "cy"]);
}

#[test]
fn a_quote_that_rows_follow_costs_only_its_own_row() {
    for (before, rows, quiet_seconds) in [
        ("1,a\n", 2, 60),
        ("", 2, 60),
        ("", 100, 0),
        ("1,a\n", 9000, 0),
    ] {
        let rig = Rig::holding(0, "max_event_size = 1000");
        let later = "3,c\n".repeat(rows);
        rig.write("t.csv", format!("id,note\n{before}2,\"b\n{later}"));
        backdate(&rig, "t.csv", quiet_seconds);
        rig.run("tail t.csv").exits(65).says("not closed");
        append(&rig, "t.csv", "4,\"d\ne\"\n");
        tail(&rig, "t.csv");
        let rows = rig.run("dump --payload").rows();
        assert_eq!(rows.len(), [before, &later].concat().lines().count() + 1);
        assert_eq!(rows[rows.len() - 1]["note"], "d\ne");
        assert_eq!(rig.run("dlq inspect --payload").out, "2,\"b\n");
    }
}

#[test]
fn a_quote_that_may_yet_be_closed_is_reported_while_it_holds_up_the_table() {
    for (rest, flags, last_note) in [("d\"\n", "", "b\nc\nd"), ("3,e\n", "--skip-lines 4", "e")] {
        let rig = Rig::new();
        rig.write("t.csv", "id,note\n1,a\n2,\"b\nc\n");
        backdate(&rig, "t.csv", 60);
        rig.run("tail t.csv").exits(1).says("line 3 has a quote");
        rig.run("status --check").exits(69).says("line 3");
        append(&rig, "t.csv", rest);
        tail(&rig, &format!("t.csv {flags}"));
        rig.run("status --check").exits(0);
        let rows = rig.run("dump --payload").rows();
        assert_eq!(
            Vec::from_iter(rows.iter().map(|it| &it["note"])),
            ["a", last_note]
        );
    }
}
