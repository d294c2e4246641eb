//! Measures one shard's storage under writes to random 16-byte keys, and then reads of them.
//!
//! `storage_load DIR [NAME=NUMBER]...`, with the names in `DEFAULTS`. DIR must not exist, and is
//! removed at the end. Confine it with `taskset` to see the cost on one core.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, thread};

use heatsink_engine::storage::{
    BUCKETS, DEFAULT_CHECKPOINT_BYTES, Log, Options, Records, ShardStore, Store, TreeHandle,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULTS: [(&str, u64); 7] = [
    ("writes", 24_000_000),
    ("keys", 1_000_000),
    ("value-bytes", 64),
    ("batch", 2_000),
    ("memory-mib", 0),
    ("reads", 300_000),
    // 1 leaves the log as kill -9 would.
    ("crash", 0),
];

fn bucket_of(key: &[u8]) -> u16 {
    crc32fast::hash(key) as u16 % BUCKETS
}

fn key(mut number: u64) -> [u8; 16] {
    let mut key = *b"key:000000000000";
    for digit in key[4..].iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    key
}

/// Records of known fields and random digits. LZ4 takes off about a third.
fn text(random: &mut fastrand::Rng) -> Vec<u8> {
    let fields = ["id", "user_id", "created_at", "session", "price", "token", "order", "region"];
    let field = |_| format!("\"{}\":\"{:x}\",", fields[random.usize(..8)], random.u64(..1 << 48));
    (0..400_000).map(field).collect::<String>().into_bytes()
}

fn open(dir: PathBuf) -> Result<ShardStore> {
    let checkpoint_bytes = DEFAULT_CHECKPOINT_BYTES;
    let options = Options { dir, shards: 1, shard_of: |_, _| 0, checkpoint_bytes };
    Ok(Store::open(options)?.into_shards().remove(0))
}

/// The CPU time of each thread so far, in nanoseconds.
fn cpu_times() -> Result<HashMap<String, u64>> {
    let mut times = HashMap::new();
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        let schedstat = fs::read_to_string(task.join("schedstat"))?;
        let cpu_ns = schedstat.split(' ').next().unwrap_or_default().parse()?;
        times.insert(fs::read_to_string(task.join("comm"))?.trim().into(), cpu_ns);
    }
    Ok(times)
}

/// The CPU time of all threads, ended ones included, in hundredths of a second.
fn process_ticks() -> Result<u64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let times = stat.rsplit(')').next().unwrap_or_default().split(' ').skip(12).take(2);
    Ok(times.map(str::parse::<u64>).sum::<std::result::Result<_, _>>()?)
}

/// Runs `work`, which does `count` operations, and prints what each cost.
fn measure(what: &str, count: u64, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (before, started) = (cpu_times()?, Instant::now());
    work()?;
    print!("{what}: {:.0} a second; CPU ns each:", count as f64 / started.elapsed().as_secs_f64());
    let mut times = Vec::from_iter(cpu_times()?);
    times.sort();
    for (name, cpu_ns) in times {
        print!(" {name} {}", (cpu_ns - before.get(&name).unwrap_or(&0)) / count.max(1));
    }
    println!();
    Ok(())
}

/// Commits the open record, at the pace that the tree asks for.
fn commit(log: &mut Log, records: &mut Records, tree: &TreeHandle) {
    thread::sleep(tree.pause_after(records.open_bytes() as u64));
    records.seal(None);
    while records.sealed_bytes() > 0 && log.failure().is_none() {
        let Some(write) = log.next_write(records) else {
            thread::park();
            continue;
        };
        let result = write.perform();
        log.written(write, result);
        log.commit(|_| {});
    }
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let dir = PathBuf::from(args.next().ok_or("name a folder that does not exist yet")?);
    let mut given = HashMap::from(DEFAULTS);
    for arg in args {
        let (name, number) = arg.split_once('=').ok_or("arguments look like keys=1000")?;
        *given.get_mut(name).ok_or(format!("{name} is none of {DEFAULTS:?}"))? = number.parse()?;
    }
    let (keys, batch, len) = (given["keys"], given["batch"], given["value-bytes"] as usize);
    fs::create_dir(&dir)?;

    let shard = open(dir.clone())?;
    let (tree, writer) = (shard.tree(), thread::current());
    tree.set_memory(given["memory-mib"] << 20);
    let mut log = shard.start(None, Box::new(move || writer.unpark()))?;
    let (mut records, mut random) = (Records::new(bucket_of), fastrand::Rng::with_seed(1));
    let (text, mut peak_bytes) = (text(&mut random), 0);
    for (what, count) in [("first writes", keys), ("overwrites", given["writes"])] {
        measure(what, count, || {
            for number in 0..count {
                let key = key(if count == keys { number } else { random.u64(..keys) });
                records.put(0, &key, None, &text[random.usize(..text.len() - len)..][..len]);
                if (number + 1) % batch == 0 || number + 1 == count {
                    commit(&mut log, &mut records, &tree);
                    peak_bytes = tree.stats().disk_bytes.max(peak_bytes);
                }
            }
            Ok(())
        })?;
    }
    let share = peak_bytes as f64 / (keys * (16 + len as u64)) as f64;
    println!("the tree peaked at {share:.2} times its data; {:?}", tree.stats());
    // Reads that search many runs set off a full merge.
    for what in ["reads", "more reads", "still more reads"].iter().filter(|_| given["reads"] > 0) {
        measure(what, given["reads"], || {
            for key in (0..given["reads"]).map(|_| key(random.u64(..keys))) {
                if let Some(row) = tree.snapshot().get(0, bucket_of(&key), &key)? {
                    assert_eq!(row.value()?.len(), len);
                }
            }
            Ok(())
        })?;
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("peak memory: {}; runs: {}", peak.trim(), tree.stats().runs);

    let closing = Instant::now();
    if given["crash"] == 0 {
        log.close()?
    } else {
        drop(log)
    }
    let (closed, ticks) = (closing.elapsed(), process_ticks()?);
    drop(open(dir.clone())?);
    let (start, cpu) = (closing.elapsed() - closed, (process_ticks()? - ticks) * 10);
    println!("stop: {closed:.1?}; start: {start:.1?}, with {cpu} ms of CPU");
    Ok(fs::remove_dir_all(dir)?)
}
