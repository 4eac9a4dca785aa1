//! A spool in a temporary folder, and the means to run commands on it.

pub mod endpoint;
pub mod gateways;
mod manual;
#[cfg(feature = "mysql")]
pub mod mariadb;
pub mod opensearch;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "amqp")]
pub mod rabbitmq;
#[cfg(any(feature = "mysql", feature = "serve"))]
pub mod relay;
pub mod servers;

use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_spool");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// Only ever reached by a test that is failing.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn events(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect()
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = flate2::read::GzEncoder::new(content.as_ref(), flate2::Compression::fast());
    std::io::Read::read_to_end(&mut encoder, &mut packed).unwrap();
    packed
}

pub fn upto(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

pub fn rows(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[track_caller]
pub fn wait_for(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE / 5, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: Command, stdin: impl Into<Vec<u8>>) -> Self {
        let output = assert_cmd::Command::from_std(command)
            .write_stdin(stdin)
            .timeout(PATIENCE)
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            out: text(&output.stdout),
            err: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout: {:.2000}\nstderr: {}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "no `{words}` in: {}", self.err);
        self
    }

    pub fn rows(&self) -> Vec<Value> {
        rows(&self.out)
    }

    pub fn row(&self) -> Value {
        self.rows().remove(0)
    }
}

/// A process of ours, which is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&mut self, signal: Signal) -> Option<i32> {
        self.send(signal);
        self.wait()
    }

    pub fn send(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// The number that follows `name` in one of the process's files in `/proc`.
    pub fn figure(&self, file: &str, name: &str) -> u64 {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", self.0.id())).unwrap();
        let (_, rest) = text.split_once(&format!("{name}:")).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn threads(&self) -> u64 {
        self.figure("status", "Threads")
    }

    pub fn descriptors(&self) -> u64 {
        let listing = std::fs::read_dir(format!("/proc/{}/fd", self.0.id()));
        listing.unwrap().count() as u64
    }

    pub fn wait(&mut self) -> Option<i32> {
        wait_for(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The working directory of every command. The spool is `s` in it.
pub struct Rig(tempfile::TempDir, PathBuf);

impl Rig {
    pub fn new() -> Self {
        Self::using(BINARY.into())
    }

    pub fn using(binary: PathBuf) -> Self {
        Self(
            tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o755))
                .tempdir()
                .unwrap(),
            binary,
        )
    }

    /// With the events 1 to `count` pending, under these `[defaults]`.
    #[track_caller]
    pub fn holding(count: u64, settings: &str) -> Self {
        let rig = Self::new();
        rig.configure(settings);
        rig.feed("enqueue", events(1..=count)).exits(0);
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }

    pub fn configure(&self, settings: &str) {
        self.write("s/spool.toml", format!("[defaults]\n{settings}\n"));
        self.chmod("s/spool.toml", 0o644);
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let path = format!(
            "{}:{}:/usr/sbin:/sbin",
            self.1.parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.0.path())
            .env("TMPDIR", self.0.path());
        command
            .env("SPOOL_DIR", self.path("s"))
            .current_dir(self.0.path());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(&self.1);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn feed(&self, line: &str, stdin: impl Into<Vec<u8>>) -> Ran {
        Ran::of(self.command(line), stdin)
    }

    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    pub fn sh(&self, script: &str) -> Ran {
        let mut command = self.program("/bin/sh");
        command.args(["-ec", script]);
        Ran::of(command, "")
    }

    pub fn start(&self, line: &str) -> Running {
        Running(
            self.command(line)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    pub fn start_sh(&self, script: &str) -> Running {
        let mut command = self.program("/bin/sh");
        command.args(["-ec", script]);
        Running(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("status").exits(0).row()
    }

    /// Pending, retry, dead and deferred, once it is seen that the books balance and agree with a full scan.
    #[track_caller]
    pub fn lanes(&self) -> [u64; 4] {
        let status = self.status();
        let lanes =
            ["pending", "retry", "dead", "deferred"].map(|lane| status[lane].as_u64().unwrap());
        let gone = ["delivered", "purged", "discarded", "damaged"]
            .map(|total| status["totals"][total].as_u64().unwrap());
        assert_eq!(
            status["totals"]["accepted"],
            lanes.iter().chain(&gone).sum::<u64>(),
            "{status}"
        );
        assert_eq!(
            self.run("verify --json").exits(0).row()["events"],
            lanes.iter().sum::<u64>()
        );
        lanes
    }

    /// The `n` of each payload that a listing gives.
    #[track_caller]
    pub fn numbers(&self, line: &str) -> Vec<u64> {
        self.run(line)
            .exits(0)
            .rows()
            .iter()
            .map(|record| record["payload"]["n"].as_u64().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn letters(&self) -> Vec<Value> {
        self.run("dlq inspect").exits(0).rows()
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
        walkdir::WalkDir::new(self.path(folder))
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
    }

    pub fn files(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        self.entries(folder)
            .map(|entry| {
                (
                    entry.path().to_owned(),
                    std::fs::read(entry.path()).unwrap(),
                )
            })
            .collect()
    }

    pub fn file_count(&self, folder: &str) -> usize {
        self.entries(folder).count()
    }

    pub fn disk_bytes(&self, folder: &str) -> u64 {
        self.entries(folder)
            .map(|entry| entry.metadata().unwrap().blocks() * 512)
            .sum()
    }

    /// Whether any file of the spool, other than its settings, has this in it.
    pub fn stores(&self, text: &str) -> bool {
        self.files("s/queues")
            .iter()
            .any(|(_, bytes)| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }
}
