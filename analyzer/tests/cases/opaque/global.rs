//! A type in an opaque field may not reach a global.

static TABLE: OnceLock<Tensor> = OnceLock::new();

trait Method {
    fn run(&self, x: &Tensor) -> Result<Tensor>;
}

struct Shifted {
    weight: Tensor,
}

impl Method for Shifted {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        x + TABLE.get().unwrap() // error: [global_tensor]
    }
}

#[derive(Shardable)]
struct Head {
    #[shard(opaque)]
    method: Arc<dyn Method>,
}
