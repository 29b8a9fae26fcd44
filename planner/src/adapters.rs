//! Adds LoRA adapters to the description of a bare checkpoint, or of a PyTorch model.

use crate::error::{Result, refuse};
use crate::paths::is_under;
use crate::{Description, TensorKind, TensorSpec, Unit};

/// Whether a weight is part of a LoRA adapter, by the name that PEFT gives it.
pub(crate) fn is_adapter(weight: &TensorSpec) -> bool {
    weight.key.contains("lora_")
}

/// Each linear layer of a unit, with its rows and columns.
fn linear_layers(unit: &Unit) -> Vec<(String, [usize; 2])> {
    let layer = |tensor: &TensorSpec| {
        let (module, last) = tensor.key.rsplit_once('.')?;
        let scales = || {
            unit.tensors
                .iter()
                .find(|other| other.key == format!("{module}.scales"))
        };
        let shape = match (last, &tensor.shape[..]) {
            ("weight", &[rows, columns]) => [rows, columns],
            // GPTQ packs eight inputs in a word, and AWQ eight outputs.
            ("qweight", &[words, rows]) if scales()?.shape.last() == Some(&rows) => {
                [rows, words.saturating_mul(8)]
            }
            ("qweight", &[columns, words]) => [words.saturating_mul(8), columns],
            _ => return None,
        };
        Some((module.to_owned(), shape))
    };
    unit.weights().filter_map(layer).collect()
}

impl Description {
    /// Adds trainable adapters to these modules, or with none to every linear layer in a stack, as `Loader::lora` does.
    #[doc(hidden)]
    pub fn with_adapters(mut self, rank: usize, targets: &[String]) -> Result<Self> {
        let mut tensors = self.units.iter().flat_map(|unit| &unit.tensors);
        if self.python.is_some() && tensors.any(|it| it.kind == TensorKind::Trainable) {
            refuse!("the description already says which weights are trained; leave out the rank");
        }
        if !self.follows_config() || !self.parts.is_empty() {
            refuse!(
                "adapters are added to one bare checkpoint; for a description, set `lora` on the Loader that writes it"
            );
        }
        let is_in =
            |module: &str, target: &str| format!(".{module}.").contains(&format!(".{target}."));
        let mut adapted = Vec::new();
        for unit in &mut self.units {
            for (module, [rows, columns]) in linear_layers(unit) {
                let is_chosen = match targets {
                    [] => unit.stack.is_some(),
                    _ => targets.iter().any(|target| is_in(&module, target)),
                };
                if !is_chosen {
                    continue;
                }
                if columns == 1 {
                    refuse!(
                        "`{module}` is packed in one column, \
                         so the size of its adapter is not known; plan the original checkpoint"
                    );
                }
                let child = (unit.children.iter()).position(|it| is_under(&module, &it.name));
                for (matrix, shape) in [("A", [rank, columns]), ("B", [rows, rank])] {
                    let bytes = shape
                        .iter()
                        .fold(4u64, |bytes, &dim| bytes.saturating_mul(dim as u64));
                    let key = format!("{module}.lora_{matrix}.weight");
                    unit.tensors.push(TensorSpec {
                        child,
                        ..TensorSpec::new(key, bytes, &shape, TensorKind::Trainable)
                    });
                }
                adapted.push(module);
            }
        }
        if let Some(target) = targets
            .iter()
            .find(|target| !adapted.iter().any(|module| is_in(module, target)))
        {
            refuse!("the model has no linear layer in a module named `{target}` to adapt");
        }
        if rank == 0 || adapted.is_empty() {
            refuse!("adapters need a rank of at least 1, and a stack of layers or targets");
        }
        Ok(self)
    }
}
