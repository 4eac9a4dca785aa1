//! Recognising the usual event, an object or array on one line, in a single pass.
//!
//! This only ever accepts. Whatever it does not accept goes to serde_json, which has the last word and says what is
//! wrong. It stops no later than serde_json would, so it cannot make reading more than linear.

use wide::i8x16;

/// Deeper than this, common parsers refuse a value or run out of stack.
pub const MAX_DEPTH: usize = 128;

/// The length of the valid object or array that `bytes` begin with, if it has no line break in it.
pub fn value_on_one_line(bytes: &[u8]) -> Option<usize> {
    if !matches!(bytes.first(), Some(b'{' | b'[')) {
        return None;
    }
    let mut brackets = OpenBrackets::default();
    let mut at = 0;
    loop {
        if brackets.is_in_object() {
            at = after_string(bytes, after_token(bytes, at, b'"')?)?;
            at = after_token(bytes, at, b':')?;
        }
        at = after_blanks(bytes, at);
        at = match *bytes.get(at)? {
            b'"' => after_string(bytes, at + 1)?,
            bracket @ (b'{' | b'[') => {
                brackets.open(bracket)?;
                at = after_blanks(bytes, at + 1);
                if *bytes.get(at)? != brackets.closing() {
                    continue;
                }
                at
            }
            b't' => after_word(bytes, at, b"true")?,
            b'f' => after_word(bytes, at, b"false")?,
            b'n' => after_word(bytes, at, b"null")?,
            _ => after_number(bytes, at)?,
        };
        loop {
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                b',' => break,
                b' ' | b'\t' => {}
                _ if byte != brackets.closing() => return None,
                _ if brackets.close() == 0 => return Some(at),
                _ => {}
            }
        }
    }
}

#[derive(Default)]
struct OpenBrackets {
    depth: usize,
    /// A bit for each, set for an object. The innermost is the lowest.
    objects: u128,
}

impl OpenBrackets {
    /// `None` if that is one too many.
    fn open(&mut self, bracket: u8) -> Option<()> {
        const { assert!(MAX_DEPTH <= u128::BITS as usize) };
        self.depth += 1;
        self.objects = self.objects << 1 | u128::from(bracket == b'{');
        (self.depth <= MAX_DEPTH).then_some(())
    }

    /// Returns how many are still open.
    fn close(&mut self) -> usize {
        self.objects >>= 1;
        self.depth -= 1;
        self.depth
    }

    fn is_in_object(&self) -> bool {
        self.objects & 1 == 1
    }

    fn closing(&self) -> u8 {
        if self.is_in_object() { b'}' } else { b']' }
    }
}

#[inline(always)]
fn after_all(bytes: &[u8], mut at: usize, is_wanted: impl Fn(&u8) -> bool) -> usize {
    while bytes.get(at).is_some_and(&is_wanted) {
        at += 1;
    }
    at
}

#[inline(always)]
fn after_blanks(bytes: &[u8], at: usize) -> usize {
    after_all(bytes, at, |byte| matches!(byte, b' ' | b'\t'))
}

/// The token may have blanks before it.
#[inline(always)]
fn after_token(bytes: &[u8], at: usize, token: u8) -> Option<usize> {
    if *bytes.get(at)? == token {
        return Some(at + 1);
    }
    let at = after_blanks(bytes, at);
    (*bytes.get(at)? == token).then_some(at + 1)
}

#[inline(always)]
fn after_word(bytes: &[u8], at: usize, word: &[u8]) -> Option<usize> {
    bytes[at..].starts_with(word).then_some(at + word.len())
}

/// There must be at least one.
#[inline(always)]
fn after_digits(bytes: &[u8], at: usize) -> Option<usize> {
    let end = after_all(bytes, at, u8::is_ascii_digit);
    (end > at).then_some(end)
}

#[inline(always)]
fn after_number(bytes: &[u8], mut at: usize) -> Option<usize> {
    at += usize::from(*bytes.get(at)? == b'-');
    at = match bytes.get(at)? {
        b'0' => at + 1,
        _ => after_digits(bytes, at)?,
    };
    if *bytes.get(at)? == b'.' {
        at = after_digits(bytes, at + 1)?;
    }
    if matches!(bytes.get(at)?, b'e' | b'E') {
        let has_sign = matches!(bytes.get(at + 1)?, b'+' | b'-');
        at = after_digits(bytes, at + 1 + usize::from(has_sign))?;
    }
    Some(at)
}

/// `at` is just after the opening quote.
#[inline(always)]
fn after_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = after_plain_text(bytes, at);
        let byte = *bytes.get(at)?;
        if byte == b'"' {
            return Some(at + 1);
        }
        at = match byte {
            b'\\' => after_escape(bytes, at + 1)?,
            0x80.. => after_non_ascii(bytes, at)?,
            _ => return None,
        };
    }
}

/// Passes over printable ASCII other than a quote or a backslash, sixteen bytes at a time.
#[inline(always)]
fn after_plain_text(bytes: &[u8], mut at: usize) -> usize {
    let all = |byte: u8| i8x16::splat(byte.cast_signed());
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
        let block = i8x16::from_array(block.map(u8::cast_signed));
        // As signed numbers, the bytes that are not ASCII are below a space, like the control characters.
        let stops = block.simd_lt(all(b' ')) | block.simd_eq(all(b'"')) | block.simd_eq(all(b'\\'));
        match stops.to_bitmask() {
            0 => at += 16,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    after_all(bytes, at, |byte| {
        matches!(byte, b' '..0x80) && !matches!(byte, b'"' | b'\\')
    })
}

/// `at` is just after the backslash.
#[inline]
fn after_escape(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(at + 1),
        b'u' if bytes.get(at + 1..at + 5)?.iter().all(u8::is_ascii_hexdigit) => Some(at + 5),
        _ => None,
    }
}

/// No byte of a longer UTF-8 sequence is ASCII, so each run of other bytes can be checked by itself.
fn after_non_ascii(bytes: &[u8], at: usize) -> Option<usize> {
    let end = after_all(bytes, at, |byte| !byte.is_ascii());
    str::from_utf8(&bytes[at..end]).is_ok().then_some(end)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::proofs::effort;
    use crate::source::stream::json::{Parsed, parse_with_serde};

    const SCALARS: &str = r#"0 -0 7 -12 1.5 0.25 1e9 2E-3 -1.0e+10 true false null "" "a" "\"" "\\" "\/\b\f\n\r\t"
        "\u00e9\uD800" "é€😀" "fifteen-bytes--" "sixteen-bytes---" "well-over-two-blocks-of-sixteen-bytes\n-é""#;
    const BYTES: &[u8] =
        b"{}[],:\"\\/ \t\r\n\x00\x1f\x7f\x80\xbf\xc0\xc3\xed\xa0\xf4\xff019-+.eEutfnlx";

    fn valid(rng: &mut Rng, depth: usize) -> String {
        let blank = |rng: &mut Rng| rng.choice(["", "", "", " ", "\t "]).unwrap();
        let is_object = rng.bool();
        let mut items = Vec::new();
        for _ in 0..rng.usize(..4) {
            let scalars: Vec<_> = SCALARS.split_whitespace().collect();
            let mut item = match rng.usize(..=depth) {
                0 => rng.choice(scalars).unwrap().to_owned(),
                _ => valid(rng, depth - 1),
            };
            if is_object {
                item = format!("\"k\"{}:{}{item}", blank(rng), blank(rng));
            }
            items.push(format!("{}{item}{}", blank(rng), blank(rng)));
        }
        let inside = items.join(",") + blank(rng);
        match is_object {
            true => format!("{{{inside}}}"),
            false => format!("[{inside}]"),
        }
    }

    /// Returns whether the bytes begin with a valid value.
    fn assert_agrees(bytes: &[u8]) -> bool {
        let expected = match parse_with_serde(bytes) {
            Parsed::Value(len) if b"{[".contains(&bytes[0]) => Some(len),
            _ => None,
        };
        let is_one_line = |len: &usize| memchr::memchr2(b'\n', b'\r', &bytes[..*len]).is_none();
        let found = value_on_one_line(bytes);
        assert_eq!(
            found,
            expected.filter(is_one_line),
            "{}",
            bytes.escape_ascii()
        );
        found.is_some()
    }

    #[test]
    fn it_accepts_exactly_what_serde_json_does_on_one_line() {
        let mut rng = Rng::with_seed(18);
        let mut verdicts = [0; 2];
        for _ in 0..3000 * effort() {
            // What follows a value decides whether its strings are read a block or a byte at a time.
            let value =
                valid(&mut rng, 2) + rng.choice(["", "\n{\"the next\":\"event\"}"]).unwrap();
            assert!(assert_agrees(value.as_bytes()));
            for _ in 0..30 {
                let mut bytes = value.clone().into_bytes();
                let (at, byte) = (rng.usize(1..bytes.len()), *rng.choice(BYTES).unwrap());
                match rng.usize(..4) {
                    0 => bytes[at] = byte,
                    1 => bytes.insert(at, byte),
                    2 => drop(bytes.remove(at)),
                    _ => bytes.truncate(at),
                }
                verdicts[usize::from(assert_agrees(&bytes))] += 1;
            }
        }
        assert!(verdicts.iter().all(|count| *count > 10_000), "{verdicts:?}");
    }

    #[test]
    fn it_agrees_at_the_limit_of_depth() {
        for (open, close) in [("[", "]"), ("{\"k\":", "}")] {
            for depth in [MAX_DEPTH - 1, MAX_DEPTH] {
                let value = format!("{{\"k\":{}1{}}}", open.repeat(depth), close.repeat(depth));
                assert_eq!(assert_agrees(value.as_bytes()), depth < MAX_DEPTH);
            }
        }
    }
}
