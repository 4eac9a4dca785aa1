//! From one spool to another's `serve`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::serve::{JSON, Server};
use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::relay::{Mishap, start_relay};
use crate::support::servers::{make_certificates, start_listening};
use crate::support::{Rig, events, upto};

const RELAYED: &str = "Content-Type: application/vnd.spool.events\r\n";

fn to(address: &str) -> String {
    format!("--to spool+http://{address}/queues/default")
}

fn central(settings: &str) -> (Rig, Server) {
    let rig = Rig::holding(0, settings);
    let server = Server::start(&rig, "");
    (rig, server)
}

/// The receiver stores what the sender has, and the sender does not learn that.
fn forward_unanswered(sender: &Rig, address: &str, flags: &str) {
    let port = address.rsplit(':').next().unwrap().parse().unwrap();
    let port = start_relay(port, "PUT", Mishap::LoseAnswer);
    let to = to(&format!("127.0.0.1:{port}"));
    let ran = sender.run(&format!("forward {to} {flags}"));
    assert!(matches!(ran.code, Some(65 | 75)), "{ran:?}");
}

fn facts(rig: &Rig) -> Vec<[Value; 5]> {
    let fields = ["id", "labels", "enqueued_at", "format", "payload"];
    let rows = rig.run("dump").exits(0).rows();
    let of_row = |row: &Value| fields.map(|field| row[field].clone());
    rows.iter().map(of_row).collect()
}

#[test]
fn events_arrive_as_themselves_in_their_order() {
    let sender = Rig::new();
    sender.write("bytes", b"\xff\n\0");
    sender
        .sh(r#"spool enqueue --source a -d '{"n": 1.10}'; echo text | spool enqueue --format lines --source b
            spool enqueue --format raw --source a --label 'say="hi"' bytes; spool enqueue -d null"#)
        .exits(0);
    let (receiver, server) = central("");
    let sent = facts(&sender);
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(facts(&receiver), sent);
    let id = sent[2][0].as_str().unwrap();
    assert_eq!(receiver.run(&format!("find {id}")).row()["id"], id);
    assert_eq!(sender.lanes(), [0; 4]);
}

#[test]
fn a_webhook_is_sent_on_from_the_second_spool_as_it_came_to_the_first() {
    let ((first, door), (second, server)) = (central(""), central(""));
    let body = "{\n  \"n\": 1\n}\n";
    let header = "Content-Type: application/vnd.api+json\r\n";
    assert_eq!(door.ask("POST /queues/default", header, body).0, 200);
    let forward = format!("forward {}", to(&server.address));
    first.run(&forward).exits(0);
    let endpoint = Endpoint::new(|_| 200);
    let forward = format!("forward --to http://{}", endpoint.address);
    second.run(&forward).exits(0);
    let request = endpoint.requests().remove(0);
    assert_eq!(request.body, body.as_bytes());
    assert_eq!(request.headers["content-type"], "application/vnd.api+json");
}

#[test]
fn each_event_is_stored_once_through_kills_on_both_sides() {
    const COUNT: u64 = 6000;
    let (sender, receiver) = (Rig::holding(COUNT, ""), Rig::holding(0, ""));
    let sent = facts(&sender);
    let (_held, port) = closed_port();
    let to = to(&format!("127.0.0.1:{port}"));
    let mut random = fastrand::Rng::with_seed(28);
    for round in 0..24 {
        let server = Server::start_on(&receiver, port, "");
        let batch = random.u32(5..60);
        let mut forward = sender.start(&format!("forward {to} --batch {batch}"));
        std::thread::sleep(Duration::from_millis(random.u64(10..80)));
        if round % 2 == 0 {
            drop(server);
            forward.wait();
        } else {
            drop(forward);
        }
    }
    let _server = Server::start_on(&receiver, port, "");
    sender.run(&format!("forward {to}")).exits(0);
    assert!(facts(&receiver) == sent);
    assert_eq!(receiver.lanes(), [COUNT, 0, 0, 0]);
}

#[test]
fn a_resend_is_known_after_delivery_and_in_any_grouping_and_a_correction_is_new() {
    let sender = Rig::holding(10, "");
    let (receiver, server) = central("");
    forward_unanswered(&sender, &server.address, "--in-doubt hold");
    assert_eq!(sender.lanes(), [0, 0, 10, 0]);
    crate::support::wait_for(|| receiver.status()["pending"] == 10);
    receiver.run("forward --to file:out").exits(0);
    sender
        .sh(
            r#"spool dlq edit --where '.payload.n == 3' --jq '.payload.n = 30'
            spool dlq edit --where '.payload.n == 4' --jq '.labels.seen = "yes"'
            spool dlq replay --all; spool enqueue -d '{"n":11}'"#,
        )
        .exits(0);
    let forward = format!("forward {} --batch 4", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.numbers("dump"), [30, 4, 11]);
    assert_eq!(receiver.status()["totals"]["duplicates"], 8);
}

#[test]
fn what_the_receiver_dropped_for_room_is_stored_when_it_is_imported_and_replayed() {
    let sender = Rig::holding(40, "");
    let (receiver, server) = central("max_size = 2000\nwhen_full = 'drop-oldest'");
    let forward = format!("forward {}", to(&server.address));
    sender.sh("spool dump | head -n 3 > first").exits(0);
    sender.run(&forward).exits(0);
    assert!(receiver.numbers("dump")[0] > 3);
    for _ in 0..2 {
        receiver.run("forward --to file:out").exits(0);
        sender
            .sh("spool dlq import first; spool dlq replay --all")
            .exits(0);
        sender.run(&forward).exits(0);
        assert_eq!(receiver.numbers("dump"), upto(3));
    }
}

#[test]
fn an_imported_and_relabelled_event_is_stored_once_more_here_and_at_the_next_spool() {
    let sender = Rig::holding(1, "");
    let ((middle, door), (last, server)) = (central(""), central(""));
    let forward = format!("forward {}", to(&door.address));
    sender.sh("spool dump > record").exits(0);
    sender.run(&forward).exits(0);
    sender
        .sh(
            r#"spool dlq import record; spool dlq edit --all --jq '.labels.seen = "yes"'
            spool dlq replay --all"#,
        )
        .exits(0);
    forward_unanswered(&sender, &door.address, "--in-doubt hold");
    sender.run("dlq replay --all").exits(0);
    sender.run(&forward).exits(0);
    assert_eq!(middle.status()["totals"]["duplicates"], 1);
    middle
        .run(&format!("forward {}", to(&server.address)))
        .exits(0);
    let labels: Vec<_> = facts(&last)
        .into_iter()
        .map(|[_, labels, ..]| labels)
        .collect();
    assert_eq!(labels, [json!({}), json!({ "seen": "yes" })]);
}

#[test]
fn a_source_that_the_receiver_has_closed_is_an_outage() {
    let sender = Rig::new();
    sender.feed("enqueue --source s1", events(1..=1)).exits(0);
    sender.feed("enqueue --source s2", events(2..=12)).exits(0);
    let (receiver, server) = central("");
    receiver.run("mode reject --source s1").exits(0);
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(75).says("ProcessingClosed");
    assert_eq!(sender.lanes(), [12, 0, 0, 0]);
    receiver.run("mode open --source s1").exits(0);
    sender.run(&forward).exits(0);
    assert_eq!(receiver.numbers("dump"), upto(12));
}

#[test]
fn a_parameter_other_than_one_source_is_refused() {
    let sender = Rig::holding(1, "");
    let (_receiver, server) = central("");
    for query in ["sorce=x", "source=x&split_arrays", "source=x&source=y"] {
        let forward = format!("forward {}?{query}", to(&server.address));
        sender.run(&forward).exits(2).says("?source=NAME");
    }
    assert_eq!(sender.lanes(), [1, 0, 0, 0]);
}

#[test]
#[ignore = "needs faketime"]
fn a_resend_is_known_after_an_outage_that_is_longer_than_the_dedup_window() {
    let (sender, receiver) = (Rig::holding(10, ""), Rig::holding(0, ""));
    let (_held, port) = closed_port();
    let address = format!("127.0.0.1:{port}");
    let library = sender.sh("faketime -f +0 printenv LD_PRELOAD").exits(0).out;
    let serve_after = |days: &str| {
        let mut command = receiver.command(&format!("serve --listen {address}"));
        command.env("LD_PRELOAD", library.trim());
        command.envs([("FAKETIME", days), ("DONT_FAKE_MONOTONIC", "1")]);
        start_listening(command, port)
    };
    let server = serve_after("+0");
    forward_unanswered(&sender, &address, "--in-doubt hold");
    drop(server);
    let _server = serve_after("+30d");
    // Another host's request has the old keys forgotten.
    let other = Rig::new();
    other.feed("enqueue", events(11..=11)).exits(0);
    other.run(&format!("forward {}", to(&address))).exits(0);
    sender.run("dlq replay --all").exits(0);
    let forward = format!("forward {} --batch 3", to(&address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.numbers("dump"), upto(11));
}

#[test]
fn a_resend_passes_prepare_and_dedup_key_once() {
    let sender = Rig::holding(6, "");
    let (receiver, server) = central(
        r#"dedup_key = '.payload.key'
        prepare = '''.payload | if .n == 1 then empty elif .n == 2 then ., {n: 20}
            elif .n == 3 then error("no") elif .n < 6 then .key = "same" else . end'''"#,
    );
    forward_unanswered(&sender, &server.address, "");
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.numbers("dump"), [2, 20, 4, 6]);
    assert_eq!(receiver.numbers("dlq inspect"), [3]);
    assert_eq!(receiver.status()["totals"]["filtered"], 1);
}

#[test]
fn the_parts_of_one_delivery_are_not_duplicates_of_each_other_at_the_receiver() {
    let sender = Rig::holding(0, "prepare = '.payload[]'");
    let enqueue = r#"enqueue --label delivery=7 -d '[{"n":1},{"n":2}]'"#;
    sender.run(enqueue).exits(0);
    let (receiver, server) = central("dedup_key = '.labels.delivery'");
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.numbers("dump"), [1, 2]);
}

#[test]
fn only_the_event_that_is_too_large_for_the_receiver_dies() {
    for (settings, flags) in [
        ("max_event_size = '10kB'", ""),
        ("max_size = '10kB'", ""),
        ("", "--max-body 10kB"),
    ] {
        let sender = Rig::holding(5, "");
        let large = json!({ "n": 0, "text": "x".repeat(20_000) });
        let input = format!("{large}\n{}", events(6..=9));
        sender.feed("enqueue", input).exits(0);
        let receiver = Rig::holding(0, settings);
        let server = Server::start(&receiver, flags);
        let forward = format!("forward {}", to(&server.address));
        sender.run(&forward).exits(65).says("is larger than");
        assert_eq!(sender.numbers("dlq inspect"), [0]);
        assert_eq!(receiver.numbers("dump"), upto(9));
    }
}

#[test]
fn a_payload_of_the_largest_body_has_room_for_its_labels() {
    let (sender, receiver) = (Rig::new(), Rig::holding(0, ""));
    let enqueue = "enqueue --format raw --source a";
    sender.feed(enqueue, "x".repeat(10_000)).exits(0);
    let server = Server::start(&receiver, "--max-body 10kB");
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_batch_that_is_larger_than_the_receivers_room_gets_through_in_order() {
    let sender = Rig::new();
    for (source, numbers) in [("a-long-name", 1..=30), ("b", 31..=40)] {
        let enqueue = format!("enqueue --source {source}");
        sender.feed(&enqueue, events(numbers)).exits(0);
    }
    let (receiver, server) = central("max_size = 2800\nfallback_dir = '../fallback'");
    let forward = format!("forward --force {}", to(&server.address));
    for code in [75, 0] {
        sender.run(&forward).exits(code);
        receiver.run("forward --to file:out").exits(0);
    }
    assert_eq!(receiver.read("out"), events(1..=40));
    assert!(!receiver.path("fallback").exists());
}

#[test]
fn each_source_has_its_own_mode_and_an_event_with_none_takes_the_urls() {
    let sender = Rig::new();
    sender
        .sh(r#"spool enqueue -d '{"n":1}'; spool enqueue --source late -d '{"n":2}'; spool enqueue -d '{"n":3}'"#)
        .exits(0);
    let (receiver, server) = central("");
    receiver.run("mode defer --source late").exits(0);
    let forward = format!("forward {}?source=host-1", to(&server.address));
    sender.run(&forward).exits(0);
    assert_eq!(receiver.lanes(), [2, 0, 0, 1]);
    assert_eq!(receiver.run("dump").row()["labels"]["source"], "host-1");
}

#[test]
fn the_wait_on_the_sender_does_not_count_towards_the_receivers_expiry() {
    let (receiver, server) = central("expire_after = '1h'");
    let body = request(r#""enqueued_at":1000,"format":"json","bytes":1"#, "1");
    assert_eq!(server.ask("PUT /queues/default", RELAYED, body).0, 200);
    receiver.run("forward --to file:out").exits(0);
    assert_eq!(receiver.read("out"), "1\n");
}

fn request(fields: &str, payload: &str) -> String {
    let id = "0190f7a2-5c3e-7d41-9b6a-2f8e4c1d7a35";
    format!("{{\"queue\":\"{id}\",\"slot\":0}}\n{{\"id\":\"{id}\",{fields}}}\n{payload}\n")
}

#[test]
fn a_malformed_request_is_refused_and_stores_nothing() {
    let (receiver, server) = central("");
    let json = |payload: &str| {
        let fields = format!(
            r#""enqueued_at":1,"format":"json","bytes":{}"#,
            payload.len()
        );
        request(&fields, payload)
    };
    for body in [
        String::new(),
        json("{"),
        json("[1,\n2]"),
        json("1") + "{",
        json("1").replace("0190f7a2-5c3e-7d41-9b6a-", ""),
        request(r#""enqueued_at":1,"format":"raw","bytes":9"#, "1"),
        request(r#""enqueued_at":1,"format":"xml","bytes":1"#, "1"),
        request(
            r#""enqueued_at":999999999999999,"format":"raw","bytes":1"#,
            "1",
        ),
        request(
            r#""enqueued_at":1,"format":"raw","bytes":1,"spacing":"IYE=""#,
            "1",
        ),
    ] {
        let (status, answer) = server.ask("PUT /queues/default", RELAYED, &body);
        assert!(matches!(status, 400 | 422), "{body}: {answer}");
    }
    assert_eq!(server.ask("PUT /queues/default", JSON, "1").0, 405);
    assert_eq!(receiver.lanes(), [0; 4]);
}

#[test]
fn nothing_dies_of_a_url_that_is_bad_or_no_spools_or_the_queues_own() {
    let (sender, itself) = central("");
    sender.feed("enqueue", events(1..=20)).exits(0);
    let other = Endpoint::new(|_| 200);
    for address in [other.address.to_string(), itself.address.clone()] {
        sender.run(&format!("forward {}", to(&address))).exits(75);
        assert_eq!(sender.lanes(), [20, 0, 0, 0]);
    }
    let forward = format!("forward --force {}?source=", to(&itself.address));
    sender.run(&forward).exits(75).says("400");
    assert_eq!(sender.lanes(), [20, 0, 0, 0]);
    let ran = sender.run("forward --to spool+http://127.0.0.1:1/default");
    ran.exits(2).says("/queues/NAME");
}

#[test]
fn events_that_come_round_a_ring_wait() {
    let [(first, to_first), (second, to_second)] = ["", ""].map(central);
    first.feed("enqueue", events(1..=3)).exits(0);
    first
        .run(&format!("forward {}", to(&to_second.address)))
        .exits(0);
    let back = format!("forward {}", to(&to_first.address));
    second.run(&back).exits(75).says("in a ring");
    assert_eq!([first.lanes(), second.lanes()], [[0; 4], [3, 0, 0, 0]]);
}

#[test]
fn a_key_on_a_label_keeps_every_event_of_a_file_that_another_spool_took() {
    let sender = Rig::new();
    sender.configure("[[queues.default.from]]\nfolder = '../in/*'\nformat = 'json'\ndelete = true\nsettle = '0s'");
    let (receiver, server) = central("dedup_key = '.labels.file'");
    for _ in 0..2 {
        sender.write("in/orders.json", events(1..=3));
        sender
            .run(&format!("forward {}", to(&server.address)))
            .exits(0);
        assert_eq!(receiver.numbers("dump"), upto(3));
    }
    assert_eq!(receiver.status()["totals"]["duplicates"], 3);
}

#[test]
fn a_queue_that_verifies_takes_signed_events_and_kills_no_others() {
    let (sender, receiver) = (Rig::holding(20, ""), Rig::new());
    sender.write("key", "shared");
    receiver.write("s/key", "shared");
    receiver.configure("verify = 'github'\nverify_key_file = 'key'");
    let server = Server::start(&receiver, "");
    let forward = format!("forward {}", to(&server.address));
    sender.run(&forward).exits(75).says("401");
    let signed = format!("{forward} --sign hmac-sha256 --sign-key-file key");
    sender.run(&signed).exits(0);
    assert_eq!(receiver.numbers("dump"), upto(20));
}

#[test]
#[ignore = "needs openssl"]
fn check_tries_the_token_and_events_go_over_tls_with_gzip() {
    let (sender, receiver) = (Rig::holding(3, ""), Rig::holding(0, ""));
    make_certificates(&receiver);
    receiver.write("token", "right-token");
    let flags = "--token-file token --tls-cert server.pem --tls-key server.key";
    let server = Server::start(&receiver, flags);
    let host = server.address.replace("127.0.0.1", "localhost");
    sender.configure(&format!(
        "to = 'spool+https://{host}/queues/default'\ntoken_file = 'token'\ngzip = true\nca_file = {:?}",
        receiver.path("ca.pem")
    ));
    sender.write("s/token", "wrong-token");
    assert_ne!(sender.run("check --connect").code, Some(0));
    sender.write("s/token", "right-token");
    sender.sh("spool check --connect; spool forward").exits(0);
    assert_eq!(receiver.numbers("dump"), upto(3));
}
