//! A finding is allowed on its type, its impl or its field, and only by the name of its lint.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

mod not_allowed {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        table: Tensor,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table // error: [unbridged_join]
        }
    }
}

mod on_the_type {
    use super::*;

    #[derive(Shardable)]
    #[shard(split, allow(unbridged_join))]
    struct Model {
        a: Linear,
        table: Tensor,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table
        }
    }
}

mod another_lint_on_the_type {
    use super::*;

    #[derive(Shardable)]
    #[shard(split, allow(trapped_stack))]
    struct Model {
        a: Linear,
        table: Tensor,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table // error: [unbridged_join]
        }
    }
}

mod on_the_impl {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        table: Tensor,
    }

    #[shardable(allow(unbridged_join))]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table
        }
    }
}

mod another_lint_on_the_impl {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        table: Tensor,
    }

    #[shardable(allow(trapped_stack))]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table // error: [unbridged_join]
        }
    }
}

mod on_the_field {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        #[shard(allow(unbridged_join))]
        table: Tensor,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table
        }
    }
}

mod another_lint_on_the_field {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        #[shard(allow(trapped_stack))]
        table: Tensor,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table // error: [unbridged_join]
        }
    }
}

mod on_another_field {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        table: Tensor,
        #[shard(allow(unbridged_join))]
        factor: f64,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + &self.table // error: [unbridged_join]
        }
    }
}
