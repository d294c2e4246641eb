use std::time::Duration;

use heatsink_client::Order::{Falling, Rising};
use heatsink_client::{Error, Scored};

use crate::support::{connect, server};

fn scored(member: &'static str, score: f64) -> Scored {
    Scored { member: member.into(), score }
}

#[tokio::test]
async fn a_leaderboard() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    let members = [("a", f64::NEG_INFINITY), ("b", 0.1), ("c", 2.0), ("d", 3.0), ("e", 1e300)];
    let [a, b, c, d, e] = members.map(|(member, score)| scored(member, score));
    assert_eq!(client.sorted_add("z", members).await?, 5);
    assert!(client.sorted_add("z", [("a", f64::NAN)]).await.is_err());
    assert_eq!(client.sorted_incr("z", "f", -1.5).await?, -1.5);
    assert_eq!(client.sorted_remove("z", ["f", "g"]).await?, 1);
    assert_eq!(client.sorted_score("z", "e").await?, Some(1e300));
    assert_eq!(client.sorted_score("z", "f").await?, None);
    assert_eq!(client.sorted_rank("z", "b", Rising).await?, Some(1));
    assert_eq!(client.sorted_rank("z", "f", Falling).await?, None);
    assert_eq!(client.sorted_range("z", -1, -1, Rising).await?, [scored("e", 1e300)]);
    assert_eq!(client.sorted_range_by_score("z", ..3.0, Falling, 2).await?, [c, b]);
    assert_eq!(client.sorted_range_by_score("z", 3.0.., Rising, 1).await?, [d]);
    assert_eq!(client.sorted_count("z", 0.1..=3.0).await?, 3);

    assert_eq!(client.sorted_remove_by_score("z", 0.1..2.0).await?, 1);
    assert_eq!(client.sorted_remove_range("z", 1, 2).await?, 2);
    assert_eq!(client.sorted_len("z").await?, 2);
    assert_eq!(client.sorted_pop("z", Falling, 1).await?, [e]);
    let wait = Duration::from_millis(5);
    assert_eq!(client.sorted_pop_waiting(["y", "z"], Rising, wait).await?, Some(("z".into(), a)));
    assert_eq!(client.sorted_pop_waiting(["z"], Rising, wait).await?, None);
    Ok(())
}
