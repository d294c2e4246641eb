//! Decodes every row of a tree, and finds the buckets that cannot be read.

use std::collections::BTreeSet;

use super::{Checked, Findings};
use crate::collection::Malformed;
use crate::journal::begin_collection;
use crate::storage::Meter;
use crate::storage::effect::STRING;
use crate::storage::error::Result;
use crate::storage::tree::{Tree, lock};

/// Returns the number of keys.
fn read_bucket(tree: &Tree, bucket: u16) -> Result<u64> {
    let (snapshot, mut keys) = (tree.snapshot(), 0);
    for db in tree.databases() {
        for row in snapshot.rows(db, bucket, None) {
            let row = row?;
            let (kind, value) = (row.kind(), row.value()?);
            if kind != STRING {
                let begun = begin_collection(kind, &value);
                let (id, mut collection) = begun.map_err(|Malformed| snapshot.malformed())?;
                if id != 0 {
                    let add = |name: &[u8], value: &[u8]| collection.set_element(name, Some(value));
                    snapshot.elements(db, bucket, id, add)?;
                }
            }
            keys += 1;
        }
    }
    Ok(keys)
}

/// Reads the shard's `buckets`, and returns the number of keys in those that are sound.
///
/// A bucket is lost whole. Without the rows that cannot be read, older ones would show through, and
/// collections would lack elements.
pub fn check(
    checked: &mut Checked,
    buckets: &BTreeSet<u16>,
    findings: &Findings,
    meter: &dyn Meter,
) -> Result<u64> {
    let Checked { tree, lost_buckets, .. } = checked;
    lost_buckets.retain(|bucket| buckets.contains(bucket));
    // A salvage also reads the blocks that hold only rows of no use.
    let is_thorough = !lock(&findings.0).is_empty();
    let (occupied, mut keys) = (tree.as_ref().map(Tree::occupied_buckets), 0);
    for &bucket in buckets {
        let tree = tree.as_ref().filter(|_| !lost_buckets.contains(&bucket));
        let read = tree.map(|tree| {
            if occupied.as_ref().is_some_and(|it| !it.contains(&bucket)) {
                return Ok(Some(0));
            }
            let tried = if is_thorough { tree.try_bucket(bucket) } else { Ok(()) };
            findings.sift(tried.and_then(|()| read_bucket(tree, bucket)))
        });
        match read.transpose()?.flatten() {
            Some(count) => keys += count,
            None => _ = lost_buckets.insert(bucket),
        }
        meter.advance(1);
    }
    Ok(keys)
}
