//! A layer may read shared tables, and the shape of another layer's element.

// clean with `kvs:` as `#[shard(follow)] kvs:`
// clean with `cos:` as `#[shard(follow)] cos:`

mod shape_of_the_first {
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
            x * cache.kvs[0].as_ref().map_or(0, |old| old.dims()[0]) as f64;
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
            for (i, layer) in self.layers.iter().enumerate() {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}

mod table_read {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
        cos: Tensor,
        masks: HashMap<usize, Tensor>,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            cache.masks.insert(3, (x * &cache.cos)?);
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
            for (i, layer) in self.layers.iter().enumerate() {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}

mod write_to_a_new_tensor {
    #[derive(Shardable)]
    struct Cache {
        kvs: Vec<Option<Tensor>>,
        cos: Tensor,
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Attention {
        proj: Linear,
    }

    impl Attention {
        fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {
            cache.cos.zeros_like()?.slice_set(x, 0, 0)?;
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
            for (i, layer) in self.layers.iter().enumerate() {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}
