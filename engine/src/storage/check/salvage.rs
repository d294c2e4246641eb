//! Copies what is sound into a new layout, and keeps the damaged one aside.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Checked, Inspection, log};
use crate::storage::effect::{Effect, RowName};
use crate::storage::error::{Context, Result};
use crate::storage::manifest::Manifest;
use crate::storage::reader::Position;
use crate::storage::store::{Start, each_shard};
use crate::storage::tree::Tree;
use crate::storage::{BUCKETS, Meter, checkpoint, files};

const ASIDE: &str = "damaged-";
const REPORT: &str = "lost.txt";

impl Inspection {
    /// Makes the folder one that starts. Returns the folder within it that has the original files
    /// and a list of what was lost. After a crash it can be run again.
    pub fn salvage(self, meter: &dyn Meter) -> Result<PathBuf> {
        let (dir, last) = (&self.options.dir, &self.manifest);
        let number = files::numbered(dir, ASIDE)?.last().map_or(1, |last| last + 1);
        let aside = files::numbered_path(dir, ASIDE, number);
        files::make_folder(&aside)?;
        for original in [Manifest::path(dir), last.layout_folder(dir)] {
            link(&original, &aside)?;
        }
        self.write_report(&aside.join(REPORT))?;
        files::sync(&aside)?;

        // If it had to be deduced, a second layout would make that impossible the next time.
        last.write(dir)?;
        last.remove_other_layouts(dir)?;
        let next = Manifest { boot: last.boot + 1, layout: last.layout + 1, ..last.clone() };
        files::make_folder(&next.layout_folder(dir))?;
        let start = Start::new(self.options.clone(), self.lock.clone(), meter)?;
        let lost = self.shards.iter().map(|it| it.lost_buckets.len() as u64).sum::<u64>();
        meter.begin("Salvaging", u64::from(BUCKETS) - lost);
        let trees = each_shard(dir, &self.shards, |shard, checked| {
            salvage_shard(&start, &next, shard, checked)
        });
        let trees = trees.or_else(|error| last.remove_other_layouts(dir).and(Err(error)))?;
        start.begin_boot(&next, trees).map(|_| aside)
    }

    fn write_report(&self, path: &Path) -> Result<()> {
        let mut out = BufWriter::new(files::creating().open(path).doing("create", path)?);
        let findings = self.damage.iter().map(|damage| damage.finding());
        let mut lines = findings.chain(self.losses().into_iter().map(|it| format!("Lost in {it}")));
        lines.try_for_each(|line| writeln!(out, "{line}")).doing("write", path)?;
        for (shard, checked) in self.shards.iter().enumerate() {
            log::each_dropped(checked, |seq, effect| {
                let record = format!("Lost in shard {shard}, record {seq}");
                describe(&mut out, &record, effect).doing("write", path)
            })?;
        }
        out.flush().and_then(|()| out.get_ref().sync_all()).doing("write", path)
    }
}

/// Elements are left out: their collection's row is in the same record.
fn describe(out: &mut impl Write, record: &str, effect: Effect<'_>) -> io::Result<()> {
    match effect {
        Effect::Put(RowName { db, key, .. }, _) | Effect::Delete(RowName { db, key, .. }) => {
            writeln!(out, "{record}: a write to \"{}\" in database {db}", key.escape_ascii())
        }
        Effect::Clear(db) => writeln!(out, "{record}: a flush of database {db}"),
        Effect::Swap(a, b) => writeln!(out, "{record}: a swap of databases {a} and {b}"),
        Effect::ClearBucket(_, bucket) => writeln!(out, "{record}: a flush of bucket {bucket}"),
        Effect::Element(..) | Effect::DropElements(..) | Effect::Census(..) => Ok(()),
    }
}

fn salvage_shard(start: &Start<'_>, next: &Manifest, shard: u16, of: &Checked) -> Result<Tree> {
    let mut tree = Tree::create(&next.shard_folder(&start.options.dir, shard))?;
    let sound = next.buckets_of(shard).filter(|bucket| !of.lost_buckets.contains(bucket));
    let sound: Vec<_> = sound.filter_map(|bucket| Some((bucket, of.tree.as_ref()?))).collect();
    tree.copy(&sound, (of.log.boot, of.checkpoint()), start.meter)?;
    let checkpoint_bytes = start.options.checkpoint_bytes_among(next.shards);
    while tree.position(of.log.boot).seq < of.kept {
        checkpoint::advance(&mut tree, &of.log, of.kept, checkpoint_bytes)?;
    }
    // The log may have edited collections there, whose other elements are gone.
    let mut fold = tree.start_fold();
    of.lost_buckets.iter().for_each(|&bucket| fold.apply(Effect::ClearBucket(None, bucket)));
    tree.ingest(fold, next.boot, Position::START)?;
    Ok(tree)
}

/// Gives a file, or each file below a folder, a second name in `into`. That takes no space, and
/// reads nothing that might fail.
fn link(from: &Path, into: &Path) -> Result<()> {
    let to = into.join(from.file_name().expect("it is an entry of a folder"));
    if from.is_dir() {
        files::make_folder(&to)?;
        files::entries(from)?.iter().try_for_each(|entry| link(entry, &to))?;
        files::sync(&to)
    } else if !from.exists() || fs::hard_link(from, &to).is_ok() {
        Ok(())
    } else {
        fs::copy(from, &to).doing("copy", from)?;
        files::sync(&to)
    }
}
