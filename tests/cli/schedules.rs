//! Events that wait for a time: retries, `--delay` and `--at`, `spool retry`, and `--spread`.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events, wait_for};

fn time(value: &Value) -> SystemTime {
    humantime::parse_rfc3339(value.as_str().unwrap()).unwrap()
}

#[test]
fn a_rule_gives_some_rejections_their_own_tries_and_waits() {
    let endpoint = Endpoint::new(|request| {
        let body = if request.has_any(&[1]) {
            "not ready"
        } else {
            "bad"
        };
        Reply::With(400, String::new(), body.into())
    });
    let rule = "[[defaults.rules]]\nmessage = 'not ready'\nthen = 'retry'\nmax_tries = 4\nretry_delay = ['1m', '5m']";
    let rig = Rig::holding(2, &format!("{}{rule}", endpoint.to()));
    for wait in [60, 300, 300] {
        rig.run("forward").exits(75);
        let retry = rig.run("dump").row();
        let waits = time(&retry["due_at"]).duration_since(time(&retry["error"]["at"]));
        assert_eq!(waits.unwrap().as_secs(), wait);
        assert_eq!(rig.run("retry --all --json").exits(0).row()["retried"], 1);
    }
    rig.run("forward").exits(65);
    let tries: Vec<_> = rig.letters().iter().map(|it| it["tries"].clone()).collect();
    assert_eq!(tries, [1, 4]);
}

#[test]
fn a_scheduled_event_holds_nothing_up_and_is_never_late() {
    for order in ["ordering = 'sequential'", "order_key = '.queue'"] {
        let rig = Rig::new();
        rig.configure(&format!("to = 'file:out'\n{order}"));
        rig.feed("enqueue --at 2126-01-01T00:00:00Z", events(1..=1))
            .exits(0);
        rig.feed("enqueue", events(2..=2)).exits(0);
        rig.run("forward").exits(0);
        rig.run("forward --expire-after 1ms").exits(0);
        rig.run("status --check --max-age 1ms").exits(0);
        assert_eq!(rig.run("dump").row()["due_at"], "2126-01-01T00:00:00.000Z");
        assert_eq!(
            (rig.read("s/out"), rig.lanes()),
            (events(2..=2), [0, 1, 0, 0])
        );
        rig.sh("spool retry --all; spool forward").exits(0);
        assert_eq!(rig.lanes(), [0; 4]);
    }
}

#[test]
fn a_follower_sends_a_delayed_event_at_its_time() {
    let rig = Rig::holding(1, "to = 'file:out'");
    let mut follower = rig.start("forward --follow");
    let earliest = SystemTime::now() + Duration::from_millis(299);
    rig.feed("enqueue --delay 300ms", events(2..=2)).exits(0);
    wait_for(|| rig.read("s/out") == events(1..=2));
    assert!(SystemTime::now() >= earliest);
    assert_eq!(follower.signal(Signal::TERM), Some(0));
}

#[test]
fn a_spread_replay_is_even_and_lets_live_events_by() {
    let rig = Rig::holding(4, "to = 'file:out'");
    rig.sh("spool hold --all; spool dlq replay --all --spread 4h")
        .exits(0);
    let times: Vec<_> = rig.run("dump").rows()[1..]
        .iter()
        .map(|it| time(&it["due_at"]))
        .collect();
    for pair in times.windows(2) {
        assert_eq!(pair[1].duration_since(pair[0]).unwrap().as_secs(), 3600);
    }
    rig.feed("enqueue", events(5..=5)).exits(0);
    rig.run("forward").exits(0);
    assert_eq!(rig.status()["eta_seconds"], Value::Null);
    assert_eq!(rig.read("s/out"), events(1..=1) + &events(5..=5));
}

#[test]
fn a_scheduled_event_keeps_its_time_through_an_archive() {
    let rig = Rig::new();
    rig.feed("enqueue --delay 1h", events(1..=1)).exits(0);
    let due_at = time(&rig.run("dump").row()["due_at"]);
    for command in [
        "hold --all",
        "dlq purge --all --archive old",
        "dlq import old",
        "dlq replay --all",
    ] {
        rig.run(command).exits(0);
    }
    assert_eq!(time(&rig.run("dump").row()["due_at"]), due_at);
}
