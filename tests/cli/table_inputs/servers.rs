//! Rows from PostgreSQL and MariaDB, while others write.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{Source, kill_often, series, stored};
use crate::support::endpoint::Endpoint;
use crate::support::mariadb::MariaDb;
use crate::support::postgres::Cluster;
use crate::support::{Rig, Running, upto, wait_for};

const WRITERS: u64 = 12;

struct Server<'a> {
    source: Source<'a>,
    /// A shell command that runs the statements of its input as they come.
    client: String,
    /// The type of a key that the server draws.
    serial: &'static str,
    sleep: &'static str,
}

impl Server<'_> {
    fn check_all(&self) {
        self.check_writers("busy", "");
        self.check_writers("busy_outbox", "delete = true");
        self.check_transaction_older_than_the_kept_gaps();
        self.check_outbox_beside_an_open_transaction();
        self.check_refill();
        self.check_own_output();
    }

    fn check_refill(&self) {
        let query = self.source.query;
        query(
            "CREATE TABLE refilled (n int PRIMARY KEY, note text); INSERT INTO refilled VALUES (2, 'a'), (3, 'b')",
        );
        let rig = self.source.rig("refilled", "n", "");
        rig.run("forward").exits(0);
        query("TRUNCATE refilled; INSERT INTO refilled VALUES (1, 'c'), (3, 'd'), (4, 'e')");
        rig.run("forward").exits(75).says("keys went back");
    }

    fn check_own_output(&self) {
        let (rig, url) = (Rig::new(), &self.source.url);
        let input = self.source.settings("box", "n", "delete = true");
        rig.configure(&format!("to = '{url}'\ndb_table = 'box'\n{input}"));
        rig.run("forward").exits(2).says("would be read again");
    }

    fn check_writers(&self, table: &str, more: &str) {
        let (query, sleep) = (self.source.query, self.sleep);
        query(&format!(
            "CREATE TABLE {table} (id {} PRIMARY KEY, n int)",
            self.serial
        ));
        let rig = self
            .source
            .rig(table, "id", &format!("interval = '5ms'\n{more}"));
        let mut rng = fastrand::Rng::with_seed(1);
        let mut committed = 0;
        let mut writers = Vec::new();
        for writer in 0..WRITERS {
            let mut script = String::new();
            for _ in 0..40 {
                let commits = rng.u8(..4) > 0;
                committed += u64::from(commits);
                let (n, end) = if commits {
                    (committed, "COMMIT")
                } else {
                    (0, "ROLLBACK")
                };
                let seconds = rng.f64().powi(4) / 4.0;
                writeln!(script, "BEGIN; INSERT INTO {table} (n) VALUES ({n}); SELECT {sleep}({seconds:.3}); {end};").unwrap();
            }
            rig.write(&format!("{writer}.sql"), script);
            writers.push(rig.start_sh(&format!("exec {} < {writer}.sql", self.client)));
        }
        kill_often(&rig);
        let follower = rig.start("forward --follow");
        for writer in &mut writers {
            assert_eq!(writer.wait(), Some(0));
        }
        drop(follower);
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), upto(committed));
    }

    /// Gives a client that has run `statement` in a transaction, which stays open.
    fn hold(&self, rig: &Rig, statement: &str) -> Running {
        let mut command = rig.program("/bin/sh");
        command.args(["-c", &format!("exec {}", self.client)]);
        let mut client = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        writeln!(
            client.stdin.as_ref().unwrap(),
            "BEGIN; {statement}; SELECT 'held';"
        )
        .unwrap();
        let mut lines = BufReader::new(client.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "held"));
        Running(client)
    }

    fn check_transaction_older_than_the_kept_gaps(&self) {
        let query = self.source.query;
        query("CREATE TABLE sparse (n bigint PRIMARY KEY)");
        let rig = self.source.rig("sparse", "n", "");
        let slow = self.hold(&rig, "INSERT INTO sparse VALUES (3)");
        query(&format!(
            "INSERT INTO sparse SELECT 2 * n FROM {}",
            series(3000)
        ));
        for _ in 0..3 {
            rig.run("forward").exits(0);
        }
        assert_eq!(rig.status()["pending"], 3000);
        finish(slow, "COMMIT");
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig)[..3], [2, 3, 4]);
        // These have more gaps than a position may hold.
        query(&format!(
            "INSERT INTO sparse SELECT 6000 + 2 * n FROM {}",
            series(25_000)
        ));
        rig.run("forward").exits(0);
        assert_eq!(rig.status()["pending"], 28_001);
    }

    fn check_outbox_beside_an_open_transaction(&self) {
        let query = self.source.query;
        query(
            "CREATE TABLE box (n int PRIMARY KEY, note text); INSERT INTO box (n) VALUES (1), (3), (4), (5)",
        );
        let rig = self.source.rig("box", "n", "delete = true");
        let slow = self.hold(&rig, "INSERT INTO box (n) VALUES (2)");
        rig.run("forward").exits(0);
        finish(slow, "COMMIT");

        let updater = self.hold(&rig, "UPDATE box SET note = 'changed'");
        let mut run = rig.start("forward");
        wait_for(|| stored(&rig) == upto(5));
        finish(updater, "COMMIT");
        assert_eq!(run.wait(), Some(0));
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [1, 2, 2, 3, 4, 5]);
        assert!(rig.stores("changed"));
    }
}

fn finish(mut client: Running, statements: &str) {
    writeln!(client.0.stdin.take().unwrap(), "{statements};").unwrap();
    assert_eq!(client.wait(), Some(0));
}

fn postgres<'a>(cluster: &Cluster, url: String, query: &'a dyn Fn(&str) -> String) -> Server<'a> {
    Server {
        source: Source { url, query },
        client: format!("psql -qAt -v ON_ERROR_STOP=1 {}", cluster.url()),
        serial: "bigserial",
        sleep: "pg_sleep",
    }
}

fn check_postgres(cluster: &Cluster, url: String) {
    let query = |sql: &str| cluster.query(sql);
    let server = postgres(cluster, url, &query);
    query(
        r#"CREATE DOMAIN blob AS bytea;
           CREATE TABLE typed (n int, d numeric, f float8, nan real, m money, b bool, tz timestamptz, at timestamp, day date,
               j json, raw blob, list int[], t text, z jsonb);
           INSERT INTO typed VALUES (1, 12345678901234567890.120, 0.30000000000000004, 'NaN', 1.5, true, '2024-03-05 10:02:03.5+09',
               '2024-03-05 01:02:03', '2024-03-05', E'{"a":\n[1]}', '\x00ff', '{1,2}', E'"é😀\n', NULL)"#,
    );
    assert_eq!(
        server.source.only_row("typed"),
        r#"{"n":1,"d":12345678901234567890.120,"f":0.30000000000000004,"nan":"NaN","m":1.50,"b":true,"#.to_owned()
            + r#""tz":"2024-03-05T01:02:03.5Z","at":"2024-03-05T01:02:03Z","day":"2024-03-05","j":{"a":[1]},"raw":"AP8=","#
            + r#""list":[1,2],"t":"\"é😀\n","z":null}"#
    );
    server.source.check_all("text");
    server.check_all();
}

#[test]
#[ignore = "needs PostgreSQL, PgBouncer and root"]
fn postgresql_behind_pgbouncer() {
    let cluster = Cluster::new();
    cluster.query("ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET DateStyle = 'German'");
    let pooler = cluster.start_pooler();
    let state = format!("psql -At {} -c 'SHOW ALL'", pooler.url);
    let before = cluster.rig.sh(&state).exits(0).out;
    check_postgres(&cluster, pooler.url.clone());
    assert_eq!(cluster.rig.sh(&state).exits(0).out, before);
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_role_of_postgresql_that_may_only_read_waits_for_a_key_that_was_only_drawn() {
    let cluster = Cluster::new();
    cluster.add_role("reader");
    let query = |sql: &str| cluster.query(sql);
    let server = postgres(&cluster, cluster.url_for("reader"), &query);
    query(
        "CREATE TABLE log (n bigserial PRIMARY KEY); CREATE VIEW shown AS SELECT * FROM log; GRANT SELECT ON shown TO reader;
         ALTER SEQUENCE log_n_seq INCREMENT 2; ALTER ROLE reader SET default_transaction_read_only = on",
    );
    let rig = server.source.rig("public.shown", "n", "");
    let slow = server.hold(&rig, "SELECT nextval('log_n_seq')");
    query("INSERT INTO log SELECT FROM generate_series(1, 45000)");
    rig.run("forward").exits(75).says("may still be committed");
    finish(
        slow,
        "INSERT INTO log VALUES (currval('log_n_seq')); COMMIT",
    );
    rig.run("forward").exits(0);
    assert_eq!(rig.status()["pending"], 45_001);

    let outbox = server.source.rig("shown", "n", "delete = true");
    assert_ne!(outbox.run("check --connect").code, Some(0));
}

fn check_mariadb(database: &str, url: impl FnOnce(&MariaDb) -> String) {
    let mariadb = MariaDb::shared();
    mariadb.query(&format!("CREATE DATABASE {database} CHARACTER SET utf8mb4"));
    mariadb.add_user(database, &format!("SELECT, DELETE ON {database}.*"));
    let query = |sql: &str| {
        mariadb.query(&format!(
            "USE {database}; SET sql_mode = 'ANSI_QUOTES';\n{sql}"
        ))
    };
    let server = Server {
        source: Source {
            url: url(&mariadb),
            query: &query,
        },
        client: format!("{} --unbuffered {database}", mariadb.client()),
        serial: "bigint AUTO_INCREMENT",
        sleep: "sleep",
    };
    query(
        r#"CREATE TABLE typed (n int(5) ZEROFILL, u bigint unsigned, d decimal(23,3), f float, bits bit(9), tz timestamp(1) NULL,
               never datetime, j json, l longtext, raw blob, t varchar(9), latin text CHARACTER SET latin1, z json);
           INSERT INTO typed VALUES (1, 18446744073709551615, 12345678901234567890.120, 16777215, 257, '2024-03-05 10:02:03.5',
               0, '{"a": [1.50]}', '[1]', X'00ff', '"é😀\n', 'é', NULL);
           CREATE VIEW shown AS SELECT * FROM typed"#,
    );
    for table in ["typed", "shown"] {
        assert_eq!(
            server.source.only_row(table),
            r#"{"n":1,"u":18446744073709551615,"d":12345678901234567890.120,"f":16777215.0,"bits":257,"#.to_owned()
                + r#""tz":"2024-03-05T01:02:03.5Z","never":"0000-00-00 00:00:00","j":{"a":[1.50]},"l":"[1]","raw":"AP8=","#
                + r#""t":"\"é😀\n","latin":"é","z":null}"#
        );
    }
    server.source.check_all("longtext");
    server.check_all();
}

#[test]
#[ignore = "needs MariaDB and root"]
fn mariadb() {
    check_mariadb("taken", |server| {
        server
            .url()
            .replace("app:", "taken:")
            .replace("shop", "taken")
    });
}

#[cfg(feature = "odbc")]
mod odbc {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL, its ODBC driver and root"]
    fn postgresql() {
        let cluster = Cluster::new();
        let place = format!("Server=127.0.0.1;Port={};Database=postgres", cluster.port.1);
        check_postgres(
            &cluster,
            format!("odbc:Driver=PostgreSQL Unicode;{place};UID=postgres;PWD=hush/pw"),
        );
    }

    #[test]
    #[ignore = "needs MariaDB, its ODBC driver and root"]
    fn mariadb() {
        check_mariadb("fetched", |server| {
            let place = format!("Server=127.0.0.1;Port={};Database=fetched", server.port.1);
            format!("odbc:Driver={{MariaDB Unicode}};{place};UID=fetched;PWD=hush/pw")
        });
    }
}

/// The recipe that has these words, with no events in it yet.
fn recipe(words: &str, changes: &[(&str, &str)]) -> Rig {
    let rig = Rig::as_documented("recipes.md", words, changes);
    rig.sh("rm -r s/queues; echo hush/pw > s/token").exits(0);
    rig
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and root"]
fn the_recipe_for_a_log_table_goes_through_an_outage_of_each_party() {
    let (cluster, mariadb, api) = (Cluster::new(), MariaDb::shared(), Endpoint::new(|_| 503));
    cluster.add_role("reader");
    cluster.query("CREATE TABLE session_log (id bigserial PRIMARY KEY, n int); GRANT SELECT ON session_log TO reader");
    let source = cluster.url_for("reader").replace(":hush%2Fpw", "");
    let archive = mariadb.url().replace(":hush%2Fpw", "");
    let rig = recipe(
        "session_log",
        &[
            ("postgres://reader@db.example.com/robots", &source),
            (
                "https://api.example.com",
                &format!("http://{}", api.address),
            ),
            ("mysql://spool@archive.example.com/history", &archive),
        ],
    );
    cluster.query("INSERT INTO session_log (n) VALUES (1), (2)");
    rig.run("forward").exits(75);
    cluster.query("INSERT INTO session_log (n) VALUES (3)");
    cluster.control("stop").exits(0);
    api.answer(|_| 200);
    mariadb.query("CREATE TABLE session_history (id char(36) PRIMARY KEY, enqueued_at datetime(3), payload json)");
    rig.run("forward").exits(75).says("cannot connect");
    assert_eq!(api.taken(), [1, 2]);
    cluster.control("start").exits(0);
    rig.run("forward").exits(0);
    assert_eq!(api.taken(), [1, 2, 3]);
    assert_eq!(
        mariadb.query("SELECT json_value(payload, '$.n') FROM session_history ORDER BY 1"),
        "1\n2\n3"
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn the_recipe_for_an_outbox_goes_through_an_outage() {
    let (cluster, api) = (Cluster::new(), Endpoint::new(|_| 503));
    cluster.add_role("relay");
    cluster.query(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, topic text, customer text, body jsonb);
         GRANT SELECT, DELETE ON outbox TO relay",
    );
    let source = cluster.url_for("relay").replace(":hush%2Fpw", "");
    let rig = recipe(
        "\"outbox\"",
        &[
            ("postgres://relay@db.example.com/shop", &source),
            (
                "https://api.example.com",
                &format!("http://{}", api.address),
            ),
        ],
    );
    for n in 1..=3 {
        cluster.query(&format!(
            r#"INSERT INTO outbox VALUES (DEFAULT, 'paid', 'ann', '{{"n": {n}}}')"#
        ));
        rig.run("forward").exits(75);
        assert_eq!(cluster.query("SELECT count(*) FROM outbox"), "0");
    }
    api.answer(|_| 200);
    rig.run("forward").exits(0);
    assert_eq!(api.taken(), [1, 2, 3]);
    assert!(
        api.requests()
            .iter()
            .all(|request| request.target.contains("/events/paid"))
    );
}
