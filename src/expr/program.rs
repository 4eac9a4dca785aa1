//! Compiling an expression, and running it on one input.

use std::thread;

use jaq_core::load::parse::Def;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, ValT, Vars};
use jaq_json::Val;

use super::direct::Direct;
use super::instrument::{Author, MAX_DEPTH, TooDeep, instrument};
use super::json::write_value;
use super::limits::{self, Exceeded, Guard};
use super::run::Comparing;
use super::run::{Evaluation, Exception, Types};
use super::syntax::{self, Term};
use super::update::NOT_A_PATH;
use super::value::Value;
use super::{builtins, functions};
use crate::error::{Error, Result};

/// jaq's parser may recurse once for each character. A longer expression is parsed on a thread with a stack to match.
const SHORT_EXPRESSION_BYTES: usize = 256;
/// Stack frames are many times larger in a build that is not optimised.
const STACK_PER_EXPRESSION_BYTE: usize = if cfg!(debug_assertions) {
    16 << 10
} else {
    4 << 10
};
/// jaq takes a syntax tree only as a definition, so the expression becomes one.
const MAIN: &str = "_where";

/// Why an expression gave no answer for an input.
pub enum Failure {
    /// An error, as jq would give.
    Error(String),
    Exceeded(Exceeded),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Error(why)
    }
}

pub struct Program {
    filter: Filter<Types>,
    direct: Option<Direct>,
    comparing: Comparing,
}

/// Calls `compile` where the stack is large enough to parse and compile `code`.
pub fn with_stack_for<T: Send>(
    code: &str,
    compile: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    if code.len() <= SHORT_EXPRESSION_BYTES && limits::is_main_thread() {
        return compile();
    }
    let stack_bytes = code.len().max(SHORT_EXPRESSION_BYTES) * STACK_PER_EXPRESSION_BYTE;
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(stack_bytes);
        match builder.spawn_scoped(scope, compile) {
            Ok(thread) => thread.join().expect("compiling does not panic"),
            Err(cause) => {
                let message = format!("cannot start a thread to compile it: {cause}");
                Err(Error::failed(message).caused_by(cause))
            }
        }
    })
}

/// Which of a program's outputs is its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// The first that is neither false nor null.
    FirstTrue,
    /// A second output is an error.
    Only,
}

/// A value, or the message of an error.
type Output = Result<Value, String>;

/// About what an output takes in memory besides its text.
const BYTES_PER_OUTPUT: usize = 64;
const SEVERAL_OUTPUTS: &str =
    "it gave several values, and only one can be used; collect them with [ ], or choose one";

impl Program {
    /// `forbidden` names native filters that the expression may not call.
    pub fn of(mut body: Term<'_>, comparing: Comparing, forbidden: &[&str]) -> Result<Self> {
        let direct = Direct::of(&body);
        if let Err(TooDeep) = instrument(&mut body, Author::User) {
            let message = format!("it is nested more than {MAX_DEPTH} deep");
            return Err(Error::usage(message));
        }
        let mut definitions: Vec<Def<&str>> = builtins::definitions();
        definitions.push(Def {
            name: MAIN,
            args: Vec::new(),
            body,
        });
        let arena = Arena::default();
        let modules = Loader::new(definitions)
            .load(
                &arena,
                File {
                    code: MAIN,
                    path: (),
                },
            )
            .expect("a lone name is a valid program");
        let mut natives = builtins::natives();
        natives.retain(|(name, ..)| !forbidden.contains(name));
        let compiler = Compiler::default().with_funs(natives);
        let filter = compiler.compile(modules).map_err(|errors| {
            match errors.iter().flat_map(|(_, undefined)| undefined).next() {
                Some((name, _)) if forbidden.contains(name) => refuse(name),
                Some((name, kind)) => invalid(&format!("there is no {} {name}", kind.as_str())),
                None => invalid("it cannot be compiled"),
            }
        })?;
        Ok(Self {
            filter,
            direct,
            comparing,
        })
    }

    pub fn find_output(&self, json: &[u8], wanted: Wanted) -> Result<Option<Val>, Failure> {
        self.run(json, |outputs, _| {
            let found = match wanted {
                Wanted::FirstTrue => {
                    let is_wanted = |output: &Output| output.as_ref().map_or(true, Value::as_bool);
                    Iterator::find(&mut &mut *outputs, is_wanted).transpose()?
                }
                Wanted::Only => {
                    let first = outputs.next().transpose()?;
                    if first.is_some() && outputs.next().transpose()?.is_some() {
                        return Err(Failure::Error(SEVERAL_OUTPUTS.to_owned()));
                    }
                    first
                }
            };
            Ok(found.map(|value| value.0))
        })
    }

    /// Every output, as compact JSON. Together they may be as large as one value.
    pub fn all_outputs(&self, json: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
        self.run(json, |outputs, guard| {
            let mut all = Vec::new();
            let mut bytes = 0;
            for output in outputs {
                let mut text = Vec::new();
                write_value(&output?.0, &mut text)?;
                bytes += text.len() + BYTES_PER_OUTPUT;
                guard.check_size(bytes).map_err(Failure::Exceeded)?;
                all.push(text);
            }
            Ok(all)
        })
    }

    /// `gather` makes the result from the outputs.
    fn run<T>(
        &self,
        json: &[u8],
        gather: impl Fn(&mut dyn Iterator<Item = Output>, &Guard) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        limits::check_record_text(json).map_err(Failure::Error)?;
        let run_once = || {
            let input = jaq_json::read::parse_single(json).map_err(|why| why.to_string())?;
            let run = Evaluation {
                lut: &self.filter.lut,
                guard: Guard::new(json.len()),
                comparing: self.comparing,
            };
            let input = Value(input);
            if let Some(output) = self.direct.as_ref().and_then(|it| it.output(&input)) {
                run.guard.check(&output.0).map_err(Failure::Exceeded)?;
                return gather(&mut std::iter::once(Ok(output)), &run.guard);
            }
            let context = Ctx::<Types>::new(&run, Vars::new([]));
            let outputs = self.filter.id.run((context, input));
            let mut outputs = outputs.map(|output| output.map_err(describe));
            let result = gather(&mut outputs, &run.guard);
            match run.guard.exceeded() {
                Some(exceeded) => Err(Failure::Exceeded(exceeded)),
                None => result,
            }
        };
        match run_once() {
            // Memory is measured for the whole process, so another thread may have taken it.
            Err(Failure::Exceeded(Exceeded::Memory(_))) => run_once(),
            outcome => outcome,
        }
    }
}

/// jaq's own `unwrap_valr` would end the process on `halt`.
fn describe(exception: Exception<'_>) -> String {
    match exception.get_err().map_err(Exception::get_halt) {
        Ok(error) => {
            let error = error.into_val();
            functions::text_in(&error.0).map_or_else(|_| error.to_string(), str::to_owned)
        }
        Err(Ok(NOT_A_PATH)) => {
            "invalid path expression: only a part of the input, such as .a[0], can be assigned or deleted".to_owned()
        }
        Err(_) => "it halted".to_owned(),
    }
}

pub fn parse(code: &str) -> Result<Term<'_>> {
    syntax::parse(code).map_err(|problem| invalid(&problem))
}

fn invalid(problem: &str) -> Error {
    Error::usage(problem).hint("write jq over the event's record, like '.payload.order'")
}

fn refuse(filter: &str) -> Error {
    match filter {
        "now" => Error::usage("it may not use now, since a resend must be the same request")
            .hint("use the time that the event was stored, which is .enqueued_at"),
        _ => Error::usage("an expression may not read the environment"),
    }
}
