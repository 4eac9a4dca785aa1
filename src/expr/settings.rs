//! Compiling the expressions and templates of settings, with errors that name the setting and its line.

use super::{Expression, Template};
use crate::config::{Secrets, Settings};
use crate::error::{Error, Result};

impl Settings {
    pub fn expression(&self, key: &str, code: &str) -> Result<Expression> {
        let compiled = Expression::compile(code).and_then(Expression::over_records);
        compiled.map_err(|error| self.locate(key, error))
    }

    pub fn order_expression(&self) -> Result<Option<Expression>> {
        let compile = |code: &str| self.repeatable_expression("order_key", code);
        self.order_key.as_deref().map(compile).transpose()
    }

    /// An expression that shapes a request. See [`Expression::compile_repeatable`].
    pub fn repeatable_expression(&self, key: &str, code: &str) -> Result<Expression> {
        let compiled = Expression::compile_repeatable(code).and_then(Expression::over_records);
        compiled.map_err(|error| self.locate(key, error))
    }

    /// The one expression whose input is not a record, but an array of payloads.
    pub fn wrap_expression(&self) -> Result<Option<Expression>> {
        let compiled = self.wrap.as_deref().map(Expression::compile_repeatable);
        compiled
            .transpose()
            .map_err(|error| self.locate("wrap", error))
    }

    /// `text` is as it was written. Each `${VAR}` outside the expressions is filled in here, after
    /// parsing, so that a variable's value is never taken for an expression.
    pub fn template(&self, key: &str, text: &str, secrets: &mut Secrets) -> Result<Template> {
        let mut template = Template::parse(text).map_err(|error| self.locate(key, error))?;
        for literal in template.literals_mut() {
            *literal = self.expand(key, literal, secrets)?;
        }
        Ok(template)
    }

    /// Makes an error of compiling say which setting it is about.
    pub fn locate(&self, key: &str, error: Error) -> Error {
        Error {
            hint: error.hint,
            ..self.bad(key, error.message)
        }
    }
}
