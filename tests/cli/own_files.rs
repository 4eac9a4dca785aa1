//! Events are not written where they would do harm: in spool's own files, or as codes to a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::FromRawFd;
use std::ptr::null_mut;

use crate::support::Rig;

#[test]
fn an_event_that_names_one_of_spools_own_files_is_rejected() {
    for (path, value) in [
        ("{{ .payload }}.toml", "spool"),
        ("./{{ .payload }}", "reserve"),
        ("./{{ .payload }}", "token"),
        ("./{{ .payload }}/default/state", "queues"),
        ("../{{ .payload }}/spool.toml", "link"),
        ("new-{{ .payload }}/../spool.toml", "folder"),
    ] {
        let rig = Rig::new();
        rig.configure(&format!("to = 'file:{path}'\nsmtp_ca_file = 'token'"));
        rig.sh(&format!("ln -s s link; spool enqueue -d '\"{value}\"'"))
            .exits(0);
        let settings = rig.read("s/spool.toml");
        rig.run("forward").exits(65);
        let letter = rig.letters().remove(0).to_string();
        assert!(letter.contains("own files"), "{path}: {letter}");
        assert_eq!(rig.read("s/spool.toml"), settings);
        assert_eq!(rig.lanes(), [0, 0, 1, 0]);
    }
}

#[test]
fn a_path_that_is_one_of_spools_own_files_is_refused() {
    let rig = Rig::holding(1, "");
    rig.write("other.toml", "");
    rig.run("backup copy").exits(0);
    let mut outputs = vec![
        "file:s/spool.toml",
        "file:s/queues/default/state",
        "file:s/queues/{{.id}}",
        "file:copy/reserve",
        "file:other.toml --config other.toml",
    ];
    if cfg!(feature = "sqlite") {
        outputs.push("sqlite:s/queues/default/write.lock --db-table t");
    }
    for to in outputs {
        let line = format!("forward --to {to}");
        rig.run(&line).exits(2).says("own files");
    }
    rig.run("forward --to file:reserve").exits(0);
    assert_eq!(rig.read("reserve"), "{\"n\":1}\n");
}

/// The side from which a terminal reads what to show, and the side that a program writes to.
fn open_terminal() -> (File, File) {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: the last three arguments may be null, and nothing else owns the new descriptors.
    unsafe {
        let opened = libc::openpty(
            &mut screen,
            &mut terminal,
            null_mut(),
            null_mut(),
            null_mut(),
        );
        assert_eq!(opened, 0);
        (File::from_raw_fd(screen), File::from_raw_fd(terminal))
    }
}

#[test]
fn a_terminal_is_given_no_control_characters() {
    for to in ["-", "file:/dev/stdout"] {
        let (screen, terminal) = open_terminal();
        let rig = Rig::new();
        rig.feed("enqueue --format lines", "a\x1b[31mb\n").exits(0);
        let mut forward = rig.command(&format!("forward --quiet --to {to}"));
        forward.stdout(terminal.try_clone().unwrap());
        assert!(forward.status().unwrap().success());
        let shown = BufReader::new(screen).lines().next();
        assert_eq!(shown.unwrap().unwrap(), r"a\u{1b}[31mb");
    }
}

#[test]
fn no_option_writes_to_one_of_spools_own_files() {
    let rig = Rig::holding(1, "token_file = 'token'");
    rig.run("hold --all").exits(0);
    let before = rig.files("s");
    for command in [
        "dlq purge --all --archive",
        "defer purge --all --archive",
        "dlq edit --all --jq .payload.n=2 --archive",
        "status --log-file",
        "backup",
    ] {
        for path in ["spool.toml", "token", "queues/default/state", "queues/new"] {
            let line = format!("{command} s/{path}");
            rig.run(&line).exits(2).says("own files");
        }
    }
    assert!(rig.files("s") == before);
}
