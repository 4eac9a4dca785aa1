//! Faults that every row would meet, and faults of one row.

use super::rig_for;
use crate::every_database::Database;
use crate::support::postgres::Cluster;
use crate::support::{Rig, wait_for};

const KEYED: &str = "CREATE TABLE t (id uuid UNIQUE, n int";

/// Makes `s.t` afresh, and a spool that forwards `count` events to it as the role `app`.
fn rig_with(cluster: &Cluster, definition: &str, count: u64) -> Rig {
    cluster.query(&format!(
        "DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO app;
         ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT ALL ON TABLES TO app;
         ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT ALL ON SEQUENCES TO app;
         SET search_path = s; {definition}"
    ));
    rig_for(&cluster.url_for("app"), "s.t", count)
}

/// A table whose trigger runs these PL/pgSQL statements before each row.
fn with_trigger(columns: &str, statements: &str) -> String {
    format!(
        "{KEYED} {columns}); CREATE TABLE log (n int CHECK (n < 0));
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statements}; RETURN NEW; END $$;
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
}

fn with_policy(columns: &str, check: &str) -> String {
    format!(
        "{KEYED} {columns}); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON t USING (true) WITH CHECK ({check})"
    )
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_fault_that_every_row_would_meet_is_an_outage() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    let behind = "INSERT INTO t (row_id) SELECT generate_series(1, 9999)";
    for (definition, code) in [
        (
            "CREATE TABLE t (id varchar(20) UNIQUE, n int)".to_owned(),
            "22001",
        ),
        (
            "CREATE TABLE t (id \"char\" UNIQUE, n int)".to_owned(),
            "22001",
        ),
        (
            "CREATE TABLE t (id text CHECK (length(id) < 9), n int)".to_owned(),
            "23514",
        ),
        (
            "CREATE DOMAIN d AS text CHECK (VALUE ~ '^o-'); CREATE TABLE t (id d, n int)"
                .to_owned(),
            "23514",
        ),
        (
            format!(
                "{}; {behind}",
                with_policy(", row_id serial UNIQUE", "true")
            ),
            "23505",
        ),
        (
            format!("{KEYED}, row_id serial UNIQUE); {behind}; REVOKE SELECT ON t FROM app"),
            "23505",
        ),
        (
            format!("CREATE DOMAIN d AS int NOT NULL; {KEYED}, more d)"),
            "23502",
        ),
        (
            format!(
                "CREATE TABLE shops (k int UNIQUE); {KEYED}, shop int DEFAULT 1 REFERENCES shops (k))"
            ),
            "23503",
        ),
        (
            format!(
                "CREATE TABLE shops (k int UNIQUE); {KEYED}, shop int DEFAULT 1 REFERENCES shops (k) INITIALLY DEFERRED)"
            ),
            "23503",
        ),
        (
            format!("{KEYED}, state text DEFAULT 'new' CHECK (state <> 'new'))"),
            "23514",
        ),
        (
            format!("CREATE SEQUENCE q START 40000; {KEYED}, row_id int2 DEFAULT nextval('q'))"),
            "22003",
        ),
        (format!("{KEYED}); REVOKE INSERT ON t FROM app"), "42501"),
        (with_policy("", "false"), "42501"),
        (with_trigger("", "RAISE 'closed for stocktaking'"), "P0001"),
        (with_trigger("", "INSERT INTO s.log VALUES (1)"), "23514"),
    ] {
        let rig = rig_with(&cluster, &definition, 8);
        for _ in 0..2 {
            let ran = rig.run("forward");
            assert_eq!(ran.code, Some(75), "{definition}: {}", ran.err);
        }
        assert_eq!(rig.lanes(), [8, 0, 0, 0], "{definition}");
        assert_eq!(
            rig.status()["last_error"]["code"],
            format!("sql:{code}"),
            "{definition}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_fault_that_is_surely_the_rows_needs_no_other_row_to_pass() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    for (definition, code) in [
        (format!("{KEYED} CHECK (n <> 1))"), "23514"),
        (
            format!("{KEYED}); CREATE UNIQUE INDEX ON t (abs(n)); INSERT INTO t (n) VALUES (-1)"),
            "23505",
        ),
        (
            format!(
                "{}; INSERT INTO t (n) VALUES (1)",
                with_policy("UNIQUE", "true")
            ),
            "23505",
        ),
        (
            format!(
                "CREATE TABLE shops (k int UNIQUE); {KEYED} REFERENCES shops (k) INITIALLY DEFERRED)"
            ),
            "23503",
        ),
        (
            "CREATE DOMAIN d AS int CHECK (VALUE > 1); CREATE TABLE t (id uuid, n d)".to_owned(),
            "23514",
        ),
        ("CREATE TABLE t (id uuid, n uuid)".to_owned(), "22P02"),
        (with_trigger("", "RAISE check_violation"), "23514"),
    ] {
        let rig = rig_with(&cluster, &definition, 1);
        let ran = rig.run("forward");
        assert_eq!(ran.code, Some(65), "{definition}: {}", ran.err);
        assert_eq!(
            rig.letters()[0]["error"]["code"],
            format!("sql:{code}"),
            "{definition}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_fault_that_could_be_either_kills_only_the_row_that_keeps_meeting_it() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    for (definition, code) in [
        (with_policy("", "n <> 2"), "42501"),
        (
            with_trigger("", "IF NEW.n = 2 THEN RAISE no_data_found; END IF"),
            "P0002",
        ),
        (
            with_trigger("", "IF NEW.n = 2 THEN RAISE 'no'; END IF"),
            "P0001",
        ),
        (
            with_trigger(", copy int NOT NULL", "NEW.copy = nullif(NEW.n, 2)"),
            "23502",
        ),
        (
            format!("{KEYED}, copy int NOT NULL GENERATED ALWAYS AS (nullif(n, 2)) STORED)"),
            "23502",
        ),
        (format!("{KEYED} CHECK (1 / (n - 2) < 9))"), "22012"),
        (
            "CREATE TABLE t (id uuid, n int) PARTITION BY RANGE (n);
             CREATE TABLE a PARTITION OF t FOR VALUES FROM (1) TO (2);
             CREATE TABLE b PARTITION OF t FOR VALUES FROM (3) TO (99)"
                .to_owned(),
            "23514",
        ),
    ] {
        let rig = rig_with(&cluster, &definition, 40);
        wait_for(|| {
            rig.run("forward");
            rig.status()["pending"] == 0
        });
        assert_eq!(
            rig.numbers(&format!("dlq inspect --code sql:{code}")),
            [2],
            "{definition}"
        );
        assert_eq!(
            cluster.query("SELECT count(*) FROM s.t"),
            "39",
            "{definition}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_wait_on_the_server_ends_at_the_timeout_and_is_not_in_doubt() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    let rig = rig_with(&cluster, &with_trigger("", "PERFORM pg_sleep(9999)"), 3);
    rig.run("forward --timeout 1s --in-doubt hold").exits(75);
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
    wait_for(|| cluster.query(sessions) == "0");
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn an_error_of_any_class_kills_only_a_row_that_alone_draws_it() {
    let cluster = Cluster::new();
    cluster.query(
        "CREATE TABLE t (n int, code varchar(20));
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE USING ERRCODE = NEW.code; END $$;
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.code IS NOT NULL) EXECUTE FUNCTION f();
         CREATE TABLE searched (n int, code text CHECK (code::tsquery IS NOT NULL OR code IS NULL))",
    );
    let database = Database {
        to: cluster.url(),
        query: &|sql| cluster.query(sql),
        time_type: "timestamptz",
    };
    // The classes 22 and 23 are rejections, and ZZ is none of the server's.
    let unexplained = "01 02 03 09 0A 0B 0F 0L 0P 0Z 20 21 24 26 27 28 2B 2D 2F 34 38 39 3B 3D 3F 42 44 54 55 72 F0 HV P0 XX ZZ";
    for (classes, is_outage) in [(unexplained, false), ("08 25 40 53 57 58", true)] {
        for class in classes.split(' ') {
            database.check_answer("t", &format!("{class}000"), is_outage);
        }
    }
    // This value draws "syntax error", with the code of a faulty statement.
    database.check_answer("searched", "two words", false);
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_duplicate_id_in_a_triggers_other_table_is_no_resend() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    let twice = with_trigger(
        "",
        "IF NEW.n = 2 THEN INSERT INTO s.seen VALUES (NEW.id), (NEW.id); END IF",
    );
    for rights in ["", "REVOKE SELECT ON t FROM app"] {
        let rig = rig_with(
            &cluster,
            &format!("CREATE TABLE seen (id uuid UNIQUE); {twice}; {rights}"),
            40,
        );
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect"), [2]);
    }
}
