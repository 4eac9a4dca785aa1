//! Forwarding over HTTP, to commands and to files.

use std::io::Read;
use std::sync::{Arc, Barrier};

use rustix::process::Signal;

use crate::support::endpoint::{Endpoint, Reply, closed_port};
use crate::support::{Rig, events, rows, upto, wait_for};

#[test]
fn an_outage_from_the_first_run_keeps_everything_and_the_backlog_goes_first() {
    let (_held, port) = closed_port();
    let rig = Rig::holding(2, &format!("to = 'http://127.0.0.1:{port}/'"));
    rig.run("forward --quiet").exits(75).says("nothing is lost");
    assert_eq!(rig.run("forward --quiet").exits(75).err, "");
    assert_eq!(
        [&rig.status()["state"], &rig.status()["last_error"]["code"]],
        ["storing", "net:connect"]
    );
    rig.feed("enqueue", events(3..=3)).exits(0);
    let waiting = rig.run("dump").exits(0).rows();
    let tries: Vec<_> = waiting.iter().map(|record| &record["tries"]).collect();
    assert_eq!(tries, [0, 0, 0]);
    // Neither a new address nor a new place for the spool strands anything.
    let endpoint = Endpoint::rejecting(&[]);
    rig.configure(&endpoint.to());
    rig.sh("mv s moved; spool --dir moved forward; mv moved s")
        .exits(0);
    assert_eq!(
        (endpoint.taken(), rig.lanes(), &rig.status()["state"]),
        (upto(3), [0; 4], &"ready".into())
    );
}

#[test]
fn trouble_with_the_token_or_the_address_kills_nothing_and_alerts_once() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(3, &(endpoint.to() + "alert_command = 'cat >> alerts'"));
    for status in [401, 405, 415, 302, 408, 429, 502, 503] {
        endpoint.answer(move |_| Reply::With(status, "Location: /login\r\n".into(), String::new()));
        rig.run("forward").exits(75);
    }
    assert_eq!(
        (
            endpoint.requests().len(),
            rig.lanes(),
            rows(&rig.read("alerts")).len()
        ),
        (8, [3, 0, 0, 0], 1)
    );
    // These could be about one event, so the others are tried as well.
    for status in [403, 404] {
        endpoint.answer(move |_| status);
        rig.run("forward").exits(75);
    }
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    assert_eq!(rows(&rig.read("alerts")).len(), 1);
    endpoint.answer(|_| 204);
    rig.run("forward").exits(0);
    assert_eq!(endpoint.taken(), upto(3));
}

#[test]
fn one_bad_event_in_a_batch_dies_alone_with_the_answer_beside_it() {
    for body in ["ndjson", "array"] {
        let endpoint = Endpoint::rejecting(&[317]);
        let rig = Rig::holding(500, &endpoint.to());
        let summary = rig
            .run(&format!("forward --body {body} --json"))
            .exits(65)
            .row();
        assert_eq!([&summary["delivered"], &summary["dead"]], [499, 1]);
        assert_eq!(
            endpoint.taken(),
            (1..=500).filter(|n| *n != 317).collect::<Vec<_>>()
        );
        assert!(endpoint.requests().len() <= 1 + 2 * 9);
        let letter = &rig.letters()[0];
        assert_eq!([&letter["payload"]["n"], &letter["tries"]], [317, 1]);
        assert!(
            letter["error"]["code"] == "http:400"
                && letter["error"]["message"].to_string().contains("said 400")
        );
    }
}

#[test]
fn batches_shrink_under_a_size_cap_and_only_the_oversized_event_dies() {
    let endpoint = Endpoint::new(|request| {
        if request.body.len() > 10_000 {
            413
        } else {
            200
        }
    });
    let rig = Rig::holding(3000, &endpoint.to());
    rig.feed(
        "enqueue",
        format!(
            "{{\"n\":0,\"x\":\"{}\"}}\n{}",
            "x".repeat(10_000),
            events(3001..=3010)
        ),
    )
    .exits(0);
    rig.run("forward --body ndjson --batch 5000").exits(65);
    assert_eq!(
        (endpoint.taken(), rig.numbers("dlq inspect")),
        (upto(3010), vec![0])
    );
}

#[test]
fn each_body_shape_has_its_type_and_key() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(0, &(endpoint.to() + "header = 'X-Team: a'"));
    for (shape, kind, body) in [
        ("single", "text/plain; charset=utf-8", "say \"hi\""),
        ("ndjson", "application/x-ndjson", "\"say \\\"hi\\\"\"\n"),
        ("array", "application/json", "[\"say \\\"hi\\\"\"]"),
    ] {
        let id = rig
            .feed("enqueue --format lines --print-ids", "say \"hi\"")
            .out;
        rig.run(&format!("forward --body {shape} -H 'X-More: b'"))
            .exits(0);
        let request = endpoint.requests().pop().unwrap();
        assert_eq!(
            ["content-type", "x-team", "x-more"].map(|name| request.headers[name].as_str()),
            [kind, "a", "b"]
        );
        assert_eq!(request.body, body.as_bytes());
        assert_eq!(
            request.headers["idempotency-key"] == format!("\"{}\"", id.trim()),
            shape == "single"
        );
    }
}

#[test]
fn gzip_is_read_back_by_the_endpoint() {
    let endpoint = Endpoint::rejecting(&[]);
    Rig::holding(9, &endpoint.to())
        .run("forward --gzip --body ndjson")
        .exits(0);
    let (request, mut text) = (endpoint.requests().remove(0), String::new());
    flate2::read::GzDecoder::new(&request.body[..])
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(
        (text, request.headers["content-encoding"].as_str()),
        (events(1..=9), "gzip")
    );
}

#[test]
fn a_secret_that_the_endpoint_echoes_is_shown_and_stored_nowhere() {
    let endpoint = Endpoint::new(|request| {
        let status = if request.has_any(&[1]) { 400 } else { 401 };
        Reply::With(
            status,
            String::new(),
            format!(
                "{} {} {}",
                request.target, request.headers["authorization"], request.headers["x-key"]
            ),
        )
    });
    let to = format!(
        "to = 'http://{}/in?key=${{KEY}}'\nheader = 'X-Key: hush-header'\n",
        endpoint.address
    );
    let rig = Rig::holding(
        2,
        &(to + "token_file = '../token'\nalert_command = 'cat >> alerts'\ntransaction_log = 'log'"),
    );
    rig.write("token", "hush-token\r\n");
    let ran = rig
        .sh("KEY=hush-query spool forward --log-file log || spool status; spool dlq inspect; cat alerts log")
        .exits(0);
    assert_eq!(
        endpoint.requests()[0].headers["authorization"],
        "Bearer hush-token"
    );
    assert!(
        ran.out.contains("[hidden]")
            && !ran.out.contains("hush")
            && !ran.err.contains("hush")
            && !rig.stores("hush"),
        "{ran:?}"
    );
}

#[test]
fn a_silent_or_trickling_endpoint_cannot_hold_the_run() {
    for reply in [|| Reply::Stall, || Reply::Trickle] {
        let rig = Rig::holding(2, &Endpoint::new(move |_| reply()).to());
        rig.run("forward --timeout 500ms").exits(75);
        assert_eq!(
            (rig.lanes(), &rig.status()["last_error"]["code"]),
            ([2, 0, 0, 0], &"net:timeout".into())
        );
    }
}

#[test]
fn retry_after_binds_the_next_run_unless_forced() {
    let endpoint =
        Endpoint::new(|_| Reply::With(429, "Retry-After: 600\r\n".into(), String::new()));
    let rig = Rig::holding(1, &endpoint.to());
    rig.run("forward").exits(75);
    endpoint.answer(|_| 200);
    rig.run("forward").exits(75).says("--force");
    assert_eq!(endpoint.requests().len(), 1);
    rig.run("forward --force").exits(0);
}

#[test]
fn a_commands_exit_code_is_its_outcome_and_a_payload_is_never_run() {
    let rig = Rig::holding(3, "");
    rig.run("enqueue --format lines -d '$(touch ran)'").exits(0);
    for script in ["exit 75", "no-such-program", "exit 1"] {
        rig.run(&format!("forward --to 'exec:{script}'")).exits(75);
    }
    rig.write(
        "take",
        "read -r x; case $x in *2*) echo too even >&2; exit 65;; esac; echo \"$SPOOL_EVENT_ID $x\" >> out",
    );
    let ids = rig.run("dump --ids").out;
    rig.run("forward --to 'exec:sh take'")
        .exits(65)
        .says("too even");
    assert!(
        rig.read("out").starts_with(&ids[..36])
            && rig.read("out").ends_with("$(touch ran)\n")
            && !rig.path("ran").exists()
    );
    assert_eq!(
        (rig.numbers("dlq inspect --code exit:65"), rig.lanes()),
        (vec![2], [0, 0, 1, 0])
    );
}

#[test]
fn stdout_does_not_take_the_events_of_a_configured_output_by_accident() {
    let rig = Rig::holding(2, "to = 'file:out'");
    rig.run("forward --to -").exits(2).says("--force");
    rig.sh("spool forward --force --to - > /dev/full").exits(75);
    assert_eq!(
        rig.run("forward --to - --force --limit 1").exits(0).out,
        events(1..=1)
    );
}

#[test]
fn follow_sends_a_lone_event_outlasts_an_outage_and_a_pause_and_stops_cleanly() {
    let endpoint = Endpoint::new(|_| 503);
    let rig = Rig::holding(1, &endpoint.to());
    let mut follower = rig.start("forward --follow");
    wait_for(|| endpoint.requests().len() >= 2);
    rig.run("forward").exits(75).says("another forwarder");
    endpoint.answer(|_| 200);
    wait_for(|| rig.status()["pending"] == 0);
    rig.sh("spool pause; spool enqueue -d '{\"n\":2}'; sleep 0.3")
        .exits(0);
    assert_eq!(endpoint.taken(), [1]);
    rig.run("resume").exits(0);
    wait_for(|| endpoint.taken() == [1, 2]);
    assert_eq!(
        (follower.signal(Signal::TERM), rig.lanes()),
        (Some(0), [0; 4])
    );
}

#[test]
fn one_queues_trouble_holds_up_no_other() {
    let (stuck, fine) = (Endpoint::new(|_| Reply::Stall), Endpoint::rejecting(&[]));
    let rig = Rig::new();
    rig.configure(&format!(
        "timeout = '1h'\n[queues.a]\n{}[queues.b]\n{}",
        stuck.to(),
        fine.to()
    ));
    rig.sh("spool enqueue -q a -d 1; spool enqueue -q b -d '{\"n\":1}'")
        .exits(0);
    let _forwarder = rig.start("forward");
    wait_for(|| fine.taken() == [1] && stuck.requests().len() == 1);
    rig.run("hold -q a --all").exits(75).says("in flight");
}

#[test]
fn concurrent_requests_are_in_flight_together_and_all_are_in_doubt_after_a_kill() {
    let together = Arc::new(Barrier::new(8));
    let endpoint = Endpoint::new(move |request| {
        together.wait();
        if request.numbers()[0] <= 8 {
            200.into()
        } else {
            Reply::Stall
        }
    });
    let rig = Rig::holding(20, &(endpoint.to() + "concurrency = 8\nin_doubt = 'hold'"));
    let forwarder = rig.start("forward");
    wait_for(|| endpoint.requests().len() == 16);
    drop(forwarder);
    rig.run("forward").exits(65);
    let mut held = rig.numbers("dlq inspect --reason in-doubt");
    held.sort_unstable();
    assert_eq!((held, rig.lanes()), ((9..=16).collect(), [4, 0, 8, 0]));
}

#[test]
fn rate_leaves_the_rest_for_the_next_run() {
    let rig = Rig::holding(500, "");
    let delivered = rig
        .run("forward --to file:out --rate 4 --max-time 5s --json")
        .exits(0)
        .row()["delivered"]
        .as_u64()
        .unwrap();
    assert!(
        (1..=24).contains(&delivered) && rig.lanes()[0] == 500 - delivered,
        "{delivered}"
    );
    assert_eq!(rig.read("out"), events(1..=delivered));
}
