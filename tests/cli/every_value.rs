//! One table of values, which every database must store as they were meant, or reject with the cure.

use crate::every_database::Database;

/// A JSON value, and either the SQL that it equals once it is stored or words of the cure.
type Case = (&'static str, Result<&'static str, &'static str>);

const NO_NUMBER: Result<&str, &str> = Err("only numbers");
const DAY: Result<&str, &str> = Ok("'2024-03-05'");
const NO_DAY: Result<&str, &str> = Err("like 2024-03-05");
const AFTERNOON: Result<&str, &str> = Ok("'2024-03-05 14:30:00'");
const TOO_FINE: Result<&str, &str> = Err("digits of a second");

/// Each type is also given these.
const EMPTY: [Case; 2] = [("null", Ok("NULL")), (r#""""#, Ok("NULL"))];

#[rustfmt::skip]
const TYPES: &[(&str, &[Case])] = &[
    ("bigint", &[
        ("42", Ok("42")), (r#""42""#, Ok("42")), (r#"" +042 ""#, Ok("42")), ("42.0", Ok("42")), ("-4.2e1", Ok("-42")),
        ("true", Ok("1")), ("9007199254740993", Ok("9007199254740993")), ("1.5", Err("whole numbers")),
        ("9223372036854775808", Err("out of range")), (r#""1,000""#, NO_NUMBER), (r#""1 000""#, NO_NUMBER),
        (r#""0x10""#, NO_NUMBER), (r#""n/a""#, NO_NUMBER), (r#""-""#, NO_NUMBER),
    ]),
    ("decimal(6,2)", &[
        ("12.5", Ok("12.5")), (r#""12.500""#, Ok("12.5")), (r#"".5""#, Ok("0.5")), ("-125e-1", Ok("-12.5")), ("12", Ok("12")),
        ("0.30000000000000004", Ok("0.3")), ("1.239", Err("round the value")), ("10000", Err("widen the column")),
        (r#""12,50""#, NO_NUMBER), (r#""$12.50""#, NO_NUMBER), (r#""12%""#, NO_NUMBER), (r#""(12.50)""#, NO_NUMBER),
    ]),
    ("double precision", &[
        ("0.1", Ok("0.1")), (r#""1E3""#, Ok("1000")), ("false", Ok("0")), ("9007199254740993", Err("round")),
        (r#""12,5""#, NO_NUMBER),
    ]),
    ("boolean", &[
        ("true", Ok("true")), ("false", Ok("false")), ("1", Ok("true")), (r#""0""#, Ok("false")), (r#""true""#, Ok("true")),
        (r#""FALSE""#, Ok("false")), (r#""Yes""#, Ok("true")), (r#""n""#, Ok("false")), (r#""on""#, Ok("true")),
        (r#""maybe""#, Err("true, false, 1 and 0")), ("0.5", Err("true, false, 1 and 0")),
    ]),
    ("date", &[
        (r#""2024-03-05""#, DAY), (r#""2024-3-5""#, DAY), (r#""2024/03/05""#, DAY), (r#""5 March 2024""#, DAY),
        (r#""05-Mar-2024""#, DAY), (r#""Mar 5, 2024""#, DAY), (r#""2024-03-05T00:00:00Z""#, DAY), (r#""2024-03-05 00:00:00""#, DAY),
        (r#""2024-03-05T14:30:00Z""#, Err("time of day")), (r#""2024-03-05 14:30""#, Err("time of day")),
        (r#""05/03/2024""#, NO_DAY), (r#""05.03.2024""#, NO_DAY), (r#""05/03/24""#, NO_DAY),
        (r#""2024-02-30""#, Err("2024-0")), (r#""0000-00-00""#, Err("0000-00-00")), (r#""today""#, Err("write")),
    ]),
    ("timestamp(0)", &[
        (r#""2024-03-05T14:30:00Z""#, AFTERNOON), (r#""2024-03-05T16:30:00+02:00""#, AFTERNOON), (r#""2024-03-05T16:30:00+0200""#, AFTERNOON),
        (r#""2024-03-05 14:30""#, AFTERNOON), (r#""2024-03-05 14:30:00.000""#, AFTERNOON), (r#""2024-03-05 14:30:00 UTC""#, AFTERNOON),
        (r#""2024/03/05 2:30 PM""#, AFTERNOON), (r#""Tue, 05 Mar 2024 14:30:00 GMT""#, AFTERNOON), ("1709649000", AFTERNOON),
        (r#""2024-03-05""#, Ok("'2024-03-05 00:00:00'")), (r#""2024-03-05T14:30:00.5Z""#, TOO_FINE),
        (r#""2024-03-05 14:30 GMT+2""#, Err("write")), (r#""05/03/2024 14:30""#, NO_DAY),
    ]),
    ("timestamp(3)", &[
        (r#""2024-03-05T14:30:00.123Z""#, Ok("'2024-03-05 14:30:00.123'")), (r#""2024-03-05 14:30:00,5""#, Ok("'2024-03-05 14:30:00.5'")),
        (r#""2024-03-05T14:30:00.1239Z""#, TOO_FINE),
    ]),
    ("timestamp(6)", &[(r#""2024-03-05T14:30:00.123456789Z""#, Ok("'2024-03-05 14:30:00.123456'"))]),
    ("time(0)", &[
        (r#""14:30:00""#, Ok("'14:30:00'")), (r#""14:30""#, Ok("'14:30:00'")), (r#""2:30 PM""#, Ok("'14:30:00'")),
        (r#""9:05""#, Ok("'09:05:00'")), (r#""14:30:00.5""#, TOO_FINE), (r#""14:30:00+02:00""#, Err("time")),
    ]),
];

impl Database<'_> {
    pub fn check_every_value(&self) {
        let mut faults = Vec::new();
        for (number, (column_type, cases)) in TYPES.iter().enumerate() {
            let cases = [cases, &EMPTY[..]].concat();
            faults.extend(self.faults_of(&format!("spelled{number}"), column_type, &cases));
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    fn faults_of(&self, table: &str, column_type: &str, cases: &[Case]) -> Vec<String> {
        let declared = match self.to.starts_with("mysql:") {
            true => column_type.replace("timestamp", "datetime"),
            false => column_type.to_owned(),
        };
        (self.query)(&format!("CREATE TABLE {table} (n int, v {declared})"));
        let rig = self.rig(table, "columns = { n = '.payload.n', v = '.payload.v' }");
        let mut input = String::new();
        let mut matches = vec!["1 = 0".to_owned()];
        for (n, (json, expected)) in cases.iter().enumerate() {
            input += &format!(r#"{{"n":{n},"v":{json}}}"#);
            if let Ok(sql) = expected {
                matches.push(format!("n = {n} AND {}", self.equals(column_type, sql)));
            }
        }
        rig.feed("enqueue", input).exits(0);
        rig.run("forward");
        let stored = (self.query)(&format!(
            "SELECT n FROM {table} WHERE {}",
            matches.join(" OR ")
        ));
        let letters = rig.letters();
        let mut faults = Vec::new();
        for (n, (json, expected)) in cases.iter().enumerate() {
            let letter = letters.iter().find(|letter| letter["payload"]["n"] == n);
            let message = letter.and_then(|letter| letter["error"]["message"].as_str());
            let is_right = match expected {
                Ok(_) => stored.lines().any(|line| line == n.to_string()),
                Err(cure) => message.is_some_and(|message| message.contains(cure)),
            };
            if !is_right {
                faults.push(format!(
                    "{json} as {declared}: expected {expected:?}; the letter is {message:?}"
                ));
            }
        }
        faults
    }

    fn equals(&self, column_type: &str, sql: &str) -> String {
        if sql == "NULL" {
            "v IS NULL".to_owned()
        } else if self.to.starts_with("sqlite:") && column_type.starts_with("timestamp") {
            // It has no type for times, only functions that read them.
            format!("datetime(v, 'auto', 'subsec') = datetime({sql}, 'subsec')")
        } else {
            format!("v = {sql}")
        }
    }
}
