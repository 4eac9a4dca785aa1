//! What only `--follow` does: waking queues that change, and taking up new queues and settings.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Supervisor;
use super::agenda::QueueNumber;
use super::watches::{Folder, Following, Watch};
use crate::config::QueueName;
use crate::delivery::forwarder::Setup;
use crate::queue::STATE_FILE;
use crate::sys::stamp::Trigger;
use crate::sys::watch::FolderEvent;

/// Checks are this far apart, or a millisecond for each file if that is more.
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// How many of the queues that cannot be watched are looked at in each check.
const POLLED_PER_CHECK: usize = 64;

impl Supervisor<'_> {
    pub(super) fn take_event(&mut self, following: &mut Following, event: FolderEvent) {
        match event {
            FolderEvent::Overflow => self.take_up_all(following, Folder::Known),
            FolderEvent::Gone(id) => {
                if following.queues_watch == Watch::On(id) {
                    following.queues_watch = Watch::NoFolder;
                }
            }
            FolderEvent::Changed(id, name) if following.queues_watch == Watch::On(id) => {
                // A queue is built under a name that is not valid, and then renamed.
                if let Ok(name) = name.parse() {
                    self.take_up(following, &name, Folder::New);
                }
            }
            FolderEvent::Changed(id, name) => {
                if name == STATE_FILE
                    && let Some(number) = following.watched.get(&id)
                {
                    self.agenda.changed(*number);
                }
            }
        }
    }

    /// Looks for the changes that no watch tells of.
    pub(super) fn check(&mut self, following: &mut Following) {
        let trigger = Trigger::take(&following.reload_flag);
        let now = self.clock.now().steady;
        if now < following.next_check && trigger == Trigger::Timer {
            return;
        }
        let period = CHECK_PERIOD.max(Duration::from_millis(following.files.count() as u64));
        following.next_check = now + period;
        // A folder that was deleted and made again may have the same inode as before.
        let is_back =
            following.queues_watch == Watch::NoFolder && self.spool.queues_path().is_dir();
        let has_new_folder = following.take_folder_change() || is_back;
        let should_reload = following.files.should_read(trigger);
        if has_new_folder && let Ok(spool) = self.spool.reopen() {
            self.spool = spool;
        }
        if should_reload {
            match self.queues.load_spool(&self.spool) {
                Ok(spool) => {
                    self.spool = spool;
                    self.reload_error = None;
                }
                Err(error) => {
                    let message = format!("{error}; going on with the settings from before");
                    self.spool.reporter.warn(&message);
                    self.reload_error = Some(error);
                }
            }
        }
        if has_new_folder {
            self.take_up_all(following, Folder::New);
        } else if should_reload {
            self.take_up_all(following, Folder::Known);
        } else if following.queues_watch == Watch::Refused {
            self.take_up_new(following);
        }
        for _ in 0..following.polled.len().min(POLLED_PER_CHECK) {
            self.agenda.changed(following.polled[0]);
            following.polled.rotate_left(1);
        }
    }

    /// Gives every queue its settings and its watch afresh, and has it visited.
    pub(super) fn take_up_all(&mut self, following: &mut Following, folder: Folder) {
        let old_watch = following.queues_watch;
        following.queues_watch = self.watch(following, &self.spool.queues_path());
        if let Watch::On(old) = old_watch
            && following.queues_watch != old_watch
        {
            self.watcher.unwatch(old);
        }
        following.polled.clear();
        let known: Vec<QueueName> = self.numbers.keys().cloned().collect();
        for name in &known {
            self.take_up(following, name, folder);
        }
        self.take_up_new(following);
    }

    fn take_up_new(&mut self, following: &mut Following) {
        if !self.queues.takes_new_queues() {
            return;
        }
        match self.spool.queue_names() {
            Ok(names) => {
                for name in names {
                    if !self.numbers.contains_key(&name) {
                        self.take_up(following, &name, Folder::New);
                    }
                }
            }
            Err(error) => self.spool.reporter.warn(&error.to_string()),
        }
    }

    /// Gives one queue its settings and its watch afresh, and has it visited.
    fn take_up(&mut self, following: &mut Following, name: &QueueName, folder: Folder) {
        let known = self.numbers.get(name).copied();
        if known.is_none() && !self.queues.takes_new_queues() {
            return;
        }
        let mut reload_error = self.reload_error.clone();
        let settings = match self.queues.settings(&self.spool, name) {
            Ok(settings) => settings.map(Arc::new),
            Err(error) => {
                self.spool.reporter.warn(&format!("{name}: {error}"));
                reload_error = Some(error);
                known.and_then(|number| self.slots[number].settings.clone())
            }
        };
        if let Some(settings) = &settings {
            for path in settings.files_read() {
                following.files.add(path);
            }
        }
        let number = match (known, settings) {
            (None, None) => return,
            (None, Some(settings)) => self.add_queue(name, settings, false),
            (Some(number), settings) => {
                let slot = &mut self.slots[number];
                slot.settings = settings.clone();
                slot.new_setup = Some(Setup {
                    spool: self.spool.clone(),
                    settings,
                    reload_error,
                });
                slot.must_yield.store(true, Ordering::Relaxed);
                self.agenda.wake(number);
                self.take_up_inputs(number);
                number
            }
        };
        self.slots[number].has_new_folder |= folder == Folder::New;
        self.watch_queue(following, number, name);
    }

    fn watch_queue(&mut self, following: &mut Following, number: QueueNumber, name: &QueueName) {
        let watch = self.watch(following, &self.spool.queues_path().join(name.as_str()));
        // A folder that was renamed keeps its watch, which may be another queue's by now.
        if let Some(old) = following.watch_of.remove(&number)
            && watch != Watch::On(old)
            && following.watched.get(&old) == Some(&number)
        {
            following.watched.remove(&old);
            self.watcher.unwatch(old);
        }
        match watch {
            Watch::On(id) => {
                following.watched.insert(id, number);
                following.watch_of.insert(number, id);
            }
            Watch::NoFolder if following.queues_watch != Watch::Refused => {}
            Watch::NoFolder | Watch::Refused => {
                if !following.polled.contains(&number) {
                    following.polled.push_back(number);
                }
            }
        }
    }

    fn watch(&mut self, following: &mut Following, folder: &Path) -> Watch {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.watcher.watch(folder) {
            Ok(id) => Watch::On(id),
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Watch::NoFolder,
            Err(cause) => {
                if !following.has_warned_of_polling {
                    following.has_warned_of_polling = true;
                    self.spool.reporter.warn(&format!(
                        "cannot watch {}: {cause}; what cannot be watched is polled, which is slower \
                         (on Linux, the limits are the sysctls under fs.inotify)",
                        folder.display()
                    ));
                }
                Watch::Refused
            }
        }
    }
}
