//! A checkpoint, and the choices of a `Loader` that bear on what a constructor is handed from it.

use std::sync::Arc;

use candle_core::DType;

use super::Weights;

/// The names of a LoRA adapter's `A` and `B` under their layer, which are those that PEFT saves.
pub(crate) const ADAPTER_MATRICES: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

type NameFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Source {
    pub weights: Arc<Weights>,
    pub dtype: DType,
    pub trainable: Option<NameFilter>,
    /// The modules that are initialised instead of read.
    pub fresh: Vec<String>,
    pub adds_adapters: bool,
}

impl Source {
    pub fn new(weights: Weights, dtype: DType) -> Self {
        Self {
            weights: Arc::new(weights),
            dtype,
            trainable: None,
            fresh: Vec::new(),
            adds_adapters: false,
        }
    }

    /// Whether `name` is a matrix of an adapter that this load adds.
    pub fn is_adapter(&self, name: &str) -> bool {
        self.adds_adapters && ADAPTER_MATRICES.iter().any(|matrix| name.ends_with(matrix))
    }

    pub fn is_fresh(&self, name: &str) -> bool {
        self.is_adapter(name) || self.fresh.iter().any(|module| is_under(name, module))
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
