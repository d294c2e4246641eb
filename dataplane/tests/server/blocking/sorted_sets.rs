//! Waiting for a sorted set.

use super::{APART, everywhere, park, words};
use crate::harness::Value;

#[test]
fn waiters_get_members_in_turn_from_any_shard() {
    everywhere(|server, client| {
        let [a, b, c] = APART;
        let mut lowest = park(server, &format!("BZPOPMIN {a} {b} 0"));
        let mut highest = park(server, &format!("BZPOPMAX {b} {c} 0"));
        let mut rest = park(server, &format!("BZMPOP 0 2 {a} {b} MAX COUNT 5"));
        // Another type wakes none of them.
        client.run_all(&[format!("RPUSH {b} x"), format!("DEL {b}")]);
        client.run("ZADD source 1 w 2 x 3 y 4.5 z");
        assert_eq!(client.run(&format!("ZUNIONSTORE {b} 1 source")).integer(), 4);
        assert_eq!(lowest.read(), words(&format!("{b} w 1")));
        assert_eq!(highest.read(), words(&format!("{b} z 4.5")));
        let members = Value::Array(vec![words("y 3"), words("x 2")]);
        assert_eq!(rest.read(), Value::Array(vec![Value::bulk(b), members]));
        assert_eq!(client.run(&format!("EXISTS {b}")).integer(), 0);
        assert!(client.run(&format!("BZPOPMIN {b} 0.01")).is_null());
    });
}
