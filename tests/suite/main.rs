//! The integration tests, as one binary so that they link once.

#![cfg(feature = "cli")]

pub mod support;

mod connections;
mod durability;
mod serve;
