//! Clients that write and read until the server dies, and remember what they were told.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;

use super::cell::{BRIEF_TTL, Cell};
use crate::harness::{Client, Value};

pub const WRITERS: usize = 4;
const CELLS_PER_WRITER: usize = 400;
/// These take half of the traffic and are merged. The rest go unwritten for long enough to be
/// found only in the tree.
const HOT_CELLS_PER_WRITER: usize = 4;
/// Each writer's cell of this rank has three keys, and a database of its own.
const FLUSHED_CELL: usize = 5;
/// All writers move amounts between these, so transactions depend on other clients' transactions.
const ACCOUNTS: usize = 6;

/// One key that all writers increment.
#[derive(Default)]
struct Counter {
    /// Its value if every increment sent has been kept.
    ceiling: i64,
    /// The highest value that any client was told.
    floor: i64,
    replies: HashSet<i64>,
}

enum Write {
    Cell { cell: usize, state: usize },
    Increment,
    Transfer,
}

pub struct Load {
    cells: Vec<Mutex<Cell>>,
    counter: Mutex<Counter>,
    acknowledged: AtomicU64,
}

impl Load {
    pub fn new() -> Self {
        let cell = |index: usize| {
            let (writer, rank) = (index / CELLS_PER_WRITER, index % CELLS_PER_WRITER);
            // A hash tag keeps some transactions on one shard, where they are logged differently.
            let name = if rank % 5 == 4 { format!("{{c{index}}}") } else { format!("c{index}") };
            let keys = (0..=rank % 3).map(|key| format!("{name}:{key}")).collect();
            Mutex::new(Cell::new(if rank == FLUSHED_CELL { 1 + writer } else { 0 }, keys))
        };
        Self {
            cells: (0..WRITERS * CELLS_PER_WRITER).map(cell).collect(),
            counter: Mutex::default(),
            acknowledged: AtomicU64::new(0),
        }
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::Relaxed)
    }

    /// Sends pipelines of writes. Returns when the connection ends.
    pub fn write(&self, writer: usize, mut client: Client, mut rng: Rng) -> Option<()> {
        loop {
            let depth = if rng.bool() { 1 } else { rng.usize(2..24) };
            let (lines, writes): (Vec<_>, Vec<_>) =
                (0..depth).map(|_| self.pick_write(writer, &mut rng)).unzip();
            client.try_send_lines(&lines.concat()).ok()?;
            for (lines, write) in lines.iter().zip(writes) {
                let replies = receive(&mut client, lines.len())?;
                assert!(!replies.contains(&Value::NullArray), "EXEC aborted, with one writer");
                match write {
                    Write::Cell { cell, state } => self.cell(cell).raise_floor(state),
                    Write::Increment => {
                        let (mut counter, reply) = (self.counter(), replies[0].integer());
                        assert!(counter.replies.insert(reply), "INCR gave {reply} twice");
                        counter.floor = counter.floor.max(reply);
                    }
                    Write::Transfer => {}
                }
                self.acknowledged.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Reads what the writers are busy with. Returns when the connection ends.
    pub fn read(&self, mut client: Client, mut rng: Rng) -> Option<()> {
        let mut ask = |lines: &[String]| {
            client.try_send_lines(lines).ok()?;
            receive(&mut client, lines.len())
        };
        loop {
            match rng.u8(..8) {
                0 => check_balance(&ask(&[read_accounts()])?[0]),
                1 | 2 => {
                    let floor = self.counter().floor;
                    let seen = number(&ask(&["GET counter".to_owned()])?[0]);
                    assert!(seen >= floor, "the counter fell from {floor} to {seen}");
                    let mut counter = self.counter();
                    counter.floor = counter.floor.max(seen);
                }
                _ => {
                    let cell = pick_cell(rng.usize(..WRITERS), &mut rng);
                    let floor = self.cell(cell).floor();
                    let lines = self.cell(cell).read();
                    let replies = ask(&lines)?;
                    self.cell(cell).saw(floor, &replies);
                }
            }
        }
    }

    /// Checks every key after a restart, and takes what it finds as the new truth.
    pub fn check_recovered(&self, client: &mut Client) {
        std::thread::sleep(2 * BRIEF_TTL);
        let mut keys = 0;
        for cells in self.cells.chunks(100) {
            let mut cells: Vec<_> = cells.iter().map(|cell| cell.lock().unwrap()).collect();
            let lines: Vec<_> = cells.iter().map(|cell| cell.read_with_deadlines()).collect();
            client.send_lines(&lines.concat());
            for (cell, lines) in cells.iter_mut().zip(lines) {
                cell.recovered(&client.read_many(lines.len()));
                keys += cell.keys_in_db_zero();
            }
        }

        let accounts = client.run(&read_accounts());
        check_balance(&accounts);
        let found = client.run("GET counter");
        keys += accounts.items().iter().chain([&found]).filter(|value| !value.is_null()).count();
        assert_eq!(client.run("KEYS *").items().len(), keys, "keys that nobody wrote");

        let (mut counter, found) = (self.counter(), number(&found));
        let allowed = counter.floor..=counter.ceiling;
        assert!(allowed.contains(&found), "the counter is {found}, outside {allowed:?}");
        (counter.floor, counter.ceiling) = (found, found);
    }

    fn pick_write(&self, writer: usize, rng: &mut Rng) -> (Vec<String>, Write) {
        match rng.u8(..10) {
            0..3 => {
                self.counter().ceiling += 1;
                (vec!["INCR counter".to_owned()], Write::Increment)
            }
            3 => {
                let amount = rng.u32(1..1_000_000);
                let debit = format!("DECRBY account:{} {amount}", rng.usize(..ACCOUNTS));
                let credit = format!("INCRBY account:{} {amount}", rng.usize(..ACCOUNTS));
                (vec!["MULTI".to_owned(), debit, credit, "EXEC".to_owned()], Write::Transfer)
            }
            _ => {
                let cell = pick_cell(writer, rng);
                let (lines, state) = self.cell(cell).write(rng);
                (lines, Write::Cell { cell, state })
            }
        }
    }

    fn cell(&self, index: usize) -> MutexGuard<'_, Cell> {
        self.cells[index].lock().unwrap()
    }

    fn counter(&self) -> MutexGuard<'_, Counter> {
        self.counter.lock().unwrap()
    }
}

fn pick_cell(writer: usize, rng: &mut Rng) -> usize {
    let rank = match rng.u8(..100) {
        0 => FLUSHED_CELL,
        1..50 => rng.usize(..HOT_CELLS_PER_WRITER),
        _ => rng.usize(..CELLS_PER_WRITER),
    };
    writer * CELLS_PER_WRITER + rank
}

/// `None` once the server is dead, or refuses work because its disk is.
pub fn receive(client: &mut Client, count: usize) -> Option<Vec<Value>> {
    let mut next = || match client.try_read() {
        Ok(Value::Error(message)) => {
            assert!(std::env::var_os("CRASH_CUT").is_some(), "the server said {message}");
            None
        }
        Ok(reply) => Some(reply),
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the server hangs");
            None
        }
    };
    (0..count).map(|_| next()).collect()
}

fn number(reply: &Value) -> i64 {
    if reply.is_null() { 0 } else { reply.integer() }
}

fn read_accounts() -> String {
    (0..ACCOUNTS).fold("MGET".to_owned(), |line, account| format!("{line} account:{account}"))
}

fn check_balance(accounts: &Value) {
    let sum: i64 = accounts.items().iter().map(number).sum();
    assert_eq!(sum, 0, "a transfer is torn: {accounts:?}");
}
