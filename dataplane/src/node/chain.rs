//! The one order of all work that spans shards: a list that any core can append to.
//!
//! Taking a ticket and publishing it are the same atomic step, so no core can hold a number that
//! others wait for. Each core reads the list with a cursor of its own, and a link is freed when
//! the last cursor has passed it.

use heatsink_engine::Millis;

use super::sync::{Arc, OnceLock};

/// Work with its place in the order.
#[derive(Clone)]
pub struct Ticket<W> {
    /// Counts from 1 without gaps.
    pub number: u64,
    /// The time for all of the work. It never decreases along the chain.
    pub now: Millis,
    pub work: W,
}

struct Link<W> {
    number: u64,
    work: W,
    /// Read from the clock only once the link is published. Whatever a core ran without seeing
    /// the link therefore ran no later, and time never seems to go back from one shard to another.
    now: OnceLock<Millis>,
    next: OnceLock<Arc<Link<W>>>,
}

impl<W> Link<W> {
    fn new(work: W) -> Arc<Self> {
        Arc::new(Self { number: 0, work, now: OnceLock::new(), next: OnceLock::new() })
    }
}

/// One core's place in the chain.
#[derive(Clone)]
pub struct Cursor<W: Clone> {
    last: Arc<Link<W>>,
}

impl<W: Clone> Cursor<W> {
    /// Starts a chain. `origin` stands before the first ticket, and is never read.
    pub fn new(origin: W) -> Self {
        Self { last: Link::new(origin) }
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.last.next.get().is_some()
    }

    /// Moves on to the next ticket, if one has been published. Its first reader gives it its time.
    #[inline]
    pub fn next(&mut self, clock: impl FnOnce() -> Millis) -> Option<Ticket<W>> {
        let link = self.last.next.get()?.clone();
        let before = std::mem::replace(&mut self.last, link);
        let Link { number, work, now, .. } = &*self.last;
        if now.get().is_none() {
            _ = now.set(clock().max(before.now.get().copied().unwrap_or(0)));
        }
        let now = *now.get().expect("some core has set it");
        Some(Ticket { number: *number, now, work: work.clone() })
    }

    /// Appends `work` and returns its number. This cursor meets it in its turn, like any other.
    pub fn publish(&self, work: W) -> u64 {
        let (mut new, mut last) = (Link::new(work), &self.last);
        loop {
            while let Some(next) = last.next.get() {
                last = next;
            }
            Arc::get_mut(&mut new).expect("it is not published yet").number = last.number + 1;
            match last.next.set(new) {
                Ok(()) => return last.number + 1,
                Err(refused) => new = refused,
            }
        }
    }
}

impl<W: Clone> Drop for Cursor<W> {
    /// Frees link by link what would otherwise be freed by a recursion as deep as the backlog.
    fn drop(&mut self) {
        while let Some(next) = self.last.next.get() {
            self.last = next.clone();
        }
    }
}

#[cfg(all(test, heatsink_loom))]
mod tests {
    use loom::thread;

    use super::*;
    use crate::node::Doorbell;

    fn read_all(cursor: &mut Cursor<u8>, clock: Millis) -> Vec<(u64, Millis, u8)> {
        std::iter::from_fn(|| cursor.next(|| clock))
            .map(|it| (it.number, it.now, it.work))
            .collect()
    }

    #[test]
    fn loom_every_core_reads_the_same_order() {
        loom::model(|| {
            let mut cursor = Cursor::new(0);
            let cores = [1, 2].map(|work| {
                let mut cursor = cursor.clone();
                thread::spawn(move || {
                    let number = cursor.publish(work);
                    let seen = read_all(&mut cursor, 10 - Millis::from(work));
                    assert_eq!(seen[number as usize - 1].2, work);
                    seen
                })
            });
            let seen = cores.map(|core| core.join().unwrap());
            let order = read_all(&mut cursor, 0);
            assert!(matches!(order[..], [(1, early, _), (2, late, _)] if early <= late));
            assert!(seen.iter().all(|seen| order.starts_with(seen)));
        });
    }

    #[test]
    fn loom_no_core_sleeps_through_a_ticket() {
        loom::model(|| {
            let (cursor, doorbell) = (Cursor::new(0), Arc::new(Doorbell::default()));
            let publishers = [1, 2].map(|work| {
                let (cursor, doorbell) = (cursor.clone(), doorbell.clone());
                thread::spawn(move || {
                    cursor.publish(work);
                    (doorbell.must_ring(), cursor)
                })
            });
            doorbell.announce_sleep();
            let sleeps = !cursor.has_next();
            let rings = publishers.map(|it| it.join().unwrap()).iter().filter(|it| it.0).count();
            assert!(rings <= 1 && (!sleeps || rings == 1));
        });
    }
}
