//! What the user may say of a table.

#[derive(Clone, Default)]
pub struct CsvOptions {
    pub delimiter: Option<u8>,
    /// Counting from 1.
    pub header_line: Option<u64>,
    /// They replace the names at `header_line`. Without that, the table has no header.
    pub column_names: Option<Vec<String>>,
    /// Whether the file is removed once it is read, so that no line may be passed over on a guess.
    pub is_consumed: bool,
}
