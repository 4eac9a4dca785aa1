//! What happens to new events in each mode.

use std::io::Write;

use crate::support::{Rig, events, upto, wait_for};

#[test]
fn each_mode_does_its_own_thing_and_logs_nothing() {
    let rig = Rig::holding(1, "transaction_log = 'log'");
    for (mode, code) in [("defer", 0), ("discard", 0), ("reject", 69)] {
        rig.run(&format!("mode {mode} -q default")).exits(0);
        let ran = rig
            .feed("enqueue --log-file log", events(2..=2))
            .exits(code);
        assert_eq!(ran.err.contains("ProcessingClosed"), mode == "reject");
    }
    assert_eq!(
        (rig.lanes(), rig.status()["totals"]["discarded"].as_u64()),
        ([1, 0, 0, 1], Some(1))
    );
    assert_eq!(
        (
            rig.read("log").as_str(),
            rig.run("dump -q log --count").out.as_str()
        ),
        ("", "1\n")
    );
    rig.run("mode open -q default")
        .exits(0)
        .says("defer replay");
}

#[test]
fn a_sources_mode_wins_over_the_queues() {
    let rig = Rig::new();
    rig.sh("spool mode reject; spool mode defer --source erp; spool enqueue --source erp -d '{\"n\":1}'").exits(0);
    rig.run("enqueue --source crm -d 1").exits(69);
    assert_eq!(rig.run("mode").row()["sources"]["erp"], "defer");
    rig.run("mode --source erp --clear").exits(0);
    rig.run("enqueue --source erp -d 1").exits(69);
    assert_eq!(rig.numbers("defer inspect"), [1]);
    rig.run("defer purge --label source=erp").exits(0);
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn opening_under_a_busy_writer_lets_nothing_overtake_or_be_stranded() {
    let rig = Rig::new();
    rig.run("mode defer").exits(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in 0..60 {
                let batch = events(n * 100 + 1..=n * 100 + 100);
                rig.feed("enqueue", batch).exits(0);
            }
        });
        wait_for(|| rig.status()["deferred"].as_u64() >= Some(1000));
        rig.run("defer replay --open").exits(0);
    });
    assert_eq!(
        (rig.numbers("dump"), rig.lanes()),
        (upto(6000), [6000, 0, 0, 0])
    );
}

#[test]
fn a_replay_of_deferred_events_starts_expire_after_afresh() {
    for replay in ["defer replay", "defer replay --open"] {
        let rig = Rig::new();
        rig.run("mode defer").exits(0);
        rig.feed("enqueue", events(1..=3)).exits(0);
        rig.run(replay).exits(0);
        rig.run("mode open").exits(0);
        // An expired letter's message has the time that the wait was counted from.
        let arrived = rig.run("dump").row()["enqueued_at"].clone();
        rig.configure("expire_after = '1ms'");
        rig.sh("sleep 0.01; spool forward --to -").exits(65);
        let letters = rig.letters();
        assert_eq!(letters.len(), 3);
        let message = letters[0]["error"]["message"].as_str().unwrap();
        let (_, since) = message.split_once("waited since ").unwrap();
        let since = since.split(',').next().unwrap();
        assert!(since > arrived.as_str().unwrap(), "{replay}: {message}");
    }
}

#[test]
#[ignore = "needs faketime"]
fn events_deferred_for_longer_than_expire_after_are_sent() {
    let rig = Rig::new();
    rig.configure("expire_after = '1d'");
    rig.run("mode defer").exits(0);
    rig.sh("faketime -f -3d spool enqueue -d 1; spool defer replay --open")
        .exits(0);
    assert_eq!(rig.run("forward --to -").exits(0).out, "1\n");
}

#[test]
fn a_locked_transaction_log_is_waited_for_only_once() {
    let rig = Rig::holding(20, "transaction_log = 'log'\nto = 'exec:cat >> out'");
    let lock = std::fs::File::open(rig.path("s/queues/log")).unwrap();
    lock.lock().unwrap();
    rig.run("forward --log-file warnings").exits(0);
    assert_eq!(rig.read("out").matches("\"n\"").count(), 20);
    let warnings = rig.read("warnings");
    assert!(warnings.lines().count() > 2, "{warnings}");
    assert_eq!(warnings.matches("after 1s").count(), 1, "{warnings}");
    assert_eq!(rig.status()["totals"]["unlogged"], 20);
}

#[test]
fn a_transaction_log_is_written_again_once_its_lock_is_free() {
    let rig = Rig::holding(1, "transaction_log = 'log'");
    let lock = std::fs::File::open(rig.path("s/queues/log")).unwrap();
    lock.lock().unwrap();
    let mut writer = rig.start("enqueue");
    let mut stdin = writer.0.stdin.take().unwrap();
    stdin.write_all(events(2..=2).as_bytes()).unwrap();
    wait_for(|| rig.status()["totals"]["unlogged"] == 1);
    lock.unlock().unwrap();
    stdin.write_all(events(3..=3).as_bytes()).unwrap();
    drop(stdin);
    assert_eq!(writer.wait(), Some(0));
    assert_eq!(rig.run("dump -q log --count").out, "2\n");
}
