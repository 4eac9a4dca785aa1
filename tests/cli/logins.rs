//! Fetched tokens, signatures and pinned certificates.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;
use standardwebhooks::Webhook;
use ureq_proto::http::HeaderMap;

use crate::support::endpoint::{Endpoint, Reply, Request, closed_port};
use crate::support::servers::{make_certificates, start_nginx};
use crate::support::{Rig, upto, wait_for};

/// Prints `token-1`, then `token-2`, and so on.
const COUNTING: &str = "token_command = 'echo >> runs; echo token-$(wc -l < runs)'\n";
const WEBHOOK_KEY: &str = "whsec_YSBtYWRlLXVwIGtleSBvZiAyNSBieXRlcw==";

fn says(status: u16, body: impl ToString) -> Reply {
    Reply::With(status, String::new(), body.to_string())
}

/// Issues `token-1`, then `token-2`, and so on.
fn issuer(expires_in: f64) -> Endpoint {
    let count = AtomicU64::new(1);
    Endpoint::new(move |_| {
        let token = format!("token-{}", count.fetch_add(1, Ordering::Relaxed));
        says(
            200,
            json!({"access_token": token, "expires_in": expires_in}),
        )
    })
}

fn oauth2_rig(count: u64, api: &Endpoint, issuer: &Endpoint, more: &str) -> Rig {
    let settings = format!(
        "{}oauth2_token_url = 'http://{}/token'\noauth2_client_id = 'my app'\ntoken_file = 'secret'\n{more}",
        api.to(),
        issuer.address
    );
    let rig = Rig::holding(count, &settings);
    rig.write("s/secret", "made:up+secret\n");
    rig
}

fn logins(api: &Endpoint) -> Vec<String> {
    let login = |request: &Request| request.headers["authorization"].clone();
    api.requests().iter().map(login).collect()
}

fn refusing(login: &'static str) -> Endpoint {
    Endpoint::new(move |it| {
        if it.headers["authorization"] == login {
            401
        } else {
            200
        }
    })
}

#[test]
fn the_documented_client_credentials_get_one_token_for_all_events() {
    let (api, issuer) = (Endpoint::new(|_| 200), issuer(3600.0));
    let hosts = [&api, &issuer].map(|it| format!("http://{}", it.address));
    let changes = [
        ("https://api.example.com", &*hosts[0]),
        ("https://login.example.com", &*hosts[1]),
    ];
    let rig = Rig::as_documented("http.md", "oauth2", &changes);
    let shown = rig.run("forward --dry-run").exits(0).out;
    assert!(shown.contains("authorization: [hidden]"), "{shown}");
    assert!(issuer.requests().is_empty());
    rig.run("forward -H 'X-Team: billing'").exits(0);
    assert_eq!(logins(&api), ["Bearer token-1"; 3]);
    let [asked] = &issuer.requests()[..] else {
        panic!("there should be one request");
    };
    assert_eq!(
        asked.body,
        b"grant_type=client_credentials&scope=orders.write"
    );
    assert_eq!(
        asked.headers["authorization"],
        "Basic c3Bvb2w6bWFkZS11cC1zZWNyZXQ="
    );
    assert!(!asked.headers.contains_key("x-team"));
}

#[test]
fn a_token_request_has_the_users_fields_and_its_answer_any_type() {
    let issuer = Endpoint::new(|_| says(200, r#"{"access_token":"made-up","token_type":"jwt"}"#));
    let api = Endpoint::new(|_| 200);
    let params = "oauth2_params = { audience = 'https://api/a b', tenant = 7 }";
    oauth2_rig(1, &api, &issuer, params).run("forward").exits(0);
    assert_eq!(
        issuer.requests()[0].body,
        b"audience=https%3A%2F%2Fapi%2Fa+b&grant_type=client_credentials&tenant=7"
    );
    assert_eq!(logins(&api), ["Bearer made-up"]);
    let rig = oauth2_rig(1, &api, &issuer, "oauth2_params = { client_secret = 'a' }");
    rig.run("forward").exits(2).says("comes from token_file");
}

#[test]
fn a_follower_keeps_its_token_through_an_outage_unless_that_may_be_about_the_token() {
    for (status, is_kept) in [(503, true), (403, false)] {
        let api = Endpoint::new(move |it| says(status, &it.headers["authorization"]));
        let issuer = issuer(3600.0);
        let rigs = [
            oauth2_rig(1, &api, &issuer, ""),
            Rig::holding(1, &(api.to().replace("/in", "/command") + COUNTING)),
        ];
        let _followers = rigs.each_ref().map(|rig| rig.start("forward --follow"));
        let attempts = |path: &str| {
            let requests = api.requests();
            requests
                .iter()
                .filter(|it| it.target.contains(path))
                .count()
        };
        let fetches = || [issuer.requests().len(), rigs[1].read("runs").len()];
        if is_kept {
            wait_for(|| attempts("/in") >= 3 && attempts("/command") >= 3);
            assert_eq!(fetches(), [1, 1]);
        } else {
            wait_for(|| fetches().iter().all(|count| *count > 1));
        }
        assert!(rigs.iter().all(|rig| !rig.stores("token-")));
    }
}

#[test]
fn a_token_that_has_expired_is_not_used() {
    let (api, issuer) = (Endpoint::new(|_| 200), issuer(1e-9));
    oauth2_rig(2, &api, &issuer, "").run("forward").exits(0);
    assert_eq!(logins(&api), ["Bearer token-1", "Bearer token-2"]);
}

#[test]
fn concurrent_requests_that_are_refused_share_one_new_token() {
    let (api, issuer) = (refusing("Bearer token-1"), issuer(1e18));
    let rig = oauth2_rig(40, &api, &issuer, "concurrency = 8");
    rig.run("forward").exits(0);
    assert_eq!((api.taken().len(), issuer.requests().len()), (40, 2));
}

#[test]
fn an_endpoint_that_wants_the_secret_in_the_form_gets_it_there() {
    let issuer = Endpoint::new(|request| {
        match request
            .body
            .ends_with(b"&client_id=my+app&client_secret=made%3Aup%2Bsecret")
        {
            true => says(200, r#"{"access_token":"token","expires_in":"1e-9"}"#),
            false => says(401, r#"{"error":"invalid_client"}"#),
        }
    });
    let api = Endpoint::new(|_| 200);
    oauth2_rig(2, &api, &issuer, "").run("forward").exits(0);
    assert_eq!((api.taken(), issuer.requests().len()), (upto(2), 3));
}

#[test]
fn any_trouble_at_the_token_endpoint_is_an_outage() {
    let (api, issuer) = (Endpoint::new(|_| 200), Endpoint::new(|_| Reply::Close));
    let strict = "in_doubt = 'hold'\n\
                  rules = [{ codes = ['http:400'], then = 'soft' }, { message = 'invalid', then = 'soft' }]";
    let rig = oauth2_rig(3, &api, &issuer, strict);
    rig.run("forward").exits(75).says("cannot get a token");
    for (status, body, words) in [
        (
            400,
            "invalid_client made:up+secret",
            "invalid_client [hidden]",
        ),
        (502, "", "502"),
        (302, "", "redirects"),
        (200, "access_token=unshown", "not JSON"),
        (200, r#"{"error":"bad_scope"}"#, "bad_scope"),
        (200, r#"{"access_token":"unshown\r\nX: y"}"#, "access_token"),
    ] {
        issuer.answer(move |_| says(status, body));
        let ran = rig.run("forward").exits(75).says(words);
        assert!(!ran.err.contains("unshown") && !ran.err.contains("made:up"));
    }
    issuer.answer(|_| Reply::With(429, "Retry-After: 600\r\n".into(), String::new()));
    rig.run("forward").exits(75).says("asked to be left");
    assert!(api.requests().is_empty());
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn a_401_runs_the_command_again_and_resends_the_same_request_once() {
    let api = refusing("Bearer token-1");
    let rig = Rig::holding(2, &(api.to() + COUNTING));
    rig.run("forward --limit 1").exits(0);
    let sent = api.requests();
    assert_eq!(
        sent[0].headers["idempotency-key"],
        sent[1].headers["idempotency-key"]
    );
    api.answer(|_| 401);
    rig.run("forward").exits(75);
    assert_eq!(
        logins(&api),
        [1, 2, 3, 4].map(|n| format!("Bearer token-{n}"))
    );
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_fetched_token_is_neither_stored_nor_shown() {
    for (flags, sent) in [("", "token-1"), ("--user me", "bWU6dG9rZW4tMQ==")] {
        let api = Endpoint::new(|request| says(400, &request.headers["authorization"]));
        let rig = Rig::holding(1, &(api.to() + COUNTING));
        let ran = rig
            .run(&format!("forward -v {flags}"))
            .exits(65)
            .says("[hidden]");
        assert!(logins(&api)[0].ends_with(sent));
        assert!(!ran.err.contains(sent) && !rig.stores(sent));
    }
}

#[test]
fn a_command_that_gives_no_token_is_an_outage() {
    let api = Endpoint::new(|_| 200);
    let rig = Rig::holding(1, &(api.to() + "in_doubt = 'hold'"));
    for (command, words) in [
        ("'set -x; echo unshown; exit 65'", "exited with 65"),
        ("'echo log in first >&2; false'", "log in first"),
        ("true", "on one line"),
        ("'echo unshown; echo more'", "on one line"),
        ("'kill -9 $$'", "signal 9"),
        ("yes --timeout 100ms", "stopped after"),
    ] {
        let ran = rig.run(&format!("forward --token-command {command}"));
        assert!(!ran.exits(75).says(words).err.contains("unshown"));
    }
    assert!(api.requests().is_empty());
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_command_in_a_file_that_others_can_write_is_not_run() {
    let rig = Rig::holding(1, COUNTING);
    rig.chmod("s/spool.toml", 0o666);
    let api = Endpoint::new(|_| 200);
    rig.run(&format!("forward --to http://{}/", api.address))
        .exits(2)
        .says("token_command: not obeyed");
    assert!(!rig.path("runs").exists());
}

#[test]
fn the_reference_library_verifies_a_batch_its_resend_and_an_edited_event() {
    let api = Endpoint::new(|_| Reply::Close);
    let host = format!("http://{}", api.address);
    let changes = [("https://customer.example.com", &*host)];
    let rig = Rig::as_documented("http.md", "sign =", &changes);
    rig.write("s/webhook.key", format!("{WEBHOOK_KEY}\r\n"));
    let shown = rig.run("forward --dry-run").exits(0).out;
    assert!(shown.contains("webhook-signature: [hidden]"), "{shown}");
    let forward = "forward --body array --wrap '{data: .}' --batch 2";
    rig.run(forward).exits(75);
    api.answer(|_| 200);
    rig.run(&format!("{forward} --limit 2")).exits(0);
    rig.sh("spool hold --all; spool dlq edit --all --jq '.payload.n = 9'; spool dlq replay --all; spool forward")
        .exits(0);
    let verifier = Webhook::new(WEBHOOK_KEY).unwrap();
    let mut ids = Vec::new();
    for request in api.requests() {
        let headers = HeaderMap::try_from(&request.headers).unwrap();
        verifier.verify(&request.body, &headers).unwrap();
        assert!(verifier.verify(b"{}", &headers).is_err());
        ids.push(request.headers["webhook-id"].clone());
    }
    assert!(ids[0] == ids[1] && ids[2].ends_with("_1"), "{ids:?}");
}

/// The key, the body and the signature are test case 2 of RFC 4231.
#[test]
fn an_hmac_is_the_one_that_the_rfc_gives() {
    let api = Endpoint::new(|_| 200);
    let settings = "sign = 'hmac-sha256'\nsign_key_file = 'key'\ntransform = '\"what do ya want for nothing?\"'";
    let rig = Rig::holding(2, &(api.to() + settings));
    rig.write("s/key", "Jefe\n");
    rig.sh("spool forward --limit 1; spool forward --sign-header X-Proof")
        .exits(0);
    for (request, name) in [0, 1].into_iter().zip(["x-hub-signature-256", "x-proof"]) {
        assert_eq!(
            api.requests()[request].headers[name],
            "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}

#[test]
fn settings_that_cannot_take_effect_are_refused() {
    let rig = Rig::holding(1, "");
    rig.write("key", "not base64!");
    let (_held, port) = closed_port();
    let http = format!("http://127.0.0.1:{port}/in");
    let oauth2 = format!("{http} --oauth2-token-url {http} --oauth2-client-id a");
    let signed = format!("{http} --sign hmac-sha256 --sign-key-file key");
    for (start, flags, words) in [
        (&*http, "--oauth2-scope a", "needs oauth2_token_url"),
        (
            &http,
            "--oauth2-token-url ftp://localhost/",
            "write it like",
        ),
        (&oauth2, "", "client's secret"),
        (&oauth2, "--token-file key --user me", "with user"),
        (&oauth2, "--token-command true", "does not go with"),
        (
            &http,
            "--token-command true -H 'Authorization: x'",
            "replace",
        ),
        (&http, "--sign-key-file key", "needs sign"),
        (&http, "--sign hmac-sha256", "needs sign_key_file"),
        (
            &http,
            "--sign standard-webhooks --sign-key-file key",
            "base64",
        ),
        (&signed, "--gzip", "gzip"),
        (&signed, "--sign-header Host", "itself"),
        (&signed, "-H 'X-Hub-Signature-256: x'", "another setting"),
        (&format!("opensearch+{signed}"), "", "no effect"),
        (&http, "--pin-cert key", "without https"),
        ("file:out", "--pin-cert key", "no effect"),
        ("file:out", "--token-command true", "no effect"),
    ] {
        rig.run(&format!("forward --to {start} {flags}"))
            .exits(2)
            .says(words);
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_pin_trusts_its_own_certificate_and_nothing_else() {
    let rig = Rig::holding(3, "");
    make_certificates(&rig);
    rig.sh(
        "openssl req -new -nodes -newkey rsa:2048 -subj /CN=Stock -keyout stock.key -out stock.csr
            faketime '-3 years' openssl x509 -req -in stock.csr -signkey stock.key -out stock.pem
            cat other.pem stock.pem > both.pem",
    )
    .exits(0);
    for (shown, flags, exit) in [
        ("stock", "--pin-cert stock.pem", 0),
        ("stock", "--pin-cert both.pem", 0),
        ("stock", "--pin-cert other.pem", 75),
        ("server", "--pin-cert ca.pem", 75),
        ("server", "--pin-cert other.pem --ca-file ca.pem", 75),
        ("server", "--pin-cert server.pem", 0),
    ] {
        let (_held, port) = closed_port();
        let tls = format!("ssl_certificate {shown}.pem; ssl_certificate_key {shown}.key;");
        std::fs::remove_file(rig.path("nginx.sock")).ok();
        let _nginx = start_nginx(&rig, port, "ssl", &tls);
        let line = format!("forward --limit 1 --to https://localhost:{port}/in {flags}");
        let said = rig.run(&line).exits(exit).err;
        assert_eq!(
            said.contains("not the one in pin_cert"),
            exit == 75,
            "{said}"
        );
    }
    assert_eq!(rig.lanes(), [0; 4]);
}
