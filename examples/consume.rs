//! Prints new orders with the blocking client: `cargo run --example consume [HOST:PORT]`.

use ringmq::client::blocking::Client;
use ringmq::model::Result;

fn main() -> Result<()> {
    consume(&std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7600".into()))
}

/// Prints what the group `billing` has yet to read.
fn consume(addr: &str) -> Result<()> {
    let client = Client::connect(addr)?;
    let mut consumer = client.consumer("orders").group("billing").stop_at_end(true).by_offset()?;
    while let Some(batch) = consumer.receive_batch(100)? {
        for (offset, message) in batch.iter() {
            println!("queue {}, offset {offset}: {}", batch.queue, String::from_utf8_lossy(message.body));
        }
        // After the work, so that a crash repeats messages and never skips them.
        consumer.commit()?;
    }
    Ok(())
}
