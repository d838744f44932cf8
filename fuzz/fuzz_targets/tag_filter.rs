#![no_main]
ringmq_fuzz::target!("tag_filter");
