//! Commands that are sent together and take effect in order.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use crate::calls::{self, Call};
use crate::cluster::Courier;
use crate::machine::Commands;
use crate::profile::Effect;
use crate::{Client, Command, Error, Result, Value};

/// Up to 65,536 commands that [`Client::run`](crate::Client::run) sends in one frame, on one
/// connection. They take effect in order, whichever cores own their keys.
///
/// A pipeline has one timeout, is retried only if it holds nothing but reads, and never reads from
/// the near cache. In a cluster each node gets its own commands, so the order holds only among those
/// of one slot, and an atomic pipeline must keep to one.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let client = heatsink_client::blocking::Client::connect(server.address())?;
/// use heatsink_client::Pipeline;
///
/// let mut transfer = Pipeline::atomic();
/// let from = transfer.incr_by("alice", -30);
/// let to = transfer.incr_by("bob", 30);
///
/// let mut replies = client.run(transfer)?;
/// assert_eq!((replies.take(from)?, replies.take(to)?), (-30, 30));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Pipeline {
    id: u64,
    commands: Vec<Command>,
    atomic: bool,
}

/// The claim on one reply of a [`Pipeline`], for [`Replies::take`].
#[derive(Debug)]
pub struct Queued<T> {
    pipeline: u64,
    position: usize,
    decode: fn(Value) -> Result<T>,
}

/// The replies to a [`Pipeline`]. One command's error does not stop or undo the others.
#[derive(Debug)]
#[must_use = "a command in the pipeline may have failed; `check` tells"]
pub struct Replies {
    pipeline: u64,
    values: Vec<Value>,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

impl Pipeline {
    /// An empty pipeline. Other clients' commands may run between its own.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), commands: Vec::new(), atomic: false }
    }

    /// An empty pipeline that runs between `MULTI` and `EXEC`, which count towards its limit.
    /// Nothing runs between its commands, and a crash keeps all of them or none. If the server
    /// cannot accept one, such as for an unknown name, none runs and that is the error.
    pub fn atomic() -> Self {
        Self { atomic: true, ..Self::new() }
    }

    /// How many commands have been added.
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// Whether no command has been added.
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Adds a read of the value of `key`.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Queued<Option<Bytes>> {
        let command = Command::read("GET").arg(key.as_ref());
        self.push(Call { command, decode: calls::optional_value })
    }

    /// Adds any command that [`Client::call`](crate::Client::call) accepts.
    pub fn call(&mut self, command: Command) -> Queued<Value> {
        self.push(Call { command, decode: Ok })
    }

    pub(crate) fn push<T>(&mut self, call: Call<T>) -> Queued<T> {
        self.commands.push(call.command);
        Queued { pipeline: self.id, position: self.commands.len() - 1, decode: call.decode }
    }

    pub(crate) async fn run(self, client: &Client) -> Result<Replies> {
        let Self { id, mut commands, atomic } = self;
        let len = commands.len();
        let (mut effect, mut key) = (Effect::Reads, None);
        for command in &commands {
            let profile = command.profile()?;
            effect = effect.max(profile.effect);
            key = key.or_else(|| command.words().nth(profile.key_at));
        }
        let (engine, key) = (client.engine(), key.unwrap_or_default());
        let link = engine.node.route(key);
        // Nothing waits inside MULTI.
        let waits = !atomic && commands.iter().any(|command| command.wait().is_some());
        let waiting_key = waits.then(|| key.to_vec());
        if len == 0 {
            return Ok(Replies { pipeline: id, values: Vec::new() });
        }
        if atomic {
            commands.insert(0, Command::new("MULTI"));
            commands.push(Command::new("EXEC"));
        }
        let courier = Courier::new(&engine.node, client.patience, waits.then_some(client));
        let reply = match (courier, waiting_key) {
            (Some(courier), _) => {
                let _writing = engine.writing(&commands, effect);
                match atomic {
                    true => Box::pin(courier.transact(commands, effect)).await?,
                    false => Box::pin(courier.spread(commands)).await?,
                }
            }
            (None, Some(key)) => {
                client.send_waiting(Commands::Many(commands), effect, &key).await?
            }
            (None, None) => engine.send_all(link, commands, effect, client.patience).await?,
        };
        let mut values = reply.value.into_list()?;
        if atomic {
            let executed = values.pop().unwrap_or_default();
            // The first refusal says more than the EXECABORT that it causes.
            values.into_iter().try_for_each(Value::into_done)?;
            values = executed.into_list()?;
        }
        if values.len() != len {
            return Err(Value::Array(values).mismatch("a reply to each command"));
        }
        Ok(Replies { pipeline: id, values })
    }
}

impl Replies {
    /// The result of one command.
    pub fn take<T>(&mut self, queued: Queued<T>) -> Result<T> {
        if queued.pipeline != self.pipeline {
            return Err(Error::invalid("this reply was queued on another pipeline"));
        }
        (queued.decode)(std::mem::take(&mut self.values[queued.position]).into_result()?)
    }

    /// The first error among the replies that have not been taken.
    pub fn check(&self) -> Result<()> {
        self.values.iter().try_for_each(|value| match value {
            Value::Error(error) => Err(error.clone().into()),
            _ => Ok(()),
        })
    }

    /// All the replies in order, with [`Value::Nil`] for those that were taken.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }
}
