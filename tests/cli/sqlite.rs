//! SQLite, and what it shares with PostgreSQL.

use rusqlite::Connection;

use crate::support::Rig;

fn database(rig: &Rig, schema: &str) -> Connection {
    let connection = Connection::open(rig.path("db")).unwrap();
    connection.execute_batch(schema).unwrap();
    connection
}

fn one(connection: &Connection, query: &str) -> String {
    connection
        .query_row(&format!("SELECT CAST(({query}) AS TEXT)"), (), |row| {
            row.get(0)
        })
        .unwrap()
}

#[test]
fn a_missing_file_or_table_or_a_busy_database_kills_nothing() {
    let rig = Rig::holding(5, "to = 'sqlite:../db'");
    rig.run("forward").exits(75);
    assert!(!rig.path("db").exists());
    let connection = database(
        &rig,
        "CREATE TABLE other (id TEXT PRIMARY KEY, enqueued_at, payload, more NOT NULL)",
    );
    rig.run("forward").exits(75).says("no such table");
    rig.run("forward --db-table other")
        .exits(75)
        .says("other.more");
    for (table, strict) in [("plain", ""), ("typed", "STRICT")] {
        let id = if strict.is_empty() {
            "INTEGER PRIMARY KEY"
        } else {
            "INT UNIQUE"
        };
        connection
            .execute_batch(&format!(
                "CREATE TABLE {table} (id {id}, enqueued_at TEXT, payload TEXT) {strict}"
            ))
            .unwrap();
        rig.run(&format!("forward --db-table {table}")).exits(75);
    }
    connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
    rig.run("forward --create-table --timeout 100ms")
        .exits(75)
        .says("locked");
    connection.execute_batch("COMMIT").unwrap();
    rig.run("forward --create-table").exits(0);
    assert_eq!(
        one(&connection, "SELECT sum(payload ->> 'n') FROM events"),
        "15"
    );
}

#[test]
fn one_bad_row_is_one_dead_letter_and_a_resend_adds_no_row() {
    let rig = Rig::holding(50, "to = 'sqlite:../db'");
    let connection = database(
        &rig,
        "CREATE TABLE events (id TEXT PRIMARY KEY, enqueued_at, payload CHECK (payload ->> 'n' <> 7))",
    );
    rig.run("enqueue --format lines -d 'not JSON' -d '{\"n\":51}'")
        .exits(0);
    // The copy is the spool as a forwarder that was killed just after COMMIT leaves it.
    rig.sh("cp -a s copy; spool forward || [ $? = 65 ]; spool --dir copy forward")
        .exits(65);
    assert_eq!(one(&connection, "SELECT count(*) FROM events"), "50");
    assert_eq!(
        (rig.numbers("dlq inspect --code sql:19"), rig.lanes()),
        (vec![7], [0, 0, 2, 0])
    );
}

#[test]
fn columns_take_exact_values_and_names_and_values_stay_text() {
    let columns = r#"columns = { 'k"; --' = "/id", src = "/labels/source", big = "/payload/a~1b/0", real = "/payload/a~1b/1", note = "/payload/note", gone = "/payload/no/such", obj = "/payload/obj" }"#;
    let rig = Rig::holding(
        0,
        &format!("to = 'sqlite:../db'\ndb_table = 'my \"t'\n{columns}"),
    );
    let connection = database(
        &rig,
        r#"CREATE TABLE "my ""t" ("k""; --" UNIQUE, src, big, real, note, gone, obj)"#,
    );
    rig.feed(
        "enqueue --source erp",
        r#"{"a/b":[18446744073709551617,1.5],"note":"'); DROP TABLE x; --","obj":{"z":1.10}}"#,
    )
    .exits(0);
    rig.run("forward --create-table").exits(2);
    rig.run("forward").exits(0);
    let row = one(
        &connection,
        r#"SELECT json_array(src, big, real, note, gone, obj) FROM "my ""t""#,
    );
    assert_eq!(
        row,
        r#"["erp","18446744073709551617",1.5,"'); DROP TABLE x; --",null,"{\"z\":1.10}"]"#
    );
    rig.configure("to = 'sqlite:../db'\ncolumns = { total = '/total' }");
    rig.run("forward").exits(2).says("line 3");
}

#[test]
fn the_transaction_log_lands_in_a_table() {
    let rig = Rig::new();
    rig.configure(
        "[queues.default]\nto = 'exec:grep -qv 2 || exit 65'\ntransaction_log = 'log'\n[queues.log]\nto = 'sqlite:../db'\ndb_table = 'steps'\n\
         columns = { entry = '/id', event = '/payload/id', action = '/payload/action' }",
    );
    let connection = database(&rig, "CREATE TABLE steps (entry UNIQUE, event, action)");
    rig.sh(
        "spool enqueue -d 1 -d 2; spool forward -q default || spool dlq purge -q default --all; spool forward -q log",
    )
    .exits(0);
    assert_eq!(
        one(
            &connection,
            "SELECT group_concat(action) FROM (SELECT action FROM steps ORDER BY rowid)"
        ),
        "enqueued,enqueued,delivered,dead,purged"
    );
}
