//! What every kind of text input has: a byte order mark, and lines.

use memchr::memchr_iter;

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

pub fn count_newlines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}
