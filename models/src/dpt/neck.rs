//! DPT's neck: turns the tapped layers' tokens into pictures, and fuses them from coarse to fine.

use candle_core::{Error, IndexOp, Module, Result, Tensor};
use candle_nn::{
    Activation, Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig, VarBuilder,
    conv_transpose2d, conv2d, conv2d_no_bias,
};
use shardable::nn::{Linear, linear};
use shardable::{Shardable, shardable};

use super::config::{Config, ReadoutType};

/// For a 3 × 3 kernel that keeps the picture's size.
pub(super) fn same_size() -> Conv2dConfig {
    Conv2dConfig {
        padding: 1,
        ..Default::default()
    }
}

pub(super) fn double_size(xs: &Tensor) -> Result<Tensor> {
    let (_, _, height, width) = xs.dims4()?;
    xs.upsample_bilinear2d(2 * height, 2 * width, true)
}

/// Folds the class token into the patch tokens.
#[derive(Debug, Shardable)]
enum Readout {
    Ignore,
    Add,
    Project(Linear, Activation),
}

impl Readout {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let width = config.vit.hidden_size;
        Ok(match config.readout_type {
            ReadoutType::Ignore => Self::Ignore,
            ReadoutType::Add => Self::Add,
            ReadoutType::Project => {
                Self::Project(linear(2 * width, width, vb.pp(0))?, config.vit.hidden_act)
            }
        })
    }

    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let patches = tokens.i((.., 1..))?;
        let class = tokens.i((.., ..1))?.broadcast_as(patches.shape())?;
        match self {
            Self::Ignore => Ok(patches),
            Self::Add => patches + class,
            Self::Project(linear, activation) => {
                let both = Tensor::cat(&[patches, class], 2)?.contiguous()?;
                activation.forward(&linear.forward(&both)?)
            }
        }
    }
}

/// Lays patch tokens out as a picture, at one of the pyramid's scales.
#[derive(Debug, Shardable)]
struct Reassemble {
    projection: Conv2d,
    enlarge: Option<ConvTranspose2d>,
    shrink: Option<Conv2d>,
}

impl Reassemble {
    fn new(config: &Config, stage: usize, vb: VarBuilder) -> Result<Self> {
        let (channels, factor) = (
            config.neck_hidden_sizes[stage],
            config.reassemble_factors[stage],
        );
        let width = config.vit.hidden_size;
        let up = ConvTranspose2dConfig {
            stride: factor as usize,
            ..Default::default()
        };
        let down = Conv2dConfig {
            stride: factor.recip() as usize,
            ..same_size()
        };
        Ok(Self {
            projection: conv2d(width, channels, 1, Default::default(), vb.pp("projection"))?,
            enlarge: (factor > 1.)
                .then(|| conv_transpose2d(channels, channels, up.stride, up, vb.pp("resize")))
                .transpose()?,
            shrink: (factor < 1.)
                .then(|| conv2d(channels, channels, 3, down, vb.pp("resize")))
                .transpose()?,
        })
    }

    fn forward(&self, patches: &Tensor, (rows, columns): (usize, usize)) -> Result<Tensor> {
        let (batch, _, width) = patches.dims3()?;
        let picture = patches
            .transpose(1, 2)?
            .reshape((batch, width, rows, columns))?;
        let picture = self.projection.forward(&picture)?;
        match (&self.enlarge, &self.shrink) {
            (Some(enlarge), _) => enlarge.forward(&picture),
            (_, Some(shrink)) => shrink.forward(&picture),
            _ => Ok(picture),
        }
    }
}

#[derive(Debug, Shardable)]
#[shard(residual)]
struct ResidualUnit {
    convolution1: Conv2d,
    convolution2: Conv2d,
}

impl ResidualUnit {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let channels = config.fusion_hidden_size;
        let convolution = |name| match config.use_bias_in_fusion_residual {
            Some(false) => conv2d_no_bias(channels, channels, 3, same_size(), vb.pp(name)),
            _ => conv2d(channels, channels, 3, same_size(), vb.pp(name)),
        };
        Ok(Self {
            convolution1: convolution("convolution1")?,
            convolution2: convolution("convolution2")?,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let inner = self.convolution1.forward(&xs.relu()?)?;
        xs + self.convolution2.forward(&inner.relu()?)?
    }
}

/// Adds one scale's features to what the coarser scales gave, and doubles the size.
#[derive(Debug, Shardable)]
#[shard(split)]
struct FusionLayer {
    /// Absent at the coarsest scale, which has nothing to add its features to.
    residual_layer1: Option<ResidualUnit>,
    residual_layer2: ResidualUnit,
    projection: Conv2d,
}

#[shardable]
impl FusionLayer {
    fn new(config: &Config, coarsest: bool, vb: VarBuilder) -> Result<Self> {
        let channels = config.fusion_hidden_size;
        Ok(Self {
            residual_layer1: (!coarsest)
                .then(|| ResidualUnit::new(config, vb.pp("residual_layer1")))
                .transpose()?,
            residual_layer2: ResidualUnit::new(config, vb.pp("residual_layer2"))?,
            projection: conv2d(
                channels,
                channels,
                1,
                Default::default(),
                vb.pp("projection"),
            )?,
        })
    }

    fn forward(&self, features: &Tensor, coarser: Option<&Tensor>) -> Result<Tensor> {
        let mut xs = features.clone();
        if let (Some(unit), Some(coarser)) = (&self.residual_layer1, coarser) {
            let (_, _, height, width) = coarser.dims4()?;
            if xs.dims() != coarser.dims() {
                xs = xs.upsample_bilinear2d(height, width, false)?;
            }
            let refined = unit.forward(&xs)?;
            // The two scales may come from different devices, so their sum needs a bridge.
            xs = (coarser.to_device(refined.device())? + refined)?;
        }
        self.projection
            .forward(&double_size(&self.residual_layer2.forward(&xs)?)?)
    }
}

#[derive(Debug, Shardable)]
#[shard(split)]
pub(super) struct Neck {
    readouts: Vec<Readout>,
    reassemble: Vec<Reassemble>,
    convs: Vec<Conv2d>,
    fusion: Vec<FusionLayer>,
}

#[shardable]
impl Neck {
    pub(super) fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let stages = || 0..config.neck_hidden_sizes.len();
        let (sizes, fused) = (&config.neck_hidden_sizes, config.fusion_hidden_size);
        Ok(Self {
            readouts: stages()
                .map(|i| Readout::new(config, vb.pp("reassemble_stage.readout_projects").pp(i)))
                .collect::<Result<_>>()?,
            reassemble: stages()
                .map(|i| Reassemble::new(config, i, vb.pp("reassemble_stage.layers").pp(i)))
                .collect::<Result<_>>()?,
            convs: stages()
                .map(|i| conv2d_no_bias(sizes[i], fused, 3, same_size(), vb.pp("convs").pp(i)))
                .collect::<Result<_>>()?,
            fusion: stages()
                .map(|i| FusionLayer::new(config, i == 0, vb.pp("fusion_stage.layers").pp(i)))
                .collect::<Result<_>>()?,
        })
    }

    /// `taps` run from the shallowest layer to the deepest. `grid` counts rows and columns of patches.
    pub(super) fn forward(&self, mut taps: Vec<Tensor>, grid: (usize, usize)) -> Result<Tensor> {
        for (tap, readout) in taps.iter_mut().zip(&self.readouts) {
            *tap = readout.forward(tap)?;
        }
        for (tap, reassemble) in taps.iter_mut().zip(&self.reassemble) {
            *tap = reassemble.forward(tap, grid)?;
        }
        for (tap, conv) in taps.iter_mut().zip(&self.convs) {
            *tap = conv.forward(tap)?;
        }
        let mut fused = None;
        for (features, layer) in taps.iter().rev().zip(&self.fusion) {
            fused = Some(layer.forward(features, fused.as_ref())?);
        }
        fused.ok_or_else(|| Error::Msg("the neck was given no features".into()))
    }
}
