//! `failover`: which failures move on to the next output, and when the first is used again.

use rustix::process::Signal;

use crate::support::endpoint::{Endpoint, Reply, closed_port};
use crate::support::{Rig, events, upto, wait_for};

fn rig_with(count: u64, first: &Endpoint, second: &Endpoint, more: &str) -> Rig {
    let failover = format!("failover = 'http://{}/in'\n", second.address);
    Rig::holding(count, &(first.to() + &failover + more))
}

#[test]
fn the_documented_standby_takes_the_rest_in_order_and_the_next_run_goes_back() {
    let first = Endpoint::new(|request| if request.has_any(&[1]) { 200 } else { 503 });
    let second = Endpoint::new(|_| 200);
    let hosts = [&first, &second].map(|it| format!("http://{}", it.address));
    let changes = [
        ("https://eu.example.com", &*hosts[0]),
        ("https://us.example.com", &*hosts[1]),
    ];
    let rig = Rig::as_documented("sending.md", "failover", &changes);
    rig.run("forward --ordering sequential")
        .exits(0)
        .says("failing over");
    assert_eq!(rig.status()["state"], "ready");
    first.answer(|_| 200);
    rig.feed("enqueue -q orders", events(4..=4)).exits(0);
    rig.run("forward").exits(0);
    assert_eq!((first.taken(), second.taken()), (vec![1, 4], vec![2, 3]));
}

#[test]
fn every_kind_of_outage_fails_over_and_alerts_only_of_that() {
    let store = "rules = [{ codes = ['http:400'], then = 'store' }]";
    for (status, settings) in [
        (401, ""),
        (404, ""),
        (500, ""),
        (502, ""),
        (503, "on_outage = 'pause'"),
        (503, "concurrency = 8"),
        (503, "concurrency = 4\norder_key = '.payload.n % 3'"),
        (400, store),
    ] {
        let (first, second) = (Endpoint::new(move |_| status), Endpoint::new(|_| 200));
        let settings = format!("alert_command = 'cat >> alerts'\n{settings}");
        let rig = rig_with(30, &first, &second, &settings);
        assert_eq!(rig.run("forward --quiet").exits(0).err, "");
        let mut taken = second.taken();
        taken.sort_unstable();
        assert_eq!(taken, upto(30), "{status}");
        let alerts = crate::support::rows(&rig.read("alerts"));
        assert!(
            alerts.len() == 1 && alerts[0]["kind"] == "failover",
            "{status}"
        );
    }
}

#[test]
fn an_event_that_is_at_fault_is_not_offered_to_the_next_output() {
    let reject = "rules = [{ codes = ['http:503'], then = 'reject' }]";
    for (status, settings) in [(400, ""), (500, ""), (503, reject)] {
        let first = Endpoint::new(move |it| if it.has_any(&[2]) { status } else { 200 });
        let second = Endpoint::new(|_| 200);
        let rig = rig_with(30, &first, &second, settings);
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect"), [2]);
        assert!(second.requests().is_empty(), "{status}");
    }
}

#[test]
fn a_request_in_doubt_is_resent_as_it_was_or_held() {
    let (first, second) = (Endpoint::new(|_| Reply::Close), Endpoint::new(|_| 200));
    let batches = "body = 'ndjson'\nbatch = 2\n";
    rig_with(4, &first, &second, batches)
        .run("forward")
        .exits(0);
    let [lost, resent] = [&first, &second].map(|it| it.requests().remove(0));
    assert_eq!(
        lost.headers["idempotency-key"],
        resent.headers["idempotency-key"]
    );
    assert_eq!((lost.body, second.taken()), (resent.body, upto(4)));

    let second = Endpoint::new(|_| 200);
    let rig = rig_with(6, &first, &second, &format!("{batches}in_doubt = 'hold'"));
    rig.run("forward").exits(65);
    first.answer(|_| 502);
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), upto(4));
    assert_eq!(second.taken(), [5, 6]);
}

#[test]
fn the_queue_has_an_outage_only_when_all_are_down() {
    let busy = |_: &_| Reply::With(503, "Retry-After: 600\r\n".into(), String::new());
    let (first, second) = (Endpoint::new(|_| 503), Endpoint::new(busy));
    let rig = rig_with(2, &first, &second, "alert_command = 'cat >> alerts'");
    rig.run("forward").exits(75);
    assert_eq!(rig.read("alerts").lines().count(), 1);
    // The standby's wait does not hold the first output up.
    first.answer(|_| 200);
    rig.run("forward --limit 1").exits(0);
    first.answer(busy);
    rig.run("forward").exits(75);
    rig.run("forward").exits(75).says("asked to be left");
    assert_eq!((first.requests().len(), second.requests().len()), (3, 2));
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_long_drain_goes_back_to_the_first_output() {
    let (first, second) = (Endpoint::new(|_| 503), Endpoint::new(|_| 200));
    let rig = rig_with(
        20_000,
        &first,
        &second,
        "rate = 50\nordering = 'sequential'",
    );
    let mut follower = rig.start("forward --follow");
    wait_for(|| !second.taken().is_empty());
    first.answer(|_| 200);
    wait_for(|| !first.taken().is_empty());
    assert_eq!(follower.signal(Signal::TERM), Some(0));
    let taken = [second.taken(), first.taken()].concat();
    assert_eq!(taken, upto(taken.len() as u64));
}

#[test]
fn a_standby_serves_only_the_output_that_it_was_written_for() {
    let (second, (_held, port)) = (Endpoint::new(|_| 200), closed_port());
    let down = format!("http://127.0.0.1:{port}/in");
    let own = format!("[queues.default]\n[queues.own]\nto = '{down}'");
    let rig = rig_with(1, &Endpoint::new(|_| 503), &second, &own);
    rig.feed("enqueue -q own", events(2..=2)).exits(0);
    rig.run("forward -q own").exits(75);
    rig.run(&format!("forward -q default --to {down}"))
        .exits(75);
    rig.run(&format!("forward --failover {down}"))
        .exits(2)
        .says("several queues");
    assert!(second.requests().is_empty());
    rig.run("forward -q own --failover file:out")
        .exits(2)
        .says("same kind");
    rig.run("forward -q own --failover http://")
        .exits(2)
        .says("--failover: it is not a URL");
}

#[test]
fn files_fail_over_too_each_with_its_own_template() {
    let rig = Rig::holding(
        2,
        "to = 'file:unmounted/out'\nfailover = 'file:out-{{ .payload.n }}'",
    );
    rig.run("forward").exits(0);
    assert_eq!(rig.read("s/out-2"), events(2..=2));
}
