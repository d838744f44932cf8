//! An order service on SQLite, whose messages agree with its database whatever crashes.
//!
//! An order is announced if and only if its row is committed. Billing makes one invoice for it however often
//! it hears, and sets a timer that expires the order unless it is paid first.
//!
//! Run it with `cargo run --example order_service`. It starts a broker of its own.

use ringmq::client::blocking::{Client, Producer, TransactionalProducer};
use ringmq::client::{Decision, Failure, Job};
use ringmq::model::{Message, MessageId, Start, Ticket};
use ringmq::testing::Broker;
use rusqlite::Connection;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

type Result<T> = std::result::Result<T, Failure>;

const TIME_TO_PAY: Duration = Duration::from_secs(30 * 60);

const SCHEMA: &str = "
    CREATE TABLE orders (name TEXT PRIMARY KEY, cents INTEGER CHECK (cents > 0), state TEXT DEFAULT 'placed');
    CREATE TABLE decisions (message TEXT PRIMARY KEY, committed INTEGER);
    CREATE TABLE invoices (number INTEGER PRIMARY KEY, name TEXT, timer TEXT);
    CREATE UNIQUE INDEX one_invoice_an_order ON invoices (name);";

struct Shop {
    database: Mutex<Connection>,
    client: Client,
    orders: TransactionalProducer,
    timeouts: Producer,
}

impl Shop {
    fn open(client: Client) -> Result<Self> {
        let database = Connection::open_in_memory()?;
        database.execute_batch(SCHEMA)?;
        let orders = client.producer("orders").transactional("shop")?;
        let timeouts = client.producer("payment-timeouts").open()?;
        Ok(Self { database: Mutex::new(database), client, orders, timeouts })
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.database.lock().expect("nothing panics while it holds the database")
    }

    fn place(&self, name: &str, cents: i64) -> Result<Decision> {
        // An error need not mean that nothing was committed, so look.
        let local =
            |id| self.store(id, name, cents).map_or_else(|_| self.decision(id), |()| Decision::Commit);
        Ok(self.orders.send(announcement(name), local)?)
    }

    /// The local transaction: the order, and the fact that its message is to be delivered.
    fn store(&self, message: MessageId, name: &str, cents: i64) -> Result<()> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        transaction.execute("INSERT INTO decisions VALUES (?, TRUE)", [message.to_string()])?;
        transaction.execute("INSERT INTO orders (name, cents) VALUES (?, ?)", (name, cents))?;
        Ok(transaction.commit()?)
    }

    /// The check-back. It writes a rollback down, so that a local transaction that is merely late will fail.
    fn decision(&self, message: MessageId) -> Decision {
        let settle = "INSERT INTO decisions VALUES (?, FALSE)
            ON CONFLICT DO UPDATE SET committed = committed RETURNING committed";
        match self.database().query_one(settle, [message.to_string()], |row| row.get(0)) {
            Ok(true) => Decision::Commit,
            Ok(false) => Decision::Rollback,
            Err(_) => Decision::Unknown,
        }
    }

    /// May run more than once for an order: the unique index keeps that to one invoice.
    fn bill(&self, job: &Job) -> Result<()> {
        let name = str::from_utf8(job.message().body)?;
        self.database().execute("INSERT OR IGNORE INTO invoices (name) VALUES (?)", [name])?;
        if self.timer(name)?.is_none() {
            let timeout = announcement(name).deliver_at(SystemTime::now() + TIME_TO_PAY);
            let ticket = self.timeouts.send(timeout)?.ticket().map(|ticket| ticket.to_string());
            self.database().execute("UPDATE invoices SET timer = ? WHERE name = ?", (ticket, name))?;
        }
        Ok(())
    }

    fn timer(&self, name: &str) -> Result<Option<String>> {
        Ok(self
            .database()
            .query_one("SELECT timer FROM invoices WHERE name = ?", [name], |row| row.get(0))?)
    }

    fn pay(&self, name: &str) -> Result<()> {
        if !self.finish(name, "paid")? {
            return Err(format!("{name} is not awaiting payment").into());
        }
        // A timer that fires all the same finds the order paid, and does nothing.
        if let Some(ticket) = self.timer(name)? {
            self.client.cancel_timer(ticket.parse::<Ticket>()?)?;
        }
        Ok(())
    }

    fn expire(&self, job: &Job) -> Result<()> {
        self.finish(str::from_utf8(job.message().body)?, "expired").map(drop)
    }

    /// Payment and the timeout may race. Returns whether this came first.
    fn finish(&self, name: &str, state: &str) -> Result<bool> {
        let update = "UPDATE orders SET state = ? WHERE name = ? AND state = 'placed'";
        Ok(self.database().execute(update, [state, name])? == 1)
    }

    fn report(&self) -> Result<Vec<String>> {
        let query = "SELECT format('%s: %s, %d invoice', name, state, count(number))
            FROM orders LEFT JOIN invoices USING (name) GROUP BY name ORDER BY name";
        let database = self.database();
        Ok(database.prepare(query)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }
}

fn announcement(name: &str) -> Message {
    Message::new(name.to_owned()).key(name)
}

/// Four orders: one paid, one refused, and two whose process dies halfway.
fn a_day_at_the_shop() -> Result<Vec<String>> {
    let broker = Broker::start_with(|config| config.transaction_timeout = Duration::from_millis(50))?;
    let client = Client::connect(broker.addr())?;
    let shop = Arc::new(Shop::open(client.clone())?);

    shop.place("apples", 300)?;
    shop.place("free-lunch", 0)?;
    // As if by a crash: one before its local transaction, and one after.
    drop(shop.orders.begin(announcement("bananas"))?);
    shop.store(shop.orders.begin(announcement("cherries"))?.id(), "cherries", 500)?;

    let checked = shop.clone();
    let check_back = shop.orders.answer_checks(move |check| checked.decision(check.message().id))?;
    while !client.transactions(Some("shop"))?.is_empty() && check_back.is_running() {
        std::thread::sleep(Duration::from_millis(10));
    }
    check_back.stop()?;

    // A service would leave its consumers running. Billing is made to hear everything twice.
    for _ in 0..2 {
        client.consumer("orders").group("billing").stop_after(2).run(|job| shop.bill(&job))?;
        client.reset_group("billing", "orders", Start::Beginning)?;
    }
    shop.pay("apples")?;
    let timers = client.status()?.parked.timers;
    broker.step_clock(TIME_TO_PAY.as_millis().try_into()?);
    client.consumer("payment-timeouts").group("expiry").stop_after(1).run(|job| shop.expire(&job))?;

    let announced: u64 = client.topic("orders")?.ranges.iter().map(|range| range.end).sum();
    let mut report = shop.report()?;
    report.push(format!("{announced} orders announced, {timers} timer left after the payment"));
    Ok(report)
}

fn main() -> Result<()> {
    println!("{}", a_day_at_the_shop()?.join("\n"));
    Ok(())
}

#[test]
fn the_database_and_the_messages_agree() {
    let expected = [
        "apples: paid, 1 invoice",
        "cherries: expired, 1 invoice",
        "2 orders announced, 1 timer left after the payment",
    ];
    assert_eq!(a_day_at_the_shop().unwrap(), expected);
}
