//! What happens to new events in each mode.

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
            (0..60).for_each(|n| {
                drop(
                    rig.feed("enqueue", events(n * 100 + 1..=n * 100 + 100))
                        .exits(0),
                )
            })
        });
        wait_for(|| rig.status()["deferred"].as_u64() >= Some(1000));
        rig.run("defer replay --open").exits(0);
    });
    assert_eq!(
        (rig.numbers("dump"), rig.lanes()),
        (upto(6000), [6000, 0, 0, 0])
    );
}
