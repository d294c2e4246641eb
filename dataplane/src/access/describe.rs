//! A user as text, which reads back as the same user.

use super::{Need, Selector, User};
use crate::protocol::Reply;

fn joined(words: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' ')
}

impl Selector {
    fn keys_text(&self) -> Vec<u8> {
        let Some(keys) = &self.keys else { return b"~*".into() };
        joined(keys.iter().map(|(rights, pattern)| match *rights {
            Need::READ => [b"%R~", &**pattern].concat(),
            Need::WRITE => [b"%W~", &**pattern].concat(),
            _ => [b"~", &**pattern].concat(),
        }))
    }

    fn channels_text(&self) -> Vec<u8> {
        let Some(channels) = &self.channels else { return b"&*".into() };
        joined(channels.iter().map(|pattern| [b"&", &**pattern].concat()))
    }

    /// `none` stands for an empty list.
    fn databases_text(&self, none: &str) -> String {
        match &self.databases {
            None => "alldbs".into(),
            Some(numbers) if numbers.is_empty() => none.into(),
            Some(numbers) => {
                format!("db={}", numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }

    fn rules(&self) -> Vec<u8> {
        joined([
            self.keys_text(),
            if self.channels.is_some() { "resetchannels" } else { "" }.into(),
            self.channels_text(),
            self.databases_text("resetdbs").into(),
            self.command_rules.join(" ").into(),
        ])
    }

    /// Writes four fields of a map.
    fn reply_fields(&self, reply: &mut Reply) {
        for (name, text) in [
            ("commands", self.command_rules.join(" ").into()),
            ("keys", self.keys_text()),
            ("channels", self.channels_text()),
            ("databases", self.databases_text("").into()),
        ] {
            reply.bulk(name);
            reply.bulk(text);
        }
    }
}

impl User {
    fn flags(&self) -> Vec<&'static str> {
        let state = if self.enabled { "on" } else { "off" };
        let payloads = if self.sanitizes { "sanitize-payload" } else { "skip-sanitize-payload" };
        [Some(state), self.takes_any_password.then_some("nopass"), Some(payloads)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn hashes(&self) -> impl Iterator<Item = String> {
        self.passwords.iter().map(|hash| hash.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Its line in `ACL LIST` and in the `aclfile`.
    pub fn line(&self) -> Vec<u8> {
        let head = format!("user {} {}", self.name, self.flags().join(" "));
        let hashes = self.hashes().map(|hash| format!("#{hash}").into());
        let further = self.selectors[1..].iter().map(|it| [b"(", &*it.rules(), b")"].concat());
        joined(
            [head.into()]
                .into_iter()
                .chain(hashes)
                .chain([self.selectors[0].rules()])
                .chain(further),
        )
    }

    /// The reply to `ACL GETUSER`.
    pub fn reply(&self, reply: &mut Reply) {
        reply.map(7);
        reply.bulk("flags");
        reply.set(self.flags().len());
        self.flags().iter().for_each(|flag| reply.bulk(flag));
        reply.bulk("passwords");
        reply.array(self.passwords.len());
        self.hashes().for_each(|hash| reply.bulk(hash));
        self.selectors[0].reply_fields(reply);
        reply.bulk("selectors");
        reply.array(self.selectors.len() - 1);
        for selector in &self.selectors[1..] {
            reply.map(4);
            selector.reply_fields(reply);
        }
    }
}
