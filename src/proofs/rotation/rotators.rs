//! What each rotator does to the files, one step at a time.

/// The name that the writer opens.
pub const LOG: &str = "app.log";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotator {
    Create,
    Compress,
    DelayCompress,
    DateExt,
    CopyTruncate,
    CopyTruncateCompress,
    RenameCopy,
    Kubelet,
    Logback,
    Log4j,
    Docker,
}

pub const ROTATORS: [Rotator; 11] = [
    Rotator::Create,
    Rotator::Compress,
    Rotator::DelayCompress,
    Rotator::DateExt,
    Rotator::CopyTruncate,
    Rotator::CopyTruncateCompress,
    Rotator::RenameCopy,
    Rotator::Kubelet,
    Rotator::Logback,
    Rotator::Log4j,
    Rotator::Docker,
];

#[derive(Clone, Debug)]
pub enum Step {
    Rename(String, String),
    /// Makes the log anew, and has the writer open it.
    Reopen,
    Truncate,
    /// Writes the second file up to this many thirds of a copy of the first.
    Copy(String, String, usize),
    /// The same, with gzip.
    Pack(String, String, usize),
    /// Gives the second file the time of the first.
    KeepTime(String, String),
    Remove(String),
}

/// The steps of one rotation, as they are being listed.
struct Script<'a> {
    steps: Vec<Step>,
    /// The names of the rotated files, oldest first.
    kept: &'a mut Vec<String>,
}

impl Rotator {
    /// The steps of rotation number `turn`. `kept` is brought up to date.
    pub fn steps(self, turn: usize, kept: &mut Vec<String>) -> Vec<Step> {
        let mut script = Script {
            steps: Vec::new(),
            kept,
        };
        let first = format!("{LOG}.1");
        match self {
            Self::Create | Self::Compress | Self::DelayCompress | Self::Docker => {
                if self == Self::DelayCompress {
                    script.compress_newest(true);
                }
                script.shift();
                script.move_log(&first);
                if matches!(self, Self::Compress | Self::Docker) {
                    script.compress_newest(self == Self::Compress);
                }
            }
            Self::DateExt => {
                script.move_log(&format!("{LOG}-{}", 20_260_100 + turn));
                script.compress_newest(true);
            }
            Self::CopyTruncate | Self::CopyTruncateCompress => {
                script.shift();
                script.write(Step::Copy, LOG, &first);
                script.steps.push(Step::Truncate);
                script.kept.push(first);
                if self == Self::CopyTruncateCompress {
                    script.compress_newest(true);
                }
            }
            Self::RenameCopy => {
                script.shift();
                script.move_log(&format!("{LOG}.tmp"));
                script.replace_newest(Step::Copy, &first);
            }
            Self::Kubelet => {
                if let Some(plain) = script.kept.pop() {
                    let (temporary, archive) = (format!("{plain}.tmp"), format!("{plain}.gz"));
                    script.write(Step::Pack, &plain, &temporary);
                    script.steps.push(Step::Rename(temporary, archive.clone()));
                    script.steps.push(Step::Remove(plain));
                    script.kept.push(archive);
                }
                script.move_log(&format!("{LOG}.20260101-{}", 100_000 + turn));
            }
            Self::Logback => {
                script.move_log(&format!(
                    "app.2026-01-01.{turn}.log{}.tmp",
                    9_000_000 + turn
                ));
                script.replace_newest(Step::Pack, &format!("app.2026-01-01.{turn}.log.gz"));
            }
            Self::Log4j => script.move_log(&format!("app.{turn}.log")),
        }
        script.steps
    }
}

type Writing = fn(String, String, usize) -> Step;

impl Script<'_> {
    /// Adds one to the number in each name.
    fn shift(&mut self) {
        let count = self.kept.len();
        for (index, name) in self.kept.iter_mut().enumerate() {
            let ending = if name.ends_with(".gz") { ".gz" } else { "" };
            let next = format!("{LOG}.{}{ending}", count - index + 1);
            self.steps
                .push(Step::Rename(std::mem::replace(name, next.clone()), next));
        }
    }

    fn move_log(&mut self, name: &str) {
        self.steps
            .push(Step::Rename(LOG.to_owned(), name.to_owned()));
        self.steps.push(Step::Reopen);
        self.kept.push(name.to_owned());
    }

    fn write(&mut self, writing: Writing, from: &str, to: &str) {
        self.steps
            .extend((0..=3).map(|thirds| writing(from.to_owned(), to.to_owned(), thirds)));
    }

    fn replace_newest(&mut self, writing: Writing, name: &str) {
        let old = self.kept.pop().unwrap();
        self.write(writing, &old, name);
        self.steps.push(Step::Remove(old));
        self.kept.push(name.to_owned());
    }

    fn compress_newest(&mut self, keeps_time: bool) {
        let Some(plain) = self.kept.last().cloned() else {
            return;
        };
        let archive = format!("{plain}.gz");
        self.replace_newest(Step::Pack, &archive);
        if keeps_time {
            let before_removal = self.steps.len() - 1;
            self.steps
                .insert(before_removal, Step::KeepTime(plain, archive));
        }
    }
}
