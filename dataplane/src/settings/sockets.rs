//! The types of the settings for TLS and for further sockets.

use super::format::{Choice, Format, Integer, Invalid};

/// Whether TLS clients have to show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    /// They are not asked for one.
    Unasked,
    /// One that is shown must be valid.
    Optional,
    /// A client without a valid one is turned away.
    Required,
}

pub(super) const CLIENT_CERTIFICATES: Choice<ClientCertificates> = Choice(&[
    ("no", ClientCertificates::Unasked),
    ("optional", ClientCertificates::Optional),
    ("yes", ClientCertificates::Required),
]);

/// A port, or nothing for none.
pub(super) struct ExtraPort;

impl Format<Option<u16>> for ExtraPort {
    const PLACEHOLDER: &'static str = "N";

    fn parse(&self, text: &[u8]) -> Result<Option<u16>, Invalid> {
        (!text.is_empty()).then(|| Integer(0, 65_535).parse(text)).transpose()
    }

    fn show(&self, port: &Option<u16>) -> String {
        port.map(|port| port.to_string()).unwrap_or_default()
    }

    fn accepts(&self) -> String {
        "an integer from 0 to 65535".to_owned()
    }
}

/// A file's permissions, in octal.
pub(super) struct Mode;

impl Format<u32> for Mode {
    const PLACEHOLDER: &'static str = "MODE";

    fn parse(&self, text: &[u8]) -> Result<u32, Invalid> {
        let mode = str::from_utf8(text).ok().and_then(|text| u32::from_str_radix(text, 8).ok());
        mode.filter(|&mode| mode <= 0o777).ok_or(Invalid::Range(0, 777))
    }

    fn show(&self, mode: &u32) -> String {
        format!("{mode:o}")
    }

    fn accepts(&self) -> String {
        "three octal digits, as for chmod".to_owned()
    }
}

/// A DNS name, or nothing.
pub(super) struct HostName;

impl Format<String> for HostName {
    const PLACEHOLDER: &'static str = "NAME";

    fn parse(&self, text: &[u8]) -> Result<String, Invalid> {
        let is_valid =
            |name: &&str| name.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
        str::from_utf8(text).ok().filter(is_valid).map(str::to_owned).ok_or(Invalid::HostName)
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn accepts(&self) -> String {
        "a DNS name".to_owned()
    }
}
