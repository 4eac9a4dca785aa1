//! The fields of the payload and the labels that a condition takes to be there.

use std::fmt;

use jaq_core::load::parse::BinaryOp;

use super::fields::constant_text;
use super::program;
use super::projection::constant_key;
use super::syntax::Term;
use crate::error::Result;

/// Such as `.payload.order.id`.
#[derive(Clone, PartialEq, Eq)]
pub struct FieldPath {
    parents: Vec<String>,
    name: String,
}

impl FieldPath {
    /// Those that `condition` reads by name, less those that it asks about with `has`.
    pub fn assumed_by(condition: &str) -> Result<Vec<Self>> {
        program::with_stack_for(condition, || {
            let mut reads = Reads::default();
            reads.follow(&program::parse(condition)?, &[]);
            Ok(reads.assumed())
        })
    }

    /// The condition that a record has it.
    pub fn presence(&self) -> String {
        let parents: String = self.parents.iter().map(|key| step(key)).collect();
        format!("{parents} | has(\"{}\")", self.name)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut keys = self.parents.iter().chain([&self.name]);
        keys.try_for_each(|key| out.write_str(&step(key)))
    }
}

/// A constant key has no escapes, so it needs none here.
fn step(key: &str) -> String {
    let is_word = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && key.starts_with(char::is_alphabetic) {
        format!(".{key}")
    } else {
        format!(".\"{key}\"")
    }
}

/// The keys that lead from the record to a value.
type Keys = Vec<String>;

#[derive(Default)]
struct Reads {
    read: Vec<Keys>,
    asked_about: Vec<Keys>,
}

impl Reads {
    fn assumed(mut self) -> Vec<FieldPath> {
        self.read.sort();
        self.read.dedup();
        let mut paths = Vec::new();
        for keys in &self.read {
            if let Some((name, parents)) = keys.split_last()
                && let Some("payload" | "labels") = parents.first().map(String::as_str)
                && !self.asked_about.iter().any(|it| keys.starts_with(it))
            {
                let (parents, name) = (parents.to_vec(), name.clone());
                paths.push(FieldPath { parents, name });
            }
        }
        paths
    }

    /// Notes what `term` reads of the value at `input`. Returns where its output is, if that is in the record.
    fn follow(&mut self, term: &Term<'_>, input: &[String]) -> Option<Keys> {
        match term {
            Term::Id => return Some(input.to_vec()),
            Term::Path(base, path) => {
                let mut keys = self.follow(base, input)?;
                for (part, _) in &path.0 {
                    keys.push(constant_key(part)?.to_owned());
                    self.read.push(keys.clone());
                }
                return Some(keys);
            }
            Term::BinOp(left, BinaryOp::Pipe(None), right) => {
                let middle = self.follow(left, input)?;
                return self.follow(right, &middle);
            }
            Term::Call("select", arguments) => {
                self.follow(arguments.first()?, input);
                return Some(input.to_vec());
            }
            Term::Call("has", arguments) => {
                let key = constant_text(arguments.first()?)?;
                self.asked_about.push([input, &[key.to_owned()]].concat());
            }
            Term::Call("any" | "all", arguments) if arguments.len() == 2 => {
                self.follow(&arguments[0], input);
            }
            Term::Call("IN" | "isempty" | "first", arguments) => {
                self.follow(arguments.first()?, input);
            }
            Term::BinOp(left, BinaryOp::Update, _) => drop(self.follow(left, input)),
            Term::BinOp(left, _, right) => {
                self.follow(left, input);
                self.follow(right, input);
            }
            Term::IfThenElse(branches, otherwise) => {
                let terms = branches.iter().flat_map(|(test, then)| [test, then]);
                for inner in terms.chain(otherwise.as_deref()) {
                    self.follow(inner, input);
                }
            }
            Term::TryCatch(inner, _) | Term::Def(_, inner) => return self.follow(inner, input),
            Term::Arr(Some(inner)) | Term::Neg(inner) => drop(self.follow(inner, input)),
            _ => {}
        }
        None
    }
}
