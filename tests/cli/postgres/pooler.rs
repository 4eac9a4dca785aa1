//! PgBouncer in transaction mode.

use super::rig_for;
use crate::support::postgres::Cluster;
use crate::support::{Rig, events};

/// A statement that one run had prepared under a name was once executed by the next, so that a row
/// went into another queue's table.
#[test]
#[ignore = "needs PostgreSQL, PgBouncer and root"]
fn queues_that_share_a_server_connection_fill_their_own_tables_and_leave_nothing_on_it() {
    let cluster = Cluster::new();
    cluster.query(
        "CREATE TYPE tiny AS ENUM ('1', '2', '3');
         CREATE TABLE a (id uuid PRIMARY KEY, n int CHECK (n <> 50));
         CREATE TABLE b (id uuid PRIMARY KEY, n tiny)",
    );
    let pooler = cluster.start_pooler();
    let rig = Rig::new();
    let state = format!(
        "psql -At {} -c 'SELECT pg_backend_pid(), count(*) FROM pg_prepared_statements' -c 'SHOW ALL'",
        pooler.url
    );
    let before = rig.sh(&state).exits(0).out;
    rig.configure(&format!(
        "to = '{}'\ncolumns = {{ id = '/id', n = '/payload/n' }}\n\
         [queues.a]\ndb_table = 'a'\n[queues.b]\ndb_table = 'b'",
        pooler.url
    ));
    for flags in ["", "", "--batch 1", "--batch 7 --concurrency 4"] {
        rig.feed("enqueue -q a", events(1..=60)).exits(0);
        rig.feed("enqueue -q b", events(1..=3)).exits(0);
        rig.sh(&format!("PGTZ=Asia/Tokyo spool forward {flags}"))
            .exits(65);
    }
    let counts = "SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)";
    assert_eq!(cluster.query(counts), "236|12");
    assert_eq!(rig.numbers("dlq inspect -q a"), [50; 4]);
    assert_eq!(rig.sh(&state).exits(0).out, before);
}

#[test]
#[ignore = "needs PostgreSQL, PgBouncer and root"]
fn a_server_that_is_lost_is_in_doubt_only_during_the_commit() {
    let cluster = Cluster::new();
    cluster.query(
        "CREATE FUNCTION quit() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); RETURN NEW; END';
         CREATE TABLE early (id uuid PRIMARY KEY, n int);
         CREATE TABLE late (id uuid PRIMARY KEY, n int);
         CREATE TRIGGER quit BEFORE INSERT ON early FOR EACH ROW EXECUTE FUNCTION quit();
         CREATE CONSTRAINT TRIGGER quit AFTER INSERT ON late INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION quit()",
    );
    let pooler = cluster.start_pooler();
    for url in [cluster.url(), pooler.url.clone()] {
        let early = rig_for(&url, "early", 1);
        early.run("forward --in-doubt hold").exits(75);
        assert_eq!(early.lanes(), [1, 0, 0, 0]);
        let late = rig_for(&url, "late", 1);
        late.run("forward --in-doubt hold");
        assert_eq!(late.letters()[0]["error"]["reason"], "in-doubt");
    }
}
