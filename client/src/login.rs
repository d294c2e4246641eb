//! A user's name and password.

use std::fmt;

use crate::{Command, Error, Result};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Login {
    /// Reads what a URL has before its `@`: `USER:PASSWORD`, `:PASSWORD` or `PASSWORD`.
    pub fn parse(text: &str) -> Result<Self> {
        let (user, password) = text.split_once(':').unwrap_or(("", text));
        if text.contains(['/', '?']) {
            let advice = "the URL has / or ? before an @; write them as %2F and %3F in a login, \
                          and @ as %40 elsewhere";
            return Err(Error::invalid(advice));
        }
        let decode = |text| percent_encoding::percent_decode_str(text).collect();
        let user = if user.is_empty() { "default" } else { user };
        Ok(Self { user: decode(user), password: decode(password) })
    }

    pub fn command(&self) -> Command {
        Command::new("AUTH").arg(&self.user[..]).arg(&self.password[..])
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:(redacted)", self.user.escape_ascii())
    }
}
