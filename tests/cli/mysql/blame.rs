//! Whose fault an error is.

use super::rig_for;
use crate::every_database::Database;
use crate::support::mariadb::MariaDb;

#[test]
#[ignore = "needs MariaDB and root"]
fn what_every_row_would_meet_kills_nothing() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE unfilled (id char(36), n int, more int NOT NULL);
         CREATE TABLE renamed (id char(36), m int);
         CREATE TABLE narrow (id char(20), n int);
         CREATE TABLE numbered (id bigint, n int);
         CREATE TABLE prefixed (id char(36), n int, UNIQUE (id(2)));
         CREATE TABLE defaulted (id char(36), n int, k int DEFAULT 1 UNIQUE);
         CREATE TABLE checked (id char(36), n int, k int DEFAULT 1, CONSTRAINT big CHECK (k > 1));
         CREATE TABLE spent (id char(36), n int, k tinyint auto_increment PRIMARY KEY) AUTO_INCREMENT = 200;
         CREATE TABLE unsafe (id char(36), n int) ENGINE = MyISAM;
         CREATE VIEW inner_view AS SELECT * FROM unsafe; CREATE VIEW outer_view AS SELECT * FROM inner_view AS v;
         CREATE TABLE unknown (id char(36), n int);
         INSERT INTO prefixed VALUES ('01', 0); INSERT INTO defaulted (n) VALUES (0);
         CREATE TRIGGER unknown BEFORE INSERT ON unknown FOR EACH ROW
             SET NEW.n = IF(NEW.n > 0, (SELECT 1 UNION SELECT 2), NEW.n)",
    );
    let rig = rig_for(&server.url(), "absent", 5);
    for (table, codes) in [
        ("absent", "sql:1146"),
        ("unfilled", "sql:1364"),
        ("renamed", "sql:1054"),
        ("narrow", "sql:1406"),
        ("numbered", "sql:1366"),
        ("prefixed", "sql:1062"),
        ("defaulted", "sql:1062"),
        ("checked", "sql:4025 sql:3819"),
        ("spent", "sql:167 sql:1467"),
        ("unsafe", "sql:1178"),
        ("outer_view", "sql:1178"),
        ("unknown", "sql:1242"),
    ] {
        let said = rig
            .run(&format!("forward --db-table {table}"))
            .exits(75)
            .err;
        let error = rig.status()["last_error"].clone();
        assert!(
            codes.contains(error["code"].as_str().unwrap()),
            "{table}: {error}"
        );
        assert_eq!(rig.lanes(), [5, 0, 0, 0], "{table}: {said}");
    }
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_row_that_breaks_a_rule_dies_alone() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE parents (n int PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3), (4), (5), (6), (8), (9);
         CREATE TABLE ruled (id char(36) PRIMARY KEY, n int NOT NULL UNIQUE CHECK (n <> 2),
             CONSTRAINT `not three` CHECK (n <> 3), FOREIGN KEY (n) REFERENCES parents (n));
         INSERT INTO ruled VALUES ('earlier', 4);
         DELIMITER //
         CREATE TRIGGER ruled BEFORE INSERT ON ruled FOR EACH ROW
             IF NEW.n = 5 THEN SIGNAL SQLSTATE '23000' SET MESSAGE_TEXT = 'no fives'; END IF",
    );
    // A sequential queue has no witnesses, so each of these must be known at once for the event's fault.
    let rig = rig_for(&server.url(), "ruled", 8);
    rig.feed("enqueue", "{}").exits(0);
    rig.run("forward --ordering sequential --on-reject discard");
    assert_eq!(rig.lanes(), [0; 4]);
    assert_eq!(server.query("SELECT n FROM ruled ORDER BY n"), "1\n4\n6\n8");
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_triggers_own_error_kills_only_if_other_rows_pass() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE watched (id char(36) PRIMARY KEY, n int);
         DELIMITER //
         CREATE TRIGGER watched BEFORE INSERT ON watched FOR EACH ROW
             IF NEW.n < 4 THEN SIGNAL SQLSTATE '45000'; END IF",
    );
    let rig = rig_for(&server.url(), "watched", 3);
    rig.run("forward").exits(75);
    assert_eq!(rig.lanes(), [3, 0, 0, 0]);
    let rig = rig_for(&server.url(), "watched", 0);
    rig.feed("enqueue", crate::support::events(3..=40)).exits(0);
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [3]);
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_row_that_an_expression_cannot_take_holds_nothing_up() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE computed (id char(36) PRIMARY KEY, n int,
             day date AS (DATE '2024-01-01' + INTERVAL IF(n = 2, 99999, 0) YEAR) STORED,
             share int AS (100 DIV (n - 4)) STORED)",
    );
    let rig = rig_for(&server.url(), "computed", 60);
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect"), [2, 4]);
    assert_eq!(server.query("SELECT count(*) FROM computed"), "58");
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_resend_adds_nothing_for_a_user_who_may_only_insert_or_with_a_binary_id() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE blind (id char(36) PRIMARY KEY, n int);
         CREATE TABLE packed (id binary(16) PRIMARY KEY, n int)",
    );
    server.add_user("blind", "INSERT (id, n) ON shop.blind");
    for (user, table) in [("blind", "blind"), ("app", "packed")] {
        let rig = rig_for(&server.url().replace("app", user), table, 9);
        rig.sh("cp -a s copy; spool forward --limit 5").exits(0);
        rig.run("--dir copy forward").exits(0);
        assert_eq!(server.query(&format!("SELECT sum(n) FROM {table}")), "45");
    }
}

#[test]
#[ignore = "needs MariaDB and root"]
fn an_error_of_any_number_kills_only_a_row_that_alone_draws_it() {
    let server = MariaDb::shared();
    // A code is a SQLSTATE and then a number. Only the number can be given by a variable.
    let states = [
        "45000", "HY000", "42000", "21000", "0A000", "40001", "08S01",
    ];
    let signals = states.map(|state| {
        format!("IF NEW.code LIKE '{state}%' THEN SIGNAL SQLSTATE '{state}' SET MYSQL_ERRNO = number; END IF;")
    });
    server.query(&format!(
        "CREATE TABLE answered (n int, code varchar(20));
         DELIMITER //
         CREATE TRIGGER answered BEFORE INSERT ON answered FOR EACH ROW
         BEGIN DECLARE number int DEFAULT substr(NEW.code, 7); {} END",
        signals.concat()
    ));
    let database = Database {
        to: server.url(),
        query: &|sql| server.query(sql),
        time_type: "datetime(3)",
    };
    for number in (1000..5000).step_by(333).chain([1, 1644, 30001, 65000]) {
        database.check_answer("answered", &format!("HY000 {number}"), false);
    }
    for code in [
        "45000 1048",
        "45000 1062",
        "45000 1205",
        "45000 30001",
        "42000 1139",
        "21000 1242",
        "0A000 1235",
    ] {
        database.check_answer("answered", code, false);
    }
    for code in ["HY000 1205", "HY000 1290", "40001 1213", "08S01 1053"] {
        database.check_answer("answered", code, true);
    }
}

#[test]
#[ignore = "needs MariaDB and root"]
fn what_the_table_itself_rounds_is_stored() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE taxed (id char(36), n decimal(6,1), tax decimal(6,1) AS (n * 0.21) STORED,
             third decimal(6,1) DEFAULT (n / 3));
         CREATE TRIGGER taxed BEFORE INSERT ON taxed FOR EACH ROW SET NEW.n = NEW.n * 1.01",
    );
    rig_for(&server.url(), "taxed", 9).run("forward").exits(0);
    assert_eq!(
        server.query("SELECT count(*), max(tax) FROM taxed"),
        "9|1.9"
    );
}

#[test]
#[ignore = "needs MariaDB and root"]
fn a_duplicate_id_in_a_triggers_other_table_is_no_resend() {
    let server = MariaDb::shared();
    server.query(
        "CREATE TABLE audited (id char(36) PRIMARY KEY, n int); CREATE TABLE seen (id char(36) PRIMARY KEY);
         DELIMITER //
         CREATE TRIGGER audited BEFORE INSERT ON audited FOR EACH ROW
             IF NEW.n = 2 THEN INSERT INTO seen VALUES (NEW.id), (NEW.id); END IF",
    );
    server.add_user("auditor", "INSERT ON shop.audited");
    for user in ["app", "auditor"] {
        let rig = rig_for(&server.url().replace("app", user), "audited", 40);
        rig.run("forward").exits(65);
        assert_eq!(rig.numbers("dlq inspect"), [2], "{user}");
    }
}
