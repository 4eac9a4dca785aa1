//! What the user may say of a table.

#[derive(Clone, Copy, Default)]
pub struct CsvOptions {
    pub delimiter: Option<u8>,
    /// Counting from 1.
    pub header_line: Option<u64>,
}

pub fn is_delimiter(byte: u8) -> bool {
    byte.is_ascii() && !b"\"\r\n".contains(&byte)
}
