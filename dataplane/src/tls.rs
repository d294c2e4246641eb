//! A node's certificates: for its clients, and for its links to other nodes.

use std::net::IpAddr;
use std::sync::{Arc, RwLock};

use heatsink_wire::tls::{Acceptor, Channel, ClientAuthorities, Connector, Tls, TlsError};

use crate::settings::{ClientCertificates, Values};

struct Loaded {
    acceptor: Acceptor,
    /// A single node needs none, and so starts even on a system that trusts nobody.
    connector: Result<Connector, TlsError>,
}

/// What the TLS settings name, as it was last read.
pub struct Certificates(RwLock<Loaded>);

fn conflict<T>(text: &str) -> Result<T, TlsError> {
    Err(TlsError::Setup(text.to_owned()))
}

fn load(values: &Values) -> Result<Option<Loaded>, TlsError> {
    let (authorities, wanted) = (&values.tls_ca_cert_file, values.tls_auth_clients);
    let (chain, key) = match (&values.tls_cert_file, &values.tls_key_file) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) if authorities.is_none() && wanted == ClientCertificates::Unasked => {
            return match values.plaintext_port {
                Some(_) => conflict("--plaintext-port is for a server with TLS; use --port"),
                None => Ok(None),
            };
        }
        _ => return conflict("TLS needs both --tls-cert-file and --tls-key-file"),
    };
    let clients = match (wanted, authorities.clone()) {
        (ClientCertificates::Unasked, _) => None,
        (_, None) => return conflict("--tls-auth-clients needs --tls-ca-cert-file"),
        (_, Some(file)) => {
            Some(ClientAuthorities { file, required: wanted == ClientCertificates::Required })
        }
    };
    let acceptor = Acceptor::new(&chain.into(), &key.into(), clients)?;

    let mut links = Tls::new().identity(chain, key);
    if let Some(authorities) = authorities {
        links = links.ca(authorities);
    }
    if !values.cluster_tls_name.is_empty() {
        links = links.server_name(&values.cluster_tls_name);
    }
    let connector = if authorities.is_some() { Ok(links.connector()?) } else { links.connector() };
    Ok(Some(Loaded { acceptor, connector }))
}

impl Certificates {
    /// Reads the files, if the settings ask for TLS.
    pub fn load(values: &Values) -> Result<Option<Arc<Self>>, TlsError> {
        Ok(load(values)?.map(|loaded| Arc::new(Self(loaded.into()))))
    }

    /// Reads them again, for connections to come. After an error the old ones stay.
    pub fn reload(&self, values: &Values) -> Result<(), TlsError> {
        let loaded = load(values)?.expect("the settings of TLS are not live");
        *self.0.write().expect("a panic ends the process") = loaded;
        Ok(())
    }

    pub fn accept(&self) -> Result<Box<Channel>, TlsError> {
        self.0.read().expect("a panic ends the process").acceptor.accept().map(Box::new)
    }

    /// Begins a handshake with another node.
    pub fn connect(&self, node: IpAddr) -> Result<Box<Channel>, TlsError> {
        let loaded = self.0.read().expect("a panic ends the process");
        let connector = loaded.connector.as_ref().map_err(TlsError::clone)?;
        connector.connect(&node.to_string()).map(Box::new)
    }
}
