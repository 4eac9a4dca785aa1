//! Taking up a changed `spool.toml`, token, signing key or certificate while the server runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustls::ServerConfig;

use super::options::Options;
use super::verify::Verifier;
use crate::config::{Config, Group, QueueName, Secrets, Settings, setting};
use crate::error::Error;
use crate::net::tls::ServerFiles;
use crate::queue::Opener;
use crate::source::prepare::Preparer;
use crate::sys::stamp::{Trigger, WatchedFiles};

/// A change is taken up at the second look that sees it, so within twice this time.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// The settings that are in force.
pub struct LiveSettings {
    pub spool_dir: PathBuf,
    current: Mutex<Current>,
}

struct Current {
    opener: Opener,
    token: Option<Arc<str>>,
    tls: Option<Arc<ServerConfig>>,
    /// By `verify` and the path of `verify_key_file`.
    keys: BTreeMap<(u8, PathBuf), SigningKeys>,
}

/// A key file that has been read.
struct SigningKeys {
    verifier: Arc<Verifier>,
    file: WatchedFiles,
    /// Those of a queue that names the file.
    settings: Settings,
}

impl LiveSettings {
    /// Starts the thread that keeps them up to date. It ends when they are dropped.
    pub fn start(
        opener: Opener,
        options: &Options,
        reload: Arc<AtomicBool>,
    ) -> Result<Arc<Self>, Error> {
        let config = WatchedFiles::already_read(opener.config.path());
        let settings = Arc::new(Self {
            spool_dir: opener.dir.clone(),
            current: Mutex::new(Current {
                opener,
                token: options.token.as_deref().map(Arc::from),
                tls: options.tls.as_ref().map(ServerFiles::read).transpose()?,
                keys: BTreeMap::new(),
            }),
        });
        settings.read_keys(options.only_queue.as_ref());
        let tls = options.tls.clone().map(|files| {
            let mut watched = WatchedFiles::already_read(&files.certificate);
            watched.add(files.key.clone());
            (files, watched)
        });
        let token_file = options.token_settings.path(&setting::TOKEN_FILE);
        let reloader = Reloader {
            config,
            named_config: options.config_file.clone(),
            token: token_file.as_deref().map(WatchedFiles::already_read),
            token_settings: options.token_settings.clone(),
            tls,
        };
        let weak = Arc::downgrade(&settings);
        let spawned = thread::Builder::new().spawn(move || reloader.run(&weak, &reload));
        spawned.map_err(cannot_serve)?;
        Ok(settings)
    }

    pub fn opener(&self) -> Opener {
        self.lock().opener.clone()
    }

    pub fn config(&self) -> Arc<Config> {
        self.lock().opener.config.clone()
    }

    pub fn token(&self) -> Option<Arc<str>> {
        self.lock().token.clone()
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.lock().tls.clone()
    }

    /// `None` if the queue has no `verify`. A key file is read when it is first needed, and watched from then on.
    pub fn verifier(&self, settings: &Settings) -> Result<Option<Arc<Verifier>>, Error> {
        let Some(sender) = settings.get(&setting::VERIFY) else {
            return Ok(None);
        };
        check_verify(settings)?;
        let path = settings.path(&setting::VERIFY_KEY_FILE);
        let name = (*sender as u8, path.expect("the settings are checked"));
        if let Some(keys) = self.lock().keys.get(&name) {
            return Ok(Some(keys.verifier.clone()));
        }
        let verifier = Arc::new(Verifier::read(settings)?.expect("the settings are checked"));
        let keys = SigningKeys {
            verifier: verifier.clone(),
            file: WatchedFiles::already_read(&name.1),
            settings: settings.clone(),
        };
        self.lock().keys.insert(name, keys);
        Ok(Some(verifier))
    }

    /// [`check_config`] has reported those that cannot be read.
    fn read_keys(&self, only_queue: Option<&QueueName>) {
        let config = self.config();
        for name in served_queues(&config, only_queue) {
            let _ = self.verifier(&config.settings(&name));
        }
    }

    pub fn warn(&self, message: &str) {
        self.opener().reporter.warn(message);
    }

    fn lock(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn cannot_serve(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot serve: {cause}")).caused_by(cause)
}

/// `verify` opens a queue to those without the token, so it is obeyed only from a file that is trusted.
fn check_verify(settings: &Settings) -> Result<(), Error> {
    settings.check()?;
    settings.require_trust(|group| group == Group::Intake)
}

fn served_queues(config: &Config, only_queue: Option<&QueueName>) -> Vec<QueueName> {
    only_queue.map_or_else(|| config.queues_to_check(), |name| vec![name.clone()])
}

/// Whether some queue that is served has `verify`.
pub fn any_verifies(config: &Config, only_queue: Option<&QueueName>) -> bool {
    let names = served_queues(config, only_queue);
    names
        .iter()
        .any(|name| config.settings(name).has(&setting::VERIFY))
}

/// What keeps a queue from taking events. Expressions are compiled, since otherwise only a request would find their faults.
fn fault_of(config: &Config, name: &QueueName) -> Option<Error> {
    let settings = config.settings(name);
    let check = || {
        Preparer::of(&settings)?;
        settings.expression(&setting::DEDUP_KEY)?;
        if settings.has(&setting::VERIFY) {
            check_verify(&settings)?;
        }
        Verifier::read(&settings)
    };
    check().err()
}

/// Fails if no queue that is served could take events. Otherwise warns of each that cannot.
pub fn check_config(opener: &Opener, only_queue: Option<&QueueName>) -> Result<(), Error> {
    let config = &opener.config;
    let names = served_queues(config, only_queue);
    let with_fault = |name| Some((name, fault_of(config, name)?));
    let faults: Vec<_> = names.iter().filter_map(with_fault).collect();
    if faults.len() == names.len() {
        return Err(faults[0].1.clone());
    }
    for (name, fault) in faults {
        opener
            .reporter
            .warn(&format!("{name} takes no events: {fault}"));
    }
    Ok(())
}

struct Reloader {
    config: WatchedFiles,
    named_config: Option<PathBuf>,
    token: Option<WatchedFiles>,
    token_settings: Settings,
    tls: Option<(ServerFiles, WatchedFiles)>,
}

impl Reloader {
    fn run(mut self, settings: &Weak<LiveSettings>, reload: &AtomicBool) {
        while let Some(settings) = settings.upgrade() {
            self.look(&settings, Trigger::take(reload));
            thread::sleep(LOOK_INTERVAL);
        }
    }

    fn look(&mut self, settings: &LiveSettings, trigger: Trigger) {
        let report = |error: Error, kept: &str| settings.warn(&format!("{error}; {kept}"));
        if self.config.should_read(trigger) {
            let loaded = Config::load(&settings.spool_dir, self.named_config.as_deref());
            match loaded.and_then(|config| config.replacing(&settings.config(), fault_of)) {
                Ok((config, broken)) => {
                    settings.lock().opener.config = Arc::new(config);
                    for (name, fault) in broken {
                        report(fault, &format!("the old settings stay in force for {name}"));
                    }
                }
                Err(error) => report(error, "the old settings stay in force"),
            }
        }
        if let Some(file) = &mut self.token
            && file.should_read(trigger)
        {
            match self.token_settings.token(&mut Secrets::default()) {
                Ok(Some(token)) => settings.lock().token = Some(token.into()),
                Ok(None) => {}
                Err(error) => report(error, "the old token stays in force"),
            }
        }
        if let Some((files, watched)) = &mut self.tls
            && watched.should_read(trigger)
        {
            match files.read() {
                Ok(tls) => settings.lock().tls = Some(tls),
                Err(error) => report(error, "the old certificate stays in force"),
            }
        }
        for error in reload_keys(settings, trigger) {
            report(error, "the old keys stay in force");
        }
    }
}

/// Gives the faults of the files that have changed and cannot be used.
fn reload_keys(settings: &LiveSettings, trigger: Trigger) -> Vec<Error> {
    let mut faults = Vec::new();
    for keys in settings.lock().keys.values_mut() {
        if keys.file.should_read(trigger) {
            match Verifier::read(&keys.settings) {
                Ok(Some(verifier)) => keys.verifier = Arc::new(verifier),
                Ok(None) => {}
                Err(error) => faults.push(error),
            }
        }
    }
    faults
}
