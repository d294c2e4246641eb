//! ACL, logging in, and what happens when a request is denied.

use std::time::Instant;

use super::Arity::{AtLeast, Exactly};
use super::client::Profile;
use super::{
    Call, Command, CommandError, Context, Flag, Outcome, Resolved, View, excerpt, manual, parse,
    table,
};
use crate::access::file::Job;
use crate::access::{CATEGORIES, DEFAULT_USER, Denial, Place, Reason, Refused, Traits, User};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[Command::parent("acl", ACL)];

const ACL: &[Command] = &[
    Command::keyless("acl|cat", AtLeast(2), cat),
    Command::keyless("acl|deluser", AtLeast(3), deluser),
    Command::keyless("acl|dryrun", AtLeast(4), dryrun),
    Command::keyless("acl|genpass", AtLeast(2), genpass),
    Command::keyless("acl|getuser", Exactly(3), getuser),
    Command::keyless("acl|list", Exactly(2), |cx, _, reply| list(User::line, cx, reply)),
    Command::keyless("acl|load", Exactly(2), |cx, _, _| ask(Job::Load, cx)).with(&[Flag::NoMulti]),
    Command::keyless("acl|log", AtLeast(2), log),
    Command::keyless("acl|save", Exactly(2), |cx, _, _| ask(Job::Save, cx)).with(&[Flag::NoMulti]),
    Command::keyless("acl|setuser", AtLeast(3), setuser),
    Command::keyless("acl|users", Exactly(2), |cx, _, reply| {
        list(|user| user.name.as_bytes().into(), cx, reply)
    }),
    Command::keyless("acl|whoami", Exactly(2), |cx, _, reply| {
        reply.bulk(cx.session.login.name());
        Ok(())
    }),
    manual::help("acl|help"),
];

impl From<Refused> for CommandError {
    fn from(refused: Refused) -> Self {
        Self::other(refused.to_string())
    }
}

impl<'a> Call<'a> {
    /// The user and the password that it logs in with, if it does.
    pub fn credentials(&self) -> Option<(&'a [u8], &'a [u8])> {
        let args = self.args;
        match (self.name(), args.len()) {
            ("auth", 2) => Some((DEFAULT_USER.as_bytes(), args.at(1))),
            ("auth", 3) => Some((args.at(1), args.at(2))),
            ("hello", _) => {
                let (mut at, mut last) = (2, None);
                while at + 2 < args.len() {
                    let is_auth = args[at].eq_ignore_ascii_case(b"auth");
                    last = is_auth.then(|| (args.at(at + 1), args.at(at + 2))).or(last);
                    at += if is_auth { 3 } else { 2 };
                }
                last
            }
            _ => None,
        }
    }
}

impl View<'_> {
    fn log_refusal(&self, what: (Reason, Place), object: &[u8], user: &[u8]) {
        let card = self.node.clients.find(self.caller.address.client);
        let client = card.map(|card| Profile::of(&card, self.now).to_string()).unwrap_or_default();
        self.node.access.log().add(what, object, user, &client, self.now);
    }

    /// Enters a denial in `ACL LOG`.
    #[cold]
    pub fn log_denial(&self, denial: Denial, place: Place, user: &str, call: &Call<'_>) {
        if let Some(reason) = denial.reason() {
            self.log_refusal((reason, place), denial.object(call), user.as_bytes());
        }
    }

    /// Checks a request that has waited, by the rights that its user has now.
    pub fn check_again(&self, call: &Call<'_>) -> Outcome {
        let user = self.node.access.user_of(self.caller.actor);
        user.check(call, self.db).map_err(|denial| {
            self.log_denial(denial, Place::TopLevel, &user.name, call);
            denial.error(&user.name, call)
        })
    }
}

impl Context<'_> {
    /// Logs a denial, and returns its error.
    #[cold]
    pub(super) fn deny(&self, denial: Denial, call: &Call<'_>) -> CommandError {
        let place = if self.session.multi.is_some() { Place::Multi } else { Place::TopLevel };
        self.view.log_denial(denial, place, self.session.login.name(), call);
        denial.error(self.session.login.name(), call)
    }

    /// Logs in with the request's credentials, if it has any.
    pub(super) fn log_in(&mut self, call: &Call<'_>) -> Outcome {
        let Some((name, password)) = call.credentials() else { return Ok(()) };
        let (access, from) = (&self.view.node.access, self.session.card.peer.ip());
        // A suspect's login waits before it gets here, unless it is one of a transaction's many.
        if !self.view.caller.may_park && access.attempts().is_suspect(from, name, Instant::now()) {
            return Err(CommandError::other("too many failed logins; log in outside MULTI"));
        }
        let user = access.named(name);
        if User::admits(user.as_deref(), password) {
            self.session.log_in(user);
            self.follow_user();
            return Ok(());
        }
        if access.has_passwords() {
            access.attempts().fail(from, name, Instant::now());
        }
        self.view.log_refusal((Reason::Login, Place::TopLevel), call.args.at(0), name);
        let message = "invalid username-password pair or user is disabled.";
        Err(CommandError::Coded("WRONGPASS", message.into()))
    }

    /// Brings this connection up to date with its user. If it has to close, it replies first.
    pub(super) fn follow_user(&mut self) {
        let View { node, caller, tally, .. } = &mut self.view;
        self.session.quitting |=
            !self.session.follow_user(node, caller.address, &mut tally.publications);
    }

    /// Makes every connection learn of a change to the users.
    pub(super) fn announce_users(&mut self) {
        self.follow_user();
        self.view.node.cores.iter().for_each(|core| core.wake());
    }
}

/// The one argument that a subcommand may have.
fn optional<'a>(call: &Call<'a>) -> Outcome<Option<&'a [u8]>> {
    if call.args.len() > 3 {
        return Err(CommandError::other(format!(
            "unknown subcommand or wrong number of arguments for '{}'. Try ACL HELP.",
            excerpt(&call.args[1])
        )));
    }
    Ok(call.args.get(2))
}

fn cat(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let names = match optional(call)? {
        None => CATEGORIES.to_vec(),
        Some(typed) => {
            let category = CATEGORIES.iter().find(|it| typed.eq_ignore_ascii_case(it.as_bytes()));
            let unknown = || CommandError::other(format!("Unknown category '{}'", excerpt(typed)));
            let category = category.ok_or_else(unknown)?;
            let members = table::with_subcommands().filter(|it| Traits::of(it).is_in(category));
            members.map(|command| command.name).collect()
        }
    };
    reply.array(names.len());
    names.iter().for_each(|name| reply.bulk(name));
    Ok(())
}

fn setuser(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let name = User::parse_name(&call.args[2]).map_err(Refused::Rule)?;
    cx.view.node.access.edit(name, |user| user.apply(call.args.from(3)), || Outcome::Ok(()))?;
    cx.announce_users();
    reply.ok();
    Ok(())
}

fn deluser(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.from(2).any(|name| name == DEFAULT_USER.as_bytes()) {
        return Err(CommandError::other("The 'default' user cannot be removed"));
    }
    reply.count(call.args.from(2).filter(|name| cx.view.node.access.delete(name)).count());
    cx.announce_users();
    Ok(())
}

fn getuser(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    match cx.view.node.access.named(&call.args[2]) {
        Some(user) => user.reply(reply),
        None => reply.nil(),
    }
    Ok(())
}

fn list(text: fn(&User) -> Vec<u8>, cx: &mut Context<'_>, reply: &mut Reply) -> Outcome {
    let users = cx.view.node.access.users();
    reply.array(users.len());
    users.iter().for_each(|user| reply.bulk(text(user)));
    Ok(())
}

fn dryrun(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let absent = |what, at: usize| {
        CommandError::other(format!("{what} '{}' not found", excerpt(&call.args[at])))
    };
    let user = cx.view.node.access.named(&call.args[2]).ok_or_else(|| absent("User", 2))?;
    let args = call.args.slice(3, call.args.len() - 3);
    let command = table::find(args).ok_or_else(|| absent("Command", 3))?;
    if !command.arity.allows(args.len()) {
        return Err(CommandError::Arity(command.name));
    }
    let tried = Call { args, resolved: &Resolved { command, ..Resolved::new(args, 1) } };
    match user.check(&tried, cx.session.db) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(denial.explanation(&user.name, &tried)),
    }
    Ok(())
}

fn genpass(_: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let bits @ 1..=4096 = optional(call)?.map_or(Ok(256), parse::int)? else {
        return Err(CommandError::other(
            "ACL GENPASS argument must be the number of bits for the output password, a positive \
             number up to 4096",
        ));
    };
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    heatsink_wire::tls::fill_random(&mut digits)
        .map_err(|it| CommandError::other(it.to_string()))?;
    digits.iter_mut().for_each(|digit| *digit = b"0123456789abcdef"[usize::from(*digit % 16)]);
    reply.bulk(digits);
    Ok(())
}

fn log(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut log = cx.view.node.access.log();
    match optional(call)? {
        Some(word) if word.eq_ignore_ascii_case(b"reset") => {
            log.clear();
            reply.ok();
        }
        count => log.reply(count.map_or(Ok(10), parse::int)?.max(0) as usize, cx.view.now, reply),
    }
    Ok(())
}

fn ask(job: Job, cx: &mut Context<'_>) -> Outcome {
    Err(match cx.view.node.access.clerk.get() {
        Some(clerk) if clerk.ask(job, cx.view.caller) => CommandError::Parked,
        Some(_) => CommandError::other("64 requests wait for the aclfile already; try again"),
        None => CommandError::other(
            "This instance is not configured to use an ACL file. Start it with --aclfile FILE.",
        ),
    })
}
