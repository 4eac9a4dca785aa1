//! Reading through gzip and zstd, which are told by their first bytes.

use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An archive is refused once it has given more than this many times its own size…
const MAX_EXPANSION: u64 = 1000;
/// …and more than this many bytes.
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// The NULs that copytruncate leaves at the start of a log pack better than any text, so this many count as one byte.
const NULS_PER_BYTE: u64 = 4;
const HEAD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
enum Packing {
    Gzip,
    Zstd,
    /// Recognised only so that it is not stored as text. This completes "it is …".
    Unsupported(&'static str),
}

const XZ: Packing = Packing::Unsupported("compressed with xz; decompress it, or use gzip or zstd");
const BZIP2: Packing =
    Packing::Unsupported("compressed with bzip2; decompress it, or use gzip or zstd");
const ZIP: Packing =
    Packing::Unsupported("a zip archive or a workbook; unpack it, or save the sheet as CSV");

const SIGNATURES: [(&[u8], Packing); 6] = [
    (b"\x1f\x8b\x08", Packing::Gzip),
    (b"\x28\xb5\x2f\xfd", Packing::Zstd),
    // pzstd begins with a skippable frame.
    (b"\x50\x2a\x4d\x18", Packing::Zstd),
    (b"\xfd7zXZ\0", XZ),
    // The `?` is the level of compression.
    (b"BZh?1AY&SY", BZIP2),
    (b"PK\x03\x04", ZIP),
];

/// The content of an input, whether or not it was compressed.
pub struct Unpacked {
    pub content: Box<dyn Read + Send>,
    /// If it was, how many compressed bytes have been read.
    pub packed_bytes: Option<Arc<AtomicU64>>,
}

/// Waits for the first byte, and for more only while they could be the start of an archive.
pub fn unpack(mut input: impl Read + Send + 'static) -> io::Result<Unpacked> {
    let head = read_head(&mut input)?;
    let signature = SIGNATURES
        .iter()
        .find(|(bytes, _)| head.len() >= bytes.len() && agree(bytes, &head));
    let input = Cursor::new(head).chain(input);
    let Some((_, packing)) = signature else {
        return Ok(Unpacked {
            content: Box::new(input),
            packed_bytes: None,
        });
    };
    let packed_bytes = Arc::new(AtomicU64::new(0));
    let input = BufReader::new(Counted(input, packed_bytes.clone()));
    let (name, decoder): (_, Box<dyn Read + Send>) = match packing {
        Packing::Gzip => (
            "gzip",
            Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        ),
        Packing::Zstd => ("zstd", Box::new(zstd::Decoder::with_buffer(input)?)),
        Packing::Unsupported(what) => return Err(io::Error::other(format!("it is {what}"))),
    };
    let archive = Archive {
        name,
        decoder,
        packed_bytes: packed_bytes.clone(),
        leading_nuls: 0,
        unpacked_bytes: 0,
    };
    Ok(Unpacked {
        content: Box::new(archive),
        packed_bytes: Some(packed_bytes),
    })
}

/// Whether the two are alike as far as both go. A `?` in the signature stands for any digit.
fn agree(signature: &[u8], head: &[u8]) -> bool {
    let mut pairs = signature.iter().zip(head);
    pairs.all(|(wanted, byte)| wanted == byte || (*wanted == b'?' && byte.is_ascii_digit()))
}

fn read_head(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut buffer = [0; HEAD_BYTES];
    let is_undecided = |head: &[u8]| {
        let mut signatures = SIGNATURES.iter();
        signatures.any(|(bytes, _)| bytes.len() > head.len() && agree(bytes, head))
    };
    while is_undecided(&head) {
        match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => head.extend_from_slice(&buffer[..count]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(head)
}

/// Compares each byte with the next, which is quicker than a loop over gigabytes of them.
pub fn are_nuls(bytes: &[u8]) -> bool {
    match bytes.split_first() {
        Some((first, rest)) => *first == 0 && *rest == bytes[..rest.len()],
        None => true,
    }
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// A decoder that limits expansion, and puts its errors in plain words.
struct Archive {
    name: &'static str,
    decoder: Box<dyn Read + Send>,
    packed_bytes: Arc<AtomicU64>,
    leading_nuls: u64,
    unpacked_bytes: u64,
}

impl Archive {
    fn explain(&self, cause: io::Error) -> io::Error {
        if cause.raw_os_error().is_some() {
            return cause;
        }
        let name = self.name;
        let message = match cause.kind() {
            io::ErrorKind::UnexpectedEof => format!("the {name} data is cut short"),
            _ => format!("the {name} data is damaged ({cause}), and what it gave may be wrong"),
        };
        io::Error::new(cause.kind(), message)
    }
}

impl Read for Archive {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.decoder.read(buffer) {
            Ok(count) => count,
            Err(cause) => return Err(self.explain(cause)),
        };
        if self.unpacked_bytes > 0 || !are_nuls(&buffer[..count]) {
            self.unpacked_bytes += count as u64;
        } else {
            self.leading_nuls += count as u64;
        }
        let allowed = self.packed_bytes.load(Ordering::Relaxed) * MAX_EXPANSION;
        if self.unpacked_bytes + self.leading_nuls / NULS_PER_BYTE
            > allowed.max(FREE_EXPANSION_BYTES)
        {
            return Err(io::Error::other(format!(
                "it expands to more than {MAX_EXPANSION} times its size; \
                 if that is right, decompress it first"
            )));
        }
        Ok(count)
    }
}
