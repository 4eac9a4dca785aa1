//! Every command that spool suggests works when it is pasted, in the state in which it was printed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{PROJECT, Rig, Running, rows, wait_for};

/// A command on a line of its own, or in backquotes in a hint or a warning.
static SUGGESTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^  (spool .*)$|^(?:hint|spool: warning): .*?`(spool [^`]*)`").unwrap()
});
/// Commands are found by their paths alone, and there is a second queue, so a command must name its spool and queue.
const PRELUDE: &str = r#"unset SPOOL_DIR; export EDITOR='sed -i -n 1s/.*/7/p'
sp() { spool --dir s --config other.toml -q a --table "$@"; }"#;
/// The output fails with the code in the file `code`, while there is one.
const OUTPUT: &str = "to = 'exec:exit $(cat code || echo 0)'";

struct Case<'a> {
    settings: &'a str,
    /// Gets the queue `a`, which has two events, into trouble. What it prints is searched too.
    script: &'a str,
    has_follower: bool,
    /// The subcommands that must be suggested, and no others.
    expected: &'a str,
}

impl Case<'_> {
    /// The suggestions of the script, of `status`, of the summary and of the alerts.
    fn set_up(&self) -> (Rig, Option<Running>, Vec<String>) {
        let rig = Rig::new();
        let settings = format!(
            "[queues.b]\n[queues.a]\nalert_command = 'cat >> alerts'\n{}\n",
            self.settings
        );
        rig.write("other.toml", settings);
        rig.chmod("other.toml", 0o644);
        let run = |script: &str| rig.sh(&format!("{PRELUDE}\nset +e\n{script}"));
        run(r#"sp enqueue -d '{"n":1}' -d '{"n":2}'; spool --dir s --config other.toml -q b enqueue -d 1"#).exits(0);
        let ran = run(self.script);
        let mut printed = ran.out + &ran.err;
        let follower = self.has_follower.then(|| {
            let last_run = || run("spool --dir s -q a status").row()["last_forward_at"].clone();
            let before = last_run();
            let follower = rig.start("--config other.toml forward --follow");
            wait_for(|| last_run() != before);
            printed.clear();
            follower
        });
        printed += &run("sp status; sp dlq summary").out;
        let found = SUGGESTION.captures_iter(&printed);
        let mut commands: Vec<String> = found.map(|it| it.extract::<1>().1[0].to_owned()).collect();
        for alert in rows(&rig.read("alerts")) {
            commands
                .extend(serde_json::from_value::<Vec<String>>(alert["resolve"].clone()).unwrap());
        }
        (rig, follower, commands)
    }

    #[track_caller]
    fn check(&self) {
        let (first, follower, commands) = self.set_up();
        let verbs: BTreeSet<&str> = commands.iter().map(|command| verb(command)).collect();
        assert_eq!(
            verbs,
            self.expected.split(' ').collect(),
            "{}: {commands:#?}",
            self.script
        );
        let mut state = Some((first, follower, commands.clone()));
        for index in 0..commands.len() {
            let (rig, follower, commands) = state.take().unwrap_or_else(|| self.set_up());
            let command = &commands[index];
            // The output is back, which changes nothing in the spool. A follower would notice.
            let mend = if self.has_follower { "" } else { "rm -f code" };
            let ran = rig.sh(&format!("{PRELUDE}\n{mend}\n{command}"));
            // These report by their exit code what they were suggested to find.
            let findings: &[i32] = match verb(command) {
                "check" => &[0, 2],
                "verify" | "repair" => &[0, 65],
                _ => &[0],
            };
            assert!(findings.contains(&ran.code.unwrap()), "{command}: {ran:?}");
            if matches!(verb(command), "status" | "summary" | "inspect" | "dump")
                && !self.has_follower
            {
                state = Some((rig, follower, commands));
            }
        }
    }
}

fn verb(command: &str) -> &str {
    let mut words = command.split(' ').skip(1);
    loop {
        match words.next().unwrap() {
            "--dir" | "--config" | "-q" => drop(words.next()),
            "dlq" | "defer" => {}
            verb => return verb,
        }
    }
}

/// Each is the settings beside the output, a script and the subcommands.
#[track_caller]
fn check_all(output: &str, has_follower: bool, cases: &[(&str, &str, &str)]) {
    for (settings, script, expected) in cases {
        let settings = &format!("{output}\n{settings}");
        Case {
            settings,
            script,
            has_follower,
            expected,
        }
        .check();
    }
}

#[test]
fn what_is_suggested_for_an_output_that_fails() {
    check_all(
        OUTPUT,
        false,
        &[
            ("", "echo 75 > code; sp forward", "forward status"),
            ("", "echo 1 > code; sp forward", "forward hold status"),
            (
                "",
                "echo 1 > code; sp forward; sp hold --all",
                "edit forward inspect purge replay status summary",
            ),
            (
                "on_outage = 'pause'",
                "echo 75 > code; sp forward",
                "edit inspect purge replay resume status summary",
            ),
            (
                "max_tries = 2\nretry_delay = '1ms'",
                "sp enqueue --delay 1h -d 1",
                "dump forward",
            ),
        ],
    );
    let endpoint = Endpoint::new(|_| 200);
    let url = format!("http://{}/", endpoint.address);
    let busy = Endpoint::new(|_| Reply::With(503, "Retry-After: 600\r\n".into(), String::new()));
    let script = format!("sp forward --to http://{}/", busy.address);
    check_all(
        &format!("to = '{url}'"),
        false,
        &[("", &script, "forward status")],
    );
}

#[test]
fn what_is_suggested_for_dead_letters() {
    let reject = "echo 65 > code; sp forward";
    let mend_one =
        "sp enqueue -d x; sp enqueue -d x; sp dlq edit $(sp dlq inspect --ids --limit 1)";
    check_all(
        OUTPUT,
        false,
        &[
            ("", reject, "edit inspect purge replay summary"),
            (
                "ordering = 'sequential'",
                reject,
                "edit inspect purge replay summary",
            ),
            (
                "order_key = '.payload.n'",
                reject,
                "edit inspect purge replay status summary",
            ),
            (
                "",
                "sp enqueue -d x; sp dlq replay --all",
                "edit inspect purge summary",
            ),
            ("", mend_one, "edit inspect purge replay summary"),
            (
                "",
                "sp enqueue --format lines -d x; sp hold --all",
                "edit inspect purge replay summary",
            ),
            (
                "",
                "sp hold --all; sp dlq edit --all --jq '.payload.a = 1' --archive undo",
                "edit inspect purge replay summary",
            ),
        ],
    );
}

#[test]
fn what_is_suggested_for_modes_settings_and_damage() {
    check_all(
        OUTPUT,
        false,
        &[
            ("", "sp pause; sp forward", "resume"),
            ("", "sp mode reject; sp enqueue -d 1", "mode"),
            (
                "",
                "sp mode reject --source 'a b'; sp enqueue --source 'a b' -d 1",
                "mode",
            ),
            ("", "sp mode defer; sp enqueue -d 1", "replay"),
            ("", "sp mode defer; sp enqueue -d 1; sp mode open", "replay"),
            ("", "sp forward --to -", "dump"),
            (
                "max_event_size = '100B'\n[[queues.a.from]]\nfolder = 'cod?'\ndelete = true\nsettle = '1ms'",
                "sp forward; seq 200 > code; sleep 0.01; sp forward",
                "check forward status",
            ),
            (
                "",
                "sp hold --all; sp pause; echo 'max_trys = 1' >> other.toml",
                "check inspect summary",
            ),
            (
                "",
                "truncate -s 70 s/queues/a/pending/*; sp verify",
                "repair",
            ),
            ("", "sleep 0.01; sp status --check --max-age 1ms", "forward"),
            ("", "sp forward --limit 1; sed -i /^to/d other.toml", "dump"),
        ],
    );
}

#[test]
fn what_is_suggested_after_an_edit_reaches_the_same_queues() {
    let rig = Rig::new();
    rig.configure("[queues.a]\ncopy_to = ['b']\n[queues.b]");
    let edit = "spool dlq edit --all-queues --all --jq '.payload.n = 2' --archive undo --table";
    rig.sh(&format!(
        "spool enqueue -q a -d {{}}; spool hold -q a --all; {edit} | grep replay | sh"
    ))
    .exits(0);
    assert_eq!(rig.numbers("dump -q a"), [2]);
}

#[test]
fn forward_is_not_suggested_where_it_would_be_refused() {
    check_all(
        OUTPUT,
        true,
        &[
            ("", "echo 75 > code; sp forward", "status"),
            ("", "sp forward; sp enqueue --delay 1h -d 1", "dump"),
        ],
    );
    check_all(
        "",
        false,
        &[
            ("", "sp forward --to 'exec:exit 75'", "status"),
            ("", ":", "dump"),
        ],
    );
}

/// This reaches the hints of states that the tests above do not make.
#[test]
fn every_command_that_the_source_names_has_those_subcommands_and_options() {
    let named = Regex::new(r"`spool ([a-z-][^`\\]*)`").unwrap();
    let blank = Regex::new(r"\{[a-z]*\}|\b(N|FILE|ID)\b").unwrap();
    let mut commands = BTreeSet::new();
    for file in walkdir::WalkDir::new(format!("{PROJECT}/src"))
        .into_iter()
        .flatten()
    {
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for found in code.flat_map(|line| named.captures_iter(line)) {
            let command = found[1]
                .split(" <")
                .next()
                .unwrap()
                .replace("{rest}", "status")
                .replace("{queues}", "");
            commands.insert(blank.replace_all(&command, "1").into_owned());
        }
    }
    assert!(commands.len() > 15);
    let rig = Rig::new();
    for command in commands {
        let ran = rig.run(&format!("{command} -h"));
        assert_eq!(ran.code, Some(0), "spool {command}: {}", ran.err);
    }
}
