//! The filters that an expression can call: jaq's, the checks on limits, and replacements for some of jaq's.

use jaq_core::box_iter::box_once;
use jaq_core::load::parse::Def;
use jaq_core::native::{Filter, Fun, v as variables};
use jaq_core::ops::Cmp;
use jaq_core::{Bind, Error, Native, RunPtr, ValT as _};
use jaq_json::{Num, Val};
use jaq_std::ValT as _;

use super::arithmetic::{self, sorted};
use super::instrument::{self, Author};
use super::limits::{Exceeded, Guard};
use super::run::{Call, Outcome, Outputs, Types, fail, halt};
use super::value::Value;
use super::{functions, json, outputs, regex, time, update};

type Own = Filter<RunPtr<Types>>;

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
/// The memory that each piece of a split string takes.
const PIECE_BYTES: usize = 48;

/// A definition hides an earlier one of the same name from those that follow it.
pub fn definitions() -> Vec<Def> {
    let own = jaq_core::load::parse(include_str!("builtins.jq"), |parser| parser.defs());
    let natives = own_natives();
    let is_replaced = |definition: &Def| {
        let is_same = |(name, arguments, _): &Own| {
            *name == definition.name && arguments.len() == definition.args.len()
        };
        JAQ_REGEX_FILTERS.contains(&definition.name) || natives.iter().any(is_same)
    };
    let mut definitions: Vec<_> = jaq_core::defs()
        .chain(jaq_std::defs())
        .filter(|definition| !is_replaced(definition))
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
    let jaq = jaq_core::funs()
        .chain(jaq_std::funs())
        .filter(|(name, ..)| !JAQ_REGEX_FILTERS.contains(name));
    let mut natives = vec![
        (instrument::STEP, variables(0), step()),
        (instrument::RECURSE, variables(0), recurse()),
    ];
    natives.extend(
        own_natives()
            .into_iter()
            .map(jaq_core::native::run::<Types>),
    );
    natives.extend(jaq);
    natives
}

fn own_natives() -> Vec<Own> {
    let mut natives = operators();
    natives.extend(constants_and_types());
    natives.extend(other_filters());
    natives
}

fn filters(count: usize) -> Box<[Bind]> {
    vec![Bind::Fun(()); count].into()
}

/// What an expression is rewritten to call.
#[rustfmt::skip]
fn operators() -> Vec<Own> {
    vec![
        (instrument::CHECK, variables(0), |call| pass(call, Guard::check)),
        (instrument::CHECK_SUM, variables(0), |call| pass(call, Guard::check_sum)),
        (instrument::NOTE_ADDITION, variables(0), |call| pass(call, Guard::note_addition)),
        (instrument::MULTIPLY, variables(2), |call| box_once(multiply(call))),
        (instrument::DIVIDE, variables(2), |call| box_once(divide(call))),
        (instrument::LESS, variables(2), |call| order(call, Cmp::Lt)),
        (instrument::AT_MOST, variables(2), |call| order(call, Cmp::Le)),
        (instrument::GREATER, variables(2), |call| order(call, Cmp::Gt)),
        (instrument::AT_LEAST, variables(2), |call| order(call, Cmp::Ge)),
        (instrument::UPDATE, filters(2), update::update),
        (instrument::ASSIGN, filters(2), update::assign),
        (outputs::LAST, filters(1), |call| box_once(last(call))),
    ]
}

#[rustfmt::skip]
fn constants_and_types() -> Vec<Own> {
    vec![
        ("null", variables(0), |_| give(Value::default())),
        ("true", variables(0), |_| give(true)),
        ("false", variables(0), |_| give(false)),
        ("nan", variables(0), |_| give(f64::NAN)),
        ("infinite", variables(0), |_| give(f64::INFINITY)),
        ("type", variables(0), |call| give(Value(Val::utf8_str(type_of(call))))),
        ("isboolean", variables(0), |call| give(type_of(call) == "boolean")),
        ("isnumber", variables(0), |call| give(type_of(call) == "number")),
        ("isstring", variables(0), |call| give(type_of(call) == "string")),
        ("isarray", variables(0), |call| give(type_of(call) == "array")),
        ("isobject", variables(0), |call| give(type_of(call) == "object")),
    ]
}

#[rustfmt::skip]
fn other_filters() -> Vec<Own> {
    vec![
        ("bsearch", variables(1), |call| apply_with(call, functions::binary_search)),
        ("builtins", variables(0), |_| give(names())),
        ("contains", variables(1), |call| apply_with(call, functions::contains)),
        ("delpaths", variables(1), |call| box_once(update::del_paths(call))),
        ("env", variables(0), |_| give(environment())),
        ("explode", variables(0), |call| box_once(explode(call))),
        ("fromjson", variables(0), |call| apply(call, functions::from_json)),
        ("group_by", filters(1), |call| box_once(group_by(call))),
        ("has", variables(1), |call| apply_with(call, functions::has)),
        ("implode", variables(0), |call| apply(call, functions::implode)),
        ("indices", variables(1), |call| apply_with(call, functions::indices)),
        ("length", variables(0), |call| apply(call, functions::length)),
        ("mktime", variables(0), |call| apply(call, time::mktime)),
        ("path", filters(1), update::path),
        ("setpath", variables(2), |call| box_once(update::set_path(call))),
        ("sort", variables(0), |call| box_once(sort(call))),
        ("sort_by", filters(1), |call| box_once(sort_by(call))),
        ("strflocaltime", variables(1), |call| apply_with(call, time::strflocaltime)),
        ("strftime", variables(1), |call| apply_with(call, time::strftime)),
        ("strptime", variables(1), |call| apply_with(call, time::strptime)),
        ("tojson", variables(0), |(_, input)| give(json::to_text(&input.0))),
        ("tonumber", variables(0), |call| apply(call, functions::to_number)),
        ("utf8bytelength", variables(0), |call| apply(call, functions::utf8_byte_length)),
        ("_join", variables(1), |call| box_once(join(call))),
        ("_regex_gaps", variables(2), regex::gaps),
        ("_regex_matches", variables(2), regex::matches),
        ("_regex_named_groups", variables(2), regex::named_groups),
        ("_regex_test", variables(2), regex::test),
    ]
}

fn give<'a>(output: impl Into<Value>) -> Outputs<'a> {
    box_once(Ok(output.into()))
}

fn type_of((_, input): Call<'_>) -> &'static str {
    json::type_of(&input.0)
}

fn apply(call: Call<'_>, function: fn(Val) -> Result<Val, String>) -> Outputs<'_> {
    let (_, input) = call;
    box_once(function(input.0).map(Value).map_err(fail))
}

/// Calls `function` with the input and the one argument.
fn apply_with(call: Call<'_>, function: fn(Val, Val) -> Result<Val, String>) -> Outputs<'_> {
    let (mut context, input) = call;
    box_once(
        function(input.0, context.pop_var().0)
            .map(Value)
            .map_err(fail),
    )
}

/// A step can stand in a path, as in `path(.[])` and `.[] |= f`, so it is implemented for paths too.
fn step() -> Native<Types> {
    Native::<Types>::new(|call| pass(call, |guard, _| guard.step())).with_paths(
        |(context, input)| {
            let stepped = context
                .data()
                .guard
                .step_along(input.1.iter().map(|key| &key.0));
            box_once(stepped.map(|()| input).map_err(halt))
        },
    )
}

/// `..`. jaq's own would make an error, and drop it, for each value that has no children.
fn recurse() -> Native<Types> {
    Native::<Types>::new(|(_, input)| {
        Box::new(descend((input, ()), |_, _| ()).map(|(value, ())| Ok(value)))
    })
    .with_paths(|(_, input)| Box::new(descend(input, |path, key| path.clone().cons(key)).map(Ok)))
}

/// A value and everything in it, parents first, each with its path.
fn descend<P>(root: (Value, P), extend: fn(&P, Value) -> P) -> impl Iterator<Item = (Value, P)> {
    let mut waiting = vec![root];
    std::iter::from_fn(move || {
        let (value, path) = waiting.pop()?;
        if let Val::Arr(_) | Val::Obj(_) = value.0 {
            let first_child = waiting.len();
            let children = value.clone().key_values().flatten();
            waiting.extend(children.map(|(key, child)| (child, extend(&path, key))));
            waiting[first_child..].reverse();
        }
        Some((value, path))
    })
}

/// Gives the input back if it passes `check`.
fn pass<'a>(call: Call<'a>, check: fn(&Guard, &Val) -> Result<(), Exceeded>) -> Outputs<'a> {
    let (context, input) = call;
    match check(&context.data().guard, &input.0) {
        Ok(()) => box_once(Ok(input)),
        Err(exceeded) => box_once(Err(halt(exceeded))),
    }
}

fn operands((mut context, _): Call<'_>) -> (Value, Value) {
    let right = context.pop_var();
    (context.pop_var(), right)
}

fn order(call: Call<'_>, operator: Cmp) -> Outputs<'_> {
    let comparing = call.0.data().comparing;
    let (left, right) = operands(call);
    let holds = functions::order(&left.0, operator, &right.0, comparing);
    box_once(holds.map(Value::from).map_err(fail))
}

fn multiply(call: Call<'_>) -> Outcome<'_> {
    let guard = &call.0.data().guard;
    let (left, right) = operands(call);
    for (text, times) in [(&left, &right), (&right, &left)] {
        if let (Some(bytes), Some(times)) = (text.as_bytes(), times.as_f64()) {
            let size = bytes.len().max(1).saturating_mul(times as usize);
            guard.check_size(size).map_err(halt)?;
        }
    }
    let product = (left * right)?;
    if let Val::Obj(_) | Val::Num(Num::BigInt(_)) = product.0 {
        guard.check(&product.0).map_err(halt)?;
    }
    Ok(product)
}

fn divide(call: Call<'_>) -> Outcome<'_> {
    let guard = &call.0.data().guard;
    let (left, right) = operands(call);
    if let (Some(text), Some(separator)) = (left.as_bytes(), right.as_bytes()) {
        let pieces = memchr::memmem::find_iter(text, separator).count();
        guard.check_size(pieces * PIECE_BYTES).map_err(halt)?;
    }
    Ok((left / right)?)
}

fn last(call: Call<'_>) -> Outcome<'_> {
    let (mut context, input) = call;
    let (filter, context) = context.pop_fun();
    let mut outputs = filter.run((context, input));
    outputs.try_fold(Value::default(), |_, output| output)
}

fn names() -> Value {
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
    names.into_iter().map(Value::from).collect()
}

/// jaq's own panics on a variable that is not UTF-8.
fn environment() -> Value {
    let text = |text: std::ffi::OsString| Val::from(text.to_string_lossy().into_owned());
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    Value(Val::obj(variables.collect()))
}

fn explode(call: Call<'_>) -> Outcome<'_> {
    let (context, input) = call;
    let text = String::from_utf8_lossy(input.try_as_utf8_bytes()?);
    let bytes = text.chars().count() * size_of::<Val>();
    context.data().guard.check_size(bytes).map_err(halt)?;
    Ok(text
        .chars()
        .map(|letter| Value::from(letter as usize))
        .collect())
}

/// Null adds nothing, and numbers and booleans are written out.
fn join(call: Call<'_>) -> Outcome<'_> {
    let (mut context, input) = call;
    let guard = &context.data().guard;
    let separator = context.pop_var();
    let mut joined = Val::utf8_str("");
    for (index, Value(item)) in items_of(input)?.into_iter().enumerate() {
        if index > 0 {
            joined = arithmetic::add(joined, separator.0.clone()).map_err(fail)?;
        }
        let item = match item {
            Val::Bool(_) | Val::Num(_) => Val::from(json::to_text(&item)),
            other => other,
        };
        joined = arithmetic::add(joined, item).map_err(fail)?;
        let bytes = joined.as_bytes().map_or(0, <[u8]>::len);
        guard.check_size(bytes).map_err(halt)?;
    }
    Ok(Value(joined))
}

fn items_of(array: Value) -> Result<Vec<Value>, Error<Value>> {
    let not_an_array =
        |other: Value| Error::str(format!("{} is not an array", json::describe(&other.0)));
    array.into_seq().map_err(not_an_array)
}

fn sort(call: Call<'_>) -> Outcome<'_> {
    let numbered = items_of(call.1)?.into_iter().zip(0_usize..);
    Ok(sorted(numbered).into_iter().map(|(item, _)| item).collect())
}

/// An item, after its key and its index. The index keeps items with equal keys in their order.
type Keyed = (Vec<Value>, usize, Value);

fn sorted_by_key(call: Call<'_>) -> Outcome<'_, Vec<Keyed>> {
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

fn sort_by(call: Call<'_>) -> Outcome<'_> {
    Ok(sorted_by_key(call)?
        .into_iter()
        .map(|(_, _, item)| item)
        .collect())
}

fn group_by(call: Call<'_>) -> Outcome<'_> {
    let keyed = sorted_by_key(call)?;
    let groups = keyed.chunk_by(|a, b| a.0 == b.0);
    let items_in = |group: &[Keyed]| {
        group
            .iter()
            .map(|(_, _, item)| item.clone())
            .collect::<Value>()
    };
    Ok(groups.map(items_in).collect())
}
