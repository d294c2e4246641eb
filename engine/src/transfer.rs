//! One bucket's changes as they travel to its other copies.
//!
//! Unlike the log's effects these name a collection by its key, since each copy numbers its own.

use bytes::BufMut;

use crate::collection::{Collection, Kind, Malformed};
use crate::key::{DATABASES, Db};
use crate::row::{Millis, Row};
use crate::storage::BucketOf;

const CLEAR: u8 = 1;
const DELETE: u8 = 2;
const STRING: u8 = 3;
const WHOLE: u8 = 4;
const PATCH: u8 = 5;

/// In place of a length: the end of the elements, or an element that is removed.
const ABSENT: u32 = u32::MAX;
const NEVER: Millis = Millis::MAX;

/// What happens to one key.
pub(crate) enum Change<'a> {
    Delete,
    String(Option<Millis>, &'a [u8]),
    /// It becomes a new collection.
    Whole(Contents<'a>),
    /// Its collection changes.
    Patch(Contents<'a>),
}

pub(crate) struct Contents<'a> {
    pub deadline: Option<Millis>,
    pub kind: u8,
    pub header: &'a [u8],
    elements: &'a [u8],
}

pub(crate) enum Entry<'a> {
    /// The bucket's keys in this database are deleted.
    Clear(Db),
    Key(Db, &'a [u8], Change<'a>),
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.extend_from_slice(bytes);
}

/// Puts what `write` appends, or [`ABSENT`] if it returns false.
fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> bool) {
    let start = out.len() + size_of::<u32>();
    out.put_u32_le(ABSENT);
    if write(out) {
        let len = (out.len() - start) as u32;
        out[start - size_of::<u32>()..start].copy_from_slice(&len.to_le_bytes());
    }
}

fn put_start(out: &mut Vec<u8>, op: u8, db: Db, row: &Row) {
    out.extend_from_slice(&[op, db as u8]);
    put_bytes(out, row.key());
    out.put_u64_le(row.deadline().unwrap_or(NEVER));
}

fn put_header(out: &mut Vec<u8>, collection: &dyn Collection) {
    out.push(collection.kind() as u8);
    put_with(out, |out| {
        collection.header(out);
        true
    });
}

pub(crate) fn put_clear(out: &mut Vec<u8>, db: Db) {
    out.extend_from_slice(&[CLEAR, db as u8]);
}

pub(crate) fn put_delete(out: &mut Vec<u8>, db: Db, key: &[u8]) {
    out.extend_from_slice(&[DELETE, db as u8]);
    put_bytes(out, key);
}

/// Puts all of a row.
pub(crate) fn put_row(out: &mut Vec<u8>, db: Db, row: &Row) {
    let Some(parts) = row.parts() else {
        put_start(out, STRING, db, row);
        return put_bytes(out, &row.value());
    };
    put_start(out, WHOLE, db, row);
    put_header(out, &*parts.collection);
    if !parts.collection.is_compact() {
        parts.collection.each_element(&mut |name, value| {
            put_bytes(out, name);
            put_bytes(out, value);
        });
    }
    out.put_u32_le(ABSENT);
}

/// Puts what has changed in a row since the last log record.
pub(crate) fn put_change<'a>(
    out: &mut Vec<u8>,
    db: Db,
    row: &Row,
    dirty_elements: impl Iterator<Item = &'a [u8]>,
) {
    match row.parts().filter(|it| it.id != 0 && !it.collection.is_compact()) {
        Some(_) => put_patch(out, db, row, dirty_elements),
        None => put_row(out, db, row),
    }
}

/// Puts some elements of a collection that is not compact.
pub(crate) fn put_patch<'a>(
    out: &mut Vec<u8>,
    db: Db,
    row: &Row,
    names: impl Iterator<Item = &'a [u8]>,
) {
    let parts = row.parts().expect("only a collection has elements");
    put_start(out, PATCH, db, row);
    put_header(out, &*parts.collection);
    for name in names {
        put_bytes(out, name);
        put_with(out, |out| parts.collection.element(name, out));
    }
    out.put_u32_le(ABSENT);
}

/// Reads entries, and after a fault nothing more.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    fn optional(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match u32::from_le_bytes(self.array()?) {
            ABSENT => Ok(None),
            len => self.0.split_off(..len as usize).map(Some).ok_or(Malformed),
        }
    }

    fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        self.optional()?.ok_or(Malformed)
    }

    fn deadline(&mut self) -> Result<Option<Millis>, Malformed> {
        Ok(Some(Millis::from_le_bytes(self.array()?)).filter(|&deadline| deadline != NEVER))
    }

    fn contents(&mut self) -> Result<Contents<'a>, Malformed> {
        let (deadline, [kind], header) = (self.deadline()?, self.array()?, self.bytes()?);
        let elements = self.0;
        while self.optional()?.is_some() {
            self.optional()?;
        }
        let contents = Contents { deadline, kind, header, elements };
        (usize::from(kind) < Kind::ALL.len()).then_some(contents).ok_or(Malformed)
    }

    fn entry(&mut self) -> Result<Entry<'a>, Malformed> {
        let [op, db] = self.array()?;
        let db = Some(Db::from(db)).filter(|&db| db < DATABASES).ok_or(Malformed)?;
        if op == CLEAR {
            return Ok(Entry::Clear(db));
        }
        let key = self.bytes()?;
        let change = match op {
            DELETE => Change::Delete,
            STRING => Change::String(self.deadline()?, self.bytes()?),
            WHOLE => Change::Whole(self.contents()?),
            PATCH => Change::Patch(self.contents()?),
            _ => return Err(Malformed),
        };
        Ok(Entry::Key(db, key, change))
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Entry<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.entry().inspect_err(|_| self.0 = &[]))
    }
}

impl<'a> Contents<'a> {
    /// Whether any of its elements make a collection without the others. Such a one is copied in
    /// patches.
    pub fn is_divisible(&self) -> bool {
        matches!(Kind::ALL[usize::from(self.kind)], Kind::Hash | Kind::Set | Kind::SortedSet)
    }

    /// The name of each element, with its value unless it is removed.
    pub fn elements(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut reader = Reader(self.elements);
        std::iter::from_fn(move || Some((reader.optional().ok()??, reader.optional().ok()?)))
    }
}

/// Checks that `changes` can be read, and name only keys of `bucket`.
pub fn check_changes(changes: &[u8], bucket: u16, bucket_of: BucketOf) -> Result<(), Malformed> {
    Reader(changes).try_for_each(|entry| match entry? {
        Entry::Key(_, key, _) if bucket_of(key) != bucket => Err(Malformed),
        _ => Ok(()),
    })
}
