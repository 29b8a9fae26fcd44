//! These loops give each layer its own position.

// clean with `kvs:` as `#[shard(follow)] kvs:`

mod skipped_after_counting {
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
            for (i, layer) in self.layers.iter().enumerate().skip(1).rev() {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}

mod by_index_and_by_zip {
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
            for i in 0..4 {
                let layer = &self.layers[i];
                x = layer.forward(&x, i, cache)?;
            }
            for (i, layer) in (0..).zip(&self.layers) {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}
