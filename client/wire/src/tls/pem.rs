//! Certificates and keys as PEM text.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{InconsistentKeys, RootCertStore};

use super::{PROVIDER, TlsError};

/// Twenty times a system's whole bundle of authorities.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Where PEM text is. A string or a path converts to a file's name.
#[derive(Clone, PartialEq, Eq)]
pub enum Pem {
    /// In this file.
    File(PathBuf),
    /// Here.
    Text(Vec<u8>),
}

impl<P: AsRef<Path>> From<P> for Pem {
    fn from(path: P) -> Self {
        Self::File(path.as_ref().to_owned())
    }
}

/// It never shows the text, which may be a key.
impl fmt::Debug for Pem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(out),
            Self::Text(_) => out.write_str("the given text"),
        }
    }
}

impl Pem {
    fn fault(&self, what: &str, cause: impl fmt::Display) -> TlsError {
        TlsError::Setup(format!("cannot take {what} from {self:?}: {cause}"))
    }

    fn read(&self, what: &str) -> Result<Vec<u8>, TlsError> {
        let mut text = Vec::new();
        match self {
            Self::Text(given) => text.clone_from(given),
            Self::File(path) => {
                File::open(path)
                    .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text))
                    .map_err(|cause| {
                        self.fault(what, format!("{cause}; give a readable PEM file"))
                    })?;
            }
        }
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(self.fault(what, "it is over 4 MB; give a PEM file"));
        }
        Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        const WHAT: &str = "a certificate";
        match CertificateDer::pem_slice_iter(&self.read(WHAT)?).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(self.fault(WHAT, "it has no whole BEGIN CERTIFICATE block; give a PEM file")),
        }
    }

    pub(super) fn authorities(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(self.certificates()?) {
            (0, _) => Err(self.fault("an authority", "no certificate in it is valid X.509")),
            _ => Ok(roots),
        }
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        const WHAT: &str = "a private key";
        let text = self.read(WHAT)?;
        if [&b"ENCRYPTED PRIVATE KEY"[..], b"4,ENCRYPTED"]
            .iter()
            .any(|sign| memchr::memmem::find(&text, sign).is_some())
        {
            return Err(self.fault(WHAT, "it has a passphrase; take that off with `openssl pkey`"));
        }
        PrivateKeyDer::from_pem_slice(&text)
            .map_err(|_| self.fault(WHAT, "it has no whole PRIVATE KEY block; give a PEM file"))
    }
}

/// A chain of certificates with the key of its first.
pub(super) fn identity(chain: &Pem, key: &Pem) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let certificates = chain.certificates()?;
    let signer = PROVIDER.key_provider.load_private_key(key.key()?).map_err(|_| {
        key.fault("a private key", "use RSA of 2048 bits or more, ECDSA or Ed25519")
    })?;
    let identity = CertifiedKey::new(certificates, signer);
    match identity.keys_match() {
        Ok(()) | Err(rustls::Error::InconsistentKeys(InconsistentKeys::Unknown)) => {
            Ok(Arc::new(identity.into()))
        }
        Err(rustls::Error::InconsistentKeys(_)) => Err(TlsError::Setup(format!(
            "the key in {key:?} does not belong to the first certificate in {chain:?}; give the \
             two that were made together, with any authorities after the certificate"
        ))),
        Err(_) => Err(chain.fault("a certificate", "it is not X.509 of version 3; make a new one")),
    }
}
