//! Writers, cron runs, followers, `serve` and an operator at once, under kills, stops, reloads and
//! deleted lock files, checked against a ledger that the test keeps.
//!
//! The queue `steady` has a follower that is never killed. The queue `rough` has followers and cron
//! runs that often are.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, Running, events, wait_for};

const QUEUES: [&str; 2] = ["steady", "rough"];
const EVENTS_AT_ONCE: u64 = 20;

fn is_bad(n: u64) -> bool {
    n.is_multiple_of(499)
}

struct Storm {
    rig: Rig,
    endpoint: Endpoint,
    ends_at: Instant,
    next_event: AtomicU64,
    /// Each acknowledged event, and its queue.
    acknowledged: Mutex<HashMap<u64, &'static str>>,
    kills: AtomicU64,
}

/// Threads, descriptors, and resident memory in KiB.
type Usage = [u64; 3];

fn usage(process: &Running) -> Usage {
    [
        process.threads(),
        process.descriptors(),
        process.figure("status", "VmRSS"),
    ]
}

impl Storm {
    fn configure(&self, rng: &mut Rng) {
        let settings = format!(
            "[defaults]\n{}body = 'ndjson'\nbatch = {}\nconcurrency = 4\nsegment_size = 20000\n",
            self.endpoint.to(),
            rng.u32(5..50)
        );
        self.rig.write("next.toml", settings);
        self.rig.chmod("next.toml", 0o644);
        std::fs::rename(self.rig.path("next.toml"), self.rig.path("s/spool.toml")).unwrap();
    }

    /// Does `step` again and again, with short pauses, until the storm is over.
    fn repeat(&self, seed: u64, longest_pause_ms: u64, mut step: impl FnMut(&mut Rng)) {
        let mut rng = Rng::with_seed(seed);
        while Instant::now() < self.ends_at {
            step(&mut rng);
            std::thread::sleep(Duration::from_millis(rng.u64(..longest_pause_ms)));
        }
    }

    /// Offers new events to a queue. `store` says whether they were acknowledged.
    fn offer(&self, rng: &mut Rng, store: impl FnOnce(&str, &str, &mut Rng) -> bool) {
        let queue = QUEUES[rng.usize(..2)];
        let first = self.next_event.fetch_add(EVENTS_AT_ONCE, Relaxed);
        let numbers = first..=first + EVENTS_AT_ONCE - 1;
        if store(queue, &events(numbers.clone()), rng) {
            let mut acknowledged = self.acknowledged.lock().unwrap();
            acknowledged.extend(numbers.map(|n| (n, queue)));
        }
    }

    /// Runs a command, and one time in `one_in` kills it part of the way. Returns its exit code.
    fn run_or_kill(&self, line: &str, stdin: &str, one_in: u8, rng: &mut Rng) -> Option<i32> {
        let mut process = self.rig.start(line);
        let _ = process.0.stdin.take().unwrap().write_all(stdin.as_bytes());
        if rng.u8(..one_in) == 0 {
            std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            process.send(Signal::KILL);
        }
        let code = process.wait();
        self.kills.fetch_add(u64::from(code.is_none()), Relaxed);
        assert!(
            matches!(code, None | Some(0 | 65 | 69 | 75)),
            "{line}: {code:?}"
        );
        code
    }

    fn write(&self, rng: &mut Rng) {
        self.offer(rng, |queue, text, rng| {
            self.run_or_kill(&format!("enqueue -q {queue}"), text, 5, rng) == Some(0)
        });
    }

    fn post(&self, address: &str, rng: &mut Rng) {
        self.offer(rng, |queue, text, _| {
            let mut stream = TcpStream::connect(address).unwrap();
            let length = text.len();
            let head = "HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json";
            write!(
                stream,
                "POST /queues/{queue} {head}\r\nContent-Length: {length}\r\n\r\n{text}"
            )
            .unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            true
        });
    }

    fn forward_roughly(&self, rng: &mut Rng) {
        let line = if rng.bool() {
            "forward -q rough"
        } else {
            "forward -q rough --follow --max-time 300ms"
        };
        self.run_or_kill(line, "", 2, rng);
    }

    fn operate(&self, rng: &mut Rng) {
        let commands = [
            "hold --all --limit 30",
            "dlq replay --reason held",
            "pause",
            "resume",
            "resume",
            "status",
        ];
        let line = format!(
            "{} -q {}",
            commands[rng.usize(..commands.len())],
            QUEUES[rng.usize(..2)]
        );
        self.run_or_kill(&line, "", 4, rng);
    }

    fn disturb(&self, daemons: [&Running; 2], rng: &mut Rng) {
        let daemon = daemons[rng.usize(..2)];
        match rng.u8(..4) {
            0 => {
                daemon.send(Signal::STOP);
                std::thread::sleep(Duration::from_millis(rng.u64(..200)));
                daemon.send(Signal::CONT);
            }
            1 => daemon.send(Signal::HUP),
            2 => self.configure(rng),
            _ => drop(self.rig.sh("rm -f s/queues/*/*.lock").exits(0)),
        }
    }

    /// Returns how many events were sent more than once.
    fn check_ledger(&self) -> usize {
        let mut times_taken: HashMap<u64, usize> = HashMap::new();
        for n in self.endpoint.taken() {
            *times_taken.entry(n).or_default() += 1;
        }
        let dead: HashSet<u64> = self.rig.numbers("dlq inspect").into_iter().collect();
        assert!(dead.iter().all(|n| is_bad(*n)), "{dead:?}");
        for (n, queue) in self.acknowledged.lock().unwrap().iter() {
            let times = times_taken.get(n).copied().unwrap_or(0);
            assert!(times > 0 || dead.contains(n), "{n} is lost");
            assert!(
                times <= 1 || *queue == "rough",
                "{n} went twice, with no crash"
            );
        }
        self.rig.run("verify").exits(0);
        times_taken.values().filter(|times| **times > 1).count()
    }
}

fn start_serve(rig: &Rig) -> (Running, String) {
    let mut server = rig.start("serve --json --listen 127.0.0.1:0");
    let mut line = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    let summary: Value = serde_json::from_str(&line).unwrap();
    (server, summary["listening"].as_str().unwrap().to_owned())
}

/// The most that was used in the last third is about what was used in the first two.
fn assert_flat(name: &str, samples: &[Usage]) {
    let (earlier, later) = samples.split_at(samples.len() * 2 / 3);
    let most = |samples: &[Usage]| [0, 1, 2].map(|n| samples.iter().map(|it| it[n]).max().unwrap());
    let (earlier, later) = (most(earlier), most(later));
    println!(
        "{name}: threads, descriptors, KiB: at most {earlier:?}, and in the last third {later:?}"
    );
    for (n, slack) in [6, 20, 4096].into_iter().enumerate() {
        assert!(
            later[n] <= earlier[n] + slack,
            "{name}: {earlier:?}, then {later:?}"
        );
    }
}

/// `SPOOL_STORM_SECONDS=600` is a long one.
#[test]
#[ignore = "takes twenty seconds"]
fn nothing_is_lost_and_nothing_grows_in_a_storm() {
    let seconds = std::env::var("SPOOL_STORM_SECONDS").map_or(20, |text| text.parse().unwrap());
    let storm = &Storm {
        rig: Rig::holding(0, ""),
        endpoint: Endpoint::new(|request| match request.numbers().into_iter().any(is_bad) {
            true => 400,
            false if fastrand::u8(..20) == 0 => 500,
            false => 200,
        }),
        ends_at: Instant::now() + Duration::from_secs(seconds),
        next_event: AtomicU64::new(1),
        acknowledged: Mutex::default(),
        kills: AtomicU64::new(0),
    };
    let rig = &storm.rig;
    storm.configure(&mut Rng::with_seed(0));
    rig.sh("spool enqueue -q steady -d 0; spool enqueue -q rough -d 0")
        .exits(0);
    let mut follower = rig.start("forward -q steady --follow");
    // A bad event, so that the follower is sure to end with the exit code for dead letters.
    rig.feed("enqueue -q steady", events(0..=0)).exits(0);
    wait_for(|| rig.numbers("dlq inspect") == [0]);
    let (mut server, address) = start_serve(rig);
    let mut samples = [Vec::new(), Vec::new()];
    std::thread::scope(|scope| {
        for seed in 1..=2 {
            scope.spawn(move || storm.repeat(seed, 40, |rng| storm.write(rng)));
            scope.spawn(move || storm.repeat(seed + 2, 200, |rng| storm.forward_roughly(rng)));
        }
        scope.spawn(|| storm.repeat(5, 40, |rng| storm.post(&address, rng)));
        scope.spawn(|| storm.repeat(6, 300, |rng| storm.operate(rng)));
        scope.spawn(|| storm.repeat(7, 400, |rng| storm.disturb([&follower, &server], rng)));
        storm.repeat(8, 200, |_| {
            samples[0].push(usage(&follower));
            samples[1].push(usage(&server));
        });
    });

    for queue in QUEUES {
        rig.sh(&format!(
            "spool resume -q {queue}; spool dlq replay -q {queue} --reason held"
        ))
        .exits(0);
    }
    wait_for(|| {
        rig.run("forward -q rough");
        rig.run("dump --count").out.trim() == "0"
    });
    assert_eq!(
        (follower.signal(Signal::TERM), server.signal(Signal::TERM)),
        (Some(65), Some(0))
    );
    let twice = storm.check_ledger();
    let acknowledged = storm.acknowledged.lock().unwrap().len();
    let kills = storm.kills.load(Relaxed);
    println!(
        "{seconds} s: {acknowledged} acknowledged, none lost, {twice} sent twice, {kills} kills"
    );
    assert!(acknowledged > 100 && kills > 0);
    assert_flat("follower", &samples[0]);
    assert_flat("serve", &samples[1]);
}
