//! Features used together: `copy_to`, limits on room, dedup keys, commands and changes of the settings.

use crate::support::servers::SmallDisk;
use crate::support::{Rig, events, upto, wait_for};

const FAN: &str = "[queues.default]\ncopy_to = ['a', 'b']\n\
                   [queues.a]\nto = 'file:../a'\n[queues.b]\nto = 'file:../b'\n";

/// Three events that `a` has sent, and that `b`, which is open again, lacks.
fn half_copied(settings: &str) -> Rig {
    let rig = Rig::holding(3, settings);
    rig.sh("spool mode -q b reject; spool forward || spool mode -q b open")
        .exits(0);
    rig
}

#[test]
fn who_has_an_event_stays_with_it_whatever_is_done_to_it() {
    for steps in [
        "",
        "spool dlq edit --all --jq '.labels.seen = \"yes\"'",
        "spool dlq purge --all --archive kept; spool dlq import kept",
        "spool dlq move --all --to-queue b; spool dlq move -q b --all --to-queue default",
    ] {
        let rig = half_copied(FAN);
        assert_eq!(rig.run("dump --limit 1").row()["copied_to"][0], "a");
        rig.sh(&format!(
            "export SPOOL_QUEUE=default; spool hold --all
             {steps}
             spool dlq replay --all; spool forward"
        ))
        .exits(0);
        assert_eq!(
            ["a", "b"].map(|it| rig.read(it)),
            [(); 2].map(|()| events(1..=3)),
            "{steps}"
        );
    }
}

#[test]
fn a_changed_condition_kills_nothing_that_a_target_has() {
    let rig = half_copied(FAN);
    rig.configure(&FAN.replace("'a', 'b'", "{ queue = 'a', where = '.payload.n > 9' }"));
    rig.run("forward").exits(0);
    assert_eq!((rig.read("a"), rig.letters().len()), (events(1..=3), 0));
}

#[test]
fn letters_that_are_replayed_one_by_one_reach_a_target_in_order_of_arrival() {
    let rig = Rig::holding(3, FAN);
    rig.sh("spool hold -q default --all; for n in 3 1 2; do spool dlq replay -q default --where \".payload.n == $n\"; done")
        .exits(0);
    rig.run("forward").exits(0);
    assert_eq!(rig.read("a"), events(1..=3));
}

#[test]
fn one_run_takes_a_backlog_through_small_targets_and_drops_none() {
    let rig = Rig::holding(
        300,
        "[queues.default]\ncopy_to = ['a', 'half']
         [queues.half]\ncopy_to = ['b']\nmax_size = '7kB'
         [queues.a]\nto = 'file:../a'\nmax_size = '5kB'\nwhen_full = 'drop-oldest'
         [queues.b]\nto = 'file:../b'\nmax_size = '3kB'",
    );
    assert_eq!(rig.run("forward --quiet").exits(0).err, "");
    assert_eq!(
        [rig.read("a"), rig.read("b")],
        [events(1..=300), events(1..=300)]
    );

    let _follower = rig.start("forward --follow");
    rig.feed("enqueue", events(301..=600)).exits(0);
    wait_for(|| rig.read("a") == events(1..=600) && rig.read("b") == events(1..=600));
}

#[test]
fn an_event_that_a_target_could_never_hold_dies_and_the_others_still_get_it() {
    let rig = Rig::holding(0, &format!("{FAN}max_size = '2kB'"));
    let large = format!("{{\"n\":0,\"pad\":\"{}\"}}\n", "x".repeat(3000));
    rig.feed("enqueue", large.clone() + &events(1..=2)).exits(0);
    rig.run("forward").exits(65);
    assert_eq!(rig.letters()[0]["error"]["code"], "route:too_large");
    assert_eq!(rig.read("b"), events(1..=2));

    rig.configure(FAN);
    rig.sh("spool dlq replay -q default --all; spool forward")
        .exits(0);
    assert_eq!(rig.read("a"), large.clone() + &events(1..=2));
    assert_eq!(rig.read("b"), events(1..=2) + &large);
}

#[test]
fn an_event_that_would_reach_one_queue_by_two_ways_dies() {
    let rig = Rig::holding(
        3,
        "[queues.default]
         copy_to = [{ queue = 'a', where = '.payload.n <= 2' }, { queue = 'b', where = '.payload.n >= 2' }]
         [queues.b]\ncopy_to = ['a']\n[queues.a]",
    );
    rig.run("forward").exits(65).says("could reach a twice");
    assert_eq!(rig.numbers("dump"), [1, 3]);
}

#[test]
fn a_letter_that_comes_back_through_the_source_is_no_duplicate() {
    let rig = Rig::holding(
        1,
        "[queues.default]\ncopy_to = ['a']\n[queues.a]\ndedup_key = '.payload.n'",
    );
    rig.sh(
        "spool forward; spool hold -q a --all; spool dlq move -q a --all --to-queue default
            spool dlq replay -q default --all; spool enqueue -d '{\"n\":1}'; spool forward",
    )
    .exits(0);
    assert_eq!(rig.numbers("dump -q a"), [1]);
}

#[test]
fn a_source_that_drops_its_oldest_goes_on_serving_the_targets_that_are_open() {
    let dropping = "['a', 'b']\nmax_size = '2kB'\nwhen_full = 'drop-oldest'";
    let rig = Rig::holding(0, &FAN.replace("['a', 'b']", dropping));
    rig.run("mode -q b reject").exits(0);
    for first in (1..100).step_by(10) {
        rig.feed("enqueue", events(first..=first + 9)).exits(0);
        rig.run("forward").exits(75);
    }
    assert_eq!(rig.read("a"), events(1..=100));
}

#[test]
fn a_condition_that_fails_on_every_event_is_a_fault_of_the_settings() {
    let rig = Rig::holding(
        30,
        &FAN.replace("'b']", "{ queue = 'b', where = '.payload.n.x' }]"),
    );
    rig.run("forward").exits(2).says("30 events in a row");
    assert_eq!(rig.numbers("dump"), upto(30));
}

#[test]
fn there_may_be_more_targets_than_descriptors() {
    let names = Vec::from_iter((0..80).map(|n| format!("t{n}")));
    let tables: String = names.iter().map(|it| format!("[queues.{it}]\n")).collect();
    let rig = Rig::holding(
        1,
        &format!("[queues.default]\ncopy_to = {names:?}\n{tables}"),
    );
    rig.sh("ulimit -n 64; spool forward").exits(0);
    assert_eq!(rig.numbers("dump"), [1; 80]);
}

#[test]
fn an_event_that_was_dropped_for_room_is_no_duplicate() {
    let settings =
        "to = 'file:../out'\nmax_size = '2kB'\nwhen_full = 'drop-oldest'\ndedup_key = '.payload.n'";
    let rig = Rig::holding(100, settings);
    for _ in 0..2 {
        rig.feed("enqueue", events(1..=1) + &events(100..=100))
            .exits(0);
    }
    let kept = rig.numbers("dump");
    assert_eq!(kept[kept.len() - 3..], [99, 100, 1]);
}

#[test]
fn hold_and_replay_keep_a_letters_block_and_an_events_time() {
    let rig = Rig::holding(2, "order_key = '.labels.key'");
    rig.sh("spool enqueue --delay 30d -d '{\"n\":3}'
            spool forward --to 'exec:exit 65' || spool dlq replay --all
            spool hold --where '.payload.n != 2'")
        .exits(0);
    assert_eq!(rig.run("forward --to -").exits(69).out, "");
    rig.run("dlq replay --all").exits(0);
    assert_eq!(rig.run("forward --to -").exits(0).out, events(1..=2));
}

#[test]
fn a_bad_event_that_outlasts_max_time_does_not_keep_the_others_waiting() {
    let script = "grep -qv :1 || { sleep 3; exit 1; }";
    let rig = Rig::holding(5, &format!("to = 'exec:{script}'"));
    rig.run("forward --max-time 2s").exits(75);
    rig.run("forward").exits(75);
    assert_eq!(rig.lanes(), [0, 1, 0, 0]);
    assert_eq!(rig.run("dump").row()["tries"], 0);
}

#[test]
fn a_spread_replay_keeps_the_later_events_of_its_keys_waiting() {
    let rig = Rig::holding(3, "order_key = '.labels.key'");
    rig.sh("spool hold --where '.payload.n < 3'; spool dlq replay --all --spread 2h")
        .exits(0);
    assert_eq!(rig.run("forward --to -").exits(75).out, events(1..=1));
}

#[test]
fn a_condition_that_fails_keeps_the_event_from_its_own_target_alone() {
    let rig = Rig::holding(
        1,
        &FAN.replace("'b']", "{ queue = 'b', where = '.payload.n.x' }]"),
    );
    rig.run("forward").exits(65);
    rig.configure(FAN);
    assert_eq!(
        [rig.read("a"), rig.read("b")],
        [events(1..=1), String::new()]
    );
    rig.sh("spool dlq replay -q default --all; spool forward")
        .exits(0);
    assert_eq!(
        [rig.read("a"), rig.read("b")],
        [events(1..=1), events(1..=1)]
    );
}

#[test]
#[ignore = "needs root, to mount"]
fn a_full_disk_is_emptied_through_copy_to() {
    for kind in ["tmpfs", "ext4"] {
        let rig = Rig::new();
        let disk = SmallDisk::mount(&rig, kind);
        rig.configure(FAN);
        let padded = events(1..=2000).replace('}', &format!(",\"x\":\"{}\"}}", "x".repeat(1000)));
        rig.feed("enqueue", padded.clone()).exits(0);
        disk.fill();
        rig.run("forward").exits(0);
        assert!(rig.read("a") == padded && rig.read("b") == padded, "{kind}");
    }
}
