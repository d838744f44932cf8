//! More than the broker can take, over the native protocol. `remoting::overload` has RocketMQ's side, and
//! `scripts/overload` the cases that take minutes.

mod floods;
mod limits;
