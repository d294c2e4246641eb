//! Pieces to blocks, and blocks to the bytes of the file. Each half can run on its own thread.

use bytes::BufMut;
use heatsink_engine::Piece;

use super::{
    BLOCK_BYTES, Counts, ELEMENT, END, HAS_DEADLINE, HAS_ELEMENTS, KEY, SIGNATURE, VERSION,
};

/// Writes entries, and gives each full block to `emit`.
pub struct Encoder<F> {
    block: Vec<u8>,
    counts: Counts,
    emit: F,
}

impl<E, F: FnMut(Vec<u8>) -> Result<(), E>> Encoder<F> {
    pub fn new(emit: F) -> Self {
        Self { block: Vec::with_capacity(BLOCK_BYTES), counts: Counts::default(), emit }
    }

    pub fn add(&mut self, piece: Piece<'_>) -> Result<(), E> {
        self.counts.add(piece);
        let (name, value) = match piece {
            Piece::Key(head) => {
                let flags = head.deadline.map_or(0, |_| HAS_DEADLINE)
                    | if head.has_elements { HAS_ELEMENTS } else { 0 };
                self.put(&[KEY, head.db as u8, head.kind, flags])?;
                head.deadline.map_or(Ok(()), |deadline| self.put(&deadline.to_le_bytes()))?;
                (head.key, head.value)
            }
            Piece::Element(name, value) => self.put(&[ELEMENT]).map(|()| (name, value))?,
        };
        [name, value].into_iter().try_for_each(|string| {
            let len = u32::try_from(string.len()).expect("rows are under 4 GiB");
            self.put(&len.to_le_bytes()).and_then(|()| self.put(string))
        })
    }

    /// Writes the end mark.
    pub fn finish(mut self) -> Result<(), E> {
        let Counts { keys, system_rows, elements } = self.counts;
        self.put(&[END])?;
        [keys, system_rows, elements].iter().try_for_each(|it| self.put(&it.to_le_bytes()))?;
        (self.emit)(self.block)
    }

    fn put(&mut self, mut bytes: &[u8]) -> Result<(), E> {
        while self.block.len() + bytes.len() > BLOCK_BYTES {
            let (fitting, rest) = bytes.split_at(BLOCK_BYTES - self.block.len());
            self.block.extend_from_slice(fitting);
            bytes = rest;
            (self.emit)(std::mem::replace(&mut self.block, Vec::with_capacity(BLOCK_BYTES)))?;
        }
        self.block.extend_from_slice(bytes);
        Ok(())
    }
}

/// Compresses and checksums blocks.
#[derive(Default)]
pub struct Packer {
    /// Runs on from block to block, so that none can be left out or moved.
    checksum: crc32fast::Hasher,
    has_begun: bool,
}

impl Packer {
    /// The next bytes of the file.
    pub fn pack(&mut self, block: &[u8]) -> Vec<u8> {
        let packed = lz4_flex::block::compress(block);
        let mut out = Vec::with_capacity(packed.len() + 32);
        if !std::mem::replace(&mut self.has_begun, true) {
            out.put_slice(SIGNATURE);
            out.put_u32_le(VERSION);
            self.seal(&mut out, 0);
        }
        let start = out.len();
        out.put_u32_le(packed.len() as u32);
        self.seal(&mut out, start);
        let start = out.len();
        out.put_slice(&packed);
        self.seal(&mut out, start);
        out
    }

    fn seal(&mut self, out: &mut Vec<u8>, start: usize) {
        self.checksum.update(&out[start..]);
        out.put_u32_le(self.checksum.clone().finalize());
    }
}
