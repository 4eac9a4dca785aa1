//! A queue's `from`: its settings, its supervision, and the kinds `folder` and `tail`.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::docs::blocks;
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::{PROJECT, Rig, events, gzip, upto, wait_for};

const JSON_FILES: &str = "folder = '../in/*'\nformat = 'json'\ndelete = true\nsettle = '0s'";

fn settings(queue: &str, inputs: &[&str]) -> String {
    let table = |input: &&str| format!("[[queues.default.from]]\n{input}\n");
    let tables: String = inputs.iter().map(table).collect();
    format!("[queues.default]\n{queue}\n{tables}")
}

fn rig_with(queue: &str, inputs: &[&str]) -> Rig {
    let rig = Rig::new();
    rig.configure(&settings(queue, inputs));
    rig.sh("mkdir in done").exits(0);
    rig
}

fn names_in(rig: &Rig, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(rig.path(folder)).unwrap();
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name();
    let mut names: Vec<String> = entries
        .map(|it| name(it).to_string_lossy().into())
        .collect();
    names.sort();
    names
}

/// A recipe's settings, with each of `changes` made.
fn recipe(words: &str, changes: &[(&str, &str)]) -> Rig {
    let page = fs::read_to_string(format!("{PROJECT}/docs/recipes.md")).unwrap();
    let mut blocks = blocks(&page, "toml").into_iter();
    let mut config = blocks.find(|it| it.contains(words)).unwrap().to_owned();
    for (old, new) in changes {
        assert!(config.contains(old), "{old}");
        config = config.replace(old, new);
    }
    let rig = Rig::new();
    rig.configure(&config);
    rig
}

#[test]
fn a_slip_in_an_input_is_refused_with_its_line() {
    for (input, words) in [
        ("source = 'a'", "line 4: from: an input needs one of"),
        ("folder = 'in'", "line 5: folder: it needs move_to"),
        (
            "folder = 'in'\ndelete = true\nmove_to = 'x'",
            "line 7: move_to",
        ),
        (
            "tail = 'a'\ndelete = true",
            "line 6: delete: an input with tail",
        ),
        ("tail = 'a'\ntoken_env = 'T'", "line 6: token_env: an input"),
        ("tail = 'a'\nto = '-'", "line 6: to: an input"),
        ("tail = 'a'\nfolder = 'b'", "line 6: folder: an input"),
        ("tail = 'a'\nformt = 'csv'", "nearest known key is format"),
        (
            "tail = 'a'\nmultiline = 'x'",
            "line 6: multiline: it goes only",
        ),
        (
            "tail = 'a'\nformat = 'raw'",
            "line 6: format: raw has no lines",
        ),
        ("tail = 'a'\ninterval = '0s'", "line 6: interval"),
        ("tail = 'a'\nprepare = '.['", "line 6: prepare"),
        ("tail = 'a***'", "line 5: tail:"),
        (
            "database = 'sqlite:a'",
            "line 5: database: it needs table and key",
        ),
        (
            "tail = 'a'\n[[queues.default.from]]\ntail = ['b', 'a']",
            "line 7: tail: an earlier input",
        ),
    ] {
        let rig = rig_with("", &[input]);
        rig.run("check").exits(2).says(words);
        rig.run("forward").exits(2).says(words);
    }
    let rig = rig_with("settle = '1s'", &[]);
    rig.run("check").exits(2).says("[[queues.NAME.from]]");
}

#[test]
fn an_input_of_an_untrusted_file_is_not_obeyed_and_a_dry_run_collects_nothing() {
    let rig = rig_with("", &[JSON_FILES]);
    rig.write("in/a", events(1..=1));
    rig.run("forward --dry-run").exits(0);
    rig.run("check --connect").exits(0);
    rig.chmod("s/spool.toml", 0o666);
    rig.run("forward").exits(2).says("not obeyed");
    rig.run("check").exits(2).says("not obeyed");
    assert_eq!(names_in(&rig, "in"), ["a"]);
}

#[test]
fn files_are_taken_oldest_first_and_a_move_never_overwrites() {
    let rig = rig_with(
        "",
        &["folder = '../in'\nmove_to = '../done'\nsettle = '0s'\nsource = 'erp'"],
    );
    for (name, seconds) in [("a.xml", 3), ("b", 1), ("c.JSON", 2)] {
        rig.write(&format!("in/{name}"), name);
        let file = File::open(rig.path("in").join(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))
            .unwrap();
    }
    rig.sh("touch in/.hidden in/d.tmp in/e.part; mkdir in/f")
        .exits(0);
    assert_eq!(rig.run("forward --json").exits(0).row()["collected"], 3);
    rig.write("in/a.xml", "a.xml");
    rig.run("forward").exits(0);
    let rows = rig.run("dump").rows();
    let labels: Vec<Value> = rows.iter().map(|row| row["labels"].clone()).collect();
    let xml = json!({"file": "a.xml", "source": "erp", "content-type": "application/xml"});
    let json = json!({"file": "c.JSON", "source": "erp", "content-type": "application/json"});
    assert_eq!(
        labels,
        [
            json!({"file": "b", "source": "erp"}),
            json,
            xml.clone(),
            xml
        ]
    );
    assert_eq!(names_in(&rig, "in"), [".hidden", "d.tmp", "e.part", "f"]);
    assert_eq!(names_in(&rig, "done"), ["a.1.xml", "a.xml", "b", "c.JSON"]);
}

#[test]
fn a_file_is_left_until_it_has_settled_and_a_first_run_may_pass_over_what_is_there() {
    let rig = rig_with("", &[&JSON_FILES.replace("0s", "1h")]);
    rig.write("in/a", events(1..=1));
    rig.sh("touch -d 2001-01-01 in/a; spool forward").exits(0);
    assert_eq!(rig.lanes(), [0; 4]);

    let rig = rig_with("", &[&format!("{JSON_FILES}\nstart = 'end'")]);
    rig.write("in/old", events(1..=1));
    rig.run("forward").exits(0);
    rig.write("in/new", gzip(events(2..=3)));
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("dump"), [2, 3]);
    assert_eq!(names_in(&rig, "in"), ["old"]);
}

#[test]
fn a_glob_may_go_into_folders_but_not_the_one_that_files_are_moved_to() {
    let rig = rig_with("", &[&JSON_FILES.replace("in/*", "in/**/*.json")]);
    for (n, path) in (1..).zip(["in/a.json", "in/x/b.json", "in/x/y/c.json", "in/.z/d.json"]) {
        rig.write(path, events(n..=n));
    }
    rig.run("forward").exits(0);
    assert_eq!((rig.numbers("dump"), rig.file_count("in")), (upto(3), 1));
    rig.configure(&settings("", &["folder = '../in/**'\nmove_to = '../in/x'"]));
    rig.run("forward").exits(2).says("would be taken again");
}

#[test]
fn a_file_that_cannot_be_stored_stays_and_is_reported_while_the_rest_flow() {
    let endpoint = Endpoint::new(|_| 200);
    let queue = format!(
        "{}\nbody = 'ndjson'\nmax_event_size = 1000\nalert_command = 'cat >> \"$HOME/alerts\"'",
        endpoint.to()
    );
    let rig = rig_with(&queue, &[JSON_FILES, "tail = '../log'"]);
    // It is several commits long, and none of it may be stored.
    rig.write(
        "in/bad",
        events(10..=90_000) + &format!("\"{}\"\n", "x".repeat(2000)),
    );
    rig.write("in/good", events(1..=2));
    rig.write("log", "");
    for _ in 0..2 {
        rig.run("forward")
            .exits(75)
            .says("larger than max_event_size");
    }
    assert_eq!(
        (endpoint.taken(), names_in(&rig, "in")),
        (upto(2), vec!["bad".to_owned()])
    );
    assert_eq!(rig.run("forward --quiet").exits(75).err, "");
    assert_eq!(rig.read("alerts").matches("\"kind\":\"input\"").count(), 1);
    let inputs = &rig.run("status --check").exits(75).says("in/bad").row()["inputs"];
    assert!(inputs[0]["failing_since"].is_string() && inputs[1]["error"].is_null());
    let metrics = rig.run("status --prometheus").out;
    assert!(metrics.contains("spool_failing_inputs{queue=\"default\"} 1"));

    rig.write("in/bad", events(3..=3));
    rig.run("forward").exits(0);
    assert_eq!(endpoint.taken(), upto(3));
    assert_eq!(
        rig.run("status --check").exits(0).row()["incidents"],
        json!([])
    );
}

#[test]
fn a_link_is_not_followed_and_a_missing_folder_stops_nothing_else() {
    let missing = "folder = '../gone/*'\ndelete = true";
    let rig = rig_with("to = 'file:../out'", &[missing, JSON_FILES]);
    rig.write("in/a", events(1..=1));
    rig.sh("echo 2 > private; ln -s ../private in/link")
        .exits(0);
    rig.run("check --connect").exits(75).says("gone");
    rig.run("forward")
        .exits(75)
        .says("gone")
        .says("not a regular file");
    assert_eq!(rig.read("out"), events(1..=1));
    rig.configure(&settings("to = 'file:../out'", &[]));
    rig.run("forward").exits(0);
    assert_eq!(rig.status()["incidents"], json!([]));
}

#[test]
fn a_closed_queue_takes_no_file_and_a_paused_one_does() {
    let rig = rig_with("to = 'file:../out'", &[JSON_FILES]);
    rig.write("in/a", events(1..=2));
    rig.run("mode reject").exits(0);
    rig.run("forward").exits(75);
    assert_eq!(names_in(&rig, "in"), ["a"]);
    rig.sh("spool mode open; spool pause").exits(0);
    rig.run("forward").exits(69);
    assert_eq!((rig.numbers("dump"), rig.file_count("in")), (upto(2), 0));
}

#[test]
fn one_run_passes_more_through_a_queue_than_it_holds() {
    let rig = rig_with("to = 'file:../out'\nmax_size = 4000", &[JSON_FILES]);
    rig.write("in/a", events(1..=300));
    rig.run("forward").exits(0);
    assert_eq!(
        (rig.read("out"), rig.file_count("in")),
        (events(1..=300), 0)
    );
}

#[test]
fn runs_that_collect_at_once_double_nothing_also_across_filesystems() {
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let to = elsewhere.path();
    let input = JSON_FILES.replace("delete = true", &format!("move_to = {to:?}"));
    let rig = rig_with("", &[&input, "tail = '../log'"]);
    for n in 1..=300 {
        rig.write(&format!("in/{n}"), events(n..=n));
    }
    rig.write("log", events(301..=600));
    rig.sh("for n in 1 2 3 4; do spool forward & done; wait")
        .exits(0);
    let mut numbers = rig.numbers("dump");
    numbers.sort_unstable();
    assert_eq!(numbers, upto(600));
    assert_eq!(
        (rig.file_count("in"), to.read_dir().unwrap().count()),
        (0, 300)
    );
    assert_eq!(fs::read_to_string(to.join("7")).unwrap(), events(7..=7));
}

#[test]
fn a_log_goes_on_from_where_spool_tail_left_it() {
    let rig = rig_with("", &[]);
    rig.write("app.log", events(1..=2));
    rig.run("tail app.log*").exits(0);
    rig.write("app.log", events(1..=3));
    let input = format!(
        "tail = {:?}\nprepare = '.payload.n *= 10 | .payload'",
        rig.path("app.log*")
    );
    rig.configure(&settings("", &[&input]));
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("dump"), [1, 2, 30]);
    assert_eq!(
        rig.run("dump").rows()[2]["labels"]["file"],
        json!(rig.path("app.log"))
    );
}

#[test]
fn a_log_that_two_inputs_cover_is_read_by_neither() {
    for glob in ["../in/pay*", "../done/*"] {
        let masked = format!("tail = '{glob}'\nprepare = '{{n: 0}}'");
        let rig = rig_with("", &["tail = '../in/*.log'", &masked]);
        rig.write("in/app.log", events(1..=1));
        rig.write("in/pay.log", events(2..=2));
        rig.sh("ln -s ../in/pay.log done/link").exits(0);
        rig.run("forward").exits(75).says("two inputs");
        assert!(rig.run("check --connect").says("two inputs").code != Some(0));
        assert!(rig.run("status --check").says("two inputs").code != Some(0));
        assert_eq!(rig.numbers("dump"), [1]);
        rig.configure(&settings("", &["tail = '../in/app.log'", &masked]));
        rig.run("forward").exits(0);
        rig.run("status --check").exits(0);
        assert_eq!(rig.numbers("dump"), [1, 0]);
    }
}

#[test]
fn a_follower_collects_in_an_outage_and_takes_up_a_new_input() {
    let endpoint = Endpoint::new(|_| 503);
    let folder = format!("{JSON_FILES}\ninterval = '20ms'");
    let rig = rig_with(&endpoint.to(), &[&folder]);
    let mut follower = rig.start("forward --follow");
    for n in 1..=2 {
        rig.write("in/.new", events(n..=n));
        fs::rename(rig.path("in/.new"), rig.path("in/a")).unwrap();
        wait_for(|| names_in(&rig, "in").is_empty());
    }
    endpoint.answer(|_| 200);
    rig.write("log", events(3..=3));
    rig.configure(&settings(&endpoint.to(), &["tail = '../log'", &folder]));
    wait_for(|| endpoint.taken() == upto(3));
    assert_eq!(follower.signal(Signal::TERM), Some(0));
}

#[test]
fn the_manuals_folder_of_xml_files_is_posted_through_an_outage() {
    let endpoint = Endpoint::new(|_| 503);
    let host = format!("http://{}", endpoint.address);
    let changes = [
        ("https://erp.example.com", host.as_str()),
        ("/srv/invoices", ".."),
        ("10s", "0s"),
    ];
    let rig = recipe("*.xml", &changes);
    let invoice = "<?xml version=\"1.0\"?>\r\n<invoice>\n  <total>7</total>\n</invoice>\n";
    rig.write("in/7 a.xml", invoice);
    rig.sh("mkdir done").exits(0);
    rig.run("forward").exits(75);
    assert_eq!(names_in(&rig, "done"), ["7 a.xml"]);
    endpoint.answer(|_| 200);
    rig.run("forward").exits(0);
    let mut requests = endpoint.requests();
    requests.retain(|request| request.was_taken);
    assert_eq!(
        (requests.len(), &requests[0].body[..]),
        (1, invoice.as_bytes())
    );
    assert_eq!(requests[0].headers["content-type"], "application/xml");
    assert_eq!(requests[0].headers["x-file-name"], "7 a.xml");
}

#[test]
fn the_manuals_access_log_is_parsed_filtered_and_masked_through_an_outage() {
    let cluster = Endpoint::new(|_| 503);
    let host = format!("http://{}", cluster.address);
    let changes = [
        ("https://search.example.com:9200", host.as_str()),
        ("/var/log/nginx", ".."),
    ];
    let rig = recipe("access.log*", &changes);
    let line = |path: &str| {
        format!(
            "192.0.2.7 - - [03/Mar/2026:14:05:09 +0100] \"GET {path} HTTP/1.1\" 200 512 \"-\" \"curl/8.5\"\n"
        )
    };
    let paths = [
        "/health",
        "/pay?card=4111111111111111",
        "/pay?card=4111-1111-1111-1111",
    ];
    rig.write(
        "access.log",
        paths.map(line).concat() + "odd 4111111111111111\n",
    );
    rig.run("forward").exits(75);
    assert!(!rig.stores("1111-1111") && !rig.stores("11111111") && !rig.stores("/health"));
    rig.sh("mv access.log access.log.1").exits(0);
    rig.write("access.log", line("/"));
    cluster.answer(|request| {
        let items = vec![json!({"create": {"status": 201}}); request.values().len() / 2];
        Reply::With(200, String::new(), json!({ "items": items }).to_string())
    });
    rig.run("forward").exits(0);
    let values = cluster.requests().last().unwrap().values();
    let documents: Vec<&Value> = values.iter().skip(1).step_by(2).collect();
    let hit = |path: &str| {
        json!({"client": "192.0.2.7", "time": "2026-03-03T13:05:09Z", "method": "GET", "path": path,
               "status": 200, "bytes": 512})
    };
    let paid = hit("/pay?card=****");
    assert_eq!(
        documents,
        [&paid, &paid, &json!({"message": "odd ****"}), &hit("/")]
    );
}

#[test]
fn an_input_may_not_reach_a_spool_its_settings_or_its_own_output() {
    for (queue, input, words) in [
        (
            "",
            "folder = '.'\ndelete = true",
            "spool.toml, which spool itself uses",
        ),
        (
            "",
            "folder = '../**/*.seg'\ndelete = true",
            "part of a spool",
        ),
        (
            "to = 'file:../in/out'",
            "folder = '../in'\ndelete = true",
            "in/out, which",
        ),
        (
            "to = 'file:../app.out'",
            "tail = '../app*'",
            "app.out, which",
        ),
        (
            "",
            "folder = '../in'\ndelete = true\n[[queues.b.from]]\nfolder = '../in/'\ndelete = true",
            "takes the same files",
        ),
    ] {
        let rig = rig_with(queue, &[input]);
        rig.feed("enqueue -q default", events(1..=1)).exits(0);
        assert_ne!(rig.run("forward").says(words).code, Some(0));
        rig.run("verify").exits(0);
    }
}

#[test]
fn a_follower_keeps_its_settings_while_their_file_is_empty() {
    let rig = Rig::holding(1, "to = 'file:../out'");
    let _follower = rig.start("forward --follow --log-file log");
    wait_for(|| rig.read("out") == events(1..=1));
    rig.write("s/spool.toml", "");
    wait_for(|| rig.read("log").contains("missing or empty"));
    rig.feed("enqueue", events(2..=2)).exits(0);
    wait_for(|| rig.read("out") == events(1..=2));
}

#[test]
fn a_table_stays_in_its_folder_if_a_line_would_be_passed_over_on_a_guess() {
    let input = "folder = '../in'\nformat = 'csv'\ndelete = true\nsettle = '0s'";
    let rig = rig_with("", &[input]);
    rig.write("in/comment", "# ann,paris\n");
    rig.write("in/empty", "\n");
    rig.write("in/one", "ann,paris\n");
    rig.write("in/sound", "sep=,\n\nname,town\nbo,rome\n");
    rig.write("in/title", "ann\nname,age,town\ncy,7,oslo\n");
    rig.write("in/twice", "ann,paris\nann,paris");
    rig.run("forward").exits(75).says("may be a row");
    assert_eq!(names_in(&rig, "in"), ["comment", "one", "title", "twice"]);
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);

    for (setting, pending) in [("header_line = 1", 0), ("column_names = ['a', 'b']", 1)] {
        let rig = rig_with("", &[&format!("{input}\n{setting}")]);
        rig.write("in/one", "ann,paris\n");
        rig.run("forward").exits(0);
        assert_eq!(rig.file_count("in"), 0);
        assert_eq!(rig.lanes(), [pending, 0, 0, 0]);
    }
}

#[test]
fn a_key_of_the_file_keeps_all_its_events_and_drops_all_of_a_repeat() {
    let rig = rig_with("dedup_key = '.labels.file'", &[JSON_FILES]);
    for _ in 0..2 {
        rig.write("in/a", events(1..=2) + "{\"n\":3} {\"n\":4}");
        rig.run("forward").exits(0);
        assert_eq!(rig.numbers("dump"), upto(4));
    }
}

#[test]
fn a_key_on_a_label_stands_for_a_whole_file_and_is_refused_for_a_log() {
    let rig = rig_with("dedup_key = '.labels.file'", &["tail = '../app.log'"]);
    rig.write("app.log", events(1..=3));
    rig.run("check").exits(2).says("same for every line");
    let tail = rig.run("tail app.log --file-label file");
    tail.exits(2).says("same for every line");
    assert_ne!(rig.run("forward").code, Some(0));
    for _ in 0..2 {
        rig.run("enqueue app.log --file-label file").exits(0);
        assert_eq!(rig.numbers("dump"), upto(3));
    }
}

#[test]
fn the_check_fails_once_nothing_has_collected_for_too_long() {
    for queue in ["", "to = '-'"] {
        let rig = rig_with(queue, &["tail = '../app.log'"]);
        rig.write("app.log", "");
        rig.run("forward").exits(0);
        rig.run("status --check --max-age 1h").exits(0);
        rig.sh("touch -d '2 hours ago' s/queues/default/collected")
            .exits(0);
        let check = rig.run("status --check --max-age 1h");
        check.exits(69).says("nothing has collected");
        rig.run("status --check").exits(0);
        rig.run("forward").exits(0);
        rig.run("status --check --max-age 1h").exits(0);
    }
}
