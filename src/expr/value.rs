//! The value that jaq computes with. It is stored as jaq's own, and behaves as jq's.

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Error, ValR, ValX};
use jaq_json::{Map, Rc, Val};

use super::json::{self, describe};
use super::{access, arithmetic, number};

/// It never holds what only jaq has: a string of bytes, or an object with a key that is not a string.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(pub Val);

fn lift(result: Result<Val, String>) -> ValR<Value> {
    result.map(Value).map_err(Error::str)
}

fn cannot_iterate<T: 'static>(value: &Val) -> BoxIter<'static, ValR<T, Value>> {
    let message = format!("Cannot iterate over {}", describe(value));
    box_once(Err(Error::str(message)))
}

impl jaq_core::ValT for Value {
    fn from_num(text: &str) -> ValR<Self> {
        lift(number::parse(text).ok_or_else(|| format!("{text} is not a number")))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> ValR<Self> {
        let mut fields = Map::default();
        for (Self(key), Self(value)) in entries {
            if !matches!(key, Val::TStr(_)) {
                return lift(Err(format!("Cannot use {} as object key", describe(&key))));
            }
            fields.insert(key, value);
        }
        Ok(Self(Val::obj(fields)))
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        match self.0 {
            Val::Arr(items) => {
                let items = Rc::unwrap_or_clone(items).into_iter().enumerate();
                Box::new(items.map(|(index, item)| Ok((Self::from(index), Self(item)))))
            }
            Val::Obj(fields) => {
                let fields = Rc::unwrap_or_clone(fields).into_iter();
                Box::new(fields.map(|(key, value)| Ok((Self(key), Self(value)))))
            }
            other => cannot_iterate(&other),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        match self.0 {
            Val::Arr(items) => Box::new(Rc::unwrap_or_clone(items).into_iter().map(Self).map(Ok)),
            Val::Obj(fields) => {
                Box::new(Rc::unwrap_or_clone(fields).into_values().map(Self).map(Ok))
            }
            other => cannot_iterate(&other),
        }
    }

    fn index(self, key: &Self) -> ValR<Self> {
        lift(access::index(&self.0, &key.0))
    }

    fn range(self, bounds: Range<&Self>) -> ValR<Self> {
        let bounds = bounds.start.map(|start| &start.0)..bounds.end.map(|end| &end.0);
        lift(access::slice(&self.0, bounds))
    }

    // These three serve jaq's own assignments. None is left to run, since each is rewritten to a filter of `update`.

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        _: Opt,
        _: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        Err(Error::path_expr(self).into())
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        _: &Self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.map_values(opt, change)
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        _: Range<&Self>,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.map_values(opt, change)
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        match self.0 {
            Val::TStr(_) => self,
            other => Self::from(json::to_text(&other)),
        }
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self.0 {
            Val::Arr(items) => Ok(Rc::unwrap_or_clone(items).into_iter().map(Self).collect()),
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    /// However it is spelled, as `2.0` and `2e0` are.
    fn as_isize(&self) -> Option<isize> {
        let by_value = || number::from_float(self.as_f64()?).as_isize();
        self.0.as_isize().or_else(by_value)
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    /// As in jq, bytes that are not UTF-8 become U+FFFD.
    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::from(String::from_utf8_lossy(bytes.as_ref()).into_owned())
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $function:path) => {
        impl $name for Value {
            type Output = ValR<Self>;

            fn $method(self, right: Self) -> ValR<Self> {
                lift($function(self.0, right.0))
            }
        }
    };
}

operator!(Add, add, arithmetic::add);
operator!(Sub, sub, arithmetic::subtract);
operator!(Mul, mul, arithmetic::multiply);
operator!(Div, div, arithmetic::divide);
operator!(Rem, rem, arithmetic::remainder);

impl Neg for Value {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        lift(arithmetic::negate(self.0))
    }
}

impl From<bool> for Value {
    fn from(boolean: bool) -> Self {
        Self(Val::Bool(boolean))
    }
}

impl From<isize> for Value {
    fn from(integer: isize) -> Self {
        Self(Val::from(integer))
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self(Val::from(count))
    }
}

impl From<f64> for Value {
    fn from(float: f64) -> Self {
        Self(number::from_float(float))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self(Val::from(text))
    }
}

/// A slice, as a key in a path.
impl From<Range<Self>> for Value {
    fn from(bounds: Range<Self>) -> Self {
        let bounds = [("start", bounds.start), ("end", bounds.end)];
        let fields = bounds.map(|(name, bound)| (Val::utf8_str(name), bound.unwrap_or_default().0));
        Self(Val::obj(fields.into_iter().collect()))
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self(items.into_iter().map(|item| item.0).collect())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&json::to_text(&self.0))
    }
}
