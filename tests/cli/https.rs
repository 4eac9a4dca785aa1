//! Forwarding to a real nginx, and through a proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::servers::{make_certificates, start_nginx};
use crate::support::{Rig, rows, wait_for};

#[test]
#[ignore = "needs nginx, jq and Debian's dpkg log"]
fn real_input_outlasts_a_stopped_nginx_and_arrives_whole_and_in_order() {
    let (rig, (_held, port)) = (Rig::new(), closed_port());
    let metadata = std::process::Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .output()
        .unwrap();
    rig.write("metadata", metadata.stdout);
    rig.configure(&format!(
        "to = 'http://localhost:{port}/in'\nbody = 'ndjson'"
    ));
    rig.sh("cp /var/log/dpkg.log .; jq '.packages[]' metadata | spool enqueue; spool enqueue --format lines dpkg.log")
        .exits(0);
    rig.run("forward").exits(75);
    let _nginx = start_nginx(&rig, port, "", "");
    rig.run("forward").exits(0);
    let expected = rig
        .sh("jq -c '.packages[]' metadata; jq -R . dpkg.log")
        .exits(0)
        .rows();
    assert!(expected.len() > 200);
    wait_for(|| rig.sh("jq -j .body nginx.log").rows() == expected);
}

#[test]
#[ignore = "needs nginx and openssl"]
fn tls_trusts_only_what_it_is_told_to_and_presents_its_certificate() {
    let (rig, (_held, port)) = (Rig::holding(3, ""), closed_port());
    make_certificates(&rig);
    let tls = "ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem; ssl_verify_client optional;";
    let _nginx = start_nginx(&rig, port, "ssl", tls);
    for (host, flags) in [
        ("localhost", ""),
        ("localhost", "--ca-file other.pem"),
        ("127.0.0.1", "--ca-file ca.pem"),
    ] {
        rig.run(&format!("forward --to https://{host}:{port}/in {flags}"))
            .exits(75)
            .says("TLS failed");
    }
    let forward = format!("spool forward --limit 1 --to https://localhost:{port}/in");
    rig.sh(&format!(
        "{forward} --client-cert client.pem --client-key other.key"
    ))
    .exits(2);
    rig.sh(&format!(
        "SSL_CERT_FILE=ca.pem T=tok {forward} --token-env T"
    ))
    .exits(0);
    rig.sh(&format!(
        "echo pw > pw; {forward} --ca-file ca.pem --user me --token-file pw"
    ))
    .exits(0);
    rig.sh(&format!(
        "{forward} --ca-file ca.pem --client-cert client.pem --client-key client.key"
    ))
    .exits(0);
    wait_for(|| rig.read("nginx.log").lines().count() == 3);
    let seen = rows(&rig.read("nginx.log"));
    assert_eq!(
        [&seen[0]["login"], &seen[1]["login"], &seen[2]["client"]],
        ["Bearer tok", "Basic bWU6cHc=", "CN=client"]
    );
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_server_that_wants_a_client_certificate_kills_nothing() {
    let (rig, (_held, port)) = (Rig::holding(3, ""), closed_port());
    make_certificates(&rig);
    let tls = "ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem; ssl_verify_client on;";
    let _nginx = start_nginx(&rig, port, "ssl", tls);
    // nginx answers each of these with a 400, which is about the connection and not about the event.
    rig.run(&format!(
        "forward --to https://localhost:{port}/in --ca-file ca.pem"
    ))
    .exits(75);
    rig.run(&format!(
        "forward --to https://localhost:{port}/in --ca-file ca.pem --client-cert other.pem --client-key other.key"
    ))
    .exits(75);
    rig.run(&format!("forward --to http://localhost:{port}/in"))
        .exits(75);
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

/// A proxy that joins every CONNECT to `endpoint`, whatever it names.
fn proxy_to(endpoint: &Endpoint) -> String {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), endpoint.address);
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(target).unwrap();
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), server.try_clone().unwrap()),
                (server, client),
            ] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    format!("http://{address}")
}

#[test]
fn a_proxy_is_chosen_as_curl_chooses_it() {
    let (direct, proxied) = (Endpoint::rejecting(&[]), Endpoint::rejecting(&[]));
    let (rig, proxy) = (Rig::holding(5, &direct.to()), proxy_to(&proxied));
    for (variables, flags) in [
        ("http_proxy=$P", ""),
        ("", "--proxy $P"),
        ("https_proxy=$P", ""),
        ("http_proxy=$P no_proxy=127.0.0.1", ""),
        ("all_proxy=$P", "--proxy none"),
    ] {
        rig.sh(&format!(
            "P={proxy}; {variables} spool forward --limit 1 {flags}"
        ))
        .exits(0);
    }
    assert_eq!(
        (proxied.taken(), direct.taken()),
        (vec![1, 2], vec![3, 4, 5])
    );
}
