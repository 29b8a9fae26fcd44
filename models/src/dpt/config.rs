//! The settings of DPT.

use candle_core::{Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::{number, require_positive};
use crate::vit;

/// What becomes of the class token when tokens turn back into a picture.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ReadoutType {
    Ignore,
    Add,
    #[default]
    Project,
}

/// The contents of `config.json`.
#[derive(Debug, Clone, Deserialize)]
pub struct Config {
    pub(super) backbone_out_indices: Vec<usize>,
    pub(super) neck_hidden_sizes: Vec<usize>,
    pub(super) reassemble_factors: Vec<f64>,
    #[serde(default = "number::<256>")]
    pub(super) fusion_hidden_size: usize,
    #[serde(default)]
    pub(super) readout_type: ReadoutType,
    pub(super) use_bias_in_fusion_residual: Option<bool>,
    #[serde(default)]
    use_batch_norm_in_fusion_residual: bool,
    #[serde(default)]
    add_projection: bool,
    #[serde(default)]
    is_hybrid: bool,
    backbone_config: Option<IgnoredAny>,
    head_in_index: Option<i64>,
    #[serde(flatten)]
    pub(super) vit: vit::Config,
}

impl Config {
    /// The side of the square pictures that the model was trained on.
    pub fn image_size(&self) -> usize {
        self.vit.image_size
    }

    pub(super) fn validate(&self) -> Result<()> {
        let unsupported = [
            ("is_hybrid", self.is_hybrid),
            ("backbone_config", self.backbone_config.is_some()),
            (
                "use_batch_norm_in_fusion_residual",
                self.use_batch_norm_in_fusion_residual,
            ),
            ("add_projection", self.add_projection),
            (
                "head_in_index",
                self.head_in_index.is_some_and(|index| index != -1),
            ),
        ];
        if let Some((name, _)) = unsupported.iter().find(|(_, set)| *set) {
            bail!(
                "config.json: `{name}` selects a kind of DPT that is not supported; Intel/dpt-large is"
            );
        }
        self.vit.validate()?;
        require_positive(&[("fusion_hidden_size", self.fusion_hidden_size / 2)])?;

        let taps = &self.backbone_out_indices;
        let layers = self.vit.num_hidden_layers;
        if !taps.is_sorted_by(|a, b| a < b) || taps.last().is_none_or(|&last| last >= layers) {
            bail!("config.json: `backbone_out_indices` must list layers below {layers}, in order");
        }
        if self.neck_hidden_sizes.len() != taps.len() || self.neck_hidden_sizes.contains(&0) {
            bail!(
                "config.json: `neck_hidden_sizes` must list {} positive sizes",
                taps.len()
            );
        }
        let factors = &self.reassemble_factors;
        let usable = |&factor: &f64| factor > 0. && (factor < 1. || factor.fract() == 0.);
        if factors.len() < taps.len() || !factors.iter().all(usable) {
            bail!(
                "config.json: `reassemble_factors` must list {} numbers, each whole or between 0 and 1",
                taps.len()
            );
        }
        Ok(())
    }
}
