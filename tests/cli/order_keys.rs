//! `order_key`: order within a key, and concurrency across keys.

use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events};

/// Event `n` has the `n`th of these keys.
fn keyed(endpoint: &Endpoint, keys: &str, settings: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(&format!(
        "{}order_key = '.payload.who'\n{settings}",
        endpoint.to()
    ));
    let events = keys
        .chars()
        .zip(1..)
        .map(|(who, n)| json!({"n": n, "who": who}).to_string());
    rig.feed("enqueue", events.collect::<String>()).exits(0);
    rig
}

#[test]
fn a_dead_letter_blocks_only_its_key_and_status_says_how_to_free_it() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = keyed(&endpoint, "abab", "");
    rig.run("forward").exits(69);
    assert_eq!(
        (endpoint.taken(), rig.numbers("dump")),
        (vec![2, 4], vec![3])
    );
    let status = rig.run("status --check").exits(69).row();
    assert_eq!(
        json!([status["blocked_keys"], status["eta_seconds"]]),
        json!([1, null])
    );
    let table = rig.run("status --table").out;
    assert!(
        table.contains("\"a\" by") && table.contains("dlq replay"),
        "{table}"
    );

    rig.feed("enqueue", r#"{"n":5,"who":"a"} {"n":6,"who":"c"}"#);
    let body = rig.run("forward --dry-run").exits(0).row()["body"].clone();
    assert_eq!(body, r#"{"n":6,"who":"c"}"#);

    endpoint.answer(|_| 200);
    rig.run("dlq replay --all").exits(0);
    assert_eq!(rig.status()["blocked_keys"], 0);
    rig.run("forward").exits(0);
    assert_eq!(endpoint.taken(), [2, 4, 1, 3, 5, 6]);
}

#[test]
fn a_purge_frees_the_key() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = keyed(&endpoint, "aab", "body = 'ndjson'");
    rig.run("forward").exits(69);
    rig.sh("spool dlq purge --all; spool forward").exits(0);
    assert_eq!((endpoint.taken(), rig.lanes()), (vec![3, 2], [0; 4]));
}

#[test]
fn different_keys_are_in_flight_together() {
    let all_four = Arc::new(Barrier::new(4));
    let endpoint = Endpoint::new(move |_| {
        all_four.wait();
        200
    });
    let rig = keyed(&endpoint, "aabbccdd", "concurrency = 4");
    rig.run("forward").exits(0);
    let mut taken = endpoint.taken();
    taken.chunks_mut(4).for_each(<[u64]>::sort);
    assert_eq!(taken, [1, 3, 5, 7, 2, 4, 6, 8]);
}

#[test]
fn an_event_whose_key_cannot_be_worked_out_dies_alone() {
    let endpoint = Endpoint::new(|_| 200);
    let rig = Rig::new();
    rig.configure(&format!("{}order_key = '.payload.n + 1'", endpoint.to()));
    rig.feed("enqueue", r#"{"n":"x"} {"n":2}"#).exits(0);
    let shown = rig.run("forward --dry-run --limit 2").exits(0).rows();
    assert_eq!(
        (shown.len(), &shown[0]["code"]),
        (2, &json!("event:order_key"))
    );
    rig.run("forward").exits(65);
    assert_eq!(rig.letters()[0]["error"]["code"], "event:order_key");
    assert_eq!(endpoint.taken(), [2]);
}

#[test]
fn a_key_that_could_differ_from_run_to_run_is_refused() {
    for settings in [
        "order_key = '.['",
        "order_key = 'now'",
        "order_key = '.id'\nordering = 'sequential'",
    ] {
        let rig = Rig::new();
        rig.configure(&format!("to = 'file:out'\n{settings}"));
        rig.sh("spool enqueue -d 1; spool forward")
            .exits(2)
            .says("order_key");
    }
}

#[test]
fn a_held_event_that_is_replayed_passes_none_that_came_before_it() {
    for order in ["order_key = '.payload.n % 2'", "ordering = 'sequential'"] {
        let rig = Rig::holding(9, order);
        rig.sh("spool hold --where '.payload.n % 3 == 0'; spool dlq replay --all")
            .exits(0);
        assert_eq!(rig.run("forward --to -").exits(0).out, events(1..=9));
    }
}
