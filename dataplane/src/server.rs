//! Starts a node, and stops it.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use core_affinity::CoreId;
use futures_lite::FutureExt;
use heatsink_engine::storage::{BUCKETS, Log, Options, Records, ShardStore, StorageError, Store};
use heatsink_engine::{Backing, OpenError, SYSTEM_DB, Shard};
use heatsink_wire::tls::TlsError;

use crate::access::{self, Access};
use crate::background::Background;
use crate::cli::progress::Progress;
use crate::cluster::{Membership, Refusal};
use crate::listener::{self, Listener};
use crate::memory::Janitor;
use crate::metrics;
use crate::node::{Cursor, Node};
use crate::reactor::{self, Mail, Reactor, Ring, Setup, Work};
use crate::settings::{Engine, SecretFileError, Values};
use crate::tls::Certificates;

/// A script may nest 200 calls through C, and 1,000 tables within the last.
const STACK_BYTES: usize = 16 << 20;

/// Why a server did not start. Each is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The users are invalid, or one needs no password at an address that is not loopback.
    #[error(transparent)]
    Access(Box<dyn std::error::Error + Send + Sync>),
    /// A password's file is unusable.
    #[error(transparent)]
    Password(#[from] SecretFileError),
    /// The port cannot be had.
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another --port")]
    Listen(SocketAddr, io::Error),
    /// The Unix socket cannot be had.
    #[error("cannot listen on {0:?}: {1}; choose another --unixsocket")]
    UnixSocket(PathBuf, io::Error),
    /// The settings of TLS do not fit together, or name an unusable file.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// The port for the metrics cannot be had.
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another --metrics-port")]
    MetricsPort(SocketAddr, io::Error),
    /// The kernel gives no ring.
    #[error("cannot use io_uring: {0}; {remedy}", remedy = ring_remedy(.0))]
    Ring(io::Error),
    /// The data folder cannot be opened.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The node and its cluster do not fit together, or etcd cannot be had.
    #[error(transparent)]
    Cluster(#[from] Refusal),
    /// A thread or a descriptor cannot be had.
    #[error("cannot start: {0}; raise the limits on open files and threads, or lower --cores")]
    Resources(#[from] io::Error),
}

pub(crate) fn ring_remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile \
             (Docker's default denies them), and set the sysctl kernel.io_uring_disabled to 0"
        }
        Some(libc::ENOMEM) => "raise the limit on locked memory (ulimit -l), or lower --cores",
        Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (ulimit -n)",
        _ => "Heatsink needs Linux 6.1 or later",
    }
}

/// Why a running server ended without being asked to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

/// A running node. Dropping it stops it.
pub struct Server {
    node: Arc<Node>,
    cores: Vec<JoinHandle<()>>,
    background: Option<Background>,
    membership: Option<Membership>,
    janitor: Option<Janitor>,
}

/// Stops a server from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<Node>);

impl Stopper {
    /// Asks the server to hand over its buckets, finish what is in flight and end.
    pub fn stop(&self) {
        self.0.shut_down();
    }
}

impl Server {
    /// Opens the data and starts every core. It returns once all of them serve.
    pub fn start(mut values: Values) -> Result<Self, StartError> {
        let (access, certificates) = read_credentials(&mut values)?;
        let mut listeners = listener::open_all(&mut values)?;
        let metrics = metrics::listen(&mut values)?;
        let address = SocketAddr::new(values.bind, values.port);
        values.maxmemory_policy = values.policy();
        // Find out before touching the data folder.
        drop(Ring::new().map_err(StartError::Ring)?);
        let (membership, cluster) = Membership::join(&values, address)?.unzip();
        if cluster.is_some() {
            heatsink_engine::group_keys(heatsink_wire::bucket);
        }
        let mut stores = open_store(&values)?.into_iter();

        let node = Arc::new(Node::new(values, address, certificates, access, cluster)?);
        access::file::Clerk::start(&node)?;
        let mut server = Self {
            node: node.clone(),
            cores: Vec::new(),
            background: None,
            membership,
            janitor: None,
        };
        let cpus = core_affinity::get_core_ids().unwrap_or_default();
        let chain = reactor::new_chain();
        let mut starts = Vec::new();
        for core in 0..node.cores.len() {
            let ((report, prepared), (go, started)) = (mpsc::channel(), mpsc::channel());
            let plan = Plan {
                core,
                cpu: cpus.get(core % cpus.len().max(1)).copied(),
                own_cpu: node.cores.len() <= cpus.len(),
                node: node.clone(),
                cursor: chain.clone(),
                store: stores.next(),
                listeners: std::mem::take(&mut listeners),
            };
            let thread =
                thread::Builder::new().name(format!("core-{core}")).stack_size(STACK_BYTES);
            server.cores.push(thread.spawn(move || plan.run(&report, &started))?);
            starts.push((prepared, go));
        }
        for (prepared, _) in &starts {
            prepared.recv().expect("a core reports before it ends")?;
        }
        let announce = move |event| node.cores[0].post(Mail::HotEvent(event));
        let (hot, node) = (server.node.hot.clone(), server.node.clone());
        let other = || crate::backup::serve(node.clone()).or(metrics::serve(node, metrics));
        server.background = Some(Background::start_with(hot, Box::new(announce), other)?);
        server.membership.iter_mut().try_for_each(|it| it.start(&server.node))?;
        server.janitor = Some(Janitor::start(server.node.clone())?);
        starts.iter().for_each(|(_, go)| go.send(()).expect("a prepared core waits for this"));
        Ok(server)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.node.address
    }

    /// Where it serves `/metrics` and `/health`, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        let values = self.node.settings.current();
        Some(SocketAddr::new(values.metrics_bind, values.metrics_port?))
    }

    /// Where it listens without TLS, if it has a port for that beside one with TLS.
    pub fn plaintext_address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.node.address.ip(), self.node.settings.current().plaintext_port?))
    }

    /// What reads its certificates and key again, if it speaks TLS. Any thread may call that.
    pub fn reloader(&self) -> Option<impl Fn() -> Result<(), TlsError> + Send + use<>> {
        let (certificates, values) =
            (self.node.certificates.clone()?, self.node.settings.current());
        Some(move || certificates.reload(&values))
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.node.clone())
    }

    /// Waits until it has been stopped, by a [`Stopper`] or by `SHUTDOWN`, or has failed.
    pub fn wait(mut self) -> Result<(), Failure> {
        self.join();
        self.node.failure().map_or(Ok(()), |cause| Err(Failure(cause.to_owned())))
    }

    fn join(&mut self) {
        for core in self.cores.drain(..) {
            _ = core.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.node.stop();
        self.join();
    }
}

/// Reads the passwords, users and certificates that the settings name, and checks that they guard
/// the address.
pub(crate) fn read_credentials(
    values: &mut Values,
) -> Result<(Access, Option<Arc<Certificates>>), StartError> {
    values.read_passwords()?;
    let access = Access::new(values).map_err(|error| StartError::Access(error.into()))?;
    Ok((access, Certificates::load(values)?))
}

/// A store for each shard, or none for the memory engine.
fn open_store(values: &Values) -> Result<Vec<ShardStore>, StorageError> {
    if values.engine == Engine::Memory {
        return Ok(Vec::new());
    }
    let options = Options {
        dir: values.dir.clone(),
        shards: values.cores,
        shard_of: heatsink_wire::core_of,
        checkpoint_bytes: values.checkpoint_bytes,
    };
    Ok(Store::open_metered(options, &Progress::new())?.into_shards())
}

/// What one core's thread is given.
struct Plan {
    core: usize,
    cpu: Option<CoreId>,
    own_cpu: bool,
    node: Arc<Node>,
    cursor: Cursor<Work>,
    store: Option<ShardStore>,
    listeners: Vec<Listener>,
}

impl Plan {
    /// Prepares the core, reports how that went, and serves once all cores are prepared.
    fn run(self, report: &mpsc::Sender<Result<(), StartError>>, started: &mpsc::Receiver<()>) {
        let node = self.node.clone();
        match self.prepare() {
            Err(error) => _ = report.send(Err(error)),
            Ok(reactor) => {
                _ = report.send(Ok(()));
                let serve = std::panic::AssertUnwindSafe(|| reactor.run());
                match started.recv().map(|()| std::panic::catch_unwind(serve)) {
                    Ok(Ok(Err(error))) => node.fail(error),
                    Ok(Err(_)) => node.fail("a core has panicked"),
                    Ok(Ok(Ok(()))) | Err(_) => {}
                }
            }
        }
    }

    fn prepare(self) -> Result<Reactor, StartError> {
        let Self { core, cpu, own_cpu, node, cursor, store, listeners } = self;
        // Pinned first, so that the shard's memory is near its core.
        cpu.map(core_affinity::set_for_current);
        let ring = Ring::new().map_err(StartError::Ring)?;
        node.cores[core].ring.set(ring.handle()?).expect("each core is prepared once");
        let (shard, log) = match store {
            Some(store) => load(store, &node, core, cpu).map(|(shard, log)| (shard, Some(log)))?,
            None => (Shard::in_memory(), None),
        };
        Ok(Reactor::new(Setup { core, node, ring, cursor, shard, log, listeners, own_cpu }))
    }
}

fn load(
    store: ShardStore,
    node: &Arc<Node>,
    core: usize,
    cpu: Option<CoreId>,
) -> Result<(Shard, Log), StartError> {
    node.space.get_or_init(|| store.space());
    node.cores[core].tree.get_or_init(|| store.tree());
    let (waker, failer, cores) = (node.clone(), node.clone(), node.cores.len());
    let backing = Backing {
        tree: store.tree(),
        bucket_of: heatsink_wire::bucket,
        buckets: (0..BUCKETS).filter(|&it| heatsink_wire::core_of(it, cores) == core).collect(),
        wake: Arc::new(move || waker.cores[core].wake()),
        fail: Arc::new(move |error| failer.fail(error)),
    };
    let mut shard = match Shard::open(Records::new(heatsink_wire::bucket), backing) {
        Ok(shard) => shard,
        Err(OpenError::Storage(error)) => return Err(error.into()),
        Err(OpenError::Thread(error)) => return Err(error.into()),
    };
    for row in shard.rows(SYSTEM_DB) {
        node.hot.restore_mark(row.key(), row.deadline());
        node.scripts.restore(row);
    }
    let node = node.clone();
    let log = store.start(cpu.map(|cpu| cpu.id), Box::new(move || node.cores[core].wake()))?;
    Ok((shard, log))
}
