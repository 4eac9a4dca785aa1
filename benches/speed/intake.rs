//! Taking events in.

use crate::race::{race, show, show_memory};
use crate::support::Rig;
use crate::support::endpoint::closed_port;
use crate::support::servers::start_listening;
use crate::{EVENTS, FILL, SQLITE_IMPORT, repeated, writer};

pub fn bulk(rig: &Rig) {
    let entrants = [
        ("rm -rf s", "spool enqueue events"),
        ("rm -f copy", "dd if=events of=copy bs=1M conv=fdatasync"),
        ("rm -f db*", SQLITE_IMPORT),
    ];
    let [ours, dd, sqlite] = race(rig, entrants);
    show("Enqueue a million", ours, "dd conv=fdatasync", dd);
    show("Enqueue a million", ours, "sqlite3 .import", sqlite);
    show_memory(rig, "Enqueue a million", "enqueue events");
}

pub fn tail(rig: &Rig) {
    let entrants = [
        ("rm -rf s", "spool tail events"),
        ("rm -rf s", "spool enqueue events"),
    ];
    let [ours, enqueue] = race(rig, entrants);
    show("Tail a million", ours, "enqueue", enqueue);
    rig.sh("rm -rf s logs; mkdir logs; split -l 1000 -a 3 -d events logs/app.log.; gzip -1 logs/*")
        .exits(0);
    show_memory(rig, "Tail 1,000 archives", "tail 'logs/app.log*'");
    let [idle, list] = ["spool tail 'logs/app.log*'", "ls -l logs > /dev/null"]
        .map(|command| repeated(command, 100));
    let [idle, list] = race(rig, [("", &idle), ("", &list)]);
    show(
        "100 `tail`s with nothing new, among 1,000 archives",
        idle,
        "ls -l",
        list,
    );
    many_files(rig);
}

pub fn folder(rig: &Rig) {
    let input = "[[queues.default.from]]\nfolder = 'in/*'\ndelete = true\nsettle = '0s'";
    rig.write("folder.toml", input);
    let fill = |files: usize| {
        format!(
            "rm -rf s in copy; spool init; mkdir in; head -n {files} events | split -l 1 -a 6 -d - in/"
        )
    };
    let (forward, small) = ("forward --config folder.toml", fill(10_000));
    let entrants = [
        (small.as_str(), &*format!("spool {forward}")),
        (small.as_str(), "cp -r in copy; sync -f copy; rm -r in"),
    ];
    let [ours, copy] = race(rig, entrants);
    show(
        "10,000 small files from a folder",
        ours,
        "cp -r, sync and rm",
        copy,
    );
    for files in [10_000, 100_000] {
        rig.sh(&fill(files)).exits(0);
        show_memory(rig, &format!("{files} small files"), forward);
    }
}

pub fn single(rig: &Rig) {
    rig.sh(&format!(
        "{FILL}; rm -rf empty db*; spool enqueue --dir empty one; sqlite3 db 'CREATE TABLE q(body)'"
    ))
    .exits(0);
    let insert = r#"sqlite3 db '.timeout 60000' "PRAGMA synchronous=FULL; INSERT INTO q VALUES (readfile('one'))""#;
    let append = "dd if=one of=appended oflag=append conv=notrunc,fdatasync status=none";
    let loops = [
        "spool enqueue one",
        "spool enqueue --dir empty one",
        append,
        insert,
    ]
    .map(|command| repeated(command, 400));
    let [ours, empty, dd, sqlite] = race(rig, loops.each_ref().map(|script| ("", script.as_str())));
    show(
        "400 processes, one event each",
        ours,
        "dd conv=fdatasync",
        dd,
    );
    show(
        "400 processes, one event each",
        ours,
        "sqlite3 INSERT",
        sqlite,
    );
    show(
        "The same, with a million waiting",
        ours,
        "an empty spool",
        empty,
    );
    let eight = ["spool enqueue one", insert]
        .map(|command| repeated(&format!("({}) & :", repeated(command, 50)), 8) + "; wait");
    let [ours, sqlite] = race(rig, eight.each_ref().map(|script| ("", script.as_str())));
    show("The same, eight at a time", ours, "sqlite3 INSERT", sqlite);
}

pub fn dedup(rig: &Rig) {
    let keyed = "enqueue --dedup-key .payload.order";
    let bulk = format!("spool {keyed} events");
    let refill = format!("rm -rf s; {bulk}");
    let entrants = [
        ("rm -rf s", "spool enqueue events"),
        ("rm -rf s", bulk.as_str()),
        (refill.as_str(), bulk.as_str()),
    ];
    let [plain, new, again] = race(rig, entrants);
    show("Enqueue a million with a dedup key", new, "without", plain);
    show("The same million again", again, "without", plain);
    rig.sh("rm -rf s").exits(0);
    let work = "Enqueue a million with a dedup key";
    show_memory(rig, work, &format!("{keyed} events"));

    rig.sh("rm -rf s empty; seq 10000000 | spool enqueue --dedup-key .payload; spool forward --to file:/dev/null")
        .exits(0);
    // The shell's process id makes the keys of each round new.
    let [full, empty] = ["s", "empty"].map(|dir| {
        let one = format!("spool enqueue --dir {dir} --dedup-key .payload -d \"[$$,$n]\"");
        repeated(&one, 400)
    });
    let [full, empty] = race(rig, [("", &full), ("rm -rf empty", &empty)]);
    let work = "400 single `enqueue`, with ten million keys remembered";
    show(work, full, "with none", empty);
}

pub fn logstash(rig: &Rig) {
    let field = |n: u64| {
        (
            ["a", "b", "c", "d", "e", "f", "g", "h"][n as usize],
            writer::wrapped("org.jruby.RubyString", &writer::text(&"x".repeat(30))),
        )
    };
    let entry = writer::entry(
        &writer::typed(&(0..8).map(field).collect::<Vec<_>>()),
        &"why ".repeat(90),
    );
    rig.write(
        "main/1.log",
        writer::segment(std::iter::repeat_n(entry, EVENTS)),
    );
    let entrants = [
        ("", "spool logstash inspect main > /dev/null"),
        ("rm -rf s", "spool logstash import main"),
        (
            "rm -f copy",
            "dd if=main/1.log of=copy bs=1M conv=fdatasync",
        ),
    ];
    let [inspect, import, dd] = race(rig, entrants);
    show(
        "List a million Logstash letters (1 GB)",
        inspect,
        "dd conv=fdatasync",
        dd,
    );
    show("Import them", import, "dd conv=fdatasync", dd);
    show_memory(rig, "Import them", "logstash import main -q other");
}

pub fn serve(rig: &Rig) {
    let (_held, port) = closed_port();
    rig.sh("rm -rf s").exits(0);
    rig.write("s/key", "made-up");
    rig.configure("[queues.default]\n[queues.signed]\nverify = 'github'\nverify_key_file = 'key'");
    let _server = start_listening(
        rig.command(&format!("serve --listen 127.0.0.1:{port}")),
        port,
    );
    let digest = rig
        .sh("openssl dgst -sha256 -hmac made-up -r one")
        .exits(0)
        .out;
    let script = format!(
        "wrk.method, wrk.body = 'POST', io.open('one'):read('*a')
         wrk.headers['Content-Type'] = 'application/json'
         wrk.headers['X-Hub-Signature-256'] = 'sha256={}'",
        &digest[..64]
    );
    rig.write("post.lua", script);
    for connections in [1, 64] {
        let [plain, signed] = ["default", "signed"].map(|queue| {
            let url = format!("http://127.0.0.1:{port}/queues/{queue}");
            requests_a_second(
                rig,
                &format!("wrk -t1 -c{connections} -d5s -s post.lua {url}"),
            )
        });
        println!("| `serve`, one event a request, wrk -c{connections} | {plain:.0}/s | | | |");
        let ratio = signed / plain;
        println!(
            "| The same with `verify` | {signed:.0}/s | without | {plain:.0}/s | {ratio:.2} of its rate |"
        );
    }
    rig.sh("rm s/spool.toml").exits(0);
}

fn requests_a_second(rig: &Rig, wrk: &str) -> f64 {
    let report = rig.sh(wrk).exits(0).out;
    assert!(!report.contains("Non-2xx"), "{report}");
    let mut lines = report.lines();
    let rate = lines.find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.expect("wrk reports").trim().parse().unwrap()
}

/// Ten times the files, each of which has gained a line, should cost about ten times as much.
fn many_files(rig: &Rig) {
    let [many, few] = [5000, 500].map(|count| {
        let grow =
            format!("for n in $(seq {count}); do echo \"[$$,$n]\" >> logs-{count}/$n.log; done");
        let tail = format!("spool tail -q files-{count} 'logs-{count}/*.log'");
        rig.sh(&format!("mkdir logs-{count}; {grow}; {tail}"))
            .exits(0);
        (grow, tail)
    });
    let work = "Tail 5,000 files that each gained a line";
    let [ours, theirs] = race(rig, [(&many.0, &many.1), (&few.0, &few.1)]);
    show(work, ours, "500 files", theirs);
    let [ours, theirs] = [many, few].map(|(grow, tail)| {
        // A shell's count includes the children that have ended.
        let io = rig
            .sh(&format!("{grow}; {tail}; cat /proc/$$/io; :"))
            .exits(0)
            .out;
        let bytes = io.lines().find_map(|line| line.strip_prefix("rchar: "));
        bytes
            .and_then(|it| it.parse::<f64>().ok())
            .expect("Linux counts the bytes read")
            / 1e6
    });
    println!(
        "| The same, bytes read | {ours:.2} MB | 500 files | {theirs:.2} MB | {:.2} |",
        ours / theirs
    );
}
