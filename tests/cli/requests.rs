//! Shaped requests: methods, templates, `transform`, `wrap` and `body = "lines"`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{PROJECT, Rig, upto};

const BY_REMAINDER: &str = "/{{ .payload.n % 3 }}";

fn to(endpoint: &Endpoint, path: &str) -> String {
    format!("to = 'http://{}{path}'\n", endpoint.address)
}

fn rig_with(settings: &str, payloads: &[Value]) -> Rig {
    let rig = Rig::new();
    rig.configure(settings);
    let lines: String = payloads.iter().map(|it| format!("{it}\n")).collect();
    rig.feed("enqueue", lines).exits(0);
    rig
}

/// Events numbered from 1, each with one of these as its `v`.
fn rig_with_values(settings: &str, values: &[&str]) -> Rig {
    let numbered = values.iter().zip(1..).map(|(v, n)| json!({"n": n, "v": v}));
    rig_with(settings, &numbered.collect::<Vec<_>>())
}

fn target_of(request: &Request) -> String {
    request.target.replace(" HTTP/1.1", "")
}

/// Each request's method and path, and then its body.
fn seen(endpoint: &Endpoint) -> Vec<String> {
    let line = |it: &Request| format!("{} {}", target_of(it), String::from_utf8_lossy(&it.body));
    endpoint.requests().iter().map(line).collect()
}

fn batches(endpoint: &Endpoint) -> Vec<Vec<u64>> {
    endpoint.requests().iter().map(Request::numbers).collect()
}

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort();
    numbers
}

#[test]
fn the_manuals_configurations_send_what_it_says() {
    let endpoint = Endpoint::new(|_| 200);
    let up_to = |page: &str, heading: &str| {
        let text = std::fs::read_to_string(format!("{PROJECT}/docs/{page}")).unwrap();
        text.split_once(heading).unwrap().0.to_owned()
    };
    let page = up_to("http.md", "## Answers") + &up_to("sending.md", "## Keeping order");
    let page = page.replace(
        "https://example.com",
        &format!("http://{}", endpoint.address),
    );
    let rig = Rig::new();
    rig.write("s/archive/README", "");
    rig.write("s/token", "made-up-secret");
    for block in page.split("```toml\n").skip(1) {
        let config = block.split("```").next().unwrap();
        let (_, rest) = config.split_once("[queues.").unwrap();
        let (queue, _) = rest.split_once(']').unwrap();
        rig.write("s/spool.toml", config);
        rig.chmod("s/spool.toml", 0o644);
        let order = r#"{"order":"A/7","total":19.90,"country":"NL"}"#;
        rig.feed(&format!("enqueue -q {queue}"), order).exits(0);
        rig.run(&format!("forward -q {queue}")).exits(0);
    }
    let seen = seen(&endpoint);
    assert!(seen[0].starts_with(r#"PUT /orders/A%2F7 {"total":19.90,"placed":"20"#));
    assert_eq!(
        seen[1..],
        [
            r#"POST /sales?country=NL {"count":1,"data":[{"order":"A/7","total":19.90,"country":"NL"}]}"#,
            "POST /write sales,country=NL total=19.90\n",
            "POST /submit order=A%2F7&total=19.90",
        ]
    );
    let requests = endpoint.requests();
    assert_eq!(requests[0].headers["x-source"], "unknown");
    assert_eq!(
        requests[2].headers["content-type"],
        "text/plain; charset=utf-8"
    );
    assert_eq!(rig.file_count("s/archive/NL"), 1);
}

#[test]
fn every_method_carries_the_body() {
    let endpoint = Endpoint::new(|_| 200);
    let rig = Rig::holding(3, &endpoint.to());
    for method in ["put", "PATCH", "DELETE"] {
        rig.run(&format!("forward --limit 1 --method {method}"))
            .exits(0);
    }
    let expected = [
        r#"PUT /in {"n":1}"#,
        r#"PATCH /in {"n":2}"#,
        r#"DELETE /in {"n":3}"#,
    ];
    assert_eq!(seen(&endpoint), expected);
}

#[test]
fn a_value_in_a_url_stays_in_its_place() {
    let endpoint = Endpoint::new(|_| 200);
    let long = "x".repeat(70_000);
    let values = [
        "a/b?c#d&é %2e",
        "..",
        ".",
        "",
        "a/../b",
        "..\\b",
        &long,
        "a..b",
    ];
    let rig = rig_with_values(
        &to(&endpoint, "/o/{{.payload.v}}?v={{ .payload.v }}"),
        &values,
    );
    rig.run("forward").exits(65);
    let encoded = "a%2Fb%3Fc%23d%26%C3%A9%20%252e";
    let targets: Vec<_> = endpoint.requests().iter().map(target_of).collect();
    assert_eq!(
        targets,
        [
            &format!("POST /o/{encoded}?v={encoded}"),
            "POST /o/a..b?v=a..b"
        ]
    );
    assert_eq!(
        rig.numbers("dlq inspect --code event:to"),
        [2, 3, 4, 5, 6, 7]
    );

    // Two harmless values can add up to `..`. In a query, that climbs nothing.
    for (path, code) in [
        ("/{{ .payload.v }}{{ .payload.v }}/x", 65),
        ("/x.{{ .payload.v }}?{{ .payload.v }}", 0),
    ] {
        rig_with_values(&to(&endpoint, path), &["."])
            .run("forward")
            .exits(code);
    }
}

#[test]
fn a_value_in_a_header_stays_one_line() {
    let endpoint = Endpoint::new(|_| 200);
    let headers = r#"header = ['X-V: <{{ .payload.v }}> {{literal}} ${RAW}', 'X-Flag: {{ .payload.missing }}',
        'Idempotency-Key: {{ .payload | {n: {n}} | "}}\(.n.n)" }}']"#;
    let rig = rig_with_values(&(endpoint.to() + headers), &["é", "a\r\nX-Evil: 1", "\0"]);
    rig.sh("RAW='{{ .id }}' spool forward -H 'X-Flag: fixed'")
        .exits(65);
    let headers = &endpoint.requests()[0].headers;
    assert_eq!(headers["x-v"], "<é> {{literal}} {{ .id }}");
    assert_eq!(headers["idempotency-key"], "}}1");
    assert_eq!(headers["x-flag"], "fixed");
    assert_eq!(rig.numbers("dlq inspect --code event:header"), [2, 3]);
}

#[test]
fn a_value_in_a_files_name_stays_in_its_folder() {
    let long = "x".repeat(300);
    let values = ["a", "../up", "..", "", "b", "new\nline", &long, "a"];
    let rig = rig_with_values(
        "to = 'file:../out/{{ .payload.v }}/log'\ntransform = '.payload.n'",
        &values,
    );
    rig.run("forward").exits(75);
    assert!(!rig.path("out").exists());
    rig.sh("mkdir out; spool forward").exits(65);
    assert_eq!(
        [rig.read("out/a/log"), rig.read("out/b/log")],
        ["1\n8\n", "5\n"]
    );
    assert_eq!(rig.file_count("out"), 2);
    assert_eq!(
        sorted(rig.numbers("dlq inspect --code event:to")),
        [2, 3, 4, 6, 7]
    );
}

#[test]
fn a_name_that_is_taken_by_a_folder_holds_up_no_other_file() {
    let mut values = vec!["taken"];
    values.resize(60, "free");
    let rig = rig_with_values("to = 'file:../out/{{ .payload.v }}'\nbatch = 2", &values);
    rig.sh("mkdir -p out/taken; spool forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [1]);
    assert_eq!(rig.read("out/free").lines().count(), 59);
}

#[test]
fn events_that_agree_share_a_request_unless_that_breaks_their_order() {
    let values = ["a", "a", "b", "a", "a", "b"];
    for (ordering, expected) in [
        ("", vec![vec![1, 2, 4, 5], vec![3, 6]]),
        (
            "order_key = '.payload.n % 2'",
            vec![vec![1, 2, 4], vec![3, 6], vec![5]],
        ),
        (
            "ordering = 'sequential'",
            vec![vec![1, 2], vec![3], vec![4, 5], vec![6]],
        ),
    ] {
        let endpoint = Endpoint::new(|_| 200);
        let settings = format!("body = 'ndjson'\n{ordering}\nheader = 'X-V: {{{{ .payload.v }}}}'");
        let rig = rig_with_values(&(endpoint.to() + &settings), &values);
        rig.run("forward").exits(0);
        assert_eq!(batches(&endpoint), expected);
        for request in endpoint.requests() {
            assert!(
                request
                    .values()
                    .iter()
                    .all(|it| it["v"] == request.headers["x-v"])
            );
        }
    }
}

#[test]
fn only_the_bad_event_of_a_scattered_request_dies() {
    let rule = "rules = [{ codes = ['http:200'], message = 'no', then = 'reject' }]";
    for status in [400, 500, 200] {
        let endpoint = Endpoint::new(move |request| match request.has_any(&[41]) {
            true => Reply::With(status, String::new(), "no".into()),
            false => Reply::from(200),
        });
        let rig = Rig::holding(
            90,
            &(to(&endpoint, BY_REMAINDER) + "body = 'array'\n" + rule),
        );
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect"), [41], "{status}");
        let mut taken = Vec::new();
        for request in endpoint.requests().iter().filter(|it| !it.has_any(&[41])) {
            for n in request.numbers() {
                assert_eq!(target_of(request), format!("POST /{}", n % 3));
                taken.push(n);
            }
        }
        taken.push(41);
        assert_eq!(sorted(taken), upto(90), "{status}");
    }
}

#[test]
fn nothing_overtakes_an_event_that_lacks_a_value_in_a_sequential_queue() {
    let endpoint = Endpoint::new(|_| 200);
    let settings = to(&endpoint, "/{{ .payload.v }}") + "body = 'ndjson'\nordering = 'sequential'";
    let rig = rig_with_values(&settings, &["a", "..", "a"]);
    rig.run("forward").exits(69);
    assert_eq!((endpoint.taken(), rig.lanes()), (vec![1], [1, 0, 1, 0]));
}

#[test]
fn an_outage_ends_a_batchs_requests_and_repeats_none() {
    let endpoint = Endpoint::new(|request| if request.has_any(&[2]) { 503 } else { 200 });
    let rig = Rig::holding(9, &(to(&endpoint, BY_REMAINDER) + "body = 'ndjson'"));
    rig.run("forward").exits(75);
    assert_eq!(batches(&endpoint), [[1, 4, 7], [2, 5, 8]]);
    endpoint.answer(|_| 200);
    rig.run("forward").exits(0);
    assert_eq!(sorted(endpoint.taken()), upto(9));
}

#[test]
fn a_resend_after_doubt_has_the_same_body_and_key() {
    let shape = "body = 'array'\nwrap = '.'\ntransform = '.payload | select(.n != 8)'\n";
    for (ordering, count, last_exit) in [("continuous", 1000, 65), ("sequential", 7, 0)] {
        let endpoint = Endpoint::new(|request| match request.has_any(&[5]) {
            true => Reply::Close,
            false => Reply::from(200),
        });
        let settings = to(&endpoint, BY_REMAINDER) + shape + &format!("ordering = '{ordering}'");
        let rig = Rig::holding(count, &settings);
        assert!(rig.run("forward").err.contains("no answer"));
        let shown = rig.run("forward --dry-run").exits(0).row();
        endpoint.answer(|_| 503);
        rig.run("forward").exits(75);
        endpoint.answer(|_| 200);
        rig.run("forward").exits(last_exit);

        let mut tries = endpoint.requests();
        tries.retain(|request| request.has_any(&[5]));
        let distinct: BTreeSet<_> = tries
            .iter()
            .map(|it| (&it.headers["idempotency-key"], &it.body))
            .collect();
        assert_eq!((tries.len(), distinct.len()), (3, 1));
        assert_eq!(shown["body"].as_str().unwrap().as_bytes(), tries[0].body);
        let mut expected = upto(count);
        expected.retain(|n| *n != 8);
        assert_eq!(sorted(endpoint.taken()), expected);
    }
}

#[test]
fn only_the_request_in_doubt_is_held() {
    let endpoint = Endpoint::new(|request| if request.has_any(&[2]) { 504 } else { 200 });
    let rig = Rig::holding(
        9,
        &(to(&endpoint, BY_REMAINDER) + "body = 'ndjson'\nin_doubt = 'hold'"),
    );
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [2, 5, 8]);
}

#[test]
fn a_transform_that_fails_or_runs_away_costs_only_that_event() {
    let program = r#".payload | if .n == 2 then error("two") elif .n == 3 then empty elif .n == 4 then
        (def f: 1 + f; f) elif .n == 5 then "x" * 1e9 elif .n == 6 then halt elif .n == 7 then "text" else [.n] end"#;
    for output in ["file:../out", "exec:cat >> out"] {
        let rig = Rig::holding(8, &format!("to = '{output}'\ntransform = '''{program}'''"));
        rig.run("forward")
            .exits(65)
            .says("transform: it recursed too deep");
        assert_eq!(rig.read("out"), "[1]\ntext\n[8]\n");
        assert_eq!(
            rig.numbers("dlq inspect --code event:transform"),
            [2, 3, 4, 5, 6]
        );
    }
}

#[test]
fn the_event_on_which_wrap_fails_is_found() {
    let endpoint = Endpoint::new(|_| 200);
    let wrap = "body = 'array'\nwrap = 'map(if .n == 3 then error else . end)'";
    let rig = Rig::holding(6, &(endpoint.to() + wrap));
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --code event:wrap"), [3]);
    assert_eq!(endpoint.taken(), [1, 2, 4, 5, 6]);
}

/// Sending only the first value, and counting the events as delivered, would lose the others.
#[test]
fn no_value_of_a_transform_or_wrap_is_left_out() {
    let endpoint = Endpoint::new(|_| 200);
    let items = [json!([{"n": 1}, {"n": 2}]), json!([{"n": 3}])];
    let rig = rig_with(&(endpoint.to() + "transform = '.payload[]'"), &items);
    rig.run("forward")
        .exits(65)
        .says("transform: it gave several values");
    assert_eq!((endpoint.taken(), rig.lanes()), (vec![3], [0, 0, 1, 0]));

    let endpoint = Endpoint::new(|_| 200);
    let rig = Rig::holding(4, &(endpoint.to() + "body = 'array'\nwrap = '.[]'"));
    rig.run("forward").exits(0);
    assert_eq!(endpoint.taken(), upto(4));
}

#[test]
fn any_setting_that_forgets_the_payload_is_refused() {
    for setting in [
        "to = 'file:{{ .n }}.jsonl'",
        "to = 'http://localhost/{{ .n }}'",
        "to = 'http://localhost/'\nheader = ['X-N: {{ .n }}']",
        "to = 'opensearch+http://localhost/i'\ndocument_id = '.n'",
        "to = '-'\norder_key = '.n'",
        "[queues.a]\n[queues.default]\ncopy_to = [{ queue = 'a', where = '.n > 1' }]",
    ] {
        let rig = Rig::holding(1, setting);
        for command in ["check", "forward"] {
            rig.run(command).exits(2).says("is written .payload.n");
        }
        assert_eq!(rig.run("dump --count").out, "1\n");
    }
    let keyed = Rig::new().run("enqueue -d 1 --dedup-key '[.id, .n]'");
    keyed.exits(2).says("is written .payload.n");
}

#[test]
fn a_setting_that_cannot_work_is_refused_at_its_line() {
    let endpoint = Endpoint::new(|_| 200);
    let http = endpoint.to();
    let rig = Rig::holding(1, "");
    let refused = |settings: &str, words: &str| {
        rig.configure(settings);
        rig.run("forward").exits(2).says(words);
    };
    for (setting, words) in [
        ("transform = '{a: '", "line 3: transform: expected"),
        ("transform = 'nosuch'", "there is no filter nosuch"),
        (
            "transform = '{a: .id, b: .total}'",
            "is written .payload.total",
        ),
        ("transform = '$ENV.HOME'", "may not read the environment"),
        ("transform = '{at: now}'", "may not use now"),
        ("wrap = '{data: .}'", "line 3: wrap: it needs body"),
        (
            "header = 'X: {{ .id'",
            "line 3: header: a {{ has no closing }}",
        ),
        ("header = '{{ .id }}: x'", "write a header as"),
        ("header = 'Host: {{ .id }}'", "may not choose the host"),
        ("method = 'GET'", "line 3"),
        ("splunk_time = '.id'", "no effect on a http output"),
    ] {
        refused(&(http.clone() + setting), words);
    }
    for url in [
        "127.0.0.{{ .payload.n }}:1/",
        "127.0.0.1:{{ .payload.n }}/",
        "{{ .payload.n }}@127.0.0.1:1/",
        "127.0.0.1:1{{ .payload.n }}",
    ] {
        refused(&format!("to = 'http://{url}'"), "not in the host");
    }
    refused("to = 'file:{{ .id }}'", "could name any file");
    refused(
        "to = 'file:out'\nmethod = 'PUT'",
        "no effect on a file output",
    );
    #[cfg(feature = "sqlite")]
    refused("to = 'sqlite:{{ .id }}.db'", "cannot have a template");
    assert!(endpoint.requests().is_empty());

    rig.configure(&(http + "method = 'PUT'"));
    let ran = rig.run("forward --to \"exec:echo '{{ .Id }}'\"").exits(0);
    assert_eq!(ran.out, "{{ .Id }}\n");
}

#[test]
fn an_html_page_is_quoted_as_its_words() {
    let page = "<!DOCTYPE html>\n<html><head><title>Bad order</title><style>p { color: red }</style></head>\n\
        <body><!-- 1 > 0 --><h1>Bad order</h1>\n<p class=why>total &lt; 0 &#x26; it&#39;s late</p><script>x<y</script>";
    let endpoint = Endpoint::new(move |request| {
        let body = if request.has_any(&[1]) {
            page
        } else {
            "<error>kept</error>"
        };
        Reply::With(422, String::new(), body.into())
    });
    let rule = "rules = [{ message = 'class=why', then = 'soft' }]";
    let rig = Rig::holding(2, &(endpoint.to() + rule));
    rig.run("forward").exits(65);
    let letters = rig.letters();
    let said = |n: usize| {
        letters[n]["error"]["message"]
            .as_str()
            .unwrap()
            .split_once(": ")
            .unwrap()
            .1
    };
    assert_eq!(
        [said(0), said(1)],
        ["Bad order total < 0 & it's late", "<error>kept</error>"]
    );
    assert_eq!(letters[0]["error"]["reason"], "soft");
}
