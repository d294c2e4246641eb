//! Scripts that take long: the node knows which shards they hold, and can end them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{HOST, Target, lock};
use crate::commands::{Call, CommandError, Outcome, View, excerpt};
use crate::node::Node;
use crate::shard_set::ShardSet;

/// A script has its core to itself for this long.
const UNWATCHED: Duration = Duration::from_millis(2);
/// After that, the reactor gets a turn this often.
const TURN_EVERY: Duration = Duration::from_micros(200);
/// How long a stop waits for a script.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// FUNCTION STATS shows this many of a call's arguments.
const SHOWN_ARGUMENTS: usize = 32;

const CLEAN: u8 = 0;
const WROTE: u8 = 1;
const KILLED: u8 = 2;

pub struct Runner {
    pub is_function: bool,
    /// The start of the request.
    pub command: Vec<String>,
    pub started: Instant,
    shards: ShardSet,
    /// It has run past `busy-reply-threshold`.
    busy: AtomicBool,
    state: AtomicU8,
}

/// A core has at most two: one for its own shard, and one for a loan.
#[derive(Default)]
pub struct Runners {
    all: Mutex<Vec<Arc<Runner>>>,
    version: AtomicU64,
    /// A stop has run out of patience with one script, and has none for the next.
    cut_short: AtomicBool,
}

/// The shards that long scripts hold.
#[derive(Clone, Copy, Default)]
pub struct Stalls {
    pub version: u64,
    pub held: ShardSet,
    /// Those of scripts that are past `busy-reply-threshold`.
    pub busy: ShardSet,
    pub by_function: bool,
}

fn busy_error(is_function: bool) -> CommandError {
    let kind = if is_function { "FUNCTION" } else { "SCRIPT" };
    let text = format!(
        "Valkey is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE."
    );
    CommandError::Coded("BUSY", text.into())
}

impl Stalls {
    pub fn error(&self) -> CommandError {
        busy_error(self.by_function)
    }
}

impl Runners {
    /// It differs after each change.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub fn stalls(&self) -> Stalls {
        let mut stalls = Stalls { version: self.version(), ..Stalls::default() };
        for runner in lock(&self.all).iter() {
            stalls.held = stalls.held.union(runner.shards);
            if runner.busy.load(SeqCst) && runner.state.load(SeqCst) != KILLED {
                stalls.busy = stalls.busy.union(runner.shards);
                stalls.by_function = runner.is_function;
            }
        }
        stalls
    }

    pub fn oldest_function(&self) -> Option<Arc<Runner>> {
        lock(&self.all).iter().find(|runner| runner.is_function).cloned()
    }

    /// Ends every long script, or every long function, that has not written.
    pub fn kill(&self, functions: bool) -> Outcome {
        let all = lock(&self.all).clone();
        if all.is_empty() {
            return Err(CommandError::Coded(
                "NOTBUSY",
                "No scripts in execution right now.".into(),
            ));
        }
        let kill = |it: &&Arc<Runner>| it.state.compare_exchange(CLEAN, KILLED, SeqCst, SeqCst);
        let named = all.iter().filter(|runner| runner.is_function == functions);
        if named.filter(|runner| kill(runner) != Err(WROTE)).count() > 0 {
            self.version.fetch_add(1, SeqCst);
            Ok(())
        } else if all.iter().any(|runner| runner.state.load(SeqCst) == WROTE) {
            let text = "Sorry the script already executed write commands against the dataset. You \
                        can either wait the script termination or kill the server in a hard way \
                        using the SHUTDOWN NOSAVE command.";
            Err(CommandError::Coded("UNKILLABLE", text.into()))
        } else {
            Err(busy_error(!functions))
        }
    }
}

fn announce(node: &Node) {
    node.scripts.runners.version.fetch_add(1, SeqCst);
    node.cores.iter().for_each(|core| core.wake());
}

/// Why a script may not go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    Killed,
    Stopping,
}

/// Follows one run. A short one reads no clock and touches nothing shared.
#[derive(Default)]
pub struct Watch {
    pub wrote: bool,
    next_turn: Option<Instant>,
    runner: Option<Arc<Runner>>,
}

impl Watch {
    /// Comes before each write.
    #[inline]
    pub fn begin_write(&mut self) -> Result<(), Interruption> {
        let state = self.runner.as_ref().map(|runner| runner.state.fetch_max(WROTE, SeqCst));
        if state == Some(KILLED) {
            return Err(Interruption::Killed);
        }
        self.wrote = true;
        Ok(())
    }

    pub fn tick(
        &mut self,
        view: &mut View<'_>,
        call: &Call<'_>,
        shards: ShardSet,
    ) -> Result<(), Interruption> {
        let (now, node) = (Instant::now(), view.node);
        if now < *self.next_turn.get_or_insert(now + UNWATCHED) {
            return Ok(());
        }
        let runners = &node.scripts.runners;
        let runner = self.runner.get_or_insert_with(|| {
            let runner = Arc::new(Runner {
                is_function: matches!(Target::of(call), Target::Function(_)),
                command: call
                    .args
                    .from(0)
                    .take(SHOWN_ARGUMENTS)
                    .map(|it| excerpt(it).into())
                    .collect(),
                started: now - UNWATCHED,
                shards,
                busy: false.into(),
                state: if self.wrote { WROTE } else { CLEAN }.into(),
            });
            lock(&runners.all).push(runner.clone());
            announce(node);
            runner
        });
        let elapsed = now - runner.started;
        HOST.with(|host| {
            if elapsed >= host.limits().busy_after && !runner.busy.swap(true, SeqCst) {
                tracing::warn!("a script has run for {elapsed:.1?}; its shards now answer BUSY");
                announce(node);
            }
            host.attend(view.tally);
        });
        self.next_turn = Some(Instant::now() + TURN_EVERY);
        if runner.state.load(SeqCst) == KILLED {
            Err(Interruption::Killed)
        } else if node.is_stopping() && (elapsed >= STOP_GRACE || runners.cut_short.load(SeqCst)) {
            runners.cut_short.store(true, SeqCst);
            Err(Interruption::Stopping)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn finish(&mut self, node: &Node) {
        if let Some(runner) = self.runner.take() {
            lock(&node.scripts.runners.all).retain(|other| !Arc::ptr_eq(other, &runner));
            announce(node);
        }
    }
}
