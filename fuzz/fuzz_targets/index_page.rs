#![no_main]
ringmq_fuzz::target!("index_page");
