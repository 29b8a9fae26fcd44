//! State has to follow the call if the loop may give a layer another's position.

// clean with `kvs:` as `#[shard(follow)] kvs:`

mod skipped_before_counting {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            if let Some(old) = &cache.kvs[i] {
                cache.kvs[i] = Some(Tensor::cat(&[old, x], 1)?)
            };
            self.proj.forward(x)
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        layers: Vec<Attention>,
    }

    #[shardable]
    impl Model {
        fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
            let mut x = x.clone();
            for (i, layer) in self.layers.iter().skip(1).enumerate() {
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod slice {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            if let Some(old) = &cache.kvs[i] {
                cache.kvs[i] = Some(Tensor::cat(&[old, x], 1)?)
            };
            self.proj.forward(x)
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        layers: Vec<Attention>,
    }

    #[shardable]
    impl Model {
        fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
            let mut x = x.clone();
            for (i, layer) in self.layers[1..].iter().enumerate() {
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod reversed_before_counting {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            if let Some(old) = &cache.kvs[i] {
                cache.kvs[i] = Some(Tensor::cat(&[old, x], 1)?)
            };
            self.proj.forward(x)
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        layers: Vec<Attention>,
    }

    #[shardable]
    impl Model {
        fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
            let mut x = x.clone();
            for (i, layer) in self.layers.iter().rev().enumerate() {
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod constant {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            if let Some(old) = &cache.kvs[i] {
                cache.kvs[i] = Some(Tensor::cat(&[old, x], 1)?)
            };
            self.proj.forward(x)
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        layers: Vec<Attention>,
    }

    #[shardable]
    impl Model {
        fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
            let mut x = x.clone();
            let i = 0;
            for layer in &self.layers {
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}
