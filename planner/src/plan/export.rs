//! A plan in the forms that other runtimes take.

use std::collections::BTreeMap;

use super::Plan;
use crate::error::{Result, refuse};
use crate::{Place, json};

impl Plan {
    /// The `device_map` that transformers' `from_pretrained` takes, as JSON.
    ///
    /// transformers keeps one copy of a tied weight, so plan with [`Ties::OneCopy`](crate::Ties).
    pub fn to_transformers(&self) -> String {
        json::pretty(&self.device_map)
    }

    /// The layers of each pipeline rank, as `VLLM_PP_LAYER_PARTITION` takes them: `7,9,9,7`.
    ///
    /// vLLM puts what precedes the layers on the first rank and what follows on the last, so plan
    /// with [`Ties::Copied`](crate::Ties).
    pub fn to_vllm(&self) -> Result<String> {
        if let Some(unit) = self.units.iter().find(|unit| unit.stored.gpu().is_none()) {
            refuse!(
                "a vLLM partition has only GPUs, but `{}` is on {}",
                unit.name,
                unit.stored
            );
        }
        let stages: Vec<_> = self.units.chunk_by(|a, b| a.stored == b.stored).collect();
        let gpus: Vec<Place> = stages.iter().map(|stage| stage[0].stored).collect();
        if let Some(at) = gpus.windows(2).position(|pair| pair[0] > pair[1]) {
            refuse!(
                "vLLM's ranks run in order, but this plan goes back to {} for `{}`",
                gpus[at + 1],
                stages[at + 1][0].name
            );
        }
        let mut stacks = BTreeMap::<&str, u64>::new();
        for unit in &self.units {
            if let Some((stack, _)) = &unit.stack {
                let bytes = stacks.entry(stack).or_default();
                *bytes = bytes.saturating_add(unit.weights);
            }
        }
        let Some((&main, _)) = stacks.iter().max_by_key(|&(_, bytes)| bytes) else {
            refuse!("vLLM partitions a stack of layers, and this model has none");
        };
        let mut counts = Vec::new();
        for (rank, stage) in stages.iter().enumerate() {
            let mut layers: Vec<_> = stage
                .iter()
                .filter_map(|unit| unit.stack.as_ref())
                .collect();
            layers.dedup();
            if let Some((other, _)) = layers.iter().find(|(stack, _)| stack != main && rank > 0) {
                refuse!("vLLM partitions one stack, but this plan spreads `{other}` and `{main}`");
            }
            counts.push(
                layers
                    .iter()
                    .filter(|(stack, _)| stack == main)
                    .count()
                    .to_string(),
            );
        }
        Ok(counts.join(","))
    }
}
