//! `tail`: one look of `spool tail`, with the same positions.

use super::input::{Collected, Input, anchored};
use crate::config::{Settings, Start, setting};
use crate::error::{Error, Result};
use crate::event::Format;
use crate::queue::Receipt;
use crate::source::Ingest;
use crate::source::stream::{Chunk, ReadOptions};
use crate::source::tail::{Loss, Observer, Origin, Pattern, Rivals, Tail};

struct Logs {
    patterns: Vec<Pattern>,
    rivals: Rivals,
    origin: Origin,
    options: ReadOptions,
}

pub fn open(settings: &Settings, queue: &Settings, options: ReadOptions) -> Result<Box<dyn Input>> {
    if options.format == Format::Raw {
        let error = settings.bad(&setting::FORMAT, "raw has no lines to follow");
        return Err(error.hint("an input with folder takes whole files"));
    }
    let mut others = queue.inputs();
    others.retain(|it| it.input_id() != settings.input_id());
    // An input with a bad glob reads nothing, and reports that itself.
    let rivals = others.iter().flat_map(patterns_of).flatten();
    let origin = match settings.value(&setting::START) {
        Start::Beginning => Origin::Start,
        Start::End => Origin::End,
    };
    Ok(Box::new(Logs {
        patterns: patterns_of(settings)?,
        rivals: Rivals(rivals.collect()),
        origin,
        options,
    }))
}

fn patterns_of(settings: &Settings) -> Result<Vec<Pattern>> {
    let pattern = |written: &String| {
        let pattern = Pattern::parse(&anchored(settings, &setting::TAIL, written)?);
        pattern.map_err(|error| settings.locate(&setting::TAIL, error))
    };
    settings.list(&setting::TAIL).iter().map(pattern).collect()
}

impl Input for Logs {
    fn collect(
        &mut self,
        ingest: &mut Ingest,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Collected> {
        let mut watch = Watch {
            should_stop,
            has_stopped: false,
            losses: Vec::new(),
        };
        let mut tail = Tail::new(
            &mut *ingest,
            self.patterns.clone(),
            self.origin,
            self.options.clone(),
        )?;
        tail.rivals = self.rivals.clone();
        let outcome = tail.look(&mut watch);
        let mut troubles = Vec::new();
        for (message, is_certain) in watch.losses {
            if is_certain {
                troubles.push(Error::failed(message));
            } else {
                ingest.warn(&message);
            }
        }
        match outcome {
            Ok(look) => {
                troubles.extend(look.errors);
                troubles.extend(look.unmatched.iter().map(no_match));
            }
            Err(_) if watch.has_stopped => {}
            Err(error) => {
                // A loss is told only once.
                troubles.iter().for_each(|loss| ingest.warn(&loss.message));
                return Err(error);
            }
        }
        Ok(Collected { troubles })
    }

    fn reach(&mut self) -> Result<()> {
        for pattern in &self.patterns {
            let mut found = glob::glob(pattern.as_str()).into_iter().flatten().flatten();
            let path = found.find(|path| path.is_file());
            let path = path.ok_or_else(|| no_match(pattern))?;
            std::fs::File::open(&path).map_err(|cause| Error::io("read", &path, cause))?;
        }
        self.rivals.check(&self.patterns)
    }
}

fn no_match(pattern: &Pattern) -> Error {
    Error::failed(format!("no file matches {}", pattern.as_str()))
}

struct Watch<'a> {
    should_stop: &'a dyn Fn() -> bool,
    has_stopped: bool,
    losses: Vec<(String, bool)>,
}

impl Observer for Watch<'_> {
    /// A look may end after any commit, and an error is what ends it.
    fn stored(&mut self, _: &Chunk, _: &Receipt) -> Result<()> {
        self.has_stopped = (self.should_stop)();
        if self.has_stopped {
            return Err(Error::failed("the look was stopped"));
        }
        Ok(())
    }

    fn lost(&mut self, loss: &Loss) {
        self.losses.push((loss.message.clone(), loss.is_certain));
    }
}
