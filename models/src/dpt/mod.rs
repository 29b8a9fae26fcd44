//! DPT for depth estimation, on a plain vision transformer.

mod config;
mod neck;

use candle_core::{IndexOp, Module, Result, Tensor, bail};
use candle_nn::{Conv2d, Conv2dConfig, VarBuilder, conv2d};
use shardable::{Shardable, shardable};

pub use self::config::Config;
use self::neck::{Neck, double_size, same_size};
use crate::vit::VitLayer;

#[derive(Debug, Shardable)]
#[shard(no_split)]
struct Embeddings {
    cls_token: Tensor,
    position_embeddings: Tensor,
    projection: Conv2d,
    /// Patches along a side of the pictures that the positions were learned on.
    side: usize,
}

impl Embeddings {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (width, patch) = (config.vit.hidden_size, config.vit.patch_size);
        let side = config.vit.image_size / patch;
        let strided = Conv2dConfig {
            stride: patch,
            ..Default::default()
        };
        let projection = vb.pp("patch_embeddings.projection");
        Ok(Self {
            cls_token: vb.get((1, 1, width), "cls_token")?,
            position_embeddings: vb.get((1, 1 + side * side, width), "position_embeddings")?,
            projection: conv2d(config.vit.num_channels, width, patch, strided, projection)?,
            side,
        })
    }

    /// The learned positions, stretched to a grid of patches.
    fn positions(&self, rows: usize, columns: usize) -> Result<Tensor> {
        if (rows, columns) == (self.side, self.side) {
            return Ok(self.position_embeddings.clone());
        }
        let patches = self.position_embeddings.i((.., 1..))?.transpose(1, 2)?;
        let patches = patches
            .reshape((1, (), self.side, self.side))?
            .upsample_bilinear2d(rows, columns, false)?
            .flatten_from(2)?
            .transpose(1, 2)?;
        Tensor::cat(&[self.position_embeddings.i((.., ..1))?, patches], 1)
    }

    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let patches = self
            .projection
            .forward(&pixels.to_dtype(self.cls_token.dtype())?)?;
        let (batch, width, rows, columns) = patches.dims4()?;
        let class = self.cls_token.broadcast_as((batch, 1, width))?;
        let tokens = Tensor::cat(&[class, patches.flatten_from(2)?.transpose(1, 2)?], 1)?;
        tokens.broadcast_add(&self.positions(rows, columns)?)
    }
}

#[derive(Debug, Shardable)]
struct Head {
    narrow: Conv2d,
    refine: Conv2d,
    depth: Conv2d,
}

impl Head {
    const CHANNELS: usize = 32;

    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let channels = config.fusion_hidden_size;
        Ok(Self {
            narrow: conv2d(channels, channels / 2, 3, same_size(), vb.pp(0))?,
            refine: conv2d(channels / 2, Self::CHANNELS, 3, same_size(), vb.pp(2))?,
            depth: conv2d(Self::CHANNELS, 1, 1, Default::default(), vb.pp(4))?,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let xs = double_size(&self.narrow.forward(xs)?)?;
        let xs = self.refine.forward(&xs)?.relu()?;
        self.depth.forward(&xs)?.relu()?.squeeze(1)
    }
}

/// A dense prediction transformer with a depth head.
#[derive(Debug, Shardable)]
#[shard(split)]
pub struct Dpt {
    embeddings: Embeddings,
    layers: Vec<VitLayer>,
    neck: Neck,
    head: Head,
    tapped: Vec<usize>,
    patch_size: usize,
}

#[shardable]
impl Dpt {
    /// Builds the model from the root of a checkpoint.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        config.validate()?;
        Ok(Self {
            embeddings: Embeddings::new(config, vb.pp("dpt.embeddings"))?,
            layers: config.vit.layers(vb.pp("dpt.encoder.layer"))?,
            neck: Neck::new(config, vb.pp("neck"))?,
            head: Head::new(config, vb.pp("head.head"))?,
            tapped: config.backbone_out_indices.clone(),
            patch_size: config.vit.patch_size,
        })
    }

    /// The outputs of the layers that feed the neck.
    pub fn taps(&self, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let (_, _, height, width) = pixels.dims4()?;
        if height.min(width) < self.patch_size {
            bail!(
                "a picture of {width} × {height} is smaller than one patch of {}",
                self.patch_size
            );
        }
        let mut xs = self.embeddings.forward(pixels)?;
        let mut taps = Vec::new();
        for (i, layer) in self.layers.iter().enumerate() {
            xs = layer.forward(&xs)?;
            if self.tapped.contains(&i) {
                taps.push(xs.clone());
            }
        }
        Ok(taps)
    }

    /// The `(batch, height, width)` inverse depth of normalised `(batch, channels, height, width)`
    /// pictures: larger is nearer. The output's sides are rounded to multiples of two patches.
    pub fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let (_, _, height, width) = pixels.dims4()?;
        let grid = (height / self.patch_size, width / self.patch_size);
        self.head
            .forward(&self.neck.forward(self.taps(pixels)?, grid)?)
    }
}
