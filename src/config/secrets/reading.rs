//! Undoing the escapes of URLs, HTML and quoted strings, while keeping track of where each byte was.

use std::ops::Range;

/// As in a URL, inside JSON, inside JSON, on an HTML page.
const MAX_LAYERS: usize = 4;
/// With its `&` and `;`.
const MAX_ENTITY_BYTES: usize = 34;

/// A text with some layers of escapes undone.
pub struct Reading {
    pub bytes: Vec<u8>,
    /// The part of the original text that each byte comes from.
    origins: Vec<Range<usize>>,
}

/// The text as it is, and then with one more layer of escapes undone each time.
pub fn readings(text: &str) -> impl Iterator<Item = Reading> {
    let original = Reading {
        bytes: text.bytes().map(plus_as_space).collect(),
        origins: (0..text.len()).map(|at| at..at + 1).collect(),
    };
    std::iter::successors(Some(original), Reading::unescaped).take(1 + MAX_LAYERS)
}

impl Reading {
    /// The part of the original text that these bytes come from.
    pub fn origin(&self, bytes: Range<usize>) -> Range<usize> {
        self.origins[bytes.start].start..self.origins[bytes.end - 1].end
    }

    /// `None` if it has no escapes.
    fn unescaped(&self) -> Option<Self> {
        let mut next = Self {
            bytes: Vec::new(),
            origins: Vec::new(),
        };
        let mut at = 0;
        while at < self.bytes.len() {
            match escape_at(&self.bytes[at..]) {
                Some(escape) => {
                    for byte in escape.meaning {
                        next.push(byte, self.origin(at..at + escape.length));
                    }
                    at += escape.length;
                }
                None => {
                    next.push(self.bytes[at], self.origin(at..at + 1));
                    at += 1;
                }
            }
        }
        (next.bytes != self.bytes).then_some(next)
    }

    fn push(&mut self, byte: u8, origin: Range<usize>) {
        self.bytes.push(plus_as_space(byte));
        self.origins.push(origin);
    }
}

/// A form writes a space as `+`, and whoever decodes one turns a `+` into a space.
pub fn plus_as_space(byte: u8) -> u8 {
    if byte == b'+' { b' ' } else { byte }
}

struct Escape {
    length: usize,
    meaning: Vec<u8>,
}

impl Escape {
    fn of_byte(length: usize, byte: u8) -> Self {
        let meaning = vec![byte];
        Self { length, meaning }
    }

    fn of_character(length: usize, character: char) -> Self {
        let meaning = character.to_string().into_bytes();
        Self { length, meaning }
    }
}

/// The escape that `text` begins with.
fn escape_at(text: &[u8]) -> Option<Escape> {
    match text {
        [b'%', digits @ ..] => Some(Escape::of_byte(3, hex(digits.get(..2)?)? as u8)),
        [b'\\', b'x', digits @ ..] => Some(Escape::of_byte(4, hex(digits.get(..2)?)? as u8)),
        [b'\\', b'u', ..] => utf16_escape(text),
        [b'\\', b'n', ..] => Some(Escape::of_byte(2, b'\n')),
        [b'\\', b'r', ..] => Some(Escape::of_byte(2, b'\r')),
        [b'\\', b't', ..] => Some(Escape::of_byte(2, b'\t')),
        [b'\\', byte, ..] if !byte.is_ascii_alphanumeric() => Some(Escape::of_byte(2, *byte)),
        [b'&', ..] => entity(text),
        _ => None,
    }
}

/// One `\uXXXX`, or the two of a surrogate pair.
fn utf16_escape(text: &[u8]) -> Option<Escape> {
    let length = r"\uXXXX".len();
    let units = text
        .chunks_exact(length)
        .map_while(|unit| hex(unit.strip_prefix(br"\u")?));
    let character = char::decode_utf16(units).next()?.ok()?;
    Some(Escape::of_character(
        length * character.len_utf16(),
        character,
    ))
}

fn entity(text: &[u8]) -> Option<Escape> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    let mut after_ampersand = text.iter().take(MAX_ENTITY_BYTES).skip(1);
    let length = after_ampersand.position(|byte| !is_in_name(byte))? + "&;".len();
    let written = str::from_utf8(&text[..length]).ok()?;
    let meaning = html_escape::decode_html_entities(written);
    (meaning != written).then(|| Escape {
        length,
        meaning: meaning.as_bytes().to_vec(),
    })
}

fn hex(digits: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
