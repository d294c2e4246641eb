//! The client on tokio.

use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::Sleep;

use super::driver::{self, Driver};
use super::{Executor, Node, Socket, Task, Timer};
use crate::{Config, Error, Result};

/// Connects on the current runtime.
pub(crate) async fn connect(config: Config) -> Result<Arc<Node>> {
    let runtime = Handle::try_current().map_err(|_| {
        Error::invalid("Client::connect needs a tokio runtime; without one, use blocking::Client")
    })?;
    start(config, Tokio { runtime, _thread: None }).await
}

/// Connects on a runtime of its own, in a thread that ends with the node.
pub(crate) async fn connect_in_background(config: Config) -> Result<Arc<Node>> {
    let (report, connected) = oneshot::channel();
    let address = config.address();
    let cannot = move |error: io::Error| {
        Error::Unreachable(format!("{address} (starting the I/O thread: {error})").into())
    };
    let cannot_build = cannot.clone();
    let thread = move || match Builder::new_current_thread().enable_all().build() {
        Err(error) => drop(report.send(Err(cannot_build(error)))),
        Ok(runtime) => runtime.block_on(async {
            let (keep, dropped) = oneshot::channel();
            let executor = Tokio { runtime: Handle::current(), _thread: Some(keep) };
            drop(report.send(start(config, executor).await));
            _ = dropped.await;
        }),
    };
    std::thread::Builder::new().name("heatsink-client".into()).spawn(thread).map_err(cannot)?;
    connected.await.unwrap_or(Err(Error::Closed))
}

async fn start(config: Config, executor: Tokio) -> Result<Arc<Node>> {
    let (node, driver) = driver::connect::<Stream>(config, Box::new(executor)).await?;
    tokio::spawn(driver);
    node.chart().await
}

struct Tokio {
    runtime: Handle,
    /// Dropping this ends the background thread, if there is one.
    _thread: Option<oneshot::Sender<()>>,
}

impl Executor for Tokio {
    fn spawn(&self, task: Task) {
        self.runtime.spawn(task);
    }

    fn sleep_until(&self, deadline: Instant) -> Task {
        let _inside = self.runtime.enter();
        <Pin<Box<Sleep>>>::at(deadline)
    }

    fn drive(&self, driver: Driver) {
        self.runtime.spawn(driver.run::<Stream>());
    }
}

impl Timer for Pin<Box<Sleep>> {
    fn at(deadline: Instant) -> Self {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }
}

enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(tokio::net::UnixStream),
}

impl Socket for Stream {
    type Timer = Pin<Box<Sleep>>;

    async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self::Tcp(socket))
    }

    async fn connect_unix(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        return tokio::net::UnixStream::connect(path).await.map(Self::Unix);
        #[cfg(not(unix))]
        Err(io::Error::other(format!("{path:?} is a Unix socket, and this system has none")))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Tcp(socket) => pin!(socket.read_buf(buffer)).poll(cx),
            #[cfg(unix)]
            Self::Unix(socket) => pin!(socket.read_buf(buffer)).poll(cx),
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match (self, slices) {
            (Self::Tcp(socket), [only]) => Pin::new(socket).poll_write(cx, only),
            (Self::Tcp(socket), _) => Pin::new(socket).poll_write_vectored(cx, slices),
            #[cfg(unix)]
            (Self::Unix(socket), _) => Pin::new(socket).poll_write_vectored(cx, slices),
        }
    }
}
