//! Compiling the expressions and templates of settings, with errors that name the setting and its line.

use super::declaration::{Content, Key, Setting};
use super::order::order_key;
use super::resolved::Order;
use super::secrets::Secrets;
use super::setting::COLUMNS;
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

    /// The key by which the queue keeps order, if it does so by key.
    pub fn order_expression(&self) -> Result<Option<Expression>> {
        let key = order_key(self).filter(|_| self.policy.order == Order::Keyed);
        let compile = |(key, code): (Key, String)| self.compile(key, &code, Purpose::Request);
        key.map(compile).transpose()
    }

    /// Whether an expression or a template may decide what is sent for an event.
    pub fn has_expressions(&self) -> bool {
        let has_template = |key: Key| {
            let value = self.given(key).map(|given| &given.value);
            let text = value.and_then(|value| value.downcast_ref::<String>());
            let list = value.and_then(|value| value.downcast_ref::<Vec<String>>());
            let mut texts = text.into_iter().chain(list.into_iter().flatten());
            texts.any(|text| text.contains("{{"))
        };
        let mut keys = self.keys().filter(|key| key.group.needs_output());
        self.has(&COLUMNS)
            || keys.any(|key| matches!(key.content, Content::Expression(_)) || has_template(key))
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
