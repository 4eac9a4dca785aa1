//! `spool backup`, and restoring from it.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{PROJECT, Rig, events, upto};

/// Puts the backup in the place of the spool.
fn restore(rig: &Rig, backup: &str) {
    rig.sh(&format!("rm -rf s; cp -a {backup} s")).exits(0);
}

fn names_in(rig: &Rig) -> Vec<String> {
    let listing = rig.sh("ls -A").exits(0).out;
    listing.lines().map(str::to_owned).collect()
}

#[test]
fn a_restored_spool_carries_on_where_the_backup_was_made() {
    let rig = Rig::holding(30, "dedup_key = '.payload.n'\nsegment_size = 1000");
    rig.run("forward --to - --limit 3").exits(0);
    rig.run("hold --where '.payload.n % 10 == 0'").exits(0);
    rig.run("dlq purge --where '.payload.n == 20'").exits(0);
    rig.run("mode defer --source late").exits(0);
    rig.feed("enqueue --source late", events(31..=31)).exits(0);
    let listings = "spool dump; spool dlq inspect; spool defer inspect; spool mode --json";
    let before = rig.sh(listings).exits(0).out;
    let files = rig.files("s");

    let summary = rig.run("backup backups/first/ --json").exits(0).row();
    assert_eq!(summary, json!({"queues": 1, "events": 27, "lost": 0}));
    assert!(rig.files("s") == files, "the spool was changed");
    let mode = rig.path("backups/first").metadata().unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o700);

    restore(&rig, "backups/first");
    assert_eq!(rig.sh(listings).exits(0).out, before);
    assert_eq!(rig.lanes(), [24, 0, 2, 1]);
    assert!(!rig.stores("{\"n\":20}") && !rig.stores("{\"n\":3}"));
    let summary = rig.feed("enqueue --json", events(1..=32)).exits(0).row();
    assert_eq!([&summary["enqueued"], &summary["duplicates"]], [1, 31]);
    assert_eq!(rig.run("forward --to -").exits(0).rows().len(), 25);
    assert_eq!(rig.lanes(), [0, 0, 2, 1]);
}

#[test]
fn a_backup_is_whole_while_events_move_between_lanes() {
    let rig = Rig::holding(3000, "segment_size = '16KiB'\ndlq_segment_size = '16KiB'");
    let mut churn = rig.start_sh(
        "until [ -e stop ]; do
            spool hold --contains 7; spool hold --all
            spool dlq replay --contains 3; spool dlq replay --all
        done",
    );
    for n in 0..6 {
        rig.run(&format!("backup b{n}")).exits(0);
        rig.run(&format!("verify --dir b{n}")).exits(0);
        let mut numbers = rig.numbers(&format!("dump --dir b{n}"));
        numbers.extend(rig.numbers(&format!("dlq inspect --dir b{n}")));
        numbers.sort_unstable();
        assert!(numbers == upto(3000), "{} events", numbers.len());
    }
    rig.write("stop", "");
    assert_eq!(churn.wait(), Some(0));
}

#[test]
fn the_directory_must_be_new_or_empty_and_a_failure_leaves_nothing() {
    let rig = Rig::holding(2, "");
    rig.write("used/file", "mine");
    rig.run("backup used").exits(2).says("used is not empty");
    rig.run("backup used/file")
        .exits(2)
        .says("cannot back up to");
    rig.run("backup s").exits(2).says("s is not empty");
    rig.run("backup b -q other").exits(2).says("no queue named");
    rig.sh("mkdir empty; spool backup empty").exits(0);
    assert_eq!(rig.numbers("dump --dir empty"), [1, 2]);

    std::fs::remove_file(rig.path("s/queues/default/state")).unwrap();
    rig.run("backup b").exits(1).says("spool repair");
    assert_eq!(names_in(&rig), ["empty", "s", "used"]);
}

#[test]
fn damage_is_reported_and_the_rest_is_backed_up() {
    let rig = Rig::holding(3, "");
    let (path, mut bytes) = rig.files("s/queues/default/pending").remove(0);
    let at = memchr::memmem::find(&bytes, b"{\"n\":2}").unwrap();
    bytes[at] ^= 1;
    std::fs::write(path, bytes).unwrap();
    let ran = rig
        .run("backup b --json")
        .exits(65)
        .says("not in the backup");
    assert_eq!(ran.row(), json!({"queues": 1, "events": 2, "lost": 1}));
    restore(&rig, "b");
    assert_eq!(rig.numbers("dump"), [1, 3]);
    rig.run("verify").exits(0);
}

#[test]
fn settings_that_were_not_trusted_do_not_become_so() {
    let rig = Rig::holding(1, "to = 'exec:touch ran'");
    rig.chmod("s/spool.toml", 0o666);
    rig.run("backup b").exits(0).says("as spool.toml.untrusted");
    assert_eq!(rig.read("b/spool.toml.untrusted"), rig.read("s/spool.toml"));
    assert!(!rig.path("b/spool.toml").exists());
}

#[test]
fn a_spool_of_the_first_format_is_backed_up_as_it_is() {
    let rig = Rig::new();
    rig.sh(&format!(
        "cp -r '{PROJECT}/fixtures/v1/spool' s; spool backup b"
    ))
    .exits(0);
    let listings = "spool verify; spool dump; spool dlq inspect; spool defer inspect";
    let before = rig.sh(listings).exits(0).out;
    restore(&rig, "b");
    assert_eq!(rig.sh(listings).exits(0).out, before);
}
