//! Answers with irregular heads and compressed bodies, compared with curl.

use std::io::{Read, Write};
use std::net::TcpListener;

use flate2::Compression;
use flate2::read::{DeflateEncoder, ZlibEncoder};

use crate::support::gateways::{read_body, read_head};
use crate::support::{Rig, gzip};

const BODY: &[u8] = b"no total";
const RULE: &str = "rules = [{ codes = ['http:200'], message = '^no total$', then = 'reject' }]";

/// Answers each request with these bytes, and hangs up. Returns its URL.
fn answering(answer: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let length = read_head(&mut stream);
            read_body(&mut stream, length);
            let _ = stream.write_all(&answer);
        }
    });
    url
}

fn encoded(name: &str, mut encoder: impl Read) -> Vec<u8> {
    let mut answer = format!("HTTP/1.1 200 OK\r\nContent-Encoding: {name}\r\n\r\n").into_bytes();
    encoder.read_to_end(&mut answer).unwrap();
    answer
}

/// Each is a 200 whose body is `BODY`.
fn answers() -> Vec<Vec<u8>> {
    let many: String = (0..2000).map(|n| format!("X-{n}: 1\r\n")).collect();
    let headers = [
        "X-Note: one\r\n two\r\n\tthree\r\n",
        "X-Note : one\r\n",
        "X Note: one\r\n",
        "X-Note: \u{1}é\r\n",
        ": one\r\n",
        "Content-Length: 8\r\n",
        &many,
    ];
    let mut heads = Vec::from(
        headers.map(|lines| format!("HTTP/1.1 200 OK\r\n{lines}Content-Length: 8\r\n\r\n")),
    );
    heads.push("HTTP/1.1 200\nContent-Length: 8\n\n".to_owned());
    heads.push("HTTP/1.1 200 \u{1}Très bien\r\n\r\n".to_owned());
    let mut answers: Vec<_> = heads
        .iter()
        .map(|head| [head.as_bytes(), BODY].concat())
        .collect();
    answers.extend([
        encoded("GZIP", &gzip(BODY)[..]),
        encoded("X-Gzip", &gzip(BODY)[..]),
        encoded("gzip, gzip", &gzip(gzip(BODY))[..]),
        encoded("deflate", ZlibEncoder::new(BODY, Compression::fast())),
        encoded("Deflate", DeflateEncoder::new(BODY, Compression::fast())),
        encoded("zstd", &zstd::encode_all(BODY, 1).unwrap()[..]),
        encoded("identity", BODY),
    ]);
    answers
}

#[test]
fn a_rule_sees_the_status_and_the_body_of_each() {
    for (row, answer) in answers().into_iter().enumerate() {
        let rig = Rig::holding(1, &format!("to = '{}'\n{RULE}", answering(answer)));
        let ran = rig.run("forward");
        assert_eq!(ran.code, Some(65), "row {row}: {}", ran.err);
        assert_eq!(rig.numbers("dlq inspect --code http:200"), [1]);
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_reads_the_same_status_and_body_from_each() {
    let rig = Rig::new();
    for (row, answer) in answers().into_iter().enumerate() {
        let url = answering(answer);
        let ran = rig.sh(&format!(
            "curl -sS --compressed -d 1 -w ' %{{http_code}}' {url}"
        ));
        assert_eq!(ran.out, "no total 200", "row {row}: {}", ran.err);
    }
}

#[test]
fn a_body_that_cannot_be_decoded_escapes_no_rule() {
    for name in ["br", "gzip"] {
        let url = answering(encoded(name, &b"\x8b\x03\x80\xff"[..]));
        let rig = Rig::holding(1, &format!("to = '{url}'\nin_doubt = 'hold'\n{RULE}"));
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1]);
    }
}
