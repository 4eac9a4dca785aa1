//! The `_bulk` output: against a mock for what a healthy cluster never says, and against a real OpenSearch.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::opensearch::OpenSearch;
use crate::support::{Rig, events};

/// Answers each document with the status and the type of error that `judge` gives for it.
fn bulk(request: &Request, judge: impl Fn(&Value) -> (u16, &'static str)) -> Reply {
    let item = |pair: &[Value]| match judge(&pair[1]) {
        (status, "") => json!({"create": {"status": status}}),
        (status, kind) => {
            json!({"create": {"status": status, "error": {"type": kind, "reason": "because"}}})
        }
    };
    let items: Vec<Value> = request.values().chunks(2).map(item).collect();
    Reply::With(200, String::new(), json!({ "items": items }).to_string())
}

fn to(endpoint: &Endpoint) -> String {
    format!("to = 'elasticsearch+http://{}/logs'\n", endpoint.address)
}

fn rig_with(settings: &str, input: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(settings);
    rig.feed("enqueue", input).exits(0);
    rig
}

fn codes(rig: &Rig) -> Vec<String> {
    let code = |letter: &Value| letter["error"]["code"].as_str().unwrap().to_owned();
    rig.letters().iter().map(code).collect()
}

#[test]
fn one_request_delivers_some_kills_some_and_leaves_the_throttled_waiting() {
    let endpoint = Endpoint::new(|request| {
        bulk(request, |document| match document["n"].as_u64().unwrap() {
            2 | 3 => (400, "document_parsing_exception"),
            5 | 7 => (429, "es_rejected_execution_exception"),
            6 => (409, "version_conflict_engine_exception"),
            _ => (201, ""),
        })
    });
    let rig = Rig::holding(8, &to(&endpoint));
    rig.run("forward").exits(75);
    assert_eq!(endpoint.requests().len(), 1);
    assert_eq!(rig.numbers("dump"), [5, 7]);
    let refused = "dlq inspect --code elasticsearch:document_parsing_exception";
    assert_eq!(rig.numbers(refused), [2, 3]);

    endpoint.answer(|request| bulk(request, |_| (201, "")));
    rig.run("forward").exits(0);
    assert_eq!(endpoint.requests()[1].numbers(), [5, 7]);
}

#[test]
fn an_unknown_answer_delivers_nothing_and_kills_nothing() {
    let endpoint = Endpoint::new(|_| 200);
    let rig = Rig::holding(20, &to(&endpoint));
    rig.run("forward").exits(75).says("does not count");
    for body in [
        r#"{"errors":false}"#,
        r#"{"errors":false,"items":[{"create":{"status":201}}]}"#,
    ] {
        endpoint.answer(move |_| Reply::With(200, String::new(), body.to_owned()));
        rig.run("forward").exits(75);
    }
    for answer in [(400, "novel"), (500, "novel"), (409, "novel"), (400, "")] {
        endpoint.answer(move |request| bulk(request, |_| answer));
        rig.run("forward").exits(75);
    }
    endpoint.answer(|_| 400);
    rig.run("forward").exits(75);
    assert_eq!(rig.lanes(), [20, 0, 0, 0]);
}

/// Answers the document whose `n` is 2 with this item, and takes the others.
fn answering_second_with(item: Value) -> Endpoint {
    Endpoint::new(move |request| {
        let item_for = |n: &u64| match n {
            2 => json!({"create": item}),
            _ => json!({"create": {"status": 201}}),
        };
        let items: Vec<Value> = request.numbers().iter().map(item_for).collect();
        let body = json!({"errors": item["error"].is_object(), "items": items});
        Reply::With(200, String::new(), body.to_string())
    })
}

#[test]
fn a_document_that_is_not_in_its_index_dies_alone() {
    let conflict = json!({"type": "version_conflict_engine_exception"});
    for item in [
        json!({"status": 201, "failure_store": "used"}),
        json!({"status": 409, "_id": "from-a-pipeline", "error": conflict}),
        json!({"status": 500, "error": {"type": "novel"}}),
        json!({"status": 418}),
    ] {
        let rig = Rig::holding(
            40,
            &(to(&answering_second_with(item.clone())) + "batch = 5"),
        );
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect"), [2], "{item}");
        assert_eq!(rig.lanes(), [0, 0, 1, 0]);
    }
}

#[test]
fn a_document_that_fails_all_those_of_its_request_dies_alone() {
    let endpoint = Endpoint::new(|request| {
        bulk(request, |_| match request.has_any(&[30]) {
            true => (400, "parse_exception"),
            false => (201, ""),
        })
    });
    let rig = Rig::holding(200, &to(&endpoint));
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [30]);
    assert_eq!(rig.lanes(), [0, 0, 1, 0]);
}

#[test]
fn a_failure_store_is_no_delivery_for_the_users_own_bulk_text() {
    let endpoint = answering_second_with(json!({"status": 201, "failure_store": "used"}));
    let rig = Rig::holding(3, &format!("to = 'http://{}/_bulk'", endpoint.address));
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [2]);
}

#[test]
fn a_time_series_stream_that_refuses_ids_kills_nothing() {
    let reason = "failed to parse: _id must be unset or set to [a] but was [b] \
                  because [metrics] is in time_series mode";
    let error = json!({"type": "document_parsing_exception", "reason": reason});
    let endpoint = answering_second_with(json!({"status": 400, "error": error}));
    let rig = rig_with(&to(&endpoint), &events(2..=2));
    rig.run("forward").exits(75).says("removes the field _id");
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn items_past_the_end_of_a_long_answer_are_sent_again() {
    let endpoint = Endpoint::new(|request| {
        let error = json!({"type": "mapper_parsing_exception", "reason": "x".repeat(1_500_000)});
        let items =
            vec![json!({"create": {"status": 400, "error": error}}); request.numbers().len()];
        Reply::With(200, String::new(), json!({ "items": items }).to_string())
    });
    let rig = Rig::holding(4, &to(&endpoint));
    rig.run("forward").exits(65);
    assert_eq!(endpoint.requests()[1].numbers(), [3, 4]);
    assert_eq!(rig.lanes(), [0, 0, 4, 0]);
}

#[test]
fn a_throttled_version_of_a_document_does_not_overwrite_a_later_one() {
    let is_busy = AtomicBool::new(true);
    let endpoint = Endpoint::new(move |request| {
        bulk(request, |_| match is_busy.swap(false, Ordering::Relaxed) {
            true => (429, "rejected_execution_exception"),
            false => (200, ""),
        })
    });
    let settings = to(&endpoint) + "document_id = '.payload.n % 2'";
    let rig = Rig::holding(3, &settings);
    rig.run("forward").exits(75);
    rig.run("forward").exits(0);
    let requests = endpoint.requests();
    let resent: Vec<u64> = requests[1..].iter().flat_map(Request::numbers).collect();
    assert_eq!(resent, [1, 3]);
}

#[test]
fn a_sequential_queue_sends_one_document_at_a_time() {
    let endpoint = Endpoint::new(|request| bulk(request, |_| (201, "")));
    let rig = Rig::holding(3, &(to(&endpoint) + "ordering = 'sequential'"));
    rig.run("forward").exits(0);
    assert_eq!(endpoint.requests().len(), 3);
}

#[test]
fn a_dry_run_shows_the_bulk_body_and_the_events_that_would_be_left_out() {
    let rig = rig_with(
        "to = 'opensearch+http://localhost:1/gate/logs-{{ .payload.app }}?pipeline=p'\n\
         document_id = '.payload.n'",
        r#"{"n":1,"app":"é"} {"n":2,"app":"Web"} {"app":"a"}"#,
    );
    let rows = rig.run("forward --dry-run").exits(0).rows();
    assert_eq!(
        [&rows[0]["code"], &rows[1]["code"]],
        ["event:to", "event:document_id"]
    );
    let line = rows[2]["head"][0].as_str().unwrap();
    assert!(line.starts_with("POST http://localhost:1/gate/_bulk?pipeline=p&filter_path="));
    assert_eq!(
        rows[2]["body"],
        "{\"index\":{\"_id\":\"1\",\"_index\":\"logs-é\"}}\n{\"n\":1,\"app\":\"é\"}\n"
    );
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let rig = Rig::holding(1, "");
    for (path, words) in [
        ("", "it is empty"),
        ("/logs/_bulk", "without /_bulk"),
        ("/Logs", "lower case"),
        ("/a,b", "one of"),
        ("/logs?filter_path=took", "filter_path"),
        ("/{{.id}}/logs", "only the index"),
        ("/logs?routing={{.id}}", "only the index"),
        ("/logs --method PUT", "no effect"),
        ("/logs --document-id now", "--document-id"),
    ] {
        rig.run(&format!("forward --to opensearch+http://localhost:1{path}"))
            .exits(2)
            .says(words);
    }
    rig.run("forward --to file:out --document-id .id")
        .exits(2)
        .says("no effect");
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn only_refused_documents_die_and_a_resend_adds_nothing() {
    let cluster = OpenSearch::shared();
    cluster.create("mixed");
    let bad = r#"{"n":"many"} {"_id":1} {"z":[1,"a"]} {"c":1,"c.d":2} [1]"#;
    let input = events(1..=50) + bad + &events(51..=100);
    let rig = rig_with(
        &format!("to = '{}'\ngzip = true", cluster.to("mixed")),
        &input,
    );
    rig.feed("enqueue --format lines", "a \"line\"\n").exits(0);
    rig.sh("cp -a s copy").exits(0);
    for dir in ["s", "copy"] {
        let ran = rig.run(&format!("--dir {dir} forward -v")).exits(65);
        assert_eq!(ran.err.matches(" ms: ").count(), 1, "{}", ran.err);
        assert_eq!(cluster.count("mixed"), 101);
    }
    let [mapper, illegal] =
        ["mapper_parsing", "illegal_argument"].map(|kind| format!("opensearch:{kind}_exception"));
    assert_eq!(
        codes(&rig),
        [&mapper, &mapper, &illegal, &illegal, "payload:not-object"]
    );
    let message = rig.letters()[0]["error"]["message"].to_string();
    assert!(message.contains("field [n] of type [integer]"), "{message}");
    let text = json!({"message": "a \"line\""});
    assert!(
        cluster
            .hits("mixed")
            .iter()
            .any(|hit| hit["_source"] == text)
    );
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn no_fault_of_an_index_or_of_the_settings_kills_a_document() {
    let cluster = OpenSearch::shared();
    let alias = json!({"aliases": {"twofold": {}}});
    let nowhere = json!({"settings": {"index.routing.allocation.require._name": "none"}});
    for (path, body) in [
        ("/closed", json!({})),
        (
            "/blocked",
            json!({"settings": {"index.blocks.write": true}}),
        ),
        ("/full", json!({})),
        (
            "/full/_settings",
            json!({"index.blocks.read_only_allow_delete": true}),
        ),
        ("/unassigned?wait_for_active_shards=0", nowhere),
        (
            "/routed",
            json!({"mappings": {"_routing": {"required": true}}}),
        ),
        ("/one", alias.clone()),
        ("/two", alias),
        (
            "/_index_template/timed",
            json!({"index_patterns": ["timed"], "data_stream": {}}),
        ),
    ] {
        cluster.call("PUT", path, body);
    }
    cluster.call("POST", "/closed/_close", Value::Null);
    for (index, words) in [
        ("closed", "index_closed_exception"),
        ("blocked", "FORBIDDEN"),
        ("full", "flood-stage"),
        ("unassigned?timeout=1ms", "unavailable_shards_exception"),
        ("routed", "routing_missing_exception"),
        ("twofold", "no write index"),
        ("one?pipeline=missing", "does not exist"),
        ("one?require_alias=true", "index_not_found_exception"),
        ("one?misspelt=1", "unrecognized parameter"),
        ("timed", "transform can add @timestamp"),
        ("timed --document-id .id", "op_type of create"),
    ] {
        let rig = Rig::holding(20, "");
        rig.run(&format!("forward --to {}", cluster.to(index)))
            .exits(75)
            .says(words);
        assert_eq!(rig.lanes(), [20, 0, 0, 0], "{index}");
    }
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn a_data_stream_takes_a_resend_again_only_after_a_rollover() {
    let cluster = OpenSearch::shared();
    let template = json!({"index_patterns": ["stream"], "data_stream": {}});
    cluster.call("PUT", "/_index_template/stream", template);
    let settings = format!(
        "to = '{}'\ntransform = '{{\"@timestamp\": .enqueued_at}} + .payload'",
        cluster.to("stream")
    );
    let rig = Rig::holding(5, &settings);
    rig.sh("cp -a s second; cp -a s third; spool forward; spool --dir second forward")
        .exits(0);
    assert_eq!(cluster.count("stream"), 5);
    cluster.call("POST", "/stream/_rollover", Value::Null);
    rig.run("--dir third forward").exits(0);
    assert_eq!(cluster.count("stream"), 10);
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn events_choose_their_index_and_id_and_the_later_one_wins() {
    let cluster = OpenSearch::shared();
    let settings = format!(
        "to = '{}'\ndocument_id = '.payload.key'",
        cluster.to("{{ .payload.app }}-chosen")
    );
    let mut input = String::new();
    let long = "k".repeat(513);
    for (n, (app, key)) in [
        ("web", "a\"\n/"),
        ("db", "b"),
        ("web", "a\"\n/"),
        ("<web-{now", "c"),
        (".web", "d"),
        ("_web", "e"),
        ("web", ""),
        ("web", &long),
    ]
    .into_iter()
    .enumerate()
    {
        input += &json!({"n": n, "app": app, "key": key}).to_string();
    }
    let rig = rig_with(&settings, &input);
    rig.run("forward").exits(69);
    assert_eq!(rig.numbers("dlq inspect --code event:to"), [3, 4, 5]);
    assert_eq!(rig.numbers("dlq inspect --code event:document_id"), [6, 7]);
    let [hit] = &cluster.hits("web-chosen")[..] else {
        panic!("there should be one document");
    };
    assert_eq!(hit["_id"], "a\"\n/");
    assert_eq!(hit["_source"]["n"], 2);
    assert_eq!(cluster.count("db-chosen"), 1);
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn a_document_that_a_pipeline_fails_on_dies_alone() {
    let cluster = OpenSearch::shared();
    let processors = json!({"processors": [
        {"convert": {"field": "n", "type": "integer"}},
        {"fail": {"if": "ctx.n == 0", "message": "zero"}},
    ]});
    cluster.call("PUT", "/_ingest/pipeline/numbers", processors);
    let settings = format!("to = '{}'", cluster.to("piped?pipeline=numbers"));
    // The pipeline cannot parse a repeated key, and then fails the documents around it as well.
    let input = events(0..=30) + r#"{"n":"x"} {"n":1,"n":2}"# + &events(31..=200);
    let rig = rig_with(&settings, &input);
    rig.run("forward").exits(65);
    assert_eq!(cluster.count("piped"), 200);
    assert_eq!(rig.lanes(), [0, 0, 3, 0]);
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn a_pipelines_500_and_a_conflict_with_an_id_that_it_set_kill_only_their_documents() {
    let cluster = OpenSearch::shared();
    let processors = json!({"processors": [
        {"dissect": {"field": "m", "pattern": "%{a} %{b}"}},
        {"set": {"field": "_id", "value": "{{b}}"}},
    ]});
    cluster.call("PUT", "/_ingest/pipeline/words", processors);
    let event = |n: u64| match n {
        5 => json!({"n": n, "m": "oneword"}).to_string(),
        9 => json!({"n": n, "m": "id 8"}).to_string(),
        _ => json!({"n": n, "m": format!("id {n}")}).to_string(),
    };
    let settings = format!("to = '{}'\nbatch = 10", cluster.to("words?pipeline=words"));
    let rig = rig_with(&settings, &(1..=100).map(event).collect::<String>());
    rig.run("forward").exits(65);
    assert_eq!(cluster.count("words"), 98);
    assert_eq!(rig.lanes(), [0, 0, 2, 0]);
}

#[test]
#[ignore = "needs OpenSearch and root"]
fn each_documented_configuration_is_checked_and_delivers() {
    let cluster = OpenSearch::shared();
    let template = json!({"index_patterns": ["streamed-app"], "data_stream": {}, "template": {
        "mappings": {"properties": {"message": {"type": "object"}}}
    }});
    cluster.call("PUT", "/_index_template/streamed", template);
    for (words, name) in [
        ("user =", "plain"),
        ("logs-{{", "daily"),
        ("@timestamp", "streamed"),
    ] {
        let url = format!("{}/{name}", cluster.url);
        let changes = [("https://search.example.com:9200/logs", &*url)];
        let rig = Rig::as_documented("http.md", words, &changes);
        rig.run("check --connect").exits(0);
        assert_eq!(cluster.count(&format!("{name}*")), 0);
        rig.run("forward").exits(0);
        assert_eq!(cluster.count(&format!("{name}*")), 3);
    }
}
