//! The client's logic as state machines. They are handed the time and bytes, and do no I/O.

mod backoff;
mod call;
mod inbox;
mod near;
mod outbox;
mod request;
mod session;
mod slots;
#[cfg(test)]
mod tests;

pub(crate) use backoff::Backoff;
pub(crate) use inbox::Inbox;
pub(crate) use near::{Clock, Lookup, NearCache, Stamp, Stored, Writing};
pub(crate) use outbox::Outbox;
pub(crate) use request::{Commands, Patience, Request, too_many_commands};
pub(crate) use session::{CallId, Session};
