//! The rules of the other programs that can run a plan.

pub(crate) mod llama_cpp;
mod shared_caches;

use crate::bare::is_embedding;
use crate::error::{Result, refuse};
use crate::estimate::Habits;
use crate::{Child, Description, Place, Ties, Workload};

/// A program other than shardable's loader that will run the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Keeps one copy of a tied weight, and runs every offloaded unit on its first GPU.
    Transformers,
    /// Gives each GPU a run of layers, copies a tied head, and offloads nothing.
    Vllm,
    /// Keeps the embeddings on the CPU. If the GPUs are too small, the first layers compute there, or their experts.
    LlamaCpp,
}

impl Engine {
    pub(crate) fn ties(self) -> Ties {
        match self {
            Self::Transformers => Ties::OneCopy,
            Self::Vllm | Self::LlamaCpp => Ties::Copied,
        }
    }

    /// Whether each GPU must have one run of units, in the order of their numbers.
    pub(crate) fn is_pipeline(self) -> bool {
        self != Self::Transformers
    }

    pub(crate) fn uses(self, place: Place) -> bool {
        !matches!(
            (self, place),
            (Self::Vllm, Place::Cpu | Place::Disk) | (Self::LlamaCpp, Place::Disk)
        )
    }

    /// Whether it can keep this child in host memory while its layer is on a GPU.
    pub(crate) fn parts(self, child: &Child) -> bool {
        self == Self::LlamaCpp && llama_cpp::overrides::matrix(child).is_some()
    }

    /// The part of a GPU's budget that this engine does not give to the model.
    pub(crate) fn allowance(self, budget: u64) -> u64 {
        match self {
            Self::Transformers => 0,
            // It takes 90% of a GPU by default in older releases, and more in newer ones.
            Self::Vllm => budget / 10,
            Self::LlamaCpp => llama_cpp::allowance(budget),
        }
    }

    /// The workload as this engine runs it.
    pub(crate) fn runs(self, workload: Workload) -> Workload {
        match self.is_pipeline() {
            true => workload.fused_attention(),
            false => workload,
        }
    }

    /// The chunks in which it passes a prompt. vLLM's is the default of `--max-num-batched-tokens` on an H100, and
    /// smaller GPUs take fewer.
    pub(crate) fn chunk(self) -> Option<usize> {
        match self {
            Self::Transformers => None,
            Self::Vllm => Some(8192),
            Self::LlamaCpp => Some(llama_cpp::TOKENS_PER_CALL as usize),
        }
    }

    /// Adjusts `habits` to the way in which this engine batches its tokens.
    pub(crate) fn habits(self, habits: Habits) -> Habits {
        Habits {
            tokens_per_call: self.chunk().filter(|_| self == Self::Vllm),
            is_transformers: self == Self::Transformers,
            ..habits
        }
    }

    /// For each unit, whether it always stays on the CPU.
    pub(crate) fn on_cpu(self, description: &Description) -> impl Iterator<Item = bool> {
        let units = description.units.iter();
        units.map(move |unit| self == Self::LlamaCpp && is_embedding(unit))
    }

    /// For each unit, whether it cannot be parted from the one before it. A pipeline is cut only at its layers, and
    /// not between those that share a cache.
    pub(crate) fn inseparable(self, description: &Description) -> Vec<bool> {
        let units = &description.units;
        let main = description.main_stack().filter(|_| self.is_pipeline());
        let layer = |unit: usize| {
            units[unit]
                .stack
                .as_ref()
                .filter(|(stack, _)| Some(&**stack) == main)
        };
        let mut layers = (0..units.len()).filter(|&unit| layer(unit).is_some());
        let Some(first) = layers.next() else {
            return vec![false; units.len()];
        };
        let last = layers.next_back().unwrap_or(first);
        let on_cpu: Vec<bool> = self.on_cpu(description).collect();
        let numbered = (first..=last).filter_map(|unit| Some((layer(unit)?.1, &units[unit])));
        let mut numbered: Vec<_> = numbered.collect();
        numbered.sort_by_key(|&(number, _)| number);
        let sharing = shared_caches::runs(description, &numbered);
        let shares_a_cache = |(_, number): &(String, usize)| {
            (sharing.iter()).any(|run| run.contains(number) && run.start() != number)
        };
        let stays_with_previous = |unit: usize| {
            let starts_layer = unit > first
                && layer(unit).is_some_and(|it| !shares_a_cache(it))
                && layer(unit) != layer(unit - 1);
            // llama.cpp counts the final norm and the head as one more layer.
            let starts_output = self == Self::LlamaCpp && unit == last + 1;
            unit > 0 && !(starts_layer || starts_output || on_cpu[unit] || on_cpu[unit - 1])
        };
        (0..units.len()).map(stays_with_previous).collect()
    }

    pub(crate) fn check_model(self, description: &Description) -> Result<()> {
        if !description.parts.is_empty() {
            refuse!(
                "transformers, vLLM and llama.cpp take the plan of one model; plan each by itself, or use --format json"
            );
        }
        match self {
            Self::LlamaCpp => llama_cpp::check_model(description),
            Self::Transformers | Self::Vllm => Ok(()),
        }
    }
}
