//! Cells as the driver takes them.

use std::num::NonZeroUsize;

use odbc_api::parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType};
use odbc_api::{DataType, sys};

use crate::database::fit::cell::Cell;

/// What is longer is sent as a long type.
const MAX_SHORT_BYTES: usize = 2000;

pub fn parameter(cell: &Cell<'_>) -> Box<dyn InputParameter> {
    match cell {
        Cell::Null => Box::new(VarCharBox::null()),
        // UTF-16 means the same in every locale.
        Cell::Text(text) => Box::new(VarWCharBox::from_str_slice(text)),
        Cell::Exact(digits) => Box::new(VarCharBox::from_string(digits.to_string())),
        Cell::Integer(integer) => Box::new(VarCharBox::from_string(integer.to_string())),
        Cell::Bytes(bytes) if bytes.len() > MAX_SHORT_BYTES => {
            let length = NonZeroUsize::new(bytes.len());
            let value = VarBinaryBox::from_vec(bytes.to_vec());
            Box::new(WithDataType::new(value, DataType::LongVarbinary { length }))
        }
        Cell::Bytes(bytes) => Box::new(VarBinaryBox::from_vec(bytes.to_vec())),
        Cell::Float(float) => Box::new(*float),
        Cell::Date(date) => Box::new(sys::Date {
            year: date.year(),
            month: date.month() as u16,
            day: date.day() as u16,
        }),
        Cell::Timestamp(time, digits) => {
            let value = sys::Timestamp {
                year: time.year(),
                month: time.month() as u16,
                day: time.day() as u16,
                hour: time.hour() as u16,
                minute: time.minute() as u16,
                second: time.second() as u16,
                fraction: time.subsec_nanosecond() as u32,
            };
            let precision = *digits as i16;
            Box::new(WithDataType::new(value, DataType::Timestamp { precision }))
        }
    }
}
