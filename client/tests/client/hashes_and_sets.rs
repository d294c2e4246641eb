use std::collections::HashMap;

use heatsink_client::{Error, Ttl};

use crate::support::{LONG, connect, server};

#[tokio::test]
async fn hashes_and_the_expiry_of_their_fields() -> Result<(), Error> {
    let server = server(2);
    let client = connect(server.address()).await;
    assert_eq!(client.hash_set("h", [("a", 1), ("b", 2), ("c", 3)]).await?, 3);
    assert_eq!(client.hash_incr_by("h", "a", 4).await?, 5);
    assert_eq!(client.hash_get("h", "a").await?.unwrap(), "5");
    assert_eq!(client.hash_get_many("h", ["z", "b"]).await?, [None, Some("2".into())]);
    assert_eq!(
        (client.hash_delete("h", ["b", "c", "z"]).await?, client.hash_len("h").await?),
        (2, 1)
    );
    assert_eq!(client.hash_get_all("h").await?, HashMap::from([("a".into(), "5".into())]));

    assert_eq!(client.hash_ttl("h", "a").await?, Ttl::Forever);
    assert!(
        client.hash_expire("h", "a", LONG).await? && !client.hash_expire("h", "z", LONG).await?
    );
    assert!(matches!(client.hash_ttl("h", "a").await?, Ttl::Left(left) if left <= LONG));
    Ok(())
}

#[tokio::test]
async fn sets_bitmaps_and_hyperloglogs() -> Result<(), Error> {
    let server = server(2);
    let client = connect(server.address()).await;
    assert_eq!((client.set_add("a", [3, 1, 2]).await?, client.set_add("b", [3, 4]).await?), (3, 2));
    assert_eq!(client.set_members("a").await?, ["1", "2", "3"]);
    assert_eq!(client.set_intersection(["a", "b"]).await?, ["3"]);
    assert_eq!(client.set_union(["a", "b"]).await?, ["1", "2", "3", "4"]);
    assert_eq!((client.set_remove("b", [3, 9]).await?, client.set_len("b").await?), (1, 1));
    assert!(client.set_contains("b", 4).await? && !client.set_contains("b", 3).await?);
    assert_eq!((client.set_pop("b").await?, client.set_pop("b").await?), (Some("4".into()), None));

    assert!(!client.bit_set("bits", 70, true).await? && client.bit_get("bits", 70).await?);
    assert_eq!(client.bit_count("bits").await?, 1);
    assert!(client.hyperloglog_add("seen", ["x", "y", "x"]).await?);
    assert_eq!(client.hyperloglog_count(["seen", "unseen"]).await?, 2);
    Ok(())
}
