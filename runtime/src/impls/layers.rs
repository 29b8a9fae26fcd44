//! candle-nn's layers. Their fields are private, so a layer whose tensors change is built again.

use std::collections::HashMap;

use candle_core::Tensor;
use candle_nn::{
    BatchNorm, BatchNormConfig, Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Embedding,
    LayerNorm, LayerNormConfig, Linear, PReLU, RmsNorm, VarBuilder,
};

use super::{duplicate_by_clone, owned_arguments};
use crate::Shardable;
use crate::copies::link;
use crate::traits::Census;
use crate::visit::Visitor;

/// Each row gives a layer's tensors, and a way to build it from them.
macro_rules! layers {
    ($($ty:ty: |$layer:ident| $parts:expr => |$pattern:pat_param| $rebuild:expr;)*) => {$(
        impl Shardable for $ty {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                let $layer = self;
                visitor.leaf::<Self>(|visitor| $parts.__visit(visitor));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if visitor.wants(self) {
                    let $layer = &*self;
                    let mut parts = $parts;
                    visitor.leaf::<Self>(|visitor| parts.__visit_mut(visitor));
                    let $pattern = parts;
                    let rebuilt = $rebuild;
                    visitor.store(self, rebuilt);
                }
            }

            duplicate_by_clone!();

            fn __census(census: &mut Census) {
                census.layer();
            }
        }

        owned_arguments!($ty);
    )*};
}

macro_rules! convolutions {
    ($($ty:ty),*) => {
        layers! {$(
            $ty: |layer| (layer.weight().clone(), layer.bias().cloned())
                => |(weight, bias)| Ok(Self::new(weight, bias, *layer.config()));
        )*}
    };
}

convolutions!(Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d);

layers! {
    Linear: |layer| (layer.weight().clone(), layer.bias().cloned()) => |(weight, bias)| Ok(Self::new(weight, bias));
    Embedding: |layer| layer.embeddings().clone() => |table| Ok(Self::new(table, layer.hidden_size()));
    RmsNorm: |layer| layer.weight().clone() => |weight| Ok(Self::new(weight, layer.eps()));
    PReLU: |layer| layer.weight().clone() => |weight| Ok(Self::new(weight, layer.is_scalar()));
    LayerNorm: |layer| (layer.weight().clone(), layer.bias().cloned()) => |(weight, bias)| match bias {
        None if layer.remove_mean() => Ok(Self::new_no_bias(weight, layer.eps())),
        None => Ok(Self::rms_norm(weight, layer.eps())),
        Some(bias) if layer.remove_mean() => Ok(Self::new(weight, bias, layer.eps())),
        Some(bias) => {
            let config = LayerNormConfig { eps: layer.eps(), remove_mean: false, affine: true };
            candle_nn::layer_norm(weight.elem_count(), config, holding(vec![("weight", weight), ("bias", bias)]))
        }
    };
    BatchNorm: |layer| (
        layer.running_mean().clone(),
        layer.running_var().clone(),
        layer.weight_and_bias().map(|(weight, bias)| (weight.clone(), bias.clone())),
    ) => |(mean, variance, affine)| {
        // No accessor gives `remove_mean`.
        let remove_mean = !format!("{layer:?}").contains("remove_mean: false");
        let config = BatchNormConfig { eps: layer.eps(), remove_mean, affine: affine.is_some(),
            momentum: layer.momentum() };
        let features = mean.elem_count();
        let mut tensors = vec![("running_mean", mean), ("running_var", variance)];
        tensors.extend(affine.into_iter().flat_map(|(weight, bias)| [("weight", weight), ("bias", bias)]));
        // It copies the statistics into variables of its own.
        candle_nn::batch_norm(features, config, holding(tensors)).inspect(|rebuilt| {
            link(layer.running_mean(), rebuilt.running_mean(), "the running mean of a `BatchNorm`");
            link(layer.running_var(), rebuilt.running_var(), "the running variance of a `BatchNorm`");
        })
    };
}

/// A builder that hands out these very tensors, for the settings that only a layer's loader takes.
pub(crate) fn holding(tensors: Vec<(&str, Tensor)>) -> VarBuilder<'static> {
    let (dtype, device) = (tensors[0].1.dtype(), tensors[0].1.device().clone());
    let tensors: HashMap<_, _> = tensors
        .into_iter()
        .map(|(name, tensor)| (name.to_owned(), tensor))
        .collect();
    VarBuilder::from_tensors(tensors, dtype, &device)
}
