//! A whole job queue, on a throwaway broker: `cargo run --example job_queue`.

use ringmq::client::{Failure, Shutdown, blocking::Client};
use ringmq::{model::Message, testing::Broker};
use std::sync::Mutex;

fn main() -> Result<(), Failure> {
    println!("{}", send_emails()?.join("\n"));
    Ok(())
}

fn send_emails() -> Result<Vec<String>, Failure> {
    let broker = Broker::start()?;
    let client = Client::connect(broker.addr())?;
    let producer = client.producer("emails").open()?;
    for name in ["ada", "bob", "eve"] {
        producer.send(Message::new(name))?;
    }

    let (sent, shutdown) = (Mutex::new(Vec::new()), Shutdown::default());
    client.consumer("emails").group("mailers").concurrency(4).shutdown(&shutdown).run(|job| {
        let name = str::from_utf8(job.message().body)?;
        if name == "bob" && job.attempt() < 3 {
            return Err("mailbox busy".into()); // It comes back later, and the others go on.
        }
        let mut sent = sent.lock().unwrap();
        sent.push(format!("sent to {name} at attempt {}", job.attempt()));
        if sent.len() == 3 {
            shutdown.request();
        }
        Ok(())
    })?;
    Ok(sent.into_inner()?)
}

#[test]
fn every_email_is_sent_once() {
    let mut sent = send_emails().unwrap();
    sent.sort();
    assert_eq!(sent, ["sent to ada at attempt 1", "sent to bob at attempt 3", "sent to eve at attempt 1"]);
}
