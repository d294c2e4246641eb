//! Deals the buckets to another number of shards, in a new layout beside the old.

use std::sync::Arc;

use super::error::{Result, StorageError};
use super::files;
use super::manifest::Manifest;
use super::reader::Position;
use super::store::{Start, each_shard};
use super::tree::Tree;

/// Makes the trees of `next` from `old`, those of `last`, with a thread for each. Nothing refers to
/// them until the manifest is replaced.
pub(super) fn rewrite(
    start: &Start<'_>,
    (last, old): (&Manifest, &[Tree]),
    next: &Manifest,
) -> Result<Vec<Tree>> {
    let dir = &start.options.dir;
    last.remove_other_layouts(dir)?;
    let occupied = each_shard(dir, old, |shard, tree| {
        last.log_folder(dir, shard).remove_before(tree.position(last.boot).segment)?;
        let buckets = tree.occupied_buckets();
        Ok(last.buckets_of(shard).filter(move |it| buckets.contains(it)).map(move |it| (it, tree)))
    })?;
    let mut buckets: Vec<_> = occupied.into_iter().flatten().collect();
    buckets.sort_unstable_by_key(|(bucket, _)| *bucket);
    let what = format!("Moving the data from {} cores to {}", last.shards, next.shards);
    start.meter.begin(&what, buckets.len() as u64);
    copy(start, &buckets, next).or_else(|error| {
        last.remove_other_layouts(dir)?;
        if old.is_empty() || !error.is_lack_of_room() {
            return Err(error);
        }
        let bytes = old.iter().map(|tree| tree.stats().disk_bytes).sum();
        Err(StorageError::NoRoomToMove { cores: last.shards, bytes, source: Arc::new(error) })
    })
}

fn copy(start: &Start<'_>, buckets: &[(u16, &Tree)], next: &Manifest) -> Result<Vec<Tree>> {
    let dir = &start.options.dir;
    files::make_folder(&next.layout_folder(dir))?;
    each_shard(dir, 0..next.shards, |shard, _| {
        let mut buckets = buckets.to_vec();
        buckets.retain(|(bucket, _)| next.shard_of_bucket[usize::from(*bucket)] == shard);
        let tree = Tree::create(&next.shard_folder(dir, shard))?;
        tree.copy(&buckets, (next.boot, Position::START), start.meter).map(|()| tree)
    })
}
