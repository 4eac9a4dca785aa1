//! `--where`: its results beside jq's, and its limits.

use serde_json::Value;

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

#[test]
fn an_expression_that_outgrows_a_limit_is_stopped() {
    let rig = Rig::holding(3, "");
    let forty_times = |step: &str| format!("[\"\\\"\"] {} | false", format!("| {step}").repeat(40));
    for (filter, why) in [
        ("def f: 1 + f; f".to_owned(), "recursed"),
        ("def f: try f catch f; f".to_owned(), "recursed"),
        ("def f(g): f(g + 1); f(0)".to_owned(), "recursed"),
        (
            "null | setpath([range(100000) | 0]; 1)".to_owned(),
            "recursed",
        ),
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
    for filter in ["range(1e18) | false", "[repeat(1)]", "def f: f; f"] {
        let ran = rig.run(&format!("hold --where '{filter}'"));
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
