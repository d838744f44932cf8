#![no_main]
ringmq_fuzz::target!("stored_message");
