//! The outputs `exec:`, `file:` and `-`.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::{BINARY, Rig, Running, events, rows, upto, wait_for};

/// Events that together are larger than a pipe's buffer.
fn padded(count: u64, bytes: usize) -> String {
    let pad = "x".repeat(bytes);
    (1..=count)
        .map(|n| format!("{{\"n\":{n},\"pad\":\"{pad}\"}}\n"))
        .collect()
}

/// The `n` of each line, sorted. Every line must be one whole event.
fn numbers_in(text: &str) -> Vec<u64> {
    let number = |line| {
        let event: serde_json::Value = serde_json::from_str(line).expect("a line is an event");
        event["n"].as_u64().unwrap()
    };
    let mut numbers: Vec<u64> = text.lines().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// Makes the FIFO `fifo`, and holds it open without reading.
fn stalled_fifo(rig: &Rig) -> File {
    rig.sh("mkfifo fifo").exits(0);
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    options.open(rig.path("fifo")).unwrap()
}

fn read_available(mut fifo: &File) -> String {
    let mut bytes = Vec::new();
    let _ = fifo.read_to_end(&mut bytes);
    String::from_utf8(bytes).unwrap()
}

fn has_unread(fifo: &File) -> bool {
    rustix::io::ioctl_fionread(fifo).unwrap() > 0
}

#[test]
fn a_closed_stdout_consumes_nothing() {
    let rig = Rig::holding(3, "in_doubt = 'hold'");
    for to in [
        "-",
        "file:/dev/stdout",
        "file:/dev/fd/1",
        "exec:cat",
        "exec:cat > /dev/stdout",
    ] {
        rig.sh(&format!("spool forward --to '{to}' >&-"))
            .exits(75)
            .says("stdout is closed");
        assert_eq!(rig.lanes(), [3, 0, 0, 0], "{to}");
    }
}

#[test]
fn a_closed_stdout_stops_no_output_that_does_not_use_it() {
    for to in ["file:out", "file:/dev/null", "exec:cat >> out"] {
        let rig = Rig::holding(2, "");
        rig.sh(&format!("spool forward --to '{to}' >&-; spool status >&-"))
            .exits(0);
        assert_eq!(rig.lanes(), [0; 4], "{to}");
    }
}

#[test]
fn a_stdout_sent_to_dev_null_on_purpose_consumes() {
    // Opened for reading too, it is just what the runtime puts in place of a closed one.
    for redirection in ["> /dev/null", "1<> /dev/null"] {
        for to in ["-", "file:/dev/stdout", "exec:cat"] {
            let rig = Rig::holding(2, "");
            rig.sh(&format!("spool forward --to {to} {redirection}"))
                .exits(0);
            assert_eq!(rig.lanes(), [0; 4], "{to} {redirection}");
        }
    }
}

#[test]
fn writers_that_share_a_file_or_a_fifo_leave_only_whole_lines() {
    // The shell holds the FIFO open, so that its reader outlasts each of the writers.
    let through_fifo = "mkfifo out; cat out > got & exec 3> out";
    for prepare in ["ln -s got out", through_fifo] {
        let rig = Rig::new();
        for queue in ["a", "b", "c"] {
            rig.feed(&format!("enqueue -q {queue}"), padded(200, 20_000))
                .exits(0);
        }
        rig.sh(&format!(
            "{prepare}
            send='spool forward --to file:out --concurrency 8 --batch 3'
            $send -q a & a=$!; $send -q b & b=$!; $send -q c; wait $a; wait $b
            exec 3>&-; wait"
        ))
        .exits(0);
        let thrice: Vec<u64> = upto(200).into_iter().flat_map(|n| [n; 3]).collect();
        assert_eq!(numbers_in(&rig.read("got")), thrice, "{prepare}");
    }
}

#[test]
fn a_line_that_was_cut_short_is_not_joined_to_the_next() {
    let rig = Rig::holding(1, "");
    rig.write("out", "{\"n\":");
    rig.sh("flock out spool forward --to file:out").exits(0);
    assert_eq!(rig.read("out"), "{\"n\":\n{\"n\":1}\n");
}

#[test]
#[ignore = "needs root"]
fn a_file_is_created_in_a_folder_that_cannot_be_listed() {
    let rig = Rig::new();
    rig.sh(&format!(
        "mkdir -m 733 drop; mkdir s; chown nobody s; cp '{BINARY}' spool
        setpriv --reuid nobody --regid nogroup --clear-groups \
            sh -ec './spool enqueue -d 1; ./spool forward --to file:drop/out'"
    ))
    .exits(0);
    assert_eq!(rig.read("drop/out"), "1\n");
}

#[test]
fn a_fifo_with_no_reader_is_an_outage() {
    let rig = Rig::holding(3, "in_doubt = 'hold'");
    rig.sh("mkfifo fifo; spool forward --to file:fifo --timeout 50ms")
        .exits(75)
        .says("no reader");
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn a_reader_that_stops_at_the_end_of_a_fifo_gets_every_batch() {
    let rig = Rig::holding(50, "");
    rig.sh("mkfifo fifo; cat fifo > got & spool forward --to file:fifo --batch 1; wait")
        .exits(0);
    assert_eq!(rig.read("got"), events(1..=50));
}

#[test]
fn only_what_a_stalled_reader_was_given_is_in_doubt() {
    for to in ["file:fifo", "- > fifo"] {
        let rig = Rig::holding(0, "in_doubt = 'hold'\ntimeout = '50ms'");
        rig.feed("enqueue", padded(300, 1000)).exits(0);
        let fifo = stalled_fifo(&rig);
        let forward = format!("spool forward --to {to}");
        rig.sh(&forward).exits(75);
        let lanes = rig.lanes();
        // The pipe is full, so this run writes nothing.
        rig.sh(&forward).exits(75).says("nothing was read");
        assert_eq!(rig.lanes(), lanes);

        let given = numbers_in(&read_available(&fifo));
        let held = given.len() as u64;
        assert!((1..300).contains(&held), "{to}: {held}");
        assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), given);
        assert_eq!(lanes, [300 - held, 0, held, 0]);
    }
}

#[test]
fn a_resend_after_a_stall_begins_on_a_new_line() {
    let rig = Rig::holding(0, "timeout = '50ms'\nalert_command = 'touch stalled'");
    let event = padded(1, 100_000);
    rig.feed("enqueue", event.clone()).exits(0);
    let fifo = stalled_fifo(&rig);
    let _follower = rig.start("forward --follow --to file:fifo");
    wait_for(|| rig.path("stalled").exists());
    let mut got = String::new();
    wait_for(|| {
        got += &read_available(&fifo);
        got.ends_with("}\n")
    });
    assert!(got.lines().count() > 1 && got.ends_with(&format!("\n{event}")));
}

#[test]
fn sigterm_ends_the_wait_for_a_stalled_reader() {
    for to in ["file:fifo", "-"] {
        let rig = Rig::holding(0, "timeout = '1d'");
        rig.feed("enqueue", padded(300, 1000)).exits(0);
        let fifo = stalled_fifo(&rig);
        let mut command = rig.command(&format!("forward --to {to}"));
        command.stdout(File::create(rig.path("fifo")).unwrap());
        let mut forwarder = Running(command.stderr(Stdio::null()).spawn().unwrap());
        wait_for(|| has_unread(&fifo));
        assert!(forwarder.signal(Signal::TERM).is_some());
        assert_eq!(rig.lanes(), [300, 0, 0, 0]);
    }
}

#[test]
fn sigterm_ends_the_wait_for_a_fifos_reader() {
    let rig = Rig::holding(1, "timeout = '1d'\nin_doubt = 'hold'");
    rig.sh("mkfifo fifo").exits(0);
    let state = || std::fs::read(rig.path("s/queues/default/state")).unwrap();
    let before = state();
    let mut forwarder = rig.start("forward --to file:fifo");
    // It records the request before it makes it.
    wait_for(|| state() != before);
    assert!(forwarder.signal(Signal::TERM).is_some());
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
fn a_killed_script_is_in_doubt_however_the_shell_reports_it() {
    for (to, code) in [
        ("sh killed; exit $?", "exit:137"),
        ("exec sh killed", "signal:9"),
    ] {
        let rig = Rig::holding(1, &format!("to = 'exec:{to}'\nin_doubt = 'hold'"));
        rig.write("killed", "cat >> got; kill -9 $$");
        rig.run("forward");
        assert_eq!(rig.read("got"), events(1..=1));
        let error = &rig.letters()[0]["error"];
        assert_eq!([&error["reason"], &error["code"]], ["in-doubt", code]);
    }
}

#[test]
fn a_command_that_never_stops_writing_to_stderr_obeys_the_timeout() {
    let rig = Rig::holding(1, "to = 'exec:yes >&2'\nin_doubt = 'hold'");
    rig.run("forward --timeout 100ms");
    assert_eq!(rig.letters()[0]["error"]["code"], "exit:timeout");
}

#[test]
fn commands_leave_no_thread_descriptor_or_zombie() {
    // Each leaves a process behind that keeps its stderr open, and reports on its parent.
    let script = r#"
        (while [ -e report ]; do sleep 1; done) > /dev/null &
        zombies=$(grep -ls "^[0-9]* (.*) Z $1 " /proc/[0-9]*/stat | wc -l)
        echo "[$(ls /proc/$1/task | wc -l), $(ls /proc/$1/fd | wc -l), $zombies]"
    "#;
    let rig = Rig::holding(40, "to = 'exec:sh report $PPID'");
    rig.write("report", script);
    let mut forwarder = rig.start("forward");
    let stdout = BufReader::new(forwarder.0.stdout.take().unwrap());
    let lines: Vec<String> = stdout.lines().take(40).map(Result::unwrap).collect();
    assert_eq!(forwarder.wait(), Some(0));
    let counts =
        |line: &String| -> [u64; 3] { serde_json::from_value(rows(line).remove(0)).unwrap() };
    let first = counts(&lines[0]);
    let last = counts(&lines[39]);
    assert!(first[0] > 0 && first[1] > 0, "{first:?}");
    assert!(
        last[0] < first[0] + 10 && last[1] < first[1] + 10,
        "{lines:?}"
    );
    assert_eq!(last[2], 0);
}

#[test]
fn a_command_that_cannot_be_started_is_an_outage() {
    let rig = Rig::holding(0, "");
    // Linux passes no argument of more than 128 KiB to a program.
    rig.configure(&format!("to = 'exec:true {}'", "x".repeat(200_000)));
    rig.feed("enqueue", events(1..=2)).exits(0);
    rig.run("forward").exits(75).says("could not be started");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
}
