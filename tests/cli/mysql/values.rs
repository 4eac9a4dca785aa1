//! A value is stored as it was meant, or its event is rejected.

use crate::support::Rig;
use crate::support::mariadb::MariaDb;

/// A column's type, how to read it back, and values with what they are stored as. `None` is a rejection.
type Case = (
    &'static str,
    &'static str,
    &'static [(&'static str, Option<&'static str>)],
);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("int unsigned", "v", &[
        ("3.0", Some("3")), ("1e3", Some("1000")), (r#""42""#, Some("42")), ("true", Some("1")), ("null", Some("NULL")),
        ("1.5", None), ("-1", None), ("4294967296", None), (r#""12abc""#, None), (r#""""#, Some("NULL")), ("[1]", None), ("1e99", None),
    ]),
    ("bigint auto_increment UNIQUE", "v", &[("0", Some("0")), ("9007199254740993", Some("9007199254740993")), ("null", None)]),
    ("bit(4)", "v + 0", &[("1", Some("1")), ("16", None)]),
    ("year", "v", &[("2024", Some("2024")), ("24", None)]),
    ("decimal(30,2)", "v", &[
        ("12345678901234567890123.10", Some("12345678901234567890123.10")), ("-5e-2", Some("-0.05")), ("12e2", Some("1200.00")),
        ("0.30000000000000004", Some("0.30")), ("1.239", None), ("1e28", None),
    ]),
    ("float", "v", &[("0.1", Some("0.1")), ("0", Some("0")), ("16777217", None), ("1e-50", None), ("1e50", None)]),
    ("double(6,2)", "v", &[("1.25", Some("1.25")), ("1.255", None)]),
    ("varchar(5)", "hex(v)", &[
        (r#""😀\u0000\\'""#, Some("F09F9880005C27")), ("1.10", Some("312E3130")), (r#""toolong""#, None), (r#""abcde ""#, None),
    ]),
    ("text CHARACTER SET latin1", "v", &[(r#""é""#, Some("é")), (r#""😀""#, None)]),
    ("binary(16)", "hex(v)", &[
        (r#""0190abcd-0000-7000-8000-00000000000f""#, Some("0190ABCD00007000800000000000000F")), (r#""short""#, None),
    ]),
    ("enum('new','7')", "v", &[(r#""new""#, Some("new")), ("7", Some("7")), ("1", None), (r#""2""#, None), (r#""old""#, None)]),
    ("set('a','b')", "v", &[(r#""a,b""#, Some("a,b")), ("3", None), (r#""a,c""#, None)]),
    ("json", "json_type(v)", &[(r#""text""#, Some("STRING")), (r#"{"a":1}"#, Some("OBJECT"))]),
    ("datetime", "v", &[
        (r#""2024-03-05T01:00:00Z""#, Some("2024-03-05 01:00:00")), (r#""2024-03-05T01:00:00+02:00""#, Some("2024-03-04 23:00:00")),
        (r#""2024-03-05 01:00:00""#, Some("2024-03-05 01:00:00")), ("1709600101", Some("2024-03-05 00:55:01")),
        ("20240305", Some("2024-03-05 00:00:00")), (r#""Tue, 5 Mar 2024 01:00:00 +0100""#, Some("2024-03-05 00:00:00")),
        (r#""2024-03-05T01:00:00.5Z""#, None), (r#""2024-02-30""#, None), (r#""03/05/24""#, None), (r#""0000-00-00""#, None), ("240305", None),
    ]),
    ("datetime(6)", "v", &[(r#""2024-03-05T01:00:00.123456789Z""#, Some("2024-03-05 01:00:00.123456"))]),
    ("timestamp NOT NULL DEFAULT now()", "unix_timestamp(v)", &[("1709600101", Some("1709600101")), ("null", None), (r#""1960-01-01""#, None)]),
    ("date", "v", &[(r#""2024-03-05""#, Some("2024-03-05")), (r#""2024-03-05T01:00:00Z""#, None)]),
    ("time", "v", &[(r#""14:30:00""#, Some("14:30:00")), ("1430", None), (r#""14:30:00.5""#, None), (r#""14:30:00+02:00""#, None), (r#""14:61:00""#, None)]),
];

#[test]
#[ignore = "needs MariaDB and root"]
fn nothing_is_cut_or_coerced_though_the_servers_own_mode_would() {
    let server = MariaDb::shared();
    for (number, (column_type, read, values)) in CASES.iter().enumerate() {
        let table = format!("value{number}");
        server.query(&format!("CREATE TABLE {table} (n int, v {column_type})"));
        let columns = "{ n = '/payload/n', v = '/payload/v' }";
        let url = server.url();
        let rig = Rig::new();
        rig.configure(&format!(
            "to = '{url}'\ndb_table = '{table}'\ncolumns = {columns}"
        ));
        let mut input = String::new();
        let mut stored = Vec::new();
        let mut rejected = Vec::new();
        for (n, (json, expected)) in values.iter().enumerate() {
            input += &format!(r#"{{"n":{n},"v":{json}}}"#);
            match expected {
                Some(text) => stored.push(format!("{n}|{text}")),
                None => rejected.push(n as u64),
            }
        }
        rig.feed("enqueue", input).exits(0);
        let said = rig.run("forward").err;
        let rows = server.query(&format!("SELECT n, {read} FROM {table} ORDER BY n"));
        assert_eq!(
            (rows, rig.numbers("dlq inspect")),
            (stored.join("\n"), rejected),
            "{column_type}: {said}"
        );
    }
}

#[test]
#[ignore = "needs MariaDB and root"]
fn bytes_and_odd_names_arrive_as_they_are() {
    let server = MariaDb::shared();
    server.query(r#"CREATE TABLE `o"dd's` (`a ?"b` blob, day date, at datetime)"#);
    let rig = Rig::holding(
        0,
        &format!(
            "to = '{}'\ndb_table = \"shop.o\\\"dd's\"\n\
             columns = {{ 'A ?\"b' = '/payload', day = '/enqueued_at', at = '/enqueued_at' }}",
            server.url()
        ),
    );
    rig.feed("enqueue --format raw", *b"\xff\0'\\").exits(0);
    rig.run("forward").exits(0);
    assert_eq!(
        server.query(r#"SELECT hex(`a ?"b`), day = date(at) FROM `o"dd's`"#),
        "FF00275C|1"
    );
}
