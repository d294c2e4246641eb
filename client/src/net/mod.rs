//! The I/O around the state machines: one task for each core's connection, on either runtime.

mod cluster;
mod connection;
mod driver;
#[cfg(feature = "glommio")]
pub(crate) mod glommio;
mod lines;
mod link;
mod node;
mod secured;
#[cfg(feature = "tokio")]
pub(crate) mod tokio;

use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::BytesMut;

pub(crate) use cluster::{Chart, Cluster};
use driver::Driver;
pub(crate) use lines::Line;
pub(crate) use link::{Exchange, Link};
pub(crate) use node::{Node, Place};

/// What a driver needs of its runtime, while it runs there.
pub(crate) trait Socket: Sized {
    type Timer: Timer;

    async fn connect(host: &str, port: u16) -> io::Result<Self>;

    async fn connect_unix(path: &Path) -> io::Result<Self>;

    /// Appends to `buffer`, which has spare capacity. Zero bytes mean the end of the stream.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut BytesMut)
    -> Poll<io::Result<usize>>;

    /// `slices` has at least one slice, and no empty one.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
}

pub(crate) trait Timer: Future + Unpin {
    fn at(deadline: Instant) -> Self;
}

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What callers need of the client's runtime, from whichever thread they are on.
pub(crate) trait Executor: Send + Sync {
    fn spawn(&self, task: Task);

    fn sleep_until(&self, deadline: Instant) -> Task;

    fn drive(&self, driver: Driver);
}
