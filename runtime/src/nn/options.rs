//! The choices of a `Loader` that bear on its linear layers.

use std::collections::HashSet;

use super::{Int8, Lora};
use crate::error::{Error, Result};
use crate::weights::Source;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub int8: Option<Int8>,
    pub lora: Option<Lora>,
}

impl Options {
    /// Refuses choices that had no effect on the dry run, or that it could not honour.
    ///
    /// `requests` has the name of each weight that was asked for, and whether it is quantized.
    pub fn check(&self, source: &Source, requests: &[(&str, bool)]) -> Result<()> {
        let names = || requests.iter().map(|(name, _)| *name);
        let refuse = |message: String| Err(Error::refused(message));
        let packed: HashSet<_> = requests
            .iter()
            .filter(|(_, is_packed)| *is_packed)
            .map(|(name, _)| name)
            .collect();
        if let Some((name, _)) = requests
            .iter()
            .find(|(name, is_packed)| !is_packed && packed.contains(name))
        {
            return refuse(format!(
                "`{name}` is also used in full precision, so quantizing it saves nothing: add it to `Int8::keep`"
            ));
        }
        let read: HashSet<_> = names().collect();
        if let Some(name) = source
            .overlaid
            .iter()
            .find(|name| !read.contains(name.as_str()))
        {
            return refuse(format!(
                "the adapters or weights that were laid over the checkpoint hold `{name}`, which the model does not \
                 read. Check that they were made for this model, and that an adapted layer is a `shardable::nn::Linear`"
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
        if let Some(lora) = self.lora.as_ref().filter(|_| source.adds_adapters) {
            let adapters = || names().filter(|name| source.is_adapter(name));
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
