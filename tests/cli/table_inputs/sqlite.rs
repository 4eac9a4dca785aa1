//! Rows from SQLite, which needs no server.

use rusqlite::Connection;

use super::{Source, series, stored};
use crate::support::{Rig, wait_for};

/// Gives the count that a SELECT asks for.
fn with_database(test: impl FnOnce(&Source<'_>)) {
    let home = Rig::new();
    let file = Connection::open(home.path("db")).unwrap();
    let query = |sql: &str| {
        if sql.starts_with("SELECT") {
            return file
                .query_row(sql, [], |row| row.get::<_, i64>(0))
                .unwrap()
                .to_string();
        }
        file.execute_batch(sql).unwrap();
        String::new()
    };
    test(&Source {
        url: format!("sqlite:{}", home.path("db").display()),
        query: &query,
    });
}

#[test]
fn what_holds_for_every_database() {
    with_database(|source| source.check_all("text"));
}

#[test]
fn a_value_keeps_its_own_type() {
    with_database(|source| {
        (source.query)(
            r#"CREATE TABLE typed (n integer PRIMARY KEY, r real, b blob, j json, bad json, f boolean, at datetime, t text, z);
               INSERT INTO typed VALUES (9223372036854775807, 0.1, X'00ff', '{"a": [1]}', '{', 1, '2024-03-05 01:02:03', '7', NULL)"#,
        );
        assert_eq!(
            source.only_row("typed"),
            r#"{"n":9223372036854775807,"r":0.1,"b":"AP8=","j":{"a":[1]},"bad":"{","f":true,"at":"2024-03-05T01:02:03Z","t":"7","z":null}"#
        );
    });
}

#[test]
fn keys_with_more_gaps_than_are_kept_are_read_in_one_run() {
    with_database(|source| {
        let rows = series(45_000);
        (source.query)(&format!(
            "CREATE TABLE sparse (n integer PRIMARY KEY); INSERT INTO sparse SELECT 2 * n FROM {rows}"
        ));
        let rig = source.rig("sparse", "n", "");
        rig.run("forward").exits(0);
        assert_eq!(rig.status()["pending"], 45_000);
    });
}

#[test]
fn rows_that_a_trigger_keeps_are_reported_and_not_stored_again() {
    with_database(|source| {
        (source.query)(
            "CREATE TABLE box (n integer PRIMARY KEY, note); INSERT INTO box VALUES (1, 'a'), (2, 'b');
             CREATE TRIGGER keep BEFORE DELETE ON box BEGIN SELECT RAISE(IGNORE); END",
        );
        let rig = source.rig("box", "n", "delete = true");
        for _ in 0..2 {
            rig.run("forward").exits(75).says("DELETE left rows");
        }
        // The second row changes between its storing and its deletion.
        (source.query)("DROP TRIGGER keep; UPDATE box SET note = 'changed' WHERE n = 2");
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [1, 2, 2]);
        assert!(rig.stores("changed"));
        assert_eq!((source.query)("SELECT count(*) FROM box"), "0");
    });
}

#[test]
fn a_follower_sees_new_rows_and_a_position_goes_along_with_its_database() {
    with_database(|source| {
        (source.query)("CREATE TABLE log (n integer PRIMARY KEY); INSERT INTO log VALUES (1), (3)");
        let rig = source.rig("log", "n", "interval = '20ms'");
        let follower = rig.start("forward --follow");
        wait_for(|| rig.run("dump").rows().len() == 2);
        (source.query)("INSERT INTO log VALUES (2), (4)");
        wait_for(|| stored(&rig) == [1, 2, 3, 4]);
        drop(follower);

        (source.query)(&format!(
            "INSERT INTO log VALUES (5); VACUUM INTO '{}'",
            rig.path("s/moved").display()
        ));
        rig.configure(
            &source
                .settings("log", "n", "")
                .replace(&source.url, "sqlite:moved"),
        );
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_key_that_sqlite_uses_again_is_reported() {
    let replace = "DELETE FROM log WHERE n > 1; INSERT INTO log (note) VALUES ('c'), ('d')";
    let update = "UPDATE log SET note = 'changed' WHERE n = 2";
    for (counter, table, change, code, numbers) in [
        ("", "log", replace, 75, &[1, 2, 3][..]),
        ("", "shown", replace, 75, &[1, 2, 3]),
        ("AUTOINCREMENT", "log", replace, 0, &[1, 2, 3, 4]),
        ("AUTOINCREMENT", "LOG", update, 0, &[1, 2]),
        ("AUTOINCREMENT", "shown", update, 0, &[1, 2]),
    ] {
        with_database(|source| {
            (source.query)(&format!(
                "CREATE TABLE log (n integer PRIMARY KEY {counter}, note); CREATE VIEW shown AS SELECT * FROM log;
                 INSERT INTO log (note) VALUES ('a'), ('b')"
            ));
            let rig = source.rig(table, "n", "");
            rig.run("forward").exits(0);
            (source.query)(change);
            let ran = rig.run("forward").exits(code);
            assert_eq!(ran.err.contains("key 2 is not the one"), code == 75);
            assert_eq!(stored(&rig), numbers);
        });
    }
}

#[test]
fn a_position_goes_along_with_its_table_under_any_name() {
    with_database(|source| {
        let query = source.query;
        query(
            "CREATE TABLE log (n integer PRIMARY KEY AUTOINCREMENT, note); INSERT INTO log (n) VALUES (1)",
        );
        let rig = source.rig("log", "n", "");
        rig.run("forward").exits(0);
        let respelt = source.url.replace("/db", "/./db");
        for (table, url) in [("LOG", &source.url), ("main.Log", &respelt)] {
            query(
                "UPDATE log SET note = random() WHERE n = (SELECT max(n) FROM log); INSERT INTO log (note) VALUES (0)",
            );
            rig.configure(&source.settings(table, "n", "").replace(&source.url, url));
            rig.run("forward").exits(0);
        }
        query(
            "ALTER TABLE log RENAME TO renamed; CREATE TABLE other (n integer PRIMARY KEY, note); INSERT INTO other VALUES (3, 'own')",
        );
        for (table, numbers) in [("renamed", &[1, 2, 3][..]), ("other", &[1, 2, 3, 3])] {
            rig.configure(&source.settings(table, "n", ""));
            rig.run("forward").exits(0);
            assert_eq!(stored(&rig), numbers);
        }
    });
}

#[test]
fn rows_that_could_not_be_deleted_are_not_stored_again_once_delete_is_taken_out() {
    with_database(|source| {
        (source.query)(
            "CREATE TABLE log (n integer PRIMARY KEY); INSERT INTO log VALUES (1), (2);
             CREATE TRIGGER keep BEFORE DELETE ON log BEGIN SELECT RAISE(ABORT, 'no'); END",
        );
        let rig = Rig::new();
        for (more, code) in [("", 0), ("delete = true", 75), ("", 0)] {
            (source.query)("INSERT INTO log VALUES (NULL)");
            rig.configure(&source.settings("log", "n", more));
            rig.run("forward").exits(code);
        }
        assert_eq!(stored(&rig), [1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_table_that_the_settings_also_write_or_empty_is_refused() {
    let from = |queue: &str, table: &str, more: &str| {
        format!(
            "[[queues.{queue}.from]]\ndatabase = 'sqlite:../db'\ntable = '{table}'\nkey = 'n'\n{more}\n"
        )
    };
    let to = |queue: &str, table: &str| {
        format!("[queues.{queue}]\nto = 'sqlite:./../db'\ndb_table = '{table}'\n")
    };
    let outbox = from("a", "box", "delete = true");
    let copies = "[queues.a]\ncopy_to = ['b']\n".to_owned();
    let rig = Rig::new();
    let file = Connection::open(rig.path("db")).unwrap();
    let tables = "CREATE TABLE box (n integer PRIMARY KEY); INSERT INTO box VALUES (1)";
    file.execute_batch(tables).unwrap();
    for (settings, words) in [
        (to("a", "BOX") + &outbox, "the queue a writes"),
        (
            to("a", "main.box") + &from("a", "box", ""),
            "the queue a writes",
        ),
        (copies + &outbox + &to("b", "box"), "the queue b writes"),
        (
            to("a", "mid") + &outbox + &to("b", "box") + &from("b", "mid", ""),
            "the queue b writes",
        ),
        (
            outbox.clone() + &from("b", "Box", ""),
            "the queue b reads it too",
        ),
        (outbox.clone() + &from("a", "Box", ""), "reads the same"),
    ] {
        rig.configure(&settings);
        for command in ["check", "forward"] {
            rig.run(command).exits(2).says(words);
        }
    }
    rig.configure(&outbox);
    rig.run("forward -q a --to sqlite:db --db-table box")
        .exits(2)
        .says("the queue a writes");
    assert_eq!(rig.run("find --all").exits(0).out, "");
    assert_eq!(file.execute("DELETE FROM box", []), Ok(1));
}
