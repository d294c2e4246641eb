//! A user, and the rules in Redis's syntax that make one.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::traits::every_command;
use super::{CATEGORIES, DEFAULT_USER, Need, Traits};
use crate::commands::{excerpt, parse, table};

/// The longest name or rule. A password of this length still fits in a request before login.
const MAX_RULE_BYTES: usize = 2048;
/// The most passwords, patterns, selectors and the like of one user, together.
const MAX_PARTS: usize = 4096;

/// Commands of Redis's that rules may name even where they are absent, so that its files load.
const FOREIGN: &str = "asking bgrewriteaof bgsave client|pause client|unpause cluster commandlog \
    config|rewrite debug failover geoadd geodist geohash geopos georadius georadius_ro \
    georadiusbymember georadiusbymember_ro geosearch geosearchstore lastsave latency lolwut \
    memory|doctor memory|malloc-stats memory|purge memory|stats migrate module pfdebug pfselftest \
    psync replconf replicaof restore-asking role save script|debug slaveof sync";

/// Why rules were not applied. The wordings are Valkey's, and none repeats a password.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("Error in ACL SETUSER modifier '{rule}': {fault}")]
    Rule { rule: String, place: usize, fault: Fault },
    #[error("Unmatched parenthesis in acl selector starting at '{0}'.")]
    Parenthesis(String),
    #[error("Usernames can't contain spaces or null characters")]
    NameSpace,
    #[error("a user's name must be from 1 to 2,048 bytes of printable UTF-8")]
    Name,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    Unknown,
    #[error("Allowing first-arg of a subcommand is not supported")]
    NestedArgument,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    Hash,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("a rule is limited to 2,048 bytes, and a user to 4,096 passwords and patterns")]
    TooLarge,
}

type Hash = [u8; 32];

/// One set of rights. A request needs one that allows all of it.
#[derive(Clone, PartialEq, Eq)]
pub struct Selector {
    /// By the command's index.
    pub(super) commands: Vec<bool>,
    /// Commands that are allowed only with this first argument.
    pub(super) first_arguments: Vec<(usize, Box<[u8]>)>,
    /// The rules that give the two fields above, the first being `+@all` or `-@all`.
    pub(super) command_rules: Vec<String>,
    /// In each of these three, `None` is all.
    pub(super) keys: Option<Vec<(Need, Box<[u8]>)>>,
    pub(super) channels: Option<Vec<Box<[u8]>>>,
    pub(super) databases: Option<BTreeSet<i64>>,
}

#[derive(Clone)]
pub struct User {
    pub name: Arc<str>,
    pub(super) id: u32,
    pub(super) enabled: bool,
    pub(super) takes_any_password: bool,
    /// Only shown: RESTORE checks every payload.
    pub(super) sanitizes: bool,
    pub(super) passwords: Vec<Hash>,
    /// The first holds the rules outside parentheses.
    pub selectors: Vec<Selector>,
}

fn hash(password: &[u8]) -> Hash {
    Sha256::digest(password).into()
}

fn parse_hash(text: &[u8]) -> Result<Hash, Fault> {
    let digit = |byte: u8| b"0123456789abcdef".iter().position(|&it| it == byte);
    let bytes =
        text.chunks(2).map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8));
    bytes.collect::<Option<Vec<_>>>().and_then(|it| it.try_into().ok()).ok_or(Fault::Hash)
}

/// A space would not survive the `aclfile`.
fn without_space(text: &[u8]) -> Result<Box<[u8]>, Fault> {
    let is_space = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x0b);
    if text.iter().any(is_space) { Err(Fault::Syntax) } else { Ok(text.into()) }
}

fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl User {
    /// One who is off, and has no password and no right.
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            id: 0,
            enabled: false,
            takes_any_password: false,
            sanitizes: true,
            passwords: Vec::new(),
            selectors: vec![Selector::new()],
        }
    }

    /// The default user as it is unless the settings say otherwise.
    pub fn default_user() -> Self {
        let mut user = Self::new(DEFAULT_USER.into());
        let rules = ["on", "nopass", "~*", "&*", "+@all"].map(str::as_bytes);
        user.apply(rules.into_iter()).expect("the rules are valid");
        user
    }

    pub fn parse_name(name: &[u8]) -> Result<Arc<str>, RuleError> {
        without_space(name).or(Err(RuleError::NameSpace))?;
        let fits = (1..=MAX_RULE_BYTES).contains(&name.len());
        let name = str::from_utf8(name).ok().filter(|it| fits && !it.contains(char::is_control));
        name.map(Arc::from).ok_or(RuleError::Name)
    }

    /// Whether anyone can be this user.
    pub fn is_open(&self) -> bool {
        self.enabled && self.takes_any_password
    }

    pub fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    pub(super) fn has_password(&self) -> bool {
        !self.passwords.is_empty()
    }

    /// Whether `password` logs `user` in. The time it takes tells nothing about the password.
    pub fn admits(user: Option<&Self>, password: &[u8]) -> bool {
        let given = hash(password);
        user.is_some_and(|user| {
            let known =
                user.passwords.iter().fold(Choice::from(0), |any, it| any | it.ct_eq(&given));
            user.enabled & (user.takes_any_password | bool::from(known))
        })
    }

    /// Makes `password` the only one, or with an empty one lets in any.
    pub fn set_only_password(&mut self, password: &[u8]) {
        self.takes_any_password = password.is_empty();
        self.passwords = (!password.is_empty()).then(|| hash(password)).into_iter().collect();
    }

    /// Applies rules in order. After an error the user is left half changed.
    pub fn apply<'a>(&mut self, words: impl Iterator<Item = &'a [u8]>) -> Result<(), RuleError> {
        let mut words = words.enumerate();
        while let Some((place, first)) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let may_be_secret = first.iter().any(|byte| b"><#!".contains(byte));
                let shown = if may_be_secret { &b"(redacted)"[..] } else { first };
                let unmatched = || RuleError::Parenthesis(excerpt(shown).into());
                rule.push(b' ');
                rule.extend(words.next().ok_or_else(unmatched)?.1);
            }
            self.apply_one(&rule).and_then(|()| self.check_size()).map_err(|fault| {
                let has_secret = |word: &[u8]| matches!(word, [b'>' | b'<' | b'#' | b'!', ..]);
                let is_secret = rule.split(|byte| b" (".contains(byte)).any(has_secret);
                let rule = if is_secret { "(redacted)".into() } else { excerpt(&rule).into() };
                RuleError::Rule { rule, place, fault }
            })?;
        }
        Ok(())
    }

    fn check_size(&self) -> Result<(), Fault> {
        let parts =
            self.passwords.len() + self.selectors.iter().map(Selector::parts).sum::<usize>();
        if parts > MAX_PARTS { Err(Fault::TooLarge) } else { Ok(()) }
    }

    fn apply_one(&mut self, rule: &[u8]) -> Result<(), Fault> {
        match (parse::Keyword::new(rule).as_str(), rule) {
            (_, []) => {}
            (_, [b'(', inner @ .., b')']) => {
                let mut selector = Selector::new();
                for word in inner.split(|&byte| byte == b' ').filter(|word| !word.is_empty()) {
                    selector.apply(word)?;
                }
                self.selectors.push(selector);
            }
            _ if rule.len() > MAX_RULE_BYTES + 1 => return Err(Fault::TooLarge),
            ("on", _) => self.enabled = true,
            ("off", _) => self.enabled = false,
            ("nopass", _) => self.set_only_password(b""),
            ("resetpass", _) => (self.takes_any_password, self.passwords) = (false, Vec::new()),
            ("clearselectors", _) => self.selectors.truncate(1),
            ("reset", _) => *self = Self::new(self.name.clone()),
            (_, [sign @ (b'>' | b'#'), text @ ..]) => {
                let hash = if *sign == b'>' { hash(text) } else { parse_hash(text)? };
                add_once(&mut self.passwords, hash);
                self.takes_any_password = false;
            }
            (_, [sign @ (b'<' | b'!'), text @ ..]) => {
                let hash = if *sign == b'<' { hash(text) } else { parse_hash(text)? };
                let place = self.passwords.iter().position(|it| it.ct_eq(&hash).into());
                self.passwords.remove(place.ok_or(Fault::NoSuchPassword)?);
            }
            _ if rule.eq_ignore_ascii_case(b"sanitize-payload") => self.sanitizes = true,
            _ if rule.eq_ignore_ascii_case(b"skip-sanitize-payload") => self.sanitizes = false,
            _ => self.selectors[0].apply(rule)?,
        }
        Ok(())
    }
}

impl Selector {
    fn new() -> Self {
        Self {
            commands: vec![false; Traits::count()],
            first_arguments: Vec::new(),
            command_rules: vec!["-@all".into()],
            keys: Some(Vec::new()),
            channels: Some(Vec::new()),
            databases: None,
        }
    }

    fn parts(&self) -> usize {
        self.command_rules.len()
            + self.keys.as_ref().map_or(0, Vec::len)
            + self.channels.as_ref().map_or(0, Vec::len)
    }

    fn apply(&mut self, rule: &[u8]) -> Result<(), Fault> {
        if rule.len() > MAX_RULE_BYTES || self.parts() > MAX_PARTS {
            return Err(Fault::TooLarge);
        }
        let lower = rule.to_ascii_lowercase();
        match &lower[..] {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(Vec::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(Vec::new()),
            b"alldbs" => self.databases = None,
            b"resetdbs" => self.databases = Some(BTreeSet::new()),
            b"allcommands" | b"+@all" => self.set_all_commands(true),
            b"nocommands" | b"-@all" => self.set_all_commands(false),
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => {
                let channels = self.channels.as_mut().ok_or(Fault::AfterAllChannels)?;
                add_once(channels, without_space(&rule[1..])?);
            }
            [b'd', b'b', b'=', list @ ..] => {
                let number = |text| parse::int(text).ok().filter(|&number| number >= 0);
                let numbers = list.split(|&byte| byte == b',').map(number).collect::<Option<_>>();
                self.databases = Some(numbers.ok_or(Fault::Syntax)?);
            }
            [sign @ (b'+' | b'-'), name @ ..] => {
                let name = str::from_utf8(name).or(Err(Fault::Unknown))?;
                self.set_commands(name, *sign == b'+')?;
                // An earlier rule about the same commands no longer says anything.
                let is_within = |rest: &str| rest.is_empty() || rest.starts_with('|');
                self.command_rules.retain(|it| !it[1..].strip_prefix(name).is_some_and(is_within));
                self.command_rules.push(format!("{}{name}", char::from(*sign)));
            }
            _ => return Err(Fault::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), Fault> {
        let keys = self.keys.as_mut().ok_or(Fault::AfterAllKeys)?;
        let tilde = memchr::memchr(b'~', rule).ok_or(Fault::Syntax)?;
        let rights = match &rule[..tilde] {
            [] => Need::BOTH,
            [_] => return Err(Fault::Syntax),
            [_, letters @ ..] => {
                letters.iter().try_fold(Need::ANY, |all, letter| match letter {
                    b'R' | b'r' => Ok(all.and(Need::READ)),
                    b'W' | b'w' => Ok(all.and(Need::WRITE)),
                    _ => Err(Fault::Syntax),
                })?
            }
        };
        let pattern = without_space(&rule[tilde + 1..])?;
        match keys.iter_mut().find(|it| it.1 == pattern) {
            Some((earlier, _)) => *earlier = earlier.and(rights),
            None => keys.push((rights, pattern)),
        }
        // It would be shown as `~*`, after which no pattern could be read back.
        self.keys.take_if(|keys| keys.iter().any(|it| it.0 == Need::BOTH && *it.1 == *b"*"));
        Ok(())
    }

    fn set_all_commands(&mut self, allowed: bool) {
        self.commands.fill(allowed);
        self.first_arguments.clear();
        self.command_rules = vec![if allowed { "+@all" } else { "-@all" }.into()];
    }

    /// `name` is in lower case: `@category`, `command`, `command|subcommand` or `command|argument`.
    fn set_commands(&mut self, name: &str, allowed: bool) -> Result<(), Fault> {
        let is_under = |name: &str, parent: &str| {
            name.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
        };
        let category = name.strip_prefix('@').filter(|name| CATEGORIES.contains(name));
        let mut known = category.is_some();
        for command in every_command() {
            let traits = Traits::of(command);
            if category.map_or_else(|| is_under(command.name, name), |it| traits.is_in(it)) {
                self.commands[traits.index] = allowed;
                self.first_arguments.retain(|it| it.0 != traits.index);
                known = true;
            }
        }
        if known {
            return Ok(());
        }
        without_space(name.as_bytes())?;
        if FOREIGN.split(' ').any(|foreign| is_under(name, foreign)) {
            return Ok(());
        }
        let (parent, argument) = name.rsplit_once('|').filter(|_| allowed).ok_or(Fault::Unknown)?;
        let command = table::by_full_name(parent.as_bytes()).ok_or(Fault::Unknown)?;
        if parent.contains('|') {
            return Err(Fault::NestedArgument);
        } else if argument.is_empty() {
            return Err(Fault::Syntax);
        } else if command.subcommands().next().is_some() {
            return Err(Fault::Unknown);
        }
        add_once(
            &mut self.first_arguments,
            (Traits::of(command).index, argument.as_bytes().into()),
        );
        Ok(())
    }
}
