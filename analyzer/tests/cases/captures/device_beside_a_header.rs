//! The loader gives a constructor that reads GGUF the device of each run.

use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Result};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    #[shard(opaque)]
    norm: other::Norm,
}

impl Layer {
    fn from_gguf(header: Content, reader: &mut File, device: &Device) -> Result<Self> {
        let norm = other::Norm::new(header.tensor(reader, "norm.weight", device)?)?;
        Ok(Self { norm })
    }
}
