//! Assigning and deleting, as jq does them: every path is found in the input first, and then each is changed.
//!
//! jaq would change the value while it walks it, so that deleting one element would move the next.

use std::mem::take;

use jaq_core::Exn;
use jaq_core::box_iter::box_once;
use jaq_json::{Map, Rc, Val};
use jaq_std::ValT as _;

use super::access::{self, bounds_in, cannot_index, position, span};
use super::arithmetic::sorted;
use super::json::type_of;
use super::limits::Guard;
use super::run::{Call, Exception, Outcome, Outputs, fail, halt};
use super::value::Value;

/// The code of the halt for an expression such as `(.a + 1) = 2`. No input could make it right, so `try` does not hide it.
pub const NOT_A_PATH: i32 = i32::MIN;
/// How jaq's error for that begins.
const JAQ_NOT_A_PATH: &str = "invalid path expression with input ";

type Path = Vec<Val>;
type Change<'c, 'a> = &'c mut dyn FnMut(Val) -> Outcome<'a, Val>;

/// The paths that the call's last argument gives in its input.
fn paths_of<'a>(call: Call<'a>) -> impl Iterator<Item = Outcome<'a, Path>> {
    let (mut context, input) = call;
    let run = *context.data();
    let (filter, context) = context.pop_fun();
    let found = filter.paths((context, (input, Default::default())));
    found.map(move |found| {
        let (_, last_to_first) = found.map_err(halt_if_not_a_path)?;
        let mut path: Path = last_to_first.iter().map(|key| key.0.clone()).collect();
        path.reverse();
        run.guard.step_along(path.iter()).map_err(halt)?;
        Ok(path)
    })
}

fn halt_if_not_a_path(exception: Exception<'_>) -> Exception<'_> {
    match exception.get_err() {
        Ok(error) if error.to_string().starts_with(JAQ_NOT_A_PATH) => Exn::halt(NOT_A_PATH),
        Ok(error) => error.into(),
        Err(other) => other,
    }
}

/// `path(paths)`
pub fn path(call: Call<'_>) -> Outputs<'_> {
    Box::new(paths_of(call).map(|path| Ok(Value(Val::from_iter(path?)))))
}

/// `paths |= change`. The first output of `change` is taken. Where it has none, the path is deleted.
pub fn update(call: Call<'_>) -> Outputs<'_> {
    box_once(update_each(call))
}

fn update_each(call: Call<'_>) -> Outcome<'_> {
    let (mut context, Value(mut value)) = call;
    let guard = &context.data().guard;
    let (change, change_context) = context.pop_fun();
    let paths: Vec<_> = paths_of((context, Value(value.clone()))).collect::<Result<_, _>>()?;
    let mut deleted = Vec::new();
    for path in paths {
        let step_in = |part: Val, key: &Val| access::index(&part, key);
        let old = path.iter().try_fold(value.clone(), step_in).map_err(fail)?;
        let output = change.run((change_context.clone(), Value(old))).next();
        match output.transpose()? {
            Some(Value(new)) => value = set(guard, value, &path, new)?,
            None => {
                guard.step().map_err(halt)?;
                deleted.push(path);
            }
        }
    }
    delete_paths(guard, value, deleted).map(Value)
}

/// `paths = new`, `paths += new` and the like, whose change has exactly one output and checks its own size.
/// The old value is moved into the change, so that adding to an array does not copy it.
pub fn assign(call: Call<'_>) -> Outputs<'_> {
    box_once(assign_each(call))
}

fn assign_each(call: Call<'_>) -> Outcome<'_> {
    let (mut context, Value(mut value)) = call;
    let guard = &context.data().guard;
    let (change, change_context) = context.pop_fun();
    let paths: Vec<_> = paths_of((context, Value(value.clone()))).collect::<Result<_, _>>()?;
    for path in paths {
        value = modify(guard, value, &path, &mut |old| {
            let output = change.run((change_context.clone(), Value(old))).next();
            Ok(output.transpose()?.unwrap_or_default().0)
        })?;
        guard.check_sum(&value).map_err(halt)?;
    }
    Ok(Value(value))
}

/// `setpath($path; $new)`
pub fn set_path(call: Call<'_>) -> Outcome<'_> {
    let (mut context, input) = call;
    let guard = &context.data().guard;
    let new = context.pop_var();
    let path = path_in(guard, context.pop_var())?;
    set(guard, input.0, &path, new.0).map(Value)
}

/// `delpaths($paths)`
pub fn del_paths(call: Call<'_>) -> Outcome<'_> {
    let (mut context, input) = call;
    let guard = &context.data().guard;
    let Ok(given) = context.pop_var().into_seq::<Vec<_>>() else {
        return Err(fail("Paths must be specified as an array"));
    };
    let paths = given.into_iter().map(|path| path_in(guard, path));
    delete_paths(guard, input.0, paths.collect::<Result<_, _>>()?).map(Value)
}

fn path_in<'a>(guard: &Guard, array: Value) -> Outcome<'a, Path> {
    let Val::Arr(path) = array.0 else {
        return Err(fail("Path must be specified as an array"));
    };
    guard.step_along(path.iter()).map_err(halt)?;
    Ok(Rc::unwrap_or_clone(path))
}

fn set<'a>(guard: &Guard, value: Val, path: &[Val], mut new: Val) -> Outcome<'a, Val> {
    guard.note_addition(&new).map_err(halt)?;
    let value = modify(guard, value, path, &mut |_| Ok(take(&mut new)))?;
    guard.check_sum(&value).map_err(halt)?;
    Ok(value)
}

/// Changes what is at `path`, and makes whatever is missing on the way there.
fn modify<'a>(guard: &Guard, value: Val, path: &[Val], change: Change<'_, 'a>) -> Outcome<'a, Val> {
    let [key, rest @ ..] = path else {
        return change(value);
    };
    let mut value = match (value, key) {
        (Val::Null, Val::TStr(_)) => Val::obj(Map::default()),
        (Val::Null, Val::Num(_) | Val::Obj(_)) => Val::Arr(Rc::default()),
        (value, _) => value,
    };
    match (&mut value, key) {
        (Val::Obj(fields), Val::TStr(_)) => {
            let field = Rc::make_mut(fields).entry(key.clone()).or_default();
            *field = modify(guard, take(field), rest, change)?;
        }
        (Val::Arr(items), Val::Num(_)) => {
            let item = item_at(guard, Rc::make_mut(items), key)?;
            *item = modify(guard, take(item), rest, change)?;
        }
        (Val::Arr(items), Val::Obj(bounds)) => {
            let span = span(bounds_in(bounds), items.len()).map_err(fail)?;
            let old = items[span.clone()].iter().cloned().collect();
            let Val::Arr(new) = modify(guard, old, rest, change)? else {
                return Err(fail(
                    "A slice of an array can only be assigned another array",
                ));
            };
            Rc::make_mut(items).splice(span, Rc::unwrap_or_clone(new));
        }
        (Val::TStr(_), Val::Obj(_)) => return Err(fail("Cannot update string slices")),
        (other, _) => return Err(fail(cannot_index(other, key))),
    }
    Ok(value)
}

/// An array that is too short is filled with nulls.
fn item_at<'v, 'a>(guard: &Guard, items: &'v mut Vec<Val>, key: &Val) -> Outcome<'a, &'v mut Val> {
    if key.as_f64().is_some_and(f64::is_nan) {
        return Err(fail("Cannot set array element at NaN index"));
    }
    let Some(position) = position(key, items.len()) else {
        return Err(fail("Out of bounds negative array index"));
    };
    if position >= items.len() {
        let bytes = position.saturating_mul(size_of::<Val>());
        guard.check_size(bytes).map_err(halt)?;
        items.resize(position + 1, Val::Null);
    }
    Ok(&mut items[position])
}

fn delete_paths<'a>(guard: &Guard, value: Val, paths: Vec<Path>) -> Outcome<'a, Val> {
    if paths.iter().any(Vec::is_empty) {
        return Ok(Val::Null);
    }
    delete(guard, value, &sorted(paths.iter().map(Vec::as_slice)))
}

/// `paths` are sorted, and none is empty. The value's own keys go last and all at once, so that none moves another.
fn delete<'a>(guard: &Guard, mut value: Val, paths: &[&[Val]]) -> Outcome<'a, Val> {
    let mut keys = Vec::new();
    for group in paths.chunk_by(|a, b| a[0] == b[0]) {
        guard.step().map_err(halt)?;
        let (first, key) = (&group[0][..1], &group[0][0]);
        if group.iter().any(|path| path.len() == 1) {
            keys.push(key);
        } else if access::index(&value, key).map_err(fail)? != Val::Null {
            let inner: Vec<_> = group.iter().map(|path| &path[1..]).collect();
            value = modify(guard, value, first, &mut |part| delete(guard, part, &inner))?;
        }
    }
    if !keys.is_empty() {
        remove_keys(&mut value, &keys).map_err(fail)?;
    }
    Ok(value)
}

/// `keys` are sorted. What is left keeps its order.
fn remove_keys(value: &mut Val, keys: &[&Val]) -> Result<(), String> {
    match value {
        Val::Null => {}
        Val::Obj(fields) => {
            if let Some(key) = keys.iter().find(|key| !key.is_utf8_str()) {
                return Err(format!("Cannot delete {} field of object", type_of(key)));
            }
            Rc::make_mut(fields).retain(|key, _| keys.binary_search(&key).is_err());
        }
        Val::Arr(items) => {
            let mut is_kept = vec![true; items.len()];
            for key in keys {
                let removed = match key {
                    Val::Obj(bounds) => span(bounds_in(bounds), items.len())?,
                    Val::Num(_) => match position(key, items.len()) {
                        Some(position) if position < items.len() => position..position + 1,
                        _ => continue,
                    },
                    _ => return Err(format!("Cannot delete {} element of array", type_of(key))),
                };
                is_kept[removed].fill(false);
            }
            let mut is_kept = is_kept.into_iter();
            Rc::make_mut(items).retain(|_| is_kept.next() == Some(true));
        }
        other => return Err(format!("Cannot delete fields from {}", type_of(other))),
    }
    Ok(())
}
