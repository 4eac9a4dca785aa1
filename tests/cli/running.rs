//! Running unattended: supervision, reloading, locks, clocks and bounded cost.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{Rig, events, rows, upto, wait_for};

fn enqueue(rig: &Rig, queue: &str, n: u64) {
    rig.feed(&format!("enqueue -q {queue}"), events(n..=n))
        .exits(0);
}

fn state_of(rig: &Rig, queue: &str) -> String {
    let status = rig.run(&format!("status -q {queue}")).row();
    status["state"].as_str().unwrap().to_owned()
}

#[test]
fn a_follower_takes_up_a_queue_that_another_forwarder_had() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::new();
    rig.configure(&endpoint.to());
    enqueue(&rig, "a", 1);
    enqueue(&rig, "b", 2);
    let role = std::fs::File::open(rig.path("s/queues/a/pending")).unwrap();
    role.lock().unwrap();
    let _follower = rig.start("forward --follow --log-file log");
    wait_for(|| endpoint.taken() == [2] && rig.read("log").contains("another forwarder"));
    drop(role);
    wait_for(|| endpoint.taken() == [2, 1]);
    // One that could send nothing at all exits, so that cron can be used to keep a follower alive.
    rig.run("forward --follow")
        .exits(75)
        .says("another forwarder");
}

#[test]
fn one_queues_bad_setting_stops_no_other_and_is_seen_until_it_is_mended() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::new();
    let queues = "[queues.bad]\ntoken_file = '../token'\n[queues.good]";
    rig.configure(&format!(
        "{}alert_command = 'cat >> alerts'\n{queues}",
        endpoint.to()
    ));
    enqueue(&rig, "bad", 1);
    enqueue(&rig, "good", 2);
    for _ in 0..2 {
        rig.run("forward").exits(2).says("bad: ").says("token_file");
    }
    assert_eq!(
        (endpoint.taken(), state_of(&rig, "bad")),
        (vec![2], "misconfigured".into())
    );
    assert_eq!(rows(&rig.read("alerts")).len(), 1);
    rig.run("status --check").exits(69);

    let _follower = rig.start("forward --follow --log-file log");
    wait_for(|| rig.read("log").contains("token_file"));
    rig.write("token", "secret");
    wait_for(|| endpoint.taken() == [2, 1] && state_of(&rig, "bad") == "ready");
    rig.run("status --check").exits(0);
}

#[test]
fn an_untrusted_file_runs_no_alert_command_to_say_that_it_is_untrusted() {
    let rig = Rig::holding(1, "to = 'file:out'\nalert_command = 'touch ran'");
    rig.chmod("s/spool.toml", 0o666);
    rig.run("forward").exits(2).says("not obeyed");
    assert!(!rig.path("ran").exists() && !rig.path("s/out").exists());
}

#[test]
fn a_follower_outlives_a_passing_error_and_status_shows_it_meanwhile() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(1, &endpoint.to());
    rig.sh("cd s/queues/default; rmdir retry; ln -s nowhere retry")
        .exits(0);
    let _follower = rig.start("forward --follow");
    wait_for(|| rig.run("status --check").code != Some(0));
    rig.sh("cd s/queues/default; rm retry").exits(0);
    wait_for(|| endpoint.taken() == [1] && rig.run("status --check").code == Some(0));
}

#[test]
fn settings_and_tokens_are_reloaded_and_bad_ones_are_survived() {
    let (old, new) = (Endpoint::rejecting(&[]), Endpoint::rejecting(&[]));
    let rig = Rig::holding(1, &old.to());
    let mut follower = rig.start("forward --follow --log-file log");
    wait_for(|| old.taken() == [1]);

    let good = rig.read("s/spool.toml");
    for (n, bad) in [
        (2, "[defaults".to_owned()),
        (3, good.replace("http:", "htp:")),
    ] {
        rig.write("log", "");
        rig.write("s/spool.toml", bad);
        wait_for(|| {
            rig.read("log")
                .contains("going on with the settings from before")
        });
        // `enqueue` refuses a file that it cannot parse, so it is given the old one.
        rig.write("good.toml", &good);
        rig.feed("enqueue --config good.toml", events(n..=n))
            .exits(0);
        wait_for(|| old.taken() == upto(n));
    }

    rig.write("token", "first");
    rig.configure(&(new.to() + "token_file = '../token'"));
    for token in ["first", "second"] {
        rig.write("token", token);
        wait_for(|| {
            rig.run("enqueue -d 0").exits(0);
            let last = new.requests().pop();
            last.is_some_and(|last| last.headers["authorization"] == format!("Bearer {token}"))
        });
    }
    follower.send(Signal::HUP);
    enqueue(&rig, "default", 9);
    wait_for(|| new.taken() == [9]);
    assert_eq!(follower.signal(Signal::TERM), Some(0));
}

#[test]
fn a_follower_notices_a_new_queue_and_a_queue_or_spool_that_was_replaced() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(1, &endpoint.to());
    let _follower = rig.start("forward --follow");
    let changes = [
        "true",
        "mv s/queues/default old-queue",
        "rm -r s/queues",
        "mv s/queues/* .; sleep 0.1; rmdir s/queues",
        "mv s old-spool; mkdir -m700 s; cp old-spool/spool.toml s",
    ];
    let mut n = 1;
    for change in changes {
        wait_for(|| endpoint.taken() == upto(n) && rig.status()["pending"] == 0);
        rig.sh(change).exits(0);
        for queue in ["default", "other"] {
            n += 1;
            enqueue(&rig, queue, n);
            wait_for(|| endpoint.taken() == upto(n));
        }
        wait_for(|| rig.run("dump --count").out.trim() == "0");
    }
}

#[test]
fn a_follower_leaves_a_queue_alone_while_it_is_copied_in_or_deleted() {
    let endpoint = Endpoint::rejecting(&[]);
    let backup = Rig::holding(300, "segment_size = 4000");
    let rig = Rig::holding(0, &(endpoint.to() + "body = 'ndjson'"));
    let follower = rig.start("forward --follow");
    wait_for(|| follower.threads() > 1);
    let from = backup.path("s/queues/default");
    // In the worst order: the state, and then the segments from the last to the first.
    rig.sh(&format!(
        "mkdir -p s/queues/copy/pending; cd s/queues/copy; sleep 0.3; cp {from}/state .
         for segment in $(ls -r {from}/pending); do sleep 0.1; cp {from}/pending/$segment pending; done",
        from = from.display()
    ))
    .exits(0);
    wait_for(|| endpoint.taken() == upto(300) && rig.run("dump --count").out.trim() == "0");
    rig.sh("rm s/queues/copy/state; sleep 0.3; test ! -e s/queues/copy/state")
        .exits(0);
}

#[test]
fn a_mistyped_flag_marks_no_queue_that_has_an_output_of_its_own() {
    let rig = Rig::holding(1, "to = 'file:out'\nalert_command = 'touch alerted'");
    rig.run("forward --to htps://example.com").exits(2);
    assert!(rig.status()["state"] == "ready" && !rig.path("alerted").exists());
}

#[test]
fn a_fault_of_the_forwarders_own_is_not_taken_for_an_outage_in_which_a_502_kills_nothing() {
    let endpoint = Endpoint::new(|_| 502);
    let rig = Rig::holding(
        1,
        &(endpoint.to() + "in_doubt = 'hold'\ntoken_file = '../token'"),
    );
    rig.run("forward").exits(2);
    rig.write("token", "secret");
    rig.run("forward").exits(75);
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1]);
}

#[test]
fn a_follower_that_ends_while_a_queue_is_misconfigured_exits_2() {
    let rig = Rig::new();
    rig.configure("to = 'file:out'\n[queues.bad]\nto = 'htps://example.com'\n[queues.good]");
    let mut follower = rig.start("forward --follow --log-file log");
    wait_for(|| rig.read("log").contains("not a kind of output"));
    assert_eq!(follower.signal(Signal::TERM), Some(2));
}

#[test]
fn queues_that_make_way_for_each_other_get_past_their_retries() {
    let endpoint = Endpoint::new(|_| {
        std::thread::sleep(std::time::Duration::from_millis(700));
        400
    });
    let rig = Rig::new();
    rig.configure(&(endpoint.to() + "max_tries = 0\nretry_delay = '0s'"));
    for queue in ["a", "b", "c"] {
        rig.feed(&format!("enqueue -q {queue}"), events(1..=3))
            .exits(0);
    }
    // This allows two workers.
    rig.sh("ulimit -n 128; spool forward").exits(75);
    assert!(
        rig.run("dump")
            .rows()
            .iter()
            .all(|record| record["lane"] == "retry")
    );
}

#[test]
fn deleting_the_lock_files_loses_nothing_and_lets_in_no_second_forwarder() {
    let rig = Rig::holding(0, "");
    rig.run("enqueue -d 0").exits(0);
    let is_over = AtomicBool::new(false);
    let write = || -> String {
        (0..40)
            .map(|_| rig.run("enqueue --print-ids -d 1").exits(0).out)
            .collect()
    };
    let acknowledged: String = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let _ = std::fs::remove_file(rig.path("s/queues/default/write.lock"));
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let writers: Vec<_> = (0..4).map(|_| scope.spawn(write)).collect();
        let ids: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_over.store(true, Relaxed);
        ids.into_iter().map(Result::unwrap).collect()
    });
    let stored = rig.run("dump --ids").exits(0).out;
    assert!(acknowledged.lines().all(|id| stored.contains(id)));
    assert_eq!(rig.lanes(), [161, 0, 0, 0]);

    let endpoint = Endpoint::new(|_| Reply::Stall);
    rig.configure(&endpoint.to());
    let _first = rig.start("forward --timeout 1h");
    wait_for(|| endpoint.requests().len() == 1);
    rig.sh("rm s/queues/default/*.lock; spool forward")
        .exits(75)
        .says("another forwarder");
}

#[test]
fn waiting_for_a_lock_leaks_nothing_and_ends_on_sigterm() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(1, &endpoint.to());
    let lock = std::fs::File::open(rig.path("s/queues/default")).unwrap();
    lock.lock().unwrap();
    let follower = rig.start("forward --follow --lock-timeout 1ms --log-file log");
    wait_for(|| rig.read("log").contains("still locked"));
    // Each reload has the queue tried again at once.
    for _ in 0..10 {
        rig.write("log", "");
        follower.send(Signal::HUP);
        wait_for(|| rig.read("log").contains("still locked"));
    }
    assert!(follower.threads() <= 2 && follower.descriptors() <= 16);
    drop(follower);

    let mut waiter = rig.start("forward --lock-timeout 1h");
    wait_for(|| waiter.threads() == 2);
    assert_eq!(waiter.signal(Signal::TERM), Some(75));
    assert!(endpoint.requests().is_empty());
}

#[test]
#[ignore = "needs faketime"]
fn a_wait_that_was_set_under_a_clock_a_year_ahead_does_not_last_a_year() {
    let busy = |_: &_| Reply::With(429, "Retry-After: 600\r\n".into(), String::new());
    for endpoint in [Endpoint::new(|_| 400), Endpoint::new(busy)] {
        let rig = Rig::holding(1, &(endpoint.to() + "max_tries = 2\nretry_delay = '10m'"));
        rig.sh("faketime -f +365d spool forward").exits(75);
        endpoint.answer(|_| 200);
        rig.sh("faketime -f +365d spool forward").exits(75);
        rig.run("forward").exits(0);
        assert_eq!(endpoint.taken(), [1]);
    }
}

#[test]
fn many_queues_and_many_requests_are_all_sent_with_few_descriptors() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(0, &(endpoint.to() + "concurrency = 256"));
    rig.feed("enqueue -q q0", events(1..=1)).exits(0);
    rig.sh("for n in $(seq 150); do cp -r s/queues/q0 s/queues/q$n; done")
        .exits(0);
    for queue in 0..5 {
        rig.feed(&format!("enqueue -q q{queue}"), events(1..=300))
            .exits(0);
    }
    rig.sh("ulimit -n 200; spool forward").exits(0);
    assert_eq!(endpoint.taken().len(), 151 + 1500);
}

#[test]
fn an_idle_follower_has_few_threads_and_descriptors_and_reads_nothing() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(0, &endpoint.to());
    enqueue(&rig, "q0", 1);
    rig.sh("for n in $(seq 300); do cp -r s/queues/q0 s/queues/q$n; done")
        .exits(0);
    let follower = rig.start_sh("ulimit -n 256; exec spool forward --follow");
    wait_for(|| endpoint.taken().len() == 301);
    let mut read = 0;
    wait_for(|| {
        std::thread::sleep(std::time::Duration::from_millis(600));
        std::mem::replace(&mut read, follower.figure("io", "rchar")) == read
    });
    assert!(follower.threads() < 16 && follower.descriptors() < 50);
    enqueue(&rig, "q299", 2);
    wait_for(|| endpoint.taken().len() == 302);
}

#[test]
fn large_events_at_the_highest_concurrency_stay_within_the_byte_budget() {
    let endpoint = Endpoint::new(|_| Reply::Stall);
    let rig = Rig::holding(0, &(endpoint.to() + "concurrency = 256\ntimeout = '1h'"));
    let mut writer = rig.start("enqueue --format lines");
    let line = "x".repeat(5 << 20) + "\n";
    for _ in 0..30 {
        writer
            .0
            .stdin
            .as_mut()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }
    drop(writer.0.stdin.take());
    assert_eq!(writer.wait(), Some(0));
    let forwarder = rig.start("forward");
    wait_for(|| endpoint.requests().len() == 4);
    assert!(forwarder.figure("status", "VmHWM") < 80 << 10);
    let in_flight = rig.run("hold --all").exits(75).err;
    assert!(rig.lanes() == [4, 0, 26, 0], "{in_flight}");
}

#[test]
#[ignore = "needs root"]
fn with_no_more_threads_allowed_a_run_sends_with_fewer_or_says_why() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(20, &(endpoint.to() + "concurrency = 8"));
    rig.sh("cp \"$(command -v spool)\" .; chown -R 54321 s")
        .exits(0);
    let with_threads = |threads: u32| {
        let user = "setpriv --reuid 54321 --regid 54321 --clear-groups";
        rig.sh(&format!("prlimit --nproc={threads} {user} ./spool forward"))
    };
    for threads in [1, 2] {
        with_threads(threads).exits(1).says("cannot start a thread");
    }
    with_threads(3).exits(0);
    assert_eq!(endpoint.taken(), upto(20));
}

#[test]
#[ignore = "needs root"]
fn a_spool_whose_group_is_not_mapped_works_in_a_user_namespace() {
    let rig = Rig::holding(0, "");
    rig.sh("chgrp 54321 s; unshare -r spool enqueue -q new -d 1")
        .exits(0);
    assert_eq!(rig.run("dump -q new --payload").out, "1\n");
}

#[test]
fn settings_and_a_token_from_pipes_serve_through_a_reload() {
    let endpoint = Endpoint::rejecting(&[]);
    let rig = Rig::holding(1, "");
    rig.write("piped.toml", format!("[defaults]\n{}", endpoint.to()));
    let follower = rig.start_sh(
        "exec bash -c 'exec spool forward --follow --config <(cat piped.toml) --token-file <(echo made-up)'",
    );
    wait_for(|| endpoint.taken() == [1]);
    follower.send(Signal::HUP);
    for number in 2..=3 {
        enqueue(&rig, "default", number);
        wait_for(|| endpoint.taken() == upto(number));
    }
    for request in endpoint.requests() {
        assert_eq!(request.headers["authorization"], "Bearer made-up");
    }
}
