//! The rules of the other programs that can run a plan.

use crate::bare::is_embedding;
use crate::error::{Result, refuse};
use crate::estimate::Habits;
use crate::{Description, Place, Ties};

/// A program other than shardable's loader that will run the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Keeps one copy of a tied weight, and runs every offloaded unit on its first GPU.
    Transformers,
    /// Gives each GPU a run of layers, copies a tied head, and offloads nothing.
    Vllm,
    /// Keeps the embeddings on the CPU, and computes the first layers there if the GPUs are too small.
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

    /// Adjusts `habits` to the way in which this engine keeps its cache and batches its tokens.
    pub(crate) fn habits(self, habits: Habits) -> Habits {
        match self {
            Self::Transformers | Self::Vllm => habits,
            // Which windows it trims depends on its version and its flags.
            Self::LlamaCpp => Habits {
                trims_windows: false,
                tokens_per_call: Some(512),
                ..habits
            },
        }
    }

    /// For each unit, whether it always stays on the CPU.
    pub(crate) fn on_cpu(self, description: &Description) -> impl Iterator<Item = bool> {
        let units = description.units.iter();
        units.map(move |unit| {
            self == Self::LlamaCpp && unit.stack.is_none() && is_embedding(&unit.name)
        })
    }

    /// For each unit, whether it cannot be parted from the one before it. A pipeline is cut only at its layers.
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
        let stays_with_previous = |unit: usize| {
            let starts_layer =
                unit > first && layer(unit).is_some() && layer(unit) != layer(unit - 1);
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
        if self == Self::LlamaCpp
            && !(description.assumed && description.main_stack() == Some("blk"))
        {
            refuse!("llama.cpp runs a GGUF file whose layers are named `blk`; plan that file");
        }
        Ok(())
    }
}
