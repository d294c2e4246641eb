//! Writes a value in RDB's plain forms.

use heatsink_engine::Row;
use heatsink_engine::collection::hash::Hash;
use heatsink_engine::collection::list::{End, List};
use heatsink_engine::collection::set::Set;
use heatsink_engine::collection::sorted_set::{Order, SortedSet};
use heatsink_engine::collection::{Collection, Kind};

use super::{Error, Result, form};

/// Past its limit it takes no more bytes.
pub struct Output {
    bytes: Vec<u8>,
    limit: usize,
    fits: bool,
}

fn typed<C: Collection>(row: &Row) -> &C {
    row.collection().expect("a row holds what its kind says")
}

impl Output {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, fits: true }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        if self.fits { Ok(self.bytes) } else { Err(Error::TooLarge(self.limit)) }
    }

    /// Like the other writers, it returns whether there is any point in going on.
    pub fn raw(&mut self, bytes: &[u8]) -> bool {
        self.fits &= self.bytes.len() + bytes.len() <= self.limit;
        if self.fits {
            self.bytes.extend_from_slice(bytes);
        }
        self.fits
    }

    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    /// Replaces bytes that have been written.
    pub fn patch(&mut self, position: usize, bytes: &[u8]) {
        if self.fits {
            self.bytes[position..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    pub fn length(&mut self, len: u64) -> bool {
        match len {
            ..0x40 => self.raw(&[len as u8]),
            0x40..0x4000 => self.raw(&(0x4000 | len as u16).to_be_bytes()),
            0x4000..0x1_0000_0000 => self.raw(&[0x80]) && self.raw(&(len as u32).to_be_bytes()),
            _ => self.raw(&[0x81]) && self.raw(&len.to_be_bytes()),
        }
    }

    pub fn string(&mut self, bytes: &[u8]) -> bool {
        self.length(bytes.len() as u64) && self.raw(bytes)
    }

    /// Writes the number of the value's form and then the value, and returns that number.
    pub fn value(&mut self, row: &Row) -> u8 {
        let expiring = row.any_collection().is_some_and(|it| it.next_deadline().is_some());
        let form = match row.kind() {
            Kind::String => form::STRING,
            Kind::List => form::LIST,
            Kind::Set => form::SET,
            Kind::SortedSet => form::ZSET,
            Kind::Hash if expiring && has_deadlines(typed(row)) => form::VALKEY_HASH_EXPIRING,
            Kind::Hash => form::HASH,
            Kind::Stream => form::STREAM_3,
        };
        self.raw(&[form]);
        match row.kind() {
            Kind::String => _ = self.string(&row.value()),
            Kind::List => {
                let list: &List = typed(row);
                self.length(list.len() as u64);
                list.walk(0..list.len(), End::Left, |element| self.string(&element));
            }
            Kind::Set => {
                let members = typed::<Set>(row).entries();
                self.length(members.len() as u64);
                members.each(|member, _| self.string(member));
            }
            Kind::SortedSet => {
                let set: &SortedSet = typed(row);
                self.length(set.len() as u64);
                // A skip list loads fastest from the highest score down.
                set.walk(0..set.len(), Order::Falling, |member, score| {
                    self.string(member) && self.raw(&score.to_le_bytes())
                });
            }
            Kind::Hash => self.hash(typed(row), form == form::VALKEY_HASH_EXPIRING),
            Kind::Stream => self.stream(typed(row)),
        }
        form
    }

    fn hash(&mut self, hash: &Hash, with_deadlines: bool) {
        self.length(hash.entries().len() as u64);
        hash.entries().each(|name, value| {
            // All bits set is -1, which stands for none.
            let deadline = || hash.get(name).and_then(|field| field.deadline).unwrap_or(u64::MAX);
            self.string(name)
                && self.string(&value)
                && (!with_deadlines || self.raw(&deadline().to_le_bytes()))
        });
    }
}

fn has_deadlines(hash: &Hash) -> bool {
    !hash.entries().each(|name, _| hash.get(name).is_none_or(|field| field.deadline.is_none()))
}
