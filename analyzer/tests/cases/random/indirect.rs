//! Drawing has to be declared when a sampler or a helper does it.

// clean with `no_split` as `no_split, random`

use candle_nn::{Dropout, Linear};
use candle_transformers::generation::LogitsProcessor;

fn noise(x: &Tensor) -> Result<Tensor> {
    x.rand_like(0., 1.)
}

fn dropped(drop: &Dropout, x: &Tensor, train: bool) -> Result<Tensor> {
    drop.forward(x, train)
}

struct Jitter;

impl Jitter {
    fn shake(&self, x: &Tensor) -> Result<Tensor> {
        noise(x)
    }
}

mod gumbel_softmax {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            candle_nn::sampling::gumbel_softmax(x, 1., 0)
        }
    }
}

mod sampler {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            LogitsProcessor::from_sampling(1, Sampling::GumbelSoftmax { temperature: 1. })
                .sample(x)?;
            Ok(x.clone())
        }
    }
}

mod function {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            noise(x)
        }
    }
}

mod dropout_in_a_function {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
        drop: Dropout,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            dropped(&self.drop, x, train)
        }
    }
}

mod method {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            Jitter.shake(x)
        }
    }
}
