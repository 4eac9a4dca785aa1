//! The time and peak memory of one command, or of a process that keeps running.

use std::time::{Duration, Instant};

use crate::support::{Rig, Running};

/// No measurement takes longer, so that quadratic work shows as a failure rather than as a hang.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The error says why there is no figure.
pub type Outcome<T> = Result<T, String>;

pub struct Cost {
    pub seconds: f64,
    pub peak_kibibytes: u64,
}

/// Runs `spool ARGUMENTS` in a shell, and expects it to exit with `code`.
pub fn command(rig: &Rig, arguments: &str, code: i32) -> Outcome<Cost> {
    let limit = TIME_LIMIT.as_secs();
    let script = format!(
        "/usr/bin/time -q -o peak -f %M timeout --foreground -s KILL {limit} spool {arguments}"
    );
    rig.sh("sync -f .").exits(0);
    let began = Instant::now();
    let ran = rig.sh(&script);
    let elapsed = began.elapsed();
    if elapsed >= TIME_LIMIT {
        return Err(format!("over {limit} s"));
    }
    if ran.code != Some(code) {
        return Err(format!(
            "exit {:?}: {:.80}",
            ran.code,
            ran.err.replace('\n', " ")
        ));
    }
    Ok(Cost {
        seconds: elapsed.as_secs_f64(),
        peak_kibibytes: rig
            .read("peak")
            .trim()
            .parse()
            .expect("time writes a number"),
    })
}

/// The time that `work` takes, and the peak memory of the process that serves it.
pub fn beside(process: &Running, work: impl FnOnce() -> Outcome<()>) -> Outcome<Cost> {
    let began = Instant::now();
    work()?;
    Ok(Cost {
        seconds: began.elapsed().as_secs_f64(),
        peak_kibibytes: status_figure(process, "VmHWM")?,
    })
}

fn proc_file(process: &Running, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", process.0.id())).unwrap_or_default()
}

/// A number from `/proc/PID/status`.
pub fn status_figure(process: &Running, name: &str) -> Outcome<u64> {
    let status = proc_file(process, "status");
    let line = status.lines().find(|line| line.starts_with(name));
    let figure = line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    figure.ok_or_else(|| "the process ended".to_owned())
}

/// The processor time that the process has used, in user and in kernel mode.
pub fn cpu_seconds(process: &Running) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = proc_file(process, "stat");
    // The 14th and 15th fields. The second is the program's name, which here has no spaces.
    let ticks = stat.split(' ').skip(13).take(2);
    let ticks: f64 = ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    ticks / TICKS_PER_SECOND
}

/// Fails unless the work has left this count in a field of the status, such as `/totals/delivered`.
pub fn expect(rig: &Rig, field: &str, count: u64) -> Outcome<()> {
    let found = rig.status().pointer(field).cloned().unwrap_or_default();
    if found != count {
        return Err(format!("{field} is {found}, not {count}"));
    }
    Ok(())
}
