//! A checkpoint, and the choices of a `Loader` that bear on what a constructor is handed from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{DType, Result, bail};
use shardable_checkpoint::Checkpoint;

use super::Weights;

/// The names of a LoRA adapter's `A` and `B` under their layer, which are those that PEFT saves.
pub(crate) const ADAPTER_MATRICES: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

type NameFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Source {
    pub weights: Arc<Weights>,
    /// The checkpoint as it was opened, and the names of the tensors that were laid over it.
    pub base: Arc<Weights>,
    pub overlaid: BTreeSet<String>,
    pub dtype: DType,
    /// The most host memory that the process may have pinned for offloaded weights.
    pub max_pinned: u64,
    pub trainable: Option<NameFilter>,
    /// The modules that are initialised instead of read.
    pub fresh: Vec<String>,
    pub adds_adapters: bool,
}

impl Source {
    pub fn new(weights: Weights, dtype: DType) -> Self {
        let base = Arc::new(weights);
        Self {
            weights: base.clone(),
            base,
            overlaid: BTreeSet::new(),
            dtype,
            max_pinned: crate::hardware::default_max_pinned(),
            trainable: None,
            fresh: Vec::new(),
            adds_adapters: false,
        }
    }

    /// Reads the tensors of `top` in place of any that have their new names.
    pub fn overlay(&mut self, top: &Checkpoint, rename: impl Fn(&str) -> String) -> Result<()> {
        if self.base.checkpoint.gguf().is_some() || top.gguf().is_some() {
            bail!(
                "adapters and trained weights fit the weights as safetensors keep them, \
                 and a GGUF file reorders those; \
                 use the original checkpoint"
            );
        }
        self.overlaid
            .extend(top.tensors().map(|(name, _)| rename(name)));
        self.weights = Arc::new(Weights::new(self.weights.checkpoint.under(top, rename))?);
        Ok(())
    }

    /// Whether `name` is a matrix of an adapter that this load adds.
    pub fn is_adapter(&self, name: &str) -> bool {
        self.adds_adapters && ADAPTER_MATRICES.iter().any(|matrix| name.ends_with(matrix))
    }

    pub fn is_fresh(&self, name: &str) -> bool {
        let is_new =
            self.is_adapter(name) || self.fresh.iter().any(|module| is_under(name, module));
        is_new && !self.overlaid.contains(name)
    }

    pub fn is_trainable(&self, name: &str) -> bool {
        self.is_adapter(name) || self.trainable.as_ref().is_some_and(|filter| filter(name))
    }
}

/// Whether a dotted name is a module or inside it. `layers.10` is not inside `layers.1`.
pub(crate) fn is_under(name: &str, module: &str) -> bool {
    module.is_empty()
        || name
            .strip_prefix(module)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
