//! A skipped switch may not be shared inside a table.

#[derive(Shardable)]
struct Rope {
    angles: Tensor,
    #[shard(skip)]
    on: std::sync::atomic::AtomicBool,
}

#[derive(Shardable)]
struct Layer {
    proj: Linear,
    rotary: Arc<Rope>, // error: [shared_state]
}
