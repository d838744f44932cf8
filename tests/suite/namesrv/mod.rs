//! The name server, and brokers' registrations with it.

mod brokers;
pub mod fixtures;
mod registering;
mod requests;
