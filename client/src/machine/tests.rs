//! The state machines on a clock that the test moves.

use std::io::IoSlice;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use heatsink_wire::{HEADER_LEN, Item, RequestBuilder, RequestFrame, header, write_reply_index};

use super::inbox::{Arrival, Body};
use super::*;
use crate::{Command, Config, Error, Reply, Result, Value};

const SECOND: Duration = Duration::from_secs(1);
const PATIENT: Patience = Patience { timeout: Duration::from_secs(5), fail_fast: false };

fn command(line: &str) -> Command {
    let (name, args) = line.split_once(' ').unwrap();
    Command::new(name).args(args.split(' '))
}

/// Commands are separated by `;`.
fn request(lines: &str, patience: Patience) -> Request {
    let mut all: Vec<_> = lines.split(';').map(command).collect();
    let effect = all.iter().map(|command| command.profile().unwrap().effect).max().unwrap();
    let commands = if all.len() == 1 { Commands::One(all.remove(0)) } else { Commands::Many(all) };
    Request { commands, effect, patience }
}

fn fill(request: Request) -> impl FnOnce(&mut Request) {
    |slot| *slot = request
}

struct Rig {
    session: Session,
    now: Instant,
}

impl Rig {
    fn new(config: Config) -> Self {
        let now = Instant::now();
        Self { session: Session::new(&config, now), now }
    }

    fn submit(&mut self, lines: &str) -> CallId {
        self.session.submit(fill(request(lines, PATIENT)), Waker::noop()).unwrap()
    }

    fn pass(&mut self, time: Duration) -> Result<()> {
        self.now += time;
        self.session.tick(self.now)
    }

    /// The calls of the next frame.
    fn flush(&mut self) -> Vec<(u32, String)> {
        self.pass(Duration::ZERO).unwrap();
        let (mut frame, mut bytes) = (RequestBuilder::new(), Vec::new());
        self.session.encode(&mut frame);
        frame.finish(&mut bytes);
        let word = |(at, len): (usize, usize)| str::from_utf8(&bytes[at..at + len]).unwrap();
        let calls = RequestFrame::parse(&bytes).unwrap().calls();
        calls.map(|call| (call.id, call.args.map(word).collect::<Vec<_>>().join(" "))).collect()
    }

    fn lines(&mut self) -> Vec<String> {
        self.flush().into_iter().map(|(_, line)| line).collect()
    }

    fn reply(&mut self, id: u32, int: i64) -> Result<()> {
        self.session.deliver(Arrival { id, hot: false, body: Body::Other(Value::Int(int)) })
    }

    fn result(&mut self, call: CallId) -> Poll<Result<Value>> {
        self.session.poll(call, Waker::noop()).map_ok(|reply| reply.value)
    }
}

fn config() -> Config {
    Config::new("localhost", 1)
}

fn unknown(cause: Error) -> Poll<Result<Value>> {
    Poll::Ready(Err(Error::UnknownOutcome(Arc::new(cause))))
}

#[test]
fn calls_share_a_frame_and_replies_come_in_any_order() {
    let mut rig = Rig::new(config());
    let (one, many) = (rig.submit("INCR a"), rig.submit("INCR b;INCR c"));
    let sent = rig.flush();
    assert_eq!(
        sent.iter().map(|(_, line)| line).collect::<Vec<_>>(),
        ["INCR a", "INCR b", "INCR c"]
    );
    rig.reply(sent[2].0, 3).unwrap();
    rig.reply(sent[0].0, 1).unwrap();
    assert_eq!(rig.result(many), Poll::Pending);
    rig.reply(sent[1].0, 2).unwrap();
    assert_eq!(rig.result(one), Poll::Ready(Ok(Value::Int(1))));
    assert_eq!(rig.result(many), Poll::Ready(Ok(Value::Array(vec![Value::Int(2), Value::Int(3)]))));
    assert!(matches!(rig.reply(sent[0].0, 1), Err(Error::Protocol(_))));
}

#[test]
fn a_cancelled_call_is_not_sent_or_its_reply_reaches_nobody() {
    let mut rig = Rig::new(config());
    let (unsent, sent) = (rig.submit("INCR a"), rig.submit("INCR b"));
    rig.session.cancel(unsent);
    let [(late, line)] = rig.flush().try_into().unwrap();
    assert_eq!(line, "INCR b");
    rig.session.cancel(sent);
    let next = rig.submit("INCR c");
    rig.flush();
    rig.reply(late, 1).unwrap();
    assert_eq!(rig.result(next), Poll::Pending);
}

#[test]
fn after_a_lost_connection_reads_go_again_and_writes_never() {
    let mut rig = Rig::new(config());
    let (read, write, mixed) =
        (rig.submit("GET a"), rig.submit("INCR a"), rig.submit("GET a;DEL a"));
    rig.flush();
    rig.submit("INCR unsent");
    let lost = Error::lost("reset");
    rig.session.disconnected(&lost);
    assert_eq!(
        [rig.result(write), rig.result(mixed)],
        [unknown(lost.clone()), unknown(lost.clone())]
    );
    assert_eq!(rig.lines(), ["GET a", "INCR unsent"]);
    rig.session.disconnected(&lost);
    assert_eq!(rig.lines(), ["GET a"]);
    rig.session.disconnected(&lost);
    assert_eq!(rig.result(read), Poll::Ready(Err(lost)));
}

#[test]
fn a_timeout_says_whether_a_write_may_have_happened() {
    let mut rig = Rig::new(config().timeout(60 * SECOND));
    let (read, sent) = (rig.submit("GET a"), rig.submit("INCR a"));
    rig.flush();
    let unsent = rig.submit("INCR b");
    rig.pass(Duration::ZERO).unwrap();
    assert_eq!(rig.session.next_tick(), Some(rig.now + 5 * SECOND));
    rig.pass(4 * SECOND).unwrap();
    assert_eq!(rig.result(read), Poll::Pending);
    rig.pass(SECOND).unwrap();
    assert_eq!(rig.result(read), Poll::Ready(Err(Error::Timeout)));
    assert_eq!(rig.result(unsent), Poll::Ready(Err(Error::Timeout)));
    assert_eq!(rig.result(sent), unknown(Error::Timeout));
    assert_eq!(rig.flush(), []);
}

#[test]
fn only_a_connection_that_stays_silent_is_given_up() {
    let mut rig = Rig::new(config());
    rig.submit("GET a");
    rig.flush();
    rig.session.heard(rig.now + 3 * SECOND);
    assert_eq!(rig.pass(7 * SECOND), Ok(()));
    assert!(matches!(rig.pass(SECOND), Err(Error::ConnectionLost(_))));
}

#[test]
fn while_the_server_is_down_patient_calls_wait_and_others_fail() {
    let mut rig = Rig::new(config());
    let hasty = || request("GET a", Patience { fail_fast: true, ..PATIENT });
    let (patient, first) =
        (rig.submit("INCR a"), rig.session.submit(fill(hasty()), Waker::noop()).unwrap());
    let down = Error::Unreachable("there".into());
    rig.session.unreachable(down.clone());
    assert_eq!(rig.result(first), Poll::Ready(Err(down.clone())));
    assert_eq!(rig.session.submit(fill(hasty()), Waker::noop()).unwrap_err(), down);
    rig.pass(Duration::ZERO).unwrap();
    assert_eq!(rig.result(patient), Poll::Pending);
    rig.pass(5 * SECOND).unwrap();
    assert_eq!(rig.result(patient), Poll::Ready(Err(down)));
    rig.session.connected();
    assert!(rig.session.submit(fill(hasty()), Waker::noop()).is_ok());
}

#[test]
fn the_queue_is_bounded_in_calls_and_in_bytes() {
    for config in [config().max_pending_calls(2), config().max_pending_bytes(30)] {
        let mut rig = Rig::new(config);
        let (first, _) = (rig.submit("GET a"), rig.submit("GET b"));
        let third =
            |rig: &mut Rig| rig.session.submit(fill(request("GET c", PATIENT)), Waker::noop());
        assert_eq!(third(&mut rig).unwrap_err(), Error::Overloaded);
        let id = rig.flush()[0].0;
        rig.reply(id, 0).unwrap();
        assert!(rig.result(first).is_ready());
        assert!(third(&mut rig).is_ok());
    }
}

/// Whatever happens, no write is sent twice or wrongly called unsent, no reply goes astray, every
/// call ends, and nothing stays behind.
#[test]
fn random_histories_keep_the_promises() {
    const CAPACITY: usize = 40;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(config().max_pending_calls(CAPACITY));
        let (mut live, mut owed, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..400 {
            let (mut lose, ending) = (false, number >= 390);
            match if ending { 7 } else { rng.u8(..10) } {
                0..=2 => {
                    let line = format!("{} {number}", if rng.bool() { "GET" } else { "INCR" });
                    let call = rig.session.submit(fill(request(&line, PATIENT)), Waker::noop());
                    live.extend(call.map(|call| (call, number)));
                }
                3 => {
                    for (id, line) in rig.flush() {
                        let (name, number) = line.split_once(' ').unwrap();
                        let number: i64 = number.parse().unwrap();
                        assert!(!written.contains(&number), "seed {seed}");
                        written.extend((name == "INCR").then_some(number));
                        owed.push((id, number));
                    }
                }
                4 | 5 if !owed.is_empty() => {
                    let (id, number) = owed.swap_remove(rng.usize(..owed.len()));
                    rig.reply(id, number).unwrap();
                }
                6 if !live.is_empty() => {
                    rig.session.cancel(live.swap_remove(rng.usize(..live.len())).0)
                }
                7 => lose = rig.pass(2 * SECOND).is_err(),
                8 => lose = rng.u8(..4) == 0,
                _ => {}
            }
            if lose {
                rig.session.disconnected(&Error::lost("reset"));
                owed.clear();
            }
            live.retain(|&(call, number)| {
                match rig.result(call) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(value)) => assert_eq!(value, Value::Int(number), "seed {seed}"),
                    Poll::Ready(Err(error)) => {
                        let unknown = matches!(error, Error::UnknownOutcome(_));
                        assert_eq!(unknown, written.contains(&number), "seed {seed}");
                    }
                }
                false
            });
        }
        assert!(live.is_empty() && owed.is_empty(), "seed {seed}");
        (0..CAPACITY).for_each(|_| _ = rig.submit("GET room"));
    }
}

#[test]
fn large_arguments_are_written_in_place_however_the_socket_cuts_them() {
    let large = Bytes::from_iter((0..40_000).map(|at| at as u8));
    let command = Command::new("MSET").arg(&large).arg(&large).arg("k").arg(&large);
    let (mut plain, mut expected) = (RequestBuilder::new(), Vec::new());
    plain.call(0, command.words());
    plain.finish(&mut expected);

    let (mut rng, mut outbox) = (fastrand::Rng::with_seed(7), Outbox::default());
    for most in [1, 17, 40_000, 50_000, 1 << 20] {
        command.encode(0, &mut outbox.frame);
        outbox.seal();
        let mut written = Vec::new();
        assert_eq!(outbox.unsent(&mut [IoSlice::new(&[]); 3])[1].as_ptr(), large.as_ptr());
        while !outbox.is_empty() {
            let mut slices = [IoSlice::new(&[]); 3];
            let offered = outbox.unsent(&mut slices).iter().flat_map(|slice| slice.iter());
            let before = written.len();
            written.extend(offered.take(rng.usize(most / 2 + 1..=most)).copied());
            outbox.advance(written.len() - before);
        }
        assert!(written == expected, "{most}");
    }
}

fn frame(value: &[Item], data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; HEADER_LEN], data].concat();
    let index_len =
        write_reply_index(&[&[Item::Reply { id: 4, hot: true }], value].concat(), &mut bytes);
    bytes[..HEADER_LEN].copy_from_slice(&header(data.len() as u64, index_len));
    bytes
}

fn receive(inbox: &mut Inbox, bytes: &[u8]) -> Result<Vec<(u32, Reply)>> {
    let mut replies = Vec::new();
    inbox.space().extend_from_slice(bytes);
    let reply =
        |Arrival { id, hot, body }: Arrival<'_>| (id, Reply { value: body.into_value(), hot });
    inbox.decode(|arrivals| {
        replies.extend(arrivals.into_iter().map(reply));
        Ok(())
    })?;
    Ok(replies)
}

#[test]
fn a_reply_split_at_any_byte_is_the_same() {
    let bytes =
        frame(&[Item::Map(1), Item::Bytes(1), Item::Set(2), Item::Nil, Item::Bool(true)], b"k");
    let set = Value::Set(vec![Value::Nil, Value::Bool(true)]);
    let reply = Reply { value: Value::Map(vec![(Value::Bytes("k".into()), set)]), hot: true };
    let mut inbox = Inbox::new(1000);
    for cut in 0..bytes.len() {
        assert_eq!(receive(&mut inbox, &bytes[..cut]), Ok(vec![]));
        assert_eq!(receive(&mut inbox, &bytes[cut..]), Ok(vec![(4, reply.clone())]));
    }
}

#[test]
fn a_large_value_stays_where_it_was_received() {
    let mut inbox = Inbox::new(1 << 20);
    let start = inbox.space().as_ptr();
    let (_, reply) =
        receive(&mut inbox, &frame(&[Item::Bytes(9000)], &[7; 9000])).unwrap().remove(0);
    assert_eq!(reply.value.into_bytes().unwrap().as_ptr(), start.wrapping_add(HEADER_LEN));
}

#[test]
fn an_announced_length_reserves_nothing_and_limits_hold() {
    let mut inbox = Inbox::new(1 << 31);
    assert_eq!(receive(&mut inbox, &header(1 << 30, 8)), Ok(vec![]));
    assert!(inbox.space().capacity() <= 256 << 10);

    let error = receive(&mut Inbox::new(1000), &header(1000, 8)).unwrap_err();
    assert!(error.to_string().contains("max_reply_bytes"));
    let deep = frame(&[vec![Item::Array(1); 100_000], vec![Item::Nil]].concat(), b"");
    assert!(receive(&mut Inbox::new(1 << 20), &deep).unwrap_err().to_string().contains("nesting"));
}

#[test]
fn pauses_grow_to_a_limit_and_start_over_after_a_good_connection() {
    let mut backoff = Backoff::new(fastrand::Rng::with_seed(1));
    let pauses: Vec<_> = (0..20).map(|_| backoff.after(Duration::ZERO).as_millis()).collect();
    assert!(pauses[0] == 0 && (5..=10).contains(&pauses[1]), "{pauses:?}");
    assert!(pauses[8..].iter().all(|pause| (250..=500).contains(pause)), "{pauses:?}");
    assert_eq!(backoff.after(SECOND), Duration::ZERO);
}

impl Clock for Instant {
    fn now(&self) -> Instant {
        *self
    }

    fn latest(&self) -> Instant {
        *self + SECOND / 4
    }
}

fn stamp(near: &NearCache, key: &[u8], now: Instant) -> Stamp {
    near.heat(key, now);
    let Lookup::Refill(stamp) = near.lookup(key, &now, Stored::clone) else {
        panic!("expected a refill")
    };
    stamp
}

fn is_hit(near: &NearCache, key: &[u8], now: Instant) -> bool {
    matches!(near.lookup(key, &now, Stored::clone), Lookup::Hit(_))
}

#[test]
fn a_copy_is_as_old_as_its_request_and_ends_with_its_key() {
    let (near, now) = (NearCache::new(10 * SECOND, 1 << 20), Instant::now());
    assert_eq!(near.lookup(b"a", &now, Stored::clone), Lookup::Cold);
    for (key, expires, end) in [(b"a", None, 10), (b"b", Some(now + 3 * SECOND), 3)] {
        let stored = Stored { value: Some("v".into()), expires };
        near.fill(key, stamp(&near, key, now), &stored);
        assert_eq!(
            near.lookup(key, &(now + (end - 1) * SECOND), Stored::clone),
            Lookup::Hit(stored)
        );
        assert!(!is_hit(&near, key, now + end * SECOND));
    }
}

#[test]
fn a_write_voids_a_copy_and_a_reply_that_is_on_its_way() {
    for write in ["SET a 1", "MSET x 1 a 2", "GET x;RENAME x a", "FLUSHDB SYNC"] {
        let (near, now) = (NearCache::new(SECOND, 1 << 20), Instant::now());
        let before = stamp(&near, b"a", now);
        near.fill(b"a", before, &Stored::default());
        let run = |line| {
            let Request { commands, effect, .. } = request(line, PATIENT);
            drop(near.writing(commands.as_slice(), effect));
        };
        run("GET a");
        assert!(is_hit(&near, b"a", now));
        run(write);
        assert!(!is_hit(&near, b"a", now), "{write}");
        near.fill(b"a", before, &Stored::default());
        assert!(!is_hit(&near, b"a", now), "{write}");
    }
}

#[test]
fn the_near_cache_is_bounded_and_makes_room_for_new_keys() {
    let (near, now) = (NearCache::new(SECOND, 100_000), Instant::now());
    let stored = Stored { value: Some(vec![0; 10_000].into()), expires: None };
    let keep = |key: u8, now| {
        near.fill(&[key], stamp(&near, &[key], now), &stored);
        is_hit(&near, &[key], now)
    };
    assert_eq!((0..100).filter(|&key| keep(key, now)).count(), 9);
    assert!(keep(200, now + SECOND));
}

#[test]
fn a_threads_own_copies_follow_their_cache_and_no_other() {
    let (caches, now) = ([(); 2].map(|()| NearCache::new(SECOND, 1 << 20)), Instant::now());
    let keys = || (0..=u8::MAX).map(|key| [key]);
    let stamps =
        caches.each_ref().map(|near| Vec::from_iter(keys().map(|key| stamp(near, &key, now))));
    for round in 0..4 {
        let (near, stamps) = (&caches[round / 2], &stamps[round / 2]);
        let stored =
            |[key]: [u8; 1]| Stored { value: Some(vec![key, round as u8].into()), expires: None };
        keys().zip(stamps).for_each(|(key, &stamp)| near.fill(&key, stamp, &stored(key)));
        for key in keys().chain(keys()) {
            assert_eq!(near.lookup(&key, &now, Stored::clone), Lookup::Hit(stored(key)));
        }
    }
}

#[test]
fn a_reused_slot_keeps_nothing_of_its_last_call() {
    let mut rig = Rig::new(config());
    let cancelled = rig.submit("SET a 1");
    let id = rig.flush()[0].0;
    rig.reply(id, 1).unwrap();
    rig.session.cancel(cancelled);
    for (key, value, hot) in [("long", "first", true), ("k", "", false)] {
        let get = |slot: &mut Request| slot.become_get(key.as_bytes(), PATIENT);
        let call = rig.session.submit(get, Waker::noop()).unwrap();
        let [(id, line)] = rig.flush().try_into().unwrap();
        assert_eq!(line, format!("GET {key}"));
        rig.session.deliver(Arrival { id, hot, body: Body::Short(value.as_bytes()) }).unwrap();
        let reply = Reply { value: Value::Bytes(value.into()), hot };
        assert_eq!(rig.session.poll(call, Waker::noop()), Poll::Ready(Ok(reply)));
    }
}

#[test]
fn near_its_end_one_reader_renews_a_copy_and_the_others_use_it() {
    let (near, now) = (NearCache::new(SECOND, 1 << 20), Instant::now());
    near.fill(b"a", stamp(&near, b"a", now), &Stored::default());
    let hit_after = |millis| is_hit(&near, b"a", now + Duration::from_millis(millis));
    assert_eq!(
        [0, 700, 800, 800, 999, 1000].map(hit_after),
        [true, true, false, true, true, false]
    );
}
