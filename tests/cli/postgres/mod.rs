//! A real PostgreSQL.

mod blame;
mod connecting;
mod copy;
mod pooler;
mod tables;
mod values;

use crate::every_database::Database;
use crate::support::postgres::Cluster;
use crate::support::{Rig, events, wait_for};

/// A spool with the events 1 to `count`, whose id and `n` go into this table's `id` and `n`.
fn rig_for(url: &str, table: &str, count: u64) -> Rig {
    let columns = "{ id = '/id', n = '/payload/n' }";
    Rig::holding(
        count,
        &format!("to = '{url}'\ndb_table = '{table}'\ncolumns = {columns}"),
    )
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn columns_resends_upserts_and_the_manuals_example_work() {
    let cluster = Cluster::new();
    let mut database = Database {
        to: cluster.url(),
        query: &|sql| cluster.query(sql),
        time_type: "timestamptz",
    };
    database.check_all("t");
    database.check_every_value();

    // These keys differ as text, so only the server sees that they repeat.
    cluster.query("CREATE TABLE alike (n numeric PRIMARY KEY, last int)");
    let columns = "{ n = '/payload/0', last = '/payload/1' }";
    let rig = database.rig("alike", &format!("upsert = 'n'\ncolumns = {columns}"));
    rig.feed("enqueue", "[1,1] [1.0,2] [1.00,3]").exits(0);
    rig.run("forward").exits(0);
    assert_eq!(cluster.query("SELECT * FROM alike"), "1|3");

    cluster.query("CREATE TABLE unkeyed (n int, last int)");
    rig.feed("enqueue", "[1,1] [2,2]").exits(0);
    rig.run("forward --db-table unkeyed").exits(75);
    assert_eq!(rig.status()["last_error"]["code"], "sql:42P10");

    database.to = database.to.replace(":hush%2Fpw", "");
    database.check_manual("A table of your own", "hush/pw");
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn the_servers_faults_kill_nothing_and_a_rows_fault_kills_only_that_row() {
    let cluster = Cluster::new();
    let rig = Rig::holding(100, &format!("to = '{}'", cluster.url()));
    rig.feed("enqueue", "\"\\u0000\"").exits(0);
    rig.run("enqueue --format lines -d \"it's text\"").exits(0);
    cluster.query(
        "CREATE TABLE unfilled (id uuid UNIQUE, enqueued_at timestamptz, payload jsonb, more int NOT NULL);
         CREATE TABLE numbered (id bigserial UNIQUE, enqueued_at timestamptz, payload jsonb);
         CREATE TABLE spent (id uuid UNIQUE, enqueued_at timestamptz, payload jsonb, n smallserial);
         CREATE TABLE behind (id uuid UNIQUE, enqueued_at timestamptz, payload jsonb, row_id serial UNIQUE);
         INSERT INTO behind (row_id) SELECT generate_series(1, 9999); SELECT setval('spent_n_seq', 32767);
         CREATE TABLE renamed (id uuid UNIQUE, enqueued_at timestamptz, body jsonb);
         CREATE TABLE parted (id uuid UNIQUE, enqueued_at timestamptz, payload jsonb) PARTITION BY HASH (id);",
    );
    let wrong_password = format!("--to {}", cluster.url().replace("pw", "no"));
    for (flags, code) in [
        ("", "42P01"),
        (&wrong_password, "28P01"),
        ("--db-table unfilled", "23502"),
        ("--db-table renamed", "42703"),
        ("--db-table numbered", "22P02"),
        ("--db-table spent", "2200H"),
        ("--db-table behind", "23505"),
        ("--db-table parted", "23514"),
    ] {
        assert!(
            !rig.run(&format!("forward {flags}"))
                .exits(75)
                .err
                .contains("hush")
        );
        assert_eq!(
            (rig.lanes(), &rig.status()["last_error"]["code"]),
            ([102, 0, 0, 0], &format!("sql:{code}").into())
        );
    }
    rig.sh("cp -a s copy; spool forward --create-table --limit 1")
        .exits(0);
    cluster.query("ALTER TABLE events ADD CHECK (payload ->> 'n' <> '7')");
    rig.run("forward").exits(65);
    assert_eq!(
        rig.letters()
            .iter()
            .map(|letter| letter["error"]["code"].clone())
            .collect::<Vec<_>>(),
        ["sql:23514", "sql:22P05"]
    );
    // The copy is the spool as a forwarder that was killed just after COMMIT leaves it.
    rig.run("--dir copy forward").exits(65);
    assert_eq!(
        cluster.query(
            "SELECT count(*), count(*) FILTER (WHERE payload #>> '{}' = 'it''s text') FROM events"
        ),
        "100|1"
    );
    assert!(!rig.stores("hush"));
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn columns_are_converted_by_the_server_and_lose_nothing() {
    let cluster = Cluster::new();
    cluster.query(r#"CREATE SCHEMA shop; CREATE TABLE shop."Or""ders" (key text PRIMARY KEY, "To tal" numeric, paid bool, at date, tags jsonb, raw bytea)"#);
    let columns = "{ key = '/id', 'To tal' = '/payload/total', paid = '/payload/paid', at = '/payload/at', tags = '/payload/tags', raw = '/payload/raw' }";
    let rig = Rig::holding(
        0,
        &format!(
            "to = '{}'\ndb_table = 'shop.Or\"ders'\ncolumns = {columns}",
            cluster.url()
        ),
    );
    rig.feed(
        "enqueue",
        r#"{"total":12345678901234567890.10,"paid":true,"at":"2026-01-02","tags":["'"],"raw":"\\x"} {"total":"many"}"#,
    )
    .exits(0);
    rig.run("forward").exits(65).says("many");
    assert_eq!(
        cluster.query(r#"SELECT "To tal", paid, at, tags, raw FROM shop."Or""ders""#),
        r#"12345678901234567890.10|t|2026-01-02|["'"]|\x5c78"#
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn sslmode_and_pgpassword_mean_what_they_do_to_psql() {
    let cluster = Cluster::new();
    let (rig, port) = (&cluster.rig, cluster.port.1);
    rig.feed("enqueue", events(1..=9)).exits(0);
    let forward = |host: &str, mode: &str, flags: &str| {
        rig.sh(&format!("PGPASSWORD=hush/pw spool forward --create-table --limit 1 --to 'postgres://postgres@{host}:{port}/postgres?sslmode={mode}' {flags}")).code
    };
    assert_eq!(
        ["prefer", "require", "maybe"].map(|mode| forward("localhost", mode, "")),
        [Some(0), Some(75), Some(2)]
    );
    rig.write(
        "pg/data/pg_hba.conf",
        "hostssl all all 127.0.0.1/32 scram-sha-256",
    );
    cluster.control("restart -o --ssl=on").exits(0);
    for (host, mode, flags, code) in [
        ("localhost", "disable", "", 75),
        ("localhost", "require", "", 0),
        ("localhost", "require", "--ca-file other.pem", 75),
        ("localhost", "verify-full", "", 75),
        ("localhost", "verify-full", "--ca-file ca.pem", 0),
        ("127.0.0.1", "verify-full", "--ca-file ca.pem", 75),
        ("127.0.0.1", "verify-ca", "--ca-file ca.pem", 0),
        ("127.0.0.1", "verify-ca", "--ca-file other.pem", 75),
    ] {
        assert_eq!(
            forward(host, mode, flags),
            Some(code),
            "{host} {mode} {flags}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_server_that_crashes_and_a_forwarder_that_is_killed_in_mid_drain_leave_one_row_each() {
    let cluster = Cluster::new();
    cluster.query("ALTER DATABASE postgres SET synchronous_commit = off");
    let rig = Rig::holding(
        100_000,
        &format!("to = '{}'\ncreate_table = true\nbatch = 100", cluster.url()),
    );
    let pending = || rig.status()["pending"].as_u64().unwrap();
    for mode in ["immediate", "fast", "immediate"] {
        let (before, _follower) = (pending(), rig.start("forward --follow --rate 5000"));
        wait_for(|| pending() < before);
        cluster.control(&format!("stop -m {mode}")).exits(0);
        wait_for(|| rig.status()["state"] == "storing");
        let before = pending();
        cluster.control("start").exits(0);
        wait_for(|| pending() < before);
    }
    rig.run("forward").exits(0);
    assert_eq!(
        (
            cluster
                .query("SELECT count(*), count(DISTINCT payload) FROM events")
                .as_str(),
            rig.lanes()
        ),
        ("100000|100000", [0; 4])
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_follower_sees_a_column_change_its_type() {
    let cluster = Cluster::new();
    cluster.query("CREATE TABLE events (id uuid UNIQUE, n int UNIQUE)");
    let rig = Rig::holding(
        1,
        &format!(
            "to = '{}'\ncolumns = {{ id = '/id', n = '/payload/n' }}",
            cluster.url()
        ),
    );
    let _follower = rig.start("forward --follow");
    wait_for(|| rig.status()["pending"] == 0);
    cluster.query("ALTER TABLE events ALTER n TYPE bigint");
    rig.feed(
        "enqueue",
        events(5_000_000_000..=5_000_000_000) + &events(1..=1),
    )
    .exits(0);
    wait_for(|| rig.status()["pending"] == 0);
    assert_eq!(
        (
            cluster.query("SELECT sum(n) FROM events").as_str(),
            rig.numbers("dlq inspect --code sql:23505")
        ),
        ("5000000001", vec![1])
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_follower_never_writes_a_value_for_the_type_that_a_column_used_to_have() {
    let cluster = Cluster::new();
    cluster.query("CREATE TABLE t (id uuid UNIQUE, n bigint)");
    let rig = rig_for(&cluster.url(), "t", 1);
    let _follower = rig.start("forward --follow");
    wait_for(|| rig.status()["pending"] == 0);
    cluster.query("ALTER TABLE t ALTER n TYPE timestamptz USING NULL");
    rig.feed("enqueue", events(1709600101..=1709600101))
        .exits(0);
    wait_for(|| rig.status()["pending"] == 0);
    assert_eq!(
        cluster.query("SELECT extract(epoch FROM max(n))::bigint FROM t"),
        "1709600101"
    );
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn requests_that_create_the_table_at_once_all_succeed() {
    let cluster = Cluster::new();
    let rig = Rig::holding(80, &format!("to = '{}'", cluster.url()));
    rig.run("forward --create-table --concurrency 8 --batch 10")
        .exits(0);
    assert_eq!(cluster.query("SELECT count(*) FROM events"), "80");
}

#[test]
fn a_server_that_never_answers_is_an_outage() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:hush@{}/shop", silent.local_addr().unwrap());
    let rig = rig_for(&url, "t", 2);
    rig.run("forward --timeout 200ms").exits(75);
    assert_eq!(rig.status()["last_error"]["code"], "net:timeout");
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
}

#[test]
fn an_option_that_is_wrong_or_cannot_be_obeyed_is_named_and_no_password_is_shown() {
    let (_held, port) = crate::support::endpoint::closed_port();
    // With no events, nothing is connected to.
    let rig = Rig::holding(0, "");
    for (variables, query, words) in [
        ("", "sslmod=require", "did you mean sslmode?"),
        ("", "password=a&hush=b", "one of its options is not known"),
        (
            "PGSSLMODE=maybe",
            "",
            "sslmode (or PGSSLMODE): it must be one of prefer, ",
        ),
        ("", "port=hush", "port (or PGPORT): it must be a number"),
        ("", "port=1,2", "one for each host"),
        ("PGHOSTADDR=localhost", "", "it must be an IP address"),
        ("", "keepalives_idle=soon", "keepalives_idle: "),
        ("PGSSLCRL=list.pem", "", "revocation lists are not checked"),
        ("", "gssencmode=require", "GSSAPI is not supported"),
        (
            "",
            "ssl_min_protocol_version=TLSv1.3",
            "TLS 1.2 is always offered",
        ),
        (
            "",
            "sslmode=verify-ca&sslrootcert=none.pem",
            "cannot read none.pem",
        ),
        (
            "",
            "sslmode=require&sslrootcert=system",
            "it must be verify-full",
        ),
        (
            "PGSYSCONFDIR=. PGSERVICE=shop",
            "",
            "no service file defines",
        ),
    ] {
        let ran = rig.sh(&format!(
            "{variables} spool forward --to 'postgres://me:hush@127.0.0.1:{port}/?{query}'"
        ));
        assert!(!ran.exits(2).says(words).err.contains("hush"));
    }
    rig.sh(&format!(
        "PGSSLCRL=list.pem spool forward --to 'postgres://me@127.0.0.1:{port}/?sslcrl='"
    ))
    .exits(0);
}

#[test]
fn a_password_that_is_pasted_in_unescaped_is_neither_shown_nor_stored() {
    let (_held, port) = crate::support::endpoint::closed_port();
    let rig = Rig::holding(1, "");
    for url in [
        "me:123/hush@HOST/shop",
        "me:p@hush@HOST/shop",
        "me:a?hush@HOST/shop",
        "HOST,HOST/shop?password=p@hush",
    ] {
        let url = url.replace("HOST", &format!("127.0.0.1:{port}"));
        let ran = rig.run(&format!("forward --to postgres://{url}")).exits(75);
        assert!(
            !ran.says(&format!("{port}/shop")).err.contains("hush"),
            "{url}"
        );
    }
    assert!(!rig.stores("hush"));
}
