#![no_main]
ringmq_fuzz::target!("batch");
