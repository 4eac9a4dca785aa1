//! Taking up a changed `spool.toml` or token while the server runs.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use super::options::Options;
use crate::config::{Config, QueueName, Secrets, Settings, setting};
use crate::error::Error;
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
}

impl LiveSettings {
    /// Starts the thread that keeps them up to date. It ends when they are dropped.
    pub fn start(
        opener: Opener,
        options: &Options,
        reload: Arc<AtomicBool>,
    ) -> io::Result<Arc<Self>> {
        let config = WatchedFiles::already_read(opener.config.path());
        let settings = Arc::new(Self {
            spool_dir: opener.dir.clone(),
            current: Mutex::new(Current {
                opener,
                token: options.token.as_deref().map(Arc::from),
            }),
        });
        let token_file = options.token_settings.path(&setting::TOKEN_FILE);
        let reloader = Reloader {
            config,
            named_config: options.config_file.clone(),
            token: token_file.as_deref().map(WatchedFiles::already_read),
            token_settings: options.token_settings.clone(),
        };
        let weak = Arc::downgrade(&settings);
        thread::Builder::new().spawn(move || reloader.run(&weak, &reload))?;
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

    pub fn warn(&self, message: &str) {
        self.opener().reporter.warn(message);
    }

    fn lock(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What keeps a queue from taking events. Expressions are compiled, since otherwise only a request would find their faults.
fn fault_of(config: &Config, name: &QueueName) -> Option<Error> {
    let settings = config.settings(name);
    let compiled = settings.expression(&setting::DEDUP_KEY);
    Preparer::of(&settings).and(compiled).err()
}

/// Fails if no queue that is served could take events. Otherwise warns of each that cannot.
pub fn check_config(opener: &Opener, only_queue: Option<&QueueName>) -> Result<(), Error> {
    let config = &opener.config;
    let names = only_queue.map_or_else(|| config.queues_to_check(), |name| vec![name.clone()]);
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
    }
}
