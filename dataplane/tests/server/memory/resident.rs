//! The memory of the process as a whole.

use super::{MB, limited, try_fill};
use crate::harness::wait_until;

#[test]
fn memory_goes_back_to_the_system_after_deletes_that_empty_no_page_and_after_flushall() {
    const KEYS: u64 = 64_000;
    let server = limited(2, 0).start();
    let mut client = server.client();
    let at_start = client.info("used_memory_rss");
    try_fill(&mut client, "k", 0..KEYS, 990, "");
    try_fill(&mut client, "large", 0..500, 60_000, "");
    let used = client.info("used_memory");
    assert!(client.info("used_memory_rss") > used && used > 90 * MB);

    let doomed = Vec::from_iter((0..KEYS).filter(|n| n % 8 != 0).map(|n| format!("k{n}")));
    doomed.chunks(1_000).for_each(|keys| _ = client.run(&format!("DEL {}", keys.join(" "))));
    let used = client.info("used_memory");
    wait_until("compaction", || client.info("used_memory_rss") < at_start + used + 32 * MB);
    client.run("FLUSHALL");
    wait_until("the rest to be freed", || client.info("used_memory_rss") < at_start + 24 * MB);
}
