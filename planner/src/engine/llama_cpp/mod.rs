//! The memory that llama.cpp takes besides the weights, under the flags that a plan prints.
//!
//! It reads a model's sizes from the file's metadata, and so does this. `tests/data/llama_cpp` has its own figures.

mod buffers;
mod cache;
pub(crate) mod overrides;
mod projector;
mod units;

use self::cache::Cache;
use crate::error::{Result, refuse};
use crate::needs::{Need, Needs};
use crate::{Description, Gguf, MaxMemory, Place, Workload};

pub(crate) use self::buffers::Buffers;
pub(crate) use self::cache::first_lender;

/// The tokens of one call: the default of `--ubatch-size`.
pub(super) const TOKENS_PER_CALL: f64 = 512.0;
/// Each sequence's cache is rounded up to a multiple of so many tokens.
pub(crate) const CONTEXT_STEP: usize = 256;
/// The most that `--parallel` may be.
const MOST_SEQUENCES: usize = 256;

/// Keys of mechanisms that change the cache in ways that are not counted here.
const UNCOUNTED: [&str; 7] = [
    "attention.indexer.key_length",
    "attention.compress_ratios",
    "attention.kv_source_layers",
    "attention.kv_source_map",
    "num_loops",
    "loop.count",
    "hrm.layers_per_stack",
];

pub(super) fn check_model(description: &Description) -> Result<()> {
    let has_layers = description.main_stack() == Some("blk");
    let Some(file) = description.gguf.as_ref().filter(|_| has_layers) else {
        refuse!("llama.cpp runs a GGUF file whose layers are named `blk`; plan that file");
    };
    let is_used = |key: &&str| file.setting(key).is_some_and(|it| it != 0 && it != 1);
    match UNCOUNTED.into_iter().find(is_used) {
        Some(key) => refuse!(
            "this release cannot count the cache that llama.cpp keeps for a model with `{key}`; \
             let llama.cpp place it, with --fit on"
        ),
        None => Ok(()),
    }
}

/// The room that is left on a GPU for the CUDA context, its kernels and its pool. Larger cards take more.
pub(super) fn allowance(budget: u64) -> u64 {
    (budget / 32).clamp(192 << 20, 1 << 30)
}

/// The GPU that takes a projector, and runs prompts through the layers of the CPU: the first of this machine.
#[derive(Clone, Copy)]
pub(crate) enum FirstGpu {
    Usable(Place),
    /// It has no budget, though a later one has.
    Excluded(Place),
    None,
}

impl FirstGpu {
    /// llama.cpp numbers the GPUs of RPC servers first.
    pub fn new(budgets: &MaxMemory, remote_gpus: usize) -> Self {
        let place = Place::Gpu(remote_gpus);
        match budgets
            .gpus()
            .find(|&(gpu, budget)| gpu >= remote_gpus && budget > 0)
        {
            Some((gpu, _)) if gpu == remote_gpus => Self::Usable(place),
            Some(_) => Self::Excluded(place),
            None => Self::None,
        }
    }
}

/// What each unit needs wherever it runs, and the buffers, which depend on the placement.
pub(crate) fn needs(
    description: &Description,
    file: &Gguf,
    workload: Workload,
    full_cache: bool,
    first_gpu: FirstGpu,
) -> Result<(Needs, Buffers)> {
    if workload.is_training() {
        refuse!("a plan for llama.cpp is for inference; leave out the training");
    }
    if workload.batch > MOST_SEQUENCES {
        refuse!("llama.cpp serves at most {MOST_SEQUENCES} sequences at once; plan for fewer");
    }
    let helper = match first_gpu {
        FirstGpu::Usable(gpu) => Some(gpu),
        FirstGpu::Excluded(gpu) if file.projector.is_some() => refuse!(
            "llama.cpp puts a projector on {gpu}, which has no budget; \
             hide that GPU with CUDA_VISIBLE_DEVICES, and give only the others"
        ),
        FirstGpu::Excluded(_) | FirstGpu::None => None,
    };
    let cache = Cache::new(description, file, workload, full_cache);
    let buffers = Buffers::new(description, file, &cache, helper);
    let need = |(&retained, &transient)| Need {
        retained,
        transient,
    };
    let mut units: Vec<Need> = cache.bytes.iter().zip(&buffers.work).map(need).collect();
    // Some releases load the drafting layers of some models even if nothing drafts.
    if let Some(output) = units.last_mut() {
        output.retained += description
            .unused
            .iter()
            .map(|it| it.bytes as f64)
            .sum::<f64>();
    }
    let needs = Needs {
        units,
        fixed: (file.projector.as_deref())
            .map(|file| (helper.unwrap_or(Place::Cpu), projector::bytes(file))),
        notes: cache.notes,
        ..Needs::default()
    };
    Ok((needs, buffers))
}
