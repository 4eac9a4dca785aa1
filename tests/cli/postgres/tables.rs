//! Partitions, views, policies and narrow rights, and what a resend does to each.

use super::rig_for;
use crate::support::postgres::Cluster;

/// What to create, what the role may do to `t`, and how many rows 20 events leave when the first
/// 12 of them are sent twice.
const TABLES: [(&str, &str, u64); 14] = [
    ("CREATE TABLE t (id uuid PRIMARY KEY, n int)", "INSERT", 20),
    ("CREATE TABLE t (id uuid PRIMARY KEY, n int UNIQUE)", "INSERT (id, n)", 20),
    ("CREATE TABLE t (n int UNIQUE, id uuid UNIQUE)", "INSERT, SELECT (id)", 20),
    ("CREATE TABLE t (id uuid UNIQUE DEFERRABLE INITIALLY DEFERRED, n int)", "ALL", 20),
    ("CREATE TABLE t (id uuid, n int); CREATE UNIQUE INDEX ON t (id) WHERE n > 0", "ALL", 20),
    (PARTITIONED, "ALL", 20),
    (PARTITIONED, "INSERT", 20),
    (
        "CREATE TABLE t (id uuid UNIQUE, n int); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON t FOR INSERT WITH CHECK (true)",
        "ALL",
        20,
    ),
    (
        "CREATE TABLE t (n int UNIQUE, id uuid UNIQUE); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY p ON t USING (true)",
        "ALL",
        20,
    ),
    (
        "CREATE TABLE base (key uuid UNIQUE, n int); CREATE VIEW t AS SELECT key AS id, n FROM base",
        "ALL",
        20,
    ),
    (
        "CREATE TABLE base (id uuid UNIQUE, n int); CREATE VIEW t AS SELECT DISTINCT * FROM base;
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
             'BEGIN INSERT INTO s.base VALUES (NEW.id, NEW.n); RETURN NEW; END';
         CREATE TRIGGER f INSTEAD OF INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
        "ALL",
        20,
    ),
    (
        "CREATE TYPE hidden.digits AS (n int); CREATE DOMAIN hidden.id AS uuid;
         CREATE EXTENSION citext SCHEMA hidden; CREATE TABLE t (id hidden.id UNIQUE, n hidden.citext)",
        "ALL",
        20,
    ),
    ("CREATE TABLE t (id uuid, n int)", "ALL", 32),
    ("CREATE TABLE t (id uuid, n int, at timestamptz DEFAULT now(), UNIQUE (id, at))", "ALL", 32),
];

const PARTITIONED: &str = "
    CREATE TABLE t (id uuid, n int, PRIMARY KEY (id, n)) PARTITION BY RANGE (n);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t DEFAULT";

#[test]
#[ignore = "needs PostgreSQL and root"]
fn every_kind_of_table_is_filled_and_a_resend_adds_a_row_only_without_a_key() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    cluster.query("CREATE SCHEMA hidden");
    for (definition, rights, rows) in TABLES {
        cluster.query(&format!(
            "DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO app;
             SET search_path = s; {definition}; GRANT {rights} ON t TO app"
        ));
        let rig = rig_for(&cluster.url_for("app"), "s.t", 20);
        // The copy is the spool as a forwarder that was killed just after COMMIT leaves it.
        let ran = rig.sh("cp -a s copy; spool --dir copy forward --limit 12; spool forward");
        assert_eq!(ran.code, Some(0), "{definition}: {}", ran.err);
        let counts = cluster.query("SELECT count(*), count(DISTINCT n) FROM s.t");
        assert_eq!(counts, format!("{rows}|20"), "{definition}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_duplicate_on_another_key_is_never_taken_for_a_resend() {
    let cluster = Cluster::new();
    cluster.add_role("app");
    for (table, rights) in [("a", "INSERT"), ("b", "ALL")] {
        cluster.query(&format!(
            "CREATE TABLE {table} (id uuid PRIMARY KEY, n int); CREATE UNIQUE INDEX ON {table} (n) INCLUDE (id);
             INSERT INTO {table} VALUES (gen_random_uuid(), 5); GRANT {rights} ON {table} TO app"
        ));
        let rig = rig_for(&cluster.url_for("app"), table, 9);
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect --code sql:23505"), [5]);
        assert_eq!(cluster.query(&format!("SELECT count(*) FROM {table}")), "9");
    }
}
