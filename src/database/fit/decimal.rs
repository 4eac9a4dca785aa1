//! Numbers exactly as they were written, to tell whether a column's type would change them.

/// Beyond any column's range. It bounds the length of a number that is written out.
const MAX_EXPONENT: i64 = 200_000;

/// Equal numbers compare equal, however they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    /// With no zero at either end, and so empty for the number 0.
    digits: String,
    /// The power of ten that the digits are multiplied by.
    exponent: i64,
}

impl Decimal {
    /// Reads JSON's numbers, and the looser forms that databases take, such as ` +.5`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = [whole, fraction].concat();
        if !is_digits(&written) || !is_digits(exponent.strip_prefix(['-', '+']).unwrap_or(exponent))
        {
            return None;
        }
        // As a float, an exponent of any length can be read.
        let exponent = (exponent.parse::<f64>().ok()? as i64).clamp(-MAX_EXPONENT, MAX_EXPONENT);
        let digits = written.trim_matches('0');
        if digits.is_empty() {
            return Some(Self {
                is_negative: false,
                digits: String::new(),
                exponent: 0,
            });
        }
        let trailing_zeros = written.len() - written.trim_end_matches('0').len();
        Some(Self {
            is_negative: text.starts_with('-'),
            digits: digits.to_owned(),
            exponent: exponent + trailing_zeros as i64 - fraction.len() as i64,
        })
    }

    /// How many digits it needs after the point. For 1200 that is -2.
    pub fn scale(&self) -> i64 {
        -self.exponent
    }

    /// How many digits it has before the point. For 0.05 that is -1.
    pub fn whole_digits(&self) -> i64 {
        self.digits.len() as i64 + self.exponent
    }

    /// The number times `10^shift`, if that is a whole number of up to 38 digits.
    pub fn to_integer(&self, shift: i64) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        if self.scale() > shift || self.whole_digits() + shift > 38 {
            return None;
        }
        let power = 10_i128.pow((self.exponent + shift) as u32);
        let magnitude = self.digits.parse::<i128>().ok()? * power;
        Some(if self.is_negative {
            -magnitude
        } else {
            magnitude
        })
    }

    /// With no exponent, as in `-0.05`.
    pub fn written_out(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        let scale = self.scale().max(0) as usize;
        let digits = self.digits.clone() + &"0".repeat(self.exponent.max(0) as usize);
        let padded = format!("{digits:0>width$}", width = scale + 1);
        let (whole, fraction) = padded.split_at(padded.len() - scale);
        let point = if scale > 0 { "." } else { "" };
        format!("{sign}{whole}{point}{fraction}")
    }

    /// Whether `float` is shown as this number.
    pub fn is_shown_by(&self, float: impl std::fmt::LowerExp) -> bool {
        Self::parse(&format!("{float:e}")).as_ref() == Some(self)
    }
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether it is written with no point and no exponent, as counts and identifiers are.
pub fn is_written_whole(number: &str) -> bool {
    !number.contains(['.', 'e', 'E'])
}

#[cfg(test)]
mod tests {
    use super::Decimal;

    #[test]
    fn a_number_is_the_same_however_it_is_written() {
        let expected = Decimal::parse("-1200");
        for text in ["-1200.00", "-1.2e3", " -01200 ", "-120000E-2", "-.12e+4"] {
            assert_eq!(Decimal::parse(text), expected, "{text}");
        }
        assert_eq!(expected.unwrap().to_integer(0), Some(-1200));
        for text in [
            "", ".", "-", "1e", "e5", "1.2.3", "0x10", "NaN", "--1", "1e1.5",
        ] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_whole_number_of_a_sane_size_is_an_integer() {
        for text in [
            "1.5",
            "1e39",
            "1e99999999999999999999",
            "1e-99999999999999999999",
        ] {
            assert_eq!(Decimal::parse(text).unwrap().to_integer(0), None, "{text}");
        }
        assert_eq!(Decimal::parse("1.5").unwrap().to_integer(3), Some(1500));
    }
}
