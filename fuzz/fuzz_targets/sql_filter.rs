#![no_main]
ringmq_fuzz::target!("sql_filter");
