//! The password file, `~/.pgpass`, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

use crate::sys::login;

/// The file's content, which is empty if there is no such file. An error says why it is ignored.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let Ok(metadata) = std::fs::metadata(path) else {
        return Ok(Vec::new());
    };
    let shown = path.display();
    if !metadata.is_file() {
        return Err(format!(
            "{shown} is ignored, because it is not a plain file"
        ));
    }
    if !login::is_private(&metadata) {
        return Err(format!(
            "{shown} is ignored, because others have access to it; chmod it to 0600"
        ));
    }
    std::fs::read(path)
        .map_err(|cause| format!("{shown} is ignored, because it cannot be read: {cause}"))
}

/// The password on the first line that matches this host, port, database and user.
pub fn find(content: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let mut lines = content.split(|byte| *byte == b'\n');
    let password = lines.find_map(|line| password_on(line, wanted));
    password.filter(|password| !password.is_empty())
}

fn password_on(line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    if line.starts_with(b"#") {
        return None;
    }
    let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
    for wanted in wanted {
        let is_wildcard = rest.starts_with(b"*:");
        let (field, after) = first_field(rest);
        if !is_wildcard && field != wanted.as_bytes() {
            return None;
        }
        rest = after?;
    }
    Some(first_field(rest).0)
}

/// The first field with its escapes undone, and what follows its colon if it has one.
fn first_field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(byte)),
            _ => field.push(*byte),
        }
    }
    (field, None)
}
