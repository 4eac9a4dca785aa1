//! The shapes of work. Each prepares a new spool, measures one step, and checks that it did its job.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::follow::{Sink, start_follower};
use super::measure::{self, Cost, Outcome, TIME_LIMIT, expect};
use crate::support::endpoint::{Endpoint, closed_port};
use crate::support::servers::start_listening;
use crate::support::{Rig, Running, events};

const CUT_LINE: &str = "{\"id\":7,\"data\":\n";
/// Every event gets a file of its own.
const TINY_SEGMENTS: &str = "segment_size = 100\ndlq_segment_size = 100\n";
const EVERY_OTHER: &str = "--where '.payload.n % 2 == 0'";

pub struct Shape {
    pub name: &'static str,
    pub size: u64,
    pub run: fn(&Rig, u64) -> Outcome<Cost>,
}

const fn shape(name: &'static str, size: u64, run: fn(&Rig, u64) -> Outcome<Cost>) -> Shape {
    Shape { name, size, run }
}

pub const SHAPES: [Shape; 18] = [
    shape("Enqueue n lines of cut JSON", 20_000, cut_lines),
    shape("POST n lines of cut JSON", 9000, posted_cut_lines),
    shape("POST n tiny values, gzipped", 400_000, gzipped_values),
    shape(
        "Enqueue n short lines with a 15 kB label",
        2000,
        large_label,
    ),
    shape("Send n events of 16 MB, 256 at once", 3, large_events),
    shape("n lock timeouts in `serve`", 50, lock_timeouts),
    shape(
        "Follow with n waiting retries, n/500 due",
        10_000,
        due_retries,
    ),
    shape(
        "The same with `expire_after`, n/500 new",
        10_000,
        expiring_retries,
    ),
    shape(
        "Follow behind an expired blocker and n letters, n/500 new",
        10_000,
        expired_blocker,
    ),
    shape(
        "Send n replayed in order, 1% rejected",
        5000,
        sequential_replay,
    ),
    shape("Edit half of n letters, in random order", 30_000, edit_half),
    shape(
        "Hold half of n events, in tiny segments",
        600,
        scattered_hold,
    ),
    shape(
        "Replay half of n letters, in tiny segments",
        600,
        scattered_replay,
    ),
    shape(
        "Purge half of n letters, in tiny segments",
        600,
        scattered_purge,
    ),
    shape("Purge the other half", 600, purge_after_purge),
    shape("Send the half that was not held", 600, send_after_hold),
    shape(
        "Send n events, of which 1% draw a 500",
        3000,
        unexplained_failures,
    ),
    shape(
        "Send n events between held ones, 256 at once",
        5000,
        batches_after_hold,
    ),
];

fn fill(rig: &Rig, count: u64, settings: &str) {
    rig.configure(settings);
    rig.feed("enqueue", events(1..=count)).exits(0);
}

/// Returns the server, and the URL of its default queue.
fn start_server(rig: &Rig, options: &str) -> (Running, String) {
    let (_held, port) = closed_port();
    let mut command = rig.command(&format!("serve --listen 127.0.0.1:{port} {options}"));
    command.stderr(Stdio::null());
    let url = format!("http://127.0.0.1:{port}/queues/default");
    (start_listening(command, port), url)
}

/// Posts JSON with curl, and expects each answer to have one of these statuses.
fn post(rig: &Rig, arguments: &str, statuses: &[&str]) -> Outcome<()> {
    let limit = TIME_LIMIT.as_secs();
    let ran = rig.sh(&format!(
        "timeout {limit} curl -s -H Expect: -H 'Content-Type: application/json' \
         -w '%{{stderr}}%{{http_code}}\\n' {arguments} > /dev/null"
    ));
    if ran.code != Some(0) {
        return Err(format!("no answer within {limit} s"));
    }
    match ran.err.lines().find(|status| !statuses.contains(status)) {
        Some(status) => Err(format!("the answer was {status}")),
        None => Ok(()),
    }
}

fn cut_lines(rig: &Rig, n: u64) -> Outcome<Cost> {
    rig.write("in", CUT_LINE.repeat(n as usize));
    let cost = measure::command(rig, "enqueue in", 65)?;
    expect(rig, "/dead", n)?;
    Ok(cost)
}

fn posted_cut_lines(rig: &Rig, n: u64) -> Outcome<Cost> {
    rig.write("in", CUT_LINE.repeat(n as usize));
    let (server, url) = start_server(rig, "");
    let arguments = format!("--data-binary @in {url}");
    measure::beside(&server, || post(rig, &arguments, &["400"]))
}

fn gzipped_values(rig: &Rig, n: u64) -> Outcome<Cost> {
    rig.write("in", "1 ".repeat(n as usize) + "\n");
    rig.sh("gzip in").exits(0);
    let (server, url) = start_server(rig, "");
    let arguments = format!("-H 'Content-Encoding: gzip' --data-binary @in.gz {url}");
    measure::beside(&server, || post(rig, &arguments, &["200", "413"]))
}

fn large_label(rig: &Rig, n: u64) -> Outcome<Cost> {
    rig.write("in", "1\n".repeat(n as usize));
    let arguments = format!("enqueue --label k={} in", "x".repeat(15_000));
    let cost = measure::command(rig, &arguments, 0)?;
    expect(rig, "/pending", n)?;
    Ok(cost)
}

fn large_events(rig: &Rig, n: u64) -> Outcome<Cost> {
    rig.write("in", "x".repeat(16_000_000));
    let files = "in ".repeat(n as usize);
    rig.run(&format!("enqueue --format raw {files}")).exits(0);
    let arguments = "forward --concurrency 256 --to 'exec:cat > /dev/null'";
    let cost = measure::command(rig, arguments, 0)?;
    expect(rig, "/totals/delivered", n)?;
    Ok(cost)
}

fn lock_timeouts(rig: &Rig, n: u64) -> Outcome<Cost> {
    fill(rig, 1, "");
    let (server, url) = start_server(rig, "--lock-timeout 1ms");
    let lock = std::fs::File::open(rig.path("s/queues/default")).unwrap();
    lock.lock().unwrap();
    let arguments = format!("-d 1 '{url}?source=[1-{n}]'");
    let cost = measure::beside(&server, || post(rig, &arguments, &["503"]))?;
    match measure::status_figure(&server, "Threads")? {
        ..32 => Ok(cost),
        threads => Err(format!("{threads} threads are left")),
    }
}

/// Makes one event due at a time with `line`, and waits for the follower to send each.
fn follow_one_by_one(rig: &Rig, sink: &Sink, line: &str, count: u64) -> Outcome<Cost> {
    let follower = start_follower(rig);
    measure::beside(&follower, || {
        let began = Instant::now();
        for _ in 0..count {
            sink.delivery_after(rig, line)?;
            if began.elapsed() > TIME_LIMIT {
                return Err(format!("over {} s", TIME_LIMIT.as_secs()));
            }
        }
        Ok(())
    })
}

/// Leaves `n` retries that are due in a day.
fn fill_with_retries(rig: &Rig, n: u64, sink: &Sink, settings: &str) -> Outcome<()> {
    let to = sink.endpoint.to();
    rig.configure(&format!(
        "{to}body = 'ndjson'\nconcurrency = 64\nmax_tries = 0\nretry_delay = '1d'\n{settings}"
    ));
    // Lines that are not UTF-8 cannot go in NDJSON, so they are rejected without a request.
    let lines = b"\xffxxxxxxxxxxxxxxxx\n".repeat(n as usize);
    rig.feed("enqueue --format lines", lines).exits(0);
    rig.run("forward").exits(75);
    expect(rig, "/retry", n)
}

fn due_retries(rig: &Rig, n: u64) -> Outcome<Cost> {
    let sink = Sink::new();
    let due = n.div_ceil(500);
    fill(rig, due, "");
    rig.run("hold --all").exits(0);
    fill_with_retries(rig, n, &sink, "")?;
    follow_one_by_one(rig, &sink, "dlq replay --all --limit 1", due)
}

fn expiring_retries(rig: &Rig, n: u64) -> Outcome<Cost> {
    let sink = Sink::new();
    fill_with_retries(rig, n, &sink, "expire_after = '7d'")?;
    follow_one_by_one(rig, &sink, "enqueue -d 1", n.div_ceil(500))
}

fn expired_blocker(rig: &Rig, n: u64) -> Outcome<Cost> {
    let sink = Sink::new();
    let sequential = format!("{}ordering = 'sequential'\n", sink.endpoint.to());
    fill(rig, n, &sequential);
    rig.sh("spool hold --all; spool enqueue -d 0").exits(0);
    rig.run("forward --to 'exec:exit 65'").exits(69);
    rig.configure(&format!("{sequential}expire_after = '1s'"));
    std::thread::sleep(Duration::from_millis(1100));
    follow_one_by_one(rig, &sink, "enqueue -d 1", n.div_ceil(500))
}

/// Answers `status` to a request that has a multiple of 100 in it.
fn failing_one_in_a_hundred(status: u16) -> Endpoint {
    Endpoint::new(move |request| {
        let is_bad = request.numbers().iter().any(|n| n % 100 == 0);
        if is_bad { status } else { 200 }
    })
}

fn sequential_replay(rig: &Rig, n: u64) -> Outcome<Cost> {
    let to = failing_one_in_a_hundred(400).to();
    let soft = "rules = [{ codes = ['http:400'], then = 'soft' }]";
    let settings = format!("{to}body = 'ndjson'\nbatch = 50\nordering = 'sequential'\n{soft}");
    fill(rig, n, &settings);
    // Two replays leave the lane out of order.
    let replays = format!("spool dlq replay {EVERY_OTHER}; spool dlq replay --all");
    rig.sh(&format!("spool hold --all; {replays}")).exits(0);
    let cost = measure::command(rig, "forward", if n < 100 { 0 } else { 65 })?;
    expect(rig, "/totals/delivered", n - n / 100)?;
    Ok(cost)
}

fn edit_half(rig: &Rig, n: u64) -> Outcome<Cost> {
    let padding = "x".repeat(250);
    let input = events(1..=n).replace('}', &format!(",\"before\":\"{padding}\"}}"));
    rig.feed("enqueue", input).exits(0);
    rig.run("hold --all").exits(0);
    let listing = rig.run(&format!("dlq inspect {EVERY_OTHER}")).exits(0).out;
    let listing = listing.replace("\"before\"", "\"after\"");
    let mut records: Vec<&str> = listing.lines().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut records);
    rig.write("records", records.join("\n"));
    let cost = measure::command(rig, "dlq edit - < records", 0)?;
    let edited = rig.run("dlq inspect --contains after --count").row();
    if edited != n / 2 {
        return Err(format!("{edited} were edited"));
    }
    Ok(cost)
}

fn scattered_hold(rig: &Rig, n: u64) -> Outcome<Cost> {
    fill(rig, n, TINY_SEGMENTS);
    let cost = measure::command(rig, &format!("hold {EVERY_OTHER}"), 0)?;
    expect(rig, "/dead", n / 2)?;
    Ok(cost)
}

fn fill_with_tiny_letters(rig: &Rig, n: u64) {
    fill(rig, n, "");
    rig.configure(TINY_SEGMENTS);
    rig.run("hold --all").exits(0);
}

fn scattered_replay(rig: &Rig, n: u64) -> Outcome<Cost> {
    fill_with_tiny_letters(rig, n);
    let cost = measure::command(rig, &format!("dlq replay {EVERY_OTHER}"), 0)?;
    expect(rig, "/retry", n / 2)?;
    Ok(cost)
}

fn scattered_purge(rig: &Rig, n: u64) -> Outcome<Cost> {
    fill_with_tiny_letters(rig, n);
    let cost = measure::command(rig, &format!("dlq purge {EVERY_OTHER}"), 0)?;
    expect(rig, "/totals/purged", n / 2)?;
    Ok(cost)
}

fn purge_after_purge(rig: &Rig, n: u64) -> Outcome<Cost> {
    scattered_purge(rig, n)?;
    let cost = measure::command(rig, "dlq purge --all", 0)?;
    expect(rig, "/totals/purged", n)?;
    Ok(cost)
}

fn send_after_hold(rig: &Rig, n: u64) -> Outcome<Cost> {
    scattered_hold(rig, n)?;
    let cost = measure::command(rig, "forward --to file:/dev/null", 0)?;
    expect(rig, "/totals/delivered", n - n / 2)?;
    Ok(cost)
}

fn unexplained_failures(rig: &Rig, n: u64) -> Outcome<Cost> {
    let to = failing_one_in_a_hundred(500).to();
    // Good events follow the last bad one, to show that the endpoint is up.
    let count = n + 99 - n % 100;
    fill(rig, count, &format!("{to}body = 'ndjson'\nbatch = 50"));
    let cost = measure::command(rig, "forward", if n < 100 { 0 } else { 65 })?;
    expect(rig, "/totals/delivered", count - n / 100)?;
    Ok(cost)
}

fn batches_after_hold(rig: &Rig, n: u64) -> Outcome<Cost> {
    let to = Endpoint::new(|_| 200).to();
    fill(
        rig,
        2 * n,
        &format!("{to}body = 'ndjson'\nconcurrency = 256"),
    );
    rig.run(&format!("hold {EVERY_OTHER}")).exits(0);
    let cost = measure::command(rig, "forward", 0)?;
    expect(rig, "/totals/delivered", n)?;
    Ok(cost)
}
