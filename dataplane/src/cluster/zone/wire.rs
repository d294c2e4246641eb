//! How a zone's question and its owner's answer travel.
//!
//! The question is `PEER.FETCH key db zone lease reads bytes held`. The answer is an error, or an
//! array of the version, the lease, the milliseconds that the copy may live, and the value: an
//! empty array if the zone has it, nil if there is none, and otherwise the row's kind, whether it
//! has elements, its milliseconds to live, its head, and the name and value of each element.

use std::convert::Infallible;
use std::time::Duration;

use heatsink_engine::{Assembly, Db, Head, Millis, OwnedKey, Piece, Row};
use heatsink_wire::{NodeId, Part, ReplyReader, RequestBuilder};

use super::{Ask, Grant, Lease, Reads};
use crate::commands::{CommandError, Outcome, parse};
use crate::protocol::{Args, Reply};

const LEASES: [Lease; 3] = [Lease::Granted, Lease::NotNow, Lease::Denied];
/// In place of a span that has no end.
const ENDLESS: i64 = -1;

pub fn write_ask(key: &OwnedKey, zone: NodeId, ask: &Ask, request: &mut RequestBuilder) {
    request.arg(b"PEER.FETCH");
    request.arg(key.key().bytes);
    let [count, bytes] =
        [ask.reads.count, ask.reads.bytes].map(|it| it.min(u32::MAX.into()) as u32);
    for number in [key.db().into(), zone.0, ask.wants_lease.into(), count, bytes] {
        request.arg(itoa::Buffer::new().format(number).as_bytes());
    }
    request.arg(ask.held.map(u64::to_le_bytes).as_ref().map_or(&[], |held| held));
}

/// The key's database, who asks, and what.
pub fn read_ask(args: Args<'_>) -> Outcome<(Db, NodeId, Ask)> {
    let number = |at| u32::try_from(parse::int(args.at(at))?).or(Err(CommandError::NotAnInteger));
    let ask = Ask {
        wants_lease: number(4)? != 0,
        reads: Reads { count: number(5)?.into(), bytes: number(6)?.into() },
        held: args.at(7).try_into().ok().map(u64::from_le_bytes),
    };
    Ok((parse::db(parse::int32(args.at(2))?)?, NodeId(number(3)?), ask))
}

/// Answers with a key's row as it is at `now`.
pub fn write_grant(grant: Grant, ask: &Ask, row: Option<&Row>, now: Millis, reply: &mut Reply) {
    let left = |end: Option<Millis>| end.map_or(ENDLESS, |end| end.saturating_sub(now) as i64);
    reply.array(4);
    reply.int(grant.version as i64);
    reply.count(LEASES.iter().position(|it| *it == grant.lease).expect("all are listed"));
    // The clock counts whole milliseconds, so the present one may have all but passed.
    reply.int(left(row.and_then(Row::next_deadline).map(|end| end.saturating_sub(1))));
    let row = match row {
        _ if ask.held == Some(grant.version) => return reply.array(0),
        None => return reply.nil(),
        Some(row) => row,
    };
    let mut pieces = 0;
    let Ok(()) = row.each_piece::<Infallible>(0, |_| {
        pieces += 1;
        Ok(())
    });
    reply.array(2 + 2 * pieces);
    let Ok(()) = row.each_piece::<Infallible>(0, |piece| {
        match piece {
            Piece::Key(head) => {
                reply.int(head.kind.into());
                reply.bool(head.has_elements);
                reply.int(left(head.deadline));
                reply.bulk(head.value);
            }
            Piece::Element(name, value) => [name, value].iter().for_each(|it| reply.bulk(it)),
        }
        Ok(())
    });
}

/// What an owner has answered.
pub struct Granted {
    pub grant: Grant,
    pub lives: Option<Duration>,
    /// The row or its absence, with its size, unless the zone has it.
    pub value: Option<(Option<Row>, usize)>,
}

/// Reads the answer for `key`, unless it is a refusal or malformed. The two nodes' wall clocks may
/// differ, so the row's deadline is counted from `asked_at`.
pub fn read_grant(
    reply: &mut ReplyReader<'_>,
    key: &OwnedKey,
    asked_at: Millis,
) -> Option<Granted> {
    use Part::{Array, Bool, Bytes, Int};
    let (Array(4), Int(version), Int(lease), Int(lives)) =
        (reply.part()?, reply.part()?, reply.part()?, reply.part()?)
    else {
        return None;
    };
    let grant = Grant { version: version as u64, lease: *LEASES.get(lease as usize)? };
    let row = match reply.part()? {
        Array(0) => None,
        Part::Nil => Some(None),
        _ => {
            let (Int(kind), Bool(has_elements), Int(ttl), Bytes(value)) =
                (reply.part()?, reply.part()?, reply.part()?, reply.part()?)
            else {
                return None;
            };
            let (db, key, kind) = (key.db(), key.key().bytes, kind.try_into().ok()?);
            let deadline = u64::try_from(ttl).ok().map(|ttl| asked_at + ttl);
            let mut row =
                Assembly::new(Head { db, key, kind, has_elements, deadline, value }).ok()?;
            while let Some(name) = reply.part() {
                let (Bytes(name), Bytes(value)) = (name, reply.part()?) else { return None };
                row.add(name, value).ok()?;
            }
            Some(Some(row.finish()))
        }
    };
    let sized = |row: Option<Row>| {
        let bytes = row.as_ref().map_or(0, Row::footprint);
        (row, bytes)
    };
    let lives = lives.try_into().ok().map(Duration::from_millis);
    Some(Granted { grant, lives, value: row.map(sized) })
}
