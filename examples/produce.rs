//! Sends a few orders with the async client: `cargo run --example produce [HOST:PORT]`.

use ringmq::client::Client;
use ringmq::model::{Message, Result};

fn main() -> Result<()> {
    let addr = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7600".into());
    // Any executor will do.
    futures_lite::future::block_on(produce(&addr))
}

/// Stores three messages about one order.
async fn produce(addr: &str) -> Result<()> {
    let producer = Client::connect(addr).await?.producer("orders").open().await?;
    for step in ["placed", "paid", "shipped"] {
        // Messages that share a key stay in order.
        producer.enqueue(Message::new(step).key("order-17")).await?;
    }
    producer.flush().await
}
