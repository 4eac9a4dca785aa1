//! `forward --dry-run` and `forward -v`.

use serde_json::json;

use crate::support::Rig;
use crate::support::endpoint::{Endpoint, Reply};

#[test]
fn a_dry_run_shows_the_request_that_a_run_then_sends() {
    let endpoint = Endpoint::new(|_| 200);
    let address = endpoint.address;
    let settings = format!(
        "to = 'http://me:hush-word@{address}/{{{{ .payload.n % 2 }}}}?key=hush-key'\nbody = 'lines'\n\
         header = ['X-Key: abc', 'X-N: {{{{ .payload.n % 2 }}}}']\ntransform = '.payload.n | select(. > 1)'"
    );
    let rig = Rig::holding(5, &settings);
    let before = rig.files("s");
    let first = rig.run("forward --dry-run").exits(0).rows();
    let all = rig.run("forward --dry-run --limit 9").exits(0);
    let words = rig.run("forward --dry-run --table").exits(0).out;
    assert!(rig.files("s") == before && endpoint.requests().is_empty());
    assert!(!all.out.contains("hush") && !words.contains("hush"));
    assert!(
        words.contains("would fail with event:transform") && words.ends_with("\n\n2\n4\n\n"),
        "{words}"
    );
    assert_eq!((first.len(), all.rows().len()), (2, 3));
    assert_eq!(first[0]["code"], "event:transform");

    rig.run("forward").exits(65);
    let sent = &endpoint.requests()[0];
    assert_eq!(first[1]["body"].as_str().unwrap().as_bytes(), sent.body);
    let head = json!([
        format!("POST http://{address}/0?key=[hidden]"),
        "content-type: text/plain; charset=utf-8",
        format!("idempotency-key: {}", sent.headers["idempotency-key"]),
        "x-n: 0",
        "authorization: [hidden]",
        "x-key: [hidden]",
    ]);
    assert_eq!(first[1]["head"], head);
    rig.run("forward --dry-run")
        .exits(0)
        .says("no event is due");
}

#[test]
fn a_query_is_hidden_however_it_is_spelled() {
    let rig = Rig::holding(
        1,
        "to = 'http://127.0.0.1:1/?sig=hush%2Bone/two%3d&hush-alone&q=hush%20+it'",
    );
    let shown = rig.run("forward --dry-run").exits(0).row();
    assert_eq!(
        shown["head"][0],
        "POST http://127.0.0.1:1/?sig=[hidden]&[hidden]&q=[hidden]"
    );
}

#[test]
fn a_dry_run_touches_no_file_command_or_database() {
    let rig = Rig::holding(2, "to = 'file:../made'");
    let before = rig.files("");
    let mut outputs = vec![
        "file:made",
        "file:made/{{.payload.n}}",
        "'exec:touch made'",
        "-",
    ];
    if cfg!(feature = "sqlite") {
        outputs.push("sqlite:made --create-table");
    }
    for output in outputs {
        let line = format!("forward --dry-run --transform '.payload.n + 4710' --to {output}");
        let shown = rig.run(&line).exits(0).row();
        assert!(shown["body"].as_str().unwrap().contains("4711"), "{shown}");
    }
    assert!(rig.files("") == before && !rig.path("made").exists());
}

#[test]
fn a_dry_run_leaves_damage_where_it_is() {
    let rig = Rig::holding(3, "to = 'file:out'");
    for (path, mut bytes) in rig.files("s/queues") {
        if let Some(at) = memchr::memmem::find(&bytes, b"{\"n\":2}") {
            bytes[at] = b'x';
            std::fs::write(path, bytes).unwrap();
        }
    }
    let before = rig.files("s");
    let shown = rig.run("forward --dry-run").exits(65).row();
    assert_eq!(shown["body"], "{\"n\":1}\n{\"n\":3}\n");
    assert!(rig.files("s") == before);
}

#[test]
fn a_dry_run_keeps_control_characters_from_a_terminal() {
    let rig = Rig::new();
    rig.feed("enqueue --format raw", "a\x1b[2Jb").exits(0);
    let words = rig
        .run("forward --dry-run --table --to exec:cat")
        .exits(0)
        .out;
    assert!(words.contains("a\\u{1b}[2Jb"), "{words}");
}

#[test]
fn verbose_gives_a_line_for_each_request() {
    let endpoint = Endpoint::new(|request| match request.has_any(&[2]) {
        true => Reply::With(503, String::new(), request.target.clone()),
        false => Reply::from(200),
    });
    let address = endpoint.address;
    let to =
        format!("to = 'http://{address}/{{{{ .payload.n % 2 }}}}?key=hush-key'\nbody = 'array'");
    let said = Rig::holding(5, &to).run("forward -v").exits(75).err;
    let lines: Vec<&str> = said.lines().collect();
    assert!(lines[0].starts_with(&format!("default: 3 events to http://{address}/1 in ")));
    assert!(lines[0].ends_with(" ms: delivered"), "{said}");
    assert!(
        lines[1].contains(" ms: unavailable, http:503 (HTTP 503"),
        "{said}"
    );
    assert!(!said.contains("hush"), "{said}");
}
