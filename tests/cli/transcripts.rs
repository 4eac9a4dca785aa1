//! The manual's `shellsession` blocks, which show commands and what an 80-column terminal prints for them.
//!
//! Each page is typed into one shell, from top to bottom. Its `sh` blocks are run on the way and must succeed, and a
//! `toml` block that begins with `# spool.toml` becomes the settings.

use std::io::{BufReader, Read, Write};
use std::process::{ChildStdout, Stdio};
use std::sync::LazyLock;

use regex::Regex;

use crate::docs::{fenced_blocks, pages};
use crate::support::endpoint::closed_port;
use crate::support::{PROJECT, Rig, Running};

/// Runs the file `.command` each time a line is typed, and prints [`PROMPT`] when it has ended.
const SHELL: &str = r#"
stty cols 80 rows 24 -echo
status=0
while printf '\036' && read -r; do
    (exit $status)
    . ~/.command
    status=$?
done"#;
const PROMPT: char = '\x1e';
const QUESTION: &str = "[y/N] ";
/// What a progress bar prints to take itself off the screen.
const ERASE_LINE: &str = "\x1b[2K";

static ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b([0-9a-f]{8}(-[0-9a-f]{4}){3}-)?[0-9a-f]{12}\b").unwrap());
static TIME_OR_AGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d{4}-?\d\d-?\d\d[T ][\d:.]*\dZ?|\b\d+(s|m| ms)\b").unwrap());

struct Terminal {
    shell: Running,
    output: BufReader<ChildStdout>,
    rig: Rig,
    /// Words of the page, each with what stands for it in this run.
    stand_ins: Vec<(String, String)>,
}

impl Terminal {
    fn open(port: u16) -> Self {
        let rig = Rig::new();
        rig.write(".shell", SHELL);
        // Logstash's files, for the examples that read them.
        rig.sh(&format!(
            "mkdir data; cp -r '{PROJECT}/fixtures/v1/main' data"
        ))
        .exits(0);
        let mut command = rig.program("script");
        command.args(["-qec", "timeout --foreground 300 bash .shell", "/dev/null"]);
        command.env("TERM", "xterm").env("NO_COLOR", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = Running(command.spawn().unwrap());
        let home = rig.path("").to_str().unwrap().to_owned();
        let user = rig.sh("id -un").exits(0).out;
        let mut terminal = Self {
            output: BufReader::new(shell.0.stdout.take().unwrap()),
            shell,
            rig,
            stand_ins: vec![
                ("/home/you/".into(), home),
                (" you ".into(), format!(" {} ", user.trim())),
                (":8787".into(), format!(":{port}")),
            ],
        };
        terminal.read_to_prompt();
        terminal
    }

    fn type_line(&mut self, line: &str) {
        writeln!(self.shell.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Answers yes to any question.
    fn read_to_prompt(&mut self) -> String {
        let mut printed = Vec::new();
        loop {
            let byte = self.output.by_ref().bytes().next();
            let byte = byte.expect("the shell has ended").unwrap();
            if char::from(byte) == PROMPT {
                break;
            }
            printed.push(byte);
            if printed.ends_with(QUESTION.as_bytes()) {
                self.type_line("y");
                printed.extend(b"y\n");
            }
        }
        let mut screen = String::new();
        for line in String::from_utf8(printed).unwrap().lines() {
            screen += line.rsplit(ERASE_LINE).next().unwrap();
            screen.push('\n');
        }
        screen
    }

    fn run(&mut self, command: &str) -> String {
        let mut command = command.to_owned();
        for (shown, real) in &self.stand_ins {
            command = command.replace(shown, real);
        }
        self.rig.write(".command", command);
        self.type_line("");
        let mut printed = self.read_to_prompt();
        for (shown, real) in &self.stand_ins {
            printed = printed.replace(real, shown);
        }
        printed
    }

    fn run_script(&mut self, script: &str) {
        let printed = self.run(&format!("set -e\n{script}set +e"));
        assert_eq!(self.run("echo $?"), "0\n", "{script}{printed}");
    }

    /// Later commands may use the ids that `shown` has.
    fn check(&mut self, command: &str, shown: &str) {
        let printed = self.run(command);
        assert!(
            lasting_words(&printed) == lasting_words(shown),
            "$ {command}printed\n{printed}and the manual shows\n{shown}"
        );
        for (shown, real) in ID.find_iter(shown).zip(ID.find_iter(&printed)) {
            let short = |id: &str| id[id.len() - 12..].to_owned();
            let pair = (short(shown.as_str()), short(real.as_str()));
            self.stand_ins.push(pair);
        }
    }
}

/// The words of `text`, less what differs from one run to the next.
fn lasting_words(text: &str) -> Vec<String> {
    let text = ID.replace_all(text, "ID");
    let text = TIME_OR_AGE.replace_all(&text, "TIME");
    text.split_whitespace().map(str::to_owned).collect()
}

/// Each command of a block, with the output that follows it.
fn exchanges(block: &str) -> Vec<(String, String)> {
    let mut exchanges: Vec<(String, String)> = Vec::new();
    for line in block.split_inclusive('\n') {
        if let Some(command) = line.strip_prefix("$ ") {
            exchanges.push((command.to_owned(), String::new()));
            continue;
        }
        let (command, output) = exchanges.last_mut().expect("a block begins with $");
        if command.ends_with("\\\n") {
            command.push_str(line);
        } else {
            output.push_str(line);
        }
    }
    exchanges
}

pub fn has_transcript(page: &str) -> bool {
    fenced_blocks(page).any(|(language, _)| language == "shellsession")
}

#[test]
#[ignore = "needs script, jq and curl"]
fn every_transcript_shows_what_a_terminal_prints() {
    let mut commands = 0;
    for page in pages().iter().filter(|page| has_transcript(page)) {
        let (_held, port) = closed_port();
        let mut terminal = Terminal::open(port);
        for (language, block) in fenced_blocks(page) {
            match language {
                "sh" => terminal.run_script(block),
                "toml" if block.starts_with("# spool.toml\n") => terminal.run_script(&format!(
                    "(umask 022; mkdir -p \"$SPOOL_DIR\"; cat > \"$SPOOL_DIR/spool.toml\") <<'END'\n{block}END\n"
                )),
                "shellsession" => {
                    for (command, shown) in exchanges(block) {
                        terminal.check(&command, &shown);
                        commands += 1;
                    }
                }
                _ => {}
            }
        }
    }
    assert!(commands >= 20, "{commands} commands");
}
