//! The largest and smallest values that a flag or a setting can be given.

use crate::support::endpoint::Endpoint;
use crate::support::{Ran, Rig, upto};

const DURATIONS: [&str; 5] = [
    "18446744073709551615s 1000000000ns",
    "18446744073709551615s",
    "36500d",
    "1ns",
    "0",
];
const SIZES: [&str; 4] = ["18446744073709551615", "99999999999999999999EiB", "1", "0"];
const NUMBERS: [&str; 3] = ["9223372036854775807", "4294967295", "0"];
const RATES: [&str; 6] = ["1e-300", "1e-6", "9.99e11", "1e300", "inf", "nan"];

/// A panic exits with 101, and an abort with a signal.
#[track_caller]
fn ends_in_order(ran: &Ran, what: &str) {
    let is_documented = matches!(ran.code, Some(0 | 1 | 2 | 65 | 69 | 75));
    assert!(
        is_documented && !ran.err.contains("panicked"),
        "{what}: {ran:?}"
    );
}

fn extreme_settings() -> Vec<String> {
    let durations = ["timeout", "retry_delay", "expire_after", "alert_repeat"];
    let sizes = [
        "batch_bytes",
        "segment_size",
        "dlq_segment_size",
        "max_size",
        "max_event_size",
    ];
    let numbers = ["batch", "concurrency", "max_tries", "pause_after_rejects"];
    let mut settings = Vec::new();
    for key in durations {
        settings.extend(DURATIONS.map(|value| format!("{key} = '{value}'")));
    }
    for key in sizes {
        settings.extend(SIZES.map(|value| format!("{key} = '{value}'")));
    }
    for key in numbers {
        settings.extend(NUMBERS.map(|value| format!("{key} = {value}")));
    }
    settings.extend(RATES.map(|value| format!("rate = {value}")));
    settings
}

#[test]
fn every_setting_works_or_is_refused() {
    let endpoint = Endpoint::rejecting(&[2]);
    for setting in extreme_settings() {
        let rig = Rig::holding(3, "");
        let mut settings = format!("{}body = 'ndjson'\nalert_command = 'true'\n", endpoint.to());
        if setting.starts_with("retry_delay") {
            settings += "max_tries = 2\n";
        }
        rig.configure(&(settings + &setting));
        for line in ["enqueue -d 4", "forward --max-time 200ms", "status --check"] {
            ends_in_order(&rig.run(line), &format!("{line}, with {setting}"));
        }
        rig.configure("");
        rig.lanes();
    }
}

#[test]
fn every_flag_works_or_is_refused() {
    let mut lines = Vec::new();
    for value in DURATIONS {
        for flag in [
            "forward --to file:out --max-time",
            "forward --to file:out --timeout",
            "forward --to exec:true --timeout",
            "enqueue -d 1 --lock-timeout",
            "status --check --max-age",
            "dump --older-than",
            "dump --since",
            "dump --until",
        ] {
            lines.push(format!("{flag} '{value}'"));
        }
    }
    for value in ["18446744073709551615", "18446744073709551616", "0"] {
        for flag in [
            "forward --to file:out --limit",
            "dump --limit",
            "hold --all --limit",
            "enqueue -d 1 --skip-lines",
            "enqueue -d 1 --skip-events",
        ] {
            lines.push(format!("{flag} {value}"));
        }
    }
    for line in lines {
        let rig = Rig::holding(2, "");
        ends_in_order(&rig.run(&line), &line);
    }
}

#[test]
fn a_duration_that_overflows_is_bad_usage() {
    let rig = Rig::holding(2, "");
    for flag in [
        "dump --since",
        "dump --older-than",
        "forward --to - --timeout",
    ] {
        rig.run(&format!("{flag} '{}'", DURATIONS[0])).exits(2);
    }
    assert_eq!(rig.numbers("dump --since 1000y"), upto(2));
}

#[test]
fn a_file_with_no_end_is_not_read_as_a_token() {
    let rig = Rig::holding(1, &Endpoint::rejecting(&[]).to());
    rig.run("forward --token-file /dev/zero")
        .exits(2)
        .says("larger than 16 MiB");
}
