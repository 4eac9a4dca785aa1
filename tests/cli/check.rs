//! `spool check`

use crate::support::Rig;
use crate::support::endpoint::{Endpoint, Reply, closed_port};

/// The lines of the file that stderr names.
fn lines_named(said: &str) -> Vec<usize> {
    let line = |rest: &str| rest.split(':').next()?.parse().ok();
    let mut lines: Vec<usize> = said
        .split("spool.toml line ")
        .skip(1)
        .filter_map(line)
        .collect();
    lines.sort_unstable();
    lines
}

/// Each line that ends in `# bad` must be named once, and no other.
#[track_caller]
fn assert_faults(text: &str) {
    let rig = Rig::new();
    rig.configure(text);
    let marked = text
        .lines()
        .zip(2..)
        .filter(|(line, _)| line.ends_with("# bad"));
    let expected: Vec<usize> = marked.map(|(_, number)| number).collect();
    let said = rig.run("check").exits(2).err;
    assert_eq!(lines_named(&said), expected, "{said}");
    assert_eq!(rig.file_count("s"), 1);
}

#[test]
fn every_fault_is_listed_once_and_none_that_only_follows_from_another() {
    assert_faults(
        "max_trys = 3 # bad
         ca_file = 'missing' # bad
         [queues.values]
         to = 'https://localhost/'
         timeout = 'soon' # bad
         body = 'aray' # bad
         wrap = '{data: .}'
         concurrency = 999 # bad
         rate = 0.0 # bad
         [queues.several]
         to = 'https://localhost/'
         failover = 'file:out' # bad
         token_file = 'missing' # bad
         user = 'me'
         header = 'no colon' # bad
         transform = '{' # bad
         order_key = '.[' # bad
         dedup_key = ')' # bad
         alert_email = 'not@an@address' # bad
         smtp_url = 'smtp://localhost'
         [queues.misspelt]
         to = 'htps://localhost/' # bad
         batch = 10
         token_env = 'UNSET' # bad
         transform = 'now' # bad
         [queues.splunk]
         to = 'splunk+https://localhost/'
         token_file = 'missing' # bad
         splunk_time = '(' # bad
         [queues.filter]
         copy_to = [{ queue = 'values', where = '(' }] # bad
         [queues.astray]
         copy_to = ['nowhere'] # bad
         [queues.circle]
         copy_to = ['circle'] # bad
         [queues.log]
         transaction_log = 'log' # bad
         [queues.'no spaces'] # bad
         [other] # bad",
    );
}

#[test]
fn each_setting_that_the_output_does_not_read_is_listed_unless_it_is_from_a_lower_level() {
    assert_faults(
        "splunk_index = 'main'
         sign_key_file = 'missing'
         [queues.file]
         to = 'file:out'
         body = 'lines'
         gzip = true # bad
         token_file = 'missing' # bad
         ca_file = 'missing' # bad
         kafka_key = 'k' # bad
         columns = { n = '.payload.n' } # bad
         [queues.search]
         to = 'opensearch+https://localhost/logs'
         body = 'array' # bad
         user = 'me' # bad",
    );
}

#[test]
fn a_fault_of_one_failover_output_is_listed_once() {
    assert_faults(
        "[queues.address]
         to = 'https://localhost/'
         failover = ['https://localhost:1/', 'https://[/', 'https://localhost:2/'] # bad
         [queues.shared]
         to = 'https://localhost/'
         failover = ['https://localhost:1/', 'https://localhost:2/']
         header = 'no colon' # bad
         gzip = true
         kafka_key = 'k' # bad",
    );
}

#[test]
fn what_a_faulty_setting_overrides_is_not_checked_in_its_place() {
    assert_faults(
        "token_env = 'UNSET'
         [queues.a]
         to = 'https://localhost/'
         token_file = 'missing' # bad",
    );
}

#[test]
fn forward_refuses_an_option_that_the_output_does_not_read_and_ignores_a_lower_setting() {
    let rig = Rig::holding(1, "gzip = true");
    let refused = rig.run("forward --to file:out --kafka-key k").exits(2);
    assert_eq!(
        refused.err.matches("--kafka-key: it has no effect").count(),
        1
    );
    rig.run("forward --to file:out").exits(0);
    assert_eq!(rig.read("out").lines().count(), 1);
}

#[test]
fn every_line_that_is_not_toml_is_listed() {
    assert_faults("to = https://localhost/ # bad\nbatch = 1\ntimeout 5 # bad");
}

#[test]
fn a_file_can_be_checked_before_there_is_a_spool() {
    let rig = Rig::new();
    rig.run("check").exits(2).says("no spool");
    rig.write(
        "new.toml",
        "[queues.a]\ncopy_to = ['b']\n[queues.b]\nto = 'file:out'\n[queues.c]",
    );
    let rows = rig
        .run("check --connect --config new.toml -q a")
        .exits(0)
        .rows();
    assert_eq!(
        [&rows[0]["output"], &rows[1]["output"]],
        ["copy_to b", "file:out"]
    );
    rig.run("check --config new.toml -q c")
        .exits(2)
        .says("nowhere to send");
    assert_eq!(rig.file_count(""), 1);
}

#[test]
fn an_untrusted_file_is_a_fault_and_nothing_in_it_is_run() {
    let endpoint = Endpoint::new(|_| 200);
    let rig = Rig::holding(
        1,
        &(endpoint.to() + "token_command = 'touch ran; echo token'"),
    );
    rig.run("check").exits(0);
    rig.chmod("s/spool.toml", 0o666);
    rig.run("check --connect").exits(2).says("not obeyed");
    assert!(!rig.path("ran").exists());
}

#[test]
fn connect_reaches_every_output_and_sends_no_event() {
    let (up, (_held, port)) = (Endpoint::new(|_| 200), closed_port());
    let splunk = Endpoint::new(|request| {
        let login = &request.headers["authorization"];
        let (status, code) = if login == "Splunk good" {
            (400, 5)
        } else {
            (403, 4)
        };
        Reply::With(
            status,
            String::new(),
            format!(r#"{{"code":{code},"text":"{login}"}}"#),
        )
    });
    let (to, hec) = (up.to(), format!("to = 'splunk+http://{}'", splunk.address));
    let rig = Rig::holding(
        1,
        &format!(
            "[queues.default]\n{to}failover = 'http://127.0.0.1:{port}/'
         [queues.e]\n{to}token_command = 'false'
         [queues.f]\n{hec}\ntoken_command = 'echo good'
         [queues.g]\n{hec}\ntoken_command = 'echo unshown'
         [queues.h]\nto = 'file:missing/out'
         [queues.i]\nto = 'file:{{{{ .id }}}}.jsonl'
         [queues.j]\nto = 'opensearch+http://{}/logs'\ntoken_command = 'echo other'",
            splunk.address
        ),
    );
    rig.run("check").exits(0);
    assert!(splunk.requests().is_empty());
    let ran = rig.run("check --connect").exits(75).says("[hidden]");
    let rows = ran.rows();
    let codes: Vec<_> = rows
        .iter()
        .map(|row| row["code"].as_str().unwrap_or("ok"))
        .collect();
    assert_eq!(
        codes,
        [
            "ok",
            "net:connect",
            "token:command",
            "ok",
            "splunk:4",
            "io:write",
            "ok",
            "http:403"
        ]
    );
    assert!(!ran.err.contains("unshown") && up.requests().is_empty());
    assert!(
        splunk
            .requests()
            .iter()
            .all(|request| request.values().is_empty())
    );
    assert_eq!(rig.lanes(), [1, 0, 0, 0]);
}

#[test]
#[cfg(feature = "sqlite")]
fn connect_looks_for_a_table_and_creates_none() {
    let rig = Rig::holding(1, "to = 'sqlite:events.db'");
    rig.run("check --connect").exits(75);
    rig.configure("to = 'sqlite:events.db'\ncreate_table = true");
    rig.run("check --connect").exits(0);
    assert!(!rig.path("s/events.db").exists());
}
