//! Taking events over HTTP.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{Rig, Running, events, wait_for};

pub const JSON: &str = "Content-Type: application/json\r\n";

pub struct Server {
    pub process: Running,
    pub address: String,
}

impl Server {
    pub fn start(rig: &Rig, flags: &str) -> Self {
        Self::start_on(rig, 0, flags)
    }

    pub fn start_on(rig: &Rig, port: u16, flags: &str) -> Self {
        let mut process = rig.start(&format!("serve --json --listen 127.0.0.1:{port} {flags}"));
        let mut line = String::new();
        let mut stdout = BufReader::new(process.0.stdout.as_mut().unwrap());
        stdout.read_line(&mut line).unwrap();
        let summary: Value = serde_json::from_str(&line).unwrap();
        let address = summary["listening"].as_str().unwrap().to_owned();
        Self { process, address }
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    /// The status, and the whole answer.
    pub fn ask(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        let head = format!(
            "{target} HTTP/1.1\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
            body.as_ref().len()
        );
        answer_on(self.send(&[head.as_bytes(), body.as_ref()].concat()))
    }

    fn post(&self, body: &str) -> (u16, Value) {
        let (status, answer) = self.ask("POST /queues/default", JSON, body);
        let body = answer.lines().last().unwrap();
        (status, serde_json::from_str(body).unwrap())
    }

    /// The status of a POST to the default queue.
    fn status_with(&self, headers: &str, body: impl AsRef<[u8]>) -> u16 {
        self.ask("POST /queues/default", headers, body).0
    }

    /// The status of a POST of JSON.
    fn status_at(&self, queue: &str, body: &str) -> u16 {
        self.ask(&format!("POST /queues/{queue}"), JSON, body).0
    }

    fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    fn peak_mebibytes(&self) -> u64 {
        let path = format!("/proc/{}/status", self.process.0.id());
        let status = std::fs::read_to_string(path).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        let kibibytes = rest.split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() / 1024
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn answer_on(mut stream: TcpStream) -> (u16, String) {
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    let status = answer.get(9..12).map_or(0, |code| code.parse().unwrap());
    (status, answer)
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
        ("PUT /queues/default", 405),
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
    rig.run("mode defer").exits(0);
    assert_eq!(server.post("1").0, 200);
    rig.run("mode discard").exits(0);
    assert_eq!(server.post("1"), (200, json!({"ids": []})));
    rig.run("mode reject").exits(0);
    assert_eq!(
        server.post("1"),
        (500, json!({"error": "ProcessingClosed"}))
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
    for (encoding, text, status) in [
        ("gzip", events(1..=2), 200),
        ("X-Gzip", events(3..=3), 200),
        ("identity\r\nContent-Encoding: gzip", events(4..=4), 200),
        ("gzip", " ".repeat(1_000_000), 413),
        ("br", events(9..=9), 415),
        ("gzip, gzip", events(9..=9), 415),
        ("gzíp", events(9..=9), 415),
    ] {
        let headers = format!("{JSON}Content-Encoding: {encoding}\r\n");
        assert_eq!(
            server.status_with(&headers, gzip(&text)),
            status,
            "{encoding}"
        );
    }
    assert_eq!(rig.numbers("dump"), [1, 2, 3, 4]);
}

#[test]
fn a_transfer_coding_other_than_chunked_is_refused() {
    let rig = Rig::new();
    let server = Server::start(&rig, "");
    for (codings, body, status) in [
        ("gzip, chunked", gzip("packed"), 501),
        ("gzip\r\nTransfer-Encoding: chunked", gzip("packed"), 501),
        ("gzip", gzip("packed"), 400),
        ("Chunked", b"plain".to_vec(), 200),
    ] {
        let head = format!(
            "POST /queues/default HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: {codings}\r\n\r\n{:x}\r\n",
            body.len()
        );
        let request = [head.as_bytes(), &body, b"\r\n0\r\n\r\n"].concat();
        assert_eq!(answer_on(server.send(&request)).0, status, "{codings}");
    }
    assert_eq!(rig.run("dump --payload").out, "plain");
}

#[test]
fn a_small_body_of_millions_of_events_is_refused_in_little_memory() {
    let rig = Rig::new();
    let server = Server::start(&rig, "");
    let headers = format!("{JSON}Content-Encoding: gzip\r\n");
    for (event, status) in [("1 ", 413), ("1\n", 413), ("x\n", 400)] {
        let body = gzip(&event.repeat(2_000_000));
        assert_eq!(server.status_with(&headers, body), status);
    }
    assert!(server.peak_mebibytes() < 64);
    assert_eq!(server.post(&"1 ".repeat(100_000)).0, 200);
}

#[test]
fn requests_in_progress_share_one_budget_and_give_it_back() {
    let rig = Rig::new();
    let server = Server::start(&rig, "--timeout 10m");
    let body = vec![b'x'; 15 << 20];
    let mut unfinished = Vec::new();
    for _ in 0..9 {
        let mut stream =
            server.send(b"POST /queues/default HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n");
        // The one that is refused may be cut off.
        let _ = stream.write_all(&body);
        stream.set_nonblocking(true).unwrap();
        unfinished.push(stream);
    }
    wait_for(|| {
        unfinished.iter().any(|stream| {
            let mut start = [0; 12];
            stream.peek(&mut start).is_ok() && start.ends_with(b"503")
        })
    });
    assert_eq!(server.ask("GET /healthz", "", "").0, 200);
    drop(unfinished);
    wait_for(|| server.status_with("", &body) == 200);
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_refused_request_creates_no_queue_and_does_not_count_towards_the_limit() {
    let rig = Rig::new();
    rig.configure("max_size = 1000\nmax_event_size = 100");
    rig.run("enqueue -q closed -d 1").exits(0);
    rig.run("mode reject -q closed").exits(0);
    let server = Server::start(&rig, "");
    assert_eq!(server.status_at("closed", "1"), 500);
    let refused = [
        ("oops".to_owned(), 400),
        ("1".repeat(101), 413),
        (events(1..=100), 503),
    ];
    for n in 0..50 {
        for (body, status) in &refused {
            assert_eq!(server.status_at(&format!("q{n}-{status}"), body), *status);
        }
    }
    let queues = || std::fs::read_dir(rig.path("s/queues")).unwrap().count();
    assert_eq!(queues(), 1);
    for n in 0..128 {
        assert_eq!(server.status_at(&format!("q{n}"), "1"), 200, "{n}");
    }
    assert_eq!(server.status_at("one-too-many", "1"), 503);
    assert_eq!(queues(), 129);
}

#[test]
fn changed_settings_are_taken_up_and_bad_ones_are_reported_once() {
    let rig = Rig::new();
    let configure = |settings: &str| {
        rig.write("new.toml", settings);
        std::fs::rename(rig.path("new.toml"), rig.path("s/spool.toml")).unwrap();
    };
    let reports = || rig.read("log").matches("the old settings stay").count();
    rig.configure("[queues.a]");
    let server = Server::start(&rig, "--log-file log");
    assert_eq!(
        [server.status_at("a", "1"), server.status_at("b", "1")],
        [200, 404]
    );
    configure("[queues.a]\nmax_size = 1\n[queues.b]");
    wait_for(|| server.status_at("b", "1") == 200);
    assert_eq!(server.status_at("a", "1"), 503);
    configure("[queues");
    wait_for(|| reports() == 1);
    assert_eq!(
        [server.status_at("b", "1"), server.status_at("c", "1")],
        [200, 404]
    );
    server.signal(Signal::HUP);
    wait_for(|| reports() == 2);
    configure("[queues.c]");
    wait_for(|| server.status_at("c", "1") == 200);
    assert_eq!((server.status_at("a", "1"), reports()), (200, 2));
}

#[test]
fn a_changed_token_is_taken_up_and_a_lost_one_opens_nothing() {
    let rig = Rig::new();
    rig.write("token", "first\n");
    let server = Server::start(&rig, "--token-file token --log-file log");
    let status =
        |token: &str| server.status_with(&format!("Authorization: Bearer {token}\r\n"), "1");
    rig.write("token", "second\n");
    wait_for(|| status("second") == 200);
    assert_eq!(status("first"), 401);
    std::fs::remove_file(rig.path("token")).unwrap();
    wait_for(|| rig.read("log").contains("cannot read token"));
    assert_eq!(
        [status("second"), status(""), server.status_with("", "1")],
        [200, 401, 401]
    );
}

#[test]
fn events_go_to_the_queue_or_spool_that_has_replaced_the_old() {
    let rig = Rig::new();
    let server = Server::start(&rig, "");
    let post = |n: u64| assert_eq!(server.post(&events(n..=n)).0, 200);
    post(1);
    for (n, replace, expected) in [
        (2, "mv s old; cp -a old s", vec![1, 2]),
        (
            3,
            "mv s/queues/default q; cp -a q s/queues/default",
            vec![1, 2, 3],
        ),
        (4, "rm -r s/queues/default", vec![4]),
        (5, "rm -r s", vec![5]),
    ] {
        rig.sh(replace).exits(0);
        post(n);
        assert_eq!(rig.numbers("dump"), expected, "{replace}");
    }
    assert_eq!(rig.numbers("--dir old dump"), [1]);
}

#[test]
fn a_server_that_can_start_no_thread_says_so() {
    // No thread can have a stack of this size.
    Rig::new()
        .sh("RUST_MIN_STACK=1000000000000000 spool serve --listen 127.0.0.1:0")
        .exits(1)
        .says("cannot serve");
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
    let server = Server::start(&rig, "--token-file token");
    let bearer = "Authorization: Bearer hush\r\n";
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
fn slow_clients_are_cut_off_and_make_room_for_others() {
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
    let mut server = Server::start(&rig, "--timeout 10m");
    let _idle = server.send(b"GET /healthz HTTP/1.1\r\n\r\n");
    let mut begun = server.send(
        b"POST /queues/default HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n",
    );
    let mut go_on = [0; 25];
    begun.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    begun.write_all(b"ha").unwrap();
    server.signal(Signal::TERM);
    wait_for(|| TcpStream::connect(&server.address).is_err());
    begun.write_all(b"lf").unwrap();
    assert_eq!((answer_on(begun).0, server.process.wait()), (200, Some(0)));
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
            server.address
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
            &format!("http://{}/queues/default", server.address),
        ]);
        let mut wrk = Running(wrk.stdout(std::process::Stdio::null()).spawn().unwrap());
        wait_for(|| rig.read("answered").len() > before + round * 200_000);
        drop(server);
        wrk.signal(Signal::INT);
    }
    let listed = rig.run("dump --ids").exits(0).out;
    let answers = crate::support::rows(&rig.read("answered"));
    let stored: HashSet<&str> = listed.lines().collect();
    assert!(
        answers
            .iter()
            .flat_map(|answer| answer["ids"].as_array().unwrap())
            .all(|id| stored.contains(id.as_str().unwrap()))
    );
    assert_eq!(rig.lanes()[0], stored.len() as u64);
}

#[test]
fn split_arrays_may_be_spelt_as_the_flag_is() {
    let rig = Rig::new();
    let server = Server::start(&rig, "");
    assert_eq!(server.status_at("default?split-arrays", "[1,2]"), 200);
    assert_eq!(rig.run("dump --payload").out, "1\n2\n");
}

#[test]
fn a_key_of_the_request_keeps_all_its_events_and_drops_all_of_a_repeat() {
    let rig = Rig::holding(0, "dedup_key = '.labels.delivery'\nprepare = '.payload[]'");
    let server = Server::start(&rig, "--keep-header Delivery");
    for delivery in ["a", "a", "b"] {
        let headers = format!("Content-Type: application/x-ndjson\r\nDelivery: {delivery}\r\n");
        assert_eq!(server.status_with(&headers, "[1,2]\n[3,4]\n"), 200);
    }
    assert_eq!(rig.run("dump --payload").out, "1\n2\n3\n4\n".repeat(2));
}
