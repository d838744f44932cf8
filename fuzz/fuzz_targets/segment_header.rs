#![no_main]
ringmq_fuzz::target!("segment_header");
