//! `--where`: a jq filter on the record.

use jaq_core::data::JustLut;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, ValT, Vars};
use jaq_json::Val;

use crate::error::{Error, Result};
use crate::event::{Id, Record};

pub struct Jq {
    filter: Filter<JustLut<Val>>,
    buffer: Vec<u8>,
    /// How many records the filter failed on, and the first of them with its error. None of them is selected.
    pub failures: Option<(u64, Id, String)>,
}

impl Jq {
    pub fn compile(code: &str) -> Result<Self> {
        let refuse = |why: String| {
            Error::usage(format!("--where: {why}")).hint("write a jq condition, like '.payload.total > 100'")
        };
        let arena: Arena = Arena::default();
        let modules = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()))
            .load(&arena, File { code, path: () })
            .map_err(|errors| refuse(errors.first().map(|(_, error)| describe(error)).unwrap_or_default()))?;
        let filter: Filter<JustLut<Val>> = Compiler::default()
            .with_funs(jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs()))
            .compile(modules)
            .map_err(|errors| {
                let first = errors.iter().flat_map(|(_, undefined)| undefined).next();
                refuse(first.map(|(name, kind)| format!("there is no {} {name}", kind.as_str())).unwrap_or_default())
            })?;
        Ok(Self { filter, buffer: Vec::new(), failures: None })
    }

    /// As jq's `select` would: whether any output is neither false nor null.
    pub fn accepts(&mut self, record: Record<'_>) -> bool {
        self.run(record).unwrap_or_else(|why| {
            self.failures.get_or_insert((0, record.meta.id, why)).0 += 1;
            false
        })
    }

    fn run(&mut self, record: Record<'_>) -> std::result::Result<bool, String> {
        self.buffer.clear();
        record.write_json(&mut self.buffer);
        let input: Val = jaq_json::read::parse_single(&self.buffer).map_err(|why| why.to_string())?;
        for output in self.filter.id.run((Ctx::<JustLut<Val>>::new(&self.filter.lut, Vars::new([])), input)) {
            // Not jaq's `unwrap_valr`, which ends the process on `halt`.
            let value: Val =
                output.map_err(|stop| stop.get_err().map_or_else(|_| "it halted".to_owned(), |why| why.to_string()))?;
            if value.as_bool() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn describe(error: &jaq_core::load::Error<&str>) -> String {
    let expected = |what: &str, found: &str| match found {
        "" => format!("expected {what} at the end"),
        _ => format!("expected {what} at `{}`", crate::event::clip(found, 20)),
    };
    match error {
        jaq_core::load::Error::Io(errors) => errors.first().map(|(_, why)| why.clone()),
        jaq_core::load::Error::Lex(errors) => errors.first().map(|(what, found)| expected(what.as_str(), found)),
        jaq_core::load::Error::Parse(errors) => errors.first().map(|(what, found)| expected(what.as_str(), found)),
    }
    .unwrap_or_default()
}
