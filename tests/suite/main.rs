//! The integration tests, as one binary so that they link once.

#![cfg(feature = "cli")]

pub mod support;

mod bench;
mod bench_compare;
mod bench_faults;
mod bench_messaging;
mod cli_admin;
mod cli_consume;
mod cli_produce;
mod client;
mod client_faults;
mod connections;
mod consuming;
mod durability;
mod protocol_doc;
mod serve;
