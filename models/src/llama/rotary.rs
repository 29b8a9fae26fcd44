//! Rotary position embeddings.
//!
//! The angles of a step are computed on the host and passed to every layer, so each device gets one
//! small copy of them. No device holds a table as long as the context.

use std::f64::consts::TAU;

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::rotary_emb;
use serde::Deserialize;
use shardable::Shardable;

use super::Config;

/// `rope_scaling` or `rope_parameters` in `config.json`.
#[derive(Debug, Clone, Default, Deserialize)]
pub(super) struct RopeSettings {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    legacy_type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    attention_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    truncate: Option<bool>,
    short_factor: Option<Vec<f64>>,
    long_factor: Option<Vec<f64>>,
}

/// The frequency of each pair of channels.
#[derive(Debug, Shardable)]
pub(super) struct Rotary {
    frequencies: Vec<f64>,
    /// LongRoPE's second set, and the length beyond which it applies.
    long: Option<(usize, Vec<f64>)>,
    magnitude: f64,
    rotates_neighbours: bool,
}

impl Rotary {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let given = config
            .rope_scaling
            .as_ref()
            .or(config.rope_parameters.as_ref());
        let rope = given.cloned().unwrap_or_default();
        let theta = rope.rope_theta.or(config.rope_theta).unwrap_or(10_000.);
        let share = rope.partial_rotary_factor.or(config.partial_rotary_factor);
        let channels = (config.head_dim() as f64 * share.unwrap_or(1.)) as usize;
        if theta <= 1. {
            bail!("config.json: `rope_theta` must exceed 1, and is {theta}");
        }
        if channels == 0 || channels > config.head_dim() || !channels.is_multiple_of(2) {
            bail!(
                "config.json: cannot rotate {channels} of a head's {} channels in pairs; \
                 check `head_dim` and `partial_rotary_factor`",
                config.head_dim()
            );
        }
        let original = (config.original_max_position_embeddings)
            .or(rope.original_max_position_embeddings)
            .unwrap_or(config.max_position_embeddings);
        let mut rotary = Self {
            frequencies: (0..channels / 2)
                .map(|pair| theta.powf(-2. * pair as f64 / channels as f64))
                .collect(),
            long: None,
            magnitude: 1.,
            rotates_neighbours: (config.gguf.as_ref()).is_some_and(|gguf| gguf.rotates_neighbours),
        };
        if let Some(factors) = config
            .gguf
            .as_ref()
            .and_then(|gguf| gguf.frequency_factors.as_ref())
        {
            if factors.len() != rotary.frequencies.len() {
                bail!(
                    "`rope_freqs.weight` must list {} numbers",
                    rotary.frequencies.len()
                );
            }
            (rotary.frequencies.iter_mut().zip(factors))
                .for_each(|(frequency, by)| *frequency /= by);
        }
        match rope.rope_type.as_deref().or(rope.legacy_type.as_deref()) {
            None | Some("default") => {}
            Some("linear") => rotary.slow_down(positive(rope.factor, "factor")?, |_, _| 1.),
            Some("llama3") => rotary.llama3(&rope, original)?,
            Some("yarn") => rotary.yarn(&rope, original, theta)?,
            Some("longrope" | "su") => {
                rotary.longrope(&rope, original, config.max_position_embeddings)?;
            }
            Some(other) => bail!(
                "config.json: rope type {other:?} is not supported; \
                 the supported ones are default, linear, llama3, yarn and longrope"
            ),
        }
        Ok(rotary)
    }

    /// Divides a share of each frequency, from 0 to 1, by `factor`.
    fn slow_down(&mut self, factor: f64, share: impl Fn(usize, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let share = share(pair, *frequency).clamp(0., 1.);
            *frequency *= 1. - share + share / factor;
        }
    }

    /// Slows the pairs that turn few times within the original context.
    fn llama3(&mut self, rope: &RopeSettings, original: usize) -> Result<()> {
        let low = positive(rope.low_freq_factor, "low_freq_factor")?;
        let high = positive(rope.high_freq_factor, "high_freq_factor")?;
        self.slow_down(positive(rope.factor, "factor")?, |_, frequency| {
            (high - original as f64 * frequency / TAU) / (high - low)
        });
        Ok(())
    }

    /// Like `llama3`, with a ramp that is linear in the pair's index.
    fn yarn(&mut self, rope: &RopeSettings, original: usize, theta: f64) -> Result<()> {
        let factor = positive(rope.factor, "factor")?;
        let pairs = self.frequencies.len() as f64;
        let pair_turning = |turns: f64| pairs * (original as f64 / (turns * TAU)).log(theta);
        let mut first = pair_turning(rope.beta_fast.unwrap_or(32.));
        let mut last = pair_turning(rope.beta_slow.unwrap_or(1.));
        if rope.truncate != Some(false) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.), last.min(2. * pairs - 1.));
        self.slow_down(factor, |pair, _| {
            (pair as f64 - first) / (last - first).max(1e-3)
        });
        let gain = |strength: f64| 1. + 0.1 * strength * factor.max(1.).ln();
        self.magnitude =
            rope.attention_factor
                .unwrap_or(match (rope.mscale, rope.mscale_all_dim) {
                    (Some(own), Some(all)) if own != 0. && all != 0. => gain(own) / gain(all),
                    _ => gain(1.),
                });
        Ok(())
    }

    /// Slows each pair by its own factor, from one list for short sequences and one for long.
    fn longrope(&mut self, rope: &RopeSettings, original: usize, longest: usize) -> Result<()> {
        let pairs = self.frequencies.len();
        let divided = |factors: &Option<Vec<f64>>, name: &str| match factors {
            Some(factors) if factors.len() == pairs => Ok(self
                .frequencies
                .iter()
                .zip(factors)
                .map(|(f, by)| f / by)
                .collect()),
            _ => Err(Error::Msg(format!(
                "config.json: `{name}` must list {pairs} numbers"
            ))),
        };
        let long = divided(&rope.long_factor, "long_factor")?;
        self.frequencies = divided(&rope.short_factor, "short_factor")?;
        self.long = Some((original, long));
        let stretch = rope
            .factor
            .unwrap_or(longest as f64 / original as f64)
            .max(1.);
        let magnitude = (1. + stretch.log(original as f64)).sqrt();
        self.magnitude = rope.attention_factor.unwrap_or(magnitude);
        Ok(())
    }

    /// Whether a sequence of this length has other frequencies than its start has by itself.
    pub(super) fn changes_within(&self, length: usize) -> bool {
        self.long.as_ref().is_some_and(|(limit, _)| length > *limit)
    }

    /// The rotation of `length` positions from `start`.
    ///
    /// Attention depends only on the distance between positions, so a row that is padded on the
    /// left needs no positions of its own.
    pub(super) fn at(&self, start: usize, length: usize, dtype: DType) -> Result<Rotation> {
        let frequencies = match &self.long {
            Some((limit, _)) if start + length <= *limit => &self.frequencies,
            Some((limit, _)) if (1..=*limit).contains(&start) => bail!(
                "this model changes its rotary frequencies beyond {limit} tokens, which makes the \
                 cached keys stale; pass the whole sequence again with a new cache"
            ),
            Some((_, long)) => long,
            None => &self.frequencies,
        };
        let table = |wave: fn(f64) -> f64| {
            let values = (start..start + length)
                .flat_map(|position| frequencies.iter().map(move |f| position as f64 * f))
                .map(|angle| (wave(angle) * self.magnitude) as f32);
            Tensor::from_iter(values, &Device::Cpu)?
                .reshape((length, frequencies.len()))?
                .to_dtype(dtype)
        };
        Ok(Rotation {
            cos: table(f64::cos)?,
            sin: table(f64::sin)?,
            rotates_neighbours: self.rotates_neighbours,
        })
    }
}

fn positive(value: Option<f64>, name: &str) -> Result<f64> {
    match value {
        Some(value) if value > 0. => Ok(value),
        _ => bail!("config.json: this rope type needs a positive `{name}`"),
    }
}

/// The cosines and sines of one step, each of shape `(length, pairs)`.
#[derive(Debug, Clone, Shardable)]
#[shard(no_split)]
pub(super) struct Rotation {
    pub(super) cos: Tensor,
    pub(super) sin: Tensor,
    /// Whether a pair is two neighbouring channels, and not one from each half.
    pub(super) rotates_neighbours: bool,
}

impl Rotation {
    /// Rotates the leading channels of `(batch, heads, length, size)`.
    pub(super) fn rotate(&self, xs: &Tensor) -> Result<Tensor> {
        let rope = match (self.rotates_neighbours, xs.track_op()) {
            (false, false) => rotary_emb::rope,
            (false, true) => rotary_emb::rope_slow,
            (true, false) => rotary_emb::rope_i,
            (true, true) => rotary_emb::rope_i_slow,
        };
        let (size, channels) = (xs.dim(3)?, 2 * self.cos.dim(1)?);
        let rotated = rope(
            &xs.narrow(3, 0, channels)?.contiguous()?,
            &self.cos,
            &self.sin,
        )?;
        if channels == size {
            return Ok(rotated);
        }
        Tensor::cat(&[rotated, xs.narrow(3, channels, size - channels)?], 3)?.contiguous()
    }
}
