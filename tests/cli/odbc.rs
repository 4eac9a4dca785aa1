//! ODBC, through unixODBC and the drivers for PostgreSQL and MariaDB.

use crate::every_database::Database;
use crate::support::endpoint::closed_port;
use crate::support::mariadb::MariaDb;
use crate::support::postgres::Cluster;
use crate::support::relay::{Mishap, start_relay};
use crate::support::{Rig, events};

#[test]
#[ignore = "needs PostgreSQL, its ODBC driver and root"]
fn it_works_through_postgresqls_driver() {
    let cluster = Cluster::new();
    let place =
        "Driver=PostgreSQL Unicode;Server=127.0.0.1;Port=PORT;Database=postgres;UID=postgres";
    let query = |sql: &str| cluster.query(sql);
    let database = check_driver(place, cluster.port.1, &query, "timestamptz(3)");
    query(
        "CREATE TABLE typed (id uuid, enqueued_at timestamptz, payload jsonb);
         CREATE TABLE mixed (flag bool, raw bytea, ratio float8, day date)",
    );
    let rig = database.rig("typed", "");
    rig.feed("enqueue", format!("[\"{}\"]", "é".repeat(9000)))
        .exits(0);
    rig.sh("TZ=Asia/Tokyo spool forward").exits(0);
    let typed = "SELECT length(payload ->> 0), abs(extract(epoch FROM now() - enqueued_at)) < 1800 FROM typed";
    assert_eq!(query(typed), "9000|t");
    let columns =
        "{ flag = '/payload/0', raw = '/payload/1', ratio = '/payload/2', day = '/payload/3' }";
    let rig = database.rig("mixed", &format!("columns = {columns}"));
    rig.feed(
        "enqueue",
        r#"[true,"\\x",0.1234567890123456,"2024-03-05"] []"#,
    )
    .exits(0);
    rig.run("forward").exits(0);
    assert_eq!(
        query("SELECT * FROM mixed"),
        "t|\\x5c78|0.1234567890123456|2024-03-05\n|||"
    );
}

#[test]
#[ignore = "needs MariaDB, its ODBC driver and root"]
fn it_works_through_mariadbs_driver() {
    let server = MariaDb::shared();
    server.query(
        "CREATE DATABASE bridged CHARACTER SET utf8mb4; GRANT ALL ON bridged.* TO app@localhost",
    );
    let place = "Driver={MariaDB Unicode};Server=127.0.0.1;Port=PORT;Database=bridged;UID=app";
    let query = |sql: &str| server.query(&format!("USE bridged; {sql}"));
    let database = check_driver(place, server.port.1, &query, "datetime(3)");
    query("CREATE TABLE worded (t text)");
    let rig = database.rig("worded", "columns = { t = '/payload' }");
    rig.feed("enqueue --format lines", "😀\n").exits(0);
    for charset in ["latin1", "utf8mb3"] {
        rig.run(&format!("forward --to '{};CHARSET={charset}'", database.to))
            .exits(75)
            .says("CHARSET=utf8mb4");
    }
    // The driver reports this refusal as a success with a warning.
    query("CREATE TABLE chosen (n enum('one', 'two'))");
    let rig = database.rig("chosen", "columns = { n = '/payload' }");
    rig.feed(
        "enqueue --format lines",
        "six\n".to_owned() + &"one\n".repeat(30),
    )
    .exits(0);
    rig.run("forward").exits(65);
    assert_eq!(
        query("SELECT count(*), sum(n = 'one') FROM chosen"),
        "30|30"
    );
}

fn check_driver<'a>(
    place: &str,
    port: u16,
    query: &'a dyn Fn(&str) -> String,
    time_type: &'a str,
) -> Database<'a> {
    let to = |port: u16| format!("odbc:{}", place.replace("PORT", &port.to_string()));
    let mut database = Database {
        to: to(port),
        query,
        time_type,
    };
    database.check_manual("A table of your own", "hush/pw");
    database.to += ";PWD=hush/pw";
    database.check_all("odbc");
    check_values(&database);
    check_outages(&database);

    query("CREATE TABLE lost (id char(36) PRIMARY KEY)");
    let rig = database.rig("lost", "columns = { id = '/id' }");
    rig.feed("enqueue", events(1..=2)).exits(0);
    let through = |word| {
        let to = to(start_relay(port, word, Mishap::LoseAnswer));
        format!("forward --in-doubt hold --to '{to};PWD=hush/pw'")
    };
    rig.run(&through("INSERT")).exits(75);
    assert_eq!(rig.lanes(), [2, 0, 0, 0]);
    rig.run(&through("COMMIT"));
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [1, 2]);
    rig.sh("spool dlq replay --all; spool forward").exits(0);
    assert_eq!(query("SELECT count(*) FROM lost"), "2");
    assert!(!rig.stores("hush"));
    database
}

fn check_values(database: &Database<'_>) {
    let time_type = database.time_type;
    (database.query)(&format!(
        "CREATE TABLE fitted (n int NOT NULL CHECK (n <> 8), who varchar(5), total decimal(22,2), at {time_type})"
    ));
    let columns =
        "{ n = '/payload/n', who = '/payload/who', total = '/payload/total', at = '/payload/at' }";
    let rig = database.rig("fitted", &format!("columns = {columns}"));
    let input = r#"{"n":1,"who":"Zoë😀x","total":12345678901234567890.10,"at":"2024-03-05T01:00:00.5+02:00"}
        {"n":2,"who":"too long"} {"n":3,"who":"a\u0000b"} {"n":4,"total":1.239} {"n":5.5} {"n":6,"at":"soon"} {} {"n":8}"#;
    rig.feed("enqueue", input.to_owned() + &events(11..=50))
        .exits(0);
    rig.run("forward").exits(65);
    assert_eq!(rig.lanes(), [0, 0, 7, 0]);
    let row = (database.query)("SELECT who, total, at FROM fitted WHERE n = 1");
    assert!(
        row.starts_with("Zoë😀x|12345678901234567890.10|2024-03-04 23:00:00.5"),
        "{row}"
    );
}

fn check_outages(database: &Database<'_>) {
    (database.query)(
        "CREATE TABLE unfilled (id char(36), n int, more int NOT NULL);
         CREATE TABLE renamed (id char(36), m int); CREATE TABLE narrow (id char(20), n int)",
    );
    let rig = database.rig("absent", "columns = { id = '/id', n = '/payload/n' }");
    rig.feed("enqueue", events(1..=3)).exits(0);
    let wrong_password = format!("--to '{}'", database.to.replace("/pw", "/no"));
    for flags in [
        "",
        "--db-table unfilled",
        "--db-table renamed",
        "--db-table narrow",
        &wrong_password,
    ] {
        let said = rig.run(&format!("forward {flags}")).exits(75).err;
        assert!(!said.contains("hush"), "{said}");
        assert_eq!(rig.lanes(), [3, 0, 0, 0], "{flags}");
    }
}

#[test]
fn no_password_in_a_connection_string_is_shown_or_stored() {
    let (_held, port) = closed_port();
    let rig = Rig::holding(1, "");
    for (attributes, code) in [
        ("PWD=hush", 75),
        ("pwd = {a;Server=hush}};b}", 75),
        ("Password=a;hush=b", 75),
        ("UID=me/hush", 75),
        ("DBQ=me/hush@place", 75),
        ("AccessToken=hush", 75),
        ("PWD=a;hush", 2),
        ("PWD={hush", 2),
        ("PWD={a};hush}", 2),
    ] {
        let to = format!("odbc:Driver=none;Server=127.0.0.1;Port={port};{attributes}");
        let ran = rig.run(&format!("forward -v --to '{to}'")).exits(code);
        let shown = ran.err + &ran.out + &rig.run("status").out;
        assert!(!shown.contains("hush"), "{shown}");
        assert!(
            code == 2 || shown.contains("odbc:Driver=none;Server=127.0.0.1"),
            "{shown}"
        );
    }
    assert!(!rig.stores("hush"));
}
