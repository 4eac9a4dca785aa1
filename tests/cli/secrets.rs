//! A marker in every setting that can hold a secret, echoed in every common escaping, and looked for everywhere.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{Ran, Rig};

/// Every secret has this in it. No escaping changes letters and digits, so any leak shows it.
const MARKER: &str = "Mk7q2Z";
const SECRET: &str = "Mk7q2Z+w/4Rt8Yp2Ws6K=";
const SECRET_IN_URL: &str = "Mk7q2Z%2Bw%2F4Rt8Yp2Ws6K%3D";
const PATH_KEY: &str = "Mk7q2ZHn4Rt8Yp2Ws6Kd0Fg3";
const FETCHED_TOKEN: &str = "Mk7q2Z/fetched+Jm7Qz1=";

/// `text` as it is, in each common escaping, in two of them at once, and cut short.
fn echoes(text: &str) -> String {
    let escaped = |text: &str, escape: fn(u32) -> String| -> String {
        let spell = |c: char| match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' => c.to_string(),
            _ => escape(c.into()),
        };
        text.chars().map(spell).collect()
    };
    let in_json = escaped(text, |code| format!("\\u{code:04x}"));
    let in_url = escaped(text, |code| format!("%{code:02X}"));
    let mut echoes = vec![
        text.to_owned(),
        text.replace('/', "\\/").replace('=', "&equals;"),
        escaped(text, |code| format!("%{code:02x}")),
        escaped(text, |code| format!("&#{code};")),
        escaped(&in_url, |code| format!("&#x{code:X};")),
        in_json.replace('\\', "\\\\"),
        in_json,
        in_url,
    ];
    for (start, _) in text.match_indices(MARKER) {
        echoes.push(format!("'{}'", &text[start..text.len().min(start + 14)]));
        echoes.push(format!("{}...", &text[start..start + MARKER.len()]));
    }
    echoes.join(" ")
}

/// What a basic login says, or else the value itself.
fn decoded(value: &str) -> String {
    match value.strip_prefix("Basic ") {
        Some(login) => String::from_utf8(STANDARD.decode(login).unwrap()).unwrap(),
        None => value.to_owned(),
    }
}

/// Repeats each part of the request that has a secret in it.
fn echo_request(request: &Request) -> String {
    let body = String::from_utf8_lossy(&request.body).into_owned();
    let headers = request.headers.values().map(|value| decoded(value));
    let parts = headers.chain([request.target.clone(), body]);
    let secret_parts = parts.filter(|part| part.contains(MARKER));
    secret_parts.map(|part| echoes(&part) + "\n").collect()
}

/// Answers with `status` and an echo, except that `/token` issues a token.
fn echoing_endpoint(status: u16) -> Endpoint {
    Endpoint::new(move |request| {
        if request.target.starts_with("POST /token ") {
            let issued = format!(r#"{{"access_token":"{FETCHED_TOKEN}"}}"#);
            return Reply::With(200, String::new(), issued);
        }
        Reply::With(status, String::new(), echo_request(request))
    })
}

fn run(rig: &Rig, line: &str) -> Ran {
    let mut command = rig.command(line);
    command.env("SECRET", SECRET).env("PLACE", rig.path("s"));
    Ran::of(command, "")
}

/// Runs every command that shows or stores anything about an output. Returns all that was shown.
#[track_caller]
fn assert_no_leak(settings: &str) -> String {
    let alerts = "alert_command = 'cat >> alerts'";
    let rig = Rig::holding(1, &format!("keep_delivered = '1h'\n{alerts}\n{settings}"));
    rig.write("token", SECRET);
    rig.write("echoes", echoes(SECRET));
    let id = rig.run("dump").row()["id"].as_str().unwrap().to_owned();
    let mut shown = String::new();
    for line in [
        "check --connect",
        "forward --dry-run",
        "forward --dry-run --table",
        "forward -v --log-file log",
        "status",
        "status --table",
        "status --check",
        "dump",
        &format!("find {id}"),
        "dlq inspect",
        "dlq inspect --table",
        "dlq summary --table",
        "backup copy",
    ] {
        let ran = run(&rig, line);
        assert_ne!(ran.code, Some(2), "{line} with {settings}: {}", ran.err);
        shown += &(ran.out + &ran.err);
    }
    shown += &(rig.read("alerts") + &rig.read("log"));
    assert!(!shown.contains(MARKER), "{settings}\n{shown}");
    assert!(shown.contains("[hidden]"), "no echo: {settings}\n{shown}");
    for (path, bytes) in [rig.files("s"), rig.files("copy")].concat() {
        let has_marker = memchr::memmem::find(&bytes, MARKER.as_bytes()).is_some();
        assert!(
            !has_marker || path.ends_with("spool.toml"),
            "{settings}: {path:?}"
        );
    }
    shown
}

/// `ADDRESS` stands for the endpoint's.
fn http_settings() -> Vec<String> {
    let to = "to = 'http://ADDRESS/in'";
    let token = "token_file = '../token'";
    let oauth2 = format!("{to}\n{token}\noauth2_client_id = 'me'\noauth2_token_url");
    vec![
        format!("to = 'http://me:{SECRET_IN_URL}@ADDRESS/{PATH_KEY}/in?key={SECRET_IN_URL}'"),
        format!("to = 'http://ADDRESS/{PATH_KEY}/{{{{ .payload.n }}}}'"),
        "to = 'http://ADDRESS/in/${SECRET}'".to_owned(),
        format!("to = 'opensearch+http://ADDRESS/{PATH_KEY}/logs'\ntoken_env = 'SECRET'"),
        format!("to = 'splunk+http://ADDRESS/{PATH_KEY}'\n{token}"),
        format!("{to}\nfailover = 'http://ADDRESS/{PATH_KEY}'\n{token}"),
        format!("{to}\nuser = 'me'\n{token}"),
        format!("{to}\ntoken_command = 'cat token'"),
        format!("{to}\nheader = ['X-Key: {SECRET}', 'Cookie: a={PATH_KEY}; b=2']"),
        format!("{to}\nheader = 'X-Key: {SECRET} {{{{ .payload.n }}}} {PATH_KEY}'"),
        format!("{to}\nproxy = 'http://me:{SECRET_IN_URL}@ADDRESS'"),
        format!("{oauth2} = 'http://ADDRESS/token'"),
        format!("{oauth2} = 'http://ADDRESS/{PATH_KEY}/refuse'"),
    ]
}

fn assert_no_leak_over_http(status: u16) {
    let address = echoing_endpoint(status).address.to_string();
    for settings in http_settings() {
        assert_no_leak(&settings.replace("ADDRESS", &address));
    }
}

#[test]
fn a_rejection_leaks_no_secret() {
    assert_no_leak_over_http(400);
}

#[test]
fn an_outage_leaks_no_secret() {
    assert_no_leak_over_http(401);
}

#[test]
fn the_kept_answer_of_a_success_leaks_no_secret() {
    let endpoint = echoing_endpoint(200);
    assert_no_leak(&format!("{}token_env = 'SECRET'", endpoint.to()));
}

#[test]
fn a_signing_key_is_hidden_if_the_receiver_quotes_its_own_copy() {
    let endpoint = Endpoint::new(|_| Reply::With(400, String::new(), echoes(SECRET)));
    let signing = "sign = 'hmac-sha256'\nsign_key_file = '../token'";
    assert_no_leak(&(endpoint.to() + signing));
}

#[test]
fn a_commands_variables_and_urls_are_hidden_but_not_its_folders() {
    let endpoint = echoing_endpoint(200);
    for variable in ["$SECRET", "${SECRET}", "${SECRET:-none}"] {
        let script = format!("echo {variable} in $PLACE with $PATH >&2; cat echoes >&2; exit 65");
        for settings in [
            format!("to = 'exec:{script}'"),
            format!("{}token_command = '{script}'", endpoint.to()),
        ] {
            let shown = assert_no_leak(&settings);
            assert!(shown.contains("[hidden] in /") && shown.contains("/s with /"));
        }
    }
    assert_no_leak(&format!(
        "to = 'exec:echo http://{}/{PATH_KEY} >&2; exit 75'",
        endpoint.address
    ));
}

#[test]
fn a_secret_is_hidden_where_spool_itself_stops_reading() {
    // Of stderr 16 KiB are read, and the blanks before the secret are then trimmed.
    let blanks = (16 << 10) - MARKER.len();
    assert_no_leak(&format!(
        "to = 'exec:printf %{blanks}s%s \"\" $SECRET >&2; exit 65'"
    ));
}

#[test]
fn a_failing_alert_command_leaks_no_variable() {
    let rig = Rig::holding(1, "alert_command = 'echo no $SECRET >&2; exit 1'");
    for line in ["alert test", "enqueue -d oops"] {
        let ran = run(&rig, line).says("no [hidden]");
        assert!(!ran.err.contains(MARKER) && !rig.stores(MARKER));
    }
}

/// Refuses the login, and repeats it both as it was sent and decoded.
#[cfg(feature = "mail")]
fn echoing_mail_server() -> std::net::SocketAddr {
    use std::io::{BufRead, BufReader, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
        stream.write_all(b"220 ready\r\n").unwrap();
        lines.next();
        stream.write_all(b"250-hi\r\n250 AUTH PLAIN\r\n").unwrap();
        let login = lines.next().unwrap().unwrap();
        let refusal = format!("535 {login} {}\r\n", echoes(SECRET));
        stream.write_all(refusal.as_bytes()).unwrap();
    });
    address
}

#[cfg(feature = "mail")]
#[test]
fn a_mail_server_that_repeats_the_login_leaks_no_password() {
    let url = format!("smtp://me:{SECRET_IN_URL}@{}", echoing_mail_server());
    let settings = format!("alert_email = 'ops@example.com'\nsmtp_url = '{url}?tls=none'");
    let ran = Rig::holding(1, &settings)
        .run("alert test")
        .says("[hidden]");
    let login = STANDARD.encode(format!("\0me\0{SECRET}"));
    assert!(!ran.err.contains(MARKER) && !ran.err.contains(&login[8..16]));
}

#[test]
fn a_setting_that_is_refused_is_not_quoted() {
    for settings in [
        format!("to = 'htps://me:{PATH_KEY}@localhost/{PATH_KEY}'"),
        format!("to = 'http://localhost:port/{PATH_KEY}'"),
        format!("to = 'postgres://me:{PATH_KEY}@localhost/db?sslmode=odd'"),
        format!("to = 'mysql://me:{PATH_KEY}@localhost/db?odd=1'"),
        format!("to = 'http://localhost'\nheader = 'X-Key {PATH_KEY}'"),
        format!("to = 'http://localhost'\nproxy = 'socks5://me:{PATH_KEY}@localhost'"),
        format!("alert_email = 'root'\nsmtp_url = 'mail://me:{PATH_KEY}@localhost'"),
        format!("to = 'http://localhost/{PATH_KEY}"),
        format!("to = ['http://localhost/{PATH_KEY}']"),
    ] {
        let rig = Rig::holding(1, "");
        rig.configure(&settings);
        let ran = rig.run("check").exits(2);
        assert!(!(ran.out + &ran.err).contains(MARKER), "{}", ran.err);
    }
}

#[test]
fn a_token_in_place_of_its_variable_or_file_is_not_quoted() {
    for key in ["token_env", "token_file"] {
        let settings = format!("to = 'http://127.0.0.1:1/'\n{key} = 'sk-live-{PATH_KEY}'");
        let rig = Rig::holding(1, &settings);
        let script =
            "set +e; { spool forward; spool check; spool status --json; } > said 2>&1; true";
        rig.sh(script).exits(0);
        let said = rig.read("said");
        assert!(
            said.contains("[hidden]") && !said.contains(MARKER),
            "{said}"
        );
        for (path, bytes) in rig.files("s/queues") {
            assert!(
                !String::from_utf8_lossy(&bytes).contains(MARKER),
                "{path:?}"
            );
        }
    }
}

#[test]
fn a_token_that_is_written_in_a_command_is_hidden_in_its_letters() {
    let command = format!("echo 'Authorization: Bearer {PATH_KEY}' >&2; exit 65");
    let rig = Rig::holding(1, &format!("to = \"exec:{command}\""));
    rig.run("forward").exits(65);
    let letter = rig.letters()[0].to_string();
    assert!(
        letter.contains("Bearer [hidden]") && !letter.contains(MARKER),
        "{letter}"
    );
}
