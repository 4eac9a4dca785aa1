//! Rescuing events from Logstash's files. `src/source/logstash/tests.rs` has the format's edge cases.

#[path = "../../src/source/logstash/writer.rs"]
mod writer;

use serde_json::{Value, json};
use writer::{checkpoint, entry, numbered, page, segment};

use crate::support::{Rig, upto};

fn letters(numbers: std::ops::RangeInclusive<u64>) -> Vec<u8> {
    segment(numbers.map(|n| entry(&numbered(n, 0), "mapper_parsing_exception")))
}

/// Dead letters 1 to 4, and the queued events 5 to 7, of which the first is acknowledged.
fn data_folder() -> Rig {
    let rig = Rig::new();
    rig.write("data/dead_letter_queue/main/9.log", letters(1..=2));
    rig.write("data/dead_letter_queue/main/10.log.tmp", letters(3..=4));
    rig.write(
        "data/queue/beats/page.0",
        page(1, (5..=7).map(|n| numbered(n, 0))),
    );
    rig.write("data/queue/beats/checkpoint.head", checkpoint(0, 2, 1, 3));
    rig.write("data/uuid", "not an event");
    rig
}

#[test]
fn a_data_folder_is_listed_without_a_spool_and_left_as_it_was() {
    let rig = data_folder();
    let before = rig.files("");
    assert_eq!(
        (
            rig.numbers("logstash inspect data"),
            rig.numbers("logstash inspect data --acked")
        ),
        (vec![1, 2, 3, 4, 6, 7], upto(7))
    );
    let record = rig
        .run("logstash inspect data --code logstash:elasticsearch --where '.payload.n == 2'")
        .exits(0)
        .row();
    assert_eq!(
        [&record["error"]["message"], &record["error"]["at"]],
        ["mapper_parsing_exception", "2020-01-02T03:04:05.678Z"]
    );
    assert_eq!(
        [&record["origin"]["pipeline"], &record["origin"]["metadata"]],
        [&json!("main"), &json!({"beat": "b"})]
    );
    assert_eq!(
        rig.numbers(&format!("logstash inspect data {}", record["id"])),
        [2]
    );
    assert_eq!(
        rig.run("logstash inspect data --label pipeline=beats --count")
            .out,
        "2\n"
    );
    assert!(rig.files("") == before);
}

#[test]
fn importing_again_adds_only_what_is_new() {
    let rig = data_folder();
    let import = |count: u64| {
        assert_eq!(
            rig.run("logstash import data --json").exits(0).row(),
            json!({"imported": count})
        )
    };
    import(6);
    assert_eq!(
        rig.run("dlq inspect --ids").out,
        rig.run("logstash inspect data --ids").out
    );
    rig.sh("spool dlq replay --limit 3 --all; spool forward --to file:out; spool dlq purge --reason imported").exits(0);
    import(0);
    rig.write("data/dead_letter_queue/main/10.log.tmp", letters(3..=5));
    rig.write(
        "data/queue/beats/page.0",
        page(1, (5..=8).map(|n| numbered(n, 0))),
    );
    import(2);
    rig.sh("cd data/dead_letter_queue/main; mv 10.log.tmp 10.log")
        .exits(0);
    import(0);
    // A queue that was cleared begins again with the same names.
    rig.write("data/dead_letter_queue/main/9.log", letters(20..=20));
    import(1);
    assert_eq!(rig.numbers("dlq inspect"), [5, 8, 20]);
}

#[test]
fn two_files_that_begin_alike_are_each_imported_once() {
    let rig = Rig::new();
    for (host, second) in [("a", 2), ("b", 3)] {
        rig.write(
            &format!("{host}/main/1.log"),
            segment([1, second].map(|n| entry(&numbered(n, 0), ""))),
        );
    }
    rig.sh("spool logstash import a b --pending; spool logstash import a b --pending")
        .exits(0);
    assert_eq!(rig.numbers("dump"), [1, 2, 1, 3]);
}

#[test]
fn one_file_in_two_queues_gives_each_its_own_ids() {
    let rig = data_folder();
    rig.sh("spool logstash import data -q keep; spool logstash import data -q trial; spool dlq inspect -q trial | spool dlq purge -").exits(0);
    assert_eq!(
        ["keep", "trial"].map(|queue| rig.numbers(&format!("dlq inspect -q {queue}")).len()),
        [6, 0]
    );
}

#[test]
fn a_folder_on_another_disk_is_found_through_its_link() {
    let rig = data_folder();
    rig.sh("mv data/queue elsewhere; ln -s ../elsewhere data/queue; ln -s gone data/dangling; ln -s . data/circle")
        .exits(0);
    assert_eq!(rig.numbers("logstash inspect data"), [1, 2, 3, 4, 6, 7]);
}

#[test]
fn events_written_over_a_lost_tail_are_not_passed_over() {
    let rig = Rig::new();
    let rewritten = |last: u64| {
        page(
            1,
            [numbered(1, 0)]
                .into_iter()
                .chain((11..=last).map(|n| numbered(n, 7))),
        )
    };
    rig.write("main/page.0", page(1, (1..=4).map(|n| numbered(n, 0))));
    rig.sh("spool logstash import main; spool dlq purge --all")
        .exits(0);
    rig.write("main/page.0", rewritten(11));
    rig.run("logstash import main")
        .exits(65)
        .says("the file ends before");
    rig.write("main/page.0", rewritten(14));
    rig.sh("spool logstash import main; spool logstash import main")
        .exits(0);
    assert_eq!(rig.numbers("dlq inspect"), [1, 11, 12, 13, 14]);
}

#[test]
fn a_half_written_file_gives_what_it_has_and_the_rest_later() {
    let (rig, whole) = (Rig::new(), letters(1..=3));
    rig.write("main/1.log.tmp", &whole[..whole.len() - 9]);
    let offset = format!("1.log.tmp at offset {}", letters(1..=2).len());
    assert_eq!(
        rig.run("logstash inspect main")
            .exits(65)
            .says(&offset)
            .rows()
            .len(),
        2
    );
    rig.run("logstash import main").exits(65);
    rig.write("main/1.log.tmp", whole);
    rig.run("logstash import main").exits(0);
    assert_eq!(rig.numbers("dlq inspect"), [1, 2, 3]);
}

#[test]
fn a_full_queue_stops_an_import_where_the_next_goes_on() {
    let rig = Rig::holding(0, "max_size = '3kB'");
    rig.write("main/1.log", letters(1..=20));
    rig.sh("until spool logstash import main --pending; do [ $? = 75 ]; spool forward --to file:out; done; spool forward --to file:out").exits(0);
    assert_eq!(
        crate::support::rows(&rig.read("out"))
            .iter()
            .map(|event| event["n"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        upto(20)
    );
}

#[test]
fn a_file_is_known_by_its_content_and_a_stranger_is_called_one() {
    let rig = Rig::new();
    rig.write("copy.bin", letters(1..=2));
    rig.write("other/notes.txt", "1 two three");
    rig.write("logs/2024.log", "started\n");
    assert_eq!(rig.numbers("logstash inspect copy.bin"), [1, 2]);
    rig.run("logstash import other/notes.txt")
        .exits(2)
        .says("is not a Logstash");
    rig.run("logstash import other")
        .exits(2)
        .says("has no Logstash");
    rig.run("logstash inspect logs")
        .exits(65)
        .says("is not a Logstash");
    assert!(!rig.path("s").exists());
}

#[test]
#[ignore = "writes 2 GB"]
fn a_gibibyte_is_read_and_imported_in_64_mebibytes() {
    let rig = Rig::new();
    rig.write(
        "main/1.log",
        segment(std::iter::repeat_n(
            entry(&numbered(1, 10_000), ""),
            110_000,
        )),
    );
    let peak = "/usr/bin/time -a -o peaks -f %M spool logstash";
    assert_eq!(
        rig.sh(&format!("{peak} inspect main | wc -l; {peak} import main"))
            .exits(0)
            .out,
        "110000\n"
    );
    assert!(
        rig.read("peaks")
            .lines()
            .all(|kib| kib.parse::<u64>().unwrap() < 64 << 10),
        "{}",
        rig.read("peaks")
    );
}

/// `LOGSTASH_SAMPLES` is a folder of folders, each with files that Logstash wrote and an `expected.jsonl`.
#[test]
#[ignore = "needs files that Logstash wrote, in LOGSTASH_SAMPLES"]
fn samples_from_logstash_itself_read_as_expected() {
    let (rig, mut compared) = (Rig::new(), 0);
    for folder in std::fs::read_dir(
        std::env::var_os("LOGSTASH_SAMPLES").expect("LOGSTASH_SAMPLES is not set"),
    )
    .unwrap()
    .flatten()
    {
        let ran = rig.run(&format!(
            "logstash inspect --acked '{}'",
            folder.path().display()
        ));
        if ran.err.contains("has no Logstash") {
            continue;
        }
        let expected = std::fs::read_to_string(folder.path().join("expected.jsonl")).unwrap();
        assert_eq!(
            ran.out.lines().count(),
            expected.lines().count(),
            "{folder:?}"
        );
        for (ours, theirs) in ran.exits(0).out.lines().zip(expected.lines()) {
            let (ours, theirs) = (exact(ours), exact(theirs));
            assert_eq!(ours["payload"], theirs["event"], "{folder:?}");
            for key in ["offset", "metadata", "entry_time", "seq", "acked"] {
                assert_eq!(ours["origin"][key], theirs[key], "{folder:?} {key}");
            }
            compared += 1;
        }
    }
    assert!(compared > 0);
}

/// JSON with each number as its digits and a power of ten, so that no comparison goes through a float.
fn exact(json: &str) -> Value {
    use serde_json::value::RawValue;
    match json.as_bytes()[0] {
        b'{' => serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json)
            .unwrap()
            .into_iter()
            .map(|(key, raw)| (key, exact(raw.get())))
            .collect(),
        b'[' => serde_json::from_str::<Vec<&RawValue>>(json)
            .unwrap()
            .iter()
            .map(|raw| exact(raw.get()))
            .collect(),
        b'-' | b'0'..=b'9' => {
            let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let digits = format!("{}{fraction}", whole.trim_start_matches('-'));
            let zeros = digits.len() - digits.trim_end_matches('0').len();
            let power = exponent.parse::<i64>().unwrap() - fraction.len() as i64 + zeros as i64;
            json!([
                whole.starts_with('-'),
                digits.trim_matches('0'),
                (zeros < digits.len()).then_some(power)
            ])
        }
        _ => serde_json::from_str(json).unwrap(),
    }
}

#[test]
fn a_file_that_goes_during_a_run_makes_it_one_to_try_again() {
    let rig = Rig::new();
    rig.write("main/1.log.tmp", letters(1..=1));
    // Ids are read once the files are found, and the blank lines are more than a pipe holds.
    let script = "spool logstash inspect main --ids > ids
        (yes '' | head -n 2000000; mv main/1.log.tmp main/1.log; cat ids) | spool logstash inspect main -";
    rig.sh(script).exits(75).says("run this again");
}
