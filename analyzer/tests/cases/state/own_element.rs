//! A layer may use its own element of a list.

// clean with `kvs:` as `#[shard(follow)] kvs:`

mod appended {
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
            for (i, layer) in self.layers.iter().enumerate() {
                x = layer.forward(&x, i, cache)?;
            }
            Ok(x)
        }
    }
}

mod assigned_and_read {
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
            cache.kvs[i] = Some(x.clone());
            x + cache.kvs[i].as_ref().unwrap();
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

mod taken {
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
            cache.kvs.get_mut(i).unwrap().take();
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

mod written_in_place {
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
            cache.kvs[i].as_ref().unwrap().slice_set(x, 0, 0)?;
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
