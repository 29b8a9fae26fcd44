//! The choices of a `Loader` that bear on what a constructor is handed.

use std::sync::Arc;

use candle_core::DType;

pub(crate) type NameFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub dtype: DType,
    pub trainable: Option<NameFilter>,
    /// The modules that are initialised instead of read.
    pub fresh: Vec<String>,
    pub linear: crate::nn::Options,
}

impl Options {
    pub fn new(dtype: DType) -> Self {
        Self {
            dtype,
            trainable: None,
            fresh: Vec::new(),
            linear: Default::default(),
        }
    }

    pub fn is_fresh(&self, name: &str) -> bool {
        self.linear.is_adapter(name) || self.fresh.iter().any(|module| is_under(name, module))
    }

    pub fn is_trainable(&self, name: &str) -> bool {
        self.linear.is_adapter(name) || self.trainable.as_ref().is_some_and(|filter| filter(name))
    }
}

/// Whether a dotted name is a module or inside it. `layers.10` is not inside `layers.1`.
pub(crate) fn is_under(name: &str, module: &str) -> bool {
    module.is_empty()
        || name
            .strip_prefix(module)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
