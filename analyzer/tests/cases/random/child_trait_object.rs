//! A holder answers for a child that draws behind a trait object.

#[derive(Shardable)]
// warning: [undeclared_random] at `Path`
struct Path {
    rate: f32,
}

impl Module for Path {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        candle_nn::ops::dropout(x, self.rate)
    }
}

#[derive(Shardable)]
#[shard(no_split)]
// warning: [undeclared_random] at `Layer`
struct Layer {
    proj: Linear,
    path: Box<dyn Module>,
}

impl Layer {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            proj: linear(8, 8, vb)?,
            path: Box::new(Path { rate: 0.1 }),
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.path.forward(x)
    }
}
