//! What a queue keeps: `when_full`, `compress` and `keep_delivered`.

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events};

#[test]
fn the_oldest_pending_events_are_dropped_counted_and_alerted_once() {
    let rig = Rig::holding(
        2,
        "max_size = '2kB'\nwhen_full = 'drop-oldest'\nalert_command = 'cat >> \"$HOME/alerts\"'",
    );
    rig.run("hold --where '.payload.n == 1'").exits(0);
    rig.write("log", events(3..=52));
    let by_tail = rig.run("tail log --json").exits(0).row();
    let alerted_by_tail = rig.read("alerts");
    let by_enqueue = rig.feed("enqueue --json", events(53..=102)).exits(0).row();
    let dropped = [by_tail, by_enqueue].map(|summary| summary["dropped"].as_u64().unwrap());
    assert_eq!(rig.read("alerts"), alerted_by_tail);
    let kept = rig.numbers("dump");
    assert_eq!(kept, Vec::from_iter(kept[0]..=102));
    let status = rig.status();
    assert_eq!(status["totals"]["discarded"], kept[0] - 2);
    assert_eq!(dropped[0] + dropped[1], kept[0] - 2);
    assert!(status["bytes"].as_u64().unwrap() <= 2000);
    assert_eq!(rig.lanes(), [kept.len() as u64, 0, 1, 0]);
    let alerts = crate::support::rows(&rig.read("alerts"));
    assert_eq!((alerts.len(), &alerts[0]["kind"]), (1, &"dropped".into()));
}

#[test]
fn compression_can_be_switched_at_any_time() {
    let event = |n: u64| format!("{{\"n\":{n},\"pad\":\"{}\"}}\n", "words ".repeat(2000));
    let rig = Rig::new();
    let mut sizes = vec![0];
    for (n, compress) in [(1, true), (2, false), (3, true)] {
        rig.configure(&format!("compress = {compress}"));
        rig.feed("enqueue", event(n)).exits(0);
        sizes.push(rig.status()["bytes"].as_u64().unwrap());
    }
    let is_small: Vec<_> = sizes
        .windows(2)
        .map(|pair| pair[1] - pair[0] < 200)
        .collect();
    assert_eq!(is_small, [true, false, true]);
    assert_eq!(rig.numbers("dump --contains '\"n\":3'"), [3]);
    rig.sh("spool hold --all; spool dlq replay --all").exits(0);
    assert_eq!(
        rig.run("forward --to -").exits(0).out,
        [1, 2, 3].map(event).concat()
    );
}

#[test]
fn kept_deliveries_are_outside_the_counts_and_the_first_to_go() {
    let endpoint = Endpoint::new(|_| 201);
    let settings = format!("{}keep_delivered = '7d'\nmax_size = '1kB'", endpoint.to());
    let rig = Rig::holding(3, &settings);
    rig.run("forward").exits(0);
    let kept = rig.run("find --where '.payload.n == 2'").exits(0).row();
    assert_eq!(kept["lane"], "delivered");
    assert!(
        kept["answer"].as_str().unwrap().contains("said 201"),
        "{kept}"
    );
    assert_eq!(rig.status()["pending"], 0);

    rig.feed("enqueue", events(4..=15)).exits(0);
    assert!(!rig.numbers("find --all").contains(&1));
    rig.run("forward").exits(0);
    assert!(rig.numbers("find --all").contains(&15));
    rig.configure(&endpoint.to());
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("find --all"), [0; 0]);
}
