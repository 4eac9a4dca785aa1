//! What the words before something say about it.
//!
//! `column "total"` and `currency "XYZ"` have the same shape. The first names the fault, and the
//! second is one event's value. Only the word in front tells them apart.

/// What the next word or quotation in a text is likely to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Nothing comes before it.
    Start,
    /// The name of a column, a field or the like. Its digits are part of it.
    Name,
    /// The number of an error.
    Code,
    /// More of the explanation, even if it is in quotes.
    Explanation,
    /// One event's data.
    Value,
    Unknown,
}

impl Role {
    pub fn after([earlier, last]: [&str; 2]) -> Self {
        let (mut earlier_buffer, mut last_buffer) = ([0; 24], [0; 24]);
        let words = (
            lower_case(earlier, &mut earlier_buffer),
            lower_case(last, &mut last_buffer),
        );
        match words {
            // OpenSearch's `date field [soon]`, and PostgreSQL's `for type integer: "many"`.
            ("date", "field") | ("type" | "enum", _) | ("time", "zone") => Self::Value,
            ("" | "error" | "status" | "exit" | "result" | "response", "code") => Self::Code,
            (_, "error" | "errno" | "status" | "sqlstate" | "http") => Self::Code,
            (
                _,
                "column" | "columns" | "field" | "fields" | "property" | "properties" | "attribute"
                | "element" | "parameter" | "param" | "argument" | "header" | "constraint"
                | "table" | "relation" | "index" | "type",
            )
            | ("for", "key") => Self::Name,
            (
                _,
                "message" | "msg" | "reason" | "detail" | "details" | "description" | "err"
                | "said" | "failed" | "exception" | "key" | "keyerror" | "keys" | "path"
                | "missing" | "required" | "expected" | "invalid" | "unknown" | "the" | "for"
                | "of" | "in" | "on" | "at" | "to" | "be" | "reading",
            ) => Self::Explanation,
            (_, "value" | "entry" | "string" | "input" | "term" | "got" | "hold") => Self::Value,
            _ if is_id_key(last) => Self::Value,
            _ => Self::Unknown,
        }
    }
}

/// What the value of a member of a JSON object is likely to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Member {
    /// An id or a value, unless it is a sentence about one.
    Id,
    /// A copy of what was sent, whatever it looks like.
    Echo,
    Code,
    Name,
    Other,
}

impl Member {
    pub fn of(key: &str) -> Self {
        match lower_case(key, &mut [0; 24]) {
            "input" | "payload" | "received" | "rejectedvalue" | "rejected_value"
            | "attemptedvalue" => Self::Echo,
            "code" | "status" | "error" | "errno" | "errcode" | "errorcode" | "error_code"
            | "subcode" | "error_subcode" | "statuscode" | "status_code" | "resultcode"
            | "result_code" => Self::Code,
            "field" | "column" | "property" | "param" | "parameter" | "loc" | "pointer" => {
                Self::Name
            }
            "value" | "uuid" | "instance" | "ref" | "reference" | "requestid" | "traceid" => {
                Self::Id
            }
            _ if is_id_key(key) => Self::Id,
            _ => Self::Other,
        }
    }
}

/// Like `id`, `request_id` or `traceId`, but not `paid`.
pub fn is_id_key(word: &str) -> bool {
    let endings = ["_id", "-id", "Id", "ID"];
    word == "id" || endings.iter().any(|ending| word.ends_with(ending))
}

/// Whether what follows a quotation at the start of a text says that it is a value.
///
/// Validators write both `'abc' is not a date` and `'email' is required`.
pub fn is_said_of_a_value(rest: &str) -> bool {
    let complaints = [
        " is not a ",
        " is not an ",
        " is not of ",
        " is not one ",
        " is not valid",
        " is too ",
        " does not match",
    ];
    complaints.iter().any(|words| rest.starts_with(words))
}

/// The days and months of a date in an HTTP header or a log.
pub fn is_part_of_a_date(word: &str) -> bool {
    const NAMES: [&str; 19] = [
        "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun",
        "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
    ];
    word.len() == 3 && NAMES.contains(&word)
}

/// A word that is too long for the buffer is none of those above, and is returned as it is.
pub fn lower_case<'a>(word: &'a str, buffer: &'a mut [u8; 24]) -> &'a str {
    let Some(copy) = buffer.get_mut(..word.len()) else {
        return word;
    };
    if !word.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return word;
    }
    copy.copy_from_slice(word.as_bytes());
    copy.make_ascii_lowercase();
    str::from_utf8(copy).unwrap_or(word)
}
