//! The filters that an expression can call: jaq's, the checks on limits, and replacements for some of jaq's.

use std::collections::BinaryHeap;

use jaq_core::box_iter::box_once;
use jaq_core::load::parse::Def;
use jaq_core::native::{Filter, Fun, v as variables};
use jaq_core::{Bind, Cv, Error, Exn, Native, RunPtr, ValXs};
use jaq_json::{Num, Val, ValX};
use jaq_std::ValT as _;

use super::instrument::{self, Author};
use super::limits::{self, Exceeded, Guard};
use super::program::Types;
use super::regex;

/// A native filter's context and input.
pub type Call<'a> = Cv<'a, Types>;
pub type Outputs<'a> = ValXs<'a, Val>;

/// jaq's definitions and native filters for regular expressions, which know only ASCII.
const JAQ_REGEX_FILTERS: [&str; 13] = [
    "capture",
    "capture_of_match",
    "gsub",
    "match",
    "matches",
    "scan",
    "scan_",
    "split",
    "split_",
    "split_matches",
    "splits",
    "sub",
    "test",
];
/// Every whole number up to this is exact as a float.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;
/// The memory that each piece of a split string takes.
const PIECE_BYTES: usize = 48;

/// A definition hides an earlier one of the same name from those that follow it.
pub fn definitions() -> Vec<Def> {
    let own = jaq_core::load::parse(include_str!("builtins.jq"), |parser| parser.defs());
    let mut definitions: Vec<_> = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .filter(|definition| !JAQ_REGEX_FILTERS.contains(&definition.name))
        .chain(own.expect("builtins.jq is valid"))
        .collect();
    for definition in &mut definitions {
        let outcome = instrument::instrument(&mut definition.body, Author::BuiltIn);
        assert!(outcome.is_ok(), "{} is too deep", definition.name);
    }
    definitions
}

/// Of two with the same name, the first is used.
pub fn natives() -> Vec<Fun<Types>> {
    let filter_argument = || Box::from([Bind::Fun(())]);
    let own: [Filter<RunPtr<Types>>; _] = [
        (instrument::CHECK, variables(0), |call| {
            pass(call, Guard::check)
        }),
        (instrument::CHECK_SUM, variables(0), |call| {
            pass(call, Guard::check_sum)
        }),
        (instrument::NOTE_ADDITION, variables(0), |call| {
            pass(call, Guard::note_addition)
        }),
        (instrument::SUBTRACT, variables(2), |call| {
            operate(call, subtract)
        }),
        (instrument::MULTIPLY, variables(2), |call| {
            operate(call, multiply)
        }),
        (instrument::DIVIDE, variables(2), |call| {
            operate(call, divide)
        }),
        (instrument::REMAINDER, variables(2), |call| {
            operate(call, remainder)
        }),
        ("builtins", variables(0), |_| box_once(Ok(names()))),
        ("env", variables(0), |_| box_once(Ok(environment()))),
        ("explode", variables(0), |call| box_once(explode(call))),
        ("fromjson", variables(0), from_json),
        ("sort", variables(0), |call| box_once(sort(call))),
        ("sort_by", filter_argument(), |call| box_once(sort_by(call))),
        ("group_by", filter_argument(), |call| {
            box_once(group_by(call))
        }),
        ("_join_strings", variables(1), |call| {
            box_once(join_strings(call))
        }),
        ("_regex_test", variables(2), regex::test),
        ("_regex_matches", variables(2), regex::matches),
        ("_regex_named_groups", variables(2), regex::named_groups),
        ("_regex_gaps", variables(2), regex::gaps),
    ];
    let jaq = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs())
        .filter(|(name, ..)| !JAQ_REGEX_FILTERS.contains(name));
    let mut natives = vec![(instrument::STEP, variables(0), step())];
    natives.extend(own.map(jaq_core::native::run::<Types>));
    natives.extend(jaq);
    natives
}

/// `try` cannot catch a halt. The guard remembers which limit it was.
pub fn halt<'a>(_: Exceeded) -> Exn<'a, Val> {
    Exn::halt(1)
}

/// A step can stand in a path, as in `path(.[])` and `.[] |= f`, so it is implemented for those too.
fn step() -> Native<Types> {
    Native::<Types>::new(|call| pass(call, |guard, _| guard.step()))
        .with_paths(|(context, input)| {
            let stepped = context.data().guard.step_along(input.1.iter());
            box_once(stepped.map(|()| input).map_err(halt))
        })
        .with_update(
            |(context, input), update| match context.data().guard.step() {
                Ok(()) => update(input),
                Err(exceeded) => box_once(Err(halt(exceeded))),
            },
        )
}

/// Gives the input back if it passes `check`.
fn pass<'a>(call: Call<'a>, check: fn(&Guard, &Val) -> Result<(), Exceeded>) -> Outputs<'a> {
    let (context, input) = call;
    match check(&context.data().guard, &input) {
        Ok(()) => box_once(Ok(input)),
        Err(exceeded) => box_once(Err(halt(exceeded))),
    }
}

fn operate<'a>(call: Call<'a>, operation: fn(&Guard, Val, Val) -> ValX<'a>) -> Outputs<'a> {
    let (mut context, _) = call;
    let right = context.pop_var();
    let left = context.pop_var();
    box_once(operation(&context.data().guard, left, right))
}

fn subtract<'a>(_: &Guard, left: Val, right: Val) -> ValX<'a> {
    let (Val::Arr(items), Val::Arr(unwanted)) = (&left, &right) else {
        return Ok((left - right)?);
    };
    let unwanted = sorted(unwanted.iter());
    let kept = items
        .iter()
        .filter(|item| unwanted.binary_search(item).is_err());
    Ok(kept.cloned().collect())
}

fn multiply<'a>(guard: &Guard, left: Val, right: Val) -> ValX<'a> {
    for (text, times) in [(&left, &right), (&right, &left)] {
        if let (Some(bytes), Some(times)) = (text.as_bytes(), times.as_f64()) {
            // jq also takes a count that is not a whole number.
            let times = times as usize;
            guard
                .check_size(bytes.len().max(1).saturating_mul(times))
                .map_err(halt)?;
            return Ok((text.clone() * Val::from(times))?);
        }
    }
    let product = (left * right)?;
    if !matches!(product, Val::Num(Num::Int(_) | Num::Float(_))) {
        guard.check(&product).map_err(halt)?;
    }
    Ok(as_integer_if_whole(product))
}

fn divide<'a>(guard: &Guard, left: Val, right: Val) -> ValX<'a> {
    if let (Some(text), Some(separator)) = (left.as_bytes(), right.as_bytes()) {
        let pieces = memchr::memmem::find_iter(text, separator).count();
        guard.check_size(pieces * PIECE_BYTES).map_err(halt)?;
    }
    Ok(as_integer_if_whole((left / right)?))
}

/// jq drops the fractions of both numbers first.
fn remainder<'a>(_: &Guard, left: Val, right: Val) -> ValX<'a> {
    let truncated = |value: Val| match value.as_f64() {
        Some(number) if !value.is_int() => as_integer_if_whole(Val::from(number.trunc())),
        _ => value,
    };
    Ok((truncated(left) % truncated(right))?)
}

/// In jq, `4 / 2` prints as `2` and can index an array. jaq allows both only to integers.
pub fn as_integer_if_whole(value: Val) -> Val {
    match value {
        Val::Num(Num::Float(number)) if number.fract() == 0.0 && number.abs() < MAX_EXACT_FLOAT => {
            Val::from(number as isize)
        }
        other => other,
    }
}

fn names() -> Val {
    let defined = definitions()
        .into_iter()
        .map(|def| (def.name, def.args.len()));
    let native = natives()
        .into_iter()
        .map(|(name, args, _)| (name, args.len()));
    let public = defined
        .chain(native)
        .filter(|(name, _)| !name.starts_with(['!', '_', '@']));
    let names: std::collections::BTreeSet<_> = public
        .map(|(name, arity)| format!("{name}/{arity}"))
        .collect();
    names.into_iter().map(Val::from).collect()
}

/// jaq's own panics on a variable that is not UTF-8.
fn environment() -> Val {
    let text = |text: std::ffi::OsString| Val::from(text.to_string_lossy().into_owned());
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    Val::obj(variables.collect())
}

fn explode(call: Call<'_>) -> ValX<'_> {
    let (context, input) = call;
    let text = String::from_utf8_lossy(input.try_as_utf8_bytes()?);
    let bytes = text.chars().count() * size_of::<Val>();
    context.data().guard.check_size(bytes).map_err(halt)?;
    Ok(text
        .chars()
        .map(|letter| Val::from(letter as usize))
        .collect())
}

fn join_strings(call: Call<'_>) -> ValX<'_> {
    let (mut context, input) = call;
    let separator = context.pop_var();
    let mut joined = Vec::new();
    for (index, item) in items_of(input)?.iter().enumerate() {
        if index > 0 && separator != Val::Null {
            joined.extend_from_slice(separator.try_as_utf8_bytes()?);
        }
        joined.extend_from_slice(item.try_as_utf8_bytes()?);
        context
            .data()
            .guard
            .check_size(joined.len())
            .map_err(halt)?;
    }
    Ok(Val::utf8_str(joined))
}

fn from_json(call: Call<'_>) -> Outputs<'_> {
    let (_, input) = call;
    let parse = || {
        let text = input.try_as_utf8_bytes()?;
        limits::check_json_text(text).map_err(Error::str)?;
        jaq_json::read::parse_single(text)
            .map_err(|why| Error::str(format!("cannot parse {input} as JSON: {why}")))
    };
    box_once(parse().map_err(Exn::from))
}

/// The standard sort panics if the order is not total, and NaN is less than itself. A heap does not mind.
fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BinaryHeap<_>>().into_sorted_vec()
}

fn items_of(array: Val) -> Result<Vec<Val>, Error<Val>> {
    array.into_seq().map_err(|other| Error::typ(other, "array"))
}

fn sort(call: Call<'_>) -> ValX<'_> {
    let numbered = items_of(call.1)?.into_iter().zip(0_usize..);
    Ok(sorted(numbered).into_iter().map(|(item, _)| item).collect())
}

/// An item, after its key and its index. The index keeps items with equal keys in their order.
type Keyed = (Vec<Val>, usize, Val);

fn sorted_by_key(call: Call<'_>) -> Result<Vec<Keyed>, Exn<'_, Val>> {
    let (mut context, input) = call;
    let (filter, filter_context) = context.pop_fun();
    let mut keyed = Vec::new();
    for (index, item) in items_of(input)?.into_iter().enumerate() {
        context.data().guard.step().map_err(halt)?;
        let key = filter.run((filter_context.clone(), item.clone()));
        keyed.push((key.collect::<Result<_, _>>()?, index, item));
    }
    Ok(sorted(keyed.into_iter()))
}

fn sort_by(call: Call<'_>) -> ValX<'_> {
    Ok(sorted_by_key(call)?
        .into_iter()
        .map(|(_, _, item)| item)
        .collect())
}

fn group_by(call: Call<'_>) -> ValX<'_> {
    let keyed = sorted_by_key(call)?;
    let groups = keyed.chunk_by(|a, b| a.0 == b.0);
    let items_in = |group: &[Keyed]| {
        group
            .iter()
            .map(|(_, _, item)| item.clone())
            .collect::<Val>()
    };
    Ok(groups.map(items_in).collect())
}
