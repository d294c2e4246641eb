//! Connections that serve one caller at a time, for commands that wait in the server.

use std::ops::Deref;
use std::sync::{Arc, MutexGuard, PoisonError};

use slab::Slab;

use super::driver::Driver;
use super::{Link, Node};
use crate::{Error, Result};

/// The most lines that stay open with no caller.
const MAX_IDLE: usize = 64;

#[derive(Default)]
pub(super) struct Lines {
    open: Slab<Arc<Link>>,
    idle: Vec<usize>,
    closed: bool,
}

/// The sole use of a connection. Dropping it closes that, unless it is [`reusable`](Self::reusable).
pub(crate) struct Line {
    node: Arc<Node>,
    index: usize,
    link: Arc<Link>,
    /// Nothing waits in the server.
    pub reusable: bool,
}

impl Node {
    /// An idle line, or a new one to the core of `key`.
    pub fn line(self: &Arc<Self>, key: &[u8]) -> Result<Line> {
        let line = |index, link| Line { node: Arc::clone(self), index, link, reusable: false };
        let mut lines = self.lines();
        if lines.closed {
            return Err(Error::Closed);
        }
        if let Some(index) = lines.idle.pop() {
            return Ok(line(index, Arc::clone(&lines.open[index])));
        }
        if lines.open.len() >= self.config.max_waiting_calls {
            return Err(Error::Overloaded);
        }
        let link = Arc::new(Link::new(&self.config));
        let index = lines.open.insert(Arc::clone(&link));
        drop(lines);
        self.executor.drive(Driver::new(Arc::clone(self), self.core_of(key), Arc::clone(&link)));
        Ok(line(index, link))
    }

    pub(super) fn close_lines(&self) {
        let mut lines = self.lines();
        lines.closed = true;
        let open: Vec<_> = lines.open.iter().map(|(_, link)| Arc::clone(link)).collect();
        drop(lines);
        open.iter().for_each(|link| link.close());
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Deref for Line {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = self.node.lines();
        if self.reusable && lines.idle.len() < MAX_IDLE {
            return lines.idle.push(self.index);
        }
        lines.open.remove(self.index);
        drop(lines);
        self.link.close();
    }
}
