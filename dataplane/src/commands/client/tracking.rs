//! CLIENT TRACKING, CACHING, TRACKINGINFO and GETREDIR.

use crate::commands::error::excerpt;
use crate::commands::parse::{self, Keyword, Options};
use crate::commands::{Call, CommandError, Context, Outcome};
use crate::node::{Address, Node};
use crate::protocol::Reply;
use crate::tracking::{Mode, Tracking};

const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 1024;

#[derive(Default)]
struct Request<'a> {
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
    redirect: Option<Address>,
    prefixes: Vec<&'a [u8]>,
}

fn refuse<T>(message: &'static str) -> Outcome<T> {
    Err(CommandError::other(message))
}

impl<'a> Request<'a> {
    fn parse(mut options: Options<'a>, node: &Node) -> Outcome<Self> {
        let mut it = Self::default();
        while let Some(keyword) = options.keyword() {
            match keyword.as_str() {
                "bcast" => it.broadcast = true,
                "optin" => it.opt_in = true,
                "optout" => it.opt_out = true,
                "noloop" => it.no_loop = true,
                "prefix" => it.prefixes.push(options.value()?),
                "redirect" => {
                    let id = options.value()?;
                    if it.redirect.is_some() {
                        return refuse("A client can only redirect to a single other client");
                    }
                    let card = node.clients.find(parse::int(id)? as u64);
                    it.redirect = card.and_then(|card| card.details().address);
                    if it.redirect.is_none() {
                        return refuse("The client ID you want redirect to does not exist");
                    }
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(it)
    }

    fn mode(&self, before: Option<Mode>) -> Outcome<Mode> {
        let switch = |modes| {
            Err(CommandError::other(format!(
                "You can't switch {modes} before disabling tracking for this client, and then \
                 re-enabling it with a different mode."
            )))
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            return refuse("PREFIX option requires BCAST mode to be enabled");
        } else if before.is_some_and(|mode| (mode == Mode::Broadcast) != self.broadcast) {
            return switch("BCAST mode on/off");
        }
        match (self.broadcast, self.opt_in, self.opt_out, before) {
            (true, false, false, _) => Ok(Mode::Broadcast),
            (true, ..) => refuse("OPTIN and OPTOUT are not compatible with BCAST"),
            (_, true, true, _) => refuse("You can't specify both OPTIN mode and OPTOUT mode"),
            (_, true, _, Some(Mode::OptOut)) | (_, _, true, Some(Mode::OptIn)) => {
                switch("OPTIN/OPTOUT mode")
            }
            (_, true, ..) => Ok(Mode::OptIn),
            (_, _, true, _) => Ok(Mode::OptOut),
            _ => Ok(Mode::Reads),
        }
    }

    /// The prefixes that the connection has, with the new ones.
    fn prefixes(&self, before: &[Box<[u8]>]) -> Outcome<Vec<Box<[u8]>>> {
        if before.len() + self.prefixes.len() > MAX_PREFIXES
            || self.prefixes.iter().any(|prefix| prefix.len() > MAX_PREFIX_BYTES)
        {
            return refuse("a connection can track 1,024 prefixes of up to 1 KB each");
        }
        for (index, new) in self.prefixes.iter().enumerate() {
            let old = before.iter().map(|prefix| ("an existing", &**prefix));
            let later = self.prefixes[index + 1..].iter().map(|it| ("another provided", *it));
            if let Some((which, other)) =
                old.chain(later).find(|it| it.1.starts_with(new) || new.starts_with(it.1))
            {
                return Err(CommandError::other(format!(
                    "Prefix '{}' overlaps with {which} prefix '{}'. Prefixes for a single client \
                     must not overlap.",
                    excerpt(new),
                    excerpt(other)
                )));
            }
        }
        let everything = (self.broadcast && self.prefixes.is_empty()).then_some(&b""[..]);
        let new = self.prefixes.iter().copied().chain(everything).map(Box::from);
        let mut all: Vec<_> = before.iter().cloned().chain(new).collect();
        all.sort();
        all.dedup();
        Ok(all)
    }
}

impl Context<'_> {
    pub(in crate::commands) fn set_tracking(&mut self, tracking: Option<Tracking>) {
        if tracking.is_some() || self.session.tracking.is_some() {
            self.view.node.trackers.set(self.view.caller.address, tracking.as_ref());
            self.session.card.details().tracking =
                tracking.as_ref().map(|it| (it.mode, redirect(it)));
            (self.session.tracking, self.session.caching) = (tracking.map(Box::new), false);
            self.view.follow_observers();
        }
    }
}

pub fn tracking(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let request = Request::parse(Options::new(call.args, 3), cx.view.node)?;
    let before = cx.session.tracking.as_deref();
    let tracking = match Keyword::new(&call.args[2]).as_str() {
        "off" => None,
        "on" => Some(Tracking {
            mode: request.mode(before.map(|it| it.mode))?,
            no_loop: request.no_loop,
            redirect: request.redirect,
            prefixes: request.prefixes(before.map_or(&[], |it| &it.prefixes))?,
        }),
        _ => return Err(CommandError::Syntax),
    };
    cx.set_tracking(tracking);
    reply.ok();
    Ok(())
}

pub fn caching(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let Some(tracking) = &cx.session.tracking else {
        return refuse(
            "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
             OPTOUT mode enabled",
        );
    };
    match (Keyword::new(&call.args[2]).as_str(), tracking.mode) {
        ("yes", Mode::OptIn) | ("no", Mode::OptOut) => cx.session.caching = true,
        ("yes", _) => {
            refuse("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")?
        }
        ("no", _) => {
            refuse("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")?
        }
        _ => return Err(CommandError::Syntax),
    }
    reply.ok();
    Ok(())
}

fn redirect(tracking: &Tracking) -> i64 {
    tracking.redirect.map_or(0, |to| to.client as i64)
}

pub fn getredir(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(cx.session.tracking.as_deref().map_or(-1, redirect));
    Ok(())
}

pub fn info(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (tracking, caching) = (cx.session.tracking.clone(), cx.session.caching);
    let mode = tracking.as_ref().map(|it| it.mode);
    let Tracking { no_loop, redirect, prefixes, .. } = *tracking.unwrap_or_default();
    reply.map(3);
    reply.bulk("flags");
    let flags = [
        ("off", mode.is_none()),
        ("on", mode.is_some()),
        ("bcast", mode == Some(Mode::Broadcast)),
        ("optin", mode == Some(Mode::OptIn)),
        ("caching-yes", mode == Some(Mode::OptIn) && caching),
        ("optout", mode == Some(Mode::OptOut)),
        ("caching-no", mode == Some(Mode::OptOut) && caching),
        ("noloop", no_loop),
        ("broken_redirect", redirect.is_some_and(|to| !cx.view.node.clients.is_open(to.client))),
    ];
    let held = flags.iter().filter(|flag| flag.1);
    reply.set(held.clone().count());
    held.for_each(|flag| reply.bulk(flag.0));
    reply.bulk("redirect");
    getredir(cx, call, reply)?;
    reply.bulk("prefixes");
    reply.array(prefixes.len());
    prefixes.iter().for_each(|prefix| reply.bulk(prefix));
    Ok(())
}
