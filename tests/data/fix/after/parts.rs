//! Wrappers and state that the models in other files share.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder; // Every layer is square.
use shardable::Shardable;

pub const WIDTH: usize = 8;

#[derive(Debug, Clone, Shardable)]
pub struct Timed {
    inner: candle_nn::Linear,
    /// When it was loaded.
    #[shard(skip)]
    since: std::time::Instant,
}

impl Timed {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let inner = candle_nn::linear(WIDTH, WIDTH, vb)?;
        Ok(Self { inner, since: std::time::Instant::now() })
    }
}

impl Module for Timed {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        assert!(self.since <= std::time::Instant::now());
        self.inner.forward(x)
    }
}

#[derive(Shardable)]
pub struct Cache {
    pub keys: Vec<Option<Tensor>>,
    /// Each layer reads the first one's.
    #[shard(follow)]
    pub summaries: Vec<Tensor>,
}

impl Cache {
    pub fn new(layers: usize, device: &Device) -> Result<Self> {
        let summary = Tensor::zeros(WIDTH, DType::F32, device)?;
        Ok(Self { keys: vec![None; layers], summaries: vec![summary; layers] })
    }
}
