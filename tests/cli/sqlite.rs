//! SQLite, and what it shares with PostgreSQL.

use rusqlite::Connection;

use crate::every_database::Database;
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

/// Runs statements, and gives their rows as psql would.
fn query(connection: &Connection, script: &str) -> String {
    let mut lines = Vec::new();
    for sql in script.split(';').filter(|sql| !sql.trim().is_empty()) {
        let mut statement = connection.prepare(sql).unwrap();
        let width = statement.column_count();
        let mut rows = statement.query(()).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let text = |index: usize| {
                let number = row.get(index).map(|number: i64| number.to_string());
                number.or_else(|_| row.get(index)).unwrap()
            };
            lines.push((0..width).map(text).collect::<Vec<_>>().join("|"));
        }
    }
    lines.join("\n")
}

#[test]
fn columns_resends_upserts_and_the_manuals_example_work() {
    let rig = Rig::new();
    let connection = database(&rig, "");
    let database = Database {
        to: format!("sqlite:{}", rig.path("db").display()),
        query: &|sql| query(&connection, sql),
        time_type: "TEXT",
    };
    database.check_all("t");
    database.check_every_value();
    database.check_manual("A table of your own", "");
    database.check_manual("Keeping the latest state", "");
}

#[test]
fn a_mapping_or_an_upsert_that_cannot_work_is_refused_at_its_line() {
    let keyed = "columns = { n = '.payload.n' }\nupsert = 'n'";
    for (settings, words) in [
        (
            "columns = { n = '.n' }",
            "line 3: columns: an event's record has no .n",
        ),
        (
            "columns = { n = '.total | floor' }",
            "is written .payload.total",
        ),
        ("columns = { n = 'payload/n' }", "line 3: columns"),
        ("columns = { n = '' }", "does not point"),
        ("upsert = ['n']", "line 3: upsert: n is not one of"),
        ("upsert = []", "it names no column"),
        ("upsert_version = 'n'", "no effect without `upsert`"),
        (
            &format!("{keyed}\nupsert_version = 'at'"),
            "at is not one of",
        ),
        (
            &format!("{keyed}\nupsert_version = 'n'"),
            "the same for every event",
        ),
    ] {
        let rig = Rig::holding(0, &format!("to = 'sqlite:../db'\n{settings}"));
        rig.run("forward").exits(2).says(words);
    }
    let rig = Rig::holding(0, &format!("to = 'sqlite:../db'\n{keyed}"));
    rig.run("forward --max-tries 3 --ordering sequential")
        .exits(0);
    rig.run("forward --to file:out").exits(0);
    Rig::holding(0, "to = 'file:out'\nupsert = 'n'")
        .run("forward")
        .exits(2)
        .says("upsert: it has no effect on a file output");
}

#[test]
fn a_dry_run_shows_the_rows_that_are_then_stored() {
    let rig = Rig::holding(
        0,
        "to = 'sqlite:../db'\nupsert = 'n'\ntransform = '.payload.order'\n\
         columns = { n = '/payload/n', who = '.payload.who', whole = '/payload' }",
    );
    let input = r#"{"order":{"n":1,"who":"o'x"}} {"order":{"who":"b"}} {"order":{"n":3}}"#;
    rig.feed("enqueue", input).exits(0);
    let shown = rig.run("forward --dry-run").exits(0).rows();
    assert_eq!(shown[0]["code"], "event:upsert");
    assert_eq!(shown[1]["head"][0], r#"upsert into "events" by "n""#);
    assert_eq!(
        shown[1]["body"],
        r#"{"n":1,"who":"o'x","whole":{"n":1,"who":"o'x"}}
{"n":3,"who":null,"whole":{"n":3}}
"#
    );
    let connection = database(&rig, "CREATE TABLE events (n UNIQUE, who, whole)");
    rig.run("forward").exits(65);
    assert_eq!(
        query(&connection, "SELECT n, ifnull(who, '-'), whole FROM events"),
        "1|o'x|{\"n\":1,\"who\":\"o'x\"}\n3|-|{\"n\":3}"
    );
}

#[test]
fn a_pointer_finds_any_key_and_is_null_where_it_finds_nothing() {
    let rig = Rig::holding(
        0,
        r#"to = 'sqlite:../db'
           columns = { a = '/payload/a~1b', b = '/payload/x\b', c = '/payload/q"', d = '/payload/list/1', e = '/labels/source' }"#,
    );
    let connection = database(&rig, "CREATE TABLE events (a, b, c, d, e)");
    let input = r#"{"a\/b":1, "x\\b":2, "x\b":9, "q\"":3, "list":[0, 4]}
                   {"a/b":1, "in":{"a/b":9}, "a/b":5, "x\b":9, "list":{"1":6}}
                   {"list":"01"} [] 7"#;
    rig.feed("enqueue --source web", input).exits(0);
    rig.run("forward").exits(0);
    let rows = "SELECT concat_ws(' ', a, b, c, d, e) FROM events";
    assert_eq!(
        query(&connection, rows),
        "1 2 3 4 web\n5 6 web\nweb\nweb\nweb"
    );
}

#[test]
fn a_constant_that_does_not_fit_kills_nothing() {
    for constant in ["web", "payload-v2"] {
        let columns = format!("columns = {{ n = '\"{constant}\"' }}");
        let rig = Rig::holding(3, &format!("to = 'sqlite:../db'\n{columns}"));
        database(&rig, "CREATE TABLE events (n INT) STRICT");
        rig.run("forward").exits(75);
        assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    }
}

#[test]
fn no_more_rows_die_than_pause_after_rejects_allows() {
    // An expression that fails on every event is the settings' fault, and kills none.
    for (mapping, dead) in [(".payload", 4), (".payload.n.m", 0)] {
        let columns = format!("columns = {{ n = '{mapping}' }}");
        let rig = Rig::holding(30, &format!("to = 'sqlite:../db'\n{columns}"));
        database(&rig, "CREATE TABLE events (n INT)");
        rig.run("forward --pause-after-rejects 4");
        assert_eq!(rig.lanes(), [30 - dead, 0, dead, 0], "{mapping}");
    }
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

/// A spool with the events 1 to `count`, whose id and `n` go into the table `t`, and its database.
fn rig_with(schema: &str, count: u64) -> (Rig, Connection) {
    let settings =
        "to = 'sqlite:../db'\ndb_table = 't'\ncolumns = { id = '/id', n = '/payload/n' }";
    let rig = Rig::holding(count, settings);
    let connection = database(&rig, schema);
    (rig, connection)
}

#[test]
fn every_kind_of_table_is_filled_and_a_resend_adds_a_row_only_without_a_key() {
    let view = |insert: &str| {
        format!(
            "CREATE TABLE base (key UNIQUE, n); CREATE VIEW t AS SELECT key AS id, n FROM base;
             CREATE TRIGGER f INSTEAD OF INSERT ON t BEGIN {insert} INTO base VALUES (NEW.id, NEW.n); END"
        )
    };
    for (schema, rows) in [
        (view("INSERT").as_str(), "9"),
        (view("INSERT OR FAIL").as_str(), "9"),
        (
            "CREATE TABLE t (id, n, PRIMARY KEY (n, id)) WITHOUT ROWID",
            "9",
        ),
        (
            "CREATE TABLE t (n UNIQUE, id TEXT COLLATE NOCASE UNIQUE)",
            "9",
        ),
        (
            "CREATE TABLE t (id, n); CREATE UNIQUE INDEX i ON t (lower(id)) WHERE n > 0",
            "9",
        ),
        ("CREATE TABLE t (id, n)", "14"),
    ] {
        let (rig, connection) = rig_with(schema, 9);
        // The copy is the spool as a forwarder that was killed just after COMMIT leaves it.
        rig.sh("cp -a s copy; spool --dir copy forward --limit 5; spool forward")
            .exits(0);
        assert_eq!(one(&connection, "SELECT count(*) FROM t"), rows, "{schema}");
        assert_eq!(one(&connection, "SELECT sum(DISTINCT n) FROM t"), "45");
    }
}

#[test]
fn a_lone_event_dies_only_of_a_fault_that_is_surely_its_own() {
    let shops = "CREATE TABLE shops (k INTEGER PRIMARY KEY)";
    for (columns, more, exit) in [
        ("id CHECK (length(id) < 9), n", "", 75),
        (
            "id, n, CONSTRAINT \"Short\" CHECK (length(id) < 9 AND id <> 'n)'), CHECK (n > 0)",
            "",
            75,
        ),
        ("id, n, state DEFAULT 'n' CHECK (state <> 'n')", "", 75),
        ("id, n, shop DEFAULT 1 REFERENCES shops", shops, 75),
        (
            "id, n, shop DEFAULT 1 REFERENCES shops DEFERRABLE INITIALLY DEFERRED",
            shops,
            75,
        ),
        (
            "id, n, slot DEFAULT 1 UNIQUE",
            "INSERT INTO t (n) VALUES (0)",
            75,
        ),
        (
            "id, n",
            "CREATE TRIGGER f BEFORE INSERT ON t BEGIN SELECT raise(ABORT, 'closed'); END",
            75,
        ),
        (
            "id, n",
            "CREATE TABLE log (n NOT NULL); CREATE TRIGGER f AFTER INSERT ON t BEGIN INSERT INTO log VALUES (NULL); END",
            75,
        ),
        ("id, n CHECK (n > 1)", "", 65),
        ("id, n, CONSTRAINT large CHECK ((n) > 1)", "", 65),
        (
            "id, n REFERENCES shops DEFERRABLE INITIALLY DEFERRED",
            shops,
            65,
        ),
        ("id, n UNIQUE", "INSERT INTO t (n) VALUES (1)", 65),
    ] {
        let (rig, _) = rig_with(&format!("CREATE TABLE t ({columns}); {more}"), 1);
        let ran = rig.run("forward");
        let fault = match exit {
            65 => rig.letters()[0]["error"].clone(),
            _ => rig.status()["last_error"].clone(),
        };
        assert_eq!(fault["code"], "sql:19", "{columns}: {}", ran.err);
        assert_eq!(ran.code, Some(exit), "{columns}: {}", ran.err);
    }
}

#[test]
fn a_value_is_stored_as_it_was_meant_or_rejected_with_the_cure() {
    for (column, json, expected) in [
        ("INT) STRICT", "3.0", Ok("3")),
        ("INT) STRICT", "\"42\"", Ok("42")),
        ("BLOB) STRICT", "\"a\"", Ok("X'61'")),
        ("INTEGER)", "1.5", Err("whole numbers")),
        ("INTEGER)", "9007199254740993.0", Ok("9007199254740993")),
        ("TEXT)", "1.10", Ok("'1.10'")),
        ("REAL)", "0.1000000000000000000001", Ok("0.1")),
        ("DATETIME)", "1709600101", Ok("1709600101")),
        ("DATETIME)", "\"2024-03-05\"", Ok("'2024-03-05'")),
        ("BOOLEAN)", "\"true\"", Ok("1")),
        ("POINT)", "\"1,2\"", Ok("'1,2'")),
        ("BOOLEAN)", "\"maybe\"", Err("true, false, 1 and 0")),
        ("REAL)", "[1]", Err("only numbers")),
        ("INT) STRICT", "1.5", Err("whole numbers")),
        (
            "INTEGER PRIMARY KEY)",
            "null",
            Err("would make up a number"),
        ),
        ("INTEGER)", "18446744073709551617", Err("out of range")),
        (
            "DECIMAL(30, 2))",
            "12345678901234567890.10",
            Err("would round it"),
        ),
        ("REAL)", "9007199254740993", Err("would round it")),
        ("REAL)", "1e999", Err("would round it")),
        ("STRING)", "\"007\"", Err("as the number 7")),
    ] {
        let (rig, connection) = rig_with(&format!("CREATE TABLE t (id TEXT, n {column}"), 0);
        rig.feed("enqueue", format!("{{\"n\":{json}}}")).exits(0);
        let ran = rig.run("forward");
        let stored = one(
            &connection,
            "SELECT coalesce(group_concat(quote(n)), '') FROM t",
        );
        assert_eq!(
            stored,
            expected.unwrap_or(""),
            "{json} as {column}: {}",
            ran.err
        );
        if let Err(words) = expected {
            ran.exits(65).says(words);
        }
    }
}

#[test]
fn a_reader_that_holds_up_the_commit_is_an_outage() {
    let (rig, connection) = rig_with("CREATE TABLE t (id UNIQUE, n)", 3);
    connection.execute_batch("BEGIN; SELECT * FROM t").unwrap();
    rig.run("forward --timeout 100ms --in-doubt hold")
        .exits(75)
        .says("locked");
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
}

#[test]
fn a_table_may_use_the_mathematical_functions() {
    let table = "CREATE TABLE t (id, n CHECK (sqrt(n) < 3), half AS (floor(n / 2.0)) STORED,
        more AS (ceil(n) || ' ' || pow(n, '2') || ' ' || log(2, n) || ' ' || ifnull(ln(n - 4), 'none')) STORED)";
    // The test's own SQLite lacks them too, and looks for them only when it makes or fills a table.
    let (rig, connection) = rig_with("CREATE TABLE t (id, n, half, more)", 0);
    connection
        .execute_batch("PRAGMA writable_schema = ON")
        .unwrap();
    connection
        .execute("UPDATE sqlite_schema SET sql = ?", [table])
        .unwrap();
    rig.feed("enqueue", r#"{"n":4} {"n":9}"#).exits(0);
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [9]);
    assert_eq!(
        one(&connection, "SELECT half || ' ' || more FROM t"),
        "2.0 4 16.0 2.0 none"
    );
}

#[test]
fn a_field_that_is_spelled_otherwise_is_no_null() {
    let columns = "{ n = '/payload/n', total = '.payload.order.total', shop = '/payload/shop_id', \
                   id = '.payload.id', note = '.payload.note // null' }";
    let rig = Rig::holding(0, &format!("to = 'sqlite:../db'\ncolumns = {columns}"));
    let connection = database(&rig, "CREATE TABLE events (n, total, shop, id, note)");
    let input = r#"{"n":1,"_id":1,"Note":1} {"n":2,"order":{"Total":30}} {"n":3,"Order":{"total":30}}
                   {"n":4,"shopId":7} {"n":5,"order":{"total":null,"Total":30}}"#;
    rig.feed("enqueue", input).exits(0);
    rig.run("forward")
        .exits(65)
        .says(r#"no field "total", but has "Total""#);
    assert_eq!(rig.numbers("dlq inspect"), [2, 3, 4]);
    assert_eq!(query(&connection, "SELECT n FROM events"), "1\n5");
}

#[test]
fn what_cannot_be_compared_is_no_version_and_a_date_in_digits_is_no_count() {
    for (column, value) in [
        ("TEXT", r#""n/a""#),
        ("TEXT", r#""""#),
        ("DATETIME", "1709632800"),
        ("DATE", r#""45356""#),
    ] {
        let rig = Rig::holding(
            0,
            "to = 'sqlite:../db'\nupsert = 'n'\nupsert_version = 'at'\ncolumns = { n = '/payload/0', at = '/payload/1' }",
        );
        let connection = database(
            &rig,
            &format!("CREATE TABLE events (n INTEGER PRIMARY KEY, at {column})"),
        );
        rig.feed("enqueue", format!(r#"[1,{value}] [1,"2024-03-05"]"#))
            .exits(0);
        rig.run("forward").exits(65);
        assert!(
            query(&connection, "SELECT at FROM events").starts_with("2024-03-05"),
            "{value}"
        );
    }
}

#[test]
fn versions_in_text_compare_as_the_numbers_or_times_that_they_are() {
    let rig = Rig::holding(
        0,
        "to = 'sqlite:../db'\nupsert = 'n'\nupsert_version = 'at'\ncolumns = { n = '/payload/0', at = '/payload/1' }",
    );
    let connection = database(&rig, "CREATE TABLE events (n INTEGER PRIMARY KEY, at TEXT)");
    let input = r#"[1,"10"] [1,"9"] [2,"2024-03-05T01:00:00.5Z"] [2,"2024-03-05T01:00:00Z"] [2,"2024-03-05T02:00:00+02:00"]"#;
    rig.feed("enqueue", input).exits(0);
    rig.run("forward").exits(0);
    assert_eq!(
        query(&connection, "SELECT at FROM events"),
        "10\n2024-03-05T01:00:00.5Z"
    );
}
