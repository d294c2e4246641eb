//! TLS beneath the codecs, for servers and clients alike.
//!
//! A [`Connector`] or an [`Acceptor`] makes a [`Channel`], which turns bytes into records and back
//! and does no I/O. [`Stream`] puts one on a blocking socket.

mod channel;
mod pem;
mod stream;
mod verify;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::UnbufferedClientConnection;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::{UnbufferedServerConnection, WebPkiClientVerifier};
use rustls::{AlertDescription, CertificateError, ClientConfig, ServerConfig};

pub use channel::{Channel, HANDSHAKE_BYTE};
pub use pem::Pem;
pub use stream::Stream;
use verify::Verifier;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// Fills `bytes` from the system's source of secrets.
pub fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    PROVIDER.secure_random.fill(bytes).map_err(|_| io::Error::other("there are no random bytes"))
}

/// Why TLS could not be set up, or has ended a connection. It never quotes a file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsError {
    /// A certificate, a key or a name is unusable, in the way that the text says.
    #[error("{0}")]
    Setup(String),
    /// The other side has objected, or has failed a check.
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Protocol(#[from] rustls::Error),
    /// The other side's first byte begins no record.
    #[error("the other side does not speak TLS; turn it on or off on both sides")]
    Plaintext,
    /// The other side's handshake is past the limit.
    #[error("a handshake message is over 32 KB; shorten the chain of certificates")]
    TooLarge,
}

fn remedy(error: &rustls::Error) -> &'static str {
    use AlertDescription::{CertificateRequired, UnknownCA};
    use CertificateError::{BadSignature, NotValidForNameContext, Other, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)) => {
            "; give the certificate of the authority that signed it"
        }
        rustls::Error::InvalidCertificate(NotValidForNameContext { .. }) => {
            "; use a name from its subjectAltName"
        }
        rustls::Error::AlertReceived(CertificateRequired) => "; give a certificate and its key",
        rustls::Error::AlertReceived(UnknownCA) => {
            "; the other side does not trust this certificate"
        }
        _ => "",
    }
}

/// How a client speaks TLS. By default it checks the server's certificate against the system's
/// authorities and the host's name, and shows none of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Tls {
    authorities: Option<Pem>,
    identity: Option<(Pem, Pem)>,
    server_name: Option<String>,
    alias: Option<String>,
    insecure: bool,
}

impl Tls {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these certificates, and not the system's. The server's own may be among them.
    pub fn ca(self, certificates: impl Into<Pem>) -> Self {
        Self { authorities: Some(certificates.into()), ..self }
    }

    /// Shows this chain of certificates to a server that asks for one.
    pub fn identity(self, certificates: impl Into<Pem>, key: impl Into<Pem>) -> Self {
        Self { identity: Some((certificates.into(), key.into())), ..self }
    }

    /// The name that the server's certificate must have, in place of the host's.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// A name that will do as well as the host's, unless [`server_name`](Self::server_name) is set.
    pub fn or_server_name(self, name: impl Into<String>) -> Self {
        Self { alias: Some(name.into()), ..self }
    }

    /// Takes any certificate. Whoever is on the path can then read and change everything.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Reads the certificates and the key.
    pub fn connector(&self) -> Result<Connector, TlsError> {
        let mut verifier = match &self.authorities {
            _ if self.insecure => Verifier::none(),
            Some(authorities) => Verifier::trusting(authorities)?,
            None => Verifier::system()?,
        };
        let alias = self.alias.as_deref().filter(|_| self.server_name.is_none());
        verifier.alias = alias.and_then(|alias| parse_name(alias).ok());
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.identity {
            Some((chain, key)) => builder.with_client_cert_resolver(pem::identity(chain, key)?),
            None => builder.with_no_client_auth(),
        };
        let name = self.server_name.as_deref().map(parse_name).transpose()?;
        Ok(Connector { config: config.into(), name })
    }
}

fn parse_name(name: &str) -> Result<ServerName<'static>, TlsError> {
    let invalid = |_| TlsError::Setup(format!("{name:?} is neither a DNS name nor an IP address"));
    ServerName::try_from(name.to_owned()).map_err(invalid)
}

/// Makes the client's side of channels.
#[derive(Clone, Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    name: Option<ServerName<'static>>,
}

impl Connector {
    /// Begins a handshake with the server at `host`.
    pub fn connect(&self, host: &str) -> Result<Channel, TlsError> {
        let name = self.name.clone().map_or_else(|| parse_name(host), Ok)?;
        Channel::client(UnbufferedClientConnection::new(self.config.clone(), name)?)
    }
}

/// Whose certificates a server takes from clients.
#[derive(Clone, Debug)]
pub struct ClientAuthorities {
    /// The file of the authorities' certificates.
    pub file: PathBuf,
    /// Whether a client without a certificate is turned away.
    pub required: bool,
}

/// Makes the server's side of channels.
#[derive(Clone, Debug)]
pub struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    /// Reads the server's chain of certificates and its key.
    pub fn new(
        chain: &Pem,
        key: &Pem,
        clients: Option<ClientAuthorities>,
    ) -> Result<Self, TlsError> {
        let verifier = match clients {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ClientAuthorities { file, required }) => {
                let roots = Pem::File(file).authorities()?.into();
                let builder = WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone());
                let builder = if required { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|error| TlsError::Setup(error.to_string()))?
            }
        };
        let config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(pem::identity(chain, key)?);
        Ok(Self(config.into()))
    }

    /// Awaits a client's handshake.
    pub fn accept(&self) -> Result<Channel, TlsError> {
        Ok(Channel::server(UnbufferedServerConnection::new(self.0.clone())?))
    }
}
