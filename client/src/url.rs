//! A [`Config`] from a URL.

use std::str::FromStr;
use std::time::Duration;

use crate::config::DEFAULT_PORT;
use crate::login::Login;
use crate::{Config, Error, Result, Tls};

impl FromStr for Config {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("heatsink", url));
        let is_tls = matches!(scheme, "heatsinks" | "rediss");
        if !is_tls && !matches!(scheme, "heatsink" | "redis" | "unix") {
            let advice = "the URL's scheme is unknown; use heatsink://, heatsinks:// or unix://";
            return Err(Error::invalid(advice));
        }
        // Before the rest, so that no other message can repeat a password.
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) => (Some(Login::parse(login)?), rest),
            None => (None, rest),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let config = match (scheme, place) {
            ("unix", "") => return Err(Error::invalid("the URL has no path; write unix:///PATH")),
            ("unix", path) => Self::unix(unescape(path)?),
            _ => Self::at(place)?,
        };
        let options = query.split('&').filter(|option| !option.is_empty());
        let (of_tls, others): (Vec<_>, _) =
            options.partition(|it| is_tls && it.starts_with("tls_"));
        let config = if is_tls { config.tls(tls_of(&of_tls)?) } else { config };
        others.into_iter().try_fold(Self { login, ..config }, Self::option)
    }
}

impl Config {
    fn option(self, option: &str) -> Result<Self> {
        let (name, text) = option.split_once('=').unwrap_or((option, ""));
        let millis = || whole(name, text).map(Duration::from_millis);
        Ok(match name {
            "db" => self.database(whole(name, text)?),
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
                    "the URL has the unknown option {name:?}; the options are db, timeout_ms, \
                     connect_timeout_ms, fail_fast, max_staleness_ms, near_cache_bytes, \
                     max_pending_calls, max_pending_bytes, max_waiting_calls, max_reply_bytes \
                     and, after heatsinks://, tls_ca, tls_cert, tls_key, tls_server_name and tls_insecure"
                )));
            }
        })
    }

    /// Reads `HOST[:PORT][,...][/DATABASE]`.
    fn at(place: &str) -> Result<Self> {
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));
        let mut addresses = authority.split(',').map(host_and_port).collect::<Result<Vec<_>>>()?;
        let (host, port) = addresses.remove(0);
        let database = if database.is_empty() { 0 } else { whole("database", database)? };
        Ok(Self { other_addresses: addresses, ..Self::new(host, port).database(database) })
    }
}

fn tls_of(options: &[&str]) -> Result<Tls> {
    let (mut tls, mut chain, mut key) = (Tls::new(), None, None);
    for option in options {
        match option.split_once('=').unwrap_or((option, "")) {
            ("tls_ca", path) => tls = tls.ca(unescape(path)?),
            ("tls_cert", path) => chain = Some(unescape(path)?),
            ("tls_key", path) => key = Some(unescape(path)?),
            ("tls_server_name", name) => tls = tls.server_name(name),
            (name @ "tls_insecure", text) => {
                tls = tls.insecure(field(name, text, "true or false")?)
            }
            (name, _) => {
                return Err(Error::invalid(format!(
                    "the URL has the unknown option {name:?}; those of TLS are tls_ca, tls_cert, \
                     tls_key, tls_server_name and tls_insecure"
                )));
            }
        }
    }
    match (chain, key) {
        (Some(chain), Some(key)) => Ok(tls.identity(chain, key)),
        (None, None) => Ok(tls),
        _ => Err(Error::invalid("the URL needs both tls_cert and tls_key, or neither")),
    }
}

fn unescape(path: &str) -> Result<String> {
    let text = percent_encoding::percent_decode_str(path).decode_utf8();
    text.map(String::from).map_err(|_| Error::invalid("a path in the URL is not UTF-8"))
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
    fn a_url_may_ask_for_tls_or_a_unix_socket() {
        let tls = Tls::new().ca("my ca.pem").identity("c.pem", "k.pem");
        let url = "rediss://h/1?tls_ca=my%20ca.pem&tls_key=k.pem&tls_cert=c.pem";
        assert_eq!(url.parse(), Ok(Config::new("h", 6379).database(1).tls(tls)));
        let unix = Config::unix("/run/h.sock").password("secret").database(2);
        assert_eq!("unix://:secret@/run/h.sock?db=2".parse(), Ok(unix));
    }

    #[test]
    fn a_bad_url_is_told_what_is_wrong_with_it() {
        for (url, named) in [
            ("", "host"),
            ("::1", "host"),
            ("[]:1", "host"),
            ("http://h", "scheme"),
            ("h?tls_ca=ca.pem", "heatsinks://"),
            ("rediss://h?tls_cert=c.pem", "tls_key"),
            ("unix://", "path"),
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
