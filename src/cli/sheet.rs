//! CSV that a spreadsheet opens as it was meant.
//!
//! CSV has no types, so a spreadsheet guesses: it runs `=1+1`, drops the zeros of `007`, takes `1/2` for a day,
//! and rounds a long id. So text that it may take for anything else, and a number that it cannot hold, get an
//! apostrophe in front, which makes them text.

use std::borrow::Cow;

use csv::{QuoteStyle, WriterBuilder};

use super::console::Console;
use crate::error::{Error, Result};
use crate::event::escape;
use crate::event::skim::unquote;

/// Without it, Excel reads the file in the system's code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// A spreadsheet keeps this many digits of a number.
const MAX_DIGITS: usize = 15;
/// What a formula begins with, or an error such as `#N/A`.
const FORMULA_STARTS: [char; 9] = ['=', '+', '-', '@', '#', '＝', '＋', '－', '＠'];
/// The letters that a number or a time may have.
const MARKS: [&str; 4] = ["e", "t", "am", "pm"];
/// A date may have the first three letters of one, or more.
const CALENDAR_NAMES: &str = "january february march april may june july august september october \
    november december monday tuesday wednesday thursday friday saturday sunday";

pub enum SheetCell<'a> {
    Text(Cow<'a, str>),
    /// A number, `true` or `false`, as JSON writes it.
    Literal(Cow<'a, str>),
}

impl<'a> From<&'a str> for SheetCell<'a> {
    fn from(text: &'a str) -> Self {
        Self::text(text)
    }
}

impl<'a> SheetCell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn optional(value: Option<impl ToString>) -> Self {
        Self::text(value.map(|value| value.to_string()).unwrap_or_default())
    }

    pub fn count(count: u64) -> Self {
        Self::Literal(count.to_string().into())
    }

    /// A string without its quotes, nothing for null, and any other value as it is written.
    pub fn of_json(json: &'a str) -> Self {
        match json.as_bytes().first() {
            Some(b'"') => Self::Text(unquote(json).unwrap_or(json.into())),
            Some(b'-' | b'0'..=b'9' | b't' | b'f') => Self::Literal(json.into()),
            Some(b'n') => Self::text(""),
            _ => Self::text(json),
        }
    }

    fn guarded(self) -> Cow<'a, str> {
        let (is_safe, text) = match self {
            Self::Text(text) => (is_safe_text(&text), text),
            Self::Literal(json) => (is_safe_literal(&json), json),
        };
        if is_safe {
            text
        } else {
            format!("'{text}").into()
        }
    }
}

fn is_safe_text(text: &str) -> bool {
    let text = text.trim();
    let is_truth = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    !(is_truth || text.starts_with(FORMULA_STARTS) || may_be_read_as_number(text))
}

/// Amounts, dates and times are numbers too, as are `(5)`, `50%` and `MAR1`. Any other word makes it plain text.
fn may_be_read_as_number(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphabetic());
    text.contains(char::is_numeric)
        && !text.starts_with(['[', '{'])
        && words.all(|word| word.is_empty() || may_be_in_number(&word.to_lowercase()))
}

fn may_be_in_number(word: &str) -> bool {
    let mut names = CALENDAR_NAMES.split(' ');
    MARKS.contains(&word) || word.len() >= 3 && names.any(|name| name.starts_with(word))
}

/// Whether a spreadsheet keeps all of its value.
fn is_safe_literal(json: &str) -> bool {
    let Ok(number) = json.parse::<f64>() else {
        return true;
    };
    let mut mantissa = json.split(['e', 'E']).next().unwrap_or(json);
    if mantissa.contains('.') {
        mantissa = mantissa.trim_end_matches('0');
    }
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let significant = digits.skip_while(|digit| *digit == b'0').count();
    significant == 0 || significant <= MAX_DIGITS && number.is_normal()
}

pub struct Sheet {
    is_terminal: bool,
    /// It quotes all text, because a spreadsheet may split cells at semicolons and tabs as well as at commas.
    dialect: WriterBuilder,
}

impl Sheet {
    pub fn new(console: &Console) -> Result<Self> {
        if console.is_style_forced() {
            return Err(Error::usage("--csv cannot be used with --json or --table"));
        }
        let mut dialect = WriterBuilder::new();
        dialect
            .quote_style(QuoteStyle::NonNumeric)
            .buffer_capacity(512);
        Ok(Self {
            is_terminal: console.is_stdout_terminal(),
            dialect,
        })
    }

    pub fn header<'a>(
        &self,
        names: impl IntoIterator<Item = impl Into<SheetCell<'a>>>,
        out: &mut Vec<u8>,
    ) {
        if !self.is_terminal {
            out.extend_from_slice(BYTE_ORDER_MARK.as_bytes());
        }
        self.row(names.into_iter().map(Into::into), out);
    }

    pub fn row<'a>(&self, cells: impl IntoIterator<Item = SheetCell<'a>>, out: &mut Vec<u8>) {
        let field = |cell: SheetCell<'a>| {
            let text = cell.guarded();
            if self.is_terminal {
                escape(&text)
            } else {
                text.into_owned()
            }
        };
        // It flushes when it is dropped.
        let mut writer = self.dialect.from_writer(out);
        let written = writer.write_record(cells.into_iter().map(field));
        written.expect("a Vec takes every write");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_is_made_text() {
        let kept = [
            "-5",
            "1.10",
            "1e+21",
            "0",
            "0.000123456789012345",
            "1.50000000000000000",
            "123456789012345",
            "true",
            "[1]",
            r#""Zoë""#,
            r#""a=b""#,
            r#""NaN""#,
            r#""May""#,
            r#""C-54""#,
            r#""5 Market Street""#,
            r#""2026-03-05T10:00:00.000Z""#,
            r#""01a2cd73-523b-76ad-8feb-2566217ba9ae""#,
            r#""""#,
        ];
        for json in kept {
            assert_eq!(SheetCell::of_json(json).guarded(), json.trim_matches('"'));
        }
        let guarded = [
            "9007199254740993",
            "-1234567890123456",
            "0.30000000000000004",
            "12345678901234.56",
            "1e400",
            r#""5""#,
            r#""1.10""#,
            r#""-0""#,
            r#""MAR1""#,
            r#""Jan 5""#,
            r#""Sept 5""#,
            r#""(5)""#,
            r#""50%""#,
            r#""$1,000""#,
            r#""9:30 pm""#,
            r#""2026-03-05""#,
            r#""TRUE""#,
            r##""#N/A""##,
            r#""=1+1""#,
            r#""  =1""#,
            r#""-1+1""#,
            r#""+4915112345""#,
            r#""@SUM(A1)""#,
            r#""007""#,
            r#""1/2""#,
            r#""05/03/2024""#,
            r#""1234e567""#,
            r#""4111111111111111""#,
        ];
        for json in guarded {
            let expected = format!("'{}", json.trim_matches('"'));
            assert_eq!(SheetCell::of_json(json).guarded(), expected);
        }
        assert_eq!(SheetCell::of_json(r#""\t=1""#).guarded(), "'\t=1");
        assert_eq!(SheetCell::of_json("null").guarded(), "");
    }
}
