//! Ten million events, beside a million ten times.

use crate::race::{race, show, show_memory};
use crate::repeated;
use crate::support::Rig;

pub fn scale(rig: &Rig) {
    let ten = "events ".repeat(10);
    let big = format!("spool enqueue --dir big {ten}");
    let small = repeated("spool enqueue --dir small/$n events", 10);
    let [big_fill, small_fill] = race(rig, [("rm -rf big", &big), ("rm -rf small", &small)]);
    show(
        "Enqueue ten million",
        big_fill,
        "a million, ten times",
        small_fill,
    );
    for (what, command) in [
        ("400 `status`, on ten million", "status"),
        ("400 single `enqueue`, on ten million", "enqueue one"),
    ] {
        let [big, small] =
            ["big", "small/1"].map(|dir| repeated(&format!("spool --dir {dir} {command}"), 400));
        let [big, small] = race(rig, [("", &big), ("", &small)]);
        show(what, big, "on a million", small);
    }
    let drain = "forward --to file:/dev/null --dir";
    let big_refill = format!("rm -rf big; {big}");
    let small_refill = format!("rm -rf small; {small}");
    let drains = [
        format!("spool {drain} big"),
        repeated(&format!("spool {drain} small/$n"), 10),
    ];
    let [big, small] = race(
        rig,
        [(&big_refill, &drains[0]), (&small_refill, &drains[1])],
    );
    show("Drain ten million", big, "a million, ten times", small);
    show_memory(
        rig,
        "Enqueue ten million",
        &format!("enqueue --dir big {ten}"),
    );
    show_memory(rig, "Drain ten million", &format!("{drain} big"));
    // The first file of dead letters is full, and the letter lies near its end.
    rig.sh("rm -rf s; spool enqueue events events events; spool hold --all")
        .exits(0);
    let pick = "spool dlq inspect --ids --limit 2400000 | tail -n 1 > id";
    let [purge, find] = race(
        rig,
        [
            (pick, "spool dlq purge - < id"),
            (pick, "spool dlq inspect - < id"),
        ],
    );
    show(
        "Purge one letter from a 1 GiB file",
        purge,
        "finding it",
        find,
    );
}
