//! Sending events to HTTP endpoints, and to other queues.

use std::time::Duration;

use crate::FILL;
use crate::race::{race, show, show_memory};
use crate::support::Rig;
use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::servers::start_nginx;

pub fn drain(rig: &Rig) {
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
        "The same, with a field of the event in the URL",
        templated,
        "a fixed URL",
        fixed,
    );
}

/// The default: a request and a commit for each event.
pub fn each(rig: &Rig) {
    let (_held, port) = closed_port();
    let _nginx = start_nginx(rig, port, "", "");
    let url = format!("http://127.0.0.1:{port}/unlogged");
    rig.sh("dd if=/dev/zero of=synced bs=1M count=6 conv=fsync")
        .exits(0);
    let requests_and_syncs = format!(
        "curl -fsS -H Expect: --data-binary @one '{url}?[1-10000]'
         dd if=/dev/zero of=synced bs=512 count=10000 oflag=dsync conv=notrunc"
    );
    let fill = "rm -rf s; head -n 10000 events | spool enqueue";
    let forward = format!("spool forward --to {url}");
    let [ours, theirs] = race(rig, [(fill, &forward), ("", &requests_and_syncs)]);
    let peer = "curl, and as many syncs";
    show("Send 10,000, one event a request", ours, peer, theirs);
}

pub fn concurrency(rig: &Rig) {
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

/// Many queues at once, which share one budget of memory.
pub fn memory(rig: &Rig) {
    let source = |n| {
        let targets = ["a", "b", "c"].map(|target| format!("q{n}{target}"));
        let tables: String = targets
            .iter()
            .map(|it| format!("[queues.{it}]\n"))
            .collect();
        format!("[queues.q{n}]\ncopy_to = {targets:?}\n{tables}")
    };
    rig.write("fans.toml", (1..=20).map(source).collect::<String>());
    rig.sh("rm -rf s; for n in $(seq 20); do head -n 50000 events | spool enqueue -q q$n; done")
        .exits(0);
    let work = "20 sources with three targets each";
    show_memory(rig, work, "forward --config fans.toml");

    rig.write("large", "x".repeat(15_000_000));
    rig.sh("rm -rf s; for n in $(seq 20); do spool enqueue -q q$n --format raw large large; done")
        .exits(0);
    let work = "20 queues of 15 MB events";
    show_memory(rig, work, "forward --all-queues --to file:/dev/null");

    let keyed = "--order-key .payload.order --max-tries 2 --retry-delay 1h";
    rig.write(
        "refusing.toml",
        "[queues.default.columns]\nn = '.payload.state'",
    );
    let refusing = "--config refusing.toml --to sqlite:refusing.db --db-table t";
    for count in [100_000, 1_000_000] {
        rig.sh(&format!(
            "rm -rf s refusing.db; sqlite3 refusing.db 'CREATE TABLE t (n INTEGER)'
             head -n {count} events | spool enqueue
             spool forward {refusing} {keyed} 2> /dev/null || test $? = 75; spool enqueue one"
        ))
        .exits(0);
        let work = format!("A run past {count} keys that wait for a retry");
        show_memory(
            rig,
            &work,
            &format!("forward {refusing} {keyed} || test $? = 75"),
        );
    }
}

pub fn routing(rig: &Rig) {
    let queues = "[queues.default]\ncopy_to = ['a', 'b', 'c']\n[queues.a]\n[queues.b]\n[queues.c]";
    rig.write("routes.toml", queues);
    let entrants = [
        (FILL, "spool forward --config routes.toml"),
        ("rm -rf s", "spool enqueue events"),
    ];
    let [copy, enqueue] = race(rig, entrants);
    show("Copy a million to three queues", copy, "enqueue", enqueue);

    let endpoint = Endpoint::new(|_| {
        std::thread::sleep(Duration::from_millis(10));
        200
    });
    let fill = "rm -rf s; head -n 10000 events | spool enqueue";
    let unordered = format!(
        "spool forward --to http://{} --concurrency 32",
        endpoint.address
    );
    let keyed = format!("{unordered} --order-key '.payload.customer.id % 1000'");
    let [keyed, unordered] = race(rig, [(fill, &keyed), (fill, &unordered)]);
    let work = "10,000 requests of 10 ms, 32 at once, with 1,000 keys";
    show(work, keyed, "unordered", unordered);
}
