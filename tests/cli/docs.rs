//! The examples in the documentation.

use std::path::{Path, PathBuf};

use crate::support::endpoint::closed_port;
use crate::support::{BINARY, PROJECT, Rig};
use crate::transcripts::has_transcript;

fn page_paths() -> Vec<PathBuf> {
    let mut paths = vec![Path::new(PROJECT).join("README.md")];
    for entry in std::fs::read_dir(format!("{PROJECT}/docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            paths.push(path);
        }
    }
    paths
}

pub fn pages() -> Vec<String> {
    let read = |path| std::fs::read_to_string(path).unwrap();
    page_paths().into_iter().map(read).collect()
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

/// The language and the text of each block.
pub fn fenced_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.split_once('\n'))
}

pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let chosen = fenced_blocks(page).filter(|block| block.0 == language);
    chosen.map(|(_, text)| text).collect()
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
        if config.contains(".from]]") && !needs_missing_feature(&config) {
            command = "check";
        } else if config.contains("\nto = ") && !needs_missing_feature(&config) {
            command = "forward";
            forwarded += 1;
        }
        let script = format!("KAFKA_PASSWORD=x spool --config s/given.toml {command}");
        let ran = rig.sh(&script).exits(0);
        assert!(!ran.out.contains("misconfigured"), "{}", ran.err);
    }
    assert!(forwarded > 0);
}

fn needs_missing_feature(config: &str) -> bool {
    let features = [
        ("amqp:", cfg!(feature = "amqp")),
        ("amqps:", cfg!(feature = "amqp")),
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
        // Such a page's blocks are run in turn with its transcripts.
        if has_transcript(&page) {
            continue;
        }
        let rig = Rig::new();
        let (_held, port) = closed_port();
        let script = blocks.concat().replace("8787", &port.to_string());
        let mut configs = self::blocks(&page, "toml").into_iter();
        if let Some(config) = configs.find(|it| it.starts_with("# spool.toml\n")) {
            rig.configure(config);
        }
        rig.write("example", script);
        rig.sh("bash -eo pipefail example").exits(0);
    }
    assert!(examples >= 8, "{examples} shell examples");
}

#[test]
#[cfg(feature = "sqlite")]
fn the_recipe_takes_a_table_to_an_api_through_an_outage() {
    use crate::support::endpoint::Endpoint;

    let api = Endpoint::new(|_| 503);
    let page = std::fs::read_to_string(format!("{PROJECT}/docs/recipes.md")).unwrap();
    let host = format!("http://{}", api.address);
    let rig = Rig::new();
    rig.configure(&blocks(&page, "toml")[0].replace("https://api.example.com", &host));
    rig.write("s/token", "made-up-secret");
    let shop = rusqlite::Connection::open(rig.path("s/shop.db")).unwrap();
    let run = |sql| shop.execute_batch(sql).unwrap();
    run("CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, n INTEGER)");
    rig.run("check --connect").exits(0);
    run("INSERT INTO orders (n) VALUES (1), (2)");
    rig.run("forward").exits(75);
    api.answer(|_| 200);
    run("INSERT INTO orders (n) VALUES (3)");
    rig.run("forward").exits(0);
    assert_eq!(api.taken(), [1, 2, 3]);
    let found = rig.run("find --where .payload.n==2").exits(0).row();
    assert_eq!(found["lane"], "delivered");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_every_unit() {
    let rig = Rig::new();
    for unit in all_blocks("ini", 1) {
        rig.write(
            &format!("units/{}", &unit.lines().next().unwrap()[2..]),
            unit.replace("/usr/local/bin/spool", BINARY),
        );
    }
    assert_eq!(rig.sh("systemd-analyze verify units/*").exits(0).err, "");
    assert_eq!(rig.file_count("units"), 1);
}

/// The name by which a link reaches this heading.
fn anchor(heading: &str) -> String {
    let mut words = heading.trim_start_matches(['#', ' ']).to_lowercase();
    words.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
    words.replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let link = regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let readme = std::fs::read_to_string(format!("{PROJECT}/README.md")).unwrap();
    let mut links = 0;
    for path in page_paths() {
        let page = std::fs::read_to_string(&path).unwrap();
        let name = path.strip_prefix(PROJECT).unwrap().display().to_string();
        let is_listed = name == "README.md" || readme.contains(&format!("]({name})"));
        assert!(is_listed, "README.md has no link to {name}");
        for found in link.captures_iter(&page) {
            links += 1;
            let target = match &found[1] {
                "" => path.clone(),
                file => path.with_file_name(file),
            };
            assert!(target.exists(), "{name}: {}", &found[0]);
            let Some(section) = found.get(2) else {
                continue;
            };
            let text = std::fs::read_to_string(target).unwrap();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            let is_there = headings.any(|heading| anchor(heading) == section.as_str());
            assert!(is_there, "{name}: {}", &found[0]);
        }
    }
    assert!(links >= 50, "{links} links");
}
