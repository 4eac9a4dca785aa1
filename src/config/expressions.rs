//! Compiling the expressions and templates of settings, with errors that name the setting and its line.

use super::declaration::{Content, Key, Setting};
use super::secrets::Secrets;
use super::settings::Settings;
use crate::error::Result;
use crate::expr::{Expression, Purpose, Template};

impl Settings {
    /// A setting that is declared as an expression, compiled.
    pub fn expression(&self, key: &'static Setting<String>) -> Result<Option<Expression>> {
        let Content::Expression(purpose) = key.content else {
            panic!("{} is not declared as an expression", key.name);
        };
        let compile = |code| self.compile(key, code, purpose);
        self.text(key).map(compile).transpose()
    }

    /// Compiles an expression that is one part of a setting.
    pub fn compile(&self, key: Key, code: &str, purpose: Purpose) -> Result<Expression> {
        Expression::compile(code, purpose).map_err(|error| self.locate(key, error))
    }

    /// `text` is as it was written. Each `${VAR}` outside the expressions is filled in here, after
    /// parsing, so that a variable's value is never taken for an expression.
    pub fn template(&self, key: Key, text: &str, secrets: &mut Secrets) -> Result<Template> {
        let mut template = Template::parse(text).map_err(|error| self.locate(key, error))?;
        for literal in template.literals_mut() {
            *literal = self.expand(key, literal, secrets)?;
        }
        Ok(template)
    }
}
