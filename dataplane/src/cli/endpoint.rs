//! The arguments that name a server, shared by the subcommands that talk to one.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use heatsink_client::{Config, Tls};

use super::Failure;
use super::link::{Link, LinkError, Place};
use crate::settings::{Secret, SecretFileError};

/// Where the server is, and how to get in.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct Endpoint {
    /// The server's name or address
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The server's port
    #[arg(long, default_value_t = 6379)]
    pub port: u16,
    /// The server's Unix socket, in place of a host and a port
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "port", "tls"])]
    unixsocket: Option<PathBuf>,
    /// The user to log in as
    #[arg(long, env = "HEATSINKCLI_USER", default_value = "default")]
    user: String,
    /// The user's password. Other users of the machine can see a flag, so prefer the variable
    #[arg(long, env = "HEATSINKCLI_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().map(|it| Secret::new(it.as_encoded_bytes())))]
    password: Option<Secret>,
    /// A file whose one line is the password. It outranks --password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Speak TLS, as each of the following flags also does
    #[arg(long)]
    tls: bool,
    /// The authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca_cert_file: Option<PathBuf>,
    /// The certificate to show to the server
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the host]
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Take any certificate. Whoever is on the path can then read and change everything
    #[arg(long)]
    tls_insecure: bool,
}

/// The defaults of TLS, with those of the files that are given.
pub(super) fn tls_with(authorities: &Option<PathBuf>, identity: [&Option<PathBuf>; 2]) -> Tls {
    let tls = authorities.iter().fold(Tls::new(), Tls::ca);
    if let [Some(chain), Some(key)] = identity { tls.identity(chain, key) } else { tls }
}

impl Endpoint {
    fn tls(&self) -> Option<Tls> {
        let tls = tls_with(&self.tls_ca_cert_file, [&self.tls_cert_file, &self.tls_key_file]);
        let tls =
            self.tls_server_name.iter().fold(tls, Tls::server_name).insecure(self.tls_insecure);
        (self.tls || tls != Tls::new()).then_some(tls)
    }

    fn password(&self) -> Result<Option<Secret>, SecretFileError> {
        let read = self.password_file.as_deref().map(Secret::read).transpose()?;
        let password = read.or_else(|| self.password.clone());
        // A user that takes any password still has to be named.
        let named = (self.user != "default").then(Secret::default);
        Ok(password.filter(|password| !password.is_empty()).or(named))
    }

    pub(crate) fn place(&self) -> Place<'_> {
        self.unixsocket.as_deref().map_or(Place::Tcp(&self.host, self.port), Place::Unix)
    }

    /// The same for the client library.
    pub(crate) fn config(&self) -> Result<Config, SecretFileError> {
        self.with_login(match self.place() {
            Place::Tcp(host, port) => Config::new(host, port),
            Place::Unix(path) => Config::unix(path),
        })
    }

    /// The same for another node of the server's cluster.
    pub(crate) fn config_at(&self, node: SocketAddr) -> Result<Config, SecretFileError> {
        self.with_login(Config::new(node.ip().to_string(), node.port()))
    }

    fn with_login(&self, config: Config) -> Result<Config, SecretFileError> {
        let config = self.tls().into_iter().fold(config, Config::tls);
        Ok(self.password()?.iter().fold(config, |config, it| config.login(&self.user, it.reveal())))
    }

    /// Opens a RESP connection, and makes sure that Heatsink is at its other end.
    pub(super) fn connect(&self) -> Result<Link, Failure> {
        Ok(self.open(self.place(), self.password()?)?)
    }

    /// The same for another node of the server's cluster.
    pub(super) fn connect_at(&self, address: SocketAddr) -> Result<Link, LinkError> {
        let host = address.ip().to_string();
        let place = Place::Tcp(&host, address.port());
        self.open(place, self.password().map_err(|cause| LinkError::at(place, cause))?)
    }

    fn open(&self, place: Place<'_>, password: Option<Secret>) -> Result<Link, LinkError> {
        let mut link = Link::open(place, self.tls())?;
        if let Some(password) = password {
            link.log_in(&[self.user.as_bytes(), password.reveal()])?;
        }
        if link.info("heatsink")?.get("heatsink_version").is_none() {
            return Err(link.error("it is not Heatsink; check --host and --port"));
        }
        Ok(link)
    }
}
