//! AdamW over accumulated gradients, with a state that can be saved. candle's own keeps its moments private.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::backprop::GradStore;
use candle_core::{Device, Tensor, Var};
use candle_nn::ParamsAdamW;
use safetensors::SafeTensors;
use shardable::transfer;
use shardable_checkpoint::write_atomic;

struct Parameter {
    name: String,
    variable: Var,
    gradient: Option<Tensor>,
    mean: Tensor,
    variance: Tensor,
}

pub struct Trainer {
    parameters: Vec<Parameter>,
    rate: f64,
    /// The steps that have been taken.
    pub steps: usize,
}

impl Trainer {
    pub fn new<'a>(variables: impl Iterator<Item = (&'a str, &'a Var)>, rate: f64) -> Result<Self> {
        let parameter = |(name, variable): (&str, &Var)| {
            Ok(Parameter {
                name: name.into(),
                variable: variable.clone(),
                gradient: None,
                mean: variable.zeros_like()?,
                variance: variable.zeros_like()?,
            })
        };
        Ok(Self {
            parameters: variables.map(parameter).collect::<Result<_>>()?,
            rate,
            steps: 0,
        })
    }

    pub fn accumulate(&mut self, mut gradients: GradStore) -> Result<()> {
        for Parameter {
            variable, gradient, ..
        } in &mut self.parameters
        {
            if let Some(new) = gradients.remove(variable).map(|new| new.detach()) {
                *gradient = Some(gradient.take().map_or(Ok(new.clone()), |sum| sum + new)?);
            }
        }
        Ok(())
    }

    pub fn step(&mut self) -> Result<()> {
        let ParamsAdamW {
            beta1,
            beta2,
            eps,
            weight_decay,
            ..
        } = ParamsAdamW::default();
        self.steps += 1;
        let unbiased = |moment: &Tensor, beta: f64| moment / (1. - beta.powf(self.steps as f64));
        for it in &mut self.parameters {
            let Some(gradient) = it.gradient.take() else {
                continue;
            };
            it.mean = ((&it.mean * beta1)? + (&gradient * (1. - beta1))?)?;
            it.variance = ((&it.variance * beta2)? + (gradient.sqr()? * (1. - beta2))?)?;
            let change =
                (unbiased(&it.mean, beta1)? / (unbiased(&it.variance, beta2)?.sqrt()? + eps)?)?;
            let decayed = (it.variable.as_detached_tensor() * (1. - self.rate * weight_decay))?;
            it.variable.set(&(decayed - (change * self.rate)?)?)?;
        }
        Ok(())
    }

    /// Writes one file, so that an interruption leaves either the old state or the new. `run` tells this run from
    /// others.
    pub fn save(&self, path: &Path, run: &str) -> Result<()> {
        let tensors = self.parameters.iter().flat_map(
            |Parameter {
                 name,
                 variable,
                 mean,
                 variance,
                 ..
             }| {
                [
                    ("value", variable.as_tensor()),
                    ("mean", mean),
                    ("variance", variance),
                ]
                .map(|(part, tensor)| (format!("{name}.{part}"), tensor))
            },
        );
        let notes = [
            ("run".into(), run.into()),
            ("steps".into(), self.steps.to_string()),
        ];
        Ok(write_atomic(
            path,
            safetensors::serialize(tensors, Some(HashMap::from(notes)))?,
        )?)
    }

    pub fn restore(&mut self, path: &Path, run: &str) -> Result<()> {
        let bytes = std::fs::read(path)?;
        let notes = SafeTensors::read_metadata(&bytes)?
            .1
            .metadata()
            .clone()
            .unwrap_or_default();
        let saved = notes.get("run").context("it is not a training state")?;
        ensure!(
            saved == run,
            "it is from a run with {saved}, and this one has {run}; name another --output"
        );
        self.steps = notes
            .get("steps")
            .context("it has no count of steps")?
            .parse()?;
        let tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?;
        for it in &mut self.parameters {
            let read = |part: &str| -> Result<Tensor> {
                let tensor = tensors.get(&format!("{}.{part}", it.name));
                Ok(transfer(
                    tensor.with_context(|| format!("it lacks {}", it.name))?,
                    it.variable.device(),
                )?)
            };
            it.variable.set(&read("value")?)?;
            (it.mean, it.variance) = (read("mean")?, read("variance")?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use candle_nn::{AdamW, Optimizer};

    use super::*;

    #[test]
    fn a_resumed_run_with_accumulation_follows_candles_optimizer() -> Result<()> {
        let start = || Var::new(&[1f32, -2.], &Device::Cpu);
        let loss = |variable: &Var| variable.sqr()?.exp()?.sum_all();
        let theirs = start()?;
        let mut optimizer = AdamW::new_lr(vec![theirs.clone()], 0.1)?;
        let folder = tempfile::tempdir()?;
        let state = folder.path().join("state");
        for step in 0..4 {
            optimizer.backward_step(&loss(&theirs)?)?;
            let ours = start()?;
            let mut trainer = Trainer::new([("x", &ours)].into_iter(), 0.1)?;
            if step > 0 {
                assert!(trainer.restore(&state, "other data").is_err());
                trainer.restore(&state, "data")?;
            }
            for share in [0.25, 0.75] {
                trainer.accumulate((loss(&ours)? * share)?.backward()?)?;
            }
            trainer.step()?;
            trainer.save(&state, "data")?;
            assert!(
                (ours.as_tensor() - theirs.as_tensor())?
                    .abs()?
                    .max_all()?
                    .to_scalar::<f32>()?
                    < 1e-5
            );
        }
        Ok(())
    }
}
