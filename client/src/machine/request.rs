//! What one caller hands to a connection: a command, or a pipeline of them.

use std::time::Duration;

use heatsink_wire::{MAX_CALLS, RequestBuilder};

use crate::profile::Effect;
use crate::{Command, Error, Result};

/// Calls are gathered into frames of up to this many bytes, which is far within every limit of
/// the protocol. A larger request is checked against those limits, and travels alone.
pub(super) const FRAME_TARGET: usize = 256 << 10;

#[derive(Debug)]
pub(crate) enum Commands {
    One(Command),
    /// Sent in one frame, whole or not at all. The reply is an array of their replies.
    Many(Vec<Command>),
}

impl Commands {
    #[inline]
    pub fn as_slice(&self) -> &[Command] {
        match self {
            Self::One(command) => std::slice::from_ref(command),
            Self::Many(commands) => commands,
        }
    }
}

/// How long a caller will wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub timeout: Duration,
    /// Not at all, while the server is known to be unreachable.
    pub fail_fast: bool,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub commands: Commands,
    pub effect: Effect,
    pub patience: Patience,
}

impl Request {
    /// One that owns no memory, to be written over.
    pub(super) fn blank() -> Self {
        let patience = Patience { timeout: Duration::ZERO, fail_fast: false };
        Self { commands: Commands::Many(Vec::new()), effect: Effect::Reads, patience }
    }

    /// Turns this into a `GET`, in the buffer that it has.
    #[inline]
    pub fn become_get(&mut self, key: &[u8], patience: Patience) {
        match &mut self.commands {
            Commands::One(command) => command.become_get(key),
            other => *other = Commands::One(Command::read("GET").arg(key)),
        }
        (self.effect, self.patience) = (Effect::Reads, patience);
    }

    /// The bytes that this adds to a frame.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.commands.as_slice().iter().map(Command::size).sum()
    }

    /// Says why no frame can hold this, if none can.
    pub(super) fn check_limits(&self) -> Result<()> {
        let commands = self.commands.as_slice();
        if commands.len() > MAX_CALLS {
            return Err(too_many_commands(commands.len()));
        }
        match RequestBuilder::check(commands.iter().flat_map(Command::words).map(<[u8]>::len)) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::invalid(format!("{error}; send less in one call"))),
        }
    }
}

pub(crate) fn too_many_commands(count: usize) -> Error {
    let text =
        format!("the pipeline has {count} commands, over the limit of {MAX_CALLS}; split it");
    Error::invalid(text)
}
