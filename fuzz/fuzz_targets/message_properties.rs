#![no_main]
ringmq_fuzz::target!("message_properties");
