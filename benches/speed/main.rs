//! `cargo bench --profile dev [-- GROUP…]`: the release binary beside its peers, under `$TMPDIR`, as a Markdown table.
//!
//! The profile is only this harness's. It builds the release binary itself, so that it times just what gets installed.
//! `SPOOL_BIN` names another binary to time instead.

#[cfg(feature = "amqp")]
mod broker;
mod databases;
mod expressions;
mod intake;
mod letters;
mod race;
mod scaling;
mod sending;
#[allow(dead_code)]
#[path = "../../tests/cli/support/mod.rs"]
mod support;
mod syslog_ng;
mod ten_million;
#[allow(dead_code)]
#[path = "../../src/source/logstash/writer.rs"]
mod writer;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::Rig;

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

fn repeated(command: &str, times: usize) -> String {
    format!("for n in $(seq {times}); do {command}; done")
}

fn release_binary() -> PathBuf {
    let built = Command::new(env!("CARGO"))
        .args(["build", "--release", "--locked"])
        .args(cfg!(feature = "amqp").then_some("--features=amqp"))
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "the release binary did not build"
    );
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release/spool")
}

type Group = (&'static str, fn(&Rig));

const GROUPS: &[Group] = &[
    ("bulk", intake::bulk),
    ("tail", intake::tail),
    ("folder", intake::folder),
    ("single", intake::single),
    ("dedup", intake::dedup),
    ("drain", sending::drain),
    ("each", sending::each),
    ("syslog-ng", syslog_ng::store_and_drain),
    ("jq", expressions::expressions),
    ("letters", letters::letters),
    ("causes", letters::causes),
    ("concurrency", sending::concurrency),
    ("routing", sending::routing),
    ("memory", sending::memory),
    ("serve", intake::serve),
    ("logstash", intake::logstash),
    ("scale", ten_million::scale),
    ("opensearch", databases::opensearch),
    ("postgres", databases::postgres),
    ("table", databases::table),
    ("mariadb", databases::mariadb),
    #[cfg(feature = "amqp")]
    ("rabbitmq", broker::rabbitmq),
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
    let needs_root =
        |name: &str| ["mariadb", "opensearch", "postgres", "rabbitmq", "table"].contains(&name);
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
