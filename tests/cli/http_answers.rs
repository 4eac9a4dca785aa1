//! Answers that come early, late or in pieces, and successes that are not.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::json;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::gateways::{Ports, read_body, read_head, start_haproxy, start_web_server};
use crate::support::servers::make_certificates;
use crate::support::{Rig, upto};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
/// More than the kernel buffers for a peer that does not read.
const LARGE: usize = 15_000_000;

/// Serves connections one after another. Returns the setting that sends there.
fn serve(mut talk: impl FnMut(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            talk(stream.unwrap());
        }
    });
    format!("to = 'http://{address}/in'\n")
}

fn read_request(stream: &mut TcpStream) -> Vec<u8> {
    let length = read_head(stream);
    read_body(stream, length)
}

/// Answers the first request of each connection with these bytes, and hangs up.
fn answering(bytes: impl Into<Vec<u8>>) -> String {
    let bytes = bytes.into();
    serve(move |mut stream| {
        read_request(&mut stream);
        let _ = stream.write_all(&bytes);
    })
}

/// With one event of about this size pending, and doubt making it a dead letter.
fn holding_one_of(bytes: usize, settings: &str) -> Rig {
    let rig = Rig::holding(0, &format!("in_doubt = 'hold'\n{settings}"));
    let event = format!("{{\"n\":1,\"pad\":\"{}\"}}", "x".repeat(bytes));
    rig.feed("enqueue", event).exits(0);
    rig
}

#[track_caller]
fn assert_outage(rig: &Rig, flags: &str, code: &str) {
    rig.run(&format!("forward {flags}")).exits(75);
    let status = rig.status();
    assert_eq!(status["last_error"]["code"], code, "{status}");
    assert_eq!([&status["pending"], &status["dead"]], [1, 0]);
}

#[test]
fn a_refusal_is_read_before_the_body_is_sent_and_is_never_doubt() {
    for status in [502, 503, 504] {
        let answer = format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n");
        let mut kept = Vec::new();
        let to = serve(move |mut stream| {
            read_head(&mut stream);
            stream.write_all(answer.as_bytes()).unwrap();
            // The first connection stays open and unread, and the second is reset.
            if kept.is_empty() {
                kept.push(stream);
            }
        });
        let rig = holding_one_of(LARGE, &to);
        for _ in 0..2 {
            assert_outage(&rig, "", &format!("http:{status}"));
        }
    }
}

#[test]
fn a_request_that_was_never_wholly_sent_is_not_in_doubt() {
    let hanging_up = serve(|mut stream| {
        read_head(&mut stream);
    });
    let rig = holding_one_of(LARGE, &hanging_up);
    assert_outage(&rig, "", "net:closed");
    let never_accepting = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = never_accepting.local_addr().unwrap();
    for scheme in ["http", "https"] {
        let flags = format!("--timeout 300ms --to {scheme}://{address}/");
        assert_outage(&rig, &flags, "net:timeout");
    }
}

#[test]
fn an_early_success_counts_only_if_the_body_is_then_taken() {
    let hanging_up = serve(|mut stream| {
        read_head(&mut stream);
        stream.write_all(OK).unwrap();
    });
    let rig = holding_one_of(LARGE, &hanging_up);
    assert_outage(&rig, "", "net:closed");
    let (sender, lengths) = mpsc::channel();
    rig.configure(&serve(move |mut stream| {
        let length = read_head(&mut stream);
        stream.write_all(OK).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        sender.send(read_body(&mut stream, length).len()).unwrap();
    }));
    rig.run("forward").exits(0);
    assert!(lengths.recv().unwrap() > LARGE);
}

#[test]
fn a_request_that_was_sent_and_not_answered_is_in_doubt() {
    let endless_head = format!("HTTP/1.1 200 OK\r\nX: {}", "x".repeat(1 << 20));
    for answer in ["", "HTTP/1.1 200", "220 mail\r\n", &endless_head] {
        let rig = holding_one_of(1, &answering(answer));
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1]);
    }
}

#[test]
fn requests_share_a_connection_until_the_server_closes_it() {
    let (sender, connections) = mpsc::channel();
    let to = serve(move |mut stream| {
        sender.send(()).unwrap();
        for header in ["", "", "Connection: close\r\n"] {
            read_request(&mut stream);
            let answer = format!("HTTP/1.1 200 OK\r\n{header}Content-Length: 0\r\n\r\n");
            stream.write_all(answer.as_bytes()).unwrap();
            if stream.peek(&mut [0]).unwrap() == 0 {
                return;
            }
        }
        panic!("a request followed `Connection: close`");
    });
    Rig::holding(30, &to).run("forward").exits(0);
    // A pause on a loaded machine may cost a connection.
    assert!((10..30).contains(&connections.try_iter().count()));
}

#[test]
fn a_kept_connection_that_breaks_while_a_request_is_written_is_replaced() {
    let (sender, taken) = mpsc::channel();
    let to = serve(move |mut stream| {
        sender.send(read_request(&mut stream).len()).unwrap();
        stream.write_all(OK).unwrap();
        // It hangs up at the first byte of a second request.
        let _ = stream.read(&mut [0]);
    });
    let rig = Rig::holding(1, &(to + "in_doubt = 'hold'"));
    rig.feed("enqueue --format raw", vec![b'x'; LARGE]).exits(0);
    rig.run("forward").exits(0);
    assert_eq!(taken.try_iter().collect::<Vec<_>>(), [7, LARGE]);
}

#[test]
fn an_answer_is_read_however_it_is_framed() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"no total").unwrap();
    let gzip_head = b"HTTP/1.0 422 X\r\nContent-Encoding: gzip\r\n\r\n";
    let compressed = [&gzip_head[..], &gzip.finish().unwrap()].concat();
    let answers: [&[u8]; 5] = [
        b"HTTP/1.0 422 X\r\n\r\nno total",
        b"HTTP/1.1 422 X\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nno \r\n5\r\ntotal\r\n0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 X\r\n\r\nHTTP/1.1 422 X\r\nContent-Length: 8\r\n\r\nno total",
        b"HTTP/1.1 422 X\r\nContent-Length: 99\r\n\r\nno total",
        &compressed,
    ];
    for answer in answers {
        let rig = Rig::holding(1, &answering(answer));
        rig.run("forward -H 'Expect: 100-continue'")
            .exits(65)
            .says("no total");
    }
}

#[test]
fn an_endless_body_is_not_waited_for() {
    let to = serve(|mut stream| {
        read_request(&mut stream);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while stream.write_all(&[b'x'; 4096]).is_ok() {}
    });
    Rig::holding(2, &to).run("forward --timeout 1h").exits(0);
}

#[test]
fn a_success_that_is_cut_short_is_in_doubt_only_if_a_rule_reads_it() {
    let to = answering("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"o");
    holding_one_of(1, &to).run("forward").exits(0);
    let rule = "rules = [{ codes = ['http:200'], message = 'false', then = 'reject' }]";
    let rig = holding_one_of(1, &(to + rule));
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1]);
}

#[test]
fn a_header_of_any_length_is_sent_whole() {
    let endpoint = Endpoint::rejecting(&[]);
    let value = "v".repeat(20_000);
    let settings = format!("{}header = 'X-Long: {value}'", endpoint.to());
    Rig::holding(1, &settings).run("forward").exits(0);
    assert_eq!(endpoint.requests()[0].headers["x-long"], value);
}

fn bulk_answer(statuses: &[u16]) -> Reply {
    let item = |status: &u16| match status {
        201 => json!({"index": {"status": status}}),
        _ => json!({"index": {"status": status, "error": {"type": "no_good"}}}),
    };
    let items: Vec<_> = statuses.iter().map(item).collect();
    let has_errors = statuses.iter().any(|status| *status != 201);
    let body = json!({"errors": has_errors, "items": items});
    Reply::With(200, String::new(), format!("{body:#}"))
}

#[test]
fn a_bulk_answer_with_errors_is_not_delivery_and_stored_items_are_not_resent() {
    let endpoint = Endpoint::new(|_| bulk_answer(&[429, 503]));
    let address = endpoint.address;
    let settings = format!("to = 'http://{address}/logs/_bulk?refresh=false'\nbody = 'ndjson'");
    let rig = Rig::holding(4, &settings);
    rig.run("forward").exits(75).says("2 of 2 items");
    assert_eq!(rig.lanes(), [4, 0, 0, 0]);

    endpoint.answer(|_| bulk_answer(&[201, 400]));
    let before = endpoint.requests().len();
    rig.run("forward")
        .exits(65)
        .says("1 of 2 items")
        .says("opensearch+")
        .says("no_good");
    assert_eq!(endpoint.requests().len(), before + 1);
    assert_eq!(rig.numbers("dlq inspect --code http:200"), upto(4));

    endpoint.answer(|_| bulk_answer(&[201, 201]));
    rig.sh("spool dlq replay --all; spool forward").exits(0);
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
#[ignore = "needs haproxy"]
fn haproxys_503_for_a_backend_that_is_down_is_an_outage_at_any_size() {
    let mut ports = Ports::default();
    let port = ports.take();
    let server = Rig::new();
    let config =
        format!("backend empty\nfrontend in\n bind 127.0.0.1:{port}\n default_backend empty");
    let _haproxy = start_haproxy(&server, port, &config);
    for bytes in [10, 900_000, LARGE] {
        let rig = holding_one_of(bytes, &format!("to = 'http://127.0.0.1:{port}/in'"));
        for _ in 0..5 {
            assert_outage(&rig, "", "http:503");
        }
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn nginxs_early_413_is_a_rejection() {
    let mut ports = Ports::default();
    let (plain, secure) = (ports.take(), ports.take());
    let server = Rig::new();
    make_certificates(&server);
    let config = format!(
        "server {{ listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl; lingering_close off;
           ssl_certificate server.pem; ssl_certificate_key server.key; location / {{ return 204; }} }}"
    );
    let _nginx = start_web_server(&server, secure, &config);
    for url in [
        format!("http://localhost:{plain}"),
        format!("https://localhost:{secure}"),
    ] {
        let settings = format!("to = '{url}'\nca_file = {:?}", server.path("ca.pem"));
        let rig = holding_one_of(LARGE, &settings);
        rig.feed("enqueue --format raw", vec![b'x'; 900_000])
            .exits(0);
        rig.run("forward").exits(65);
        assert_eq!(
            rig.numbers("dlq inspect --reason rejected --code http:413"),
            [1]
        );
        assert_eq!(rig.lanes(), [0, 0, 1, 0]);
    }
}

#[test]
#[ignore = "needs nginx and haproxy"]
fn a_web_servers_own_400_about_the_headers_kills_nothing() {
    let mut ports = Ports::default();
    let (nginx, haproxy) = (ports.take(), ports.take());
    let rig = Rig::holding(20, &format!("header = 'Cookie: {}'", "c".repeat(20_000)));
    let config = format!("server {{ listen 127.0.0.1:{nginx}; return 204; }}");
    let _nginx = start_web_server(&rig, nginx, &config);
    let config = format!("frontend in\n bind 127.0.0.1:{haproxy}\n http-request return status 200");
    let _haproxy = start_haproxy(&rig, haproxy, &config);
    for port in [nginx, haproxy] {
        rig.run(&format!("forward --to http://127.0.0.1:{port}/"))
            .exits(75)
            .says("HTTP 400");
        assert_eq!(rig.lanes(), [20, 0, 0, 0]);
    }
}
