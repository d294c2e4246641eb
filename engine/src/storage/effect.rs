//! The changes that a record holds, and their encoding.

use bytes::Buf;

use super::BUCKETS;
use super::buffer::Aligned;
use super::databases::Census;
use super::row::Content;

const PUT: u8 = 1;
const PUT_EXPIRING: u8 = 2;
const DELETE: u8 = 3;
const CLEAR: u8 = 4;
const SWAP: u8 = 5;
const PUT_ELEMENT: u8 = 6;
const DELETE_ELEMENT: u8 = 7;
const DROP_ELEMENTS: u8 = 8;
const CENSUS: u8 = 9;
const CLEAR_BUCKET: u8 = 10;
const DROP_BUCKET: u8 = 11;

/// The type byte of a string. The shard gives the others their meaning.
pub(super) const STRING: u8 = 0;

/// Names one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowName<'a> {
    pub db: u16,
    pub bucket: u16,
    pub key: &'a [u8],
}

/// Names the elements of one collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ElementsName {
    pub db: u16,
    pub bucket: u16,
    /// Never used again once its elements are dropped.
    pub id: u64,
}

/// One change to a shard's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect<'a> {
    Put(RowName<'a>, Content<'a>),
    Delete(RowName<'a>),
    Clear(u16),
    Swap(u16, u16),
    /// Sets the element of this name, or removes it.
    Element(ElementsName, &'a [u8], Option<&'a [u8]>),
    DropElements(ElementsName),
    Census(u16, Census),
    /// Clears a bucket in one database, or in all.
    ClearBucket(Option<u16>, u16),
}

impl Effect<'_> {
    #[inline(always)]
    pub fn encode(self, out: &mut Aligned) {
        let no_row = |db, bucket| RowName { db, bucket, key: &[] };
        let expiring;
        // The number is a row's deadline, the id of elements, or a count of keys.
        let (op, name, kind, number, value): (_, _, _, _, &[u8]) = match self {
            Self::Put(name, Content { kind, deadline, value }) => {
                (if deadline.is_some() { PUT_EXPIRING } else { PUT }, name, kind, deadline, value)
            }
            Self::Delete(name) => (DELETE, name, 0, None, &[]),
            Self::Clear(db) => (CLEAR, no_row(db, 0), 0, None, &[]),
            Self::Swap(a, b) => (SWAP, no_row(a, b), 0, None, &[]),
            Self::Element(ElementsName { db, bucket, id }, key, value) => {
                let op = if value.is_some() { PUT_ELEMENT } else { DELETE_ELEMENT };
                (op, RowName { db, bucket, key }, 0, Some(id), value.unwrap_or_default())
            }
            Self::DropElements(of) => {
                (DROP_ELEMENTS, no_row(of.db, of.bucket), 0, Some(of.id), &[])
            }
            Self::Census(db, census) => {
                expiring = census.expiring.to_le_bytes();
                (CENSUS, no_row(db, 0), census.exact.into(), Some(census.keys), &expiring)
            }
            Self::ClearBucket(Some(db), bucket) => (CLEAR_BUCKET, no_row(db, bucket), 0, None, &[]),
            Self::ClearBucket(None, bucket) => (DROP_BUCKET, no_row(0, bucket), 0, None, &[]),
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
        if let Some(number) = number {
            out.extend(&number.to_le_bytes());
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
            CLEAR | SWAP => Some(header),
            CENSUS if header.value_len != 8 => None,
            PUT..=DROP_BUCKET if header.bucket < BUCKETS => Some(header),
            _ => None,
        }
    }

    #[inline]
    fn has_number(&self) -> bool {
        matches!(self.op, PUT_EXPIRING | PUT_ELEMENT..=CENSUS)
    }

    /// The length of the deadline or id, key and value that follow.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.key_len + self.value_len + if self.has_number() { 8 } else { 0 }
    }

    #[inline]
    pub fn with_body(self, mut body: &[u8]) -> Effect<'_> {
        let number = self.has_number().then(|| body.get_u64_le());
        let (key, mut value) = body.split_at(self.key_len);
        let name = RowName { db: self.db, bucket: self.bucket, key };
        let elements = ElementsName { db: self.db, bucket: self.bucket, id: number.unwrap_or(0) };
        match self.op {
            PUT_ELEMENT => Effect::Element(elements, key, Some(value)),
            DELETE_ELEMENT => Effect::Element(elements, key, None),
            DROP_ELEMENTS => Effect::DropElements(elements),
            CENSUS => {
                let (keys, expiring) = (number.unwrap_or(0), value.get_u64_le());
                Effect::Census(self.db, Census { keys, expiring, exact: self.kind != 0 })
            }
            CLEAR_BUCKET => Effect::ClearBucket(Some(self.db), self.bucket),
            DROP_BUCKET => Effect::ClearBucket(None, self.bucket),
            DELETE => Effect::Delete(name),
            CLEAR => Effect::Clear(self.db),
            SWAP => Effect::Swap(self.db, self.bucket),
            _ => Effect::Put(name, Content { kind: self.kind, deadline: number, value }),
        }
    }
}
