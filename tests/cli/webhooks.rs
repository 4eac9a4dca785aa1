//! `serve` for webhooks: signatures, TLS, and relaying a body as it came.

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use crate::serve::{JSON, Server};
use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::servers::make_certificates;
use crate::support::{PROJECT, Rig, gzip, wait_for};

const POST: &str = "POST /queues/default";
const BEARER: &str = "Authorization: Bearer hush\r\n";
const INDENTED: &str = "{\r\n  \"n\": 1,\n\t\"note\": \" a  b \"\n}\n";

fn verifying(sender: &str, key: &str, more: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(&format!(
        "[queues.default]\nverify = '{sender}'\nverify_key_file = '../key'\n{more}"
    ));
    rig.write("key", key);
    rig
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn mac(key: &str, signed: impl AsRef<[u8]>) -> String {
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()),
        signed.as_ref(),
    );
    tag.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn as_github(key: &str, body: impl AsRef<[u8]>) -> String {
    format!("{JSON}X-Hub-Signature-256: sha256={}\r\n", mac(key, body))
}

fn send_to(endpoint: &Endpoint) -> String {
    format!("forward --to http://{}/in", endpoint.address)
}

/// The content type and the body of each request.
fn received(endpoint: &Endpoint) -> Vec<(String, Vec<u8>)> {
    let requests = endpoint.requests().into_iter();
    requests
        .map(|it| (it.headers["content-type"].clone(), it.body))
        .collect()
}

#[test]
fn a_queue_that_verifies_goes_by_the_signature_and_any_other_by_the_token() {
    let rig = verifying("github", "k\n", "[queues.other]");
    rig.write("token", "hush");
    let server = Server::start(&rig, "--token-file token");
    for (target, headers, status) in [
        (POST, format!("{JSON}{BEARER}"), 401),
        (POST, as_github("wrong", "1") + BEARER, 401),
        (POST, as_github("k", "2"), 401),
        ("POST /queues/other", as_github("k", "1"), 401),
        ("POST /queues/none", as_github("k", "1"), 401),
        ("GET /metrics", as_github("k", "1"), 401),
    ] {
        assert_eq!(
            server.ask(target, &headers, "1").0,
            status,
            "{target} {headers}"
        );
    }
    assert!(!rig.path("s/queues/default").exists());
    assert_eq!(server.ask(POST, &as_github("k", "1"), "1").0, 200);
    assert_eq!(server.ask("POST /queues/other", BEARER, "1").0, 200);
    let packed = gzip("2");
    for (signed, status) in [(b"2".as_slice(), 401), (&packed, 200)] {
        let headers = as_github("k", signed) + "Content-Encoding: gzip\r\n";
        assert_eq!(server.ask(POST, &headers, &packed).0, status);
    }
    assert_eq!(rig.run("dump -q default --payload").out, "1\n2\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn off_loopback_with_no_token_only_the_queues_that_verify_are_open() {
    let rig = verifying("github", "k", "[queues.other]");
    // In a network of its own, which has only a loopback interface.
    let script = format!(
        "ip link set lo up; spool serve --listen 0.0.0.0:8787 & trap 'kill $!' EXIT
         ask() {{ curl -s --noproxy '*' --retry 9 --retry-connrefused -o /dev/null -w '%{{http_code}} ' \"$@\"; }}
         for queue in default other; do ask -d 1 -H 'X-Hub-Signature-256: sha256={}' 127.0.0.1:8787/queues/$queue; done
         ask 127.0.0.1:8787/metrics",
        mac("k", "1")
    );
    rig.write("script", script);
    assert_eq!(
        rig.sh("unshare --net sh script").exits(0).out,
        "200 401 401 "
    );
    rig.run("serve -q other --listen 0.0.0.0:0")
        .exits(2)
        .says("not loopback");
}

#[test]
fn settings_that_cannot_verify_let_nothing_in() {
    for settings in [
        "verify = 'githb'\nverify_key_file = '../key'",
        "verify = 'github'\nverify_key_file = 'missing'",
        "verify = 'standard-webhooks'\nverify_key_file = '../key'",
        "verify = 'github'",
        "verify_key_file = '../key'",
    ] {
        let rig = Rig::new();
        rig.configure(&format!(
            "[queues.other]\n[queues.default]\nfallback_dir = '../f'\n{settings}"
        ));
        rig.write("key", "not base64!");
        let refused = rig
            .run("serve -q default --listen 127.0.0.1:0")
            .exits(2)
            .says("verify");
        assert!(!refused.err.contains("not base64!"));
        let server = Server::start(&rig, "");
        assert_eq!(server.ask(POST, JSON, "1").0, 503, "{settings}");
    }
}

#[test]
fn keys_are_rotated_while_it_runs_and_an_emptied_file_opens_nothing() {
    let rig = verifying("github", "old\n", "");
    let server = Server::start(&rig, "");
    let statuses = || ["old", "new", ""].map(|key| server.ask(POST, &as_github(key, "1"), "1").0);
    assert_eq!(statuses(), [200, 401, 401]);
    rig.write("key", "old\nnew\n");
    wait_for(|| statuses() == [200, 200, 401]);
    rig.write("key", "new\n");
    wait_for(|| statuses() == [401, 200, 401]);
    rig.write("key", "\n");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(statuses(), [401, 200, 401]);
}

#[test]
fn standard_webhooks_are_judged_as_the_reference_library_judges_them() {
    let key = "whsec_YSBtYWRlLXVwIGtleSBvZiAyNCBieXRl";
    let rig = verifying("standard-webhooks", key, "");
    let server = Server::start(&rig, "");
    let library = standardwebhooks::Webhook::new(key).unwrap();
    let mut passed = 0;
    for time in [now() - 400, now() - 200, now(), now() + 200, now() + 400] {
        let good = library.sign("m1", time, b"1").unwrap();
        let other = library.sign("m2", time, b"1").unwrap();
        for signature in [
            good.clone(),
            format!("{other} {good}"),
            good.replace("v1,", "v2,"),
            other,
        ] {
            let mut map = ureq_proto::http::HeaderMap::new();
            let mut lines = JSON.to_owned();
            for (name, value) in [
                ("webhook-id", "m1"),
                ("webhook-timestamp", &time.to_string()),
                ("webhook-signature", &signature),
            ] {
                map.insert(name, value.parse().unwrap());
                lines += &format!("{name}: {value}\r\n");
            }
            let is_good = library.verify(b"1", &map).is_ok();
            assert_eq!(
                server.ask(POST, &lines, "1").0,
                if is_good { 200 } else { 401 },
                "{lines}"
            );
            passed += u64::from(is_good);
        }
    }
    assert_eq!([passed, rig.lanes()[0]], [6, 6]);
}

#[test]
fn slacks_challenge_is_answered_only_if_it_is_signed_and_is_not_stored() {
    let rig = verifying("slack", "k", "");
    let server = Server::start(&rig, "");
    let send = |key: &str, body: &str| {
        let time = now();
        let signature = mac(key, format!("v0:{time}:{body}"));
        let headers = format!(
            "{JSON}X-Slack-Request-Timestamp: {time}\r\nX-Slack-Signature: v0={signature}\r\n"
        );
        server.ask(POST, &headers, body)
    };
    let challenge = r#"{"token":"t","challenge":"say-this","type":"url_verification"}"#;
    assert_eq!(send("wrong", challenge).0, 401);
    assert!(send("k", challenge).1.ends_with("\r\n\r\nsay-this"));
    assert_eq!(
        send("k", r#"{"type":"event_callback","challenge":"x"}"#).0,
        200
    );
    assert_eq!(rig.run("dump --payload").row()["type"], "event_callback");
}

#[test]
fn head_and_get_are_answered_with_nothing_and_show_the_queues_only_to_the_token() {
    let rig = verifying("github", "k", "");
    rig.write("token", "hush");
    let server = Server::start(&rig, "--token-file token");
    for target in [
        "HEAD /queues/default",
        "GET /queues/default?source=a",
        "GET /queues/none",
    ] {
        let (status, answer) = server.ask(target, "", "");
        assert!(status == 200 && answer.ends_with("\r\n\r\n"), "{answer}");
    }
    assert_eq!(server.ask("GET /queues/none", BEARER, "").0, 404);
    assert!(!rig.path("s/queues/default").exists());
}

#[test]
fn a_parameter_is_kept_as_a_label_or_is_not_lost_in_silence() {
    let rig = Rig::new();
    let server = Server::start(&rig, "--keep-query Temp");
    for (target, body, status) in [
        ("POST /queues/default?Temp=1&wind=2", "", 400),
        ("GET /queues/default?wind=2", "", 400),
        ("POST /queues/default?Temp=1%20C&Temp=2&wind=2", "7", 200),
        ("POST /queues/default?Temp=3", "", 200),
        ("POST /queues/default?Temp=3", "", 200),
        ("POST /queues/default?Temp=4", "", 200),
    ] {
        let headers = format!("{JSON}Idempotency-Key: same\r\n");
        assert_eq!(server.ask(target, &headers, body).0, status, "{target}");
    }
    let labels: Value = rig
        .run("dump")
        .rows()
        .iter()
        .map(|row| row["labels"].clone())
        .collect();
    assert_eq!(
        labels,
        json!([{"Temp": "1 C, 2"}, {"Temp": "3"}, {"Temp": "4"}])
    );
    for flags in ["--keep-query source", "--keep-query a --keep-header A"] {
        rig.run(&format!("serve --listen 127.0.0.1:0 {flags}"))
            .exits(2)
            .says("--keep-query");
    }
}

#[test]
fn a_body_that_is_one_event_is_relayed_as_it_came_also_after_a_replay() {
    let endpoint = Endpoint::new(|_| 422);
    let rig = Rig::holding(0, "compress = true");
    let server = Server::start(&rig, "");
    let bodies = [
        ("application/json", INDENTED.as_bytes()),
        ("application/vnd.api+json; charset=UTF-8", b" {\"n\": 2} "),
        ("application/json", b"\xef\xbb\xbf[\n]"),
        ("application/x-www-form-urlencoded", b"a=1&b=%20\n"),
        ("text/xml; charset=iso-8859-1", b"<a>caf\xe9</a>\r\n"),
        ("application/gzip", &gzip("packed")),
    ];
    for (content_type, body) in bodies {
        assert_eq!(
            server
                .ask(POST, &format!("Content-Type: {content_type}\r\n"), body)
                .0,
            200
        );
    }
    let listed = rig.run("dump --payload --where '.payload.n? == 1'").out;
    assert_eq!(listed, "{\"n\":1,\"note\":\" a  b \"}\n");
    let forward = send_to(&endpoint);
    rig.run(&forward).exits(65);
    rig.run("dlq replay --all").exits(0);
    let endpoint = Endpoint::new(|_| 200);
    rig.run(&send_to(&endpoint)).exits(0);
    let expected = bodies.map(|(content_type, body)| (content_type.to_owned(), body.to_vec()));
    assert_eq!(received(&endpoint), expected);
}

#[test]
fn an_event_that_is_reshaped_or_is_one_of_a_series_goes_as_any_other() {
    let compact = "{\"n\":1,\"note\":\" a  b \"}";
    for (settings, query, content_type, body) in [
        ("transform = '.payload'", "", "text/json", INDENTED),
        ("prepare = '.payload'", "", "text/json", INDENTED),
        ("", "?split-arrays", "text/json", &format!("[{INDENTED}]")),
        ("", "", "application/x-ndjson", &format!("{compact}\n")),
    ] {
        let endpoint = Endpoint::new(|_| 200);
        let rig = Rig::holding(0, settings);
        let server = Server::start(&rig, "");
        let headers = format!("Content-Type: {content_type}\r\n");
        assert_eq!(server.ask(&format!("{POST}{query}"), &headers, body).0, 200);
        rig.run(&send_to(&endpoint)).exits(0);
        assert_eq!(
            received(&endpoint),
            [("application/json".to_owned(), compact.into())]
        );
    }
}

#[test]
fn an_edited_letter_keeps_its_type_and_loses_its_spacing() {
    let rig = Rig::new();
    let server = Server::start(&rig, "");
    server.ask(POST, "Content-Type: text/json\r\n", "{\n\"ab\": 1\n}");
    let refusing = Endpoint::new(|_| 422);
    rig.run(&send_to(&refusing)).exits(65);
    rig.run("dlq edit --all --jq '.payload = {a: 12}'").exits(0);
    rig.run("dlq replay --all").exits(0);
    let endpoint = Endpoint::new(|_| 200);
    rig.run(&send_to(&endpoint)).exits(0);
    assert_eq!(
        received(&endpoint),
        [("text/json".to_owned(), b"{\"a\":12}".to_vec())]
    );
}

#[test]
fn a_request_is_prepared_and_told_the_ids_of_what_it_gave_once() {
    let rig = Rig::holding(0, "prepare = '.payload.items[]'");
    let server = Server::start(&rig, "");
    let headers = format!("{JSON}Idempotency-Key: k\r\n");
    for _ in 0..2 {
        let (_, answer) = server.ask(
            POST,
            &headers,
            r#"{"items":[]} {"card":"4111-x","items":[1,2]}"#,
        );
        let answer: Value = serde_json::from_str(answer.lines().last().unwrap()).unwrap();
        assert_eq!(
            answer["ids"],
            rig.run("dump --ids").out.lines().collect::<Value>()
        );
    }
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
    assert_eq!(rig.status()["totals"]["filtered"], 1);
    assert!(!rig.stores("4111-x"));
}

#[test]
#[ignore = "needs openssl and curl"]
fn it_speaks_https_and_takes_up_a_renewed_certificate() {
    let rig = Rig::new();
    make_certificates(&rig);
    let mismatched = "serve --listen 127.0.0.1:0 --tls-cert server.pem --tls-key client.key";
    rig.run(mismatched).exits(2).says("does not go with");
    let (_held, port) = closed_port();
    let server = Server::start_on(&rig, port, "--tls-cert server.pem --tls-key server.key");
    let _silent = std::net::TcpStream::connect(&server.address).unwrap();
    let is_taken = |ca: &str| {
        let url = format!("https://localhost:{port}/queues/default");
        rig.sh(&format!(
            "curl -fs --noproxy '*' --cacert {ca} --json 1 {url}"
        ))
        .code
            == Some(0)
    };
    assert!(is_taken("ca.pem"));
    assert_eq!(rig.lanes()[0], 1);
    rig.sh("cp ca.pem old.pem; cp client.pem server.pem; sleep 1")
        .exits(0);
    assert!(is_taken("old.pem"));
    make_certificates(&rig);
    wait_for(|| is_taken("ca.pem"));
    assert!(!is_taken("old.pem"));
}

#[test]
#[cfg(feature = "sqlite")]
fn the_recipe_takes_a_signed_webhook_to_an_api_and_a_table_through_an_outage() {
    let api = Endpoint::new(|_| 503);
    let page = std::fs::read_to_string(format!("{PROJECT}/docs/recipes.md")).unwrap();
    let recipes = crate::docs::blocks(&page, "toml");
    let recipe = recipes
        .iter()
        .find(|it| it.contains("verify = \"stripe\""))
        .unwrap();
    let rig = Rig::new();
    rig.configure(&recipe.replace(
        "https://billing.example.com",
        &format!("http://{}", api.address),
    ));
    rig.write("s/webhook.key", "whsec_made_up\n");
    let server = Server::start(&rig, "-q payments");
    let hook = |id: &str| format!("{{\n  \"id\": \"{id}\",\n  \"type\": \"invoice.paid\"\n}}");
    let send = |key: &str, id: &str| {
        let (time, body) = (now(), hook(id));
        let signature = mac(key, format!("{time}.{body}"));
        let headers = format!("{JSON}Stripe-Signature: t={time},v1={signature}\r\n");
        server.ask("POST /queues/payments", &headers, body).0
    };
    let rows = || {
        let database = rusqlite::Connection::open(rig.path("s/payments.db")).unwrap();
        let query = "SELECT group_concat(payload ->> 'id', ', ') FROM payments";
        database
            .query_row(query, [], |row| row.get::<_, String>(0))
            .unwrap()
    };
    assert_eq!(
        [send("whsec_made_up", "evt_1"), send("guess", "forged")],
        [200, 401]
    );
    rig.run("forward").exits(75);
    assert_eq!(
        ["evt_1", "evt_2"].map(|id| send("whsec_made_up", id)),
        [200; 2]
    );
    rig.run("forward").exits(75);
    assert_eq!(rows(), "evt_1, evt_2");
    api.answer(|_| 200);
    rig.run("forward").exits(0);
    let taken = api.requests().into_iter().filter(|it| it.was_taken);
    let bodies: Vec<_> = taken
        .map(|it| String::from_utf8(it.body).unwrap())
        .collect();
    assert_eq!(bodies, ["evt_1", "evt_2"].map(hook));
    assert_eq!(rows(), "evt_1, evt_2");
}
