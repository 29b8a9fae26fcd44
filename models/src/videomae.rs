//! VideoMAE for video classification.

use std::collections::BTreeMap;

use candle_core::{IndexOp, Module, Result, Tensor, bail};
use candle_nn::{VarBuilder, init};
use serde::Deserialize;
use shardable::nn::{Linear, linear};
use shardable::{Shardable, shardable};

use crate::config::{number, require_multiple, require_positive, yes};
use crate::layers::LayerNorm;
use crate::loss::cross_entropy;
use crate::vit::{self, VitLayer};

/// The contents of `config.json`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The name of each class, by its index in decimal.
    #[serde(default)]
    pub id2label: BTreeMap<String, String>,
    /// Overrides the number of classes, for a new head.
    pub num_labels: Option<usize>,
    #[serde(default = "number::<16>")]
    num_frames: usize,
    #[serde(default = "number::<2>")]
    tubelet_size: usize,
    #[serde(default = "yes")]
    use_mean_pooling: bool,
    #[serde(flatten)]
    vit: vit::Config,
}

impl Config {
    /// The `(frames, channels, height, width)` of one clip.
    pub fn clip_shape(&self) -> [usize; 4] {
        let side = self.vit.image_size;
        [self.num_frames, self.vit.num_channels, side, side]
    }

    fn classes(&self) -> usize {
        // transformers leaves out `id2label` when it has the default two classes.
        let named = if self.id2label.is_empty() {
            2
        } else {
            self.id2label.len()
        };
        self.num_labels.unwrap_or(named)
    }
}

/// Projects each tubelet (a patch through a few frames), and adds its position.
#[derive(Debug, Shardable)]
#[shard(no_split)]
struct Embeddings {
    /// A 3-D convolution whose stride is its size, and so a matrix product.
    weight: Tensor,
    bias: Tensor,
    positions: Tensor,
    clip_shape: [usize; 4],
}

impl Embeddings {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (width, patch) = (config.vit.hidden_size, config.vit.patch_size);
        let kernel = (
            width,
            config.vit.num_channels,
            config.tubelet_size,
            patch,
            patch,
        );
        let count =
            config.num_frames / config.tubelet_size * (config.vit.image_size / patch).pow(2);

        // Sines in the even channels, cosines in the odd ones.
        let frequency = |channel: usize| 1e4f64.powf(-((channel / 2 * 2) as f64) / width as f64);
        let frequencies: Vec<_> = (0..width).map(frequency).collect();
        let positions = (0..count * width).map(|i| {
            let angle = (i / width) as f64 * frequencies[i % width];
            (if (i % width).is_multiple_of(2) {
                angle.sin()
            } else {
                angle.cos()
            }) as f32
        });
        let positions = Tensor::from_vec(positions.collect(), (count, width), vb.device())?;

        let projection = vb.pp("patch_embeddings.projection");
        Ok(Self {
            weight: projection.get_with_hints(kernel, "weight", init::DEFAULT_KAIMING_NORMAL)?,
            bias: projection.get(width, "bias")?,
            positions: positions.to_dtype(vb.dtype())?,
            clip_shape: config.clip_shape(),
        })
    }

    fn forward(&self, clips: &Tensor) -> Result<Tensor> {
        if clips.dims().get(1..) != Some(&self.clip_shape) {
            bail!(
                "expected a batch of clips whose (frames, channels, height, width) is {:?}, got {:?}",
                self.clip_shape,
                clips.shape()
            );
        }
        let (batch, frames, channels, side, _) = clips.dims5()?;
        let (width, _, depth, patch, _) = self.weight.dims5()?;
        let grid = side / patch;
        let tubelets = clips
            .to_dtype(self.weight.dtype())?
            .reshape(&[
                batch * frames / depth,
                depth,
                channels,
                grid,
                patch,
                grid,
                patch,
            ])?
            .permute([0, 3, 5, 2, 1, 4, 6].as_slice())?
            .reshape(((), channels * depth * patch * patch))?;
        tubelets
            .matmul(&self.weight.flatten_from(1)?.t()?)?
            .reshape((batch, (), width))?
            .broadcast_add(&self.bias)?
            .broadcast_add(&self.positions)
    }
}

/// A video transformer with a classifier.
#[derive(Debug, Shardable)]
#[shard(split)]
pub struct VideoMae {
    embeddings: Embeddings,
    layers: Vec<VitLayer>,
    /// Normalises every token, in a model that classifies by its first token.
    layernorm: Option<LayerNorm>,
    /// Normalises the mean of the tokens, in a model that classifies by that mean.
    fc_norm: Option<LayerNorm>,
    classifier: Linear,
}

#[shardable]
impl VideoMae {
    /// Builds the model from the root of a checkpoint.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        config.vit.validate()?;
        require_multiple(
            ("num_frames", config.num_frames),
            ("tubelet_size", config.tubelet_size),
        )?;
        require_positive(&[("num_labels", config.classes())])?;
        let width = config.vit.hidden_size;
        Ok(Self {
            embeddings: Embeddings::new(config, vb.pp("videomae.embeddings"))?,
            layers: config.vit.layers(vb.pp("videomae.encoder.layer"))?,
            layernorm: (!config.use_mean_pooling)
                .then(|| config.vit.norm(vb.pp("videomae.layernorm")))
                .transpose()?,
            fc_norm: (config.use_mean_pooling)
                .then(|| LayerNorm::new(width, LayerNorm::DEFAULT_EPS, vb.pp("fc_norm")))
                .transpose()?,
            classifier: linear(width, config.classes(), vb.pp("classifier"))?,
        })
    }

    /// The encoder's `(batch, tubelets, hidden)` output.
    pub fn hidden_states(&self, clips: &Tensor) -> Result<Tensor> {
        let mut xs = self.embeddings.forward(clips)?;
        for layer in &self.layers {
            xs = layer.forward(&xs)?;
        }
        match &self.layernorm {
            Some(norm) => norm.forward(&xs),
            None => Ok(xs),
        }
    }

    /// The `(batch, classes)` logits of normalised `(batch, frames, channels, height, width)` clips.
    pub fn forward(&self, clips: &Tensor) -> Result<Tensor> {
        let xs = self.hidden_states(clips)?;
        let pooled = match &self.fc_norm {
            Some(norm) => norm.forward(&xs.mean(1)?)?,
            None => xs.i((.., 0))?.contiguous()?,
        };
        self.classifier.forward(&pooled)
    }

    /// The cross-entropy against one class a clip.
    pub fn loss(&self, clips: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let logits = self.forward(clips)?;
        cross_entropy(&logits, &labels.to_device(logits.device())?)
    }
}
