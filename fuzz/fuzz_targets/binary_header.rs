#![no_main]
ringmq_fuzz::target!("binary_header");
