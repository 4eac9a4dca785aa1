//! JSON, lines and tables. They give the same events however they arrive, and wherever reading is resumed.

use std::io::{self, Cursor, Read};
use std::sync::LazyLock;

use serde_json::value::RawValue;

use super::fuzz;
use crate::event::Format;
use crate::expr::LazyRegex;
use crate::source::stream::csv::CsvOptions;
use crate::source::stream::{
    Chunk, ChunkLimit, End, InputPosition, ReadOptions, Reader, Remainder, Source,
};

/// A step that takes all of the input at once.
const WHOLE: usize = 1 << 20;

static FIRST_LINE: LazyLock<LazyRegex> = LazyLock::new(|| "^[A-Z]".parse().unwrap());

/// Gives no more than `step` bytes at a time.
struct Trickle {
    bytes: Cursor<Vec<u8>>,
    step: usize,
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.bytes).take(self.step as u64).read(buffer)
    }
}

#[derive(Debug, PartialEq)]
struct Found {
    payload: Vec<u8>,
    is_valid: bool,
}

/// The events, and the position after each. `None` if the input is refused.
fn read(
    text: &[u8],
    options: &ReadOptions,
    step: usize,
) -> Option<(Vec<Found>, Vec<InputPosition>)> {
    let bytes = text.to_vec();
    let source = match step {
        WHOLE => Source::Bytes {
            name: "input",
            bytes: bytes.into(),
        },
        _ => Source::Remainder(Box::new(Remainder {
            name: "input".to_owned(),
            content: Box::new(Trickle {
                bytes: Cursor::new(bytes),
                step,
            }),
            lines_before: 0,
            header: None,
            end: End::Final,
        })),
    };
    let mut reader = Reader::new(vec![source], options.clone());
    let mut chunk = Chunk::default();
    let (mut events, mut marks) = (Vec::new(), Vec::new());
    while chunk.ending.is_none() {
        reader.fill(&mut chunk, ChunkLimit::Bytes(step));
        events.extend((0..chunk.frames.len()).map(|n| Found {
            payload: chunk.frames.event(n).payload,
            is_valid: chunk.frames.died_of(n).is_none(),
        }));
        marks.extend(&chunk.marks);
    }
    chunk.ending?.ok().map(|()| (events, marks))
}

fn options_for(choice: u8) -> ReadOptions {
    let mut options = ReadOptions {
        format: Format::Json,
        max_event_bytes: 1 << 20,
        ..ReadOptions::default()
    };
    match choice % 8 {
        0 => {}
        1 => options.splits_arrays = true,
        7 => options.is_format_assumed = true,
        2 | 3 => options.format = Format::Lines,
        _ => options.csv = Some(CsvOptions::default()),
    }
    match (choice % 8, &mut options.csv) {
        (3, _) => options.multiline = Some(FIRST_LINE.clone()),
        (5, Some(csv)) => csv.header_line = Some(2),
        (6, Some(csv)) => csv.column_names = Some(vec!["a".to_owned(), "b".to_owned()]),
        _ => {}
    }
    options
}

/// The first byte gives the options, and the second the size of a read and the event to resume after.
fn check(input: &[u8]) {
    let [choice, number, text @ ..] = input else {
        return;
    };
    let mut options = options_for(*choice);
    let Some((events, marks)) = read(text, &options, WHOLE) else {
        return;
    };
    for event in events
        .iter()
        .filter(|it| it.is_valid && options.format == Format::Json)
    {
        serde_json::from_slice::<&RawValue>(&event.payload).unwrap();
        assert!(!event.payload.contains(&b'\n'));
    }
    match read(text, &options, 1 + usize::from(number % 8)) {
        // A title is told by the lines that have arrived.
        Some(_) if choice % 8 == 4 => {}
        Some((trickled, _)) => assert_eq!(trickled, events),
        None => assert!(options.csv.is_some() || options.is_format_assumed),
    }
    if !events.is_empty() {
        let last = usize::from(number / 8) % events.len();
        options.skip = marks[last];
        let (rest, _) = read(text, &options, WHOLE).unwrap();
        assert_eq!(rest, events[last + 1..]);
    }
}

#[test]
fn run() {
    let texts = [
        "{\"a\": [1, -2.5e3, \"\\u00e9\\n\"]}\r\n{\n  \"b\": null\n}\n1 true\n{\"cut\":\n[1,\n{}]\n",
        "ERROR no\r\n\tat a\n\nINFO done",
        "\u{feff}sep=;\r\nid;name\r\n1;\"a\"\"\r\nb\"\r\n;\r\n2\r\n3;\"c\n4;d\n",
        "title\nid, name\n1, \"a,b\"\n",
        "a\tb\r1\t2\r3\t4\r",
    ];
    let seeds =
        (0..8).flat_map(|choice| texts.map(|text| [&[choice, 9], text.as_bytes()].concat()));
    fuzz(check, seeds);
}
