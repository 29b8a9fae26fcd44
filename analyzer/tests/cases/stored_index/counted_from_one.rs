//! An index that a layer stores does not count if it starts from one.

// clean with `kvs:` as `#[shard(follow)] kvs:`

#[derive(Shardable)]
struct Cache {
    kvs: Vec<Option<Tensor>>,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Attention {
    proj: Linear,
    number: usize,
}

impl Attention {
    fn new(number: usize, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            proj: linear(1, 1, vb)?,
            number,
        })
    }

    fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        x + cache.kvs[self.number].clone().unwrap();
        self.proj.forward(x)
    }
}

#[derive(Shardable)]
struct Layer {
    attention: Attention,
}

impl Layer {
    fn new(vb: VarBuilder, number: usize) -> Result<Self> {
        Ok(Layer {
            attention: Attention::new(number, vb)?,
        })
    }

    fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        self.attention.forward(x, cache)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Layer>,
}

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        let layers = (1..4)
            .map(|i| Layer::new(vb.pp(i), i))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { layers })
    }

    fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x, cache)?; // error: [shared_state]
        }
        Ok(x)
    }
}
