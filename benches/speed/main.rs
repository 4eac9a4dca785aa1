//! `cargo bench --profile dev [-- GROUP…]`: the release binary beside its peers, under `$TMPDIR`, as a Markdown table.
//!
//! The profile is only this harness's. It builds the release binary itself, so that it times just what gets installed.
//! `SPOOL_BIN` names another binary to time instead.

mod race;
mod scaling;
#[allow(dead_code)]
#[path = "../../tests/cli/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../../src/source/logstash/writer.rs"]
mod writer;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use race::{race, show, show_memory};
use support::Rig;
use support::endpoint::{Endpoint, closed_port};
use support::mariadb::MariaDb;
use support::opensearch::OpenSearch;
use support::postgres::Cluster;
use support::servers::{start_listening, start_nginx};

const EVENTS: usize = 1_000_000;
const SQLITE_IMPORT: &str = r#"sqlite3 db 'PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE q(body)' '.mode ascii' '.separator "\037" "\n"' '.import events q'"#;
const FILL: &str = "rm -rf s; spool enqueue events";

/// Orders of about 300 bytes, one in twenty of them failed.
fn events() -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    for n in 0..EVENTS {
        let state = if rng.u8(..20) == 0 { "failed" } else { "paid" };
        let note: String = (0..rng.usize(10..26))
            .map(|_| ["left ", "at ", "the ", "side ", "door ", "please "][rng.usize(..6)])
            .collect();
        let trace = rng.u128(..);
        let customer = rng.u32(..100_000);
        let cents = rng.u32(..100_000);
        let sku = rng.u16(..);
        let _ = writeln!(
            text,
            r#"{{"order":{n},"at":"2026-01-01T00:00:00.000Z","state":"{state}","trace":"{trace:032x}","customer":{{"id":{customer},"country":"NL"}},"lines":[{{"sku":"A-{sku}","count":2,"cents":{cents}}}],"gift":false,"note":"{note}"}}"#
        );
    }
    text
}

fn bulk(rig: &Rig) {
    let entrants = [
        ("rm -rf s", "spool enqueue events"),
        ("rm -f copy", "dd if=events of=copy bs=1M conv=fdatasync"),
        ("rm -f db*", SQLITE_IMPORT),
    ];
    let [ours, dd, sqlite] = race(rig, entrants);
    show("Enqueue a million", ours, "dd conv=fdatasync", dd);
    show("Enqueue a million", ours, "sqlite3 .import", sqlite);
    show_memory(rig, "Enqueue a million", "enqueue events");
}

fn tail(rig: &Rig) {
    let entrants = [
        ("rm -rf s", "spool tail events"),
        ("rm -rf s", "spool enqueue events"),
    ];
    let [ours, enqueue] = race(rig, entrants);
    show("Tail a million", ours, "enqueue", enqueue);
    rig.sh("rm -rf s logs; mkdir logs; split -l 1000 -a 3 -d events logs/app.log.; gzip -1 logs/*")
        .exits(0);
    show_memory(rig, "Tail 1,000 archives", "tail 'logs/app.log*'");
    let [idle, list] = ["spool tail 'logs/app.log*'", "ls -l logs > /dev/null"]
        .map(|command| repeated(command, 100));
    let [idle, list] = race(rig, [("", &idle), ("", &list)]);
    show(
        "100 `tail`s with nothing new, among 1,000 archives",
        idle,
        "ls -l",
        list,
    );
}

fn repeated(command: &str, times: usize) -> String {
    format!("for n in $(seq {times}); do {command}; done")
}

fn single(rig: &Rig) {
    rig.sh(&format!(
        "{FILL}; rm -rf empty db*; spool enqueue --dir empty one; sqlite3 db 'CREATE TABLE q(body)'"
    ))
    .exits(0);
    let insert = r#"sqlite3 db '.timeout 60000' "PRAGMA synchronous=FULL; INSERT INTO q VALUES (readfile('one'))""#;
    let append = "dd if=one of=appended oflag=append conv=notrunc,fdatasync status=none";
    let loops = [
        "spool enqueue one",
        "spool enqueue --dir empty one",
        append,
        insert,
    ]
    .map(|command| repeated(command, 400));
    let [ours, empty, dd, sqlite] = race(rig, loops.each_ref().map(|script| ("", script.as_str())));
    show(
        "400 processes, one event each",
        ours,
        "dd conv=fdatasync",
        dd,
    );
    show(
        "400 processes, one event each",
        ours,
        "sqlite3 INSERT",
        sqlite,
    );
    show(
        "The same, with a million waiting",
        ours,
        "an empty spool",
        empty,
    );
    let eight = ["spool enqueue one", insert]
        .map(|command| repeated(&format!("({}) & :", repeated(command, 50)), 8) + "; wait");
    let [ours, sqlite] = race(rig, eight.each_ref().map(|script| ("", script.as_str())));
    show("The same, eight at a time", ours, "sqlite3 INSERT", sqlite);
}

fn dedup(rig: &Rig) {
    let keyed = "enqueue --dedup-key .payload.order";
    let bulk = format!("spool {keyed} events");
    let refill = format!("rm -rf s; {bulk}");
    let entrants = [
        ("rm -rf s", "spool enqueue events"),
        ("rm -rf s", bulk.as_str()),
        (refill.as_str(), bulk.as_str()),
    ];
    let [plain, new, again] = race(rig, entrants);
    show("Enqueue a million with a dedup key", new, "without", plain);
    show("The same million again", again, "without", plain);
    rig.sh("rm -rf s").exits(0);
    let work = "Enqueue a million with a dedup key";
    show_memory(rig, work, &format!("{keyed} events"));

    rig.sh("rm -rf s empty; seq 10000000 | spool enqueue --dedup-key .payload; spool forward --to file:/dev/null")
        .exits(0);
    // The shell's process id makes the keys of each round new.
    let [full, empty] = ["s", "empty"].map(|dir| {
        let one = format!("spool enqueue --dir {dir} --dedup-key .payload -d \"[$$,$n]\"");
        repeated(&one, 400)
    });
    let [full, empty] = race(rig, [("", &full), ("rm -rf empty", &empty)]);
    let work = "400 single `enqueue`, with ten million keys remembered";
    show(work, full, "with none", empty);
}

fn drain(rig: &Rig) {
    let (_held, port) = closed_port();
    let (_nginx, url) = (
        start_nginx(rig, port, "", ""),
        format!("http://127.0.0.1:{port}/unlogged"),
    );
    rig.sh("rm -rf parts; mkdir parts; split -l 1000 -a 3 -d events parts/")
        .exits(0);
    let forward = format!("forward --to {url} --body ndjson");
    let curl = format!("curl -fsS -H Expect: -X POST -T 'parts/[000-999]' {url}");
    let [ours, curl] = race(
        rig,
        [
            (FILL, &format!("spool {forward}")),
            ("cat parts/* > /dev/null", &curl),
        ],
    );
    show(
        "Drain a million to nginx, 1000 a request",
        ours,
        "curl",
        curl,
    );
    rig.sh(FILL).exits(0);
    show_memory(rig, "Drain a million", &forward);
    // Every event gives the same value, so both drains make the same requests.
    let [templated, fixed] = ["{{ .payload.customer.country }}", "NL"]
        .map(|country| format!("spool forward --to '{url}/{country}' --body ndjson"));
    let [templated, fixed] = race(rig, [(FILL, &templated), (FILL, &fixed)]);
    show(
        "The same, with a plain path in the URL",
        templated,
        "a fixed URL",
        fixed,
    );
}

fn concurrency(rig: &Rig) {
    let endpoint = Endpoint::new(|_| {
        std::thread::sleep(Duration::from_millis(50));
        200
    });
    let fill = "rm -rf s; head -n 320 events | spool enqueue";
    let [many, one] = [32, 1].map(|requests| {
        format!(
            "spool forward --to http://{} --concurrency {requests}",
            endpoint.address
        )
    });
    let [many, one] = race(rig, [(fill, &many), (fill, &one)]);
    show(
        "320 requests of 50 ms, 32 at once",
        many,
        "one at a time",
        one,
    );
}

fn letters(rig: &Rig) {
    rig.sh(&format!(
        "{FILL}; spool hold --all; rm -f db*; {SQLITE_IMPORT}"
    ))
    .exits(0);
    let scripts = [
        "spool dlq inspect --payload > /dev/null",
        "sqlite3 db 'SELECT body FROM q' > /dev/null",
        "spool dlq inspect --payload --contains failed > contains",
        "grep -F failed events > grep",
        "spool dlq inspect --payload --where '.payload.state == \"failed\"' > where",
        "jq -c 'select(.state == \"failed\")' events > jq",
        "spool dlq inspect --payload --where '.payload.order % 20 == 0' > /dev/null",
    ];
    let [list, sqlite, contains, grep, filter, jq, unique] =
        race(rig, scripts.map(|script| ("", script)));
    rig.sh("cmp contains grep; cmp where jq").exits(0);
    show(
        "List a million dead letters' payloads",
        list,
        "sqlite3 SELECT",
        sqlite,
    );
    show("`--contains`", contains, "grep -F", grep);
    show("`--where`, on a field with few values", filter, "jq", jq);
    show("`--where`, on a field that never repeats", unique, "jq", jq);
    show_memory(rig, "List a million dead letters", "dlq inspect");
    show_memory(
        rig,
        "Purge 50,000 scattered letters",
        "dlq purge --contains failed",
    );
}

/// A million letters with three causes, of which no two have the same message.
fn causes(rig: &Rig) {
    let mut records = String::new();
    for (n, payload) in rig.read("events").lines().enumerate() {
        let why = match n % 3 {
            0 => format!("customer C-{n} not found"),
            1 => format!("currency 'X{n}' is not supported"),
            _ => format!("total -{n}.50 is negative"),
        };
        let id = format!("019b7c6e-5f19-7cc3-8a41-{n:012}");
        let answer = serde_json::json!({"error": why, "request_id": id});
        let error = serde_json::json!({
            "reason": "rejected",
            "code": "http:400",
            "message": format!("HTTP 400 Bad Request: {answer}"),
            "at": "2026-01-01T00:00:00Z",
        });
        let _ = writeln!(
            records,
            r#"{{"id":"{id}","error":{error},"payload":{payload}}}"#
        );
    }
    rig.write("records", records);
    rig.sh("rm -rf s").exits(0);
    show_memory(rig, "Import a million letters", "dlq import records");
    let scripts = [
        "spool dlq summary --by cause > /dev/null",
        "spool dlq inspect > /dev/null",
    ];
    let [summary, list] = race(rig, scripts.map(|script| ("", script)));
    show("Group them by cause", summary, "listing them", list);
    show_memory(rig, "Group them by cause", "dlq summary --by cause");
    show_memory(rig, "Group them by id", "dlq summary --by .id");
}

fn scale(rig: &Rig) {
    let ten = "events ".repeat(10);
    let big = format!("spool enqueue --dir big {ten}");
    let small = repeated("spool enqueue --dir small/$n events", 10);
    let [big_fill, small_fill] = race(rig, [("rm -rf big", &big), ("rm -rf small", &small)]);
    show(
        "Enqueue ten million",
        big_fill,
        "a million, ten times",
        small_fill,
    );
    for (what, command) in [
        ("400 `status`, on ten million", "status"),
        ("400 single `enqueue`, on ten million", "enqueue one"),
    ] {
        let [big, small] =
            ["big", "small/1"].map(|dir| repeated(&format!("spool --dir {dir} {command}"), 400));
        let [big, small] = race(rig, [("", &big), ("", &small)]);
        show(what, big, "on a million", small);
    }
    let drain = "forward --to file:/dev/null --dir";
    let big_refill = format!("rm -rf big; {big}");
    let small_refill = format!("rm -rf small; {small}");
    let drains = [
        format!("spool {drain} big"),
        repeated(&format!("spool {drain} small/$n"), 10),
    ];
    let [big, small] = race(
        rig,
        [(&big_refill, &drains[0]), (&small_refill, &drains[1])],
    );
    show("Drain ten million", big, "a million, ten times", small);
    show_memory(
        rig,
        "Enqueue ten million",
        &format!("enqueue --dir big {ten}"),
    );
    show_memory(rig, "Drain ten million", &format!("{drain} big"));
    // The first file of dead letters is full, and the letter lies near its end.
    rig.sh("rm -rf s; spool enqueue events events events; spool hold --all")
        .exits(0);
    let pick = "spool dlq inspect --ids --limit 2400000 | tail -n 1 > id";
    let [purge, find] = race(
        rig,
        [
            (pick, "spool dlq purge - < id"),
            (pick, "spool dlq inspect - < id"),
        ],
    );
    show(
        "Purge one letter from a 1 GiB file",
        purge,
        "finding it",
        find,
    );
}

/// Writes the waiting events to `rows`, as a database's loader reads them.
const TABULATE: &str = r#"spool dump | sed -E 's/^\{"id":"([^"]*)".*"enqueued_at":"([^"]*)Z".*"payload":(.*)\}$/\1\t\2\t\3/' > rows"#;

fn postgres(rig: &Rig) {
    let cluster = Cluster::new();
    let psql = format!("psql -q {} -c", cluster.url());
    let forward = format!("spool forward --to {}", cluster.url());
    rig.sh(&format!(
        "{FILL}; {TABULATE}; {forward} --create-table --limit 1"
    ))
    .exits(0);
    cluster.query("CREATE TABLE wider (LIKE events INCLUDING ALL, customer int)");
    let columns = "id = '/id', enqueued_at = '/enqueued_at', payload = '/payload', customer = '.payload.customer.id'";
    rig.write(
        "wider.toml",
        format!("[defaults]\ndb_table = 'wider'\ncolumns = {{ {columns} }}"),
    );
    let empty = format!("{psql} 'TRUNCATE events, wider' -c CHECKPOINT");
    let refill = format!("{FILL}; {empty}");
    let [ours, wider, copy] = race(
        rig,
        [
            (&refill, &forward),
            (&refill, &format!("{forward} --config wider.toml")),
            (&empty, &format!("{psql} '\\copy events from rows'")),
        ],
    );
    show("Load a million into PostgreSQL", ours, "psql \\copy", copy);
    show(
        "The same, with a plain-path column",
        wider,
        "without it",
        ours,
    );
}

fn mariadb(rig: &Rig) {
    let server = MariaDb::shared();
    let client = format!("{} --local-infile shop -e", server.client());
    let forward = format!("spool forward --to {}?sslmode=disable", server.url());
    rig.sh(&format!(
        "{FILL}; {TABULATE}; {forward} --create-table --limit 1"
    ))
    .exits(0);
    let empty = format!("{client} 'TRUNCATE events'");
    let load = format!(r#"{client} 'LOAD DATA LOCAL INFILE "rows" INTO TABLE events'"#);
    let [ours, load] = race(
        rig,
        [(&format!("{FILL}; {empty}"), &forward), (&empty, &load)],
    );
    show("Load a million into MariaDB", ours, "LOAD DATA", load);
}

/// Both use `create` with the same kind of id, and ask for the same short answer.
fn opensearch(rig: &Rig) {
    let cluster = OpenSearch::start("-Xms2g -Xmx2g");
    let index = format!("{}/orders", cluster.url);
    let fill = "rm -rf s; head -n 200000 events | spool enqueue";
    let pairs = r#"jq -c '{create: {_id: .id}}, .payload'"#;
    rig.sh(&format!(
        "{fill}; rm -rf parts; mkdir parts; spool dump | {pairs} | split -l 2000 -a 3 -d - parts/"
    ))
    .exits(0);
    let empty = format!("curl -sS -X DELETE {index}; curl -fsS -X PUT {index}");
    let curl = format!(
        "curl -fsS -H Expect: -H 'Content-Type: application/x-ndjson' -X POST -T 'parts/[000-199]' \
         '{index}/_bulk?filter_path=errors,items.*.status,items.*.error' > /dev/null"
    );
    let forward = format!("spool forward --to {}", cluster.to("orders"));
    // Java is slow until it has compiled what it runs.
    rig.sh(&format!("{empty}; {curl}")).exits(0);
    assert_eq!(cluster.count("orders"), 200_000);
    let refill = format!("{fill}; {empty}");
    let [ours, curl] = race(rig, [(&refill, &forward), (&empty, &curl)]);
    show(
        "Index 200,000 in OpenSearch, 1000 a request",
        ours,
        "curl",
        curl,
    );
}

fn logstash(rig: &Rig) {
    let field = |n: u64| {
        (
            ["a", "b", "c", "d", "e", "f", "g", "h"][n as usize],
            writer::wrapped("org.jruby.RubyString", &writer::text(&"x".repeat(30))),
        )
    };
    let entry = writer::entry(
        &writer::typed(&(0..8).map(field).collect::<Vec<_>>()),
        &"why ".repeat(90),
    );
    rig.write(
        "main/1.log",
        writer::segment(std::iter::repeat_n(entry, EVENTS)),
    );
    let entrants = [
        ("", "spool logstash inspect main > /dev/null"),
        ("rm -rf s", "spool logstash import main"),
        (
            "rm -f copy",
            "dd if=main/1.log of=copy bs=1M conv=fdatasync",
        ),
    ];
    let [inspect, import, dd] = race(rig, entrants);
    show(
        "List a million Logstash letters (1 GB)",
        inspect,
        "dd conv=fdatasync",
        dd,
    );
    show("Import them", import, "dd conv=fdatasync", dd);
    show_memory(rig, "Import them", "logstash import main -q other");
}

fn serve(rig: &Rig) {
    let (_held, port) = closed_port();
    rig.sh("rm -rf s").exits(0);
    let _server = start_listening(
        rig.command(&format!("serve --listen 127.0.0.1:{port}")),
        port,
    );
    rig.write(
        "post.lua",
        "wrk.method, wrk.body, wrk.headers['Content-Type'] = 'POST', io.open('one'):read('*a'), 'application/json'",
    );
    for connections in [1, 64] {
        let report = rig
            .sh(&format!(
                "wrk -t1 -c{connections} -d5s -s post.lua http://127.0.0.1:{port}/queues/default"
            ))
            .exits(0)
            .out;
        let rate = report
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"))
            .filter(|_| !report.contains("Non-2xx"))
            .expect("wrk reports");
        println!(
            "| `serve`, one event a request, wrk -c{connections} | {}/s | | | |",
            rate.trim().split('.').next().unwrap_or_default()
        );
    }
}

fn release_binary() -> PathBuf {
    let built = Command::new(env!("CARGO"))
        .args(["build", "--release", "--locked"])
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "the release binary did not build"
    );
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release/spool")
}

type Group = (&'static str, fn(&Rig));

const GROUPS: [Group; 14] = [
    ("bulk", bulk),
    ("tail", tail),
    ("single", single),
    ("dedup", dedup),
    ("drain", drain),
    ("letters", letters),
    ("causes", causes),
    ("concurrency", concurrency),
    ("serve", serve),
    ("logstash", logstash),
    ("scale", scale),
    ("opensearch", opensearch),
    ("postgres", postgres),
    ("mariadb", mariadb),
];

fn compare_with_peers(binary: &Path, groups: &[Group]) {
    let rig = Rig::using(binary.to_owned());
    let events = events();
    let first = events.split_inclusive('\n').next().unwrap_or_default();
    rig.write("one", first);
    rig.write("events", events);
    println!("| Work | spool | Beside | Its time | Ratio |\n|---|--:|---|--:|--:|");
    for (_, run) in groups {
        run(&rig);
    }
    println!();
}

fn main() {
    let words = std::env::args().skip(1);
    let chosen: Vec<String> = words.filter(|word| !word.starts_with('-')).collect();
    // The servers need root, so they run only when they are named.
    let needs_root = |name: &str| ["mariadb", "opensearch", "postgres"].contains(&name);
    let is_wanted = |name: &str| {
        chosen.iter().any(|word| word == name) || (chosen.is_empty() && !needs_root(name))
    };
    let original = std::env::var_os("SPOOL_BIN").map_or_else(release_binary, PathBuf::from);
    // The scripts find it on the PATH, so it must be called `spool`.
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let binary = folder.path().join("spool");
    let original = original.canonicalize().expect("the binary exists");
    std::os::unix::fs::symlink(original, &binary).expect("a link can be made");
    let mut groups = GROUPS.to_vec();
    groups.retain(|(name, _)| is_wanted(name));
    if !groups.is_empty() {
        compare_with_peers(&binary, &groups);
    }
    if is_wanted("scaling") {
        scaling::run(&binary);
    }
}
