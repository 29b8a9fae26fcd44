//! Finds where a candle model can be cut between devices.

pub mod attrs;
pub mod routing;
