//! Each way to draw numbers on a device has to be declared.

// clean with `no_split` as `no_split, random`

use candle_nn::{Linear, ops};

mod new_tensor {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            Tensor::randn(0f32, 1., 8, x.device())
        }
    }
}

mod new_variable {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            Ok(Var::rand(0f32, 1., 8, x.device())?.into_inner())
        }
    }
}

mod like_the_input {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.randn_like(0., 1.)
        }
    }
}

mod like_an_unknown_tensor {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            other::unknown(x)?.randn_like(0., 1.)
        }
    }
}

mod dropout_function {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            ops::dropout(x, 0.1)
        }
    }
}
