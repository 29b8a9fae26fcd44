//! State has to follow the call if a layer uses any element but its own.

// clean with `kvs:` as `#[shard(follow)] kvs:`

mod previous {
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
            x + cache.kvs[i - 1].clone().unwrap();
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod first {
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
            return Ok(cache.kvs[0].clone().unwrap());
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod last {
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
            cache.kvs[i] = cache.kvs.last().unwrap().clone();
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod all {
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
            for old in cache.kvs.iter().flatten() {
                old.relu()?;
            }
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod index_into_a_slice {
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
            cache.kvs[1..][i].as_ref().unwrap().relu()?;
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod swapped {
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
            cache.kvs.swap(0, 1);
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}

mod unknown_code {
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
            other::peek(cache);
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
                x = layer.forward(&x, i, cache)?; // error: [shared_state]
            }
            Ok(x)
        }
    }
}
