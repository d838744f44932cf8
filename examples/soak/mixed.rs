//! Every kind of traffic at once on a small disk, while the broker is killed at random.

use crate::broker::{Broker, PATIENCE, SHARDS};
use crate::gauges::{Flat, Folder, Sample, Samples, megabytes};
use crate::ledger::{Group, Ledger};
use crate::readers::{self, OffsetReader, unless_transient};
use crate::senders::{self, LEVELS, Sender, persistent};
use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use humantime::{format_duration, parse_duration};
use ringmq::client::blocking::{CheckBack, Client};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};
use std::{ops::Range, sync::LazyLock};

const EVENTS: (&str, &[Group]) = ("events", &[Group::Offsets, Group::Workers]);
const ORDERS: (&str, &[Group]) = ("orders", &[Group::Ordered]);
/// A few of its records lie in every segment, so only thinning gives their space back.
const TRICKLE: (&str, &[Group]) = ("trickle", &[Group::Slow]);

/// The part of the run without kills. A restart would hide a leak.
const CALM: Range<f64> = 0.4..0.85;
const TICK: Duration = Duration::from_millis(100);
/// A far timer waits for this part of the run, so that their number is steady from then on.
const FAR_TIMER_PARTS: u32 = 12;
const PROGRESS_LINES: f64 = 20.0;

static LEDGER: LazyLock<Ledger> = LazyLock::new(Ledger::default);
/// Senders wait while this is set, so that a busy machine builds no backlog.
static IS_BEHIND: AtomicBool = AtomicBool::new(false);
static SENDERS_LEFT: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
pub struct Settings {
    /// How long to send
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    duration: Duration,
    /// Messages a second, of about 430 bytes
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The mean time between kills
    #[arg(long, default_value = "8s", value_parser = parse_duration)]
    kill_every: Duration,
    /// The broker's --retention
    #[arg(long, default_value = "15s", value_parser = parse_duration)]
    retention: Duration,
    /// The broker's --disk-limit
    #[arg(long, default_value = "128MiB")]
    disk_limit: ByteSize,
    /// The broker's --memory
    #[arg(long, default_value = "128MiB")]
    memory: ByteSize,
}

/// The threads that send and consume.
struct Crew {
    threads: Vec<(&'static str, JoinHandle<Result<()>>)>,
    end: Instant,
}

impl Crew {
    /// Takes turns until the process ends.
    fn reader(&mut self, name: &'static str, mut turn: impl FnMut() -> Result<()> + Send + 'static) {
        self.threads.push((name, thread::spawn(move || std::iter::repeat(()).try_for_each(|()| turn()))));
    }

    /// Takes about `rate` turns a second until the end, and does not make up for those that it misses.
    fn sender(&mut self, name: &'static str, rate: f64, turn: impl Fn() -> Result<()> + Send + 'static) {
        let end = self.end;
        SENDERS_LEFT.fetch_add(1, Relaxed);
        let work = move || {
            while Instant::now() < end {
                let next = Instant::now() + Duration::from_secs_f64(2.0 * fastrand::f64() / rate);
                if !IS_BEHIND.load(Relaxed) {
                    turn()?;
                }
                sleep(next.min(end).saturating_duration_since(Instant::now()));
            }
            SENDERS_LEFT.fetch_sub(1, Relaxed);
            Ok(())
        };
        self.threads.push((name, thread::spawn(work)));
    }

    fn check(&mut self) -> Result<()> {
        self.threads.extract_if(.., |(_, thread)| thread.is_finished()).try_for_each(|(name, thread)| {
            thread.join().unwrap_or_else(|_| Err(anyhow!("it panicked"))).context(name)
        })
    }

    fn start_senders(&mut self, client: &Client, rate: f64, far_wait: Duration) -> Result<CheckBack> {
        let open = |(topic, groups): (&str, _)| {
            persistent(client, topic).open().map(|producer| Sender { ledger: &LEDGER, producer, groups })
        };
        let sender = open(EVENTS)?;
        self.sender("batches", 0.74 * rate / 100.0, move || sender.batch(fastrand::u32(1..200)));
        let sender = open(ORDERS)?;
        self.sender("keyed sends", 0.2 * rate / 20.0, move || sender.keyed(20));
        let sender = open(EVENTS)?;
        self.sender("single sends", 0.02 * rate, move || sender.single());
        let sender = open(TRICKLE)?;
        self.sender("the trickle", 0.01 * rate, move || sender.single());
        let sender = open(EVENTS)?;
        self.sender("delay levels", 0.01 * rate, move || sender.level());
        let (sender, admin) = (open(EVENTS)?, client.clone());
        let near = || Duration::from_millis(1 << fastrand::u8(..14));
        self.sender("timers", 0.01 * rate, move || sender.timer(&admin, near()));
        let (sender, admin, end) = (open(EVENTS)?, client.clone(), self.end);
        let far = move || far_wait.min(end.saturating_duration_since(Instant::now()));
        self.sender("far timers", 0.2, move || sender.timer(&admin, far()));
        let producer = persistent(client, EVENTS.0).transactional("producers")?;
        let checks = producer.answer_checks(|check| senders::answer_check(&LEDGER, &check))?;
        self.sender("transactions", 0.01 * rate, move || senders::transaction(&LEDGER, &producer, EVENTS.1));
        Ok(checks)
    }

    fn start_readers(&mut self, client: &Client, slow_pause: Duration) -> Result<()> {
        let mut consumer = client.consumer(EVENTS.0).group(Group::Offsets.name()).by_offset()?;
        let mut reader = OffsetReader::new(&LEDGER, Group::Offsets);
        self.reader("the offset group", move || reader.take_batch(&mut consumer).map(drop));
        for _ in 0..2 {
            for ((topic, _), group) in [(EVENTS, Group::Workers), (ORDERS, Group::Ordered)] {
                let work = if group == Group::Ordered { readers::work_in_order } else { readers::work };
                let consumer = client.consumer(topic).group(group.name()).open()?;
                self.reader(group.name(), move || {
                    unless_transient(consumer.receive())?.flatten().map_or(Ok(()), |it| work(&LEDGER, it))
                });
            }
        }
        let admin = client.clone();
        self.reader("dead letters", move || {
            sleep(20 * TICK);
            readers::clear_dead_letters(&LEDGER, &admin)
        });
        let (client, end, mut reader) = (client.clone(), self.end, OffsetReader::new(&LEDGER, Group::Slow));
        self.reader("the slow group", move || {
            sleep(end.saturating_duration_since(Instant::now()).min(slow_pause) + TICK);
            reader.drain(&client, TRICKLE.0)
        });
        Ok(())
    }
}

/// Kills the broker and starts it again. Returns how long that start took.
fn crash(broker: &mut Broker, is_before_calm: bool) -> Result<Duration> {
    broker.kill()?;
    LEDGER.count("kills");
    if fastrand::u8(..4) == 0 {
        LEDGER.count("kills, then index/ deleted");
        broker.delete_indexes()?;
    }
    if is_before_calm {
        broker.shards = SHARDS;
    } else if fastrand::u8(..4) == 0 {
        LEDGER.count("kills, then other shards");
        broker.shards = 1 + (broker.shards + fastrand::u32(..4)) % 5;
    }
    if fastrand::u8(..4) == 0 {
        LEDGER.count("kills during a start");
        broker.spawn()?;
        sleep(Duration::from_millis(1 << fastrand::u8(..9)));
        broker.kill()?;
    }
    broker.start()
}

pub fn run(mut broker: Broker, settings: &Settings) -> Result<()> {
    let Settings { duration, rate, kill_every, retention, disk_limit, memory } = *settings;
    println!("mixed: {} at {rate} messages a second", format_duration(duration));
    broker.set("--retention", format_duration(retention)).set("--disk-limit", disk_limit.0);
    broker.set("--delay-levels", LEVELS.map(|wait| format_duration(wait).to_string()).join(" "));
    broker.set("--transaction-timeout", "1s").set("--transaction-check-interval", "2s");
    broker.set("--transaction-checks", 100).set("--memory", memory.0).start()?;
    let client = broker.connect()?;
    for (topic, groups) in [EVENTS, ORDERS, TRICKLE] {
        client.create_topic(topic, Some(8))?;
        groups.iter().try_for_each(|&group| readers::subscribe(&client, topic, group))?;
    }
    let (began, slow_pause) = (Instant::now(), 4 * retention);
    let mut crew = Crew { threads: Vec::new(), end: began + duration };
    crew.start_readers(&client, slow_pause)?;
    // Never stopped: that would wait for a broker that may have failed.
    std::mem::forget(crew.start_senders(&client, rate.into(), duration / FAR_TIMER_PARTS)?);

    let (mut samples, mut slowest_start) = (Samples::default(), Duration::ZERO);
    let (mut disk_peak, mut memory_peak) = (0, 0);
    let kill_time = || Instant::now() + kill_every.mul_f64(2.0 * fastrand::f64());
    let (mut next_kill, mut next_audit, mut lines) = (kill_time(), began, 1.0);
    loop {
        sleep(TICK);
        broker.check_running()?;
        crew.check()?;
        let progress = began.elapsed().as_secs_f64() / duration.as_secs_f64();
        let (folder, memory_bytes) = (Folder::measure(&broker.data_dir), broker.memory_bytes()?);
        ensure!(folder.bytes <= disk_limit.0, "{} bytes are over the disk limit", folder.bytes);
        ensure!(memory_bytes <= memory.0, "{memory_bytes} bytes are over the memory budget");
        (disk_peak, memory_peak) = (folder.bytes.max(disk_peak), memory_bytes.max(memory_peak));
        samples.add(Sample { progress, folder, memory_bytes, sent_bytes: LEDGER.sent_bytes() });
        if Instant::now() >= next_audit {
            let is_sending = SENDERS_LEFT.load(Relaxed) > 0;
            let owed = LEDGER.audit(PATIENCE + slow_pause)?;
            if owed.all == 0 && !is_sending {
                break;
            }
            ensure!(Instant::now() < crew.end + 3 * PATIENCE, "{} messages are never finished", owed.all);
            if progress >= lines / PROGRESS_LINES && is_sending {
                lines = (progress * PROGRESS_LINES).floor() + 1.0;
                let (disk, memory) = (megabytes(folder.bytes), megabytes(memory_bytes));
                let (seconds, files, due) = (began.elapsed().as_secs(), folder.files, owed.now);
                eprintln!(
                    "  {seconds:>5} s: disk {disk} in {files} files, memory {memory}, {due} messages due"
                );
            }
            IS_BEHIND.store(owed.now > 5 * u64::from(rate), Relaxed);
            next_audit = Instant::now() + 10 * TICK;
        }
        let is_calm = CALM.contains(&progress);
        let is_due = progress < 1.0 && Instant::now() >= next_kill;
        if (is_calm && broker.shards != SHARDS) || (!is_calm && is_due) {
            slowest_start = slowest_start.max(crash(&mut broker, is_calm)?);
            next_kill = kill_time();
        }
    }

    LEDGER.print_counts();
    println!("  {:<28} {}", "bodies sent", megabytes(LEDGER.sent_bytes()));
    println!("  {:<28} {} ms", "slowest start", slowest_start.as_millis());
    println!("  {:<28} {} of {}", "disk at its peak", megabytes(disk_peak), megabytes(disk_limit.0));
    println!("  {:<28} {} of {}", "memory at its peak", megabytes(memory_peak), megabytes(memory.0));
    for topic in client.topics()? {
        let lost = client.topic(topic.name.as_str())?.lost;
        ensure!(lost == 0, "the broker counts {lost} lost messages in {}", topic.name);
    }
    LEDGER.check_mostly_taken()?;
    println!("  nothing was lost, early, stored twice or out of order");
    check_flat(&samples, settings)
}

fn check_flat(samples: &Samples, settings: &Settings) -> Result<()> {
    // By the earlier parts, the slow group must have been round and the caches must be full.
    let is_judged =
        settings.duration >= 30 * settings.retention && LEDGER.sent_bytes() >= 2 * settings.memory.0;
    let disk = Flat {
        name: "disk",
        figure: |sample| sample.folder.bytes,
        show: megabytes,
        earlier: 0.2..0.4,
        later: 0.8..1.0,
        slack: settings.disk_limit.0 / 16,
    };
    let memory = Flat {
        name: "memory of one process",
        figure: |sample| sample.memory_bytes,
        show: megabytes,
        earlier: CALM.start + 0.15..CALM.start + 0.25,
        later: CALM.end - 0.1..CALM.end,
        slack: 4 << 20,
    };
    let files = Flat {
        name: "files",
        figure: |sample| sample.folder.files,
        show: |files| files.to_string(),
        // In the calm too, since their number follows that of the shards.
        earlier: memory.earlier.clone(),
        later: memory.later.clone(),
        slack: 128,
    };
    let verdicts = [disk, files, memory].map(|flat| samples.compare(&flat, is_judged));
    if !is_judged {
        println!("  the run is too short to judge whether those are flat");
    }
    verdicts.into_iter().collect()
}
