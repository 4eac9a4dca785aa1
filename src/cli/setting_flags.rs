//! The options of `forward` that stand for settings, made from their declarations.

use std::ffi::{OsStr, OsString};

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::config::{FlagForm, Key, Layer, setting};
use crate::output::forms_of_to;

pub struct SettingFlags(pub Layer);

fn flags() -> impl Iterator<Item = Key> {
    setting::ALL
        .iter()
        .copied()
        .filter(|key| key.flag.is_some())
}

fn argument(key: Key) -> Arg {
    let mut help = key.help().to_owned();
    if *key == *setting::TO {
        help += &format!(": {}", forms_of_to());
    }
    if matches!(key.form, FlagForm::Repeated) {
        help += "; may be repeated";
    }
    if let Some(default) = key.default_text() {
        help += &format!(" [default: {default}]");
    }
    let check = move |text: OsString| (key.from_flag)(&[&text]).map(|_| text);
    let argument = Arg::new(key.name)
        .long(&*key.flag_name().leak())
        .short(key.flag.and_then(|flag| flag.short))
        .value_name(key.flag.map(|flag| flag.value_name).unwrap_or_default())
        .value_parser(OsStringValueParser::new().try_map(check))
        .help(help)
        .help_heading(key.group.heading());
    match key.form {
        FlagForm::Once => argument,
        FlagForm::Repeated => argument.action(ArgAction::Append),
        FlagForm::Switch => argument.num_args(0..=1).default_missing_value("true"),
        FlagForm::Choice(words) => argument
            .value_parser(PossibleValuesParser::new(words))
            .ignore_case(true),
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Layer::default();
        for key in flags() {
            if let Some(texts) = matches.get_raw(key.name) {
                let texts: Vec<&OsStr> = texts.collect();
                let value = (key.from_flag)(&texts).expect("the parser has read each of them");
                layer.set_flag(key, value);
            }
        }
        Ok(Self(layer))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
