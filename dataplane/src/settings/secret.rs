//! Passwords among the settings.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Values;
use super::format::{Format, Invalid};
use crate::access::User;

const MAX_PASSWORD_BYTES: usize = 2048;
/// What is shown in a password's place.
pub const REDACTED: &str = "(redacted)";

/// A password, which no `Debug` output shows. An empty one is none.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(Box<[u8]>);

/// Why a file gave no password.
#[derive(Debug, thiserror::Error)]
pub enum SecretFileError {
    /// The file is unreadable, or is not one line of text.
    #[error("cannot read a password from {0:?}: {1}; give a file with one line of UTF-8 text")]
    Unusable(PathBuf, io::Error),
    /// The setting of this name has a value already.
    #[error("give --{0} or --{0}-file, not both")]
    Twice(&'static str),
}

impl Values {
    /// Takes the passwords that were given as files from there.
    pub fn read_passwords(&mut self) -> Result<(), SecretFileError> {
        for (name, secret, file) in [
            ("requirepass", &mut self.requirepass, &self.requirepass_file),
            ("cluster-password", &mut self.cluster_password, &self.cluster_password_file),
        ] {
            match file {
                Some(_) if !secret.is_empty() => return Err(SecretFileError::Twice(name)),
                Some(path) => *secret = Secret::read(path)?,
                None => {}
            }
        }
        Ok(())
    }
}

impl Secret {
    /// Wraps a password.
    pub fn new(password: impl AsRef<[u8]>) -> Self {
        Self(password.as_ref().into())
    }

    /// The one line of a file, without a byte-order mark and line ends.
    pub fn read(path: &Path) -> Result<Self, SecretFileError> {
        let parse = |text: String| {
            let line =
                text.strip_prefix('\u{feff}').unwrap_or(&text).trim_end_matches(['\r', '\n']);
            match line {
                "" => Err(io::Error::other("it is empty")),
                _ if line.contains(['\r', '\n']) => Err(io::Error::other("it has several lines")),
                _ if line.contains('\0') => Err(io::Error::other("it is not text")),
                _ if line.len() > MAX_PASSWORD_BYTES => Err(io::Error::other("it is over 2 KB")),
                _ => Ok(Self::new(line)),
            }
        };
        File::open(path)
            .and_then(|file| io::read_to_string(file.take(2 * MAX_PASSWORD_BYTES as u64)))
            .and_then(parse)
            .map_err(|cause| SecretFileError::Unusable(path.to_owned(), cause))
    }

    /// Whether there is no password.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The password itself.
    pub fn reveal(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.is_empty() { "(none)" } else { REDACTED })
    }
}

pub(super) struct Password;

impl Format<Secret> for Password {
    const PLACEHOLDER: &'static str = "PASSWORD";

    fn parse(&self, text: &[u8]) -> Result<Secret, Invalid> {
        if text.len() > MAX_PASSWORD_BYTES { Err(Invalid::Password) } else { Ok(Secret::new(text)) }
    }

    fn show(&self, secret: &Secret) -> String {
        if secret.is_empty() { "" } else { REDACTED }.to_owned()
    }

    fn accepts(&self) -> String {
        "text of up to 2 KB".to_owned()
    }
}

pub(super) struct UserName;

impl Format<String> for UserName {
    const PLACEHOLDER: &'static str = "USER";

    fn parse(&self, text: &[u8]) -> Result<String, Invalid> {
        User::parse_name(text).map(|name| name.to_string()).or(Err(Invalid::UserName))
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn accepts(&self) -> String {
        "a user's name".to_owned()
    }
}
