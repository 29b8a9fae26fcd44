//! A layer may write into a table that it is given, since the runtime carries the write.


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
        cache.cos.narrow(0, 0, 1)?.slice_set(x, 0, 0)?;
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
