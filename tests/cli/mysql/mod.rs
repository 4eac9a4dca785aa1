//! A real MariaDB.

mod blame;
mod connecting;
mod values;

use crate::every_database::Database;
use crate::support::Rig;
use crate::support::mariadb::MariaDb;
use crate::support::relay::{Mishap, start_relay};

/// A spool with the events 1 to `count`, whose id and `n` go into this table's `id` and `n`.
fn rig_for(url: &str, table: &str, count: u64) -> Rig {
    let columns = "{ id = '/id', n = '/payload/n' }";
    Rig::holding(
        count,
        &format!("to = '{url}'\ndb_table = '{table}'\ncolumns = {columns}"),
    )
}

#[test]
#[ignore = "needs MariaDB and root"]
fn columns_resends_upserts_and_the_manuals_example_work() {
    let server = MariaDb::shared();
    let mut database = Database {
        to: server.url(),
        query: &|sql| server.query(sql),
        time_type: "datetime(3)",
    };
    database.check_all("native");
    database.check_every_value();
    database.to = database.to.replace(":hush%2Fpw", "");
    database.check_manual("A table of your own", "hush/pw");
    database.check_manual("Keeping the latest state", "hush/pw");
}

#[test]
#[ignore = "needs MariaDB and root"]
fn the_default_table_takes_batches_larger_than_a_packet_but_not_such_a_row() {
    let server = MariaDb::shared();
    let rig = Rig::holding(40, &format!("to = '{}'", server.url()));
    let text = |bytes: usize| "x".repeat(bytes) + "\n";
    let lines = text(900_000).repeat(6) + &text(5_000_000) + "it's text\n";
    rig.feed("enqueue --format lines", lines).exits(0);
    rig.run("forward --db-table made").exits(75);
    rig.run("forward --db-table made --create-table --concurrency 4 --batch 10 --limit 40")
        .exits(0);
    rig.run("forward --db-table made --batch-bytes 6MB")
        .exits(65)
        .says("max_allowed_packet");
    assert_eq!(
        server.query("SELECT count(*), sum(json_unquote(payload) = 'it''s text') FROM made"),
        "47|1"
    );
}

#[test]
#[ignore = "needs MariaDB and root"]
fn an_answer_that_is_lost_is_doubt_only_if_it_was_the_commits() {
    let server = MariaDb::shared();
    server.query("CREATE TABLE lost (id char(36) PRIMARY KEY, n int)");
    let through = |word, mishap| {
        let port = start_relay(server.port.1, word, mishap);
        let url = server
            .url()
            .replace(&server.port.1.to_string(), &port.to_string());
        format!("forward --in-doubt hold --timeout 5s --to {url}?sslmode=disable")
    };
    for (mishap, rows) in [(Mishap::LoseAnswer, "2"), (Mishap::Silence, "4")] {
        let rig = rig_for(&server.url(), "lost", 2);
        rig.run(&through("INSERT", mishap)).exits(75);
        assert_eq!(rig.lanes(), [2, 0, 0, 0]);
        rig.run(&through("COMMIT", mishap));
        assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1, 2]);
        rig.sh("spool dlq replay --all; spool forward").exits(0);
        assert_eq!(server.query("SELECT count(*) FROM lost"), rows);
    }
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_follower_outlives_its_connection_and_sees_a_column_change_its_type() {
    let server = MariaDb::shared();
    server.query("CREATE TABLE followed (id char(36) PRIMARY KEY, n bigint)");
    server.add_user("follower", "INSERT ON shop.followed");
    let rig = rig_for(&server.url().replace("app", "follower"), "followed", 1);
    let _follower = rig.start("forward --follow");
    let send = |n: u64| {
        rig.feed("enqueue", crate::support::events(n..=n)).exits(0);
        crate::support::wait_for(|| rig.status()["pending"] == 0);
    };
    send(2);
    server.query("DELETE FROM followed; ALTER TABLE followed MODIFY n datetime");
    send(1709600101);
    let id = server.query("SELECT id FROM information_schema.processlist WHERE user = 'follower'");
    server.query(&format!("KILL {id}"));
    send(1709600102);
    assert_eq!(
        server.query("SELECT n FROM followed ORDER BY n"),
        "2024-03-05 00:55:01\n2024-03-05 00:55:02"
    );
    assert_eq!(rig.status()["last_error"], serde_json::Value::Null);
}
