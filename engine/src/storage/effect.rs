//! The changes that a record holds, and their encoding.

use bytes::Buf;

use super::BUCKETS;
use super::buffer::Aligned;
use super::row::Content;

const PUT: u8 = 1;
const PUT_EXPIRING: u8 = 2;
const DELETE: u8 = 3;
const CLEAR: u8 = 4;
const SWAP: u8 = 5;

/// The type byte of a string. Other values are free for collections.
pub(super) const STRING: u8 = 0;

/// Names one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowName<'a> {
    pub db: u16,
    pub bucket: u16,
    pub key: &'a [u8],
}

/// One change to a shard's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect<'a> {
    Put(RowName<'a>, Content<'a>),
    Delete(RowName<'a>),
    Clear(u16),
    Swap(u16, u16),
}

impl<'a> Effect<'a> {
    #[inline(always)]
    pub fn encode(self, out: &mut Aligned) {
        let no_row = |db, bucket| RowName { db, bucket, key: &[] };
        let (op, name, kind, deadline, value): (_, _, _, _, &'a [u8]) = match self {
            Self::Put(name, Content { kind, deadline, value }) => {
                (if deadline.is_some() { PUT_EXPIRING } else { PUT }, name, kind, deadline, value)
            }
            Self::Delete(name) => (DELETE, name, 0, None, &[]),
            Self::Clear(db) => (CLEAR, no_row(db, 0), 0, None, &[]),
            Self::Swap(a, b) => (SWAP, no_row(a, b), 0, None, &[]),
        };
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("rows are under 4 GiB");
        let mut header = [0; EffectHeader::LEN];
        header[0] = op;
        header[1] = kind;
        header[2..4].copy_from_slice(&name.db.to_le_bytes());
        header[4..6].copy_from_slice(&name.bucket.to_le_bytes());
        // Bytes 6..10 are the bucket's epoch, which is 0 on a single node.
        header[10..14].copy_from_slice(&length(name.key).to_le_bytes());
        header[14..18].copy_from_slice(&length(value).to_le_bytes());
        out.extend(&header);
        if let Some(deadline) = deadline {
            out.extend(&deadline.to_le_bytes());
        }
        out.extend(name.key);
        out.extend(value);
    }
}

/// The fixed part of an encoded effect.
#[derive(Clone, Copy)]
pub(super) struct EffectHeader {
    op: u8,
    kind: u8,
    db: u16,
    /// Or the second database of a swap.
    bucket: u16,
    key_len: usize,
    value_len: usize,
}

impl EffectHeader {
    pub const LEN: usize = 18;

    #[inline]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::LEN] = bytes.first_chunk()?;
        let header = Self {
            op: bytes[0],
            kind: bytes[1],
            db: u16::from_le_bytes([bytes[2], bytes[3]]),
            bucket: u16::from_le_bytes([bytes[4], bytes[5]]),
            key_len: u32::from_le_bytes(*bytes[10..].first_chunk()?) as usize,
            value_len: u32::from_le_bytes(*bytes[14..].first_chunk()?) as usize,
        };
        match header.op {
            PUT | PUT_EXPIRING | DELETE if header.bucket < BUCKETS => Some(header),
            CLEAR | SWAP => Some(header),
            _ => None,
        }
    }

    /// The length of the deadline, key and value that follow.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.key_len + self.value_len + if self.op == PUT_EXPIRING { 8 } else { 0 }
    }

    #[inline]
    pub fn with_body(self, mut body: &[u8]) -> Effect<'_> {
        let deadline = (self.op == PUT_EXPIRING).then(|| body.get_u64_le());
        let (key, value) = body.split_at(self.key_len);
        let name = RowName { db: self.db, bucket: self.bucket, key };
        match self.op {
            DELETE => Effect::Delete(name),
            CLEAR => Effect::Clear(self.db),
            SWAP => Effect::Swap(self.db, self.bucket),
            _ => Effect::Put(name, Content { kind: self.kind, deadline, value }),
        }
    }
}
