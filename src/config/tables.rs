//! The settings of a whole spool, from which each queue's are made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::file::{self, Origin};
use super::parse::{Sections, parse};
use super::setting::{DEDUP_KEY, FAILOVER, TO, TRANSACTION_LOG};
use super::settings::Settings;
use super::values::QueueName;
use crate::error::{Error, Result};

pub const FILE_NAME: &str = "spool.toml";

/// Loading it fails only if the file cannot be read. A fault in the text is kept with the queues that it affects, so that
/// the others go on and all can be looked at.
#[derive(Clone, Default)]
pub struct Config {
    pub(super) origin: Arc<Origin>,
    pub(super) sections: Sections,
    /// The same, before the links that cannot be followed were taken away.
    written: Sections,
    /// The queues that some table names as its `transaction_log`.
    log_queues: BTreeSet<QueueName>,
}

impl Config {
    /// Reads `named`, or else the spool's own file if it has one.
    pub fn load(spool_dir: &Path, named: Option<&Path>) -> Result<Self> {
        let (text, origin) = match named {
            Some(path) => file::read_named(path)?,
            None => file::read_own(&spool_dir.join(FILE_NAME))?,
        };
        Ok(Self::of(&text, origin))
    }

    /// The settings of a trusted file with this text, which must have no fault.
    #[cfg(test)]
    pub fn parse(text: &str) -> Result<Self> {
        let config = Self::of(text, Origin::trusted("/etc/spool/spool.toml".as_ref()));
        for name in config.queues_to_check() {
            config.settings(&name).check()?;
        }
        Ok(config)
    }

    fn of(text: &str, origin: Origin) -> Self {
        Self::linked(parse(text, &origin), Arc::new(origin))
    }

    fn linked(sections: Sections, origin: Arc<Origin>) -> Self {
        let all = sections.queues.values().chain([&sections.defaults]);
        let log_queues = all.filter_map(|it| it.layer.get(&TRANSACTION_LOG).cloned());
        let mut config = Self {
            origin,
            log_queues: log_queues.collect(),
            written: sections.clone(),
            sections,
        };
        config.check_links();
        config
    }

    /// The file that was read, or that would have been if it existed.
    pub fn path(&self) -> &Path {
        &self.origin.path
    }

    /// The faults that are no one queue's, and so stop them all.
    pub fn shared_faults(&self) -> &[Error] {
        &self.sections.defaults.faults
    }

    /// What a running process goes on with: these settings, but with the table from `old` for each queue that they
    /// would stop. The faults of those queues are returned too. It fails if their old tables do not mend them.
    pub fn replacing(
        mut self,
        old: &Self,
        fault_of: impl Fn(&Self, &QueueName) -> Option<Error>,
    ) -> Result<(Self, BTreeMap<QueueName, Error>)> {
        // A file that is being written afresh is missing or empty for a moment. No login or mask may lapse meanwhile.
        if self.is_empty() && !old.is_empty() {
            return Err(Error::usage(format!(
                "{} is missing or empty",
                self.path().display()
            )));
        }
        let mut broken = BTreeMap::new();
        loop {
            let mut sections = self.written.clone();
            let broken_before = broken.len();
            for name in BTreeSet::from_iter(self.queues_to_check()) {
                let fault = fault_of(&self, &name).filter(|_| fault_of(old, &name).is_none());
                let Some(fault) = fault else {
                    continue;
                };
                if old.allows(&name) {
                    let table = old.written.queues.get(&name).cloned();
                    sections
                        .queues
                        .insert(name.clone(), table.unwrap_or_default());
                } else {
                    sections.queues.remove(&name);
                }
                // With no table left, a queue of any name would be allowed.
                if broken.contains_key(&name) || sections.queues.is_empty() {
                    return Err(broken.remove(&name).unwrap_or(fault));
                }
                broken.insert(name, fault);
            }
            if broken.len() == broken_before {
                return Ok((self, broken));
            }
            self = Self::linked(sections, self.origin);
        }
    }

    fn is_empty(&self) -> bool {
        let Sections { defaults, queues } = &self.written;
        queues.is_empty() && defaults.faults.is_empty() && defaults.layer.keys().next().is_none()
    }

    /// The queues that the file names, and the default one if it has no tables.
    pub fn queues_to_check(&self) -> Vec<QueueName> {
        let mut names: Vec<QueueName> = self.named_queues().cloned().collect();
        if self.sections.queues.is_empty() {
            names.push(QueueName::default());
        }
        names
    }

    /// The queues that the file names. One may come twice.
    pub fn named_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.sections.queues.keys().chain(&self.log_queues)
    }

    pub(super) fn is_log(&self, name: &QueueName) -> bool {
        self.log_queues.contains(name)
    }

    /// Whether a queue of this name may be created. Once the file has tables for queues no other
    /// may be, so that a mistyped name does not collect events that are never sent.
    pub fn allows(&self, name: &QueueName) -> bool {
        self.sections.queues.is_empty()
            || self.sections.queues.contains_key(name)
            || self.log_queues.contains(name)
    }

    pub fn settings(&self, name: &QueueName) -> Settings {
        let defaults = &self.sections.defaults;
        let own = self.sections.queues.get(name);
        let mut layers = vec![defaults.layer.clone()];
        if self.log_queues.contains(name) {
            let layer = Arc::make_mut(&mut layers[0]);
            layer.remove(&TRANSACTION_LOG);
            layer.remove(&DEDUP_KEY);
            // A `to` of its own replaces that of the defaults in the usual way.
            if !own.is_some_and(|own| own.layer.has(&TO)) && layer.remove(&TO).is_some() {
                let keys = defaults.layer.keys();
                for key in keys.filter(|key| key.is_login || **key == *FAILOVER) {
                    layer.remove(key);
                }
            }
        }
        layers.extend(own.map(|own| own.layer.clone()));
        let mut settings = Settings::new(name.clone(), layers, self.origin.clone());
        let faults = [defaults].into_iter().chain(own).flat_map(|it| &it.faults);
        settings.unread = faults.cloned().collect();
        settings.input_tables = own.iter().flat_map(|own| own.inputs.clone()).collect();
        settings
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::config::Layer;
    use crate::config::setting::{CA_FILE, HEADER, TOKEN_ENV, TOKEN_FILE};

    fn refusal(text: &str) -> String {
        Config::parse(text).err().expect("it is refused").message
    }

    fn settings_of(text: &str, queue: &str) -> Settings {
        Config::of(text, Origin::default()).settings(&queue.parse().unwrap())
    }

    #[test]
    fn a_file_that_does_not_exist_still_has_its_path() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::load(folder.path(), None).unwrap();
        assert_eq!(config.path(), folder.path().join(FILE_NAME));
    }

    #[test]
    fn the_files_to_watch_are_where_they_are_read_from() {
        let text = "[defaults]\ntoken_file = 'token'\nca_file = 'ca'\nsmtp_ca_file = '/mail'\n\
                    kafka_properties = { 'ssl.key.location' = '/key', 'linger.ms' = 2 }";
        let flags = Layer::default().with_flag(&CA_FILE, Some("mine".into()));
        let settings = Config::parse(text).unwrap().settings(&QueueName::default());
        assert_eq!(
            settings.with_flags(&flags).files_read(),
            ["mine", "/mail", "/etc/spool/token", "/key"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_long_chain_of_transaction_logs_is_refused_only_if_it_loops() {
        let chain: String = (0..10_000)
            .map(|n| format!("[queues.q{n}]\ntransaction_log = 'q{}'\n", n + 1))
            .collect();
        let last = "q10000".parse().unwrap();
        assert!(Config::parse(&chain).unwrap().allows(&last));
        let looped = chain + "[queues.q10000]\ntransaction_log = 'q5000'";
        assert!(refusal(&looped).contains("transaction_log: a queue may not log"));
        assert!(settings_of(&looped, "q4999").check().is_ok());
        assert!(refusal("[queues.a]\ntransaction_log = 'a'").contains("may not log to itself"));
    }

    #[test]
    fn a_rule_that_delivers_must_name_the_answer() {
        let rule = "[[defaults.rules]]\nthen = 'delivered'\n";
        for rest in ["", "codes = []", "labels = { a = 'b' }"] {
            assert!(refusal(&format!("{rule}{rest}")).contains("line 1: rules: "));
        }
        for rest in ["codes = ['http:409']", "message = 'exists'"] {
            assert!(Config::parse(&format!("{rule}{rest}")).is_ok());
        }
    }

    #[test]
    fn a_slip_in_one_table_is_a_fault_of_that_queue_alone() {
        for slip in [
            "max_trys = 3",
            "batch = '100'",
            "to = https://example.com/",
            "to = 'unclosed",
            "to = '''unclosed",
            "copy_to=[\"a\"",
            "header = [",
            "header = [\n'A: b',",
            "columns = {",
            "batch = 1\nbatch = 2",
            "concurrency = 999",
            "copy_to = ['nowhere']",
            "copy_to = ['bad']",
            "transaction_log = 'bad'",
            "[[queues.bad.rules]]\nthen = 'rety'",
            "[queues.bad]",
        ] {
            let text = format!("[queues.a]\nto = '-'\n[queues.bad]\n{slip}\n[queues.z]\nto = '-'");
            assert!(settings_of(&text, "bad").check().is_err(), "{slip}");
            for good in ["a", "z"].map(|name| settings_of(&text, name)) {
                assert!(good.check().is_ok() && good.has(&TO), "{slip}");
            }
        }
    }

    #[test]
    fn a_table_that_a_slip_may_have_swallowed_is_never_taken_for_empty() {
        for slip in [
            "to = '''open",
            "header = [",
            "[queues.z",
            "[queue.z]",
            "a = {",
        ] {
            let text = format!("[queues.bad]\n{slip}\n[queues.z]\ndedup_key = '.payload'\n");
            let after = settings_of(&text, "z");
            assert!(after.check().is_err() || after.has(&DEDUP_KEY), "{slip}");
        }
    }

    #[test]
    fn a_reload_keeps_the_old_table_only_for_a_queue_that_the_edit_broke() {
        let old = "[queues.a]\nto = 'file:old'\n[queues.b]\nto = 'file:old'\n";
        let old = Config::parse(old).unwrap();
        let reload = |text: &str| {
            let new = Config::of(text, Origin::default());
            new.replacing(&old, |config, name| config.settings(name).check().err())
        };
        for slip in [
            "batch = 0",
            "header = [",
            "copy_to = ['c']\n[queues.c]\nbatch = 0",
        ] {
            let text = format!("[queues.a]\n{slip}\n[queues.b]\nto = 'file:new'");
            let (config, broken) = reload(&text).unwrap();
            let to = |name: &str| config.settings(&name.parse().unwrap()).get(&TO).cloned();
            assert_eq!(
                [to("a").unwrap(), to("b").unwrap()],
                ["file:old", "file:new"]
            );
            assert!(
                broken.contains_key(&"a".parse::<QueueName>().unwrap()),
                "{slip}"
            );
        }
        assert!(reload("[defaults]\nbatch = 0\n[queues.a]\n[queues.b]").is_err());
        assert!(reload("[queues.c]\nbatch = 0").is_err());
    }

    #[test]
    fn a_wrong_type_is_told_with_its_key_in_plain_words() {
        for (line, words) in [
            ("batch = '100'", "batch: write a whole number from 1"),
            ("rate = '2.5'", "rate: write a number, with no quotes"),
            ("gzip = 'yes'", "gzip: write true or false"),
            ("to=file:b.jsonl", "text needs quotes"),
            ("token_file = token", "text needs quotes"),
            ("ca_file = name", "text needs quotes"),
            ("to = 5", "to: write text in quotes"),
            ("body = 'aray'", "body: write one of single, ndjson"),
            ("timeout = 1.5", "write a duration like 90s"),
            (
                "rules = [{ then = 'retry', max_tries = -1 }]",
                "rules: max_tries: write a whole",
            ),
        ] {
            let said = refusal(&format!("[defaults]\n{line}"));
            assert!(said.contains(words), "{said}");
        }
    }

    #[test]
    fn a_login_goes_only_to_the_hosts_that_it_was_given_for() {
        let text = "[defaults]\nto = 'https://a.test/in'\nfailover = 'https://b.test/'\n\
                    token_env = 'T'\nheader = ['X-Key: k', 'Content-Type: text/csv']\n\
                    [queues.same]\nto = 'https://A.test:8443/other'\n\
                    [queues.other]\nto = 'https://c.test/'\n\
                    [queues.own]\nto = 'https://c.test/'\ntoken_file = 'c'\n\
                    [queues.source]\ncopy_to = ['same']\n\
                    [queues.logged]\ntransaction_log = 'log'\n[queues.log]\nto = 'https://c.test/'";
        let logins = |settings: Settings| {
            let has_token = settings.has(&TOKEN_ENV);
            assert_eq!(settings.list(&HEADER).len(), 1 + usize::from(has_token));
            assert_eq!(settings.withheld.is_empty(), has_token);
            has_token
        };
        let to = |queue, to: &str| {
            let flags = Layer::default().with_flag(&TO, Some(to.to_owned()));
            settings_of(text, queue).with_flags(&flags)
        };
        assert!(logins(settings_of(text, "same")));
        assert!(logins(to("logged", "https://b.test/x")));
        assert!(logins(
            settings_of(text, "logged").for_failover("https://b.test/")
        ));
        assert!(!logins(settings_of(text, "other")));
        assert!(!logins(settings_of(text, "log")));
        assert!(!logins(to("same", "http://a.test/in")));
        assert!(!logins(to("source", "https://c.test/")));
        assert!(!logins(to("logged", "https://a.test@c.test/")));
        let elsewhere = vec!["https://c.test/".to_owned()];
        let flags = Layer::default().with_flag(&FAILOVER, Some(elsewhere));
        let flagged = settings_of(text, "same").with_flags(&flags);
        assert!(!logins(flagged.for_failover("https://c.test/")));
        assert!(logins(flagged));
        assert!(settings_of(text, "own").has(&TOKEN_FILE));
        assert!(!to("own", "https://a.test/").has(&TOKEN_FILE));
    }
}
