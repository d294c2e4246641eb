//! A flash sale: 1,000 buyers at once, and exactly the stock is sold.
//!
//! `cargo run -p heatsink-client --example flash_sale [URL]`
//!
//! Without a URL it starts a server of its own. With one, it overwrites the keys `flash-sale:*`.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use heatsink::settings::{Engine, Values};
use heatsink_client::{Client, Config, Mark};
use tokio::task::JoinSet;

const STOCK: usize = 100;
const BUYERS: usize = 1_000;
const PAGE: &str = "flash-sale:page";
const LEFT: &str = "flash-sale:left";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let server;
    let config = match std::env::args().nth(1) {
        Some(url) => url.parse()?,
        None => {
            server = own_server()?;
            Config::from(server.address())
        }
    };
    let sold = sale(config).await?;
    println!("{BUYERS} buyers, {STOCK} kettles in stock, {} sold", sold.len());
    Ok(())
}

fn own_server() -> Result<heatsink::Server> {
    Ok(heatsink::Server::start(Values { port: 0, engine: Engine::Memory, ..Values::default() })?)
}

/// The serial numbers of the kettles that were sold.
async fn sale(config: Config) -> Result<Vec<i64>> {
    // The page may be a moment old. The stock is never read from the near cache, only written.
    let client = Client::connect(config.max_staleness(Duration::from_millis(100))).await?;
    client.mark(&Mark::key(PAGE), Some(Duration::from_secs(60))).await?;
    client.delete(PAGE).await?;
    client.set(LEFT, STOCK).await?;

    let buyers: JoinSet<_> = (0..BUYERS).map(|_| buy(client.clone())).collect();
    buyers.join_all().await.into_iter().filter_map(Result::transpose).collect()
}

async fn buy(client: Client) -> Result<Option<i64>> {
    // All the buyers find the page missing, and one of them renders it.
    client.get_or_load(PAGE, Duration::from_secs(60), render_page).await?;

    // The check and the decrement are one step. If the reply were lost, the error would say that
    // the outcome is unknown: the client never repeats a write.
    let left = client.incr_within(LEFT, -1, 0..).await?;
    Ok((left.added != 0).then_some(left.value))
}

async fn render_page() -> std::result::Result<Option<&'static str>, Infallible> {
    println!("rendering the page");
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(Some("<h1>Kettles at half price</h1>"))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kettle_is_sold_exactly_once() -> Result<()> {
    let server = own_server()?;
    let mut sold = sale(Config::from(server.address()).timeout(Duration::from_secs(60))).await?;
    sold.sort_unstable();
    assert_eq!(sold, Vec::from_iter(0..STOCK as i64));
    Ok(())
}
