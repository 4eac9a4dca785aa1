//! What an HTTP answer means for one bad event, and for a whole queue.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{Rig, events, upto};

const REJECTIONS: [&str; 3] = ["400", "413", "422"];

fn is_outage(case: &str) -> bool {
    let outages = [
        401, 405, 407, 408, 415, 425, 429, 501, 503, 505, 507, 511, 521, 522, 523, 525, 526, 530,
    ];
    let status = case[..3].parse().unwrap();
    let is_redirect = (300..400).contains(&status) && status != 303;
    is_redirect || outages.contains(&status) || case == "413-wait"
}

/// The path is a status, and then `-wait` if it comes with `Retry-After`.
fn answer_in_path(request: &Request) -> Reply {
    let case = request.target.split(['/', ' ']).nth(2).unwrap();
    let (status, wait) = case.split_at(3);
    let header = if wait.is_empty() {
        ""
    } else {
        "Retry-After: 0\r\n"
    };
    Reply::With(status.parse().unwrap(), header.to_owned(), String::new())
}

/// The number of dead letters in each queue, after this many runs.
fn dead_after(rig: &Rig, dir: &str, runs: usize) -> HashMap<String, u64> {
    for _ in 0..runs {
        let ran = rig.run(&format!("--dir {dir} forward"));
        assert!(matches!(ran.code, Some(65 | 75)), "{}", ran.err);
    }
    let rows = rig.run(&format!("--dir {dir} status")).exits(0).rows();
    let dead = |row: &serde_json::Value| {
        let queue = row["queue"].as_str().unwrap();
        (queue.to_owned(), row["dead"].as_u64().unwrap())
    };
    rows.iter().map(dead).collect()
}

#[test]
fn under_any_status_that_is_not_sure_one_bad_event_dies_alone_and_a_whole_queue_never() {
    let mut cases: Vec<String> = (300..=308)
        .chain(400..=599)
        .map(|it| it.to_string())
        .collect();
    cases.extend(REJECTIONS.map(|status| format!("{status}-wait")));
    let endpoint = Endpoint::new(|request| match request.has_any(&[2]) {
        true => answer_in_path(request),
        false => 200.into(),
    });
    let rig = Rig::new();
    let table = |case| {
        format!(
            "[queues.{case}]\nto = 'http://{}/{case}'\n",
            endpoint.address
        )
    };
    rig.configure(&cases.iter().map(table).collect::<String>());
    rig.write("events", events(1..=12));
    let names = cases.join(" ");
    rig.sh(&format!(
        "for q in {names}; do spool enqueue -q $q < events; done; cp -a s copy"
    ))
    .exits(0);

    let dead = dead_after(&rig, "s", 5);
    for case in &cases {
        assert_eq!(dead[case], u64::from(!is_outage(case)), "{case}");
    }
    assert!(rig.numbers("dlq inspect").iter().all(|n| *n == 2));

    endpoint.answer(answer_in_path);
    let dead = dead_after(&rig, "copy", 4);
    for case in &cases {
        let expected = if REJECTIONS.contains(&case.as_str()) {
            12
        } else {
            0
        };
        assert_eq!(dead[case], expected, "{case}");
    }
}

fn says(status: u16, body: &str) -> Reply {
    Reply::With(status, String::new(), body.to_owned())
}

#[test]
fn an_answer_that_may_follow_the_origins_work_is_held_and_not_sent_again() {
    let envoy = "upstream connect error or disconnect/reset before headers. \
                 reset reason: connection termination";
    for (status, body) in [(303, ""), (520, ""), (524, ""), (503, envoy)] {
        let endpoint = Endpoint::new(move |request| match request.has_any(&[2]) {
            true => says(status, body),
            false => 200.into(),
        });
        let rig = Rig::holding(5, &(endpoint.to() + "in_doubt = 'hold'"));
        rig.run("forward").exits(65);
        rig.run("forward").exits(0);
        assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [2]);
        assert_eq!(endpoint.requests().len(), 5, "{status}");
    }
}

#[test]
fn a_success_that_says_no_is_unexplained_unless_a_rule_delivers_it() {
    let endpoint =
        Endpoint::new(|request| says(200, &format!(r#"{{"ok":{}}}"#, !request.has_any(&[2]))));
    let rig = Rig::holding(20, &endpoint.to());
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --code http:200"), [2]);

    endpoint.answer(|_| says(200, r#"{"success": false, "error": "seen before"}"#));
    let rule = |message: &str| {
        let rule = format!("{{ codes = ['http:200'], message = '{message}', then = 'delivered' }}");
        format!("{}body = 'ndjson'\nrules = [{rule}]", endpoint.to())
    };
    let rig = Rig::holding(20, &rule("never said"));
    rig.run("forward").exits(75).says("seen before");
    assert_eq!(rig.lanes(), [20, 0, 0, 0]);
    rig.configure(&rule("seen before"));
    rig.run("forward").exits(0);

    let before = endpoint.requests().len();
    rig.feed("enqueue", events(1..=20)).exits(0);
    rig.run("forward").exits(0);
    assert_eq!(endpoint.requests().len(), before + 1);
}

/// A server that follows the IETF draft on `Idempotency-Key`.
#[derive(Default)]
struct Remembering {
    /// The body and the status of each key's first request.
    answers: HashMap<String, (Vec<u8>, u16)>,
    applied: Vec<u64>,
    refuses: bool,
    loses_answers: bool,
}

impl Remembering {
    fn start() -> (Endpoint, Arc<Mutex<Self>>) {
        let server = Arc::<Mutex<Self>>::default();
        let shared = server.clone();
        let endpoint = Endpoint::new(move |request| shared.lock().unwrap().answer(request));
        (endpoint, server)
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let key = request.headers["idempotency-key"].clone();
        let (body, status) = self.answers.entry(key).or_insert_with(|| {
            if self.refuses {
                return (request.body.clone(), 400);
            }
            self.applied.extend(request.numbers());
            (request.body.clone(), 200)
        });
        if self.loses_answers {
            Reply::Close
        } else if *body == request.body {
            (*status).into()
        } else {
            422.into()
        }
    }
}

#[test]
fn a_refusal_gives_a_new_key_and_doubt_keeps_it() {
    const REPLAY: &str = "spool dlq replay --all; spool forward";
    for body in ["single", "ndjson"] {
        let (endpoint, server) = Remembering::start();
        let settings = format!("{}body = '{body}'\nin_doubt = 'hold'", endpoint.to());
        let rig = Rig::holding(1, &settings);
        server.lock().unwrap().refuses = true;
        rig.run("forward").exits(65);
        rig.sh(REPLAY).exits(65);

        server.lock().unwrap().refuses = false;
        server.lock().unwrap().loses_answers = true;
        // More often than an event's history has room for.
        for _ in 0..10 {
            rig.sh(REPLAY).exits(65);
        }
        server.lock().unwrap().loses_answers = false;
        rig.sh(REPLAY).exits(0);
        let server = server.lock().unwrap();
        assert_eq!((server.answers.len(), &server.applied), (3, &upto(1)));
    }
}

#[test]
fn a_retry_after_a_refusal_has_a_new_key() {
    let (endpoint, server) = Remembering::start();
    let rig = Rig::holding(1, &(endpoint.to() + "max_tries = 2\nretry_delay = '1ms'"));
    server.lock().unwrap().refuses = true;
    rig.run("forward --limit 1");
    server.lock().unwrap().refuses = false;
    crate::support::wait_for(|| rig.run("forward").code.is_some() && rig.status()["retry"] == 0);
    assert_eq!(server.lock().unwrap().answers.len(), 2);
}

#[test]
fn a_refusal_of_a_batch_leaves_an_events_own_key_unused() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = Rig::holding(1, &endpoint.to());
    rig.run("forward --body ndjson").exits(65);
    let id = rig.letters()[0]["id"].to_string();
    for is_unused in [true, false] {
        rig.sh("spool dlq replay --all; spool forward").exits(65);
        let request = endpoint.requests().pop().unwrap();
        assert_eq!(request.headers["idempotency-key"] == id, is_unused);
    }
}

#[test]
fn a_conflict_with_a_first_request_that_is_still_running_is_not_a_rejection() {
    let has_begun = AtomicBool::new(false);
    let endpoint = Endpoint::new(move |request| {
        if !request.has_any(&[1]) {
            return 200.into();
        }
        match has_begun.swap(true, Ordering::Relaxed) {
            false => Reply::Close,
            true => 409.into(),
        }
    });
    let rig = Rig::holding(20, &endpoint.to());
    for _ in 0..2 {
        rig.run("forward").exits(75);
    }
    assert_eq!(rig.lanes()[2], 0);
    endpoint.answer(|_| 200);
    rig.run("forward").exits(0);
    let mut keys: Vec<String> = Vec::new();
    for request in endpoint.requests().iter().filter(|it| it.has_any(&[1])) {
        keys.push(request.headers["idempotency-key"].clone());
    }
    assert!(keys.len() >= 3 && keys.iter().all(|key| *key == keys[0]));
}

#[test]
fn a_newline_from_a_value_is_rejected_where_lines_divide_events() {
    let input = r#"{"n":1,"v":"a"} {"n":2,"v":"a\nb"} {"n":3,"v":"a\u000Ab"}
                   {"n":4,"v":"a\\nb","unused":"\n"}"#;
    let transform = r#"transform = '"head\nv=\(.payload.v)"'"#;
    let endpoint = Endpoint::new(|_| 200);
    for to in [
        &format!("{}body = 'lines'", endpoint.to()),
        "to = 'file:../out'",
        "to = 'exec:cat >> out'\nbatch = 10",
    ] {
        let rig = Rig::holding(0, &format!("{to}\n{transform}"));
        rig.feed("enqueue", input).exits(0);
        rig.run("forward").exits(65).says("gsub");
        assert_eq!(rig.numbers("dlq inspect --code payload:newline"), [2, 3]);
        let written = match to.contains("http") {
            true => String::from_utf8(endpoint.requests().remove(0).body).unwrap(),
            false => rig.read("out"),
        };
        assert_eq!(written, "head\nv=a\nhead\nv=a\\nb\n", "{to}");
    }
    let rig = Rig::holding(0, &format!("to = 'exec:cat >> out'\n{transform}"));
    rig.feed("enqueue", input).exits(0);
    rig.run("forward").exits(0);
}
