//! A skipped switch may be shared if no tensor is beside it.

#[derive(Shardable)]
struct Rope {
    #[shard(skip)]
    on: std::sync::atomic::AtomicBool,
}

#[derive(Shardable)]
struct Layer {
    proj: Linear,
    rotary: Arc<Rope>,
}
