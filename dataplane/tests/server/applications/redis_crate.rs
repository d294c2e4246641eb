//! The `redis` crate.

use std::collections::{HashMap, HashSet};

use redis::streams::{StreamReadOptions, StreamReadReply};
use redis::{Client, Commands, Connection, Script};

use crate::harness::PATIENCE;

pub(super) fn check(client: &Client) {
    let connect = || {
        let connection = client.get_connection().unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection
    };
    collections(&mut connect());
    consumer_group(&mut connect());
    messages(&mut connect(), &mut connect());

    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut connection = connect();
                for _ in 0..10 {
                    assert!(script.key("sum").arg(2).invoke::<i64>(&mut connection).unwrap() >= 2);
                    add_one_optimistically(&mut connection);
                }
            });
        }
    });
    assert_eq!(connect().get::<_, i64>("sum").unwrap(), 90);
}

fn add_one_optimistically(connection: &mut Connection) {
    let () = redis::transaction(connection, &["sum"], |connection, pipeline| {
        let sum: i64 = connection.get("sum")?;
        pipeline.set("sum", sum + 1).ignore().query(connection)
    })
    .unwrap();
}

fn collections(connection: &mut Connection) {
    let members: HashSet<u32> = (0..1000).collect();
    let mut writes = redis::pipe();
    writes.atomic().hset("user", "visits", 1).rpush("todo", &["a", "b"]).sadd("all", &members);
    writes.zadd("board", "a", 1.5);
    assert_eq!(writes.query::<Vec<u32>>(connection).unwrap(), [1, 2, 1000, 1]);

    let user: HashMap<String, u32> = connection.hgetall("user").unwrap();
    assert_eq!(user, HashMap::from([("visits".into(), 1)]));
    let popped: (String, String) = connection.blpop("todo", 0.0).unwrap();
    assert_eq!(popped, ("todo".into(), "a".into()));
    let board: Vec<(String, f64)> = connection.zrange_withscores("board", 0, -1).unwrap();
    assert_eq!(board, [("a".into(), 1.5)]);
    let scanned = connection.sscan::<_, u32>("all").unwrap().map(Result::unwrap);
    assert_eq!(scanned.collect::<HashSet<_>>(), members);
    assert_eq!(connection.get::<_, String>("user").unwrap_err().code(), Some("WRONGTYPE"));
}

fn consumer_group(connection: &mut Connection) {
    let () = connection.xgroup_create_mkstream("log", "group", "$").unwrap();
    let id: String = connection.xadd("log", "*", &[("n", 7)]).unwrap();
    let options = StreamReadOptions::default().group("group", "me");
    let read: StreamReadReply = connection.xread_options(&["log"], &[">"], &options).unwrap();
    let entry = &read.keys[0].ids[0];
    assert_eq!((&entry.id, entry.get("n")), (&id, Some(7)));
    assert_eq!(connection.xack::<_, _, _, u32>("log", "group", &[id]).unwrap(), 1);
}

fn messages(listener: &mut Connection, publisher: &mut Connection) {
    let mut listener = listener.as_pubsub();
    listener.psubscribe("news.*").unwrap();
    assert_eq!(publisher.publish::<_, _, u32>("news.eu", "héllo").unwrap(), 1);
    let message = listener.get_message().unwrap();
    assert_eq!(message.get_channel_name(), "news.eu");
    assert_eq!(message.get_payload::<String>().unwrap(), "héllo");
}
