//! Forwarding to a real nginx, and over TLS.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::support::endpoint::closed_port;
use crate::support::gateways::{Ports, read_body, read_head, start_haproxy};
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

#[test]
#[ignore = "needs haproxy and openssl"]
fn a_handshake_that_is_refused_after_the_request_was_written_is_not_in_doubt() {
    let rig = Rig::holding(1, "in_doubt = 'hold'");
    make_certificates(&rig);
    rig.sh("cat server.pem server.key > both.pem").exits(0);
    let mut ports = Ports::default();
    let port = ports.take();
    let config = format!(
        "frontend in\n bind 127.0.0.1:{port} ssl crt both.pem ca-file ca.pem verify required\n \
         http-request return status 200\n"
    );
    let _haproxy = start_haproxy(&rig, port, &config);
    let forward = format!("forward --to https://localhost:{port}/in --ca-file ca.pem");
    rig.run(&forward)
        .exits(75)
        .says("wants a client certificate");
    rig.run(&format!(
        "{forward} --client-cert other.pem --client-key other.key"
    ))
    .exits(75)
    .says("does not accept the client certificate");
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
    rig.run(&format!(
        "{forward} --client-cert client.pem --client-key client.key"
    ))
    .exits(0);
}

fn server_builder(
    version: &'static rustls::SupportedProtocolVersion,
) -> rustls::ConfigBuilder<rustls::ServerConfig, rustls::server::WantsServerCert> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    rustls::ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
}

#[test]
#[ignore = "needs openssl"]
fn a_tls_error_after_the_body_was_sent_is_in_doubt() {
    let rig = Rig::holding(1, "in_doubt = 'hold'");
    make_certificates(&rig);
    let certificate = CertificateDer::from_pem_file(rig.path("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(rig.path("server.key")).unwrap();
    let config = server_builder(&rustls::version::TLS13)
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let session = rustls::ServerConnection::new(Arc::new(config)).unwrap();
        let mut stream = rustls::StreamOwned::new(session, listener.accept().unwrap().0);
        let length = read_head(&mut stream);
        let body = read_body(&mut stream, length);
        // A record of 32 bytes that cannot be decrypted.
        let record = [&[23, 3, 3, 0, 32][..], &[0; 32]].concat();
        stream.sock.write_all(&record).unwrap();
        (body, stream)
    });
    rig.run(&format!(
        "forward --to https://localhost:{port}/in --ca-file ca.pem"
    ))
    .exits(65);
    assert_eq!(server.join().unwrap().0, br#"{"n":1}"#);
    assert_eq!(
        rig.numbers("dlq inspect --reason in-doubt --code net:tls"),
        [1]
    );
}

#[test]
#[ignore = "needs openssl"]
fn a_server_that_shows_a_trusted_version_1_certificate_must_hold_its_key() {
    let rig = Rig::holding(4, "ca_file = '../own.pem'");
    rig.sh("for name in own other; do
            openssl req -new -nodes -newkey rsa:2048 -subj /CN=localhost -keyout $name.key -out $name.csr
            openssl x509 -req -in $name.csr -signkey $name.key -out $name.pem
        done")
        .exits(0);
    let certificate = CertificateDer::from_pem_file(rig.path("own.pem")).unwrap();
    for version in rustls::ALL_VERSIONS {
        for (key_file, flags, exit) in [
            ("other.key", "", 75),
            ("other.key", "--pin-cert own.pem", 75),
            ("own.key", "", 0),
            ("own.key", "--pin-cert own.pem", 0),
        ] {
            let key = PrivateKeyDer::from_pem_file(rig.path(key_file)).unwrap();
            let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).unwrap();
            let shown = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key));
            let config = server_builder(version).with_cert_resolver(Arc::new(shown));
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            let server = std::thread::spawn(move || {
                let session = rustls::ServerConnection::new(Arc::new(config)).unwrap();
                let mut stream = rustls::StreamOwned::new(session, listener.accept().unwrap().0);
                if stream.conn.complete_io(&mut stream.sock).is_ok() {
                    let length = read_head(&mut stream);
                    read_body(&mut stream, length);
                    stream.write_all(b"HTTP/1.1 204 OK\r\n\r\n").unwrap();
                }
            });
            let ran = rig.run(&format!(
                "forward --limit 1 --to https://localhost:{port}/ {flags}"
            ));
            let ran = ran.exits(exit);
            assert_eq!(ran.err.contains("signature"), exit == 75, "{}", ran.err);
            server.join().unwrap();
        }
    }
}
