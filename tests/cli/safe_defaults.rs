//! Slips in expressions and settings, none of which may destroy an event or stop another queue.

use serde_json::{Value, json};

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events};

fn holding_letters(payloads: &str) -> Rig {
    let rig = Rig::new();
    rig.feed("enqueue", payloads).exits(0);
    rig.run("hold --all").exits(0);
    rig
}

fn payloads(rows: Vec<Value>) -> Vec<Value> {
    rows.iter().map(|row| row["payload"].clone()).collect()
}

#[test]
fn an_event_that_lacks_a_part_of_its_key_is_stored() {
    let rig = Rig::new();
    let input = r#"{"n":1} {"n":2} {"n":3,"id":""} {"n":4,"id":7} {"n":5,"id":7}"#;
    let line = "enqueue --source erp --dedup-key '[.labels.source, .payload.id]'";
    rig.feed(line, input).exits(0);
    assert_eq!(rig.numbers("dump"), [1, 2, 3, 4]);
}

#[test]
fn a_key_that_cannot_tell_events_apart_is_refused() {
    for (key, words) in [
        (".enqueued_at", ".enqueued_at"),
        ("[.payload.id, .enqueued_at]", ".enqueued_at"),
        ("[.payload.id, now]", "now"),
        ("\"id\"", "does not read the payload"),
        (".queue", "does not read the payload"),
        ("{order}", ".payload.order"),
    ] {
        let rig = Rig::new();
        let line = format!("enqueue --dedup-key '{key}'");
        rig.feed(&line, events(1..=2)).exits(2).says(words);
    }
}

#[test]
fn a_second_output_is_an_error_for_that_event_wherever_one_value_is_wanted() {
    let endpoint = Endpoint::new(|_| 200);
    let url = format!("http://{}", endpoint.address);
    let mut settings = vec![
        (
            "dedup_key",
            format!("to = '{url}'\ndedup_key = '.payload.ids[]'"),
        ),
        (
            "order_key",
            format!("to = '{url}'\norder_key = '.payload.ids[]'"),
        ),
        (
            "transform",
            format!("to = '{url}'\ntransform = '.payload.ids[]'"),
        ),
        ("to", format!("to = '{url}/{{{{ .payload.ids[] }}}}'")),
        (
            "header",
            format!("to = '{url}'\nheader = 'X-Id: {{{{ .payload.ids[] }}}}'"),
        ),
        (
            "document_id",
            format!("to = 'opensearch+{url}/i'\ndocument_id = '.payload.ids[]'"),
        ),
    ];
    #[cfg(feature = "sqlite")]
    let folder = tempfile::tempdir().unwrap();
    #[cfg(feature = "sqlite")]
    {
        let path = folder.path().join("t.db");
        let database = rusqlite::Connection::open(&path).unwrap();
        database.execute("create table events (n)", []).unwrap();
        let to = format!("to = 'sqlite:{}'", path.display());
        settings.push(("columns", to + "\ncolumns = { n = '.payload.ids[]' }"));
    }
    for (key, settings) in settings.drain(..) {
        let rig = Rig::new();
        rig.configure(&settings);
        rig.feed("enqueue", r#"{"ids":[1,2]}"#);
        rig.run("forward");
        let [letter] = &rig.letters()[..] else {
            panic!("{key} made no dead letter");
        };
        assert_eq!(letter["error"]["code"], format!("event:{key}"));
        assert!(letter["error"]["message"].to_string().contains("several"));
    }
    assert!(endpoint.requests().is_empty());
}

#[test]
fn a_change_by_a_condition_that_is_a_slip_is_refused_and_a_listing_warns() {
    let rig = holding_letters(r#"{"keep":true} {"keep":false}"#);
    let before = rig.letters();
    for (condition, words) in [
        (".keep | not", ".payload.keep"),
        ("select(.tries == 0) | .keep != true", ".payload.keep"),
        (".error.status != 400", "reason, code"),
        (".payload.keep = false", "=="),
        ("\"keep == false\"", "reads nothing"),
    ] {
        for change in [
            "dlq purge",
            "dlq replay",
            "dlq move --to-queue other",
            "dlq edit --jq .payload=1",
            "hold",
            "retry",
            "defer purge",
        ] {
            let line = format!("{change} --where '{condition}'");
            rig.run(&line).exits(2).says(words);
        }
        let line = format!("dlq inspect --where '{condition}'");
        rig.run(&line).exits(0).says(words);
    }
    assert_eq!(rig.letters(), before);
}

#[test]
fn a_purge_leaves_what_its_condition_cannot_judge() {
    let rig = holding_letters(r#"{"total":"5"} {"total":5} {}"#);
    let over = "dlq purge --where '.payload.total > 1000'";
    rig.run(over).exits(65).says("tonumber");
    rig.run("dlq purge --where '.payload.total < 10'").exits(65);
    assert_eq!(payloads(rig.letters()), [json!({"total":"5"}), json!({})]);
}

#[test]
fn a_bad_table_stops_only_its_queue_and_can_be_looked_at() {
    for slip in ["max_trys = 3", "batch = '9'", "timeout = soon", "rate = 0"] {
        let rig = Rig::new();
        let good =
            "to = 'file:../default'\n[queues.audit]\nto = 'file:../audit'\n[queues.orders]\n";
        rig.configure(good);
        let ids = ["audit", "orders"].map(|queue| {
            rig.feed(&format!("enqueue -q {queue}"), events(1..=2))
                .exits(0);
            rig.run(&format!("hold -q {queue} --limit 1 --all"))
                .exits(0);
            let letter = rig.run(&format!("dlq inspect -q {queue}")).row();
            letter["id"].as_str().unwrap().to_owned()
        });
        rig.configure(&format!("{good}{slip}"));

        rig.feed("enqueue -q audit", events(3..=3)).exits(0);
        rig.feed("enqueue -q orders", events(3..=3))
            .exits(2)
            .says("line 6");
        rig.run(&format!("dlq replay {}", ids[0])).exits(0);
        rig.run(&format!("dlq purge {}", ids[1])).exits(2);
        rig.run("dlq move -q audit --all --to-queue orders");
        rig.run("forward").exits(2).says("orders");
        assert_eq!(rig.read("audit").lines().count(), 3, "{slip}");
        assert!(!rig.path("default").exists());

        let status = rig.run("status -q orders").exits(0).says("line 6").row();
        assert_eq!(status["state"], "misconfigured");
        rig.run("status --check").exits(69);
        assert_eq!(rig.numbers("dump -q orders"), [2]);
        assert_eq!(rig.numbers("dlq inspect -q orders"), [1]);
        for looking in ["dlq summary", "verify", "backup copy", "status --table"] {
            rig.run(looking).exits(0);
        }
    }
}

#[test]
fn a_file_that_is_not_toml_stops_every_change_and_no_listing() {
    let rig = Rig::holding(2, "");
    rig.write("s/spool.toml", "[defaults\nto = 'file:out'");
    rig.feed("enqueue", events(3..=3)).exits(2).says("line 1");
    rig.run("forward --to file:out").exits(2).says("line 1");
    assert_eq!(rig.numbers("dump"), [1, 2]);
    assert_eq!(rig.status()["state"], "misconfigured");
}

#[test]
#[cfg(feature = "serve")]
fn serve_asks_the_senders_of_a_misconfigured_queue_to_try_again() {
    let rig = Rig::new();
    rig.configure("[queues.good]\n[queues.bad]\ndedup_ky = '.payload'");
    let server = crate::serve::Server::start(&rig, "");
    let post = |queue| server.ask(&format!("POST /queues/{queue}"), crate::serve::JSON, "1");
    assert_eq!([post("good").0, post("bad").0], [200, 503]);
}

#[test]
fn a_login_does_not_follow_an_option_to_another_host() {
    let endpoint = Endpoint::new(|_| 200);
    let login = "token_file = '../token'\nheader = ['X-Api-Key: the-key', 'Accept: text/plain']";
    let rig = Rig::holding(2, &(endpoint.to() + login));
    rig.write("token", "the-token");
    let elsewhere = endpoint
        .address
        .to_string()
        .replace("127.0.0.1", "localhost");
    let line = format!("forward --limit 1 --to http://{elsewhere}/");
    rig.run(&line).exits(0).says("header, token_file");
    rig.run(&format!("forward --to http://{}/other", endpoint.address))
        .exits(0);
    let sent = |name| {
        let requests = endpoint.requests().into_iter();
        requests
            .map(|it| it.headers.contains_key(name))
            .collect::<Vec<_>>()
    };
    assert_eq!(sent("authorization"), [false, true]);
    assert_eq!(sent("x-api-key"), [false, true]);
    assert_eq!(endpoint.requests()[0].headers["accept"], "text/plain");
}

#[test]
fn an_answer_that_quotes_a_payload_goes_with_the_letter() {
    for (status, removal) in [
        (400, "purge"),
        (503, "purge"),
        (400, "move --to-queue other"),
    ] {
        let endpoint = Endpoint::new(move |request| {
            Reply::With(status, String::new(), format!("{:?}", request.values()))
        });
        let rig = Rig::holding(0, &(endpoint.to() + "body = 'ndjson'"));
        rig.feed("enqueue", r#"{"n":1} {"card":"4111-secret"}"#)
            .exits(0);
        rig.run("forward");
        rig.run("hold --all").exits(0);
        rig.run(&format!("dlq {removal} --contains 4111")).exits(0);
        let files = rig.files("s/queues/default");
        let is_in = |bytes: &[u8]| bytes.windows(11).any(|part| part == b"4111-secret");
        assert!(!files.iter().any(|(_, bytes)| is_in(bytes)), "{status}");
        assert_eq!(
            rig.letters()
                .iter()
                .filter(|it| it["queue"] == "default")
                .count(),
            1
        );
    }
}

#[test]
fn a_purge_whose_condition_has_a_literal_or_a_mistyped_field_deletes_nothing() {
    let rig = holding_letters(r#"{"s":"a","keep":true,"o":{"x":null}} {"s":"c"}"#);
    for (condition, words) in [
        (r#".payload.s == "a" or "b""#, "as a condition"),
        (r#".payload | "t > 5""#, "as a condition"),
        (r#"select(.payload.s and 1) | .id"#, "as a condition"),
        (r#".payload | {s: "a"}"#, "as a condition"),
        (r#"[.payload.s] | not | not"#, "as a condition"),
        (".payload.kep | not", r#".payload | has("kep") | not"#),
        (".payload | .o.y != 1", "has .payload.o.y"),
        (r#".labels.sorce != "erp""#, "has .labels.sorce"),
    ] {
        let line = format!("dlq purge --where '{condition}'");
        rig.run(&line).exits(2).says(words);
        assert_eq!(rig.letters().len(), 2, "{condition}");
    }
    for (condition, left) in [
        (".payload.kep", 2),
        (".payload.keep | not", 1),
        (
            r#".payload.o.x == null and (.payload | has("kep") | not)"#,
            0,
        ),
    ] {
        rig.run(&format!("dlq purge --where '{condition}'"))
            .exits(0);
        assert_eq!(rig.letters().len(), left, "{condition}");
    }
}

#[test]
fn a_key_with_a_field_in_quotes_is_refused() {
    let enqueue = |key: &str| {
        let line = format!("enqueue --dedup-key '{key}'");
        Rig::new().feed(&line, events(1..=2))
    };
    for key in [
        r#".payload | "id""#,
        r#".payload | ["id"] | tojson"#,
        r#"[.payload.src, "payload.id"]"#,
        r#"{a: .payload.src, b: ".labels.source"}"#,
    ] {
        enqueue(key).exits(2).says("different events would be one");
    }
    for key in [
        r#"["order", .payload.n]"#,
        ".payload | @base64",
        r#".payload["payload.id"]"#,
    ] {
        enqueue(key).exits(0);
    }
}

#[test]
fn a_part_of_a_key_that_has_a_default_may_be_empty() {
    for default in ["none", ""] {
        let rig = Rig::new();
        let line = format!(r#"enqueue --dedup-key '[.payload.n, .payload.note // "{default}"]'"#);
        let input = r#"{"n":1,"note":""} {"n":1,"note":""} {"n":2} {"n":2}"#;
        rig.feed(&line, input).exits(0);
        assert_eq!(rig.numbers("dump"), [1, 2]);
    }
}

#[test]
fn an_edit_that_reads_a_mistyped_field_leaves_a_letter_with_nulls_alone() {
    let payload = json!({"name": "a", "note": null, "items": [1, {"x": null}]});
    let rig = holding_letters(&payload.to_string());
    let edit = |program: &str| rig.run(&format!("dlq edit --all --jq '{program}'"));
    for program in [
        ".payload |= {nme}",
        ".payload |= {name: .nme}",
        r#".payload.name = "x-\(.payload.nme)""#,
        r#".payload |= (.name = "x-\(.nme)")"#,
        r#".payload.name = .payload.name + "-" + .payload.nme"#,
        ".payload.name = (.payload.nme | tostring)",
    ] {
        edit(program).exits(65).says("is not edited");
        assert_eq!(rig.letters()[0]["payload"], payload, "{program}");
    }
    edit(r#".payload.name |= "x-\(.)""#).exits(0);
    edit("del(.payload.items[0])").exits(0);
    edit(".payload |= {data: .}").exits(0);
    let edited = json!({"data": {"name": "x-a", "note": null, "items": [{"x": null}]}});
    assert_eq!(rig.letters()[0]["payload"], edited);
}

#[test]
fn a_change_that_passes_over_a_misconfigured_queue_exits_2_only_if_it_changed_nothing() {
    let rig = Rig::new();
    for queue in ["a", "b"] {
        rig.run(&format!("enqueue -q {queue} -d 1")).exits(0);
    }
    rig.run("hold --all --all-queues").exits(0);
    rig.configure("[queues.a]\nheader = [\n[queues.b]");
    rig.run("dlq replay --all --all-queues").exits(69);
    assert_eq!(rig.letters().len(), 1);
    rig.run("dlq replay --all --all-queues").exits(2);
}

#[test]
fn check_mentions_a_login_that_a_queue_does_without() {
    let rig = Rig::new();
    rig.configure(
        "to = 'http://127.0.0.1:1/'\nheader = 'X-Key: k'\n[queues.a]\nto = 'http://localhost:1/'",
    );
    rig.run("check --config s/spool.toml")
        .exits(0)
        .says("without the header of [defaults]");
}
