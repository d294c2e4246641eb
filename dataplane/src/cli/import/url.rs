//! The source's URL. No error quotes any of it: where it is faulty, any part may be the password.

const FORM: &str = "--from is not of the form redis[s]://[user:password@]HOST[:PORT][/DB]; \
                    in a password, write % as %25";
const DEFAULT_PORT: u16 = 6379;

#[derive(PartialEq, Eq)]
pub struct Url {
    /// The arguments of `AUTH`: none, a password, or a user and a password.
    pub login: Vec<Vec<u8>>,
    pub host: String,
    pub port: u16,
    pub db: Option<u32>,
    pub is_tls: bool,
}

impl Url {
    /// `None` if `text` is no URL, and so names a file.
    pub fn parse(text: &[u8]) -> Result<Option<Self>, &'static str> {
        let Some(at) = memchr::memmem::find(text, b"://") else { return Ok(None) };
        let is_tls = match &text[..at].to_ascii_lowercase()[..] {
            b"redis" | b"valkey" => false,
            b"rediss" | b"valkeys" => true,
            _ => return Err(FORM),
        };
        let url = str::from_utf8(&text[at + 3..]).ok().and_then(Self::after_scheme).ok_or(FORM)?;
        Ok(Some(Self { is_tls, ..url }))
    }

    fn after_scheme(text: &str) -> Option<Self> {
        let (login, place) = text.rsplit_once('@').unwrap_or(("", text));
        let login = match login.split_once(':') {
            None if login.is_empty() => Vec::new(),
            None => vec![unescape(login)?],
            Some(("", password)) => vec![unescape(password)?],
            Some((user, password)) => vec![unescape(user)?, unescape(password)?],
        };
        let (address, db) = place.split_once('/').unwrap_or((place, ""));
        let (host, port) = match address.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let port =
            if port.is_empty() { DEFAULT_PORT } else { port.strip_prefix(':')?.parse().ok()? };
        let db = if db.is_empty() { None } else { Some(db.parse().ok()?) };
        (!host.is_empty()).then(|| Self { login, host: host.into(), port, db, is_tls: false })
    }
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut out) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        out.push(if byte == b'%' { (digit()? << 4 | digit()?) as u8 } else { byte });
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_is_optional_but_the_host() {
        let cases: [(&str, &[&str], _, _, _); 5] = [
            ("redis://cache", &[], "cache", 6379, None),
            ("valkey://[::1]:7000/", &[], "::1", 7000, None),
            ("redis://secret@h/20", &["secret"], "h", 6379, Some(20)),
            ("REDIS://:a@b/c:d@h:1", &["a@b/c:d"], "h", 1, None),
            ("redis://me%3a:%25%40@h:1/0", &["me:", "%@"], "h", 1, Some(0)),
        ];
        for (text, login, host, port, db) in cases {
            let login = login.iter().map(|word| word.as_bytes().into()).collect();
            let expected = Url { login, host: host.into(), port, db, is_tls: false };
            assert!(Url::parse(text.as_bytes()) == Ok(Some(expected)), "{text}");
        }
    }

    #[test]
    fn faulty_urls_are_refused() {
        for rest in ["", "me:secret", "h:70000", "h/x", "h/0?a=b", ":%4@h", "[::1", "[::1]x"] {
            assert!(Url::parse(format!("redis://{rest}").as_bytes()) == Err(FORM), "{rest}");
        }
        assert!(Url::parse(b"http://h") == Err(FORM));
        assert!(Url::parse(b"monday.backup") == Ok(None));
    }
}
