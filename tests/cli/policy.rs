//! Ordering, tries, doubt and rules.

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{Rig, events, rows, upto, wait_for};

const ALERTS: &str = "alert_command = 'cat >> alerts'\n";

fn alerts(rig: &Rig) -> Vec<String> {
    rows(&rig.read("alerts"))
        .iter()
        .map(|alert| alert["kind"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_continuous_queue_goes_on_and_alerts_again_only_once_all_is_resolved() {
    let endpoint = Endpoint::rejecting(&[5, 7, 11, 12]);
    let rig = Rig::holding(10, &(endpoint.to() + ALERTS));
    rig.run("forward").exits(65);
    assert_eq!(
        (endpoint.taken().len(), rig.numbers("dlq inspect")),
        (8, vec![5, 7])
    );
    rig.sh("spool dlq purge --contains 5; spool enqueue -d '{\"n\":11}'; spool forward")
        .exits(65);
    assert_eq!(alerts(&rig), ["dead-letter"]);
    rig.sh("spool dlq purge --all; spool enqueue -d '{\"n\":12}'; spool forward")
        .exits(65);
    assert_eq!(alerts(&rig), ["dead-letter"; 2]);
}

#[test]
fn a_sequential_queue_is_blocked_until_its_letter_is_replayed_or_purged() {
    for (verb, expected) in [
        ("replay", upto(10)),
        ("purge", vec![1, 2, 3, 4, 6, 7, 8, 9, 10]),
    ] {
        let endpoint = Endpoint::rejecting(&[5]);
        let rig = Rig::holding(
            10,
            &(endpoint.to() + "ordering = 'sequential'\nbody = 'ndjson'"),
        );
        rig.run("forward").exits(69);
        let id = rig.letters()[0]["id"].as_str().unwrap().to_owned();
        endpoint.answer(|_| 200);
        rig.run("forward").exits(69).says(&id);
        assert_eq!(
            (endpoint.taken(), &rig.status()["blocked_by"]),
            (upto(4), &id.as_str().into())
        );
        rig.sh(&format!("spool dlq {verb} {id}; spool forward"))
            .exits(0);
        assert_eq!(endpoint.taken(), expected);
    }
}

#[test]
fn an_expired_letter_stops_blocking_and_old_events_expire() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = Rig::holding(2, &(endpoint.to() + "ordering = 'sequential'"));
    rig.run("forward").exits(69);
    rig.sh("sleep 0.1; spool forward --expire-after 50ms")
        .exits(65);
    assert_eq!(
        (
            rig.numbers("dlq inspect --reason expired"),
            &rig.status()["state"]
        ),
        (vec![2], &"ready".into())
    );
}

#[test]
fn tries_are_counted_across_runs_and_a_retry_waits_until_it_is_due() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = Rig::holding(2, &endpoint.to());
    for tries in 1..=2 {
        rig.run("forward --max-tries 0 --retry-delay 0s").exits(75);
        assert_eq!(rig.run("dump").row()["tries"], tries);
    }
    rig.run("forward --max-tries 3").exits(65);
    assert_eq!(rig.letters()[0]["history"].as_array().unwrap().len(), 2);
    rig.run("dlq replay --all").exits(0);
    for _ in 0..2 {
        rig.run("forward --max-tries 3 --retry-delay 1h").exits(75);
    }
    assert_eq!((endpoint.requests().len(), rig.lanes()), (5, [0, 1, 0, 0]));
}

#[test]
fn rejections_can_be_discarded_or_pause_the_queue() {
    let endpoint = Endpoint::new(|_| 422);
    let rig = Rig::holding(9, &(endpoint.to() + ALERTS));
    rig.run("forward --on-reject discard --limit 2").exits(0);
    rig.run("forward --pause-after-rejects 5").exits(69);
    assert_eq!(
        (rig.lanes(), &rig.status()["state"]),
        ([4, 0, 3, 0], &"paused".into())
    );
    assert!(alerts(&rig).contains(&"outage".to_owned()));
}

#[test]
fn a_500_is_blamed_on_an_event_only_once_others_pass() {
    let endpoint = Endpoint::new(|_| 500);
    let rig = Rig::holding(100, &endpoint.to());
    rig.run("forward").exits(75);
    assert!(rig.lanes() == [100, 0, 0, 0] && endpoint.requests().len() <= 12);
    endpoint.answer(|request| {
        if request.has_any(&[1, 2, 3, 4, 5, 6, 50]) {
            500
        } else {
            200
        }
    });
    rig.run("forward").exits(65);
    assert_eq!(rig.lanes(), [0, 0, 7, 0]);
}

#[test]
fn rules_go_by_label_and_neither_soft_nor_periodic_errors_block() {
    let endpoint = Endpoint::new(|request| if request.has_any(&[3]) { 200 } else { 400 });
    let rules = "rules = [{ labels = { op = 'read' }, codes = ['http:400'], then = 'soft' }, { labels = { op = 'write' }, message = 'said 4', then = 'store' }]";
    let rig = Rig::holding(
        0,
        &format!("{}{ALERTS}ordering = 'sequential'\n{rules}", endpoint.to()),
    );
    for (n, flags) in (1..).zip(["--label op=read", "--periodic", "", "--label op=write"]) {
        rig.feed(&format!("enqueue {flags}"), events(n..=n))
            .exits(0);
    }
    rig.run("forward --log-file log").exits(75);
    assert!(rig.read("log").contains("no label op"));
    assert_eq!(
        (
            rig.numbers("dlq inspect --reason soft"),
            endpoint.taken(),
            rig.numbers("dump")
        ),
        (vec![1], vec![3], vec![4])
    );
    assert_eq!(alerts(&rig), ["soft", "outage"]);
}

#[test]
fn on_outage_pause_stores_until_a_person_resumes() {
    let endpoint = Endpoint::new(|_| 503);
    let rig = Rig::holding(3, &(endpoint.to() + "on_outage = 'pause'"));
    rig.run("forward").exits(69);
    endpoint.answer(|_| 200);
    rig.run("forward").exits(69).says("resume");
    rig.sh("spool dlq replay --reason unavailable; spool resume; spool forward")
        .exits(0);
    assert_eq!(endpoint.taken(), upto(3));
}

#[test]
fn only_the_request_in_flight_is_resent_and_with_the_same_key() {
    for is_killed in [false, true] {
        let endpoint = Endpoint::new(move |request| match request.has_any(&[5]) {
            true if is_killed => Reply::Stall,
            true => Reply::Close,
            false => 200.into(),
        });
        let rig = Rig::holding(6, &(endpoint.to() + "body = 'ndjson'\nbatch = 4"));
        let mut forwarder = rig.start("forward");
        wait_for(|| endpoint.requests().len() == 2);
        assert!(is_killed || forwarder.wait() == Some(75));
        drop(forwarder);
        endpoint.answer(|_| 200);
        rig.feed("enqueue", events(7..=7)).exits(0);
        (0..10).for_each(|_| drop(rig.run("forward").exits(0)));
        let requests = endpoint.requests();
        assert_eq!(
            (requests.len(), endpoint.taken(), requests[2].numbers()),
            (4, upto(7), vec![5, 6])
        );
        assert_eq!(
            requests[1].headers["idempotency-key"],
            requests[2].headers["idempotency-key"]
        );
    }
}

const SHAPES: [&str; 4] = [
    "",
    "concurrency = 2",
    "body = 'ndjson'",
    "body = 'ndjson'\nbatch = 2\nconcurrency = 2",
];

#[test]
fn an_endpoint_that_answers_nothing_is_an_outage_from_the_third_run_and_kills_nothing() {
    for shape in SHAPES {
        let endpoint = Endpoint::new(|_| 504);
        let rig = Rig::holding(12, &(endpoint.to() + ALERTS + shape));
        for run in 1..=6 {
            rig.run("forward").exits(75);
            assert_eq!(
                alerts(&rig),
                ["outage"][..usize::from(run >= 3)],
                "{shape}, run {run}"
            );
        }
        endpoint.answer(|_| 200);
        rig.run("forward").exits(0);
        let mut taken = endpoint.taken();
        if !shape.is_empty() {
            taken.sort();
        }
        assert_eq!(taken, upto(12), "{shape}");
    }
}

#[test]
fn several_events_that_hang_the_endpoint_die_and_the_rest_flow() {
    for (shape, first) in SHAPES
        .into_iter()
        .flat_map(|shape| [(shape, 504), (shape, 500)])
    {
        let answer = move |request: &Request| match (request.has_any(&[1]), request.has_any(&[2])) {
            (true, _) => first,
            (_, true) => 504,
            _ => 200,
        };
        let rig = Rig::holding(40, &(Endpoint::new(answer).to() + shape));
        // A bad event that is left alone is blamed only once a new one has passed.
        let said: String = (0..8)
            .map(|_| rig.sh("spool enqueue -d '{\"n\":50}'; spool forward").err)
            .collect();
        let mut dead = rig.numbers("dlq inspect");
        dead.sort();
        assert_eq!(
            (dead, rig.lanes()),
            (vec![1, 2], [0, 0, 2, 0]),
            "{shape}, {first}: {said}"
        );
    }
}

#[test]
fn doubt_can_be_held_for_a_person() {
    let endpoint = Endpoint::new(|request| if request.has_any(&[2]) { 504 } else { 200 });
    let rig = Rig::holding(3, &(endpoint.to() + ALERTS + "in_doubt = 'hold'"));
    rig.run("forward").exits(65);
    assert_eq!(
        (
            rig.numbers("dlq inspect --reason in-doubt"),
            rig.numbers("dump"),
            alerts(&rig)
        ),
        (vec![2], vec![3], vec!["in-doubt".into()])
    );
}

#[test]
fn a_bad_setting_is_refused_by_its_line_before_anything_is_sent() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(1, "");
    for setting in [
        "max_trys = 3",
        "retry_delay = '5'",
        "ordering = 'strict'",
        "batch = 0",
        "concurrency = 300",
        "rules = [{ message = '(', then = 'soft' }]",
        "alert_email = 'a@example.com'",
        "token_file = 'missing'",
        "header = \"X: a\\r\\nY: b\"",
        "transaction_log = 'a b'",
    ] {
        rig.configure(&(endpoint.to() + setting));
        rig.run("forward").exits(2).says("line 3");
    }
    assert!(endpoint.requests().is_empty());
}
