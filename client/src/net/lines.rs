//! Connections that serve one caller at a time, for commands that wait in the server.

use std::ops::Deref;
use std::sync::{Arc, MutexGuard, PoisonError};

use slab::Slab;

use super::driver::Driver;
use super::{Link, Node, Place};
use crate::{Error, Result};

/// The most lines that stay open with no caller.
const MAX_IDLE: usize = 64;

#[derive(Default)]
pub(super) struct Lines {
    open: Slab<Arc<Link>>,
    idle: Vec<(Place, usize)>,
    closed: bool,
}

/// The sole use of a connection. Dropping it closes that, unless it is [`reusable`](Self::reusable).
pub(crate) struct Line {
    node: Arc<Node>,
    place: Place,
    index: usize,
    link: Arc<Link>,
    /// Nothing waits in the server.
    pub reusable: bool,
}

impl Node {
    /// An idle line to the server of `place`, or a new one to its core.
    pub fn line(self: &Arc<Self>, place: Place) -> Result<Line> {
        let line =
            |index, link| Line { node: Arc::clone(self), place, index, link, reusable: false };
        let mut lines = self.lines();
        if lines.closed {
            return Err(Error::Closed);
        }
        if let Some(at) = lines.idle.iter().rposition(|(it, _)| it.address == place.address) {
            let (_, index) = lines.idle.remove(at);
            return Ok(line(index, Arc::clone(&lines.open[index])));
        }
        if lines.open.len() - lines.idle.len() >= self.config.max_waiting_calls {
            return Err(Error::Overloaded);
        }
        let link = Arc::new(Link::new(&self.config));
        let index = lines.open.insert(Arc::clone(&link));
        drop(lines);
        self.executor.drive(Driver::new(Arc::clone(self), place, Arc::clone(&link)));
        Ok(line(index, link))
    }

    pub(super) fn close_lines(&self) {
        let mut lines = self.lines();
        lines.closed = true;
        let open: Vec<_> = lines.open.iter().map(|(_, link)| Arc::clone(link)).collect();
        drop(lines);
        open.iter().for_each(|link| link.close());
    }

    /// Closes the idle lines to places that `is_gone`.
    pub(super) fn close_idle_lines(&self, is_gone: impl Fn(&Place) -> bool) {
        let mut lines = self.lines();
        let Lines { open, idle, .. } = &mut *lines;
        let gone =
            Vec::from_iter(idle.extract_if(.., |it| is_gone(&it.0)).map(|it| open.remove(it.1)));
        drop(lines);
        gone.iter().for_each(|link| link.close());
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
        let mut index = self.index;
        if self.reusable {
            lines.idle.push((self.place, index));
            if lines.idle.len() <= MAX_IDLE {
                return;
            }
            (_, index) = lines.idle.remove(0);
        }
        let link = lines.open.remove(index);
        drop(lines);
        link.close();
    }
}
