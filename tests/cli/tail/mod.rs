//! `spool tail`: what it reads, when it waits, and what it reports.

mod endings;
mod logrotate;
mod rotation;

use std::io::Write;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::support::{Ran, Rig, events, gzip, upto, wait_for};

fn append(rig: &Rig, name: &str, content: impl AsRef<[u8]>) {
    let mut options = std::fs::File::options();
    let mut file = options
        .append(true)
        .create(true)
        .open(rig.path(name))
        .unwrap();
    file.write_all(content.as_ref()).unwrap();
}

/// Makes it seem that nothing has been written to the file for that long.
fn backdate(rig: &Rig, name: &str, seconds: u64) {
    let file = std::fs::File::open(rig.path(name)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds))
        .unwrap();
}

/// A run that must have nothing to complain of.
#[track_caller]
fn tail(rig: &Rig, arguments: &str) -> Ran {
    let ran = rig.run(&format!("tail {arguments}")).exits(0);
    assert_eq!(ran.err, "");
    ran
}

fn stored(rig: &Rig) -> String {
    rig.run("dump --payload").exits(0).out
}

#[test]
fn a_file_that_grows_by_any_steps_gives_what_enqueue_gives() {
    let utf16 = |text: &str, to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    };
    // In UTF-16, two of these characters have a byte that is a newline's.
    let text = "\u{a0a}é😀\r\n\r\nb\n\u{10a}c\n";
    let cases: [(&str, Vec<u8>); 9] = [
        ("", "{\"n\":1}\n\n{\n \"n\": 2\n}\n3 4\noops\n{}\n".into()),
        ("--split-arrays", "[1,\n22,3\n]\n[[4],\n[5]]\n6\n".into()),
        ("--format lines", format!("\u{feff}{text}").into()),
        (
            "--format lines",
            utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
        ),
        (
            "--format lines --encoding utf-16be",
            utf16(&format!("a{text}"), u16::to_be_bytes),
        ),
        (
            "--format lines --encoding latin1",
            b"caf\xe9\n\xfcber\nx\n".into(),
        ),
        (
            "--format csv",
            "sep=;\r\na;b\r\n1;\"x\r\ny\"\r\n;\r\n2\r\n3;z\r\n".into(),
        ),
        ("--format csv --header-line 2", "T\na,b\n1,2\n3,4\n".into()),
        (
            "--format csv",
            utf16("\u{feff}a\tb\n1\té\n2\t3\n", u16::to_be_bytes),
        ),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (flags, content) in cases {
        let (whole, rig) = (Rig::new(), Rig::new());
        whole.feed(&format!("enqueue {flags}"), content.clone());
        let mut rest = &content[..];
        while !rest.is_empty() {
            let step;
            (step, rest) = rest.split_at(rng.usize(1..6).min(rest.len()));
            append(&rig, "log", step);
            let ran = rig.run(&format!("tail log {flags}"));
            assert!(matches!(ran.code, Some(0 | 65)), "{flags}: {}", ran.err);
        }
        for listing in ["dump --payload", "dlq inspect --payload"] {
            assert_eq!(rig.run(listing).out, whole.run(listing).out, "{flags}");
        }
        assert_ne!(stored(&rig), "");
        assert_eq!(rig.status()["tail_behind_bytes"], 0, "{flags}");
    }
}

#[test]
fn a_multiline_event_waits_for_the_next_or_for_silence() {
    let rig = Rig::new();
    let arguments = "log --format lines --multiline ^E";
    // A slow machine must not make the file seem silent.
    let keep_fresh = || rig.sh("touch -d '+4 seconds' log").exits(0);
    for lines in ["E1\n at a\n", " at b\nE2\n at c\n"] {
        append(&rig, "log", lines);
        keep_fresh();
        tail(&rig, arguments);
    }
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
    backdate(&rig, "log", 60);
    tail(&rig, arguments);
    assert_eq!(stored(&rig), "E1\n at a\n at b\nE2\n at c\n");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
}

#[test]
fn from_end_matters_only_on_a_first_run() {
    let rig = Rig::new();
    rig.write("log.1.gz", gzip(events(1..=2)));
    rig.write("log", events(3..=4) + "{\"n\":");
    tail(&rig, "log* --from end");
    append(&rig, "log", "5}\n");
    rig.write("log-other", events(6..=6));
    tail(&rig, "log* --from end");
    rig.run("tail late* --from end")
        .exits(0)
        .says("no file matches");
    rig.write("late", events(7..=7));
    tail(&rig, "late* --from end");
    let mut numbers = rig.numbers("dump");
    numbers.sort();
    assert_eq!(numbers, [5, 6, 7]);
}

#[test]
fn a_full_or_closed_queue_leaves_the_rest_in_the_file_and_status_says_so() {
    let array = format!("[{}]\n", events(1..=100).trim_end().replace('\n', ","));
    for (flags, content) in [("", events(1..=100)), ("--split-arrays", array)] {
        let rig = Rig::holding(0, "max_size = '3kB'\nfallback_dir = '../spare'");
        assert!(rig.status().get("tail_behind_bytes").is_none());
        rig.write("log", content);
        rig.run("mode reject").exits(0);
        rig.run(&format!("tail log {flags}")).exits(69);
        rig.run("mode open").exits(0);
        rig.run(&format!("tail log {flags}")).exits(75);
        assert!(rig.status()["tail_behind_bytes"].as_u64().unwrap() > 0);
        assert!(rig.run("status --table").out.contains("behind the files"));
        wait_for(|| {
            let ran = rig.run(&format!("tail log {flags}"));
            rig.run("forward --to file:out").exits(0);
            ran.code == Some(0)
        });
        assert_eq!(rig.read("out"), events(1..=100));
        append(&rig, "log", "12345\n");
        let metrics = rig.run("status --prometheus").out;
        assert!(
            metrics.contains("spool_tail_behind_bytes{queue=\"default\"} 6\n"),
            "{metrics}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_is_reported_and_holds_up_no_other() {
    let rig = Rig::holding(0, "max_event_size = 100");
    let packed = gzip(events(11..=5000));
    rig.write(
        "a.log",
        events(1..=1) + &format!("\"{}\"\n", "x".repeat(200)) + &events(2..=2),
    );
    rig.write("b.log", events(3..=10));
    rig.write("c.gz", &packed[..packed.len() / 2]);
    rig.write("d.xz", b"\xfd7zXZ\0\0\x04");
    rig.sh("mkfifo e.pipe; mkdir f.d").exits(0);
    for _ in 0..2 {
        let ran = rig.run("tail *.*").exits(1);
        let ran = ran
            .says("a.log line 2")
            .says("--skip-lines")
            .says("cut short");
        ran.says("compressed with xz")
            .says("e.pipe is not a regular file");
    }
    tail(&rig, "a.log --skip-lines 2");
    rig.write("c.gz", packed);
    rig.sh("rm d.xz e.pipe").exits(0);
    tail(&rig, "*.*");
    let mut numbers = rig.numbers("dump");
    numbers.sort();
    assert_eq!(numbers, upto(5000));
}

#[test]
fn exports_that_overlap_are_deduplicated() {
    let rig = Rig::new();
    let arguments = "orders-* --format csv --dedup-key .payload.id --json";
    rig.write("orders-1.csv", "id,sum\n1,5\n2,6\n");
    tail(&rig, arguments);
    rig.write("orders-2.csv.gz", gzip("id,sum\n2,6\n3,7\n"));
    for (enqueued, duplicates) in [(1, 1), (0, 0)] {
        let summary = tail(&rig, arguments).row();
        assert_eq!(
            [&summary["enqueued"], &summary["duplicates"]],
            [enqueued, duplicates]
        );
    }
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn mistakes_in_the_arguments_are_refused() {
    let rig = Rig::new();
    rig.write("a[1].log", events(1..=1));
    rig.run("tail a[1].log typo.log").exits(2).says("typo.log");
    rig.run("tail .").exits(2).says("directory");
    rig.run("tail a[").exits(2).says("not a glob");
    rig.run("tail a* --format raw").exits(2).says("enqueue");
    rig.run("tail a* --skip-lines 1").exits(2).says("one file");
    assert_eq!(rig.lanes(), [0; 4]);
    tail(&rig, "./a[1].log a*");
    assert_eq!(rig.numbers("dump"), [1]);
}

#[test]
fn following_waits_for_its_file_and_for_room_and_ends_on_a_signal() {
    let rig = Rig::holding(0, "max_size = '3kB'");
    let mut follower = rig.start("tail --follow log");
    wait_for(|| rig.status().get("tail_behind_bytes").is_some());
    rig.write("log", events(1..=100));
    wait_for(|| {
        rig.run("forward --to file:out").exits(0);
        rig.read("out") == events(1..=100)
    });
    assert_eq!(follower.signal(Signal::TERM), Some(0));
}

#[test]
fn racing_and_killed_runs_store_each_line_once() {
    let rig = Rig::new();
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..20 {
        append(&rig, "log", events(round * 3000 + 1..=round * 3000 + 3000));
        let racers = [rig.start("tail log* --follow"), rig.start("tail log*")];
        if round % 4 == 3 {
            rig.sh(&format!("mv log log.{round}; touch log; gzip log.{round}"))
                .exits(0);
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..40)));
        drop(racers);
    }
    for mut racer in [(); 3].map(|()| rig.start("tail log*")) {
        assert_eq!(racer.wait(), Some(0));
    }
    assert!(stored(&rig) == events(1..=60_000));
}

#[test]
fn bookmarks_of_files_that_are_gone_do_not_pile_up() {
    // The second is what an unquoted glob comes to.
    for is_quoted in [true, false] {
        let rig = Rig::new();
        let mut sizes = Vec::new();
        for day in 0..16 {
            rig.sh("rm -f day-*").exits(0);
            for n in day * 20 + 1..=day * 20 + 20 {
                rig.write(&format!("day-{n}"), events(n..=n));
            }
            let files = if is_quoted { "'day-*'" } else { "day-*" };
            assert_eq!(rig.sh(&format!("spool tail {files}")).exits(0).err, "");
            sizes.push(rig.read("s/queues/default/bookmarks").len());
        }
        assert_eq!(rig.lanes(), [320, 0, 0, 0]);
        assert!(sizes[7] > 1000 && sizes[15] < sizes[7] * 3 / 2, "{sizes:?}");
    }
}

#[test]
#[ignore = "needs strace"]
fn with_nothing_new_no_log_is_opened_and_nothing_is_written() {
    let rig = Rig::new();
    for n in 1..=50 {
        rig.write(&format!("app.log.{n}.gz"), gzip(events(n..=n)));
    }
    rig.write("app.log", events(51..=51));
    tail(&rig, "app.log*");
    rig.sh("for n in $(seq 50 -1 1); do mv app.log.$n.gz app.log.$((n + 1)).gz; done")
        .exits(0);
    rig.sh("strace -f -o calls -e trace=openat,fsync,fdatasync spool tail 'app.log*'")
        .exits(0);
    let calls = rig.read("calls");
    assert!(calls.contains("state"), "{calls}");
    assert!(
        !calls.contains("app.log") && !calls.contains("sync("),
        "{calls}"
    );
    assert_eq!(rig.lanes(), [51, 0, 0, 0]);
}

#[test]
fn what_will_never_be_stored_is_reported_with_its_cure_and_fails_the_check() {
    let rig = Rig::holding(0, "max_size = '3kB'");
    rig.write("a.log", format!("1\n\"{}\"\n2\n", "x".repeat(5000)));
    rig.write("b.log", b"BZh11AY&SY\0\0");
    rig.write("c.log", "3\n");
    let ran = rig.run("tail *.log").exits(1);
    ran.says("raise max_size")
        .says("--skip-lines")
        .says("bzip2; decompress it");
    rig.run("status --check")
        .exits(69)
        .says("max_size")
        .says("bzip2");
    tail(&rig, "a.log --skip-lines 2");
    rig.sh("rm b.log").exits(0);
    rig.run("status --check").exits(0);
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn the_file_label_is_the_path_under_which_a_file_was_first_read() {
    let rig = Rig::new();
    rig.write("log", events(1..=1));
    rig.write("other", events(3..=3));
    tail(&rig, "log* --file-label from");
    append(&rig, "log", events(2..=2));
    rig.sh("mv log log.1").exits(0);
    tail(&rig, "log* --file-label from");
    rig.run("enqueue other log.1 --file-label from").exits(0);
    let rows = rig.run("dump").rows();
    let labels = rows
        .iter()
        .map(|row| row["labels"]["from"].as_str().unwrap());
    let paths = ["log", "log", "other", "log.1", "log.1"].map(|name| rig.path(name));
    assert_eq!(Vec::from_iter(labels.map(std::path::PathBuf::from)), paths);
    rig.run("enqueue -d 1 --file-label from")
        .exits(2)
        .says("only with files");
}
