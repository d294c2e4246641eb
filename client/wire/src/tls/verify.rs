//! How a client judges the server's certificate.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{PROVIDER, Pem, TlsError};

static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without any, every certificate is taken.
    roots: Option<Arc<RootCertStore>>,
    /// The certificates that the user has named, which a server may also show as its own.
    named: Vec<CertificateDer<'static>>,
    /// A name that will do as well as the one that was dialled.
    pub alias: Option<ServerName<'static>>,
}

impl Verifier {
    pub fn none() -> Self {
        Self { roots: None, named: Vec::new(), alias: None }
    }

    pub fn trusting(authorities: &Pem) -> Result<Self, TlsError> {
        Ok(Self {
            roots: Some(authorities.authorities()?.into()),
            alias: None,
            named: authorities.certificates()?,
        })
    }

    pub fn system() -> Result<Self, TlsError> {
        if SYSTEM.is_empty() {
            let cause = "the system has no certificates of authorities; give the server's";
            return Err(TlsError::Setup(cause.into()));
        }
        Ok(Self { roots: Some(SYSTEM.clone()), named: Vec::new(), alias: None })
    }
}

/// `openssl req -x509` marks what it signs itself as an authority, and webpki takes none as a
/// server's. It says so only once it has found the certificate within its dates.
fn is_only_an_authority(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(shown)?;
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
            .or_else(|error| {
                let is_named = self.named.iter().any(|named| named == shown);
                if is_named && is_only_an_authority(&error) { Ok(()) } else { Err(error) }
            })?;
            if self.alias.as_ref().is_none_or(|it| verify_server_name(&parsed, it).is_err()) {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
