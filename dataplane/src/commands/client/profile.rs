//! One connection as CLIENT LIST shows it.

use std::fmt;
use std::sync::MutexGuard;

use heatsink_engine::Millis;

use crate::access::DEFAULT_USER;
use crate::listener::End;
use crate::node::{ClientCard, Details};
use crate::tracking::Mode;

/// It holds the card's lock.
pub struct Profile<'a> {
    pub card: &'a ClientCard,
    pub details: MutexGuard<'a, Details>,
    pub age_secs: u64,
    pub idle_secs: u64,
}

impl<'a> Profile<'a> {
    pub fn of(card: &'a ClientCard, now: Millis) -> Self {
        let details = card.details();
        let [age_secs, idle_secs] =
            [card.created, details.last_active].map(|then| now.saturating_sub(then) / 1000);
        Self { card, details, age_secs, idle_secs }
    }

    pub fn user(&self) -> &str {
        self.details.user.as_deref().unwrap_or(DEFAULT_USER)
    }

    pub fn is_subscriber(&self) -> bool {
        self.details.subscriptions != [0; 3]
    }

    pub fn flags(&self) -> String {
        let all = [
            ('O', self.details.monitoring),
            ('P', self.is_subscriber()),
            ('x', self.details.queued.is_some()),
            ('b', self.details.parked),
            ('t', self.details.tracking.is_some()),
            ('B', matches!(self.details.tracking, Some((Mode::Broadcast, _)))),
            ('U', matches!(self.card.local, End::Unix(_))),
            ('r', self.details.read_only),
            ('e', self.details.no_evict),
            ('T', self.details.no_touch),
        ];
        let flags: String = all.into_iter().filter_map(|(flag, on)| on.then_some(flag)).collect();
        if flags.is_empty() { "N".to_owned() } else { flags }
    }

    pub fn capabilities(&self) -> &'static str {
        if self.details.follows_redirects { "r" } else { "" }
    }
}

/// A connection borrows its buffers only while it has work, so it has no sizes to show. Their
/// fields read 0 and are not left out, because client libraries fail without them.
impl fmt::Display for Profile<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { card, details, age_secs, idle_secs } = self;
        let ClientCard { id, peer, local, descriptor, .. } = card;
        let Details { name, db, watched, last_command, library_name, library_version, .. } =
            &**details;
        let (flags, capa, resp) = (self.flags(), self.capabilities(), details.protocol.version());
        let user = self.user();
        let [sub, psub, ssub] = details.subscriptions;
        let multi = details.queued.map_or(-1, |queued| queued as i64);
        let redir = details.tracking.map_or(-1, |it| it.1);
        writeln!(
            out,
            "id={id} addr={peer} laddr={local} fd={descriptor} name={name} age={age_secs} \
             idle={idle_secs} flags={flags} capa={capa} db={db} sub={sub} psub={psub} ssub={ssub} \
             multi={multi} watch={watched} qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 \
             obl=0 oll=0 omem=0 tot-mem=0 events=r cmd={last_command} user={user} redir={redir} \
             resp={resp} lib-name={library_name} lib-ver={library_version}"
        )
    }
}
