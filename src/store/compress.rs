//! Payloads stored with zstd. Each is compressed alone, so damage costs one event and a purge leaves no copy.

use zstd::bulk::{Compressor, Decompressor};

use super::codec::MAX_PAYLOAD_BYTES;

/// zstd's own header takes up about what it could save on a payload below this size.
const MIN_PAYLOAD_BYTES: usize = 64;

#[derive(Default)]
pub struct Packer {
    compressor: Compressor<'static>,
    packed: Vec<u8>,
}

impl Packer {
    /// The payload compressed, if that makes it smaller.
    pub fn pack(&mut self, payload: &[u8]) -> Option<&[u8]> {
        if payload.len() < MIN_PAYLOAD_BYTES {
            return None;
        }
        self.packed.clear();
        self.packed.reserve(payload.len());
        let size = self
            .compressor
            .compress_to_buffer(payload, &mut self.packed)
            .ok()?;
        (size < payload.len()).then_some(&self.packed)
    }
}

#[derive(Default)]
pub struct Unpacker {
    /// Made when it is first needed, because most queues compress nothing.
    decompressor: Option<Decompressor<'static>>,
    pub payload: Vec<u8>,
}

impl Unpacker {
    /// Puts the content of `packed` in `payload`. `None` if it is not one zstd frame that states its size.
    pub fn unpack(&mut self, packed: &[u8]) -> Option<()> {
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
        if size > MAX_PAYLOAD_BYTES {
            return None;
        }
        self.payload.clear();
        self.payload.reserve(size as usize);
        let decompressor = self.decompressor.get_or_insert_default();
        decompressor
            .decompress_to_buffer(packed, &mut self.payload)
            .ok()?;
        Some(())
    }
}
