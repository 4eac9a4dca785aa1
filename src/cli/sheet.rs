//! CSV that a spreadsheet opens as it was meant.
//!
//! CSV has no types, so a spreadsheet guesses: it runs `=1+1`, drops the zeros of `007`, takes `1/2` for a day,
//! and rounds a long id. Such a cell gets an apostrophe in front, which makes it text.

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
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub enum SheetCell<'a> {
    Text(Cow<'a, str>),
    /// As JSON writes it.
    Number(Cow<'a, str>),
}

impl<'a> SheetCell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn optional(value: Option<impl ToString>) -> Self {
        Self::text(value.map(|value| value.to_string()).unwrap_or_default())
    }

    pub fn count(count: u64) -> Self {
        Self::Number(count.to_string().into())
    }

    /// A string without its quotes, nothing for null, and any other value as it is written.
    pub fn of_json(json: &'a str) -> Self {
        match json.as_bytes().first() {
            Some(b'"') => Self::Text(unquote(json).unwrap_or(json.into())),
            Some(b'-' | b'0'..=b'9') => Self::Number(json.into()),
            Some(b'n') => Self::text(""),
            _ => Self::text(json),
        }
    }

    fn guarded(self) -> Cow<'a, str> {
        let (is_safe, text) = match self {
            Self::Text(text) => (is_safe_text(&text), text),
            // A fraction may lose its last digits, as in any arithmetic. A whole number may be an id.
            Self::Number(number) => {
                let digits = number.trim_start_matches('-');
                (!is_digits(digits) || digits.len() <= MAX_DIGITS, number)
            }
        };
        if is_safe {
            text
        } else {
            format!("'{text}").into()
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// An amount that came as text, as every cell of a CSV file does, is left to become a number.
fn is_safe_text(text: &str) -> bool {
    let trimmed = text.trim();
    let is_number =
        trimmed.parse::<f64>().is_ok() && trimmed.contains(|c: char| c.is_ascii_digit());
    is_plain_decimal(text)
        || !(is_number || may_be_misread_as_date(trimmed) || trimmed.starts_with(FORMULA_STARTS))
}

/// Like `1/2`, `10-12` or `05/03/2024`. Only a whole date that begins with its year reads the same everywhere.
fn may_be_misread_as_date(text: &str) -> bool {
    let parts: Vec<&str> = text.splitn(4, ['/', '-']).collect();
    let is_short_number = |part: &&str| is_digits(part) && part.len() <= 4;
    match parts[..] {
        [year, _, _] if year.len() == 4 => false,
        [_, _] | [_, _, _] => parts.iter().all(is_short_number),
        _ => false,
    }
}

/// Whether a spreadsheet's number has all that the text does.
fn is_plain_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = match unsigned.split_once('.') {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (unsigned, None),
    };
    is_digits(whole)
        && fraction.is_none_or(is_digits)
        && (whole == "0" || !whole.starts_with('0'))
        && whole.len() + fraction.map_or(0, str::len) <= MAX_DIGITS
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

    pub fn header<'a>(&self, names: impl IntoIterator<Item = &'a str>, out: &mut Vec<u8>) {
        if !self.is_terminal {
            out.extend_from_slice(BYTE_ORDER_MARK.as_bytes());
        }
        self.row(names.into_iter().map(SheetCell::text), out);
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
            "0.30000000000000004",
            "123456789012345",
            "true",
            "[1]",
            r#""-3.20""#,
            r#""0.5""#,
            r#""Zoë""#,
            r#""a=b""#,
            r#""NaN""#,
            r#""2026-03-05""#,
            r#""""#,
        ];
        for json in kept {
            assert_eq!(SheetCell::of_json(json).guarded(), json.trim_matches('"'));
        }
        let guarded = [
            "9007199254740993",
            "-1234567890123456",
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
