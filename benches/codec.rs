//! The work done for each message: encoding it, checking it at the door, walking it and filtering it.

use criterion::{Criterion, Throughput};
use ringmq::model::{Batch, BatchBuilder, Filter, Message, MessageId, Timestamp};
use std::hint::black_box;

const MESSAGES: u64 = 128;

fn build(builder: &mut BatchBuilder, message: &Message) -> Batch {
    (0..MESSAGES).for_each(|id| builder.push(message, MessageId(id.into()), Timestamp(0)).unwrap());
    builder.finish()
}

fn filters(criterion: &mut Criterion, order: &Message) {
    let batch = build(&mut BatchBuilder::default(), &order.clone().property("total", "129.50"));
    let mut group = criterion.benchmark_group("filter");
    group.throughput(Throughput::Elements(MESSAGES));
    for (name, filter) in [
        ("tags", Filter::tags("paid || shipped").unwrap()),
        ("sql", Filter::sql("region IN ('eu-west', 'eu-north') AND total > 100").unwrap()),
    ] {
        group.bench_function(name, |timer| {
            timer.iter(|| black_box(&batch).iter().filter(|it| filter.selects(it)).count())
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let order = Message::new(vec![0; 300]).tag("paid").key("order-17").property("region", "eu-west");
    filters(&mut criterion, &order);
    for (name, message) in
        [("128B", Message::new(vec![0; 128])), ("1KiB", Message::new(vec![0; 1024])), ("order", order)]
    {
        let (mut group, mut builder) = (criterion.benchmark_group(name), BatchBuilder::default());
        let batch = build(&mut builder, &message);
        group.throughput(Throughput::Elements(MESSAGES));
        group.bench_function("encode", |timer| timer.iter(|| build(&mut builder, black_box(&message))));
        group.bench_function("check", |timer| timer.iter(|| Batch::parse(batch.bytes().clone())));
        group.bench_function("walk", |timer| {
            timer.iter(|| black_box(&batch).iter().map(|it| it.body.len()).sum::<usize>())
        });
    }
    criterion.final_summary();
}
