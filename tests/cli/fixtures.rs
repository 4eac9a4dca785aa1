//! A spool of each released format version opens, whole, in this one.

use crate::support::servers::SmallDisk;
use crate::support::{PROJECT, Rig, rows};

/// Copies a version's folder to `fixture`, and one of its spools to `s`.
fn unpack(rig: &Rig, version: &str, spool: &str) {
    rig.sh(&format!(
        "cp -r '{PROJECT}/fixtures/{version}' fixture; mkdir -p s; cp -r fixture/{spool}/. s; chmod -R go-w s"
    ))
    .exits(0);
}

/// Returns how many records there are.
#[track_caller]
fn assert_lists_as_it_did(rig: &Rig, script: &str) -> usize {
    let listed = rig.sh(script).exits(0).rows();
    let expected = rows(&rig.read("fixture/records.jsonl"));
    assert_eq!(listed.len(), expected.len());
    // A later release may add fields.
    for (now, then) in listed.iter().zip(&expected) {
        let mut fields = then.as_object().unwrap().iter();
        assert!(fields.all(|(field, value)| now[field] == *value), "{now}");
    }
    listed.len()
}

const LIST_VERSION_1: &str = "spool dump; spool dlq inspect; spool defer inspect";

#[test]
fn a_spool_of_version_1_opens_whole() {
    let rig = Rig::new();
    unpack(&rig, "v1", "spool");
    let count = assert_lists_as_it_did(&rig, LIST_VERSION_1);
    assert_eq!(
        (rig.lanes(), &rig.run("mode").row()["sources"]["late"]),
        ([3, 1, 5, 1], &"defer".into())
    );
    assert_eq!(
        rig.run("logstash import fixture/main --json")
            .exits(0)
            .row()["imported"],
        0
    );
    rig.sh("spool enqueue -d 1; spool dlq replay --all --force; spool defer replay; spool forward --to file:out")
        .exits(0);
    assert_eq!(
        (rig.lanes(), rig.read("out").lines().count()),
        ([0; 4], count + 1)
    );
}

#[test]
fn a_request_that_version_1_had_in_flight_is_still_in_doubt() {
    let rig = Rig::new();
    unpack(&rig, "v1", "interrupted");
    rig.run("enqueue -d 5").exits(0);
    rig.run("forward --to - --in-doubt hold").exits(65);
    let held = rig.run("dlq inspect --reason in-doubt --payload").out;
    let sent = rig.run("forward --to -").exits(0).out;
    assert_eq!((&*held, &*sent), ("1\n2\n", "3\n4\n5\n"));
}

#[test]
#[ignore = "needs root, to mount"]
fn version_1_is_upgraded_and_emptied_on_a_full_disk() {
    for kind in ["tmpfs", "ext4"] {
        let rig = Rig::new();
        let disk = SmallDisk::mount(&rig, kind);
        // There is not even a reserve.
        unpack(&rig, "v1", "spool");
        disk.fill();
        rig.run("pause").exits(0);
        assert_eq!(
            std::fs::read(rig.path("s/queues/default/state"))
                .unwrap()
                .chunks(32 << 10)
                .map(|copy| copy[4])
                .max(),
            Some(3)
        );
        assert_lists_as_it_did(&rig, LIST_VERSION_1);
        rig.sh(
            "spool resume; spool dlq purge --all; spool retry --all; spool forward --to file:out",
        )
        .exits(0);
        let sent = rig.read("out").lines().count();
        assert_eq!((sent, rig.lanes()), (4, [0, 0, 0, 1]), "{kind}");
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn version_1_is_read_as_it_is_on_a_read_only_disk() {
    let rig = Rig::new();
    let _disk = SmallDisk::mount(&rig, "tmpfs");
    unpack(&rig, "v1", "spool");
    rig.sh("mount -o remount,ro s").exits(0);
    assert_lists_as_it_did(&rig, LIST_VERSION_1);
    assert_eq!(rig.lanes(), [3, 1, 5, 1]);
    rig.run("pause").exits(1).says("Read-only");
}

#[test]
fn a_spool_of_version_2_opens_whole() {
    let rig = Rig::new();
    unpack(&rig, "v2", "spool");
    assert_eq!(assert_lists_as_it_did(&rig, "spool find --all"), 13);
    rig.run("verify").exits(0);
    assert_eq!(rig.run("status -q partner").row()["blocked_keys"], 1);

    // The log's position and the dedup keys hold.
    rig.sh(r#"printf '{"n":1}\n{"n":7}\n' >> fixture/app.log"#)
        .exits(0);
    let stored = rig.run("tail -q orders fixture/app.log --json").row();
    assert_eq!([&stored["enqueued"], &stored["duplicates"]], [1, 1]);

    // The target that lacked event 6 gets it, and the other does not get it again.
    rig.run("dlq purge -q partner --all").exits(0);
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("dump -q books"), [5, 1, 2, 3, 4, 6, 7]);
    assert_eq!(rig.numbers("dump -q partner"), [5]);
    assert_eq!(rig.run("status -q partner").row()["totals"]["delivered"], 5);
}

#[test]
fn a_spool_of_version_3_opens_whole() {
    let rig = Rig::new();
    unpack(&rig, "v3", "spool");
    assert_eq!(assert_lists_as_it_did(&rig, "spool find --all"), 18);
    rig.run("verify").exits(0);
    // It reads every position, and would fail if one were lost.
    rig.run("tail -q logs 'fixture/logs/*'").exits(0);

    // Each target gets what it lacked, and nothing else.
    rig.sh("spool mode -q b open; spool dlq replay -q orders --all; spool forward -q orders")
        .exits(0);
    assert_eq!(rig.numbers("dump -q a"), [2, 3]);
    assert_eq!(rig.numbers("dump -q b"), [1, 2, 3]);
}
