//! Delivered means taken, and only the guilty die.

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{Rig, events, rows, upto, wait_for};

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn one_bad_backend_of_two_kills_nothing_and_ends_no_run() {
    for shape in [
        "",
        "concurrency = 4",
        "body = 'ndjson'\nbatch = 10",
        "ordering = 'sequential'",
    ] {
        let turn = AtomicU64::new(0);
        let endpoint = Endpoint::new(move |_| [500, 200][turn.fetch_add(1, Relaxed) as usize % 2]);
        let rig = Rig::holding(200, &(endpoint.to() + shape));
        rig.run("forward").exits(0);
        assert_eq!((sorted(endpoint.taken()), rig.lanes()), (upto(200), [0; 4]));
    }
}

#[test]
fn an_answer_that_may_be_either_side_s_fault_kills_only_the_event_that_always_draws_it() {
    for status in [402, 403, 404, 409, 431, 451, 500] {
        let endpoint = Endpoint::new(move |_| status);
        let rig = Rig::holding(20, &endpoint.to());
        rig.run("forward").exits(75);
        assert_eq!(rig.lanes(), [20, 0, 0, 0]);
        endpoint.answer(move |request| if request.has_any(&[2]) { status } else { 200 });
        rig.run("forward").exits(65);
        assert_eq!(
            (endpoint.taken().len(), rig.numbers("dlq inspect")),
            (19, vec![2])
        );
    }
}

#[test]
fn a_rule_applies_to_a_success_and_can_make_one() {
    let endpoint = Endpoint::new(|request| match request.numbers()[..] {
        [2] => Reply::With(200, String::new(), "x".repeat(9000) + "\"ok\":false"),
        [3] => Reply::With(409, String::new(), "duplicate".into()),
        _ => Reply::With(200, String::new(), "\"ok\":true".into()),
    });
    let rules = "rules = [\
        { codes = ['http:200'], message = '\"ok\":false', then = 'reject' },\
        { codes = ['http:409'], message = 'duplicate', then = 'delivered' }]";
    let rig = Rig::holding(4, &(endpoint.to() + rules));
    let summary = rig.run("forward --json").exits(65).row();
    assert_eq!(
        (&summary["delivered"], endpoint.requests().len()),
        (&3.into(), 4)
    );
    assert_eq!(rig.numbers("dlq inspect --code http:200"), [2]);
}

#[test]
fn a_batch_keeps_its_members_and_key_through_a_long_outage_behind_a_gateway() {
    for ordering in ["continuous", "sequential"] {
        let endpoint = Endpoint::new(|_| 502);
        let settings = format!("{}body = 'ndjson'\nordering = '{ordering}'", endpoint.to());
        let rig = Rig::holding(5, &settings);
        for n in 6..=10 {
            rig.run("forward").exits(75);
            rig.feed("enqueue", events(n..=n)).exits(0);
        }
        endpoint.answer(|_| 200);
        rig.run("forward").exits(0);
        let requests = endpoint.requests();
        let taken = requests.iter().find(|request| request.was_taken).unwrap();
        let key = |request: &Request| request.headers["idempotency-key"].clone();
        assert_eq!((taken.numbers(), key(taken)), (upto(5), key(&requests[0])));
        assert_eq!(sorted(endpoint.taken()), upto(10));
    }
}

#[test]
fn under_hold_the_first_502_is_in_doubt_and_the_rest_of_the_outage_kills_nothing() {
    let endpoint = Endpoint::new(|_| 502);
    let settings = endpoint.to() + "in_doubt = 'hold'\nalert_command = 'cat >> alerts'";
    let rig = Rig::holding(10, &settings);
    for _ in 0..6 {
        rig.run("forward").exits(75);
    }
    assert_eq!(
        (rig.numbers("dlq inspect --reason in-doubt"), rig.lanes()),
        (vec![1], [9, 0, 1, 0])
    );
    let alerts = rows(&rig.read("alerts"));
    assert_eq!(
        [&alerts[0]["kind"], &alerts[1]["kind"]],
        ["in-doubt", "outage"]
    );
    endpoint.answer(|_| 200);
    rig.run("forward").exits(0);
    assert_eq!(endpoint.taken(), (2..=10).collect::<Vec<_>>());
}

#[test]
fn an_event_that_always_draws_502_holds_up_no_queue_for_ever() {
    let endpoint = Endpoint::new(|request| if request.has_any(&[1]) { 502 } else { 200 });
    let rig = Rig::holding(30, &(endpoint.to() + "body = 'ndjson'"));
    for code in [75, 75, 65] {
        rig.run("forward").exits(code);
    }
    assert_eq!(
        (rig.numbers("dlq inspect"), rig.lanes()),
        (vec![1], [0, 0, 1, 0])
    );
}

#[test]
fn answers_that_come_while_the_lock_is_busy_are_recorded() {
    let (open_gate, gate) = std::sync::mpsc::channel::<()>();
    let gate = std::sync::Mutex::new(gate);
    let arrived = std::sync::Arc::new(AtomicU64::new(0));
    let counter = arrived.clone();
    let endpoint = Endpoint::new(move |_| {
        counter.fetch_add(1, Relaxed);
        let _ = gate.lock().unwrap().recv();
        200
    });
    let rig = Rig::holding(8, &(endpoint.to() + "concurrency = 4"));
    let mut forwarder = rig.start("forward --lock-timeout 20ms --log-file log");
    wait_for(|| arrived.load(Relaxed) == 4);
    let lock = std::fs::File::open(rig.path("s/queues/default")).unwrap();
    lock.lock().unwrap();
    drop(open_gate);
    wait_for(|| rig.read("log").contains("waiting on"));
    drop(lock);
    assert_eq!(
        (forwarder.wait(), sorted(endpoint.taken())),
        (Some(0), upto(8))
    );
}

#[test]
fn a_follower_sends_a_sequential_replay_of_many_commits_in_order() {
    let rig = Rig::holding(0, "to = '-'\nordering = 'sequential'");
    let line = |n| format!("{{\"n\":{n},\"pad\":\"{}\"}}\n", "x".repeat(20_000));
    let all: String = (1..=400).map(line).collect();
    rig.feed("enqueue", all.clone()).exits(0);
    // The first event dies last, and so is replayed last.
    rig.sh("spool hold --where '.payload.n > 1'; spool hold --all")
        .exits(0);
    let mut follower = rig.start("forward --follow --limit 400");
    wait_for(|| follower.threads() > 1);
    rig.run("dlq replay --all").exits(0);
    let mut sent = String::new();
    follower
        .0
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut sent)
        .unwrap();
    assert!(sent == all, "{:.20}", sent);
}
