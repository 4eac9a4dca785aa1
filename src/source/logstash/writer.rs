//! Writes files as Logstash does, for tests and benchmarks. It shares no code with the reader.

pub fn head(major: u8, argument: u64) -> Vec<u8> {
    match argument {
        0..24 => vec![major << 5 | argument as u8],
        _ => [&[major << 5 | 27][..], &argument.to_be_bytes()].concat(),
    }
}

pub fn text(text: &str) -> Vec<u8> {
    [head(3, text.len() as u64), text.into()].concat()
}

pub fn wrapped(class: &str, value: &[u8]) -> Vec<u8> {
    [&[0x9f][..], &text(class), value, &[0xff]].concat()
}

pub fn map(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = vec![0xbf];
    for (key, value) in entries {
        bytes.extend(text(key));
        bytes.extend(value);
    }
    bytes.push(0xff);
    bytes
}

/// An event with type wrappers, as Logstash 6.1 to 9.1 write it.
pub fn typed(data: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let converted =
        |entries: &[(&str, Vec<u8>)]| wrapped("org.logstash.ConvertedMap", &map(entries));
    wrapped(
        "java.util.HashMap",
        &map(&[
            ("META", converted(&[("beat", text("b"))])),
            ("DATA", converted(data)),
        ]),
    )
}

/// Decodes to `{"n":N,"x":"xx…"}`.
pub fn numbered(n: u64, padding: usize) -> Vec<u8> {
    typed(&[
        ("n", head(0, n)),
        (
            "x",
            wrapped("org.jruby.RubyString", &text(&"x".repeat(padding))),
        ),
    ])
}

pub fn entry(event: &[u8], reason: &str) -> Vec<u8> {
    let fields = [
        b"2020-01-02T03:04:05.678Z",
        event,
        &[b'a'; 64],
        b"elasticsearch",
        reason.as_bytes(),
    ];
    fields
        .iter()
        .flat_map(|field| [&(field.len() as u32).to_be_bytes(), *field].concat())
        .collect()
}

pub fn segment(entries: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut file = vec![b'1'];
    for entry in entries {
        let mut rest = &entry[..];
        while !rest.is_empty() {
            let room = 32_768 - (file.len() - 1) % 32_768;
            if room <= 13 {
                file.resize(file.len() + room, 0);
                continue;
            }
            let is_first = rest.len() == entry.len();
            let is_last = rest.len() + 13 < room;
            let kind = match (is_first, is_last) {
                (true, true) => b'c',
                (true, false) => b's',
                (false, false) => b'm',
                (false, true) => b'e',
            };
            let data = rest.split_off(..rest.len().min(room - 13)).unwrap();
            let total = if kind == b's' {
                entry.len() as u32
            } else {
                u32::MAX
            };
            file.push(kind);
            for field in [data.len() as u32, total, crc32fast::hash(data)] {
                file.extend(field.to_be_bytes());
            }
            file.extend(data);
        }
    }
    file
}

pub fn page(first: u64, events: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut file = vec![2];
    for (number, event) in (first..).zip(events) {
        file.extend(number.to_be_bytes());
        file.extend((event.len() as u32).to_be_bytes());
        file.extend(&event);
        file.extend(crc32fast::hash(&event).to_be_bytes());
    }
    file.extend([0; 100]);
    file
}

pub fn checkpoint(page: u32, first_unacked: u64, first: u64, count: u32) -> Vec<u8> {
    let fields = [
        &[0, 1][..],
        &page.to_be_bytes(),
        &[0; 4],
        &first_unacked.to_be_bytes(),
        &first.to_be_bytes(),
        &count.to_be_bytes(),
    ]
    .concat();
    [&fields[..], &crc32fast::hash(&fields).to_be_bytes()].concat()
}
