//! What `forward --follow` costs while it is idle, and how soon it sends.

use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::measure::{self, Outcome, TIME_LIMIT};
use crate::support::endpoint::Endpoint;
use crate::support::{Rig, Running};

const IDLE_PERIOD: Duration = Duration::from_secs(5);

/// An endpoint that takes everything, and tells when each request arrived.
pub struct Sink {
    pub endpoint: Endpoint,
    arrivals: Receiver<Instant>,
}

impl Sink {
    pub fn new() -> Self {
        let (sender, arrivals) = mpsc::channel();
        let endpoint = Endpoint::new(move |_| {
            let _ = sender.send(Instant::now());
            200
        });
        Self { endpoint, arrivals }
    }

    /// Runs a command that makes one event due. Returns the time from its start to the request.
    pub fn delivery_after(&self, rig: &Rig, line: &str) -> Outcome<Duration> {
        let began = Instant::now();
        run_bare(rig, line)?;
        let arrival = self.arrivals.recv_timeout(TIME_LIMIT);
        let arrival = arrival.map_err(|_| format!("nothing was sent after `{line}`"))?;
        Ok(arrival - began)
    }
}

/// Runs a command without the pipes and threads of [`Rig::run`], which would add to its time.
fn run_bare(rig: &Rig, line: &str) -> Outcome<()> {
    let status = rig.command(line).stdin(Stdio::null()).status();
    match status {
        Ok(status) if status.success() => Ok(()),
        _ => Err(format!("`{line}` failed")),
    }
}

pub fn start_follower(rig: &Rig) -> Running {
    let mut shell = rig.program("/bin/sh");
    shell.args(["-c", "ulimit -n 1024; exec spool forward --follow"]);
    shell.stdin(Stdio::null()).stderr(Stdio::null());
    Running(shell.spawn().expect("a shell starts"))
}

pub fn idle(rig: &Rig, queues: u64) -> Outcome<String> {
    let sink = Sink::new();
    rig.configure(&sink.endpoint.to());
    // Copying an emptied queue is far quicker than creating each one durably.
    rig.sh("spool enqueue -q q0 -d 0; spool forward --to file:/dev/null")
        .exits(0);
    let original = rig.path("s/queues/q0");
    let walk = walkdir::WalkDir::new(&original).into_iter().flatten();
    let entries: Vec<walkdir::DirEntry> = walk.collect();
    for n in 1..queues {
        let copy = rig.path(&format!("s/queues/q{n}"));
        for entry in &entries {
            let target = copy.join(entry.path().strip_prefix(&original).unwrap());
            if entry.file_type().is_dir() {
                std::fs::create_dir(target).unwrap();
            } else {
                std::fs::copy(entry.path(), target).unwrap();
            }
        }
    }
    rig.sh("sync -f .").exits(0);
    let follower = start_follower(rig);
    // A follower that has dropped its queues would be idle too.
    for n in [0, queues / 2, queues - 1] {
        sink.delivery_after(rig, &format!("enqueue -q q{n} -d 1"))?;
    }
    // Its first look at every queue is not idle time.
    let began = Instant::now();
    while core_share(&follower, Duration::from_secs(1)) > 0.05 && began.elapsed() < TIME_LIMIT / 2 {
    }
    let percent = 100.0 * core_share(&follower, IDLE_PERIOD);
    sink.delivery_after(rig, &format!("enqueue -q q{} -d 1", queues / 3))?;
    let threads = measure::status_figure(&follower, "Threads")?;
    let peak = measure::status_figure(&follower, "VmHWM")?.div_ceil(1024);
    Ok(format!(
        "{percent:.1}% of a core, {threads} threads, {peak} MiB"
    ))
}

/// How much of a core the process uses over the next `period`.
fn core_share(process: &Running, period: Duration) -> f64 {
    let before = measure::cpu_seconds(process);
    std::thread::sleep(period);
    (measure::cpu_seconds(process) - before) / period.as_secs_f64()
}

pub fn latency(rig: &Rig, samples: u64) -> Outcome<String> {
    let sink = Sink::new();
    rig.configure(&sink.endpoint.to());
    run_bare(rig, "enqueue --dir alone -d 1")?;
    let _follower = start_follower(rig);
    sink.delivery_after(rig, "enqueue -d 1")?;
    let mut rng = fastrand::Rng::with_seed(1);
    // The pause lets the follower go idle. It varies, so that it is in step with no polling period.
    let mut pause = || std::thread::sleep(Duration::from_millis(rng.u64(10..40)));
    let mut alone = Vec::new();
    let mut delivered = Vec::new();
    for _ in 0..samples {
        pause();
        let began = Instant::now();
        run_bare(rig, "enqueue --dir alone -d 1")?;
        alone.push(began.elapsed());
        pause();
        delivered.push(sink.delivery_after(rig, "enqueue -d 1")?);
    }
    let alone = median_milliseconds(alone);
    let delivered = median_milliseconds(delivered);
    let ratio = delivered / alone;
    Ok(format!(
        "{delivered:.1} ms, which is {ratio:.1} times the {alone:.1} ms of the `enqueue` alone"
    ))
}

fn median_milliseconds(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
