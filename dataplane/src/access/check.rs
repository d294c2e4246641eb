//! The one check of a request against a user's rights.

use heatsink_engine::Db;

use super::traits::Quirk;
use super::{Need, Reason, Selector, Traits, User};
use crate::commands::{Call, CommandError, Effect, Flag, Keys, Resolved, excerpt, parse};
use crate::glob;
use crate::protocol::Args;

/// Why a request may not run, with the argument at fault. Of several selectors' reasons the
/// greatest is given, as in Valkey.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    NotLoggedIn,
    /// Argument 0 stands for the selected database, or for all.
    Database(usize),
    Command,
    Key(usize),
    /// SORT would read keys that it does not name.
    UnnamedKeys,
    Channel(usize),
}

impl Denial {
    pub fn reason(self) -> Option<Reason> {
        Some(match self {
            Self::NotLoggedIn => return None,
            Self::Database(_) => Reason::Database,
            Self::Command => Reason::Command,
            Self::Key(_) | Self::UnnamedKeys => Reason::Key,
            Self::Channel(_) => Reason::Channel,
        })
    }

    /// What was denied.
    pub fn object<'a>(self, call: &Call<'a>) -> &'a [u8] {
        match self {
            Self::Database(at) | Self::Key(at) | Self::Channel(at) => call.args.at(at),
            _ => call.name().as_bytes(),
        }
    }

    /// What the client is told, without the error's code.
    pub fn message(self, user: &str, call: &Call<'_>) -> String {
        match self {
            Self::NotLoggedIn => "Authentication required.".into(),
            Self::Database(_) => "No permissions to access database".into(),
            Self::Command => {
                format!("User {user} has no permissions to run the '{}' command", call.name())
            }
            Self::Key(_) => "No permissions to access a key".into(),
            Self::UnnamedKeys => {
                let pairs = call.args.from(2).zip(call.args.from(3));
                let mut with_star = pairs.filter(|(_, pattern)| pattern.contains(&b'*'));
                let is_by = with_star.next().is_some_and(|it| it.0.eq_ignore_ascii_case(b"by"));
                let option = if is_by { "BY" } else { "GET" };
                format!("{option} option of SORT denied due to insufficient ACL permissions.")
            }
            Self::Channel(_) => "No permissions to access a channel".into(),
        }
    }

    /// The same for `ACL DRYRUN`, which names the object.
    pub fn explanation(self, user: &str, call: &Call<'_>) -> String {
        let (lacks, object) = ("has no permissions to access", excerpt(self.object(call)));
        match self {
            Self::Database(_) => format!("User {user} {lacks} database {object}"),
            Self::Key(_) => format!("User {user} {lacks} the '{object}' key"),
            Self::Channel(_) => format!("User {user} {lacks} the '{object}' channel"),
            _ => self.message(user, call),
        }
    }

    pub fn error(self, user: &str, call: &Call<'_>) -> CommandError {
        let code = match self {
            Self::NotLoggedIn => "NOAUTH",
            Self::UnnamedKeys => "ERR",
            _ => "NOPERM",
        };
        CommandError::Coded(code, self.message(user, call).into())
    }

    /// The error for a command that was allowed when MULTI queued it.
    pub fn late_error(self) -> CommandError {
        let what = match self {
            Self::NotLoggedIn | Self::Command => "execute the command or subcommand",
            Self::Database(_) => "access the specified database",
            Self::Key(_) | Self::UnnamedKeys => "touch the specified keys",
            Self::Channel(_) => "access one of the channels used as arguments",
        };
        let message = format!(
            "ACLs rules changed between the moment the transaction was accumulated and the EXEC \
             call. This command is no longer allowed for the following reason: no permission to \
             {what}"
        );
        CommandError::Coded("NOPERM", message.into())
    }
}

/// Whether `pattern` matches every key that begins with `head`.
fn matches_all_from(pattern: &[u8], head: &[u8]) -> bool {
    // A star that is escaped, or in a class that was left open, stands for one byte only.
    let last = |wanted| pattern.iter().rposition(|&byte| byte == wanted);
    let is_plain = !pattern.ends_with(b"\\*") && last(b'[') <= last(b']');
    pattern.ends_with(b"*") && is_plain && glob::matches(pattern, head)
}

impl User {
    /// Whether no request needs checking.
    pub fn has_full_rights(&self) -> bool {
        self.selectors.iter().any(|it| it.reaches_everything() && !it.commands.contains(&false))
    }

    /// Checks a request that would run in `db`.
    #[inline]
    pub fn check(&self, call: &Call<'_>, db: Db) -> Result<(), Denial> {
        let command = call.resolved.command;
        if command.has(Flag::Refusal) || command.has(Flag::BeforeLogin) {
            return Ok(());
        }
        let (traits, mut worst) = (Traits::of(command), Denial::NotLoggedIn);
        if traits.quirk == Quirk::Wraps {
            return self.check_wrapped(call.args.slice(2, call.args.len() - 2), db);
        }
        for selector in &self.selectors {
            match selector.check(traits, call, db) {
                Ok(()) => return Ok(()),
                Err(denial) => worst = worst.max(denial),
            }
        }
        Err(worst)
    }

    #[inline(never)]
    fn check_wrapped(&self, args: Args<'_>, db: Db) -> Result<(), Denial> {
        let inner = Call { args, resolved: &Resolved::new(args, 1) };
        let command = inner.resolved.command;
        if command.effect != Effect::Read || Traits::of(command).quirk == Quirk::Wraps {
            return Err(Denial::Command);
        }
        self.check(&inner, db).map_err(|denial| match denial {
            Denial::Key(at) => Denial::Key(at + 2),
            other => other,
        })
    }

    /// Whether it has the right to a key, in `db` if that is known.
    pub fn may_use(&self, db: Option<Db>, key: &[u8], need: Need) -> bool {
        self.selectors
            .iter()
            .any(|it| db.is_none_or(|db| it.allows_database(db.into())) && it.allows_key(key, need))
    }

    /// Whether it may be shown a key's name, or with `is_prefix` that of any key that begins so.
    pub fn may_see(&self, db: Db, name: &[u8], is_prefix: bool) -> bool {
        let matches = if is_prefix { matches_all_from } else { glob::matches };
        self.selectors.iter().filter(|it| it.allows_database(db.into())).any(|selector| {
            selector.keys.as_ref().is_none_or(|keys| keys.iter().any(|it| matches(&it.1, name)))
        })
    }

    pub(super) fn may_listen(&self, name: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(name, is_pattern))
    }

    pub(super) fn may_run(&self, traits: &Traits) -> bool {
        self.selectors.iter().any(|selector| selector.commands[traits.index])
    }
}

impl Selector {
    fn reaches_everything(&self) -> bool {
        self.keys.is_none() && self.channels.is_none() && self.databases.is_none()
    }

    fn allows_database(&self, db: i64) -> bool {
        self.databases.as_ref().is_none_or(|databases| databases.contains(&db))
    }

    #[inline]
    fn allows_key(&self, key: &[u8], need: Need) -> bool {
        let allows = |it: &(Need, Box<[u8]>)| it.0.covers(need) && glob::matches(&it.1, key);
        self.keys.as_ref().is_none_or(|keys| keys.iter().any(allows))
    }

    /// A pattern has to be one of the user's own, letter for letter.
    fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let allows = |own: &[u8]| if is_pattern { own == name } else { glob::matches(own, name) };
        self.channels.as_ref().is_none_or(|channels| channels.iter().any(|own| allows(own)))
    }

    #[inline]
    fn check(&self, traits: &Traits, call: &Call<'_>, db: Db) -> Result<(), Denial> {
        let (args, keys) = (call.args, call.resolved.command.keys);
        if self.databases.is_some() {
            self.check_databases(traits, args, db)?;
        }
        let opens = |(index, first): &(usize, Box<[u8]>)| {
            *index == traits.index && args.get(1).is_some_and(|it| it.eq_ignore_ascii_case(first))
        };
        if !(self.commands[traits.index] || self.first_arguments.iter().any(opens))
            || (traits.quirk == Quirk::Everything && !self.reaches_everything())
        {
            return Err(Denial::Command);
        }
        if let Some(patterns) = &self.keys {
            let [first, others] = traits.needs(args);
            if let Keys::At(at) = keys {
                return self.allows_key(args.at(at), first).then_some(()).ok_or(Denial::Key(at));
            }
            for (nth, at) in keys.positions(args).enumerate() {
                if !self.allows_key(args.at(at), if nth == 0 { first } else { others }) {
                    return Err(Denial::Key(at));
                }
            }
            let reads_all = || patterns.iter().any(|it| it.0.covers(Need::READ) && *it.1 == *b"*");
            if keys.are_named() && keys.reach_all_shards(args) && !reads_all() {
                return Err(Denial::UnnamedKeys);
            }
        }
        let (last, are_patterns) = match traits.quirk {
            Quirk::Channels(last) => (last, false),
            Quirk::Patterns => (usize::MAX, true),
            _ => return Ok(()),
        };
        let denied =
            (1..args.len()).take(last).find(|&at| !self.allows_channel(&args[at], are_patterns));
        denied.map_or(Ok(()), |at| Err(Denial::Channel(at)))
    }

    fn check_databases(&self, traits: &Traits, args: Args<'_>, db: Db) -> Result<(), Denial> {
        let follows_db = |at: &usize| args[at - 1].eq_ignore_ascii_case(b"db");
        let named: Vec<_> = match traits.quirk {
            Quirk::AllDatabases => return Err(Denial::Database(0)),
            Quirk::Select => vec![1],
            Quirk::Move => vec![2],
            Quirk::SwapDb => vec![1, 2],
            Quirk::Copy => (4..args.len()).filter(follows_db).collect(),
            _ => Vec::new(),
        };
        // What is no number gets its error from the command.
        let is_denied =
            |at: &usize| parse::int(&args[*at]).is_ok_and(|it| !self.allows_database(it));
        if let Some(at) = named.into_iter().find(is_denied) {
            return Err(Denial::Database(at));
        }
        let is_used = traits.uses_database && traits.quirk != Quirk::SwapDb;
        if is_used && !self.allows_database(db.into()) { Err(Denial::Database(0)) } else { Ok(()) }
    }
}

#[test]
fn only_a_real_last_star_covers_a_prefix() {
    for pattern in ["*", "a*", "ab*", "?b*", "[a]*"] {
        assert!(matches_all_from(pattern.as_bytes(), b"ab"), "{pattern}");
    }
    for (pattern, head) in
        [("ab", "ab"), ("abc*", "ab"), ("*\\*", "a*"), ("*[a*", "a"), ("*b", "b")]
    {
        assert!(!matches_all_from(pattern.as_bytes(), head.as_bytes()), "{pattern}");
    }
}
