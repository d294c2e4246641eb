//! Whole values from outside: `RESTORE` payloads and backups.

use std::io::Write;

use heatsink_engine::collection::hash::Hash;
use heatsink_engine::collection::list::{End, List};
use heatsink_engine::collection::set::Set;
use heatsink_engine::collection::{Changes, Collection};
use heatsink_engine::{Assembly, Expiry, Piece, Row, Value};

use crate::backup::format::{self, Encoder, Packer, ReadError};
use crate::rdb;

const LIMIT: usize = 16 << 20;
/// The version and the checksum at the end of a payload.
const TRAILER: usize = 10;

/// A sorted set, a stream with a group, a list, a hash and two sets in Redis's packed forms, which
/// Heatsink reads but never writes.
const PACKED: [&[u8]; 6] = [
    b"\x11\x14\x14\0\0\0\x04\0\x81a\x02\x831.5\x04\x81b\x02\x02\x01\xff",
    b"\x15\x01\x10\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01((\0\0\0\x0f\0\x02\x01\0\x01\x01\x01\x81f\
      \x02\0\x01\x02\x01\0\x01\0\x01\x81v\x02\x04\x01\x02\x01\x01\x01\xdf\xff\x02\x07\x01\x04\x01\
      \xff\x02\x02\0\x01\x01\0\0\x02\x01\x01g\x01\x01\x01\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\
      \x09\0\0\0\0\0\0\0\x01\x01\x01c\x09\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\
      \0\0\0\0\0\0\0\x01",
    b"\x12\x01\x02\xc3\x15@K\rK\0\0\0\x03\0\x81a\x02\xc1,\x02\xbcx\xe02\0\x01=\xff",
    b"\x10\x12\x12\0\0\0\x04\0\x81f\x02\x81v\x02\x81n\x02\x05\x01\xff",
    b"\x0b\x10\x04\0\0\0\x02\0\0\0\x01\0\0\0p\x11\x01\0",
    b"\x14\r\r\0\0\0\x02\0\x81a\x02\x81b\x02\xff",
];

fn row_of<C: Collection + Default>(
    len: usize,
    add: impl Fn(&mut C, &[u8], &mut Changes<'_>),
) -> Row {
    let mut collection = C::default();
    (0..len).for_each(|nth| {
        add(&mut collection, format!("e{nth}").as_bytes(), &mut Changes::default())
    });
    Row::of_collection(b"key", Box::new(collection), None)
}

/// Every type, compact and large.
pub fn rows() -> Vec<Row> {
    let mut rows = vec![Row::new(b"key", Value::Plain(b"text"), Some(u64::MAX / 4))];
    for len in [3, 130] {
        rows.extend([
            row_of(len, |it: &mut List, name, changes| it.push(End::Left, name.into(), changes)),
            row_of(len, |it: &mut Set, name, changes| _ = it.insert(name, changes)),
            row_of(len, |it: &mut Hash, name, changes| {
                _ = it.set(name, name, Expiry::At(99), changes)
            }),
        ]);
    }
    let dumps = PACKED.map(|body| rdb::seal(body.to_vec(), 11));
    rows.extend(
        dumps.map(|it| {
            rdb::restore(&it, b"key", None, 0, LIMIT).ok().flatten().expect("it is valid")
        }),
    );
    rows
}

/// Whatever was taken in must be fit to be read, copied and dumped again.
pub fn exercise(row: &Row) {
    if let Ok(payload) = rdb::dump(&row.clone(), LIMIT) {
        _ = rdb::restore(&payload, row.key(), None, 0, LIMIT);
    }
    entries_of(row);
}

/// The first byte is the version.
pub fn restore(input: &[u8]) -> bool {
    let Some((&version, body)) = input.split_first() else { return false };
    let payload = rdb::seal(body.to_vec(), version.into());
    _ = rdb::restore_libraries(&payload, LIMIT);
    rdb::restore(&payload, b"key", None, 0, LIMIT)
        .inspect(|row| row.iter().for_each(exercise))
        .is_ok()
}

pub fn payloads() -> Vec<Vec<u8>> {
    let unsealed = |row: &Row| {
        let payload = rdb::dump(row, LIMIT).expect("it is small");
        let (body, trailer) = payload.split_at(payload.len() - TRAILER);
        [&trailer[..1], body].concat()
    };
    rows().iter().map(unsealed).chain(PACKED.map(|body| [&[11], body].concat())).collect()
}

/// The input is tried as a file, and as the entries within one.
pub fn read_backup(input: &[u8]) -> bool {
    let read = |file: &[u8]| {
        let (mut open, mut is_sound) = (None::<Assembly>, true);
        let read = format::read(file, |piece| {
            match piece {
                Piece::Element(name, value) => _ = open.take_if(|it| it.add(name, value).is_err()),
                Piece::Key(head) => {
                    open.take().into_iter().for_each(|it| exercise(&it.finish()));
                    open = Assembly::new(head).ok();
                }
            }
            is_sound &= open.is_some();
            Ok::<_, ReadError>(())
        });
        open.into_iter().for_each(|it| exercise(&it.finish()));
        read.is_ok() && is_sound
    };
    read(input) || read(&Packer::default().pack(input))
}

fn entries_of(row: &Row) -> Vec<u8> {
    let mut entries = Vec::new();
    let mut encoder = Encoder::new(|block| entries.write_all(&block));
    let written = row.each_piece(0, |piece| encoder.add(piece)).and_then(|()| encoder.finish());
    written.expect("a vector takes any write");
    entries
}

pub fn backups() -> Vec<Vec<u8>> {
    rows().iter().map(entries_of).collect()
}
