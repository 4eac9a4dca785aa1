//! The examples in the documentation.

use crate::support::endpoint::closed_port;
use crate::support::{BINARY, PROJECT, Rig};

fn pages() -> Vec<String> {
    let mut pages = vec![std::fs::read_to_string(format!("{PROJECT}/README.md")).unwrap()];
    for entry in std::fs::read_dir(format!("{PROJECT}/docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(std::fs::read_to_string(path).unwrap());
        }
    }
    pages
}

/// The blocks of all pages. Finding fewer than `at_least` means that they are not being recognised.
#[track_caller]
fn all_blocks(language: &str, at_least: usize) -> Vec<String> {
    let mut found = Vec::new();
    for page in pages() {
        found.extend(blocks(&page, language).into_iter().map(str::to_owned));
    }
    assert!(found.len() >= at_least, "{} {language} blocks", found.len());
    found
}

pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

#[test]
fn the_demonstration_does_what_it_says() {
    let shown = Rig::new()
        .sh(&format!("SPOOL='{BINARY}' sh '{PROJECT}/docs/demo.sh'"))
        .exits(0)
        .out;
    assert!(
        shown.contains("{\"order\":1,\"total\":30}\n{\"order\":3,\"total\":12}\n")
            && shown.contains("{\"purged\":1}"),
        "{shown}"
    );
}

#[test]
fn every_configuration_is_accepted() {
    let mut forwarded = 0;
    for config in all_blocks("toml", 8) {
        let rig = Rig::new();
        rig.write("s/given.toml", &config);
        rig.write("s/token", "token");
        rig.write("s/webhook.key", "whsec_a2V5");
        let mut command = "status";
        // With no events, nothing is connected to.
        if config.contains("\nto = ") && !needs_missing_feature(&config) {
            command = "forward";
            forwarded += 1;
        }
        rig.sh(&format!(
            "KAFKA_PASSWORD=x spool --config s/given.toml {command}"
        ))
        .exits(0);
    }
    assert!(forwarded > 0);
}

fn needs_missing_feature(config: &str) -> bool {
    let features = [
        ("kafka:", cfg!(feature = "kafka")),
        ("alert_email", cfg!(feature = "mail")),
        ("mysql:", cfg!(feature = "mysql")),
        ("odbc:", cfg!(feature = "odbc")),
        ("postgres:", cfg!(feature = "postgres")),
        ("sqlite:", cfg!(feature = "sqlite")),
    ];
    features
        .iter()
        .any(|(word, is_built)| config.contains(word) && !is_built)
}

#[test]
fn every_crontab_line_runs() {
    let rig = Rig::holding(1, "to = 'file:out'");
    rig.sh(&format!("mkdir -p .cargo/bin; ln -s '{BINARY}' .cargo/bin"))
        .exits(0);
    for crontab in all_blocks("crontab", 2) {
        for line in crontab.lines().filter(|line| line.contains('*')) {
            rig.sh(line.splitn(6, ' ').last().unwrap()).exits(0);
        }
    }
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
#[ignore = "needs jq and curl"]
fn every_shell_example_runs() {
    let mut examples = 0;
    for page in pages() {
        let blocks = blocks(&page, "sh");
        examples += blocks.len();
        let rig = Rig::new();
        let (_held, port) = closed_port();
        let script = blocks.concat().replace("8787", &port.to_string());
        rig.write("example", script);
        rig.sh(&format!(
            "mkdir data; cp -r '{PROJECT}/fixtures/v1/main' data; bash -eo pipefail example"
        ))
        .exits(0);
    }
    assert!(examples >= 8, "{examples} shell examples");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_every_unit() {
    let rig = Rig::new();
    for unit in all_blocks("ini", 3) {
        rig.write(
            &format!("units/{}", &unit.lines().next().unwrap()[2..]),
            unit.replace("/usr/local/bin/spool", BINARY),
        );
    }
    assert_eq!(rig.sh("systemd-analyze verify units/*").exits(0).err, "");
    assert_eq!(rig.file_count("units"), 3);
}
