//! SUBSCRIBE, PUBLISH and their relatives.

use super::Arity::{AtLeast, Exactly};
use super::{
    Arity, Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run, manual,
};
use crate::glob;
use crate::node::Address;
use crate::protocol::Reply;
use crate::pubsub::Kind::{self, Channel, Pattern, ShardChannel};
use crate::pubsub::{Channels, Subscriptions};

const MAX_SUBSCRIPTIONS: usize = 1_000_000;
const MAX_SUBSCRIPTION_BYTES: usize = 64 << 20;

type Handler = fn(&mut Context<'_>, &Call<'_>, &mut Reply) -> Outcome;

const fn command(name: &'static str, arity: Arity, handler: Handler) -> Command {
    Command::new(name, arity, Keys::None, Effect::None, Run::Session(handler))
}

const fn listening(name: &'static str, arity: Arity, handler: Handler) -> Command {
    command(name, arity, handler).with(&[Flag::WhileSubscribed, Flag::Pushes])
}

pub const COMMANDS: &[Command] = &[
    listening("subscribe", AtLeast(2), |cx, call, reply| subscribe(Channel, cx, call, reply)),
    listening("psubscribe", AtLeast(2), |cx, call, reply| subscribe(Pattern, cx, call, reply)),
    listening("ssubscribe", AtLeast(2), |cx, call, reply| subscribe(ShardChannel, cx, call, reply)),
    listening("unsubscribe", AtLeast(1), |cx, call, reply| unsubscribe(Channel, cx, call, reply)),
    listening("punsubscribe", AtLeast(1), |cx, call, reply| unsubscribe(Pattern, cx, call, reply)),
    listening("sunsubscribe", AtLeast(1), |cx, call, reply| {
        unsubscribe(ShardChannel, cx, call, reply)
    }),
    command("publish", Exactly(3), |cx, call, reply| publish(Channel, cx, call, reply)),
    command("spublish", Exactly(3), |cx, call, reply| publish(ShardChannel, cx, call, reply)),
    Command::new("pubsub", AtLeast(2), Keys::None, Effect::None, Run::Subcommands(PUBSUB)),
];

const PUBSUB: &[Command] = &[
    command("pubsub|channels", AtLeast(2), |cx, call, reply| channels(Channel, cx, call, reply)),
    command("pubsub|shardchannels", AtLeast(2), |cx, call, reply| {
        channels(ShardChannel, cx, call, reply)
    }),
    command("pubsub|numsub", AtLeast(2), |cx, call, reply| numsub(Channel, cx, call, reply)),
    command("pubsub|shardnumsub", AtLeast(2), |cx, call, reply| {
        numsub(ShardChannel, cx, call, reply)
    }),
    command("pubsub|numpat", Exactly(2), |cx, _, reply| {
        reply.count(cx.view.node.channels.count(Pattern));
        Ok(())
    }),
    manual::help("pubsub|help"),
];

/// Confirms each name with a message of its own. A native call, which needs exactly one reply,
/// gets them as an array.
fn confirm<N: AsRef<[u8]>>(
    kind: Kind,
    own: &mut Subscriptions,
    call: &Call<'_>,
    reply: &mut Reply,
    names: impl ExactSizeIterator<Item = Option<N>>,
    mut change: impl FnMut(&mut Subscriptions, &[u8]),
) {
    let native = reply.is_native();
    if native {
        reply.array(names.len());
    }
    for name in names {
        let name = name.as_ref().map(N::as_ref);
        name.inspect(|name| change(own, name));
        if native {
            reply.array(3)
        } else {
            reply.push(3)
        }
        reply.bulk(call.name());
        reply.value_or_nil(name.map(Into::into));
        let sharded = own.of(ShardChannel).len();
        reply.count(if kind == ShardChannel { sharded } else { own.total() - sharded });
    }
}

fn subscribe(kind: Kind, cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (own, who) = (&mut cx.session.subscriptions, cx.view.caller.address);
    if kind == ShardChannel && !cx.view.caller.may_park {
        return Err(CommandError::other("SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    if own.total() + call.args.len() - 1 > MAX_SUBSCRIPTIONS
        || own.bytes() + call.args.size() > MAX_SUBSCRIPTION_BYTES
    {
        let limit = "a connection can have 1,000,000 subscriptions, with 64 MB of names";
        return Err(CommandError::other(limit));
    }
    confirm(kind, own, call, reply, call.args.from(1).map(Some), |own, name| {
        cx.view.node.channels.subscribe(who, own, kind, name);
    });
    Ok(())
}

fn unsubscribe(kind: Kind, cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (own, who) = (&mut cx.session.subscriptions, cx.view.caller.address);
    let names: Vec<_> = match call.args.len() {
        1 if own.of(kind).is_empty() => vec![None],
        1 => own.of(kind).iter().cloned().map(Some).collect(),
        _ => call.args.from(1).map(|name| Some(name.into())).collect(),
    };
    confirm(kind, own, call, reply, names.into_iter(), |own, name| {
        cx.view.node.channels.unsubscribe(who, own, kind, name);
    });
    Ok(())
}

impl Call<'_> {
    /// Keeps new messages from the subscriptions that the request will end, and returns whether
    /// it is of that sort. Those that are on their way have to arrive before it runs.
    pub fn withdraw(&self, channels: &Channels, who: Address, own: &Subscriptions) -> bool {
        let kinds: &[_] = match self.name() {
            "unsubscribe" => &[Channel],
            "punsubscribe" => &[Pattern],
            "sunsubscribe" => &[ShardChannel],
            "reset" => &[Channel, Pattern, ShardChannel],
            _ => return false,
        };
        for &kind in kinds {
            let all = own.of(kind).iter().take_while(|_| self.args.len() == 1).map(|it| &**it);
            all.chain(self.args.from(1)).for_each(|name| channels.withdraw(who, own, kind, name));
        }
        true
    }
}

fn publish(kind: Kind, cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    publish_here(kind, cx, call, reply)?;
    cx.view.node.relay(kind, &call.args[1], &call.args[2], &mut cx.view.tally.publications);
    Ok(())
}

/// Publishes to this node's subscribers, and counts those.
pub fn publish_here(
    kind: Kind,
    cx: &mut Context<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    if cx.view.node.channels.is_congested() {
        let limit = "128 MB of messages wait to be delivered; publish again later";
        return Err(CommandError::other(limit));
    }
    let out = &mut cx.view.tally.publications;
    reply.count(cx.view.node.channels.publish(kind, &call.args[1], &call.args[2], out));
    Ok(())
}

fn channels(kind: Kind, cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 3 {
        let word = super::error::excerpt(&call.args[1]);
        return Err(CommandError::other(format!(
            "unknown subcommand or wrong number of arguments for '{word}'. Try PUBSUB HELP."
        )));
    }
    let mut names = cx.view.node.channels.names(kind);
    names.retain(|name| call.args.get(2).is_none_or(|pattern| glob::matches(pattern, name)));
    reply.array(names.len());
    names.iter().for_each(|name| reply.bulk(name));
    Ok(())
}

fn numsub(kind: Kind, cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.array(call.args.from(2).len() * 2);
    for name in call.args.from(2) {
        reply.bulk(name);
        reply.count(cx.view.node.channels.subscribers(kind, name));
    }
    Ok(())
}
