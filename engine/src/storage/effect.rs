//! The changes that a record holds, and their encoding.

use super::buffer::Aligned;

const PUT: u8 = 1;
const PUT_EXPIRING: u8 = 2;
const DELETE: u8 = 3;
const CLEAR: u8 = 4;
const SWAP: u8 = 5;

/// The type byte of a string. Other values are free for collections.
pub(super) const STRING: u8 = 0;

/// Operation, type, database, bucket, epoch, key length and value length.
const HEADER: usize = 18;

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
    Put { name: RowName<'a>, kind: u8, deadline: Option<u64>, value: &'a [u8] },
    Delete(RowName<'a>),
    Clear(u16),
    Swap(u16, u16),
}

impl<'a> Effect<'a> {
    #[inline(always)]
    pub fn encode(self, out: &mut Aligned) {
        let no_row = |db, bucket| RowName { db, bucket, key: &[] };
        let (op, name, kind, deadline, value): (_, _, _, _, &'a [u8]) = match self {
            Self::Put { name, kind, deadline, value } => {
                (if deadline.is_some() { PUT_EXPIRING } else { PUT }, name, kind, deadline, value)
            }
            Self::Delete(name) => (DELETE, name, 0, None, &[]),
            Self::Clear(db) => (CLEAR, no_row(db, 0), 0, None, &[]),
            Self::Swap(a, b) => (SWAP, no_row(a, b), 0, None, &[]),
        };
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("rows are under 4 GiB");
        let mut header = [0; HEADER];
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
