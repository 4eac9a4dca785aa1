//! A Logstash event, from Jackson's CBOR to JSON.
//!
//! A general CBOR reader will not do. Jackson's negative big integers and its older decimals are not the standard's, so
//! such a reader gives wrong numbers without a word, and few know string references.

use std::borrow::Cow;
use std::io::Write;

use num_bigint::BigUint;

use super::window::big_endian;
use super::{Problem, TOO_LARGE};
use crate::source::stream::json::MAX_DEPTH;

const UNSIGNED: u8 = 0;
const NEGATIVE: u8 = 1;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const ARRAY: u8 = 4;
const MAP: u8 = 5;
const TAG: u8 = 6;
const BREAK: u8 = 0xff;
const OPEN_REFERENCES: [u8; 3] = [0xd9, 0x01, 0x00];

const MAX_METADATA_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 1 << 20;
/// Turning a number into digits takes time in the square of its length.
const MAX_NUMBER_BYTES: usize = 8 << 10;
const MALFORMED: Problem = "the event is not CBOR as Logstash writes it";

/// Which way the exponent of a decimal points. The file does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimals {
    /// Right for every release, unless a number was held like 1E+3
    #[default]
    Auto,
    /// Logstash 7.17.28 and later 7.x, and 8.3 on
    Standard,
    /// Logstash up to 7.17.27, and 8.0 to 8.2
    Legacy,
}

/// Two JSON objects.
#[derive(Debug)]
pub struct Decoded {
    pub data: Vec<u8>,
    pub metadata: Vec<u8>,
    /// The text of `@timestamp`, in its quotes.
    pub timestamp: Option<std::ops::Range<usize>>,
}

/// How many items an array or map has left. `None` if a break ends it.
type Left = Option<u64>;

struct Decoder<'a> {
    rest: &'a [u8],
    /// The strings that a reference can stand for, if the event has references.
    strings: Option<Vec<&'a [u8]>>,
    /// Whether values come wrapped as `[class name, value]`.
    is_typed: bool,
    decimals: Decimals,
    out: Vec<u8>,
    max_bytes: usize,
    timestamp: Option<std::ops::Range<usize>>,
}

pub fn decode(bytes: &[u8], max_bytes: usize, decimals: Decimals) -> Result<Decoded, Problem> {
    let (rest, strings) = bytes
        .strip_prefix(&OPEN_REFERENCES)
        .map_or((bytes, None), |rest| (rest, Some(Vec::new())));
    let is_typed = rest.first().is_some_and(|first| first >> 5 == ARRAY);
    let mut decoder = Decoder {
        rest,
        strings,
        is_typed,
        decimals,
        out: Vec::new(),
        max_bytes,
        timestamp: None,
    };
    let mut event = Decoded {
        data: Vec::new(),
        metadata: b"{}".to_vec(),
        timestamp: None,
    };
    decoder.unwrapped(|decoder| {
        let (MAP, mut left) = decoder.head()? else {
            return Err(MALFORMED);
        };
        while decoder.has_more(&mut left) {
            let key = decoder.string()?;
            decoder.max_bytes = if *key == *b"DATA" {
                max_bytes
            } else {
                MAX_METADATA_BYTES
            };
            decoder.out.reserve(if *key == *b"DATA" {
                bytes.len().min(max_bytes)
            } else {
                0
            });
            decoder.value(0)?;
            let json = std::mem::take(&mut decoder.out);
            let timestamp = decoder.timestamp.take();
            match &*key {
                b"DATA" => (event.data, event.timestamp) = (json, timestamp),
                b"META" => event.metadata = json,
                _ => return Err(MALFORMED),
            }
        }
        Ok(())
    })?;
    if decoder.rest.is_empty() && event.data.starts_with(b"{") {
        Ok(event)
    } else {
        Err(MALFORMED)
    }
}

impl<'a> Decoder<'a> {
    fn take(&mut self, len: u64) -> Result<&'a [u8], Problem> {
        usize::try_from(len)
            .ok()
            .and_then(|len| self.rest.split_off(..len))
            .ok_or("the event ends too soon")
    }

    /// An item's major type and argument. The argument is `None` for an indefinite length.
    fn head(&mut self) -> Result<(u8, Option<u64>), Problem> {
        let first = self.take(1)?[0];
        let argument: Option<u64> = match first & 31 {
            small @ 0..24 => Some(small.into()),
            size @ 24..28 => Some(big_endian(self.take(1 << (size - 24))?)),
            31 => None,
            _ => return Err(MALFORMED),
        };
        Ok((first >> 5, argument))
    }

    fn has_more(&mut self, left: &mut Left) -> bool {
        match left {
            Some(0) => false,
            Some(count) => {
                *count -= 1;
                true
            }
            None => self
                .rest
                .strip_prefix(&[BREAK])
                .map(|rest| self.rest = rest)
                .is_none(),
        }
    }

    /// Reads an array of exactly two items.
    fn pair<T>(
        &mut self,
        read_both: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (ARRAY, left @ (None | Some(2))) = self.head()? else {
            return Err(MALFORMED);
        };
        let both = read_both(self)?;
        if left.is_none() && self.has_more(&mut None) {
            Err(MALFORMED)
        } else {
            Ok(both)
        }
    }

    /// In a typed event every array that stands for a value is a wrapper, whatever it looks like. What it wraps is not.
    fn unwrapped(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if self.is_typed && self.rest.first().is_some_and(|first| first >> 5 == ARRAY) {
            return self.pair(|decoder| decoder.string().and_then(|_| read(decoder)));
        }
        read(self)
    }

    fn string(&mut self) -> Result<Cow<'a, [u8]>, Problem> {
        match self.head()? {
            (BYTES | TEXT, Some(len)) => {
                let string = self.take(len)?;
                if let Some(strings) = &mut self.strings {
                    // A string gets a number only if a reference to it would be no longer than it is.
                    let shortest = match strings.len() {
                        0..24 => 3,
                        24..256 => 4,
                        256..65_536 => 5,
                        65_536..MAX_REFERENCES => 7,
                        _ => return Err(TOO_LARGE),
                    };
                    strings.extend((len >= shortest).then_some(string));
                }
                Ok(string.into())
            }
            (major @ (BYTES | TEXT), None) => {
                let mut joined = Vec::new();
                while self.has_more(&mut None) {
                    let len = Some(self.head()?)
                        .filter(|head| head.0 == major)
                        .and_then(|head| head.1)
                        .ok_or(MALFORMED)?;
                    joined.extend_from_slice(self.take(len)?);
                }
                Ok(joined.into())
            }
            (TAG, Some(25)) => {
                let (UNSIGNED, Some(index)) = self.head()? else {
                    return Err(MALFORMED);
                };
                let string = self
                    .strings
                    .as_ref()
                    .and_then(|strings| strings.get(usize::try_from(index).ok()?));
                Ok((*string.ok_or("the event refers to a string that it does not have")?).into())
            }
            _ => Err(MALFORMED),
        }
    }

    /// An integer of any size, in decimal.
    fn integer(&mut self) -> Result<String, Problem> {
        match self.head()? {
            (UNSIGNED, Some(n)) => Ok(n.to_string()),
            (NEGATIVE, Some(n)) => Ok((-1 - i128::from(n)).to_string()),
            (TAG, Some(tag @ (2 | 3))) => {
                let bytes = self.string()?;
                if bytes.len() > MAX_NUMBER_BYTES {
                    return Err("the event has a number of more than 8 KiB");
                }
                // The standard says -1 - n.
                Ok(format!(
                    "{}{}",
                    if tag == 3 { "-" } else { "" },
                    BigUint::from_bytes_be(&bytes)
                ))
            }
            _ => Err(MALFORMED),
        }
    }

    fn decimal(&mut self) -> Result<String, Problem> {
        let (stored, mantissa) =
            self.pair(|decoder| Ok((decoder.integer()?, decoder.integer()?)))?;
        let stored: i64 = stored.parse::<i32>().map_err(|_| MALFORMED)?.into();
        let exponent = match self.decimals {
            Decimals::Legacy => -stored,
            // References came long after the sign was put right.
            Decimals::Auto if self.strings.is_none() => -stored.abs(),
            _ => stored,
        };
        let (sign, digits) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
        let places = exponent.unsigned_abs() as usize;
        Ok(match exponent {
            0 => mantissa.clone(),
            ..0 if places <= digits.len() + 20 => {
                let padded = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
                let (whole, fraction) = padded.split_at(padded.len() - places);
                format!("{sign}{whole}.{fraction}")
            }
            _ => format!("{mantissa}e{exponent}"),
        })
    }

    fn write_string(&mut self) -> Result<(), Problem> {
        let string = self.string()?;
        if self.out.len() + string.len() > self.max_bytes {
            return Err(TOO_LARGE);
        }
        let text = std::str::from_utf8(&string)
            .map_or_else(|_| String::from_utf8_lossy(&string), Cow::from);
        serde_json::to_writer(&mut self.out, &text).map_err(|_| MALFORMED)
    }

    fn write_float(&mut self, number: impl Into<f64> + std::fmt::Debug + Copy) {
        // JSON has no such numbers, and these are the words that Logstash uses for them.
        let _ = match number.into() {
            f64::INFINITY => write!(self.out, "\"Infinity\""),
            f64::NEG_INFINITY => write!(self.out, "\"-Infinity\""),
            wide if wide.is_nan() => write!(self.out, "\"NaN\""),
            _ => write!(self.out, "{number:?}"),
        };
    }

    fn value(&mut self, depth: usize) -> Result<(), Problem> {
        self.unwrapped(|decoder| decoder.bare_value(depth))?;
        if self.out.len() > self.max_bytes {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }

    fn bare_value(&mut self, depth: usize) -> Result<(), Problem> {
        let item = self.rest;
        let text: Cow<'_, str> = match (self.head()?, item[0]) {
            ((ARRAY | MAP, _), _) if depth >= MAX_DEPTH => {
                return Err("the event is nested more than 128 deep");
            }
            ((major @ (ARRAY | MAP), left), _) => {
                return self.container(major == MAP, left, depth + 1);
            }
            ((BYTES | TEXT, _) | (TAG, Some(25)), _) => {
                self.rest = item;
                return self.write_string();
            }
            ((UNSIGNED | NEGATIVE, _) | (TAG, Some(2 | 3)), _) => {
                self.rest = item;
                self.integer()?.into()
            }
            ((TAG, Some(4)), _) => self.decimal()?.into(),
            ((TAG, Some(5)), _) => {
                return Err(
                    "the event has a decimal in the form of Logstash 5, which is not known",
                );
            }
            (_, 0xf4) => "false".into(),
            (_, 0xf5) => "true".into(),
            (_, 0xf6) => "null".into(),
            ((_, Some(bits)), size @ (0xfa | 0xfb)) => {
                if size == 0xfa {
                    self.write_float(f32::from_bits(bits as u32))
                } else {
                    self.write_float(f64::from_bits(bits))
                }
                return Ok(());
            }
            _ => return Err(MALFORMED),
        };
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    fn container(&mut self, is_map: bool, mut left: Left, depth: usize) -> Result<(), Problem> {
        self.out.push(if is_map { b'{' } else { b'[' });
        let first = self.out.len();
        while self.has_more(&mut left) {
            self.out.extend((self.out.len() > first).then_some(b','));
            let key = self.out.len();
            if is_map {
                self.write_string()?;
                self.out.push(b':');
            }
            let value = self.out.len();
            self.value(depth)?;
            if depth == 1 && self.out[key..value] == *b"\"@timestamp\":" {
                self.timestamp = Some(value..self.out.len());
            }
        }
        self.out.push(if is_map { b'}' } else { b']' });
        Ok(())
    }
}
