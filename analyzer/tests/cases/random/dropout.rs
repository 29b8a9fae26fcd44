//! Dropout that may be on has to be declared.

// clean with `no_split` as `no_split, random`

use candle_nn::{Dropout, Linear};

mod called {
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
            self.drop.forward(x, train)
        }
    }
}

mod always_on {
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
            self.drop.forward_t(x, true)
        }
    }
}

mod applied {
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
            x.apply_t(&self.drop, train)
        }
    }
}

mod optional {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
        maybe: Option<Dropout>,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            x.apply_t(&self.maybe.as_ref(), train)
        }
    }
}

mod made_in_the_call {
    use super::*;

    #[derive(Shardable)]
    #[shard(no_split)]
    // warning: [undeclared_random]
    struct Layer {
        proj: Linear,
    }

    impl Layer {
        pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
            Dropout::new(0.1).forward(x, train)
        }
    }
}

mod flag_set_in_a_branch {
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
            let mut on = false;
            if train {
                on = true
            }
            self.drop.forward(x, on)
        }
    }
}
