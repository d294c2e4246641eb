//! The client on glommio.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite, future};
use glommio::net::{TcpStream, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::driver::{self, Driver};
use super::{Executor, Node, Socket, Task, Timer};
use crate::{Config, Result};

/// Connects on the current executor.
pub(crate) async fn connect(config: Config) -> Result<Arc<Node>> {
    let (sender, mut jobs) = mpsc::unbounded_channel::<Job>();
    let (node, driver) = driver::connect::<Stream>(config, Box::new(Glommio(sender))).await?;
    glommio::spawn_local(driver).detach();
    glommio::spawn_local(async move {
        while let Some(job) = jobs.recv().await {
            job();
        }
    })
    .detach();
    CONNECTED.with_borrow_mut(|nodes| {
        nodes.retain(|node| node.0.strong_count() > 0);
        nodes.push(CloseWithThread(Arc::downgrade(&node)));
    });
    node.chart().await
}

thread_local! {
    static CONNECTED: RefCell<Vec<CloseWithThread>> = const { RefCell::new(Vec::new()) };
}

/// An executor that ends leaks its tasks, so no driver can report that it has stopped. The end of
/// the thread does, for handles that live on in other threads.
struct CloseWithThread(Weak<Node>);

impl Drop for CloseWithThread {
    fn drop(&mut self) {
        if let Some(node) = self.0.upgrade() {
            node.close();
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// glommio's tasks and timers cannot cross threads, so they are made by a task on the executor
/// that connected. Its queue holds only the few jobs of each load in progress.
struct Glommio(mpsc::UnboundedSender<Job>);

impl Glommio {
    fn at_home<F: Future + 'static>(&self, task: impl FnOnce() -> F + Send + 'static) {
        // If the executor has stopped, the task is dropped, as it would have been there.
        _ = self.0.send(Box::new(|| drop(glommio::spawn_local(task()).detach())));
    }
}

impl Executor for Glommio {
    fn spawn(&self, task: Task) {
        self.at_home(|| task);
    }

    fn sleep_until(&self, deadline: Instant) -> Task {
        let (mut ring, rung) = oneshot::channel::<()>();
        self.at_home(move || async move {
            let elapsed = async { _ = glommio::timer::Timer::at(deadline).await };
            future::or(ring.closed(), elapsed).await;
        });
        Box::pin(async { _ = rung.await })
    }

    fn drive(&self, driver: Driver) {
        self.at_home(|| driver.run::<Stream>());
    }
}

impl Timer for glommio::timer::Timer {
    fn at(deadline: Instant) -> Self {
        Self::new(deadline.saturating_duration_since(Instant::now()))
    }
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Duplex for S {}

struct Stream {
    socket: Box<dyn Duplex>,
    /// glommio reads only into initialised memory.
    scratch: Box<[u8]>,
}

impl Stream {
    fn new(socket: impl Duplex + 'static) -> Self {
        Self { socket: Box::new(socket), scratch: vec![0; 64 << 10].into() }
    }
}

impl Socket for Stream {
    type Timer = glommio::timer::Timer;

    async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        for address in resolve(host, port).await? {
            match TcpStream::connect(address).await {
                Ok(socket) => {
                    socket.set_nodelay(true)?;
                    return Ok(Self::new(socket));
                }
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    async fn connect_unix(path: &Path) -> io::Result<Self> {
        Ok(Self::new(UnixStream::connect(path).await?))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        let len = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut self.scratch))?;
        buffer.extend_from_slice(&self.scratch[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }
}

/// Looking a name up blocks, so it is kept off the executor's thread.
async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let name = (host.to_owned(), port);
    glommio::executor().spawn_blocking(move || name.to_socket_addrs().map(Vec::from_iter)).await
}
