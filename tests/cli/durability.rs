//! The promises, on real filesystems and with real processes. `src/proofs` has them on a simulated disk.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::servers::SmallDisk;
use crate::support::{Rig, Running, events, rows, upto, wait_for};

const SEGMENT: &str = "s/queues/default/pending/0000000000000001.seg";

#[test]
fn one_damaged_event_in_a_thousand_is_reported_kept_and_stepped_over() {
    // Back from the payload: into the payload, the checksum of the body, and the payload's length.
    for back in [0, 40, 52] {
        let rig = Rig::holding(1000, "alert_command = 'cat >> alerts'");
        let mut bytes = std::fs::read(rig.path(SEGMENT)).unwrap();
        let at = memchr::memmem::find(&bytes, b"{\"n\":500}").unwrap() - back;
        bytes[at] ^= 0x10;
        rig.write(SEGMENT, &bytes);
        rig.run("verify")
            .exits(65)
            .says("0001.seg is damaged at offset");
        rig.run("repair --dry-run").exits(65);
        assert_eq!(std::fs::read(rig.path(SEGMENT)).unwrap(), bytes);
        assert_eq!(
            rig.run("forward --to -").exits(65).out,
            events(1..=499) + &events(501..=1000)
        );
        assert!(rig.stores("\"n\":500}") && rig.file_count("s/queues/default/quarantine") == 1);
        assert_eq!(
            (rig.lanes(), &rows(&rig.read("alerts"))[0]["kind"]),
            ([0; 4], &"damage".into())
        );
    }
}

#[test]
fn any_file_can_be_emptied_halved_or_zeroed_and_the_other_segments_still_deliver() {
    let sound = Rig::holding(30, "segment_size = 900");
    sound.run("mode defer --source erp").exits(0);
    for (path, bytes) in sound.files("s/queues") {
        let owed: Vec<_> = events(1..=30)
            .lines()
            .filter(|line| memchr::memmem::find(&bytes, line.as_bytes()).is_none())
            .map(str::to_owned)
            .collect();
        for content in [
            Vec::new(),
            bytes[..bytes.len() / 2].to_vec(),
            vec![0; bytes.len()],
        ] {
            let rig = Rig::new();
            rig.sh(&format!("cp -r {} s", sound.path("s").display()))
                .exits(0);
            rig.write(
                path.strip_prefix(sound.path("")).unwrap().to_str().unwrap(),
                content,
            );
            for command in [
                "status",
                "dump",
                "enqueue -d 0",
                "resume",
                "forward --to file:out",
                "repair",
            ] {
                assert!(
                    matches!(rig.run(command).code, Some(0 | 65)),
                    "{command} with {path:?}"
                );
            }
            assert!(
                owed.iter().all(|line| rig.read("out").contains(line))
                    && rig.read("out").ends_with("0\n"),
                "{path:?}"
            );
            assert_eq!(rig.lanes(), [0; 4]);
        }
    }
}

#[test]
fn a_lost_state_is_rebuilt_with_possible_duplicates_announced() {
    let rig = Rig::holding(5, "");
    rig.sh("rm s/queues/default/state; spool enqueue -d '{\"n\":6}'")
        .exits(65)
        .says("duplicated");
    rig.run("forward --to -").exits(69);
    assert_eq!(
        rig.sh("spool resume; spool forward --to -").exits(0).out,
        events(1..=6)
    );
}

#[test]
fn thousands_of_segments_drain_with_64_descriptors_and_idle_runs_leave_nothing() {
    let endpoint = Endpoint::rejecting(&[1]);
    let rig = Rig::holding(0, &(endpoint.to() + "segment_size = 100\nbody = 'ndjson'"));
    rig.write("in", events(1..=5000));
    rig.sh("ulimit -n 64; spool enqueue in; spool verify")
        .exits(0);
    assert_eq!(rig.file_count("s/queues/default/pending"), 5000);
    rig.sh("ulimit -n 64; spool forward").exits(65);
    let files = rig.files("s/queues");
    rig.sh("for n in $(seq 100); do spool forward; done")
        .exits(0);
    assert!(
        endpoint.taken() == upto(5000)[1..]
            && rig.files("s/queues") == files
            && rig.disk_bytes("s/queues") < 300_000
    );
}

#[test]
fn limits_can_be_changed_under_a_backlog() {
    let rig = Rig::holding(100, "segment_size = 2000");
    rig.configure("segment_size = '1GiB'");
    rig.feed("enqueue", events(101..=200)).exits(0);
    rig.configure("segment_size = 100\nmax_size = 100\nmax_event_size = 1\ndlq_segment_size = 100");
    rig.run("enqueue -d 1").exits(75);
    assert_eq!(
        rig.sh("spool hold --contains 7; spool dlq purge --all; spool forward --to -")
            .exits(0)
            .out
            .lines()
            .count(),
        162
    );
    rig.run("enqueue -d 1").exits(0);
}

#[test]
#[ignore = "needs strace"]
fn the_segment_its_folder_and_the_state_are_synced_before_an_id_is_printed() {
    let rig = Rig::new();
    rig.sh("strace -y -o trace -e trace=fsync,fdatasync,write,pwrite64 spool enqueue --print-ids -d 1 > ids").exits(0);
    let trace = rig.read("trace");
    let last = |call: &str, file: &str| {
        trace
            .lines()
            .collect::<Vec<_>>()
            .iter()
            .rposition(|line| line.starts_with(call) && line.contains(file))
    };
    let steps = [
        ("pwrite", ".seg>"),
        ("fdatasync", ".seg>"),
        ("fsync", "pending>"),
        ("pwrite", "state>"),
        ("fdatasync", "state>"),
        ("write", "ids>"),
    ];
    assert!(
        steps
            .map(|(call, file)| last(call, file).unwrap())
            .is_sorted(),
        "{trace}"
    );
}

fn padded(last: u64, bytes: usize) -> String {
    events(1..=last).replace('}', &format!(",\"x\":\"{}\"}}", "x".repeat(bytes)))
}

#[test]
#[ignore = "needs root, to mount"]
fn a_disk_that_something_else_has_filled_can_be_emptied() {
    for kind in ["tmpfs", "ext4"] {
        let rig = Rig::new();
        let disk = SmallDisk::mount(&rig, kind);
        rig.feed("enqueue", padded(12_000, 1000)).exits(0);
        rig.run("hold --where '.payload.n <= 6000'").exits(0);
        disk.fill();
        rig.feed("enqueue", padded(100, 1000))
            .exits(75)
            .says("none of the input was stored");
        rig.run("dlq purge --all").exits(0);
        disk.fill();
        let endpoint = Endpoint::rejecting(&[7000]);
        rig.run(&format!(
            "forward --to http://{} --body ndjson",
            endpoint.address
        ))
        .exits(65);
        rig.feed("enqueue", padded(100, 1000)).exits(0);
        assert_eq!(
            (endpoint.taken().len(), rig.lanes()),
            (5999, [100, 0, 1, 0]),
            "{kind}"
        );
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn with_no_room_even_in_reserve_a_failed_event_stays_and_moves_on_after_a_purge() {
    for reply in [|| Reply::from(400), || Reply::Close] {
        let rig = Rig::new();
        let disk = SmallDisk::mount(&rig, "tmpfs");
        let endpoint = Endpoint::new(move |_| reply());
        rig.configure(&(endpoint.to() + "in_doubt = 'hold'"));
        rig.feed("enqueue", padded(2, 100_000)).exits(0);
        rig.sh(
            "spool enqueue --format raw /bin/sh /bin/sh; spool hold --where '.payload.n? != 1 or .format != \"json\"'",
        )
        .exits(0);
        rig.sh("spool hold --where '.format != \"json\"'; : > s/reserve")
            .exits(0);
        disk.fill();
        rig.run("forward").exits(75).says("stays where it is");
        assert_eq!(rig.numbers("dump"), [1]);
        let _follower = rig.start("forward --follow");
        rig.run("dlq purge --reason held").exits(0);
        wait_for(|| rig.status()["pending"] == 0);
        assert_eq!(rig.numbers("dlq inspect"), [1]);
        // One that may have arrived is held as soon as there is room, and never sent again.
        assert_eq!(
            endpoint.requests().len() == 1,
            matches!(reply(), Reply::Close)
        );
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn delivered_space_is_freed_to_make_room_for_a_dead_letter() {
    let rig = Rig::new();
    let disk = SmallDisk::mount(&rig, "tmpfs");
    rig.configure(&Endpoint::rejecting(&[9]).to());
    rig.feed("enqueue", padded(10, 100_000)).exits(0);
    rig.write("s/reserve", "");
    disk.fill();
    rig.run("forward").exits(65);
    assert_eq!(rig.lanes(), [0, 0, 1, 0]);
}

/// Runs a command, and kills it at a random moment unless it has ended. Returns its stdout, and whether it was killed.
fn run_or_kill(rig: &Rig, line: &str, within_ms: u64, rng: &mut fastrand::Rng) -> (String, bool) {
    let mut running: Running = rig.start(line);
    let mut stdout = running.0.stdout.take().unwrap();
    let reader = std::thread::spawn(move || {
        let mut text = Vec::new();
        stdout
            .read_to_end(&mut text)
            .map(|_| String::from_utf8_lossy(&text).into_owned())
            .unwrap()
    });
    std::thread::sleep(Duration::from_micros(rng.u64(..within_ms * 1000)));
    let _ = running.0.kill();
    let code = running.wait();
    assert!(matches!(code, None | Some(0 | 65 | 75)), "{line}: {code:?}");
    (reader.join().unwrap(), code.is_none())
}

fn survives_random_kills(total: u64, per_file: u64) {
    const BATCH: usize = 200;
    let is_bad = |n: &u64| n.is_multiple_of(1009);
    let endpoint = Endpoint::new(move |request| {
        if request.numbers().iter().any(is_bad) {
            400
        } else {
            200
        }
    });
    let rig = Rig::holding(
        0,
        &format!(
            "{}body = 'ndjson'\nbatch = {BATCH}\nsegment_size = '1MB'",
            endpoint.to()
        ),
    );
    let (next, acknowledged_count, is_done) =
        (AtomicU64::new(1), AtomicU64::new(0), AtomicBool::new(false));
    let (rig, is_done) = (&rig, &is_done);
    let write = |seed: u64| {
        let (mut rng, mut acknowledged) = (fastrand::Rng::with_seed(seed), Vec::new());
        while acknowledged_count.load(Relaxed) < total {
            let first = next.fetch_add(per_file, Relaxed);
            rig.write(&format!("in{seed}"), events(first..=first + per_file - 1));
            let ids = run_or_kill(rig, &format!("enqueue --print-ids in{seed}"), 80, &mut rng)
                .0
                .matches('\n')
                .count() as u64;
            acknowledged_count.fetch_add(ids, Relaxed);
            acknowledged.extend(first..first + ids);
        }
        acknowledged
    };
    let repeat = |lines: &[&str], within_ms: u64| {
        let mut rng = fastrand::Rng::with_seed(within_ms);
        lines
            .iter()
            .cycle()
            .take_while(|_| !is_done.load(Relaxed))
            .filter(|line| run_or_kill(rig, line, within_ms, &mut rng).1)
            .count()
    };
    let tidying = [
        "hold --contains 55}",
        "dlq replay --reason held",
        "dlq purge --reason rejected --archive purged",
        "dlq inspect",
        "verify",
    ];
    let (acknowledged, kills): (Vec<u64>, usize) = std::thread::scope(|scope| {
        let writers = [1, 2, 3].map(|seed| scope.spawn(move || write(seed)));
        let (forwarder, _tidier) = (
            scope.spawn(|| repeat(&["forward"], 300)),
            scope.spawn(|| repeat(&tidying, 60)),
        );
        let acknowledged = writers.map(|writer| writer.join());
        is_done.store(true, Relaxed);
        (
            acknowledged.into_iter().flat_map(Result::unwrap).collect(),
            forwarder.join().unwrap(),
        )
    });
    rig.sh("spool dlq replay --reason held; spool forward || [ $? = 65 ]; spool dlq purge --all --archive purged")
        .exits(0);
    assert!(rig.lanes() == [0; 4] && rig.status()["totals"]["damaged"] == 0);
    let mut times: HashMap<u64, usize> = HashMap::new();
    endpoint
        .taken()
        .into_iter()
        .for_each(|n| *times.entry(n).or_default() += 1);
    let archived = rig.read("purged");
    let purged: HashSet<u64> = archived
        .lines()
        .filter_map(|line| {
            serde_json::from_str::<serde_json::Value>(line).ok()?["payload"]["n"].as_u64()
        })
        .collect();
    assert!(acknowledged.iter().all(|n| if is_bad(n) {
        purged.contains(n)
    } else {
        times.contains_key(n)
    }));
    assert_eq!(rig.status()["totals"]["delivered"], times.len());
    let duplicates: usize = times.values().map(|times| times - 1).sum();
    assert!(
        duplicates <= kills * BATCH,
        "{duplicates} duplicates from {kills} kills"
    );
    println!(
        "{} acknowledged, none lost; {duplicates} duplicates from {kills} killed forwarders",
        acknowledged.len()
    );
}

#[test]
fn nothing_is_lost_under_random_kills() {
    survives_random_kills(20_000, 500);
}

#[test]
#[ignore = "takes a minute"]
fn nothing_is_lost_under_random_kills_in_a_million_events() {
    survives_random_kills(1_000_000, 2000);
}
