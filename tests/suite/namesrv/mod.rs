//! The name server, and brokers' registrations with it.

pub mod fixtures;
mod registering;
mod requests;
