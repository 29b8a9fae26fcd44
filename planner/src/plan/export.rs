//! A plan in the forms that other runtimes take.

use super::{Placement, Plan};
use crate::description::heaviest_stack;
use crate::error::{Result, refuse};
use crate::{Place, json};

/// `llama_max_devices()`.
const MOST_DEVICES: usize = 16;

impl Plan {
    /// The `device_map` that transformers' `from_pretrained` takes, as JSON.
    ///
    /// Plan for [`Engine::Transformers`](crate::Engine), from a description that the Python package wrote. Any other
    /// has the checkpoint's names, which transformers may change, and the plan's [notes](Self::notes) then say so.
    pub fn to_transformers(&self) -> String {
        json::pretty(self.transformers_map.as_ref().unwrap_or(&self.device_map))
    }

    fn main_stack(&self) -> Option<&str> {
        heaviest_stack(self.units.iter().map(|unit| (&unit.stack, unit.weights)))
    }

    /// The layers of each pipeline rank, as `VLLM_PP_LAYER_PARTITION` takes them: `7,9,9,7`.
    ///
    /// Plan for [`Engine::Vllm`](crate::Engine). A GPU that the plan leaves idle gets no rank, so hide it from vLLM.
    pub fn to_vllm(&self) -> Result<String> {
        if let Some(child) = self.children().next() {
            refuse!(
                "vLLM keeps layers whole, but `{}` is apart from its own; plan for `Engine::Vllm`",
                child.name
            );
        }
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
        let Some(main) = self.main_stack() else {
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

    /// The flags that make llama.cpp follow the plan. GPU `n` is its `n`th device, and it counts RPC servers first.
    ///
    /// Plan for [`Engine::LlamaCpp`](crate::Engine).
    pub fn to_llama_cpp(&self) -> Result<String> {
        if let Some(child) = self.children().find(|child| child.stored != Place::Cpu) {
            refuse!(
                "the flags for llama.cpp can part experts from their layer only for the CPU, but `{}` is on {}",
                child.name,
                child.stored
            );
        }
        if self.is_cut() && self.expert_flags.is_empty() {
            refuse!("this plan cuts its layers by the loader's rules; plan for `Engine::LlamaCpp`");
        }
        let main = self.main_stack();
        let is_layer = |unit: &&Placement| {
            unit.stack
                .as_ref()
                .is_some_and(|(stack, _)| Some(&**stack) == main)
        };
        let mut layers: Vec<&Placement> = self.units.iter().filter(is_layer).collect();
        let (Some(main), Some(output)) = (main, self.units.last()) else {
            refuse!("llama.cpp splits a stack of layers, and this model has none");
        };
        // It counts the layers that it does not load too, and the output as one more.
        let indices = self
            .device_map()
            .filter_map(|(key, _)| key.strip_prefix(main)?.strip_prefix('.'));
        let in_file = indices
            .filter(|index| index.parse::<usize>().is_ok())
            .count();
        layers.resize(in_file.max(layers.len()) + 1, output);

        let on_cpu = layers
            .iter()
            .take_while(|unit| unit.stored == Place::Cpu)
            .count();
        let mut counts: Vec<usize> = Vec::new();
        for unit in &layers[on_cpu..] {
            match unit.stored {
                Place::Gpu(gpu) if gpu >= MOST_DEVICES => {
                    refuse!(
                        "llama.cpp uses at most {MOST_DEVICES} devices, but `{}` is on GPU {gpu}",
                        unit.name
                    )
                }
                Place::Gpu(gpu) if gpu + 1 >= counts.len() => {
                    counts.resize(gpu + 1, 0);
                    counts[gpu] += 1;
                }
                place => refuse!(
                    "llama.cpp runs its first layers on the CPU and the rest on its GPUs in order, \
                     but this plan goes to {place} for `{}`",
                    unit.name
                ),
            }
        }
        let mut flags = format!("--fit off --n-gpu-layers {}", layers.len() - on_cpu);
        if !counts.is_empty() {
            let counts: Vec<String> = counts.iter().map(usize::to_string).collect();
            flags += &format!(" --split-mode layer --tensor-split {}", counts.join(","));
        }
        flags.extend(self.expert_flags.iter().map(|flag| format!(" {flag}")));
        let Some(workload) = self.workload else {
            refuse!(
                "this plan counts no cache, and llama.cpp keeps one; plan for `Engine::LlamaCpp`"
            );
        };
        let tokens = workload.batch.saturating_mul(workload.length);
        flags += &format!(
            " --ctx-size {tokens} --parallel {} --flash-attn on",
            workload.batch
        );
        if self.full_cache {
            flags += " --swa-full";
        }
        if self.spares_first_gpu && (on_cpu > 0 || self.is_cut()) {
            flags += " --no-op-offload";
        }
        Ok(flags)
    }
}
