//! Two models that read GGUF: one from the file's `Content`, and one from a builder that holds every tensor.

use std::collections::HashMap;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;

use candle_core::quantized::{QTensor, gguf_file};
use shardable::gguf::QMatMul;
use candle_core::{Device, Module, Result, Tensor, bail};
use candle_nn::{Embedding, RmsNorm};
use shardable::gguf::{PlacedContent as _, PlacedQTensor as _};
use shardable::{Shardable, shardable};

pub const LAYERS: usize = 6;

#[derive(Shardable)]
#[shard(residual)]
pub struct Layer {
    norm: RmsNorm,
    up: QMatMul,
    down: QMatMul,
}

impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.up.forward(&self.norm.forward(x)?)?;
        x + self.down.forward(&hidden.tanh()?)?
    }
}

#[derive(Shardable)]
#[shard(split)]
pub struct Packed {
    embed: Embedding,
    layers: Vec<Layer>,
    head: QMatMul,
}

#[shardable]
impl Packed {
    pub fn from_gguf<R: Read + Seek>(
        content: gguf_file::Content,
        reader: &mut R,
        device: &Device,
    ) -> Result<Self> {
        let table = content.placed_tensor(reader, "token_embd.weight", device)?;
        let embed = Embedding::new(table.dequantize_placed(device)?, table.shape().dims()[1]);
        let mut layers = Vec::new();
        for index in 0..LAYERS {
            let mut read = |name: &str| content.placed_tensor(reader, &format!("blk.{index}.{name}.weight"), device);
            layers.push(Layer {
                norm: RmsNorm::new(read("norm")?.dequantize_placed(device)?, 1e-5),
                up: QMatMul::from_qtensor(read("up")?)?,
                down: QMatMul::from_qtensor(read("down")?)?,
            });
        }
        let head = content.placed_tensor(reader, "output.weight", device).unwrap_or(table);
        Ok(Self { embed, layers, head: QMatMul::from_qtensor(head)? })
    }

    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = self.embed.forward(ids)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        self.head.forward(&x)
    }
}

pub struct Builder {
    tensors: Arc<HashMap<String, Arc<QTensor>>>,
    device: Device,
}

impl Builder {
    pub fn from_gguf(path: &Path, device: &Device) -> Result<Self> {
        let mut file = std::fs::File::open(path)?;
        let content = gguf_file::Content::read(&mut file)?;
        let mut tensors = HashMap::new();
        for name in content.tensor_infos.keys() {
            tensors.insert(name.clone(), Arc::new(content.placed_tensor(&mut file, name, device)?));
        }
        Ok(Self { tensors: Arc::new(tensors), device: device.clone() })
    }

    fn get(&self, name: &str) -> Result<Arc<QTensor>> {
        match self.tensors.get(name) {
            Some(tensor) => Ok(tensor.clone()),
            None => bail!("there is no {name}"),
        }
    }
}

/// It keeps one weight in blocks, and expands it at each call.
#[derive(Shardable)]
#[shard(attention, residual)]
pub struct Expanding {
    up: QMatMul,
    down: Arc<QTensor>,
}

impl Expanding {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let down = self.down.dequantize(x.device())?;
        x + self.up.forward(x)?.tanh()?.matmul(&down.t()?)?
    }
}

#[derive(Shardable)]
#[shard(split)]
pub struct Built {
    embed: Embedding,
    layers: Vec<Expanding>,
}

#[shardable]
impl Built {
    pub fn new(vb: Builder) -> Result<Self> {
        let table = vb.get("token_embd.weight")?.dequantize_placed(&vb.device)?;
        let mut layers = Vec::new();
        for index in 0..LAYERS {
            layers.push(Expanding {
                up: QMatMul::from_arc(vb.get(&format!("blk.{index}.up.weight"))?)?,
                down: vb.get(&format!("blk.{index}.down.weight"))?,
            });
        }
        let width = table.dim(1)?;
        Ok(Self { embed: Embedding::new(table, width), layers })
    }

    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = self.embed.forward(ids)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        Ok(x)
    }
}
