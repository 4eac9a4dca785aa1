//! What a native filter is given, and what it gives back.

use jaq_core::data::HasLut;
use jaq_core::{Cv, DataT, Error, Exn, Lut, ValXs};

use super::limits::{Exceeded, Guard};
use super::value::Value;

/// Tells jaq the types that filters work on.
pub struct Types;

impl DataT for Types {
    type V<'a> = Value;
    type Data<'a> = &'a Evaluation<'a>;
}

/// How `<` and the like treat values of different types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparing {
    AsJq,
    /// An ordering that is true only by jq's order of types, such as `null < 10`, is an error.
    Strictly,
}

/// What native filters can reach while an expression runs on one input.
pub struct Evaluation<'a> {
    pub lut: &'a Lut<Types>,
    pub guard: Guard,
    pub comparing: Comparing,
}

impl<'a> HasLut<'a, Types> for &'a Evaluation<'a> {
    fn lut(&self) -> &'a Lut<Types> {
        self.lut
    }
}

/// A native filter's context and input.
pub type Call<'a> = Cv<'a, Types>;
pub type Outputs<'a> = ValXs<'a, Value>;
pub type Exception<'a> = Exn<'a, Value>;
pub type Outcome<'a, T = Value> = Result<T, Exception<'a>>;

/// An error that `try` can catch.
pub fn fail<'a>(message: impl ToString) -> Exception<'a> {
    Error::str(message).into()
}

/// `try` cannot catch a halt. The guard remembers which limit it was.
pub fn halt<'a>(_: Exceeded) -> Exception<'a> {
    Exn::halt(1)
}
