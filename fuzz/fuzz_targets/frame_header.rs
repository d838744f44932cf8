#![no_main]
ringmq_fuzz::target!("frame_header");
