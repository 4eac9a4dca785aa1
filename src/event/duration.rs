//! Durations as people write them.

use std::time::Duration;

use humantime::DurationError;

/// About 35,000 years. No text that fits in a flag or a file has enough such terms to overflow.
const MAX_TERM: Duration = Duration::from_secs(1 << 40);

/// Reads a duration like `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    // humantime panics if its terms add up to exactly 2^64 seconds. One term alone cannot.
    for term in terms(text) {
        if humantime::parse_duration(term).is_ok_and(|duration| duration > MAX_TERM) {
            return Err(DurationError::NumberOverflow);
        }
    }
    humantime::parse_duration(text)
}

/// Splits `text` before each number that follows a unit.
fn terms(text: &str) -> Vec<&str> {
    let mut terms = Vec::new();
    let mut start = 0;
    let mut has_unit = false;
    for (offset, c) in text.char_indices() {
        if c.is_alphabetic() {
            has_unit = true;
        } else if c.is_ascii_digit() && has_unit {
            terms.push(&text[start..offset]);
            start = offset;
            has_unit = false;
        }
    }
    terms.push(&text[start..]);
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_that_add_up_past_the_largest_duration_are_an_error() {
        for text in [
            "18446744073709551615s 1000000000ns",
            "1 8446744073 709551615 s1000ms",
            "18446744073709551615.5s 0.5s",
            "9223372036854775807s 9223372036854775808s 1000000us",
        ] {
            assert_eq!(parse_duration(text), Err(DurationError::NumberOverflow));
        }
        assert_eq!(parse_duration("1.5h 30m1s"), Ok(Duration::from_secs(7201)));
    }
}
