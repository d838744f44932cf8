//! The integration tests, as one binary so that they link once.

#![cfg(feature = "cli")]

pub mod support;

mod bench;
mod bench_compare;
mod bench_faults;
mod bench_messaging;
mod bench_remoting;
mod bench_remoting_faults;
mod cli_admin;
mod cli_consume;
mod cli_dlq;
mod cli_messaging;
mod cli_produce;
mod client;
mod client_faults;
mod cluster;
mod compressed;
mod connections;
mod consuming;
mod durability;
mod full_disk;
mod lookup;
mod messaging;
mod namesrv;
mod overload;
mod producer_parking;
mod producer_transactions;
mod protocol_doc;
mod remoting;
mod retention;
mod rocketmq_config;
mod serve;
mod store_tools;
