//! The derive and the attribute of shardable.
