//! The limits on what an expression may use for one record. Without them, running out of stack or memory would abort.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jaq_json::{Num, Val};

use crate::event::skim::after_string;
use crate::sys::usage;

/// The limits on time and memory start from these, and grow with the size of the input.
const BASE_TIME: Duration = Duration::from_secs(3);
const TIME_PER_INPUT_BYTE: Duration = Duration::from_micros(3);
const BASE_MEMORY_BYTES: usize = 64 << 20;
const MEMORY_PER_INPUT_BYTE: usize = 32;
/// Comparing, printing and freeing a value all recurse into it.
const MAX_VALUE_DEPTH: usize = 512;
/// Reading and printing an integer take time in the square of its length.
const MAX_DIGITS: usize = 20_000;
const MAX_INTEGER_BITS: u64 = 1 << 17;
const USUAL_STACK_BYTES: u64 = 8 << 20;
/// What Rust gives a new thread.
const THREAD_STACK_BYTES: usize = 2 << 20;
/// How often the system is asked about time and memory. Most records are done before the first time.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// Which limit an expression went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Time(Duration),
    Memory(usize),
    Recursion,
    ValueSize(usize),
    ValueDepth,
    IntegerSize,
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: &usize| ByteSize(*bytes as u64);
        match self {
            Self::Time(limit) => write!(f, "it ran for more than {}s", limit.as_secs()),
            Self::Memory(limit) => write!(f, "it took more than {} of memory", size(limit)),
            Self::Recursion => write!(f, "it recursed too deep"),
            Self::ValueSize(limit) => write!(f, "it made a value larger than {}", size(limit)),
            Self::ValueDepth => write!(f, "it made a value more than {MAX_VALUE_DEPTH} deep"),
            Self::IntegerSize => write!(f, "it made an integer of over {MAX_INTEGER_BITS} bits"),
        }
    }
}

thread_local! {
    pub static STACK_BYTES: Cell<usize> = Cell::new(usable_stack_bytes());
}

pub fn is_main_thread() -> bool {
    std::thread::current().name() == Some("main")
}

/// How much stack an expression may use: half of this thread's, which leaves room for the work between two checks.
fn usable_stack_bytes() -> usize {
    if !is_main_thread() {
        return THREAD_STACK_BYTES / 2;
    }
    let limit = usage::stack_limit_bytes().unwrap_or(USUAL_STACK_BYTES);
    (limit.min(USUAL_STACK_BYTES) / 2) as usize
}

#[derive(Clone, Copy)]
struct Usage {
    time: Duration,
    memory_bytes: usize,
}

/// Watches one run of an expression. Once a limit is exceeded, every later step fails too.
pub struct Guard {
    input_bytes: usize,
    stack_start: usize,
    stack_bytes: usize,
    last_check: Cell<Option<Instant>>,
    first_usage: Cell<Option<Usage>>,
    /// How much has been added to values since one was last measured.
    added_bytes: Cell<usize>,
    exceeded: Cell<Option<Exceeded>>,
}

impl Guard {
    pub fn new(input_bytes: usize) -> Self {
        Self {
            input_bytes,
            stack_start: stack_position(),
            stack_bytes: STACK_BYTES.get(),
            last_check: Cell::new(None),
            first_usage: Cell::new(None),
            added_bytes: Cell::new(0),
            exceeded: Cell::new(None),
        }
    }

    pub fn exceeded(&self) -> Option<Exceeded> {
        self.exceeded.get()
    }

    /// Checks the stack, the time and the memory.
    pub fn step(&self) -> Result<(), Exceeded> {
        if let Some(exceeded) = self.exceeded.get() {
            return Err(exceeded);
        }
        if stack_position().abs_diff(self.stack_start) > self.stack_bytes {
            return self.fail(Exceeded::Recursion);
        }
        let now = Instant::now();
        match self.last_check.get() {
            None => self.last_check.set(Some(now)),
            Some(last) if now - last < CHECK_INTERVAL => {}
            Some(_) => {
                self.last_check.set(Some(now));
                self.check_usage()?;
            }
        }
        Ok(())
    }

    /// A step inside `path(…)`. A path is a linked list, which is freed by recursion.
    pub fn step_along<'a>(&self, mut path: impl Iterator<Item = &'a Val>) -> Result<(), Exceeded> {
        if path.nth(MAX_VALUE_DEPTH).is_some() {
            return self.fail(Exceeded::ValueDepth);
        }
        self.step()
    }

    /// Checks the size and depth of a new value.
    pub fn check(&self, value: &Val) -> Result<(), Exceeded> {
        self.measure(value)?;
        self.step()
    }

    /// Notes a value that is about to be added to another.
    ///
    /// Measuring the other after every addition would make a loop that builds up an array or an object quadratic.
    pub fn note_addition(&self, value: &Val) -> Result<(), Exceeded> {
        let bytes = self.measure(value)?;
        self.added_bytes.set(self.added_bytes.get() + bytes);
        Ok(())
    }

    /// Checks a value that was added to, if enough has been added for it to be too large.
    pub fn check_sum(&self, value: &Val) -> Result<(), Exceeded> {
        if self.added_bytes.get() > self.max_value_bytes() {
            self.added_bytes.set(self.measure(value)?);
        }
        self.step()
    }

    /// Checks the size of a value before it is made.
    pub fn check_size(&self, bytes: usize) -> Result<(), Exceeded> {
        if bytes > self.max_value_bytes() {
            return self.fail(Exceeded::ValueSize(self.max_value_bytes()));
        }
        Ok(())
    }

    fn max_memory_bytes(&self) -> usize {
        BASE_MEMORY_BYTES + MEMORY_PER_INPUT_BYTE * self.input_bytes
    }

    fn max_value_bytes(&self) -> usize {
        self.max_memory_bytes() / 2
    }

    fn check_usage(&self) -> Result<(), Exceeded> {
        let usage = Usage {
            time: usage::thread_time(),
            memory_bytes: usage::resident_bytes().unwrap_or(0),
        };
        let first = self.first_usage.get().unwrap_or(usage);
        self.first_usage.set(Some(first));
        let max_time = BASE_TIME + TIME_PER_INPUT_BYTE.mul_f64(self.input_bytes as f64);
        if usage.time.saturating_sub(first.time) > max_time {
            return self.fail(Exceeded::Time(max_time));
        }
        if usage.memory_bytes.saturating_sub(first.memory_bytes) > self.max_memory_bytes() {
            return self.fail(Exceeded::Memory(self.max_memory_bytes()));
        }
        Ok(())
    }

    /// A part that the value holds several times counts each time, as it does when the value is printed or compared.
    fn measure(&self, value: &Val) -> Result<usize, Exceeded> {
        let mut bytes = 0;
        self.add_size(value, 0, &mut bytes)?;
        Ok(bytes)
    }

    fn add_size(&self, value: &Val, depth: usize, bytes: &mut usize) -> Result<(), Exceeded> {
        if depth > MAX_VALUE_DEPTH {
            return self.fail(Exceeded::ValueDepth);
        }
        *bytes += size_of::<Val>();
        match value {
            Val::BStr(text) | Val::TStr(text) => *bytes += text.len(),
            Val::Num(Num::BigInt(integer)) if integer.bits() > MAX_INTEGER_BITS => {
                return self.fail(Exceeded::IntegerSize);
            }
            Val::Num(Num::BigInt(integer)) => *bytes += integer.bits() as usize / 8,
            Val::Num(Num::Dec(digits)) => *bytes += digits.len(),
            Val::Arr(items) => {
                for item in items.iter() {
                    self.add_size(item, depth + 1, bytes)?;
                }
            }
            Val::Obj(entries) => {
                for (key, item) in entries.iter() {
                    self.add_size(key, depth + 1, bytes)?;
                    self.add_size(item, depth + 1, bytes)?;
                }
            }
            _ => {}
        }
        self.check_size(*bytes)
    }

    fn fail(&self, exceeded: Exceeded) -> Result<(), Exceeded> {
        let first = self.exceeded.get().unwrap_or(exceeded);
        self.exceeded.set(Some(first));
        Err(first)
    }
}

/// An address on the stack, near its top.
#[inline(never)]
fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Refuses JSON text that jaq could not parse within the limits.
pub fn check_json_text(text: &[u8]) -> Result<(), String> {
    if text.len() <= MAX_VALUE_DEPTH {
        return Ok(());
    }
    let mut depth: usize = 0;
    let mut digits = 0;
    let mut rest = text;
    while let [byte, after @ ..] = rest {
        rest = after;
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => rest = after_string(rest).unwrap_or_default(),
            // jaq allows comments.
            b'#' => rest = &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..],
            _ => {}
        }
        if depth > MAX_VALUE_DEPTH {
            return Err(format!("the JSON is more than {MAX_VALUE_DEPTH} deep"));
        }
        if digits > MAX_DIGITS {
            return Err(format!("a number has more than {MAX_DIGITS} digits"));
        }
    }
    Ok(())
}

/// Like [`check_json_text`], for a record. Its depth was checked when it was stored.
pub fn check_record_text(text: &[u8]) -> Result<(), String> {
    // Any longer run of digits covers one of these blocks, and nearly every block fails at its first bytes.
    let mut blocks = text.chunks_exact(MAX_DIGITS / 2);
    if blocks.any(|block| block.iter().all(u8::is_ascii_digit)) {
        return check_json_text(text);
    }
    Ok(())
}
