//! Keys and values in a form that does not depend on a shard, an engine or a data folder.

use crate::collection::{self, Collection, Kind, Malformed};
use crate::journal::HAS_ELEMENTS;
use crate::key::Db;
use crate::row::{Millis, Row};

/// A key, with all of its value or with the header that its elements follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head<'a> {
    /// The database.
    pub db: Db,
    /// The key.
    pub key: &'a [u8],
    /// The number of a [`Kind`].
    pub kind: u8,
    /// Whether `value` is only a header.
    pub has_elements: bool,
    /// When the key expires.
    pub deadline: Option<Millis>,
    /// A string, or a collection's header.
    pub value: &'a [u8],
}

/// One item of a stream of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Begins a key.
    Key(Head<'a>),
    /// The name and the value of an element of the last key.
    Element(&'a [u8], &'a [u8]),
}

impl<'a> Head<'a> {
    /// From a row as storage holds it. Also gives the id of its elements, if it has any.
    pub fn of_stored(
        db: Db,
        key: &'a [u8],
        kind: u8,
        deadline: Option<Millis>,
        value: &'a [u8],
    ) -> Result<(Self, Option<u64>), Malformed> {
        let head = Self { db, key, kind, has_elements: false, deadline, value };
        if kind & HAS_ELEMENTS == 0 {
            return Ok((head, None));
        }
        let (id, value) = value.split_first_chunk().ok_or(Malformed)?;
        let head = Self { kind: kind & !HAS_ELEMENTS, has_elements: true, value, ..head };
        Ok((head, Some(u64::from_be_bytes(*id))))
    }
}

impl Row {
    /// Passes on the row as a key of `db` and its elements, up to the first error.
    pub fn each_piece<E>(
        &self,
        db: Db,
        mut each: impl FnMut(Piece<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (key, kind, deadline) = (self.key(), self.kind() as u8, self.deadline());
        let head = Head { db, key, kind, has_elements: false, deadline, value: &[] };
        let Some(collection) = self.any_collection() else {
            return each(Piece::Key(Head { value: &self.value(), ..head }));
        };
        let (mut header, has_elements) = (Vec::new(), !collection.is_compact());
        collection.header(&mut header);
        let mut outcome = each(Piece::Key(Head { has_elements, value: &header, ..head }));
        if has_elements {
            collection.each_element(&mut |name, value| {
                if outcome.is_ok() {
                    outcome = each(Piece::Element(name, value));
                }
            });
        }
        outcome
    }
}

/// A row that is being put together from its pieces.
pub struct Assembly(Stage);

enum Stage {
    String(Row),
    Collection(Box<[u8]>, Box<dyn Collection>, Option<Millis>),
}

impl Assembly {
    /// Starts with the key.
    pub fn new(head: Head<'_>) -> Result<Self, Malformed> {
        if head.kind == Kind::String as u8 && !head.has_elements {
            return Ok(Self(Stage::String(Row::new(head.key, head.value.into(), head.deadline))));
        }
        let mut collection = collection::empty(head.kind)?;
        collection.set_header(head.value)?;
        Ok(Self(Stage::Collection(head.key.into(), collection, head.deadline)))
    }

    /// Adds an element.
    pub fn add(&mut self, name: &[u8], value: &[u8]) -> Result<(), Malformed> {
        let Stage::Collection(_, collection, _) = &mut self.0 else { return Err(Malformed) };
        collection.set_element(name, Some(value))
    }

    /// The row, once all its elements have been added.
    pub fn finish(self) -> Row {
        match self.0 {
            Stage::String(row) => row,
            Stage::Collection(key, it, deadline) => Row::of_collection(&key, it, deadline),
        }
    }
}
