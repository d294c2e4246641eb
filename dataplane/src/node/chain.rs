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
    next: OnceLock<Arc<(Ticket<W>, Link<W>)>>,
}

/// One core's place in the chain.
#[derive(Clone)]
pub struct Cursor<W: Clone> {
    last: Arc<(Ticket<W>, Link<W>)>,
}

impl<W: Clone> Cursor<W> {
    /// Starts a chain. `origin` stands before the first ticket, and is never read.
    pub fn new(origin: W) -> Self {
        let ticket = Ticket { number: 0, now: 0, work: origin };
        Self { last: Arc::new((ticket, Link { next: OnceLock::new() })) }
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.last.1.next.get().is_some()
    }

    /// Moves on to the next ticket, if one has been published.
    #[inline]
    pub fn next(&mut self) -> Option<Ticket<W>> {
        self.last = self.last.1.next.get()?.clone();
        Some(self.last.0.clone())
    }

    /// Appends `work` and returns its number. This cursor meets it in its turn, like any other.
    pub fn publish(&self, work: W, clock: impl Fn() -> Millis) -> u64 {
        let mut new =
            Arc::new((Ticket { number: 0, now: 0, work }, Link { next: OnceLock::new() }));
        let mut last = &self.last;
        loop {
            while let Some(next) = last.1.next.get() {
                last = next;
            }
            let ticket = &mut Arc::get_mut(&mut new).expect("it is not published yet").0;
            (ticket.number, ticket.now) = (last.0.number + 1, last.0.now.max(clock()));
            match last.1.next.set(new) {
                Ok(()) => return last.0.number + 1,
                Err(refused) => new = refused,
            }
        }
    }
}

impl<W: Clone> Drop for Cursor<W> {
    /// Frees link by link what would otherwise be freed by a recursion as deep as the backlog.
    fn drop(&mut self) {
        while self.next().is_some() {}
    }
}

#[cfg(all(test, heatsink_loom))]
mod tests {
    use loom::thread;

    use super::*;
    use crate::node::Doorbell;

    fn read_all(cursor: &mut Cursor<u8>) -> Vec<(u64, Millis, u8)> {
        std::iter::from_fn(|| cursor.next()).map(|it| (it.number, it.now, it.work)).collect()
    }

    #[test]
    fn loom_every_core_reads_the_same_order() {
        loom::model(|| {
            let mut cursor = Cursor::new(0);
            let cores = [1, 2].map(|work| {
                let mut cursor = cursor.clone();
                thread::spawn(move || {
                    let number = cursor.publish(work, || 10 - Millis::from(work));
                    let seen = read_all(&mut cursor);
                    assert_eq!(seen[number as usize - 1].2, work);
                    seen
                })
            });
            let seen = cores.map(|core| core.join().unwrap());
            let order = read_all(&mut cursor);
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
                    cursor.publish(work, || 0);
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
