//! Splunk's HTTP Event Collector, as a mock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{Rig, events, upto};

fn says(status: u16, body: Value) -> Reply {
    Reply::With(status, String::new(), body.to_string())
}

fn rig_for(endpoint: &Endpoint, count: u64, settings: &str) -> Rig {
    let rig = Rig::holding(
        count,
        &format!(
            "to = 'splunk+http://{}'\ntoken_file = '../token'\n{settings}",
            endpoint.address
        ),
    );
    rig.write("token", "hush-token");
    rig
}

/// A collector that indexes events up to the first that `code_for` refuses, and the numbers that it has indexed.
fn collector(code_for: fn(u64) -> Option<u64>) -> (Endpoint, Arc<Mutex<Vec<u64>>>) {
    let indexed = Arc::<Mutex<Vec<u64>>>::default();
    let index = indexed.clone();
    let endpoint = Endpoint::new(move |request| {
        for (place, envelope) in request.values().iter().enumerate() {
            let n = envelope["event"]["n"]
                .as_u64()
                .expect("no blank event is sent");
            if let Some(code) = code_for(n) {
                return says(
                    400,
                    json!({"text": "no", "code": code, "invalid-event-number": place + usize::from(code == 7)}),
                );
            }
            index.lock().unwrap().push(n);
        }
        says(200, json!({"text": "Success", "code": 0}))
    });
    (endpoint, indexed)
}

#[test]
fn an_envelope_has_the_events_time_and_the_settings() {
    let (endpoint, _) = collector(|_| None);
    let rig = rig_for(
        &endpoint,
        1,
        "splunk_index = 'main'\nsplunk_source = 'a\"b'\nsplunk_sourcetype = '_json'\nsplunk_host = 'h'",
    );
    let record = rig.run("dump").row();
    rig.run("forward").exits(0);
    let time = record["enqueued_at"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_millisecond() as f64
        / 1000.0;
    let request = endpoint.requests().remove(0);
    let expected = json!({"time": time, "index": "main", "source": "a\"b", "sourcetype": "_json", "host": "h", "fields": {"spool_id": record["id"]}, "event": {"n": 1}});
    assert_eq!(request.values(), [expected]);
    assert_eq!(
        [&request.target, &request.headers["authorization"]],
        [
            "POST /services/collector/event HTTP/1.1",
            "Splunk hush-token"
        ]
    );
}

#[test]
fn only_the_named_event_and_blank_ones_die_and_nothing_is_indexed_twice() {
    let (endpoint, indexed) = collector(|n| {
        [(1, 6), (4, 15), (8, 6)]
            .into_iter()
            .find(|bad| bad.0 == n)
            .map(|bad| bad.1)
    });
    let rig = rig_for(&endpoint, 5, "");
    rig.feed("enqueue", format!("\" \"\nnull\n{}", events(6..=9)))
        .exits(0);
    rig.run("forward").exits(65);
    let codes: Vec<Value> = rig
        .letters()
        .iter()
        .map(|letter| letter["error"]["code"].clone())
        .collect();
    assert_eq!(
        codes,
        [
            "splunk:6",
            "splunk:15",
            "splunk:13",
            "splunk:13",
            "splunk:6"
        ]
    );
    assert!(*indexed.lock().unwrap() == [2, 3, 5, 6, 7, 9] && !rig.stores("hush"));
}

#[test]
fn trouble_that_is_not_the_events_kills_nothing_whatever_the_status() {
    let (endpoint, indexed) = collector(|n| (n == 3).then_some(7));
    let rig = rig_for(&endpoint, 4, "alert_command = 'cat >> alerts'");
    rig.run("forward").exits(75);
    for (status, code) in [
        (400, 22),
        (400, 21),
        (403, 4),
        (400, 10),
        (503, 9),
        (500, 8),
        (200, 17),
        (400, 99),
    ] {
        endpoint.answer(move |_| says(status, json!({"text": "no", "code": code})));
        rig.run("forward")
            .exits(75)
            .says(&format!("\"code\":{code}"));
    }
    endpoint.answer(|_| 200);
    rig.run("forward")
        .exits(75)
        .says("not from a Splunk collector");
    assert_eq!(
        (
            indexed.lock().unwrap().clone(),
            rig.lanes(),
            rig.read("alerts").lines().count()
        ),
        (upto(2), [2, 0, 0, 0], 1)
    );
}

/// Two indexers behind a balancer. Both count acknowledgements from 0, and only the first ever gets the events.
fn balanced(confirms_after: usize) -> Endpoint {
    let polls = AtomicUsize::new(0);
    Endpoint::new(move |request: &Request| {
        assert_eq!(request.headers["x-splunk-request-channel"].len(), 36);
        if !request.target.contains("/collector/ack") {
            return Reply::With(
                200,
                "Set-Cookie: node=first; Path=/\r\n".into(),
                json!({"code": 0, "ackId": 0}).to_string(),
            );
        }
        if !request.headers.contains_key("cookie") && polls.load(Relaxed) == 0 {
            polls.fetch_add(1, Relaxed);
            return says(400, json!({"text": "Invalid data channel", "code": 11}));
        }
        let is_first = request
            .headers
            .get("cookie")
            .is_some_and(|cookie| cookie == "node=first");
        says(
            200,
            json!({"acks": {"0": !is_first || polls.fetch_add(1, Relaxed) > confirms_after}}),
        )
    })
}

#[test]
fn an_acknowledgement_is_asked_of_the_same_indexer_and_one_that_never_comes_is_doubt() {
    let endpoint = balanced(2);
    rig_for(&endpoint, 3, "splunk_ack = true")
        .run("forward")
        .exits(0);
    assert_eq!(endpoint.requests().len(), 5);
    let rig = rig_for(
        &balanced(usize::MAX),
        3,
        "splunk_ack = true\nsplunk_ack_timeout = '200ms'\nin_doubt = 'hold'",
    );
    rig.run("forward").exits(65);
    assert_eq!(
        rig.numbers("dlq inspect --reason in-doubt --code splunk:ack"),
        upto(3)
    );
}

#[test]
fn with_acknowledgement_off_on_the_token_no_event_is_sent_and_the_setting_is_named() {
    let endpoint = Endpoint::new(|request| {
        if request.target.contains("/collector/ack") {
            says(400, json!({"text": "ACK is disabled", "code": 14}))
        } else {
            says(200, json!({"text": "Success", "code": 0}))
        }
    });
    let rig = rig_for(&endpoint, 3, "splunk_ack = true");
    rig.run("forward").exits(75).says("splunk_ack is set");
    let checked = rig.run("check --connect");
    assert!(checked.code != Some(0) && (checked.out + &checked.err).contains("splunk_ack is set"));
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    let has_event = |request: &Request| request.values().iter().any(|it| it["event"].is_object());
    assert!(!endpoint.requests().iter().any(has_event));
}

#[test]
fn each_envelope_has_its_own_time_and_fields() {
    let (endpoint, indexed) = collector(|n| (n == 7).then_some(7));
    let settings = "splunk_time = '.payload.at'\nsplunk_index = 'i-{{ .payload.i }}'\n\
                    splunk_host = 'fixed'\ntransform = '{n: .payload.n}'";
    let rig = rig_for(&endpoint, 0, settings);
    let payloads = r#"{"n":1,"i":"a\"b","at":1900000000.123456}
        {"n":2,"i":2,"at":"2030-03-17T19:46:40.5+02:00"}
        {"n":3,"i":3,"at":1900000000000} {"n":4,"i":4,"at":"soon"} {"n":5,"i":5} {"n":6,"at":1}
        {"n":7,"i":"forbidden","at":1} {"n":8,"i":8,"at":"1.9e9"}"#;
    rig.feed("enqueue", payloads).exits(0);
    let shown = rig.run("forward --dry-run").exits(0).row();
    rig.run("forward").exits(65);
    let body = String::from_utf8(endpoint.requests().remove(0).body).unwrap();
    assert!(body.starts_with(r#"{"time":1900000000.123456,"host":"fixed","index":"i-a\"b","#));
    assert!(body.contains(r#"{"time":1900000000.500,"host":"fixed","index":"i-2","#));
    assert_eq!(shown["body"], body);
    assert_eq!(*indexed.lock().unwrap(), [1, 2, 8]);
    assert_eq!(
        rig.numbers("dlq inspect --code event:splunk_time"),
        [3, 4, 5]
    );
    assert_eq!(rig.numbers("dlq inspect --code event:splunk_index"), [6]);
    assert_eq!(rig.numbers("dlq inspect --code splunk:7"), [7]);
}
