#![no_main]
ringmq_fuzz::target!("json_header");
