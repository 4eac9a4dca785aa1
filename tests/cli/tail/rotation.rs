//! Following content from file to file, with each step of a rotation made by hand.

use super::{append, backdate, stored, tail};
use crate::support::{Rig, events, gzip, upto};

const LINES: &str = "log* --format lines";

/// A rig whose `log` has the events 1 to 3, which are stored, and 4, which is not.
fn one_line_behind() -> Rig {
    let rig = Rig::new();
    rig.write("log", events(1..=3));
    tail(&rig, "log*");
    append(&rig, "log", events(4..=4));
    rig
}

/// The filesystem's clock is coarse, and files that are made by one script would share a time.
fn step(rig: &Rig, script: &str) {
    rig.sh(&format!("sleep 0.02; {script}; sleep 0.02"))
        .exits(0);
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[test]
fn each_kind_of_rotation_is_followed_also_twice_between_runs() {
    for rotate in [
        "mv log log.$n",
        "cp log log.$n; : > log",
        "gzip -c log > log.$n.gz; rm log",
        "cp log log.$n; : > log; gzip log.$n",
        "mv log log-2026010$n; gzip log-2026010$n",
    ] {
        let rig = one_line_behind();
        step(&rig, &format!("n=2; {rotate}"));
        append(&rig, "log", events(5..=20));
        step(&rig, &format!("n=1; {rotate}"));
        append(&rig, "log", events(21..=40));
        for _ in 0..2 {
            tail(&rig, "log*");
            assert_eq!(rig.numbers("dump"), upto(40), "{rotate}");
        }
    }
}

#[test]
fn a_look_in_the_middle_of_a_rotation_doubles_nothing() {
    let rig = Rig::new();
    rig.write("log", events(1..=3000));
    for script in [
        ":",
        ": > log.1",
        "head -c 5 log > log.1",
        "head -c 9000 log > log.1",
        "cp log log.1",
        ": > log",
        "gzip -c log.1 | head -c 12 > log.1.gz",
        "gzip -c log.1 | head -c 3000 > log.1.gz",
        "gzip -c log.1 > log.1.gz",
        "rm log.1",
        "mv log.1.gz log.2.gz",
        "gunzip log.2.gz",
    ] {
        step(&rig, script);
        tail(&rig, "log*");
        assert!(stored(&rig) == events(1..=3000), "{script}");
    }
}

#[test]
fn lines_that_were_stored_between_the_copy_and_the_truncation_do_not_hide_the_copy() {
    for copied in [1, 3000] {
        let rig = Rig::new();
        rig.write("log", events(1..=copied));
        // A short copy that waited for so long would be in doubt, so that one comes into sight later.
        step(
            &rig,
            if copied == 1 {
                "cp log early"
            } else {
                "cp log log.1"
            },
        );
        append(&rig, "log", events(copied + 1..=copied + 9));
        tail(&rig, "log*");
        step(&rig, "mv early log.1 || :");
        rig.write("log", events(copied + 10..=copied + 10));
        tail(&rig, "log*");
        assert_eq!(rig.numbers("dump"), upto(copied + 10));
    }
}

#[test]
fn the_nuls_that_copytruncate_leaves_are_passed_over() {
    let rig = one_line_behind();
    for (round, hole) in [(2, 32), (1, 100_000)] {
        step(
            &rig,
            &format!("gzip -c log > log.{round}.gz; : > log; truncate -s {hole} log"),
        );
        tail(&rig, "log*");
        append(&rig, "log", events(9 - 2 * round..=9 - 2 * round));
        tail(&rig, "log*");
        append(&rig, "log", events(10 - 2 * round..=10 - 2 * round));
    }
    tail(&rig, "log*");
    assert_eq!(rig.numbers("dump"), upto(8));
}

#[test]
fn a_renamed_file_is_still_read_and_its_unfinished_line_no_longer_waits() {
    let rig = Rig::new();
    rig.write("log", "a\nb");
    tail(&rig, LINES);
    step(&rig, "mv log log.1; echo c > log");
    tail(&rig, LINES);
    append(&rig, "log.1", "late\n");
    tail(&rig, LINES);
    step(&rig, "gzip log.1");
    tail(&rig, LINES);
    assert_eq!(stored(&rig), "a\nb\nc\nlate\n");
}

#[test]
fn very_short_files_with_the_same_line_are_each_stored() {
    for rotate in [
        "mv log.1 log.2 || :; mv log log.1",
        "mv log.1 log.2 || :; cp log log.1; : > log",
        "mv log.1.gz log.2.gz || :; mv log log.1; gzip log.1",
        "rm log",
    ] {
        let rig = Rig::new();
        for day in 1..=5 {
            append(&rig, "log", "ok\n");
            rig.run(&format!("tail {LINES}")).exits(0);
            assert_eq!(stored(&rig), "ok\n".repeat(day), "{rotate}");
            step(&rig, rotate);
        }
    }
}

#[test]
fn files_that_begin_and_end_alike_are_told_apart() {
    let rig = Rig::new();
    let banner = "banner\n".repeat(2000);
    let content = |name: &str| format!("{banner}{name}\n{banner}");
    for name in ["a", "b"] {
        rig.write(&format!("log-{name}"), content(name));
    }
    tail(&rig, LINES);
    step(&rig, "rm log-a; gzip log-b");
    rig.write("log-c", content("c"));
    tail(&rig, LINES);
    let expected = ["a", "b", "c"].map(content).concat();
    assert!(sorted_lines(&stored(&rig)) == sorted_lines(&expected));
}

#[test]
fn a_file_that_is_saved_anew_or_away_for_a_while_is_not_stored_again() {
    let rig = one_line_behind();
    for script in [
        "cp log new; mv new log",
        "mkdir away; mv log away",
        "mv away/log .",
        "touch log",
    ] {
        step(&rig, script);
        tail(&rig, "log*");
        assert_eq!(rig.numbers("dump"), upto(4), "{script}");
    }
}

#[test]
fn what_cannot_be_followed_is_reported_once() {
    for (rotate, code, words) in [
        (
            "truncate -s -1 log; truncate -s -1 log; spool tail log; rm log",
            65,
            "about 6 bytes",
        ),
        (": > log", 0, "truncated or replaced"),
        ("gzip -c log > old.gz; rm log", 0, "truncated or replaced"),
    ] {
        let rig = one_line_behind();
        step(&rig, rotate);
        append(&rig, "log", events(5..=9));
        rig.run("tail log*").exits(code).says(words);
        tail(&rig, "log*");
        assert_eq!(rig.numbers("dump"), [1, 2, 3, 5, 6, 7, 8, 9]);
    }
}

#[test]
fn commands_with_other_files_leave_each_other_alone() {
    let rig = Rig::new();
    for name in ["a", "b"] {
        rig.write(name, "started\n");
        tail(&rig, &format!("{name}* --format lines"));
    }
    step(&rig, "echo more >> a; mv a a.1; gzip a.1; echo also >> b");
    tail(&rig, "b* --format lines");
    tail(&rig, "a* --format lines");
    assert_eq!(stored(&rig), "started\nstarted\nalso\nmore\n");
}

#[test]
fn older_files_are_read_first() {
    let rig = Rig::new();
    rig.write("log", events(4..=4));
    for (name, n) in [("log.1", 3), ("log.9.gz", 2), ("log.10.gz", 1)] {
        let text = events(n..=n);
        rig.write(name, if n == 3 { text.into() } else { gzip(text) });
        backdate(&rig, name, 1000 - n * 100);
    }
    tail(&rig, "log*");
    assert_eq!(rig.numbers("dump"), upto(4));
}

#[test]
fn random_rotations_of_files_that_begin_alike_lose_and_double_nothing() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rig = Rig::new();
        let banner = "banner\n".repeat([0, 1, 700][seed as usize % 3]);
        let (mut written, mut plain) = (String::new(), Vec::new());
        let mut next = 0;
        let mut write = |start: &str, count: u64| {
            let text = start.to_owned() + &events(next + 1..=next + count);
            append(&rig, "log", &text);
            written += &text;
            next += count;
        };
        write(&banner, 1);
        for turn in 0..30 {
            let mut steps = match rng.u8(..5) {
                0 => vec![format!("mv log log.{turn}"), ": > log".to_owned()],
                1 => vec![format!("cp log log.{turn}"), ": > log".to_owned()],
                2 if !plain.is_empty() => {
                    let old = plain.swap_remove(rng.usize(..plain.len()));
                    vec![format!("gzip -k log.{old}"), format!("rm log.{old}")]
                }
                _ => vec![":".to_owned()],
            };
            let is_rotation = steps.last().is_some_and(|it| it == ": > log");
            for script in steps.drain(..) {
                rig.sh(&format!("sleep 0.01; {script}")).exits(0);
                if rng.bool() {
                    tail(&rig, LINES);
                }
            }
            plain.extend(is_rotation.then_some(turn));
            write(
                if is_rotation { &banner } else { "" },
                [1, 3, 500][rng.usize(..3)],
            );
        }
        tail(&rig, LINES);
        assert!(
            sorted_lines(&stored(&rig)) == sorted_lines(&written),
            "seed {seed}"
        );
    }
}

#[test]
fn a_named_file_is_followed_to_the_files_beside_it() {
    for rotate in [
        "mv log log.$n",
        "cp log log.$n; : > log",
        "mv log log.$n; gzip log.$n",
    ] {
        let rig = Rig::new();
        rig.write("log.9", events(90..=91));
        step(&rig, ":");
        rig.write("log", events(1..=3));
        tail(&rig, "log");
        for (n, first) in [(2, 4), (1, 6)] {
            append(&rig, "log", events(first..=first + 1));
            step(&rig, &format!("n={n}; {rotate}"));
        }
        append(&rig, "log", events(8..=8));
        rig.write("log.lock", "1234\n");
        for _ in 0..2 {
            tail(&rig, "log");
            assert_eq!(rig.numbers("dump"), upto(8), "{rotate}");
        }
    }
    let rig = one_line_behind();
    step(&rig, "mv log old");
    tail(&rig, "log");
    assert_eq!(rig.numbers("dump"), upto(4));
}

#[test]
fn a_backup_is_not_stored_while_its_original_goes_through_rotation() {
    for count in [2, 500] {
        let rig = Rig::new();
        rig.write("log", events(1..=count));
        let grow = format!("echo '{{\"n\":{}}}' >> log", count + 1);
        for script in [
            "cp log log.bak",
            &grow,
            "mv log log.1; : > log",
            "gzip log.1",
            "rm log.1.gz",
        ] {
            step(&rig, script);
            tail(&rig, "log*");
        }
        assert_eq!(rig.numbers("dump"), upto(count + 1));
    }
}

#[test]
fn a_longer_file_under_the_same_name_is_the_same_unless_its_lines_are_all_alike() {
    let rig = one_line_behind();
    step(&rig, "cp log new; mv new log");
    tail(&rig, "log");
    assert_eq!(rig.numbers("dump"), upto(4));

    let rig = Rig::new();
    rig.write("log", "ok\n".repeat(500));
    tail(&rig, LINES);
    rig.write("new", "ok\n".repeat(600));
    step(&rig, "mv new log");
    rig.run(&format!("tail {LINES}"))
        .exits(0)
        .says("stored twice");
    assert_eq!(rig.lanes(), [1100, 0, 0, 0]);
}

#[test]
fn names_give_the_order_where_times_do_not() {
    for names in [
        ["app.2.log", "app.1.log"],
        ["app.log.2.gz", "app.log.1"],
        ["app.log.20260101-1.gz", "app.log.20260102-0.gz"],
    ] {
        let rig = Rig::new();
        for (name, n) in names.into_iter().chain(["app.log"]).zip(1..) {
            let text = events(n..=n);
            rig.write(
                name,
                if name.ends_with("gz") {
                    gzip(text)
                } else {
                    text.into()
                },
            );
            backdate(
                &rig,
                name,
                if names[0].ends_with("gz") {
                    n * 100
                } else {
                    900 - n % 3 * 100
                },
            );
        }
        tail(&rig, "app*");
        assert_eq!(rig.numbers("dump"), upto(3), "{names:?}");
    }
}

#[test]
fn a_truncated_log_that_begins_as_before_is_read_after_its_copy() {
    let rig = Rig::new();
    rig.write("log", "started\n");
    tail(&rig, LINES);
    step(&rig, "echo a >> log; cp log log.1");
    rig.write("log", "started\nb\n");
    tail(&rig, LINES);
    assert_eq!(stored(&rig), "started\na\nstarted\nb\n");
}

#[test]
fn a_generation_that_looks_like_a_copy_is_not_overtaken_and_a_backup_is_not_stored() {
    for (copy, expected) in [
        ("log.1", "started\nstarted\nb\n"),
        ("log.bak", "started\nb\n"),
    ] {
        for seconds in [10, 100] {
            let rig = Rig::new();
            rig.write("log", "started\n");
            backdate(&rig, "log", 200);
            tail(&rig, LINES);
            step(&rig, &format!("cp log {copy}"));
            backdate(&rig, copy, seconds);
            rig.write("log", "started\nb\n");
            let ran = rig.run(&format!("tail {LINES}")).exits(0);
            assert_eq!(ran.err.contains("stored twice"), copy == "log.1");
            tail(&rig, LINES);
            assert_eq!(stored(&rig), expected);
        }
    }
}

#[test]
fn a_later_generation_that_begins_as_a_removed_one_did_is_not_skipped() {
    for (between, later, expected) in [
        (":", "printf 'ok\\nb\\n' > log.1", "ok\nok\nb\n"),
        ("mv log log.1", "echo ok > log.1", "ok\nok\n"),
        (
            ":",
            "echo ok | gzip | tee log.2.gz > log.1.gz",
            "ok\nok\nok\n",
        ),
        ("echo k >> log", "echo ok | gzip > log.1.gz", "ok\nk\nok\n"),
    ] {
        let rig = Rig::new();
        rig.write("log", "ok\n");
        for script in [":", between] {
            step(&rig, script);
            tail(&rig, LINES);
        }
        step(&rig, &format!("rm log*; {later}"));
        step(&rig, ": > log");
        let arguments = format!("tail {LINES}");
        rig.run(&arguments).exits(0).says("stored twice");
        rig.run(&arguments).exits(0);
        assert_eq!(stored(&rig), expected, "{later}");
    }
}
