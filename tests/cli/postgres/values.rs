//! A value is stored as it was meant, or rejected with the cure.

use crate::support::Rig;
use crate::support::postgres::Cluster;

const TYPES: &str = "
    CREATE EXTENSION hstore; CREATE DOMAIN document AS jsonb; CREATE DOMAIN moment AS timestamptz;
    CREATE DOMAIN code AS varchar(3); CREATE TYPE entry AS (item text, at date, counts int[]);
    ALTER DATABASE postgres SET TimeZone = 'America/New_York'";

/// A type, a JSON value, and the text of what is stored, in UTC.
const STORED: &[(&str, &str, &str)] = &[
    ("timestamptz", "1709600101", "2024-03-05 00:55:01+00"),
    ("timestamptz", r#""1709600101""#, "2024-03-05 00:55:01+00"),
    ("timestamptz", "1709600101.25", "2024-03-05 00:55:01.25+00"),
    (
        "timestamptz",
        "1.709600101123e12",
        "2024-03-05 00:55:01.123+00",
    ),
    (
        "timestamptz",
        "1709600101123456",
        "2024-03-05 00:55:01.123456+00",
    ),
    (
        "timestamptz",
        "1709600101123456000",
        "2024-03-05 00:55:01.123456+00",
    ),
    (
        "timestamptz",
        r#""2024-03-05 02:00:00.123456789+02""#,
        "2024-03-05 00:00:00.123456+00",
    ),
    ("moment", "1709600101", "2024-03-05 00:55:01+00"),
    ("timestamp", "1709600101", "2024-03-05 00:55:01"),
    (
        "timestamp",
        r#""2024-03-05T01:00:00+02:00""#,
        "2024-03-04 23:00:00",
    ),
    (
        "timestamp",
        r#""Tue, 05 Mar 2024 01:00:00 -0100""#,
        "2024-03-05 02:00:00",
    ),
    (
        "timestamp",
        r#""2024-03-05 01:00 PM""#,
        "2024-03-05 13:00:00",
    ),
    ("date", "1709596800", "2024-03-05"),
    ("date", "20240305", "2024-03-05"),
    ("time", r#""14:30""#, "14:30:00"),
    ("interval", "90", "00:01:30"),
    ("int", "3.0", "3"),
    ("int", "1e3", "1000"),
    ("int", r#""42""#, "42"),
    ("int", "true", "1"),
    ("int", "null", "NULL"),
    ("int", r#""""#, "NULL"),
    ("uuid", r#""""#, "NULL"),
    ("bool", "1.0", "true"),
    ("bool", r#""No""#, "false"),
    ("numeric", "1.10", "1.10"),
    ("numeric(5,2)", r#""NaN""#, "NaN"),
    ("float8", r#""-Infinity""#, "-Infinity"),
    ("date", r#""5 March 2024""#, "2024-03-05"),
    ("date", r#""2024/03/05""#, "2024-03-05"),
    (
        "timestamptz",
        r#""2024-03-05 01:00 GMT+0000""#,
        "2024-03-05 01:00:00+00",
    ),
    ("numeric(5,2)", "1.230", "1.23"),
    ("numeric(5,2)", "0.30000000000000004", "0.30"),
    ("numeric(2,2)", "0", "0.00"),
    ("numeric(3,-2)", "1200", "1200"),
    ("real", "0.1", "0.1"),
    ("float8", "9007199254740992", "9.007199254740992e+15"),
    ("text", "1.10", "1.10"),
    ("varchar(3)", r#""Zoë""#, "Zoë"),
    ("document", r#""123""#, r#""123""#),
    ("int[]", "[1, 2.0, null]", "{1,2,NULL}"),
    ("int[]", "[[1,2],[3,4]]", "{{1,2},{3,4}}"),
    ("int[]", "[]", "{}"),
    ("int[]", r#""{1,2}""#, "{1,2}"),
    (
        "text[]",
        r#"["NULL", "a,b", "\"\\", ""]"#,
        r#"{"NULL","a,b","\"\\",""}"#,
    ),
    ("jsonb[]", r#"[[1], "a"]"#, r#"{[1],"\"a\""}"#),
    ("bytea[]", r#"["a"]"#, r#"{"\\x61"}"#),
    ("moment[]", "[1709600101]", r#"{"2024-03-05 00:55:01+00"}"#),
    (
        "box[]",
        r#"["(1,1),(0,0)", "(2,2),(0,0)"]"#,
        "{(1,1),(0,0);(2,2),(0,0)}",
    ),
    ("daterange", "[1709596800, null]", "[2024-03-05,)"),
    (
        "entry",
        r#"{"at": 1709596800, "counts": [1, 2]}"#,
        r#"(,2024-03-05,"{1,2}")"#,
    ),
    ("entry[]", r#"[{"item": "a"}]"#, r#"{"(a,,)"}"#),
    ("hstore", r#"{"a": 1, "b": null}"#, r#""a"=>"1", "b"=>NULL"#),
    ("point", "[1.5, 2]", "(1.5,2)"),
];

/// A type, a JSON value, and words of the dead letter's message.
const REJECTED: &[(&str, &str, &str)] = &[
    ("timestamptz", "0", "must be an epoch time"),
    ("timestamptz", "170960010", "must be an epoch time"),
    ("timestamptz", "-1709600101", "must be an epoch time"),
    ("timestamptz", "202403051201", "must be an epoch time"),
    (
        "timestamptz",
        r#""1709600101 UTC""#,
        "must be an epoch time",
    ),
    ("timestamptz", r#""now""#, "the time of delivery"),
    (
        "timestamp",
        r#""2024-03-05 01:00 EST""#,
        "its zone would be dropped",
    ),
    (
        "timestamptz",
        r#""2024-03-05 01:00 GMT+2""#,
        "write the offset alone",
    ),
    ("date", r#""05/03/2024""#, "cannot be told from the month"),
    (
        "timestamp",
        r#""17.03.2024 01:00""#,
        "cannot be told from the month",
    ),
    ("money", r#""12,50""#, "only numbers"),
    ("int2", "32768", "widen the column"),
    ("date", "1709600101", "time of day would be dropped"),
    (
        "date",
        r#""2024-03-05T23:00:00-05:00""#,
        "time of day would be dropped",
    ),
    (
        "date",
        r#""2024-03-05 23:00 Europe/Paris""#,
        "time of day would be dropped",
    ),
    (
        "timestamptz(0)",
        r#""2024-03-05 23:00:00.5 Europe/Paris""#,
        "digits of a second",
    ),
    ("date", "240305", "must be an epoch time"),
    ("time", "120000", "no time of day"),
    ("time", r#""14:30+02""#, "its zone would be dropped"),
    ("interval day", "5", "no unit"),
    ("int", "1.5", "round the value"),
    ("int", "1e30", "out of range"),
    ("numeric(5)", "1.5", "round the value"),
    ("numeric(5,2)", r#""1.239""#, "round the value"),
    ("numeric(5,2)", "1000", "widen the column"),
    ("money", "1.239", "round the value"),
    ("real", "16777217", "would be rounded"),
    ("float8", "9007199254740993", "would be rounded"),
    ("varchar(3)", r#""abc ""#, "widen the column"),
    ("code", r#""abcd""#, "widen the column"),
    ("varchar(3)[]", r#"["abcd"]"#, "widen the column"),
    ("\"char\"", r#""ab""#, "widen the column"),
    ("bit(2)", r#""101""#, "3 bits"),
    ("text", r#""\u0000""#, "0x00"),
    ("int[]", "[1.5]", "round the value"),
    ("int[]", "[[1],[2,3]]", "of one length"),
    ("int[]", "[[[[[[[1]]]]]]]", "six dimensions"),
    ("text[]", "{}", "it takes an array"),
    ("entry", r#"{"price": 1}"#, "no field \"price\""),
];

/// Puts each value in an event of its own, bound for a column of its own.
fn rig_for_cases(cluster: &Cluster, cases: &[(&str, &str, &str)]) -> Rig {
    let mut columns = Vec::new();
    let mut pointers = Vec::new();
    let mut input = String::new();
    for (index, (column_type, json, _)) in cases.iter().enumerate() {
        columns.push(format!("c{index} {column_type}"));
        pointers.push(format!("c{index} = '/payload/c{index}'"));
        input += &format!("{{\"n\":{index},\"c{index}\":{json}}}\n");
    }
    cluster.query(&format!(
        "{TYPES}; CREATE TABLE events (n int, {})",
        columns.join(",")
    ));
    let settings = format!(
        "to = '{}'\ncolumns = {{ n = '/payload/n', {} }}",
        cluster.url(),
        pointers.join(",")
    );
    let rig = Rig::holding(0, &settings);
    rig.feed("enqueue", input).exits(0);
    rig
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_value_with_a_natural_form_is_stored_in_it_alone_and_in_a_batch() {
    let cluster = Cluster::new();
    let rig = rig_for_cases(&cluster, STORED);
    rig.sh("cp -a s copy; spool forward; spool --dir copy forward --batch 1")
        .exits(0);
    let mut queries = "SET TimeZone = UTC;".to_owned();
    for index in 0..STORED.len() {
        queries +=
            &format!("SELECT coalesce(c{index}::text, 'NULL') FROM events WHERE n = {index};");
    }
    let answer = cluster.query(&queries);
    let stored: Vec<&str> = answer.lines().collect();
    assert_eq!(stored.len(), 2 * STORED.len());
    for ((column_type, json, expected), stored) in STORED.iter().zip(stored.chunks(2)) {
        assert_eq!(stored, [*expected; 2], "{json} as {column_type}");
    }
    // Had the server refused the batch's arrays, the rows would have gone again as parameters.
    assert!(!cluster.rig.read("pg/log").contains("ERROR"));
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_value_that_would_become_another_is_not_stored() {
    let cluster = Cluster::new();
    let rig = rig_for_cases(&cluster, REJECTED);
    rig.run("forward --pause-after-rejects 1000").exits(65);
    assert_eq!(
        cluster.query("SELECT string_agg(n::text, ' ') FROM events"),
        ""
    );
    let letters = rig.letters();
    assert_eq!(letters.len(), REJECTED.len(), "{}", rig.status());
    for letter in letters {
        let (column_type, json, words) =
            REJECTED[letter["payload"]["n"].as_u64().unwrap() as usize];
        let message = letter["error"]["message"].as_str().unwrap();
        assert!(
            message.contains(words),
            "{json} as {column_type}: {message}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_whole_payload_is_converted_too_and_pgtz_places_a_time_that_has_no_zone() {
    let cluster = Cluster::new();
    cluster.query("CREATE TABLE events (at timestamptz, day date, copy text)");
    let columns = "{ at = '/payload', day = '/enqueued_at', copy = '/payload' }";
    let rig = Rig::holding(0, &format!("to = '{}'\ncolumns = {columns}", cluster.url()));
    rig.feed("enqueue", r#"1709600101 "5/3/2024 09:55:01""#)
        .exits(0);
    rig.feed("enqueue --format lines", "1709600101000").exits(0);
    rig.sh("PGTZ=Asia/Tokyo PGDATESTYLE=DMY spool forward")
        .exits(0);
    let rows = cluster.query("SELECT extract(epoch FROM at)::int, copy FROM events");
    assert_eq!(
        rows,
        "1709600101|1709600101\n1709600101|\"5/3/2024 09:55:01\"\n1709600101|1709600101000"
    );
}
