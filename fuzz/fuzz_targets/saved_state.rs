#![no_main]
ringmq_fuzz::target!("saved_state");
