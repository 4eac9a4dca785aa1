//! `serve` and senders that repeat themselves.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::docs::blocks;
use crate::serve::{JSON, Server};
use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::{PROJECT, Rig, events, upto, wait_for};

/// The status and the body of the answer.
fn post(server: &Server, query: &str, key: &str, body: &str) -> (u16, Value) {
    let headers = format!("{JSON}Idempotency-Key: {key}\r\n");
    let (status, answer) = server.ask(&format!("POST /queues/default{query}"), &headers, body);
    let body = answer.lines().last().unwrap();
    (status, serde_json::from_str(body).unwrap())
}

#[test]
fn a_repeated_request_gets_the_first_answer_even_after_a_restart() {
    let rig = Rig::holding(1, "dedup_key = '.payload.n'");
    let mut server = Server::start(&rig, "");
    let body = events(1..=2) + "{}";
    let first = post(&server, "", "\"a\"", &body);
    let ids = rig.run("dump --ids").out;
    let new_ids: Value = ids.lines().skip(1).collect();
    assert_eq!(first, (200, json!({"ids": new_ids, "duplicates": 1})));

    server.process.signal(Signal::KILL);
    rig.sh("spool forward --to -; spool mode reject").exits(0);
    let server = Server::start(&rig, "");
    assert_eq!(post(&server, "", "\"a\"", &body), first);
    assert_eq!(rig.status()["totals"]["duplicates"], 4);

    // A refusal is not remembered, and a request that differs in anything is no repeat.
    assert_eq!(post(&server, "", "b", "{}").0, 500);
    rig.run("mode open").exits(0);
    for (query, key) in [("", "b"), ("", "a"), ("?source=x", "a"), ("", ""), ("", "")] {
        assert_eq!(post(&server, query, key, "{}").0, 200);
    }
    assert_eq!(rig.lanes(), [5, 0, 0, 0]);
}

#[test]
fn repeats_that_arrive_together_are_stored_once() {
    let rig = Rig::new();
    let servers = [(); 2].map(|()| Server::start(&rig, ""));
    let send_all = |server: &Server| {
        let send = |n| post(server, "", &format!("{n}"), &events(n..=n));
        (1..=20).map(send).collect::<Vec<_>>()
    };
    let answers = std::thread::scope(|scope| {
        let (servers, send_all) = (&servers, &send_all);
        let clients = [0, 0, 0, 1, 1, 1].map(|n| scope.spawn(move || send_all(&servers[n])));
        clients.map(|client| client.join().unwrap())
    });
    assert!(answers.iter().all(|each| *each == answers[0]));
    assert_eq!(rig.numbers("dump"), upto(20));
}

#[test]
fn a_key_that_does_not_compile_keeps_the_server_from_starting() {
    let rig = Rig::new();
    rig.configure("[queues.hooks]\ndedup_key = '.['");
    let ran = rig.run("serve --listen 127.0.0.1:0");
    ran.exits(2).says("line 3: dedup_key");
}

#[test]
fn arrays_are_split_and_headers_kept_on_request() {
    let rig = Rig::new();
    let server = Server::start(&rig, "--keep-header X-Event --keep-header x-absent");
    let target = "POST /queues/default?source=shop&split_arrays=true";
    let headers = format!("{JSON}x-EVENT: push\r\nX-Event: tag\r\nX-Other: no\r\n");
    assert_eq!(server.ask(target, &headers, r#"[{"n":1},{"n":2}]"#).0, 200);
    assert_eq!(rig.numbers("dump"), [1, 2]);
    let labels = json!({"source": "shop", "x-event": "push, tag"});
    assert_eq!(rig.run("dump").rows()[1]["labels"], labels);

    let long = |bytes: usize| format!("{JSON}X-Event: {}\r\n", "x".repeat(bytes));
    for (target, headers, body, status) in [
        (target, JSON, "[1, oops]", 400),
        (target, "", "[1]", 400),
        ("POST /queues/default?split_arrays=maybe", JSON, "[1]", 400),
        (target, &long(17_000), "1", 431),
        (target, &long(15_000), &"1 ".repeat(50_000), 413),
    ] {
        assert_eq!(server.ask(target, headers, body).0, status, "{body:.20}");
    }
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
    for name in ["Authorization", "cookie", "source", "a,b"] {
        let line = format!("serve --listen 127.0.0.1:0 --keep-header {name}");
        rig.run(&line).exits(2).says("--keep-header: ");
    }
}

/// Forwards `count` events from one spool to another, and kills the forwarder or the server each time some arrive.
fn relay_under_kills(count: u64, sending: &str, receiving: &str) {
    let central = Rig::holding(0, receiving);
    let (_held, port) = closed_port();
    let to = format!("to = 'http://127.0.0.1:{port}/queues/default'");
    let edge = Rig::holding(count, &format!("{to}\n{sending}"));
    let arrived = || central.status()["pending"].as_u64().unwrap();
    let mut kills = 0;
    while arrived() < count {
        let mut server = Server::start_on(&central, port, "");
        let before = arrived();
        let mut forwarder = edge.start("forward");
        wait_for(|| arrived() > before || forwarder.0.try_wait().unwrap().is_some());
        if kills % 2 == 0 {
            server.process.signal(Signal::KILL);
            forwarder.wait();
        } else {
            let _ = forwarder.0.kill();
        }
        kills += 1;
        assert!(kills < 2 * count, "nothing arrives");
    }
    let _server = Server::start_on(&central, port, "");
    edge.run("forward").exits(0);
    assert_eq!(edge.lanes(), [0; 4]);
    let mut numbers = central.numbers("dump");
    numbers.sort_unstable();
    assert_eq!(numbers, upto(count));
    println!("{kills} kills; {}", central.status()["totals"]);
}

#[test]
fn single_events_reach_a_central_spool_once_whichever_side_is_killed() {
    relay_under_kills(400, "concurrency = 4", "");
}

#[test]
fn batches_reach_a_central_spool_once_whichever_side_is_killed() {
    let sending = "body = 'ndjson'\nbatch = 10\nconcurrency = 4";
    relay_under_kills(4000, sending, "dedup_key = '.payload.n'");
}

#[test]
fn the_webhook_relay_of_the_manual_passes_each_hook_on_once() {
    let service = Endpoint::new(|_| 503);
    let host = format!("http://{}", service.address);
    let page = std::fs::read_to_string(format!("{PROJECT}/docs/recipes.md")).unwrap();
    let rig = Rig::new();
    let (_, recipe) = page.split_once("## A webhook relay").unwrap();
    rig.configure(&blocks(recipe, "toml")[0].replace("https://builds.example.com", &host));
    let serve = "spool serve --listen 127.0.0.1:8787 ";
    let flags = page.lines().find_map(|line| line.strip_prefix(serve));
    let server = Server::start(&rig, flags.unwrap());
    let hook = |n: u64| {
        let headers = format!("{JSON}X-GitHub-Event: push\r\nX-GitHub-Delivery: hook-{n}\r\n");
        assert_eq!(
            server.ask("POST /queues/hooks", &headers, events(n..=n)).0,
            200
        );
    };
    [1, 2, 1].into_iter().for_each(hook);
    rig.run("forward").exits(75);
    service.answer(|_| 200);
    rig.run("forward").exits(0);
    [2, 3].into_iter().for_each(hook);
    rig.run("forward").exits(0);
    assert_eq!(service.taken(), [1, 2, 3]);
    assert!(service.requests()[0].target.contains("/hooks/push "));
}
