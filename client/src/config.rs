//! Where to connect, and the client's limits.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use crate::login::Login;
use crate::{Error, Result};

/// Longer times are cut to this, so that adding one to the clock cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);
const DEFAULT_PORT: u16 = 6379;

/// How to connect. Parse one from a URL, or start from [`Config::new`].
///
/// A URL is `[heatsink://][[USER]:PASSWORD@]HOST[:PORT][/DATABASE][?OPTION=VALUE&...]`, and
/// `redis://` works too. The options are named as the methods here, with `_ms` after those that are times.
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
    other_addresses: Vec<(String, u16)>,
    pub(crate) login: Option<Login>,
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
            ..self.clone()
        }))
    }

    /// The same, for another node of the cluster.
    pub(crate) fn for_node(&self, address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port(), ..self.clone() }
    }

    pub(crate) fn address(&self) -> String {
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

    fn option(self, option: &str) -> Result<Self> {
        let (name, text) = option.split_once('=').unwrap_or((option, ""));
        let millis = || whole(name, text).map(Duration::from_millis);
        Ok(match name {
            "timeout_ms" => self.timeout(millis()?),
            "connect_timeout_ms" => self.connect_timeout(millis()?),
            "fail_fast" => self.fail_fast(field(name, text, "true or false")?),
            "max_staleness_ms" => self.max_staleness(millis()?),
            "near_cache_bytes" => self.near_cache_bytes(whole(name, text)?),
            "max_pending_calls" => self.max_pending_calls(whole(name, text)?),
            "max_pending_bytes" => self.max_pending_bytes(whole(name, text)?),
            "max_waiting_calls" => self.max_waiting_calls(whole(name, text)?),
            "max_reply_bytes" => self.max_reply_bytes(whole(name, text)?),
            _ => {
                return Err(Error::invalid(format!(
                    "the URL has the unknown option {name:?}; the options are timeout_ms, \
                     connect_timeout_ms, fail_fast, max_staleness_ms, near_cache_bytes, \
                     max_pending_calls, max_pending_bytes, max_waiting_calls and max_reply_bytes"
                )));
            }
        })
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let rest = match url.split_once("://") {
            None => url,
            Some(("heatsink" | "redis", rest)) => rest,
            Some(_) => return Err(Error::invalid("the URL's scheme is unknown; use heatsink://")),
        };
        // Before the rest, so that no other message can repeat a password.
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) => (Some(Login::parse(login)?), rest),
            None => (None, rest),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let mut addresses = authority.split(',').map(host_and_port).collect::<Result<Vec<_>>>()?;
        let (host, port) = addresses.remove(0);
        let database = if database.is_empty() { 0 } else { whole("database", database)? };
        let config =
            Self { login, other_addresses: addresses, ..Self::new(host, port).database(database) };
        query.split('&').filter(|option| !option.is_empty()).try_fold(config, Self::option)
    }
}

fn host_and_port(authority: &str) -> Result<(String, u16)> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            (host, field("port", port, "a number up to 65535")?)
        }
        _ => (authority, DEFAULT_PORT),
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    if bracketed.map_or(host.is_empty() || host.contains([':', '[', ']']), str::is_empty) {
        return Err(Error::invalid(format!(
            "the URL's host is {host:?}; give a name, an IPv4 address or [an IPv6 address]"
        )));
    }
    Ok((bracketed.unwrap_or(host).into(), port))
}

fn whole<T: FromStr>(name: &str, text: &str) -> Result<T> {
    field(name, text, "a whole number of zero or more")
}

fn field<T: FromStr>(name: &str, text: &str, expected: &str) -> Result<T> {
    text.parse()
        .map_err(|_| Error::invalid(format!("the URL's {name} is {text:?}; give {expected}")))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_url_is_optional_but_the_host() {
        assert_eq!("cache".parse(), Ok(Config::new("cache", 6379)));
        assert_eq!("a:1,[::1]".parse(), Ok(Config::new("a", 1).or_address("::1", 6379)));
        assert_eq!("redis://[::1]/".parse(), Ok(Config::new("::1", 6379)));
        assert_eq!(
            "heatsink://[::1]:7/3?timeout_ms=9&fail_fast=true".parse(),
            Ok(Config::new("::1", 7).database(3).timeout(Duration::from_millis(9)).fail_fast(true))
        );
    }

    #[test]
    fn a_url_may_hold_a_login_that_is_never_shown() {
        let config = Config::new("h", 6379);
        assert_eq!("redis://:se@cret@h".parse(), Ok(config.clone().password("se@cret")));
        assert_eq!("secret@h".parse(), Ok(config.clone().password("secret")));
        assert_eq!("app:se%2Fcret:@h".parse(), Ok(config.clone().login("app", "se/cret:")));
        assert!(format!("{:?}", config.password("secret")).contains("default:(redacted)"));
    }

    #[test]
    fn a_bad_url_is_told_what_is_wrong_with_it() {
        for (url, named) in [
            ("", "host"),
            ("::1", "host"),
            ("[]:1", "host"),
            ("rediss://h", "scheme"),
            ("h:99999", "port"),
            ("h/-1", "database"),
            ("h?timeout_ms=soon", "timeout_ms"),
            ("h?timeout=5", "unknown option"),
            ("h?timeout_ms=0", "timeout"),
            ("redis://:secret/@h", "login"),
            ("redis://:secret@h:x", "port"),
        ] {
            let error = url.parse().and_then(|config: Config| config.check()).unwrap_err();
            assert!(error.to_string().contains(named), "{url}: {error}");
            assert!(!error.to_string().contains("secret"));
        }
    }
}
