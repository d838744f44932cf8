//! The seeded simulation: the shipped engine on a fake clock and a faulty disk.

pub mod runtime;
