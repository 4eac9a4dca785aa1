//! Alerts by mail, through a real server.

use std::process::Stdio;

use crate::support::endpoint::closed_port;
use crate::support::servers::{make_certificates, start_listening};
use crate::support::{Rig, Running};

const MAIL_SERVER: &str = r#"
import ssl, sys, time
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

class Keep:
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        with open("mail", "ab") as mail:
            mail.write(envelope.content)
        with open("recipients", "a") as recipients:
            print(*envelope.rcpt_tos, sep="\n", file=recipients)
        return "250 OK"

def check(server, session, envelope, mechanism, login):
    open("login", "w").close()
    return AuthResult(success=(login.login, login.password) == (b"ops", b"hush/pw"), handled=False)

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem", "server.key")
options = {
    "plain": {},
    "starttls": dict(tls_context=tls, require_starttls=True, auth_required=True),
    "tls": dict(ssl_context=tls, auth_require_tls=False, auth_required=True),
}[sys.argv[1]]
Controller(Keep(), hostname="127.0.0.1", port=int(sys.argv[2]), authenticator=check, **options).start()
time.sleep(600)
"#;

/// The server presents `server.pem`.
fn start_server(rig: &Rig, kind: &str, port: u16) -> Running {
    let mut python = rig.program("/usr/bin/python3");
    python.args(["-c", MAIL_SERVER, kind, &port.to_string()]);
    python.stderr(Stdio::null());
    start_listening(python, port)
}

#[test]
#[ignore = "needs python3-aiosmtpd and openssl"]
fn mail_goes_through_a_real_server_plain_with_starttls_and_with_tls() {
    for (kind, url) in [
        ("plain", "smtp://"),
        ("starttls", "smtp://ops:hush%2Fpw@"),
        ("tls", "smtps://ops:hush%2Fpw@"),
    ] {
        let rig = Rig::holding(1, "");
        let (_held, port) = closed_port();
        make_certificates(&rig);
        let _server = start_server(&rig, kind, port);
        let to = r#"to = 'exec:printf "no\r\n.\r\nBcc: x@example.com" >&2; exit 65'"#;
        let configure = |url: &str, ca: &str| {
            rig.configure(&format!(
                "{to}\nalert_email = 'ops@example.com'\n\
                 smtp_url = '{url}localhost:{port}'\nsmtp_ca_file = '../{ca}.pem'"
            ));
        };
        if kind != "plain" {
            configure(url, "other");
            let refused = rig.run("alert test").exits(1).says("certificate");
            assert!(!refused.err.contains("hush") && !rig.path("login").exists());
            configure(&url.replace("pw", "no"), "ca");
            let refused = rig.run("alert test").exits(1).says("535");
            assert!(!refused.err.contains("hush") && rig.path("login").exists());
        }
        configure(url, "ca");
        rig.run("forward").exits(65);
        rig.run("forward").exits(0);
        let mail = rig.read("mail").replace("=\r\n", "");
        let subject = "Subject: [spool] dead-letter in default";
        assert_eq!(mail.matches(subject).count(), 1, "{kind}: {mail}");
        assert!(mail.contains("because: no"), "{mail}");
        assert!(mail.contains("dlq replay"), "{mail}");
        assert!(!mail.contains("\nBcc"), "{mail}");
    }
}

#[test]
#[ignore = "needs python3-aiosmtpd and openssl"]
fn one_bad_address_does_not_silence_the_others() {
    let (_held, port) = closed_port();
    let settings = |addresses: &str| {
        format!(
            "to = 'exec:exit 65'\nalert_email = {addresses}\nsmtp_url = 'smtp://127.0.0.1:{port}'"
        )
    };
    let rig = Rig::holding(1, &settings("'gone@example.com'"));
    make_certificates(&rig);
    let _server = start_server(&rig, "plain", port);
    rig.run("forward").exits(65).says("tried again");

    rig.configure(&settings("['gone@example.com', 'root', 'ops@example.com']"));
    rig.run("forward")
        .exits(0)
        .says("did not reach gone@example.com")
        .says("550");
    rig.run("forward").exits(0);
    let told = rig.read("recipients");
    let told: Vec<&str> = told.lines().collect();
    assert!(matches!(told[..], [root, "ops@example.com"] if root.starts_with("root@")));
    rig.run("alert test").exits(1).says("gone@example.com");

    rig.configure(&settings("['no address', 'dev@example.com']"));
    rig.run("dlq purge --all").exits(0);
    rig.run("enqueue -d oops").exits(65).says("no address");
    assert!(rig.read("recipients").ends_with("dev@example.com\n"));
    rig.run("alert test").exits(2).says("not a mail address");
}

#[test]
#[ignore = "needs python3-aiosmtpd and openssl"]
fn a_self_signed_certificate_is_trusted_only_if_it_is_named_and_for_this_host() {
    for (kind, scheme) in [("starttls", "smtp"), ("tls", "smtps")] {
        let rig = Rig::holding(0, "");
        let (_held, port) = closed_port();
        rig.sh("for name in server other; do
                    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
                        -keyout $name.key -out $name.pem
                done")
            .exits(0);
        let _server = start_server(&rig, kind, port);
        let try_with = |host: &str, trust: &str| {
            rig.configure(&format!(
                "alert_email = 'ops@example.com'\n{trust}\n\
                 smtp_url = '{scheme}://ops:hush%2Fpw@{host}:{port}'"
            ));
            rig.run("alert test")
        };
        let own = "smtp_ca_file = '../server.pem'";
        for (host, trust) in [
            ("localhost", ""),
            ("localhost", "smtp_ca_file = '../other.pem'"),
            ("127.0.0.1", own),
        ] {
            try_with(host, trust).exits(1).says("certificate");
        }
        assert!(!rig.path("login").exists() && !rig.path("mail").exists());
        try_with("localhost", own).exits(0);
        assert_eq!(rig.read("recipients"), "ops@example.com\n");
    }
}
