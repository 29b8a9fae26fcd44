//! The choices of a `Loader` that bear on its linear layers.

use std::collections::HashSet;

use super::{Int8, Lora, lora};
use crate::Loader;
use crate::error::{Error, Result};
use crate::survey::Request;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(super) int8: Option<Int8>,
    pub(super) lora: Option<Lora>,
}

impl Loader {
    /// Loads each [`nn::Linear`](super::Linear) in 8 bits, and plans it at that size.
    pub fn quantize(mut self, int8: Int8) -> Self {
        self.options.linear.int8 = Some(int8);
        self
    }

    /// Gives each chosen [`nn::Linear`](super::Linear) a new adapter, whose two matrices are among
    /// the [variables](crate::Loaded::vars).
    pub fn lora(mut self, lora: Lora) -> Self {
        self.options.linear.lora = Some(lora);
        self
    }
}

impl Options {
    /// Whether `name` is a matrix of an adapter that this load adds.
    pub fn is_adapter(&self, name: &str) -> bool {
        self.lora.is_some() && lora::MATRICES.iter().any(|matrix| name.ends_with(matrix))
    }

    /// Refuses choices that had no effect on the dry run, or that it could not honour.
    pub fn check(&self, requests: &[Request]) -> Result<()> {
        let names = || requests.iter().map(|request| request.name.as_str());
        let refuse = |message: String| Err(Error::refused(message));
        let packed: HashSet<_> = requests
            .iter()
            .filter(|request| request.is_packed)
            .map(|request| &request.name)
            .collect();
        if let Some(tied) = requests
            .iter()
            .find(|request| !request.is_packed && packed.contains(&request.name))
        {
            let name = &tied.name;
            return refuse(format!(
                "`{name}` is also used in full precision, so quantizing it saves nothing: add it to `Int8::keep`"
            ));
        }
        if let Some(int8) = &self.int8 {
            if let Some(module) = int8
                .keep
                .iter()
                .flatten()
                .find(|module| !names().any(|name| is_in(name, module)))
            {
                return refuse(format!(
                    "`Int8::keep` names `{module}`, but the model has no weight in such a module"
                ));
            }
            if packed.is_empty() {
                return refuse(
                    "`quantize` found no layer to quantize: build the model with `shardable::nn::linear` in place of \
                     candle-nn's, and check that `keep` and `trainable` leave some layers"
                        .into(),
                );
            }
        }
        if let Some(lora) = &self.lora {
            let adapters = || names().filter(|name| self.is_adapter(name));
            if let Some(module) = lora
                .targets
                .iter()
                .flatten()
                .find(|module| !adapters().any(|name| is_in(name, module)))
            {
                return refuse(format!(
                    "`Lora::targets` names `{module}`, but the model has no `shardable::nn::Linear` there"
                ));
            }
            if adapters().next().is_none() {
                return refuse(
                    "`lora` found no layer to adapt: build the model with `shardable::nn::linear`"
                        .into(),
                );
            }
        }
        Ok(())
    }
}

/// Whether `module` is a run of whole segments of `name`. `layers.10.mlp` is not in `layers.1`.
pub(super) fn is_in(name: &str, module: &str) -> bool {
    format!(".{name}.").contains(&format!(".{module}."))
}

/// Whether a weight is in the body of a model with these tensors, as against its head.
///
/// The body is the numbered stacks. A model that has none is told from its head by the usual names.
pub(super) fn is_in_body<'a>(name: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
    const HEADS: [&str; 4] = ["lm_head", "head", "classifier", "score"];
    let number = |name: &str| {
        name.split('.')
            .position(|step| step.parse::<usize>().is_ok())
    };
    let head = name.split('.').position(|step| HEADS.contains(&step));
    match (number(name), head) {
        // The numbers in `head.0` are those of the head's own layers.
        (Some(number), head) => head.is_none_or(|head| number < head),
        (None, Some(_)) => false,
        (None, None) => !names.any(|other| number(other).is_some()),
    }
}
