//! What survives a crash, and what damage is repaired or refused.

mod crashes;
mod damage;
mod ledger;
mod moves;
mod power_cuts;
