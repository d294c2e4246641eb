//! The formats of the cluster's settings.

use heatsink_wire::MAX_NODES;
use ureq::http::Uri;

use super::format::{Format, Integer, Invalid};

/// Stands for `all` in `hotzone-nodes`.
pub(super) const ALL_NODES: u16 = MAX_NODES as u16;

fn text(bytes: &[u8], is_valid: impl Fn(&str) -> bool) -> Result<String, Invalid> {
    str::from_utf8(bytes).ok().filter(|it| is_valid(it)).map(str::to_owned).ok_or(Invalid::Form)
}

/// URLs with commas between them.
pub(super) struct Endpoints;

impl Format<Vec<String>> for Endpoints {
    const PLACEHOLDER: &'static str = "URL[,URL]";

    fn parse(&self, bytes: &[u8]) -> Result<Vec<String>, Invalid> {
        let endpoint = |url: &str| {
            let url = url.trim();
            let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
            let uri: Uri = url.parse().ok()?;
            let (scheme, place) = (uri.scheme_str()?, uri.authority()?);
            let is_plain = matches!(scheme, "http" | "https")
                && !place.host().is_empty()
                && !place.as_str().contains('@')
                && (place.as_str() == place.host() || place.port().is_some())
                && uri.path() == "/"
                && uri.query().is_none();
            is_plain.then(|| format!("{scheme}://{place}"))
        };
        match text(bytes, |_| true)?.as_str() {
            "" => Ok(Vec::new()),
            list => list.split(',').map(endpoint).collect::<Option<_>>().ok_or(Invalid::Form),
        }
    }

    fn show(&self, urls: &Vec<String>) -> String {
        urls.join(",")
    }

    fn accepts(&self) -> String {
        "URLs such as http://127.0.0.1:2379, with commas between them".to_owned()
    }
}

/// A name that is safe in a key, a log and a terminal.
pub(super) struct Name {
    pub shortest: usize,
}

impl Format<String> for Name {
    const PLACEHOLDER: &'static str = "NAME";

    fn parse(&self, bytes: &[u8]) -> Result<String, Invalid> {
        let is_allowed = |it: char| it.is_alphanumeric() || "-_.".contains(it);
        text(bytes, |it| (self.shortest..=64).contains(&it.len()) && it.chars().all(is_allowed))
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn accepts(&self) -> String {
        "up to 64 bytes of letters, digits, dots, dashes and underscores".to_owned()
    }
}

/// A host, with or without a port. It is looked up at the start.
pub(super) struct Place;

impl Format<String> for Place {
    const PLACEHOLDER: &'static str = "HOST[:PORT]";

    fn parse(&self, bytes: &[u8]) -> Result<String, Invalid> {
        text(bytes, |it| it.bytes().all(|byte| byte.is_ascii_graphic()))
    }

    fn show(&self, place: &String) -> String {
        place.clone()
    }

    fn accepts(&self) -> String {
        "a name or an IP address, with or without a port".to_owned()
    }
}

/// Any text.
pub(super) struct Login;

impl Format<String> for Login {
    const PLACEHOLDER: &'static str = "USER";

    fn parse(&self, bytes: &[u8]) -> Result<String, Invalid> {
        text(bytes, |_| true)
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn accepts(&self) -> String {
        "a user's name".to_owned()
    }
}

pub(super) struct Zones;

/// A value of `hotzone-nodes`, as it is typed.
pub fn show_zones(zones: u16) -> String {
    if zones == ALL_NODES { "all".to_owned() } else { zones.to_string() }
}

impl Format<u16> for Zones {
    const PLACEHOLDER: &'static str = "N";

    fn parse(&self, bytes: &[u8]) -> Result<u16, Invalid> {
        let number = || Integer(0, ALL_NODES.into()).parse(bytes);
        if bytes.eq_ignore_ascii_case(b"all") { Ok(ALL_NODES) } else { number() }
    }

    fn show(&self, zones: &u16) -> String {
        show_zones(*zones)
    }

    fn accepts(&self) -> String {
        format!("all, or an integer from 0 to {ALL_NODES}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_plain_urls() {
        let parsed = Endpoints.parse(b"127.0.0.1:1, https://[::1]:2/,http://localhost").unwrap();
        assert_eq!(parsed, ["http://127.0.0.1:1", "https://[::1]:2", "http://localhost"]);
        for bad in
            [",", "ftp://a", "http://", "a:99999", "a:1/v3", "http://me:pw@a:1", "a b", "a?b"]
        {
            assert_eq!(Endpoints.parse(bad.as_bytes()), Err(Invalid::Form), "{bad}");
        }
    }

    #[test]
    fn a_name_cannot_reach_into_another_cluster() {
        assert_eq!(Name { shortest: 1 }.parse("köln-1".as_bytes()).unwrap(), "köln-1");
        for bad in ["", "a/state", "a b", "a\n", &"x".repeat(65)] {
            assert_eq!(Name { shortest: 1 }.parse(bad.as_bytes()), Err(Invalid::Form), "{bad}");
        }
    }
}
