//! A Logstash event, from Jackson's CBOR to JSON.
//!
//! A general CBOR reader will not do. Jackson's negative big integers and its older decimals are not the standard's, so
//! such a reader silently gives wrong numbers. Few of them read string references, either.

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;

use num_bigint::BigUint;

use super::entry::{Problem, TOO_LARGE, UNKNOWN_SIGN};
use super::window::big_endian;
use crate::source::stream::json::MAX_DEPTH;

const UNSIGNED: u8 = 0;
const NEGATIVE: u8 = 1;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const ARRAY: u8 = 4;
const MAP: u8 = 5;
const TAG: u8 = 6;

const POSITIVE_BIG_INTEGER_TAG: u64 = 2;
const NEGATIVE_BIG_INTEGER_TAG: u64 = 3;
const DECIMAL_TAG: u64 = 4;
const BIG_FLOAT_TAG: u64 = 5;
const REFERENCE_TAG: u64 = 25;

const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NULL: u8 = 0xf6;
const FLOAT_32: u8 = 0xfa;
const FLOAT_64: u8 = 0xfb;
const BREAK: u8 = 0xff;
/// The tag that an event begins with if it has string references.
const OPEN_REFERENCES: [u8; 3] = [0xd9, 0x01, 0x00];

const MAX_METADATA_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 1 << 20;
/// Turning a number into digits takes time in the square of its length.
const MAX_NUMBER_BYTES: usize = 8 << 10;
const MALFORMED: Problem = "the event is not CBOR as Logstash writes it";

/// Which way the exponent of a decimal points. The file does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Decimals {
    /// As the event shows, by its form or by a number like 123.45. One that does not show it is refused.
    #[default]
    Auto,
    /// Logstash 7.17.28 and later 7.x, and 8.3 on.
    Standard,
    /// Logstash up to 7.17.27, and 8.0 to 8.2.
    Legacy,
}

/// Two JSON objects.
#[derive(Debug)]
pub struct Decoded {
    pub data: Vec<u8>,
    pub metadata: Vec<u8>,
    /// The text of `@timestamp`, in its quotes.
    pub timestamp: Option<Range<usize>>,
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
    signs: Signs,
    out: Vec<u8>,
    max_bytes: usize,
    timestamp: Option<Range<usize>>,
}

/// What an event's decimals have shown of the way that their exponents point.
#[derive(Clone, Copy, Default)]
struct Signs {
    /// Whether one has an exponent whose sign had to be guessed.
    is_guessed: bool,
    /// Whether one has its point among its digits when it is read in that way.
    fits_legacy: bool,
    fits_standard: bool,
}

pub fn decode(bytes: &[u8], max_bytes: usize, decimals: Decimals) -> Result<Decoded, Problem> {
    let (event, signs) = decode_as(bytes, max_bytes, decimals)?;
    let shown = match (signs.fits_legacy, signs.fits_standard) {
        _ if !signs.is_guessed => return Ok(event),
        (true, false) => Decimals::Legacy,
        (false, true) => Decimals::Standard,
        _ => return Err(UNKNOWN_SIGN),
    };
    decode_as(bytes, max_bytes, shown).map(|(event, _)| event)
}

fn decode_as(
    bytes: &[u8],
    max_bytes: usize,
    decimals: Decimals,
) -> Result<(Decoded, Signs), Problem> {
    let (rest, strings) = match bytes.strip_prefix(&OPEN_REFERENCES) {
        Some(rest) => (rest, Some(Vec::new())),
        None => (bytes, None),
    };
    let mut decoder = Decoder {
        rest,
        strings,
        is_typed: begins_with_array(rest),
        decimals,
        signs: Signs::default(),
        out: Vec::new(),
        max_bytes,
        timestamp: None,
    };
    let event = decoder.unwrapped(|decoder| decoder.event(max_bytes))?;
    if decoder.rest.is_empty() && event.data.starts_with(b"{") {
        Ok((event, decoder.signs))
    } else {
        Err(MALFORMED)
    }
}

fn begins_with_array(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| first >> 5 == ARRAY)
}

impl<'a> Decoder<'a> {
    /// Reads the map that holds an event's fields as `DATA`, and its metadata as `META`.
    fn event(&mut self, max_data_bytes: usize) -> Result<Decoded, Problem> {
        let mut event = Decoded {
            data: Vec::new(),
            metadata: b"{}".to_vec(),
            timestamp: None,
        };
        let (MAP, mut left) = self.head()? else {
            return Err(MALFORMED);
        };
        while self.has_more(&mut left) {
            match &*self.string()? {
                b"DATA" => {
                    self.out.reserve(self.rest.len().min(max_data_bytes));
                    event.data = self.value_as_json(max_data_bytes)?;
                    event.timestamp = self.timestamp.take();
                }
                b"META" => event.metadata = self.value_as_json(MAX_METADATA_BYTES)?,
                _ => return Err(MALFORMED),
            }
        }
        Ok(event)
    }

    fn value_as_json(&mut self, max_bytes: usize) -> Result<Vec<u8>, Problem> {
        self.max_bytes = max_bytes;
        self.timestamp = None;
        self.value(0)?;
        Ok(std::mem::take(&mut self.out))
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Problem> {
        usize::try_from(len)
            .ok()
            .and_then(|len| self.rest.split_off(..len))
            .ok_or("the event ends too soon")
    }

    /// An item's major type and argument. The argument is `None` for an indefinite length.
    fn head(&mut self) -> Result<(u8, Option<u64>), Problem> {
        let first = self.take(1)?[0];
        let argument = match first & 31 {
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
            None if self.rest.first() == Some(&BREAK) => {
                self.rest = &self.rest[1..];
                false
            }
            None => true,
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

    /// Reads a value with `read`, after its class name if it has one.
    ///
    /// In a typed event, an array in the place of a value is always a wrapper. A real list is inside a wrapper.
    fn unwrapped<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if !self.is_typed || !begins_with_array(self.rest) {
            return read(self);
        }
        self.pair(|decoder| {
            let _class_name = decoder.string()?;
            read(decoder)
        })
    }

    fn string(&mut self) -> Result<Cow<'a, [u8]>, Problem> {
        match self.head()? {
            (BYTES | TEXT, Some(len)) => {
                let string = self.take(len)?;
                self.remember(string)?;
                Ok(string.into())
            }
            (major @ (BYTES | TEXT), None) => {
                let mut joined = Vec::new();
                while self.has_more(&mut None) {
                    match self.head()? {
                        (part, Some(len)) if part == major => {
                            joined.extend_from_slice(self.take(len)?);
                        }
                        _ => return Err(MALFORMED),
                    }
                }
                Ok(joined.into())
            }
            (TAG, Some(REFERENCE_TAG)) => {
                let (UNSIGNED, Some(index)) = self.head()? else {
                    return Err(MALFORMED);
                };
                let strings = self.strings.as_deref().unwrap_or_default();
                if index >= strings.len() as u64 {
                    return Err("the event refers to a string that it does not have");
                }
                Ok(strings[index as usize].into())
            }
            _ => Err(MALFORMED),
        }
    }

    /// Gives a string a number, if the event has references and one would be no longer than the string.
    fn remember(&mut self, string: &'a [u8]) -> Result<(), Problem> {
        let Some(strings) = &mut self.strings else {
            return Ok(());
        };
        let reference_bytes = match strings.len() {
            0..24 => 3,
            24..256 => 4,
            256..65_536 => 5,
            65_536..MAX_REFERENCES => 7,
            _ => return Err(TOO_LARGE),
        };
        if string.len() >= reference_bytes {
            strings.push(string);
        }
        Ok(())
    }

    /// An integer of any size, in decimal.
    fn integer(&mut self) -> Result<String, Problem> {
        match self.head()? {
            (UNSIGNED, Some(n)) => Ok(n.to_string()),
            (NEGATIVE, Some(n)) => Ok((-1 - i128::from(n)).to_string()),
            (TAG, Some(tag @ (POSITIVE_BIG_INTEGER_TAG | NEGATIVE_BIG_INTEGER_TAG))) => {
                let bytes = self.string()?;
                if bytes.len() > MAX_NUMBER_BYTES {
                    return Err("the event has a number of more than 8 KiB");
                }
                let magnitude = BigUint::from_bytes_be(&bytes);
                if tag == NEGATIVE_BIG_INTEGER_TAG {
                    // Jackson means -n, where the standard means -1 - n.
                    Ok(format!("-{magnitude}"))
                } else {
                    Ok(magnitude.to_string())
                }
            }
            _ => Err(MALFORMED),
        }
    }

    fn decimal(&mut self) -> Result<String, Problem> {
        let (stored, mantissa) =
            self.pair(|decoder| Ok((decoder.integer()?, decoder.integer()?)))?;
        let stored = i64::from(stored.parse::<i32>().map_err(|_| MALFORMED)?);
        let (sign, digits) = match mantissa.strip_prefix('-') {
            Some(digits) => ("-", digits),
            None => ("", mantissa.as_str()),
        };
        let exponent = match self.decimals {
            Decimals::Standard => stored,
            Decimals::Legacy => -stored,
            // Every release that writes references also writes the standard sign, and none that writes no types does.
            Decimals::Auto if self.strings.is_some() => stored,
            Decimals::Auto if !self.is_typed => -stored,
            Decimals::Auto => {
                let has_point_among_digits = (stored.unsigned_abs() as usize) < digits.len();
                self.signs.is_guessed |= stored != 0;
                self.signs.fits_legacy |= has_point_among_digits && stored > 0;
                self.signs.fits_standard |= has_point_among_digits && stored < 0;
                -stored.abs()
            }
        };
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
        // The strict check is much quicker, and nearly every string passes it.
        let text = match std::str::from_utf8(&string) {
            Ok(text) => Cow::from(text),
            Err(_) => String::from_utf8_lossy(&string),
        };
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

    /// Writes a value that has no wrapper. `depth` is how many arrays and maps it is inside.
    fn bare_value(&mut self, depth: usize) -> Result<(), Problem> {
        let item = self.rest;
        match self.head()? {
            (ARRAY | MAP, _) if depth >= MAX_DEPTH => {
                return Err("the event is nested more than 128 deep");
            }
            (ARRAY, left) => self.array(left, depth + 1)?,
            (MAP, left) => self.map(left, depth + 1)?,
            (BYTES | TEXT, _) | (TAG, Some(REFERENCE_TAG)) => {
                self.rest = item;
                self.write_string()?;
            }
            (UNSIGNED | NEGATIVE, _)
            | (TAG, Some(POSITIVE_BIG_INTEGER_TAG | NEGATIVE_BIG_INTEGER_TAG)) => {
                self.rest = item;
                let digits = self.integer()?;
                self.out.extend_from_slice(digits.as_bytes());
            }
            (TAG, Some(DECIMAL_TAG)) => {
                let digits = self.decimal()?;
                self.out.extend_from_slice(digits.as_bytes());
            }
            (TAG, Some(BIG_FLOAT_TAG)) => {
                return Err(
                    "the event has a decimal in the form of Logstash 5, which is not known",
                );
            }
            (_, argument) => match (item[0], argument) {
                (FALSE, _) => self.out.extend_from_slice(b"false"),
                (TRUE, _) => self.out.extend_from_slice(b"true"),
                (NULL, _) => self.out.extend_from_slice(b"null"),
                (FLOAT_32, Some(bits)) => self.write_float(f32::from_bits(bits as u32)),
                (FLOAT_64, Some(bits)) => self.write_float(f64::from_bits(bits)),
                _ => return Err(MALFORMED),
            },
        }
        Ok(())
    }

    fn array(&mut self, mut left: Left, depth: usize) -> Result<(), Problem> {
        self.out.push(b'[');
        let first = self.out.len();
        while self.has_more(&mut left) {
            if self.out.len() > first {
                self.out.push(b',');
            }
            self.value(depth)?;
        }
        self.out.push(b']');
        Ok(())
    }

    fn map(&mut self, mut left: Left, depth: usize) -> Result<(), Problem> {
        self.out.push(b'{');
        let first = self.out.len();
        while self.has_more(&mut left) {
            if self.out.len() > first {
                self.out.push(b',');
            }
            let key_start = self.out.len();
            self.write_string()?;
            self.out.push(b':');
            let value_start = self.out.len();
            self.value(depth)?;
            if depth == 1 && self.out[key_start..value_start] == *b"\"@timestamp\":" {
                self.timestamp = Some(value_start..self.out.len());
            }
        }
        self.out.push(b'}');
        Ok(())
    }
}
