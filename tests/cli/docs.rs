//! The examples in the documentation.

use crate::support::endpoint::closed_port;
use crate::support::{BINARY, PROJECT, Rig};

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(format!("{PROJECT}/docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .chain([format!("{PROJECT}/README.md").into()]);
    paths
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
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
    for config in pages().iter().flat_map(|page| blocks(page, "toml")) {
        let rig = Rig::new();
        rig.write("s/given.toml", config);
        rig.write("s/token", "token");
        // With no events, nothing is connected to.
        let can_forward =
            config.contains("\nto = ") && (cfg!(feature = "kafka") || !config.contains("kafka"));
        rig.sh(&format!(
            "KAFKA_PASSWORD=x spool --config s/given.toml {}",
            if can_forward { "forward" } else { "status" }
        ))
        .exits(0);
    }
}

#[test]
fn every_crontab_line_runs() {
    let rig = Rig::holding(1, "to = 'file:out'");
    rig.sh(&format!("mkdir -p .cargo/bin; ln -s '{BINARY}' .cargo/bin"))
        .exits(0);
    for crontab in pages().iter().flat_map(|page| blocks(page, "crontab")) {
        for line in crontab.lines().filter(|line| line.contains('*')) {
            rig.sh(line.splitn(6, ' ').last().unwrap()).exits(0);
        }
    }
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
#[ignore = "needs jq and curl"]
fn every_shell_example_runs() {
    for page in pages() {
        let (rig, (_held, port)) = (Rig::new(), closed_port());
        let script = blocks(&page, "sh")
            .concat()
            .replace("8787", &port.to_string());
        rig.write("example", script);
        rig.sh(&format!(
            "mkdir data; cp -r '{PROJECT}/fixtures/v1/main' data; bash -eo pipefail example"
        ))
        .exits(0);
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_every_unit() {
    let rig = Rig::new();
    for unit in pages().iter().flat_map(|page| blocks(page, "ini")) {
        rig.write(
            &format!("units/{}", &unit.lines().next().unwrap()[2..]),
            unit.replace("/usr/local/bin/spool", BINARY),
        );
    }
    assert_eq!(
        (
            rig.sh("systemd-analyze verify units/*")
                .exits(0)
                .err
                .as_str(),
            rig.file_count("units")
        ),
        ("", 3)
    );
}
