//! Taking events over HTTP.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Rig, Running, events, wait_for};

const JSON: &str = "Content-Type: application/json\r\n";

struct Server(Running, String);

impl Server {
    fn start(rig: &Rig, flags: &str) -> Self {
        let mut running = rig.start(&format!("serve --json --listen 127.0.0.1:0 {flags}"));
        let line = BufReader::new(running.0.stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self(
            running,
            serde_json::from_str::<Value>(&line).unwrap()["listening"]
                .as_str()
                .unwrap()
                .to_owned(),
        )
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.1).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    /// The status, and the whole answer.
    fn ask(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        let head = format!(
            "{target} HTTP/1.1\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
            body.as_ref().len()
        );
        answer_on(self.send(&[head.as_bytes(), body.as_ref()].concat()))
    }

    fn post(&self, body: &str) -> (u16, Value) {
        let (status, answer) = self.ask("POST /queues/default", JSON, body);
        (
            status,
            serde_json::from_str(answer.lines().last().unwrap()).unwrap(),
        )
    }
}

fn answer_on(mut stream: TcpStream) -> (u16, String) {
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    (
        answer
            .get(9..12)
            .map_or(0, |status| status.parse().unwrap()),
        answer,
    )
}

#[test]
fn a_request_is_stored_whole_or_not_at_all_and_answered_by_the_mode() {
    let rig = Rig::holding(
        0,
        "max_size = '5kB'\nmax_event_size = 100\n[queues.default]",
    );
    let server = Server::start(&rig, "--max-body 2MB");
    let ids = server.post(&events(1..=2)).1["ids"].clone();
    assert_eq!(ids, rig.run("dump --ids").out.lines().collect::<Value>());
    for (body, status) in [
        ("3\noops".into(), 400),
        (format!("3 \"{}\"", "x".repeat(100)), 413),
        ("1\n".repeat(100_001), 413),
        (" ".repeat(3_000_000), 413),
        (events(3..=200), 503),
    ] {
        assert_eq!(server.post(&body).0, status);
    }
    assert!(
        server
            .ask("POST /queues/default", JSON, events(3..=200))
            .1
            .contains("retry-after: ")
    );
    for (target, status) in [
        ("POST /queues/typo", 404),
        ("POST /queues/..", 404),
        ("GET /queues/default", 405),
        ("GET /", 404),
        ("POST /queues/default?source=", 400),
    ] {
        assert_eq!(server.ask(target, JSON, "1").0, status, "{target}");
    }
    assert_eq!(
        answer_on(server.send(b"POST /queues/default HTTP/1.0\r\n\r\n")).0,
        411
    );
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
    let answers = ["defer", "discard", "reject"]
        .map(|mode| (rig.run(&format!("mode {mode}")).exits(0), server.post("1")).1);
    assert_eq!(
        (answers[0].0, &answers[1..]),
        (
            200,
            &[
                (200, json!({"ids": []})),
                (500, json!({"error": "ProcessingClosed"}))
            ][..]
        )
    );
    rig.run("mode open --source 'a b'").exits(0);
    assert_eq!(
        server
            .ask("POST /queues/default?source=a%20b", "", b"\xff raw\n")
            .0,
        200
    );
    assert_eq!(
        (
            rig.run("dump --label 'source=a b' --payload").bytes,
            rig.lanes()
        ),
        (b"\xff raw\n".to_vec(), [3, 0, 0, 1])
    );
}

#[test]
fn gzip_is_unpacked_within_the_limit() {
    let rig = Rig::new();
    let server = Server::start(&rig, "--max-body 100kB");
    let post = |text: &str| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        server
            .ask(
                "POST /queues/default",
                &format!("{JSON}Content-Encoding: gzip\r\n"),
                packed.finish().unwrap(),
            )
            .0
    };
    assert_eq!(
        [
            post(&events(1..=2)),
            post(&" ".repeat(1_000_000)),
            server
                .ask("POST /queues/default", "Content-Encoding: br\r\n", "1")
                .0
        ],
        [200, 413, 415]
    );
    assert_eq!(rig.numbers("dump"), [1, 2]);
}

#[test]
fn a_token_is_needed_off_loopback_and_guards_all_but_the_health_check() {
    let rig = Rig::new();
    rig.run("serve --listen 0.0.0.0:0")
        .exits(2)
        .says("--token-file");
    assert_eq!(
        Server::start(&rig, "")
            .ask(
                "POST /queues/default",
                "Origin: https://example.com\r\n",
                "1"
            )
            .0,
        403
    );
    rig.write("token", "hush\n");
    let (server, bearer) = (
        Server::start(&rig, "--token-file token"),
        "Authorization: Bearer hush\r\n",
    );
    let refused = [
        ("POST /queues/default", ""),
        ("POST /queues/default", "Authorization: Bearer hus\r\n"),
        ("GET /metrics", ""),
    ];
    assert_eq!(
        refused.map(|(target, headers)| server.ask(target, headers, "").0),
        [401; 3]
    );
    assert_eq!(
        [
            server.ask("GET /healthz", "", "").0,
            server.ask("POST /queues/default", bearer, "1").0
        ],
        [200; 2]
    );
    assert!(
        server
            .ask("GET /metrics", bearer, "")
            .1
            .contains("spool_accepted_total{queue=\"default\"} 1\n")
    );
}

#[test]
fn slow_clients_are_cut_off_and_give_their_seats_up() {
    let rig = Rig::new();
    let server = Server::start(&rig, "--timeout 500ms --max-connections 2");
    let silent = server.send(b"POST /queues/def");
    let slow = server.send(
        b"POST /queues/default HTTP/1.1\r\nConnection: close\r\nContent-Length: 9\r\n\r\nhalf",
    );
    assert_eq!(
        [server.post("1").0, answer_on(slow).0, answer_on(silent).0],
        [200, 408, 0]
    );
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn sigterm_lets_the_request_in_progress_finish() {
    let rig = Rig::new();
    let mut server = Server::start(&rig, "");
    let mut begun = server.send(b"POST /queues/default HTTP/1.1\r\nContent-Length: 4\r\n\r\nha");
    let _idle = server.send(b"GET /healthz HTTP/1.1\r\n\r\n");
    wait_for(|| rig.path("s/queues/default").exists());
    std::thread::scope(|scope| {
        let stopped = scope.spawn(|| server.0.signal(Signal::TERM));
        std::thread::sleep(std::time::Duration::from_millis(300));
        begun.write_all(b"lf").unwrap();
        assert_eq!(
            (answer_on(begun).0, stopped.join().unwrap()),
            (200, Some(0))
        );
    });
    assert_eq!(rig.run("dump --payload").out, "half");
}

const LOAD: &str = r#"
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", '{"n":1}', "application/json"
local answered = io.open("answered", "a")
answered:setvbuf("line")
function response(status, headers, body) answered:write(body) end
"#;

#[test]
#[ignore = "needs wrk and curl"]
fn every_id_answered_under_load_outlasts_a_kill() {
    let rig = Rig::new();
    rig.write("load.lua", LOAD);
    for round in 1..=3 {
        let server = Server::start(&rig, "");
        rig.sh(&format!(
            "seq 100000 | curl -fsS --json @- {}/queues/default >> answered",
            server.1
        ))
        .exits(0);
        let before = rig.read("answered").len();
        let mut wrk = rig.program("wrk");
        wrk.args([
            "-t1",
            "-c64",
            "-d60s",
            "-s",
            "load.lua",
            &format!("http://{}/queues/default", server.1),
        ]);
        let mut wrk = Running(wrk.stdout(std::process::Stdio::null()).spawn().unwrap());
        wait_for(|| rig.read("answered").len() > before + round * 200_000);
        drop(server);
        wrk.signal(Signal::INT);
    }
    let (listed, answers) = (
        rig.run("dump --ids").exits(0).out,
        crate::support::rows(&rig.read("answered")),
    );
    let stored: HashSet<&str> = listed.lines().collect();
    assert!(
        answers
            .iter()
            .flat_map(|answer| answer["ids"].as_array().unwrap())
            .all(|id| stored.contains(id.as_str().unwrap()))
    );
    assert_eq!(rig.lanes()[0], stored.len() as u64);
}
