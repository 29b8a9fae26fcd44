//! Finds where a candle model can be cut between devices.
