//! What a person sees: help, errors, tables and prompts.

use std::fmt::Write;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events, wait_for};

/// The help of this command and of all under it.
fn helps(rig: &Rig, command: &str) -> Vec<String> {
    let help = rig.run(&format!("{command} --help")).exits(0).out;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let under: Vec<String> = names
        .flat_map(|name| helps(rig, &format!("{command} {name}")))
        .collect();
    [vec![help], under].concat()
}

#[test]
fn every_help_ends_with_examples() {
    let mut all = helps(&Rig::new(), "");
    for (n, help) in all.iter_mut().enumerate() {
        let (before, examples) = help.split_once("\nExamples:\n").unwrap();
        assert!(
            examples.lines().all(|line| line.starts_with("  ")),
            "{help}"
        );
        // The options that every command has are kept once.
        *help = format!(
            "{}\nExamples:\n{examples}",
            if n == 0 {
                before
            } else {
                before.split("\nCommon options:").next().unwrap()
            }
        );
    }
    insta::assert_snapshot!("help", all.join("\n========\n"));
}

#[test]
fn common_errors_say_what_to_do_next() {
    let (rig, mut transcript) = (Rig::new(), String::new());
    for line in [
        "spool status",
        "spool enqueue missing.json",
        "spool enqueue -d \"{'a':1}\"",
        "spool forward",
        "spool forward --to ftp://example.com",
        "spool forward --to - --retry-delay 5",
        "spool enqueue -d 1; spool forward --to 'exec:exit 75'",
        "spool dlq purge",
        "spool dlq purge --since yesterday",
        "spool dlq purge --where '.a >'",
        "spool dlq inspect 0123456789ab",
        "spool status -q defualt",
        "spool pause; spool forward --to -",
        "spool mode reject; spool enqueue -d 1",
        "spool enqueue -q other -d 1; spool hold --all",
        "printf '[defaults]\\nmax_trys = 3' > s/spool.toml; spool status",
    ] {
        let ran = rig.sh(line);
        writeln!(
            transcript,
            "$ {line}\n{}{}exit {}\n",
            ran.out,
            ran.err,
            ran.code.unwrap()
        )
        .unwrap();
    }
    insta::assert_snapshot!(
        "errors",
        transcript.replace(rig.path("").to_str().unwrap(), "")
    );
}

fn troubled() -> Rig {
    let endpoint = Endpoint::new(|_| {
        Reply::With(
            422,
            String::new(),
            format!("\x1b[2J宽宽 {}", "no such currency ".repeat(30)),
        )
    });
    let rig = Rig::holding(3, &(endpoint.to() + "ordering = 'sequential'"));
    rig.run("forward").exits(69);
    rig
}

#[test]
fn tables_fit_the_width_and_obey_no_escape_from_outside() {
    let rig = troubled();
    for columns in [80, 160] {
        let script = "for c in status dump 'dlq inspect' 'dlq summary' \"dlq inspect $(spool dlq inspect --ids)\"; do spool --table $c; done";
        let shown = rig
            .sh(&format!("export COLUMNS={columns}; {script}"))
            .exits(0)
            .out;
        assert!(
            shown
                .lines()
                .all(|line| console::measure_text_width(line) <= columns)
                && !shown.contains('\x1b'),
            "{shown}"
        );
        assert!(
            shown.contains("is blocked by one that failed") && shown.contains('█'),
            "{shown}"
        );
    }
}

#[test]
fn the_commands_that_status_suggests_can_be_pasted() {
    let rig = troubled();
    let advice = rig.run("status --table").out;
    let commands: Vec<&str> = advice
        .lines()
        .filter(|line| line.starts_with("  spool "))
        .collect();
    assert_eq!(rig.sh(commands[0]).exits(0).row()["payload"]["n"], 1);
    rig.sh(commands[3]).exits(0);
    assert_eq!(
        (rig.lanes(), &rig.status()["state"]),
        ([2, 0, 0, 0], &"ready".into())
    );
}

#[test]
fn the_advice_for_a_pause_by_outage_leaves_no_event_behind() {
    let rig = Rig::holding(3, "on_outage = 'pause'");
    rig.run("forward --to 'exec:exit 75'").exits(69);
    rig.sh("spool status --table | grep '^  spool' | sh")
        .exits(0);
    assert_eq!(rig.run("forward --to -").exits(0).out, events(1..=3));
}

#[test]
fn status_says_when_the_settings_would_not_be_obeyed() {
    let rig = Rig::holding(1, "to = 'file:out'");
    let is_said = || {
        rig.sh("COLUMNS=500 spool status --table")
            .exits(0)
            .out
            .contains("not obeyed")
    };
    assert!(!is_said());
    rig.chmod("s/spool.toml", 0o660);
    assert!(is_said());
}

#[test]
fn a_summary_says_when_one_row_has_several_messages() {
    for (complaint, differ) in [("echo no", false), ("cat", true)] {
        let rig = Rig::holding(2, &format!("to = 'exec:{complaint} >&2; exit 65'"));
        rig.run("forward").exits(65);
        assert_eq!(rig.run("dlq summary").row()["messages_differ"], differ);
        assert_eq!(
            rig.run("dlq summary --table")
                .out
                .contains("messages differ"),
            differ
        );
    }
}

#[test]
fn check_fails_from_damage_until_repair() {
    let rig = Rig::holding(3, "");
    let (path, mut bytes) = rig.files("s/queues/default/pending").remove(0);
    bytes[100] ^= 1;
    std::fs::write(path, bytes).unwrap();
    rig.run("forward --to -").exits(65);
    rig.run("status --check").exits(65);
    rig.run("repair");
    rig.run("status --check").exits(0);
}

#[test]
fn a_summary_suggests_only_commands_that_reach_what_it_shows() {
    let rig = troubled();
    assert!(
        !rig.run("dlq summary --table --since 1h")
            .exits(0)
            .out
            .contains("dlq purge")
    );
    rig.sh(
        "spool hold --limit 1 --all; spool hold --all; spool dlq summary --table | tail -n 1 | sh",
    )
    .exits(0);
    assert_eq!(rig.numbers("dlq inspect"), [1]);
}

#[test]
fn check_gives_the_exit_code_of_the_worst_trouble() {
    let rig = Rig::holding(2, "");
    for (script, flags, code) in [
        (":", "", 0),
        ("sleep 0.01", "--max-age 1ms", 69),
        ("spool hold --limit 1 --all", "--max-age 1h", 65),
        ("spool forward --to 'exec:exit 75'", "", 75),
        ("spool pause", "", 69),
    ] {
        rig.sh(script);
        rig.run(&format!("status --check {flags}")).exits(code);
    }
}

#[test]
fn every_setting_that_init_writes_is_valid_and_a_second_init_changes_nothing() {
    let rig = Rig::new();
    rig.run("init").exits(0);
    let is_setting = |line: &&str| line.contains(" = ") || line.starts_with('[');
    let enabled: Vec<String> = rig
        .read("s/spool.toml")
        .lines()
        .map(|line| {
            line.strip_prefix("# ")
                .filter(is_setting)
                .unwrap_or(line)
                .to_owned()
        })
        .collect();
    rig.write("s/spool.toml", enabled.join("\n"));
    assert_eq!(rig.run("init --json").exits(0).row()["wrote_config"], false);
    assert_eq!(rig.status()["queue"], "orders");
}

#[test]
fn completions_and_manual_pages_come_from_the_options() {
    let rig = Rig::new();
    assert!(["bash", "zsh", "fish"].iter().all(|shell| {
        rig.run(&format!("completions {shell}"))
            .exits(0)
            .out
            .contains("older-than")
    }));
    rig.run("man --out man").exits(0);
    assert!(
        rig.read("man/spool-dlq-purge.1").contains("archive")
            && rig.run("man dlq purge").exits(0).out.contains("archive")
    );
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    assert!(
        troubled()
            .sh("spool status --prometheus > m; promtool check metrics < m; cat m")
            .exits(0)
            .out
            .contains("oldest_pending_age_seconds{")
    );
}

#[test]
#[ignore = "needs tmux"]
fn on_a_terminal_a_purge_asks_first_and_colour_can_be_turned_off() {
    let rig = troubled();
    let tmux = |line: &str| rig.sh(&format!("tmux -S tmux {line}")).out;
    let type_until = |keys: &str, words: &str| {
        tmux(&format!("send-keys '{keys}' Enter"));
        wait_for(|| tmux("capture-pane -p").contains(words));
    };
    tmux(
        "new-session -d -x 80 -y 60 timeout 300 sh -c \"PATH='$PATH' exec sh -i\""
            .replace("timeout", "timeout --foreground")
            .as_str(),
    );
    type_until("NO_COLOR=1 spool status", "dlq summary");
    assert!(!tmux("capture-pane -pe").contains('\x1b'));
    type_until("spool dlq summary", "--code");
    assert!(tmux("capture-pane -pe").contains('\x1b'));
    type_until(
        "spool dlq purge --all",
        "purge 1 dead letter (1 of the 1 in default)? [y/N]",
    );
    type_until("", "nothing was changed");
    tmux("send-keys 'spool dlq purge --all' Enter");
    type_until("y", "purged 1 dead letter");
    tmux("kill-server");
}
