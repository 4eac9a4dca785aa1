//! Compiling an expression, and running it on one input.

use std::thread;

use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, DataT, Filter, Lut, ValT, Vars};
use jaq_json::Val;

use super::builtins;
use super::instrument::{Author, MAX_DEPTH, Term, TooDeep, instrument};
use super::limits::{self, Exceeded, Guard};
use super::projection::Projection;
use super::regex::RegexCache;
use crate::error::{Error, Result};
use crate::event::clip;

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

/// Tells jaq the types that filters work on.
pub struct Types;

impl DataT for Types {
    type V<'a> = Val;
    type Data<'a> = &'a Run<'a>;
}

/// What native filters can reach while an expression runs on one input.
pub struct Run<'a> {
    lut: &'a Lut<Types>,
    pub guard: Guard,
    pub regexes: &'a RegexCache,
}

impl<'a> HasLut<'a, Types> for &'a Run<'a> {
    fn lut(&self) -> &'a Lut<Types> {
        self.lut
    }
}

/// Why an expression gave no answer for an input.
pub enum Failure {
    /// An error, as jq would give.
    Error(String),
    Exceeded(Exceeded),
}

pub struct Program {
    filter: Filter<Types>,
    regexes: RegexCache,
    stack_bytes: usize,
}

impl Program {
    /// The program, and the parts of a record that it can see.
    pub fn compile(code: &str) -> Result<(Self, Projection)> {
        if code.len() <= SHORT_EXPRESSION_BYTES {
            return Self::compile_on_this_thread(code);
        }
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(code.len() * STACK_PER_EXPRESSION_BYTE);
            match builder.spawn_scoped(scope, || Self::compile_on_this_thread(code)) {
                Ok(thread) => thread.join().expect("compiling does not panic"),
                Err(cause) => {
                    let message = format!("--where: cannot start a thread to compile it: {cause}");
                    Err(Error::failed(message).caused_by(cause))
                }
            }
        })
    }

    fn compile_on_this_thread(code: &str) -> Result<(Self, Projection)> {
        let mut body = parse(code)?;
        let projection = Projection::of(&body);
        if let Err(TooDeep) = instrument(&mut body, Author::User) {
            let message = format!("--where: it is nested more than {MAX_DEPTH} deep");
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
        let compiler = Compiler::default().with_funs(builtins::natives());
        let filter = compiler.compile(modules).map_err(|errors| {
            match errors.iter().flat_map(|(_, undefined)| undefined).next() {
                Some((name, kind)) => invalid(&format!("there is no {} {name}", kind.as_str())),
                None => invalid("it cannot be compiled"),
            }
        })?;
        let program = Self {
            filter,
            regexes: RegexCache::default(),
            stack_bytes: limits::usable_stack_bytes(),
        };
        Ok((program, projection))
    }

    /// As jq's `select` would: whether any output is neither false nor null.
    pub fn is_true_for(&self, json: &[u8]) -> std::result::Result<bool, Failure> {
        limits::check_record_text(json).map_err(Failure::Error)?;
        let input =
            jaq_json::read::parse_single(json).map_err(|why| Failure::Error(why.to_string()))?;
        let run = Run {
            lut: &self.filter.lut,
            guard: Guard::new(json.len(), self.stack_bytes),
            regexes: &self.regexes,
        };
        let mut outputs = self
            .filter
            .id
            .run((Ctx::<Types>::new(&run, Vars::new([])), input));
        let deciding = outputs.find(|output| !matches!(output, Ok(value) if !value.as_bool()));
        if let Some(exceeded) = run.guard.exceeded() {
            return Err(Failure::Exceeded(exceeded));
        }
        match deciding {
            None => Ok(false),
            Some(Ok(_)) => Ok(true),
            // jaq's own `unwrap_valr` would end the process on `halt`.
            Some(Err(exception)) => Err(Failure::Error(match exception.get_err() {
                Ok(error) => error.to_string(),
                Err(_) => "it halted".to_owned(),
            })),
        }
    }
}

fn parse(code: &str) -> Result<Term<'_>> {
    if let Some(term) = load::parse(code, |parser| parser.term()) {
        return Ok(term);
    }
    // Only the loader says what is wrong.
    let arena = Arena::default();
    let loaded = Loader::new([]).load(&arena, File { code, path: () });
    let errors = loaded.err().unwrap_or_default();
    let problem = errors.first().and_then(|(_, error)| describe(error));
    Err(invalid(
        problem.as_deref().unwrap_or("modules are not supported"),
    ))
}

fn describe(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return None,
        load::Error::Lex(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
        load::Error::Parse(errors) => errors.first().map(|(what, at)| (what.as_str(), *at))?,
    };
    Some(match found {
        "" => format!("expected {expected} at the end"),
        _ => format!("expected {expected} at `{}`", clip(found, 20)),
    })
}

fn invalid(problem: &str) -> Error {
    Error::usage(format!("--where: {problem}"))
        .hint("write a jq condition, like '.payload.total > 100'")
}
