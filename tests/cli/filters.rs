//! `--where`: its results beside jq's, and its limits.

use serde_json::Value;

use crate::support::endpoint::Endpoint;
use crate::support::{Ran, Rig};

struct Case {
    /// An expression with one output: an array of the outputs of the one in the table, or `"error"`.
    program: String,
    expected: &'static str,
    needs_jq_1_7: bool,
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for line in include_str!("filters.txt").lines() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let columns: Vec<_> = line.split("  ==>  ").collect();
        cases.push(Case {
            program: format!("null | try [{}] catch \"error\"", columns[0]),
            expected: columns[1],
            needs_jq_1_7: columns.len() > 2,
        });
    }
    assert!(cases.len() > 50);
    cases
}

/// Counts the pending events that `filter` selects, with little memory to do it in.
fn count(rig: &Rig, filter: &str) -> Ran {
    rig.write("filter", filter);
    rig.sh("ulimit -d 400000; spool dump --count --where \"$(cat filter)\"")
}

#[test]
fn expressions_give_what_jq_gives() {
    let rig = Rig::holding(1, "");
    let mut wrong = Vec::new();
    for Case {
        program, expected, ..
    } in cases()
    {
        let ran = count(&rig, &format!("{program} | . == {expected} or error"));
        if ran.out != "1\n" {
            wrong.push(format!("{program}\n  expected {expected}\n  {}", ran.err));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
#[ignore = "needs jq"]
fn jq_itself_gives_what_the_table_says() {
    let rig = Rig::new();
    let is_1_6 = rig.sh("jq --version").exits(0).out.starts_with("jq-1.6");
    for case in cases() {
        if case.needs_jq_1_7 && is_1_6 {
            continue;
        }
        let mut jq = rig.program("jq");
        jq.args(["-nc", &case.program]);
        let expected: Value = serde_json::from_str(case.expected).unwrap();
        assert_eq!(Ran::of(jq, "").exits(0).row(), expected, "{}", case.program);
    }
}

/// The body that `transform` makes of the event `{"id": 1234567890123456789, "price": 1.10}`, or why it makes none.
fn transformed(program: &str) -> Result<String, String> {
    let rig = Rig::holding(0, "");
    rig.feed("enqueue", r#"{"id": 1234567890123456789, "price": 1.10}"#)
        .exits(0);
    rig.write("filter", format!(".payload | [{program}]"));
    let ran = rig.sh("spool forward --dry-run --json --to file:out --transform \"$(cat filter)\"");
    let request = ran.row();
    let body = request["body"].as_str().map(|body| body.trim().to_owned());
    body.ok_or_else(|| request["message"].to_string())
}

#[test]
fn a_number_keeps_its_digits_and_integers_stay_exact() {
    for (program, body) in [
        (
            ".id, .price, -.id",
            "[1234567890123456789,1.10,-1234567890123456789]",
        ),
        (r#""\(.id) \(.price)""#, r#"["1234567890123456789 1.10"]"#),
        (
            ".id, .price | tostring | tonumber",
            "[1234567890123456789,1.10]",
        ),
        (
            ".new = 1 | del(.new)",
            r#"[{"id":1234567890123456789,"price":1.10}]"#,
        ),
        (".id % 1000, .id - 1234567890123456788", "[789,1]"),
        (
            ".id + 1, .price * 10, 1700000000 * 1e9",
            "[1234567890123456790,11,1700000000000000000]",
        ),
        (
            ".id - 10, .id + 0 == .id, 1700000000123 * 1000001, ([.id, 2] | add)",
            "[1234567890123456779,true,1700001700123000123,1234567890123456791]",
        ),
        (
            ".id * 1000 + 1, ([5, 6][.id * 1000 - .id * 1000 + 1])",
            "[1234567890123456789001,6]",
        ),
    ] {
        assert_eq!(transformed(program).as_deref(), Ok(body), "{program}");
    }
}

#[test]
fn a_time_with_an_offset_is_the_right_instant() {
    for (text, format, utc) in [
        (
            "2024-03-05 12:00:00 +0200",
            "%F %T %z",
            "2024-03-05T10:00:00Z",
        ),
        (
            "2024-03-05T01:00:00+05:30",
            "%FT%T%z",
            "2024-03-04T19:30:00Z",
        ),
        ("-03 2024-12-31 22:00", "%z %F %R", "2025-01-01T01:00:00Z"),
        ("12:00:00 +0200", "%T %z", "1900-01-01T10:00:00Z"),
        (
            "2024-07-01 12:00 Europe/Paris",
            "%F %R %Q",
            "2024-07-01T10:00:00Z",
        ),
        ("1709632800", "%s", "2024-03-05T10:00:00Z"),
    ] {
        let program = format!(r#""{text}" | strptime("{format}") | todate, (mktime | todate)"#);
        assert_eq!(transformed(&program), Ok(format!(r#"["{utc}","{utc}"]"#)));
    }
    let why = transformed(r#""12:00 CET" | strptime("%R %Z")"#).unwrap_err();
    assert!(why.contains("the zone must be"), "{why}");
}

#[test]
fn a_string_is_never_ordered_against_a_number() {
    let rig = Rig::holding(1, "");
    for operator in ["<", "<=", ">", ">="] {
        for program in [
            format!(r#""5" {operator} 1000"#),
            format!(r#"1000 {operator} "5""#),
        ] {
            assert!(transformed(&program).unwrap_err().contains("tonumber"));
            assert_eq!(count(&rig, &program).says("tonumber").out, "0\n");
        }
    }
    let ordered = transformed(r#"["5", 1000] | sort, min, max, unique, group_by(.)"#);
    assert_eq!(
        ordered.unwrap(),
        r#"[[1000,"5"],1000,"5",[1000,"5"],[[1000],["5"]]]"#
    );
}

#[test]
fn a_condition_is_never_true_by_the_order_of_types() {
    let rig = Rig::holding(1, "");
    for filter in [
        ".payload.total < 10",
        "10 >= .payload.total",
        "[] > 10",
        r#"true <= "a""#,
    ] {
        assert_eq!(count(&rig, filter).says("cannot be compared").out, "0\n");
        let as_value = filter.replace(".payload", "");
        assert_eq!(transformed(&as_value).unwrap(), "[true]");
    }
    for filter in [
        "(.payload.total > 10) == false",
        "null <= null",
        "false < true",
    ] {
        assert_eq!(count(&rig, filter).exits(0).out, "1\n", "{filter}");
    }
}

#[test]
fn try_does_not_hide_an_assignment_to_what_is_not_a_path() {
    for program in ["try ((.price + 1) = 2) catch 0", "del(keys)?", "path(1)?"] {
        let why = transformed(program).unwrap_err();
        assert!(why.contains("invalid path expression"), "{why}");
    }
}

#[test]
fn an_expression_that_outgrows_a_limit_is_stopped() {
    let rig = Rig::holding(3, "");
    let forty_times = |step: &str| format!("[\"\\\"\"] {} | false", format!("| {step}").repeat(40));
    for (filter, why) in [
        ("def f: 1 + f; f".to_owned(), "recursed"),
        ("def f: try f catch f; f".to_owned(), "recursed"),
        ("def f(g): f(g + 1); f(0)".to_owned(), "recursed"),
        ("null | setpath([range(100000) | 0]; 1)".to_owned(), "deep"),
        ("null | path(def f: .a | f; f)".to_owned(), "deep"),
        ("reduce range(1e6) as $n (0; [.])".to_owned(), "deep"),
        (
            "reduce range(1e6) as $n (0; . as $v | {} | .a = $v)".to_owned(),
            "deep",
        ),
        ("\"x\" * 1e12".to_owned(), "larger"),
        (
            "try (\"x\" * 1000000000000) catch true".to_owned(),
            "larger",
        ),
        ("\"x\" * 2e7 | explode".to_owned(), "larger"),
        ("\"x\" * 2e7 / \"\"".to_owned(), "larger"),
        ("[repeat(\"x\" * 1e6)]".to_owned(), "memory"),
        ("2 | until(false; . * .)".to_owned(), "integer"),
        ("[] | .[1e12] = 1".to_owned(), "larger"),
        ("[range(1e4) | 0] | .[] = \"x\" * 1e6".to_owned(), "larger"),
        ("[range(1e4) | 0] | .[] |= \"x\" * 1e6".to_owned(), "larger"),
        (forty_times("[., .]"), "larger"),
        (forty_times(". + ."), "MiB"),
        (forty_times("\"\\(.)\\(.)\""), "MiB"),
    ] {
        count(&rig, &filter)
            .exits(1)
            .says("--where was stopped")
            .says(why);
    }
}

#[test]
fn an_endless_expression_is_stopped_and_changes_nothing() {
    let rig = Rig::holding(1000, "");
    for filter in ["range(1e18) | false", "[repeat(1)] == []", "def f: f; f"] {
        let ran = rig.run(&format!("hold --where '.payload | {filter}'"));
        ran.exits(1).says("--where was stopped");
    }
    assert_eq!(rig.lanes(), [1000, 0, 0, 0]);
}

#[test]
fn a_deeply_nested_expression_is_refused_and_a_long_list_is_not() {
    let rig = Rig::holding(3, "");
    for (opening, closing) in [
        ("(1+", ")"),
        ("[", "]"),
        ("-", ""),
        ("try ", ""),
        (".|", ""),
        ("\"\\(", ")\""),
    ] {
        let filter = format!("{}1{}", opening.repeat(3000), closing.repeat(3000));
        rig.write("filter", filter);
        let ran = rig.sh("spool dump --where=\"$(cat filter)\"");
        ran.exits(2).says("nested more than");
    }
    let list = |item: fn(u32) -> String, separator: &str| {
        (3..3000).map(item).collect::<Vec<_>>().join(separator)
    };
    for filter in [
        format!(".payload.n | IN({})", list(|n| n.to_string(), ",")),
        list(|n| format!(".payload.n == {n}"), " or "),
        format!(
            "{{{}}}[\"\\(.payload.n)\"]",
            list(|n| format!("\"{n}\": true"), ",")
        ),
    ] {
        rig.write("filter", filter);
        let ran = rig.sh("spool dump --count --where \"$(cat filter)\"");
        assert_eq!(ran.exits(0).out, "1\n");
    }
}

#[test]
fn awkward_data_fails_only_its_own_record() {
    let rig = Rig::holding(0, "");
    let deep = format!("\"{}\"", "[".repeat(1_000_000));
    let long_number = "7".repeat(1_000_000);
    rig.feed("enqueue", format!("{deep}\n{long_number}\n\"1\"\n"))
        .exits(0);
    let ran = count(&rig, ".payload | fromjson == 1").exits(0);
    assert_eq!(ran.says("failed on 2 records").out, "1\n");
}

#[test]
fn values_with_no_order_can_be_sorted() {
    let rig = Rig::holding(1, "");
    let values = "[range(200) | if . % 3 == 0 then nan else . * 37 % 101 end]";
    let filter = format!("{values} | [sort, sort_by(.), group_by(.), unique, . - .] | length == 5");
    assert_eq!(count(&rig, &filter).exits(0).out, "1\n");
}

#[test]
fn a_grouping_that_outgrows_a_limit_stops_the_summary() {
    let endpoint = Endpoint::new(|_| 400);
    let rig = Rig::holding(2, &endpoint.to());
    rig.run("forward").exits(65);
    rig.sh("spool dlq summary --by 'def f: 1 + f; f'")
        .exits(1)
        .says("--by was stopped at the record");
}
