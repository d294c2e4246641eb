//! Finds the keys that take an outsized share of requests or bytes.
//!
//! Each core counts in a [`Counter`] of its own. When a period ends it leaves its counts at the
//! [`Hub`]; the [`Merger`] adds them up, decides which keys are hot and publishes the verdicts,
//! which each core picks up as a snapshot. All three are handed the time and do no I/O.

mod candidates;
mod copies;
mod counter;
mod hub;
mod marks;
mod merger;
mod stats;
#[cfg(test)]
mod tests;
mod tuning;
mod verdict;

pub(crate) use copies::{Copies, Fetched, MAX_COLLECTION_BYTES, Wanted};
pub use counter::Counter;
pub use hub::Hub;
pub use marks::{MAX_MARKS, Mark, MarkError, Target};
pub use merger::Merger;
pub use stats::{Event, KeyName, KeyStats, KeyText, MAX_NAME_BYTES, Order, Rate};
pub use tuning::Tuning;
pub use verdict::{COOL_AFTER, COOL_BELOW};
