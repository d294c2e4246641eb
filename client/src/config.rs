//! Where to connect, and the client's limits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::login::Login;
use crate::{Error, Result, Tls};

/// Longer times are cut to this, so that adding one to the clock cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);
pub(crate) const DEFAULT_PORT: u16 = 6379;

/// How to connect. Parse one from a URL, or start from [`Config::new`].
///
/// A URL is `[heatsink://][[USER]:PASSWORD@]HOST[:PORT][/DATABASE][?OPTION=VALUE&...]`, and
/// `redis://` works too. The options are named as the methods here, with `_ms` after those that are times.
///
/// The schemes `heatsinks://` and `rediss://` use TLS, and take the options `tls_ca`, `tls_cert`,
/// `tls_key`, `tls_server_name` and `tls_insecure`. `unix://[[USER]:PASSWORD@]/PATH` names a Unix
/// socket, whose database is the option `db`.
///
/// ```
/// use std::time::Duration;
/// use heatsink_client::Config;
///
/// let parsed: Config = "heatsink://cache:7000/2?max_staleness_ms=100".parse()?;
/// let built = Config::new("cache", 7000).database(2).max_staleness(Duration::from_millis(100));
/// assert_eq!(parsed, built);
/// # Ok::<(), heatsink_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Config {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) other_addresses: Vec<(String, u16)>,
    pub(crate) login: Option<Login>,
    pub(crate) tls: Option<Tls>,
    /// A Unix socket that stands in for `host` and `port`.
    pub(crate) socket: Option<PathBuf>,
    pub(crate) database: u32,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) fail_fast: bool,
    pub(crate) max_staleness: Duration,
    pub(crate) near_cache_bytes: usize,
    pub(crate) max_pending_calls: usize,
    pub(crate) max_pending_bytes: usize,
    pub(crate) max_waiting_calls: usize,
    pub(crate) max_reply_bytes: usize,
}

impl Config {
    /// The defaults, for the server at `host` (a name or an IP address) and `port`.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
            other_addresses: Vec::new(),
            login: None,
            tls: None,
            socket: None,
            database: 0,
            timeout: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(5),
            fail_fast: false,
            max_staleness: Duration::ZERO,
            near_cache_bytes: 16 << 20,
            max_pending_calls: 1 << 18,
            max_pending_bytes: 1 << 30,
            max_waiting_calls: 1 << 10,
            max_reply_bytes: u32::MAX as usize,
        }
    }

    /// Adds an address to try if those before it do not answer. Any one node of a cluster leads to
    /// all the others. In a URL, addresses are separated by commas.
    pub fn or_address(mut self, host: impl Into<String>, port: u16) -> Self {
        self.other_addresses.push((host.into(), port));
        self
    }

    /// The defaults, for the server that listens on the Unix socket at `path`.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self { socket: Some(path.into()), ..Self::new("localhost", DEFAULT_PORT) }
    }

    /// Speaks TLS, except on a Unix socket. The certificate of a node that the client finds through
    /// a cluster must have the node's IP address, or the name of the first host.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Logs in as the user `default`, whose password is the server's `requirepass`.
    pub fn password(self, password: impl AsRef<[u8]>) -> Self {
        self.login("default", password)
    }

    /// Logs in as `user`, on every connection.
    pub fn login(self, user: &str, password: impl AsRef<[u8]>) -> Self {
        Self {
            login: Some(Login { user: user.into(), password: password.as_ref().into() }),
            ..self
        }
    }

    /// The numbered database to use. The default is 0.
    pub fn database(self, database: u32) -> Self {
        Self { database, ..self }
    }

    /// How long a call may take, reconnection and retries included. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }

    /// How long one attempt to connect may take, handshake included. The default is 5 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: timeout.min(FOREVER), ..self }
    }

    /// Whether calls fail at once while the server is known to be unreachable. By default they
    /// wait for it until their timeout, which hides a restart.
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// Turns on the near cache: `get` and `get_or_load` may answer for a hot key from memory, with
    /// a value up to this old. The client's own writes are always seen. The default, zero, is off.
    pub fn max_staleness(self, staleness: Duration) -> Self {
        Self { max_staleness: staleness.min(FOREVER), ..self }
    }

    /// The most memory that the near cache's entries take. The default is 16 MiB.
    pub fn near_cache_bytes(self, near_cache_bytes: usize) -> Self {
        Self { near_cache_bytes, ..self }
    }

    /// The most unanswered calls on one connection, a pipeline counting as one. The next gets
    /// [`Error::Overloaded`]. The default is 262,144.
    pub fn max_pending_calls(self, max_pending_calls: usize) -> Self {
        Self { max_pending_calls, ..self }
    }

    /// The most calls that wait in the server at once, such as blocking pops, each of which has a
    /// connection of its own. The next gets [`Error::Overloaded`]. The default is 1,024.
    pub fn max_waiting_calls(self, max_waiting_calls: usize) -> Self {
        Self { max_waiting_calls, ..self }
    }

    /// Once the unanswered calls on one connection hold this many bytes, the next gets
    /// [`Error::Overloaded`]. The default is 1 GiB.
    pub fn max_pending_bytes(self, max_pending_bytes: usize) -> Self {
        Self { max_pending_bytes, ..self }
    }

    /// The longest frame of replies to accept. A longer one ends the connection. The default is
    /// 4 GiB.
    pub fn max_reply_bytes(self, max_reply_bytes: usize) -> Self {
        Self { max_reply_bytes, ..self }
    }

    /// The same, for each of its addresses in turn.
    pub(crate) fn each_address(&self) -> impl Iterator<Item = Self> {
        let others = self.other_addresses.iter().cloned();
        [self.clone()].into_iter().chain(others.map(|(host, port)| Self {
            host,
            port,
            socket: None,
            ..self.clone()
        }))
    }

    /// The same, for another node of the cluster.
    pub(crate) fn for_node(&self, address: SocketAddr) -> Self {
        let tls = self.tls.clone().map(|tls| tls.or_server_name(&self.host));
        let (host, port) = (address.ip().to_string(), address.port());
        Self { host, port, tls, socket: None, ..self.clone() }
    }

    pub(crate) fn address(&self) -> String {
        if let Some(path) = &self.socket {
            return format!("{path:?}");
        }
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host.escape_debug(), self.port),
            false => format!("{}:{}", self.host.escape_debug(), self.port),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let zeros = [
            ("timeout", self.timeout.is_zero()),
            ("connect_timeout", self.connect_timeout.is_zero()),
            ("max_pending_calls", self.max_pending_calls == 0),
            ("max_pending_bytes", self.max_pending_bytes == 0),
            ("max_waiting_calls", self.max_waiting_calls == 0),
            ("max_reply_bytes", self.max_reply_bytes == 0),
        ];
        match zeros.iter().find(|(_, zero)| *zero) {
            Some((name, _)) => Err(Error::invalid(format!("{name} must be more than zero"))),
            None => Ok(()),
        }
    }
}

/// What `connect` accepts: a [`Config`], a URL or a socket address.
pub trait IntoConfig {
    /// The configuration that this stands for.
    fn into_config(self) -> Result<Config>;
}

impl IntoConfig for Config {
    fn into_config(self) -> Result<Config> {
        Ok(self)
    }
}

impl IntoConfig for &str {
    fn into_config(self) -> Result<Config> {
        self.parse()
    }
}

impl IntoConfig for String {
    fn into_config(self) -> Result<Config> {
        self.parse()
    }
}

impl IntoConfig for &String {
    fn into_config(self) -> Result<Config> {
        self.parse()
    }
}

impl IntoConfig for SocketAddr {
    fn into_config(self) -> Result<Config> {
        Ok(self.into())
    }
}

impl From<SocketAddr> for Config {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}
