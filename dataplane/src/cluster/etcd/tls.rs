//! Whom a node trusts to be etcd, and how it proves who it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::settings::Values;

/// Why the files for TLS cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {path:?} for --{setting}: {cause}; name a PEM file that holds {wanted}")]
    File { setting: &'static str, path: PathBuf, cause: String, wanted: &'static str },
    #[error("--etcd-cert and --etcd-key go together; give both, or neither")]
    Half,
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let cause = match all {
        Ok(all) if !all.is_empty() => return Ok(all),
        Ok(_) => "it has no certificate".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(TlsError::File { setting, path: path.into(), cause, wanted: "certificates" })
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

pub(super) fn config(values: &Values) -> Result<TlsConfig, TlsError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = match &values.etcd_cacert {
        Some(path) => RootCerts::new_with_certs(&for_ureq(&certificates("etcd-cacert", path)?)),
        None => RootCerts::WebPki,
    };
    let identity = match (&values.etcd_cert, &values.etcd_key) {
        (None, None) => None,
        (Some(chain), Some(path)) => {
            let chain = certificates("etcd-cert", chain)?;
            let read = || -> Result<_, Box<dyn std::error::Error>> {
                let pem = std::fs::read(path)?;
                CertifiedKey::from_der(
                    chain.clone(),
                    PrivateKeyDer::from_pem_slice(&pem)?,
                    &provider,
                )?;
                Ok(PrivateKey::from_pem(&pem)?)
            };
            let key = read().map_err(|cause| TlsError::File {
                setting: "etcd-key",
                path: path.clone(),
                cause: cause.to_string(),
                wanted: "the private key of --etcd-cert",
            })?;
            Some(ClientCert::new_with_certs(&for_ureq(&chain), key))
        }
        _ => return Err(TlsError::Half),
    };
    let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(builder.root_certs(roots).client_cert(identity).build())
}
