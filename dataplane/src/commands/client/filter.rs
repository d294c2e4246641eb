//! The filters of CLIENT LIST and CLIENT KILL.

use std::collections::{BTreeMap, HashSet};

use heatsink_engine::DATABASES;

use super::profile::Profile;
use crate::access::Access;
use crate::commands::error::excerpt;
use crate::commands::parse::{self, Keyword, Options};
use crate::commands::{CommandError, Outcome};

/// Every flag that Valkey shows. No connection here has the ones that belong to replication.
const KNOWN_FLAGS: &[u8] = b"OSMPxbtRBdcuAUreTIiEN";

type Test<'a> = Box<dyn Fn(&Profile<'_>) -> bool + 'a>;

/// Tests by their keyword, all of which a connection must pass. A repeated one replaces the first.
pub struct Filter<'a>(BTreeMap<String, Test<'a>>);

impl<'a> Filter<'a> {
    pub fn address(address: &'a [u8]) -> Self {
        Self([("addr".to_owned(), spelt(address, |it| it.card.peer.to_string()))].into())
    }

    pub fn parse(
        mut options: Options<'a>,
        access: &Access,
        own: u64,
        mut skip_own: bool,
    ) -> Outcome<Self> {
        let mut tests = BTreeMap::new();
        while let Some(keyword) = options.keyword() {
            let test = match keyword.as_str() {
                "skipme" => {
                    skip_own = match Keyword::new(options.value()?).as_str() {
                        "yes" => true,
                        "no" => false,
                        _ => return Err(CommandError::Syntax),
                    };
                    continue;
                }
                name @ "maxage" => at_least(name, options.value()?, |it| it.age_secs)?,
                name @ "idle" => at_least(name, options.value()?, |it| it.idle_secs)?,
                name => match name.strip_prefix("not-") {
                    None => negatable(name, &mut options, access)?,
                    Some(name) => {
                        let test = negatable(name, &mut options, access)?;
                        Box::new(move |it: &Profile<'_>| !test(it))
                    }
                },
            };
            tests.insert(keyword.as_str().to_owned(), test);
        }
        tests.insert("skipme".to_owned(), Box::new(move |it| !skip_own || it.card.id != own));
        Ok(Self(tests))
    }

    pub fn admits(&self, profile: &Profile<'_>) -> bool {
        self.0.values().all(|test| test(profile))
    }
}

fn spelt<'a>(wanted: &'a [u8], text: fn(&Profile<'_>) -> String) -> Test<'a> {
    Box::new(move |it| text(it).as_bytes() == wanted)
}

fn number(name: &str, text: &[u8]) -> Outcome<i64> {
    let refusal = |_| CommandError::other(format!("{name} is not an integer or out of range"));
    parse::int(text).map_err(refusal)
}

fn positive(name: &str, number: i64) -> Outcome<u64> {
    let number = u64::try_from(number).ok().filter(|&number| number > 0);
    number.ok_or_else(|| CommandError::other(format!("{name} should be greater than 0")))
}

fn at_least(name: &str, text: &[u8], seconds: fn(&Profile<'_>) -> u64) -> Outcome<Test<'static>> {
    let least = positive(name, number(name, text)?)?;
    Ok(Box::new(move |it| seconds(it) >= least))
}

/// A test that each of the `wanted` letters is among those that a connection has.
fn letters(
    name: &str,
    wanted: &[u8],
    known: &[u8],
    has: fn(&Profile<'_>) -> String,
) -> Outcome<Test<'static>> {
    if !wanted.iter().all(|letter| known.contains(letter)) {
        let message = format!("Unknown {name} found in the provided filter: {}", excerpt(wanted));
        return Err(CommandError::other(message));
    }
    let wanted: Vec<_> = known.iter().filter(|it| wanted.contains(it)).copied().collect();
    Ok(Box::new(move |it| wanted.iter().all(|letter| has(it).as_bytes().contains(letter))))
}

/// The tests that also have a form with `NOT-`.
fn negatable<'a>(name: &str, options: &mut Options<'a>, access: &Access) -> Outcome<Test<'a>> {
    let value = options.value()?;
    Ok(match name {
        "id" => {
            let first = parse::int(value).or(Err(CommandError::Syntax))?;
            let ids = std::iter::once(first).chain(std::iter::from_fn(|| options.int_if_any()));
            let ids: HashSet<_> =
                ids.map(|id| positive("client-id", id)).collect::<Outcome<_>>()?;
            Box::new(move |it| ids.contains(&it.card.id))
        }
        "type" => match Keyword::new(value).as_str() {
            "normal" => Box::new(|it| !it.is_subscriber()),
            "pubsub" => Box::new(|it| it.is_subscriber()),
            "master" | "primary" | "slave" | "replica" => Box::new(|_| false),
            _ => {
                let message = format!("Unknown client type '{}'", options.last());
                return Err(CommandError::other(message));
            }
        },
        "user" if access.named(value).is_some() => spelt(value, |it| it.user().to_owned()),
        "user" => return Err(CommandError::other(format!("No such user '{}'", options.last()))),
        "db" => {
            let db = number("DB", value)?;
            if !(0..DATABASES.into()).contains(&db) {
                let message = format!("DB number should be between 0 and {}", DATABASES - 1);
                return Err(CommandError::other(message));
            }
            Box::new(move |it| i64::from(it.details.db) == db)
        }
        "addr" => spelt(value, |it| it.card.peer.to_string()),
        "laddr" => spelt(value, |it| it.card.local.to_string()),
        "ip" => spelt(value, |it| it.card.peer.ip().to_string()),
        "name" => spelt(value, |it| it.details.name.clone()),
        "lib-name" => spelt(value, |it| it.details.library_name.clone()),
        "lib-ver" => spelt(value, |it| it.details.library_version.clone()),
        "flags" => letters(name, value, KNOWN_FLAGS, |it| it.flags())?,
        "capa" => letters(name, value, b"r", |it| it.capabilities().to_owned())?,
        _ => return Err(CommandError::Syntax),
    })
}
