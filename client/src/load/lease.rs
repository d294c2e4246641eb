//! The `LEASE.*` commands, with a lease that is given back however its holder ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::engine::Engine;
use crate::machine::Patience;
use crate::{Command, Error, Result, Value};

/// What `LEASE.GET` answers.
pub(super) enum Turn {
    Value(Bytes),
    Load(Lease),
    Failed(Arc<str>),
    TimedOut,
}

pub(super) struct Ask {
    pub key: Bytes,
    pub term: Duration,
    pub wait: Duration,
    pub refresh: Option<Duration>,
}

/// Asks for the value or the lease. If this is dropped, a lease may be granted to nobody.
pub(super) async fn ask(engine: &Arc<Engine>, ask: Ask, patience: Patience) -> Result<Turn> {
    let command = Command::read("LEASE.GET").arg(&ask.key);
    let command = command.arg("TERM").millis(ask.term).arg("WAIT").millis(ask.wait);
    let command = match ask.refresh {
        Some(ahead) => command.arg("REFRESH").millis(ahead),
        None => command,
    };
    let parked = Patience { timeout: patience.timeout + ask.wait, ..patience };
    let reply = engine.send(command, parked).await?;
    read_turn(reply.value, |token| Lease {
        token: Token { engine: Arc::clone(engine), key: ask.key, token, patience },
        held: true,
    })
}

fn read_turn(reply: Value, grant: impl FnOnce(Bytes) -> Lease) -> Result<Turn> {
    let words = match reply {
        Value::Error(error) if error.code() == "WAITTIMEOUT" => return Ok(Turn::TimedOut),
        Value::Error(error) if error.code() == "LOADFAILED" => {
            return Ok(Turn::Failed(error.message().into()));
        }
        other => {
            other.into_list()?.into_iter().map(Value::into_bytes).collect::<Result<Vec<_>>>()?
        }
    };
    match &words[..] {
        [kind, value] if kind == "value" => Ok(Turn::Value(value.clone())),
        [kind, token] if kind == "load" => Ok(Turn::Load(grant(token.clone()))),
        [kind, _, token] if kind == "refresh" => Ok(Turn::Load(grant(token.clone()))),
        _ => Err(Error::UnexpectedReply { expected: "value, load or refresh", found: "an array" }),
    }
}

/// The right to name a lease in commands. Each says whether the lease still stood.
#[derive(Clone)]
pub(super) struct Token {
    engine: Arc<Engine>,
    key: Bytes,
    token: Bytes,
    patience: Patience,
}

impl Token {
    pub async fn extend(&self, term: Duration) -> Result<bool> {
        self.send(self.command("LEASE.EXTEND").millis(term)).await
    }

    pub async fn release(&self) -> Result<bool> {
        self.send(self.command("LEASE.RELEASE")).await
    }

    fn command(&self, name: &str) -> Command {
        Command::write(name).arg(&self.key).arg(&self.token)
    }

    async fn send(&self, command: Command) -> Result<bool> {
        self.engine.send(command, self.patience).await?.value.into_flag()
    }
}

/// A lease, which is released if it is dropped before it has been settled.
pub(super) struct Lease {
    pub token: Token,
    held: bool,
}

/// How a lease ends.
pub(super) enum Settlement {
    Store(Bytes, Duration),
    Fail(Arc<str>),
    Release,
}

impl Lease {
    /// Whether the server confirmed that no write had voided the lease.
    pub async fn settle(mut self, settlement: Settlement) -> bool {
        let token = &self.token;
        let stood = match settlement {
            Settlement::Store(value, ttl) => {
                token.send(token.command("LEASE.SET").arg(value).arg("PX").millis(ttl)).await
            }
            Settlement::Fail(message) => {
                token.send(token.command("LEASE.FAIL").arg(&*message)).await
            }
            Settlement::Release => token.release().await,
        };
        self.held = stood.is_err();
        stood == Ok(true)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.held {
            let token = self.token.clone();
            // If this fails too, the lease ends with its connection or its term.
            self.token
                .engine
                .node
                .executor
                .spawn(Box::pin(async move { _ = token.release().await }));
        }
    }
}
