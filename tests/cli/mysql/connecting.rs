//! TLS, passwords and URLs.

use super::rig_for;
use crate::support::endpoint::closed_port;
use crate::support::mariadb::MariaDb;
use crate::support::{Rig, events};

#[test]
#[ignore = "needs MariaDB and root"]
fn sslmode_and_passwords_mean_what_they_do_for_postgresql() {
    let server = MariaDb::shared();
    server.add_user("secure", "ALL ON shop.*");
    server.add_user("certified", "ALL ON shop.*");
    server.query(
        "ALTER USER secure@localhost REQUIRE SSL; ALTER USER certified@localhost REQUIRE X509",
    );
    let (rig, port) = (&server.rig, server.port.1);
    rig.feed("enqueue", events(1..=20)).exits(0);
    rig.write("password", "hush/pw\n");
    let client = "--client-cert client.pem --client-key client.key";
    for (login, query, flags, words) in [
        ("secure@localhost", "", "", ""),
        ("secure@localhost", "sslmode=disable", "", "Access denied"),
        ("app@localhost", "ssl-mode=DISABLED", "", ""),
        ("secure@localhost", "ssl-mode=REQUIRED", "", ""),
        ("app@localhost", "", "--ca-file other.pem", "certificate"),
        ("app@localhost", "sslmode=verify-full", "", "certificate"),
        (
            "app@localhost",
            "ssl-mode=VERIFY_IDENTITY",
            "--ca-file ca.pem",
            "",
        ),
        (
            "app@127.0.0.1",
            "sslmode=verify-full",
            "--ca-file ca.pem",
            "certificate",
        ),
        ("app@127.0.0.1", "sslmode=verify-ca", "--ca-file ca.pem", ""),
        (
            "app@127.0.0.1",
            "sslmode=verify-ca",
            "--ca-file server.pem",
            "",
        ),
        ("certified@localhost", "", "", "Access denied"),
        ("certified@localhost", "", client, ""),
        ("app@localhost", "socket=my/socket&sslmode=require", "", ""),
        ("app:hush/pw@localhost", "", "--token-env PATH", ""),
        (
            "app:hush/no@localhost",
            "",
            "--token-file password",
            "Access denied",
        ),
        ("app@localhost", "", "--token-env HOME", "Access denied"),
    ] {
        let before = rig.lanes()[0];
        let ran = rig.sh(&format!(
            "MYSQL_PWD=hush/pw spool forward --db-table secured --create-table --limit 1 \
             --to 'mysql://{login}:{port}/shop?{query}' {flags}"
        ));
        let sent = before - rig.lanes()[0];
        let case = format!("{login} {query} {flags}: {}", ran.err);
        assert_eq!(sent, u64::from(words.is_empty()), "{case}");
        assert!(
            ran.err.contains(words) && !ran.err.contains("hush"),
            "{case}"
        );
    }
    assert!(!rig.stores("hush"));
}

/// A server that greets without offering TLS, and then says nothing.
fn start_plain_greeter() -> u16 {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let greeting = b"\x0a8.0.0\0\x01\0\0\0abcdefgh\0\x09\xa2\x2d\x02\0\x08\0\x15\0\0\0\0\0\0\0\0\0\0ijklmnopqrst\0mysql_native_password\0";
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let header = (greeting.len() as u32).to_le_bytes();
            let _ = client.write_all(&[&header[..], greeting].concat());
            let _ = client.read_to_end(&mut Vec::new());
        }
    });
    port
}

#[test]
fn a_server_without_tls_is_refused_if_it_is_required_and_a_silent_one_is_an_outage() {
    let url = format!("mysql://me:hush@127.0.0.1:{}/shop", start_plain_greeter());
    let rig = rig_for(&url, "t", 2);
    rig.run(&format!("forward --to {url}?sslmode=require"))
        .exits(75)
        .says("does not offer TLS");
    rig.run("forward --timeout 200ms").exits(75);
    assert_eq!(rig.status()["last_error"]["code"], "net:timeout");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
}

#[test]
fn no_password_is_shown_or_stored_however_the_url_is_written() {
    let (_held, port) = closed_port();
    let rig = Rig::holding(1, "");
    for (url, code, words) in [
        ("me:123/hush@HOST/shop", 75, "/shop"),
        ("me:p@hush@HOST/shop", 75, "/shop"),
        ("me:a?hush@HOST/shop", 75, "/shop"),
        ("HOST/shop?password=p@hush", 75, "/shop"),
        ("me:p@a/hush@HOST/shop", 2, "where its password ends"),
        ("me:hush@HOST", 2, "no database"),
        ("me:hush/shop", 2, "port"),
        ("HOST/shop?password=a&hush", 2, "its options can be"),
        ("HOST/shop?sslmode=hush", 2, "must be one of"),
    ] {
        let url = url.replace("HOST", &format!("127.0.0.1:{port}"));
        let ran = rig.run(&format!("forward --to 'mysql://{url}'"));
        assert!(!ran.exits(code).says(words).err.contains("hush"), "{url}");
    }
    assert!(!rig.stores("hush"));
}
