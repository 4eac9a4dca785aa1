//! A real PostgreSQL.

use crate::support::postgres::Cluster;
use crate::support::{Rig, events, wait_for};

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
         CREATE TABLE unkeyed (id uuid, enqueued_at timestamptz, payload jsonb);
         CREATE TABLE parted (id uuid UNIQUE, enqueued_at timestamptz, payload jsonb) PARTITION BY HASH (id);",
    );
    let wrong_password = format!("--to {}", cluster.url().replace("pw", "no"));
    for (flags, code) in [
        ("", "42P01"),
        (&wrong_password, "28P01"),
        ("--db-table unfilled", "23502"),
        ("--db-table unkeyed", "42P10"),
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
