//! Reference candle models that shard themselves.
