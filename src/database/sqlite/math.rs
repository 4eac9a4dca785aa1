//! SQLite's mathematical functions, which tables use in constraints and generated columns.
//!
//! Its own shell has them. The library that is built in lacks them, and only a variable in the builder's environment
//! could change that.

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = (&'static str, fn(f64) -> f64);
type Binary = (&'static str, fn(f64, f64) -> f64);

/// These leave an integer as it is.
const ROUNDING: [Unary; 4] = [
    ("ceil", f64::ceil),
    ("ceiling", f64::ceil),
    ("floor", f64::floor),
    ("trunc", f64::trunc),
];
const UNARY: [Unary; 20] = [
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];
const BINARY: [Binary; 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

pub fn add_functions(file: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        file.create_scalar_function(name, 1, flags, move |call| {
            Ok(match number(call, 0) {
                Value::Real(real) => Value::Real(round(real)),
                other => other,
            })
        })?;
    }
    for (name, function) in UNARY {
        file.create_scalar_function(name, 1, flags, move |call| Ok(real(call, 0).map(function)))?;
    }
    for (name, function) in BINARY {
        file.create_scalar_function(name, 2, flags, move |call| {
            let arguments = real(call, 0).zip(real(call, 1));
            Ok(arguments.map(|(x, y)| function(x, y)))
        })?;
    }
    file.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

/// Any other number is NaN, which SQLite turns into NULL.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

/// An argument, which may be a number in text. Anything else is NULL.
fn number(call: &Context<'_>, index: usize) -> Value {
    match call.get_raw(index) {
        ValueRef::Integer(integer) => Value::Integer(integer),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(text) => {
            let text = str::from_utf8(text).unwrap_or_default().trim();
            let real = text.parse().ok().filter(|real: &f64| real.is_finite());
            text.parse().map_or(real.into(), Value::Integer)
        }
        _ => Value::Null,
    }
}

fn real(call: &Context<'_>, index: usize) -> Option<f64> {
    match number(call, index) {
        Value::Integer(integer) => Some(integer as f64),
        Value::Real(real) => Some(real),
        _ => None,
    }
}
