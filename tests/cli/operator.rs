//! What a person sees: help, errors, tables and prompts.

use std::fmt::Write;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events, wait_for};

/// The help of this command and of all under it.
fn helps(rig: &Rig, command: &str) -> Vec<String> {
    let help = rig.run(&format!("{command} --help")).exits(0).out;
    // The commands of `spool` itself come in groups, between its usage and its options.
    let listed: Vec<&str> = if command.is_empty() {
        let lines = help.lines().skip_while(|line| !line.starts_with("Usage:"));
        lines.take_while(|line| *line != "Options:").collect()
    } else {
        let lines = help.lines().skip_while(|line| *line != "Commands:");
        lines.take_while(|line| !line.is_empty()).collect()
    };
    let names = listed
        .into_iter()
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
fn every_short_help_fits_one_screen_and_the_common_options_are_explained_once() {
    let rig = Rig::new();
    let mut pages = Vec::new();
    for (n, long) in helps(&rig, "").iter().enumerate() {
        assert_eq!(long.contains("Print JSON, even"), n == 0, "{long}");
        assert!(long.contains("--lock-timeout"), "{long}");
        let usage = long.lines().find(|line| line.starts_with("Usage:"));
        let words = usage.unwrap().split(' ').skip(2);
        let command: Vec<_> = words.take_while(|it| !it.starts_with(['[', '<'])).collect();
        let short = rig.run(&format!("{} -h", command.join(" "))).exits(0).out;
        let fits = |line| console::measure_text_width(line) <= 80;
        assert!(
            short.lines().count() < 24 && short.lines().all(fits),
            "{short}"
        );
        assert!(n == 0 || short.contains("\nExamples:\n"), "{short}");
        pages.push(short);
    }
    assert_eq!(rig.sh("unset SPOOL_DIR; spool").exits(2).err, pages[0]);
    assert_eq!(
        rig.run("help dlq purge").exits(0).out,
        rig.run("dlq purge --help").out
    );
    insta::assert_snapshot!("short_help", pages.join("========\n"));
}

#[test]
fn the_help_leads_with_five_commands_and_has_a_group_for_every_other() {
    let rig = Rig::new();
    let help = rig.run("--help").exits(0).out;
    let (commands, _) = help.split_once("\nOptions:\n").unwrap();
    let first = commands.split("\n\n").nth(2).unwrap().lines().skip(1);
    let first: Vec<_> = first
        .flat_map(|line| line.split_whitespace().next())
        .collect();
    assert_eq!(first, ["enqueue", "forward", "status", "dlq", "init"]);
    assert!(!commands.contains("Other commands:"), "{commands}");
    assert!(commands.lines().all(|line| line.len() <= 80), "{commands}");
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
        "printf '[defaults]\\nmax_trys = 3' > s/spool.toml; spool enqueue -d 1",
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
            rig.run("dlq summary --table --by code")
                .out
                .contains("messages differ"),
            differ
        );
    }
}

#[test]
fn status_says_when_a_running_forwarder_will_have_caught_up() {
    let rig = Rig::holding(5000, "to = 'exec:sleep 0.01'\nbatch = 1");
    rig.run("forward --limit 10").exits(0);
    let _follower = rig.start("forward --follow");
    let table = || rig.sh("COLUMNS=200 spool status --table").out;
    crate::support::wait_for(|| table().contains("should have caught up in about"));
}

#[test]
fn status_gives_a_rate_only_while_a_backlog_drains() {
    let rig = Rig::holding(40, "to = 'exec:sleep 0.01'\nbatch = 1");
    let pace = || ["rate", "eta_seconds"].map(|field| rig.status()[field].as_f64());
    assert_eq!(pace(), [None; 2]);
    rig.run("forward --limit 10").exits(0);
    let [rate, eta] = pace().map(Option::unwrap);
    assert!(rate > 0.0 && rate <= 100.0 && eta >= 1.0, "{rate} {eta}");
    let table = rig.sh("COLUMNS=200 spool status --table").out;
    assert!(
        table.contains("has 30 events waiting, and no forwarder is running"),
        "{table}"
    );
    assert!(table.contains("  spool -q default forward\n"), "{table}");
    rig.run("pause").exits(0);
    assert_eq!(pace(), [None; 2]);
    rig.sh("spool resume; spool forward").exits(0);
    assert_eq!(pace(), [None; 2]);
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
fn check_says_why_when_the_status_line_does_not() {
    let rig = Rig::holding(1, "");
    rig.sh("sleep 0.01; spool status --check --max-age 1ms")
        .exits(69)
        .says("default has an event that has waited");
}

#[test]
fn check_fails_while_a_queue_with_work_stays_locked() {
    let rig = Rig::holding(1, "");
    let lock = std::fs::File::open(rig.path("s/queues/default")).unwrap();
    lock.lock().unwrap();
    assert_eq!(rig.status()["state"], "ready");
    let ran = rig.run("status --check --lock-timeout 10ms").exits(75);
    assert_eq!(ran.says("locked by another process").row()["pending"], 1);
    let metrics = || rig.run("status --prometheus --lock-timeout 10ms").out;
    assert!(metrics().contains("spool_locked{queue=\"default\"} 1"));
    lock.unlock().unwrap();
    assert!(metrics().contains("spool_locked{queue=\"default\"} 0"));
    rig.run("status --check --lock-timeout 10ms").exits(0);
}

#[test]
fn check_fails_for_a_queue_that_cannot_be_read_or_locked() {
    for (spoil, code, words) in [
        ("rm pending/*", 65, "cannot be read"),
        ("truncate -s 70 pending/*", 65, "cannot be read"),
        ("rm state", 69, "state is lost"),
        ("rm -r pending; touch pending", 1, "pending"),
    ] {
        let rig = Rig::holding(3, "");
        rig.sh(&format!("cd s/queues/default; {spoil}")).exits(0);
        let before = rig.files("s/queues");
        rig.run("status --check").exits(code).says(words);
        assert!(rig.files("s/queues") == before, "{spoil}");
    }
}

#[test]
fn a_transaction_log_is_overdue_only_if_it_has_an_output() {
    let rig = Rig::holding(2, "transaction_log = 'log'");
    rig.sh("spool forward -q default --to -; sleep 0.01")
        .exits(0);
    let table = rig.run("status --check --max-age 1ms --table").exits(0).out;
    assert_eq!(table.lines().count(), 3, "{table}");
    let metrics = rig.run("status --prometheus").out;
    assert!(
        metrics.contains("age_seconds{queue=\"log\"} 0\n"),
        "{metrics}"
    );
    rig.configure("transaction_log = 'log'\n[queues.log]\nto = 'file:out'");
    rig.run("status --check --max-age 1ms")
        .exits(69)
        .says("log has");
}

#[test]
fn lost_events_are_said_to_be_in_quarantine_only_if_they_are() {
    for (spoil, is_kept) in [
        ("rm $f", false),
        ("truncate -s 64 $f", false),
        ("printf XXXX | dd of=$f bs=1 seek=100 conv=notrunc", true),
    ] {
        let rig = Rig::holding(3, "");
        rig.sh(&format!("f=$(ls s/queues/default/pending/*); {spoil}"))
            .exits(0);
        let ran = rig.run("forward --to -").exits(65);
        let ran = ran.says("events could not be read");
        assert_eq!(ran.err.contains("quarantine"), is_kept, "{}", ran.err);
        assert_eq!(rig.path("s/queues/default/quarantine").exists(), is_kept);
    }
}

#[test]
#[ignore = "needs faketime"]
fn a_time_from_a_clock_that_was_ahead_is_overdue_and_is_shown_as_ahead() {
    let endpoint =
        Endpoint::new(|_| Reply::With(503, "Retry-After: 600\r\n".into(), String::new()));
    let ahead = "faketime -f +366d spool";
    for script in [
        format!("{ahead} enqueue -d 1"),
        // A recent retry does not hide the pending event behind it.
        format!(
            "spool enqueue -d 1; spool hold --all; spool dlq replay --all; {ahead} enqueue -d 2"
        ),
        format!("spool enqueue -d 1; {ahead} forward --to 'exec:exit 65' --max-tries 2"),
        format!(
            "spool enqueue -d 1; {ahead} forward --to http://{}",
            endpoint.address
        ),
    ] {
        let rig = Rig::new();
        rig.sh(&script);
        let ran = rig.run("status --check --max-age 1h").exits(69);
        let status = ran.says("365d ahead of this clock").row();
        assert!(status["not_before"].is_null(), "{status}");
        let table = rig.run("status --table").out;
        assert!(!table.contains("0s ago"), "{table}");
        let metrics = rig.run("status --prometheus").out;
        assert!(
            metrics.contains("age_seconds{queue=\"default\"} 3162"),
            "{metrics}"
        );
    }
    let rig = Rig::new();
    rig.sh(&format!("{ahead} enqueue -d 1; {ahead} hold --all"))
        .exits(0);
    for command in [
        "dlq inspect",
        "dlq summary",
        "dlq inspect $(spool dlq inspect --ids)",
    ] {
        let shown = rig.sh(&format!("spool --table {command}")).exits(0).out;
        assert!(shown.contains("365d ahead"), "{shown}");
    }
}

#[test]
#[ignore = "needs faketime and tmux"]
fn a_confirmed_purge_takes_what_was_counted_whatever_the_clock_said() {
    let rig = Rig::holding(3, "");
    rig.sh("faketime -f +366d spool hold --all --limit 2")
        .exits(0);
    let tmux = |line: &str| rig.sh(&format!("tmux -S tmux {line}")).out;
    tmux(
        "new-session -d \"PATH='$PATH' timeout --foreground 300 spool dlq purge --all; touch done\"",
    );
    wait_for(|| tmux("capture-pane -p").contains("purge 2 dead letters"));
    // One letter goes, and another dies in the past, while the question is open.
    rig.sh("spool dlq purge --all --limit 1; faketime -f -1d spool hold --all")
        .exits(0);
    tmux("send-keys y Enter");
    wait_for(|| rig.path("done").exists());
    assert_eq!(rig.numbers("dlq inspect"), [3]);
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
    rig.write("s/spool.toml", enabled.join("\n") + "\n");
    assert_eq!(rig.run("init --json").exits(0).row()["wrote_config"], false);
    assert_eq!(rig.run("status -q orders").exits(0).row()["state"], "ready");
    rig.sh("echo '[defaults]' >> s/spool.toml; spool check")
        .exits(2)
        .says("write each [table] once");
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
    type_until("spool dlq summary", "--cause");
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
