//! Which rows of the tree belong to which database.

use bytes::{Buf, BufMut, TryGetError};

use super::BUCKETS;

/// One version of a database, or of a bucket in it: a clear moves it to a number never used before.
pub(super) type Generation = u64;

/// How many keys a database holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// All keys.
    pub keys: u64,
    /// Those with a deadline.
    pub expiring: u64,
    /// Whether the counts can be relied on.
    pub exact: bool,
}

/// A database that has been written to since it was last cleared.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Database {
    generation: Generation,
    /// Empty until a bucket is cleared alone, and from then on the generation of each.
    buckets: Vec<Generation>,
    census: Census,
}

impl Database {
    #[inline]
    fn generation_of(&self, bucket: u16) -> Generation {
        self.buckets.get(usize::from(bucket)).copied().unwrap_or(self.generation)
    }

    fn set_generation(&mut self, bucket: u16, generation: Generation) {
        self.buckets.resize(BUCKETS.into(), self.generation);
        self.buckets[usize::from(bucket)] = generation;
    }

    fn cleared_buckets(&self) -> impl Iterator<Item = (u16, Generation)> {
        (0..).zip(self.buckets.iter().copied()).filter(|it| it.1 != self.generation)
    }
}

/// Which generation each database is at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Databases {
    by_number: Vec<Option<Database>>,
    next_generation: Generation,
}

impl Databases {
    #[inline]
    fn slot(&mut self, db: u16) -> &mut Option<Database> {
        if usize::from(db) >= self.by_number.len() {
            self.by_number.resize(usize::from(db) + 1, None);
        }
        &mut self.by_number[usize::from(db)]
    }

    #[inline]
    fn get(&self, db: u16) -> Option<&Database> {
        self.by_number.get(usize::from(db))?.as_ref()
    }

    /// The generation of a bucket of `db`, unless the database is known to be empty.
    #[inline]
    pub fn generation(&self, db: u16, bucket: u16) -> Option<Generation> {
        Some(self.get(db)?.generation_of(bucket))
    }

    /// The generation that takes a new row.
    #[inline]
    pub fn generation_for_put(&mut self, db: u16, bucket: u16) -> Generation {
        self.generation(db, bucket).unwrap_or_else(|| {
            let generation = self.fresh_generation();
            let census = Census::default();
            *self.slot(db) = Some(Database { generation, buckets: Vec::new(), census });
            generation
        })
    }

    fn fresh_generation(&mut self) -> Generation {
        self.next_generation += 1;
        self.next_generation - 1
    }

    pub fn clear(&mut self, db: u16) {
        *self.slot(db) = None;
    }

    /// Clears a bucket in one database, or in all.
    pub fn clear_bucket(&mut self, db: Option<u16>, bucket: u16) {
        let numbers = self.iter().map(|it| it.0).filter(|&it| db.is_none_or(|db| db == it));
        for db in numbers.collect::<Vec<_>>() {
            let generation = self.fresh_generation();
            let database = self.slot(db).as_mut().expect("it was just listed");
            database.set_generation(bucket, generation);
            database.census.exact = false;
        }
    }

    pub fn swap(&mut self, a: u16, b: u16) {
        self.slot(a.max(b));
        self.by_number.swap(a.into(), b.into());
    }

    pub fn census(&self, db: u16) -> Option<Census> {
        Some(self.get(db)?.census)
    }

    pub fn set_census(&mut self, db: u16, census: Census) {
        if let Some(database) = self.slot(db) {
            database.census = census;
        }
    }

    /// For when expired rows have gone without a trace in the log.
    pub fn doubt_expiring_keys(&mut self) {
        for Database { census, .. } in self.by_number.iter_mut().flatten() {
            census.exact &= census.expiring == 0;
        }
    }

    pub fn numbers(&self) -> impl Iterator<Item = u16> {
        self.iter().map(|(db, _)| db)
    }

    fn iter(&self) -> impl Iterator<Item = (u16, &Database)> {
        (0..=u16::MAX).zip(&self.by_number).filter_map(|(db, slot)| Some((db, slot.as_ref()?)))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.next_generation);
        out.put_u32_le(self.iter().count() as u32);
        for (db, database) in self.iter() {
            out.put_u16_le(db);
            out.put_u64_le(database.generation);
            out.put_u64_le(database.census.keys);
            out.put_u64_le(database.census.expiring);
            out.put_u8(database.census.exact.into());
            out.put_u16_le(database.cleared_buckets().count() as u16);
            for (bucket, generation) in database.cleared_buckets() {
                out.put_u16_le(bucket);
                out.put_u64_le(generation);
            }
        }
    }

    pub fn decode(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let mut databases = Self { next_generation: bytes.try_get_u64_le()?, ..Self::default() };
        for _ in 0..bytes.try_get_u32_le()? {
            let (db, generation) = (bytes.try_get_u16_le()?, bytes.try_get_u64_le()?);
            let (keys, expiring) = (bytes.try_get_u64_le()?, bytes.try_get_u64_le()?);
            let census = Census { keys, expiring, exact: bytes.try_get_u8()? != 0 };
            let mut database = Database { generation, buckets: Vec::new(), census };
            for _ in 0..bytes.try_get_u16_le()? {
                database.set_generation(bytes.try_get_u16_le()? % BUCKETS, bytes.try_get_u64_le()?);
            }
            *databases.slot(db) = Some(database);
        }
        Ok(databases)
    }
}

/// [`Databases`] that no longer change, and can be looked up by generation.
#[derive(Default)]
pub(super) struct Directory {
    pub databases: Databases,
    by_generation: foldhash::HashMap<Generation, u16>,
}

impl Directory {
    pub fn new(databases: Databases) -> Self {
        let mut by_generation = foldhash::HashMap::default();
        for (db, database) in databases.iter() {
            by_generation.insert(database.generation, db);
            by_generation.extend(database.cleared_buckets().map(|it| (it.1, db)));
        }
        Self { databases, by_generation }
    }

    /// Whether some bucket may still be at `generation`.
    pub fn uses(&self, generation: Generation) -> bool {
        self.by_generation.contains_key(&generation)
    }

    /// The database of the rows at this place, or `None` if they were cleared.
    #[inline]
    pub fn database_at(&self, (bucket, generation): (u16, Generation)) -> Option<u16> {
        let db = *self.by_generation.get(&generation)?;
        (self.databases.generation(db, bucket) == Some(generation)).then_some(db)
    }
}
