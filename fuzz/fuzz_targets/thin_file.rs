#![no_main]
ringmq_fuzz::target!("thin_file");
