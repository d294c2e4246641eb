//! Measures one shard's storage under writes to random 16-byte keys with 64-byte values.
//!
//! `storage_load DIR [WRITES [KEYS [WRITES_PER_BATCH [BATCHES_PER_SECOND]]]]`. DIR must not exist,
//! and is removed at the end. Confine it with `taskset` to see the cost on one core.

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use heatsink_engine::storage::{
    BUCKETS, DEFAULT_CHECKPOINT_BYTES, Options, Records, ShardStore, Store,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn bucket_of(key: &[u8]) -> u16 {
    crc32fast::hash(key) as u16 % BUCKETS
}

fn open(dir: PathBuf) -> Result<ShardStore> {
    let checkpoint_bytes = DEFAULT_CHECKPOINT_BYTES;
    let options = Options { dir, shards: 1, shard_of: |_, _| 0, checkpoint_bytes };
    Ok(Store::open(options)?.into_shards().remove(0))
}

fn print_usage_of_threads(writes: u64) -> Result<()> {
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        let name = fs::read_to_string(task.join("comm"))?;
        let schedstat = fs::read_to_string(task.join("schedstat"))?;
        let cpu_ns: u64 = schedstat.split(' ').next().unwrap_or_default().parse()?;
        println!("CPU of {}: {} ns a write", name.trim(), cpu_ns / writes);
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak memory: {}", peak.unwrap_or_default().trim());
    Ok(())
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let dir = PathBuf::from(args.next().ok_or("name a folder that does not exist yet")?);
    let mut number = |default: u64| args.next().map_or(Ok(default), |text| text.parse());
    let (writes, keys) = (number(50_000_000)?, number(1_000_000)?);
    let (per_batch, per_second) = (number(400)?, number(3_500)?);
    fs::create_dir(&dir)?;

    let opening = Instant::now();
    let shard = open(dir.clone())?;
    println!("first start: {:.1?}", opening.elapsed());
    let writer = thread::current();
    let mut log = shard.start(None, Box::new(move || writer.unpark()))?;
    let mut records = Records::new(bucket_of);
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = [0; 64];
    let (started, mut waited) = (Instant::now(), Duration::ZERO);
    for batch in 0..writes / per_batch {
        let due = started + Duration::from_secs_f64(batch as f64 / per_second as f64);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        for _ in 0..per_batch {
            random.fill(&mut value);
            let key = format!("key:{:012}", random.u64(..keys));
            records.put(0, key.as_bytes(), None, &value);
        }
        records.seal(None);
        while records.sealed_bytes() > 0 && log.failure().is_none() {
            if let Some(write) = log.next_write(&mut records) {
                let result = write.perform();
                log.written(write, result);
                log.commit(|_| {});
            } else {
                let waiting = Instant::now();
                thread::park();
                waited += waiting.elapsed();
            }
        }
    }
    let elapsed = started.elapsed();
    println!("{:.0} writes a second for {elapsed:.1?}", writes as f64 / elapsed.as_secs_f64());
    println!("waited for a segment: {waited:.1?}");
    print_usage_of_threads(writes)?;
    let closing = Instant::now();
    log.close()?;
    println!("close: {:.1?}", closing.elapsed());

    let (recovering, mut rows) = (Instant::now(), 0);
    let shard = open(dir.clone())?;
    let recovered = recovering.elapsed();
    shard.load(|_| {
        rows += 1;
        Ok(())
    })?;
    println!(
        "recovery: {recovered:.1?}, then {rows} rows in {:.1?}",
        recovering.elapsed() - recovered
    );
    drop(shard);
    Ok(fs::remove_dir_all(dir)?)
}
