//! Telling a person, by command and by mail.

use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::servers::{make_certificates, start_listening};
use crate::support::{Rig, rows};

#[test]
fn an_alert_names_the_cause_and_the_commands_that_resolve_it() {
    let rig = Rig::holding(
        1,
        &(Endpoint::rejecting(&[1]).to() + "alert_command = 'cat >> alerts'"),
    );
    rig.run("forward").exits(65);
    let alert = rows(&rig.read("alerts")).remove(0);
    assert_eq!(
        [&alert["id"], &alert["error"]["causes"][1]],
        [&rig.letters()[0]["id"], &"said 400".into()]
    );
    rig.sh(alert["resolve"][2].as_str().unwrap()).exits(0);
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn an_alert_that_fails_is_tried_by_the_next_run_and_repeats_only_if_asked() {
    let settings = Endpoint::rejecting(&[1]).to() + "alert_command = 'cat >> later/alerts'\n";
    let rig = Rig::holding(2, &settings);
    rig.run("forward").exits(65).says("tried again");
    rig.run("alert test").exits(1);
    rig.sh("mkdir later; spool forward; spool forward").exits(0);
    assert_eq!(rig.read("later/alerts").lines().count(), 1);
    rig.configure(&(settings + "alert_repeat = '1ms'"));
    rig.run("forward").exits(0);
    assert!(rig.read("later/alerts").lines().count() > 1);
}

#[test]
fn many_processes_send_one_alert_between_them() {
    let rig = Rig::holding(0, "alert_command = 'sleep 0.1; cat >> alerts'");
    rig.sh("for n in 1 2 3 4 5 6 7 8; do spool enqueue -d oops & done; wait")
        .exits(0);
    assert_eq!(
        (rig.lanes(), rig.read("alerts").lines().count()),
        ([0, 0, 8, 0], 1)
    );
}

const MAIL_SERVER: &str = r#"
import ssl, sys, time
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

class Keep:
    async def handle_DATA(self, server, session, envelope):
        with open("mail", "ab") as mail:
            mail.write(envelope.content)
        return "250 OK"

def check(server, session, envelope, mechanism, login):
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

#[test]
#[ignore = "needs python3-aiosmtpd and openssl"]
fn mail_goes_through_a_real_server_plain_with_starttls_and_with_tls() {
    for (kind, url) in [
        ("plain", "smtp://"),
        ("starttls", "smtp://ops:hush%2Fpw@"),
        ("tls", "smtps://ops:hush%2Fpw@"),
    ] {
        let (rig, (_held, port)) = (Rig::holding(1, ""), closed_port());
        make_certificates(&rig);
        let mut python = rig.program("/usr/bin/python3");
        python
            .args(["-c", MAIL_SERVER, kind, &port.to_string()])
            .stderr(std::process::Stdio::null());
        let _server = start_listening(python, port);
        let to = r#"to = 'exec:printf "no\r\n.\r\nBcc: x@example.com" >&2; exit 65'"#;
        let configure = |url: &str, ca: &str| {
            rig.configure(&format!("{to}\nalert_email = 'ops@example.com'\nsmtp_url = '{url}localhost:{port}'\nsmtp_ca_file = '../{ca}.pem'"))
        };
        for (url, ca) in [(&url.replace("pw", "no")[..], "ca"), (url, "other")]
            .into_iter()
            .filter(|_| kind != "plain")
        {
            configure(url, ca);
            assert!(!rig.run("alert test").exits(1).err.contains("hush"));
        }
        configure(url, "ca");
        rig.run("forward").exits(65);
        rig.run("forward").exits(0);
        let mail = rig.read("mail").replace("=\r\n", "");
        assert_eq!(
            mail.matches("Subject: [spool] dead-letter in default")
                .count(),
            1,
            "{kind}: {mail}"
        );
        assert!(
            mail.contains("because: no") && mail.contains("dlq replay") && !mail.contains("\nBcc"),
            "{mail}"
        );
    }
}
