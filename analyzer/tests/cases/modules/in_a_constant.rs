//! The items in the initializer of a constant are read.

const _: () = {
    use candle_core::{Module, Result, Tensor};

    #[derive(Shardable)]
    #[shard(split)]
    struct Model(candle_nn::Linear);

    #[shardable]
    impl Model {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + self.0.forward(x)? // error: [unbridged_join]
        }
    }

    #[path = "missing.rs"]
    mod net; // error: [unanalysed_code]
};
