//! Drop-ins for the layers of candle-nn that hide their weights.
//!
//! Each wraps candle-nn's layer beside the tensors that it was built from, and builds it again
//! when one of those is replaced. So its results are candle-nn's own.

use std::sync::Mutex;

use candle_core::{DType, Device, Module, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{GRUConfig, Init, LSTMConfig, RNN, VarBuilder};

use crate::Shardable;
use crate::impls::{duplicate_by_clone, holding, owned_arguments};
use crate::sync::lock;
use crate::traits::Census;
use crate::visit::Visitor;

type Named = Vec<(String, Tensor)>;

/// Passes requests on to a builder, and notes what it hands out.
struct Recorder<'a>(VarBuilder<'a>, &'a Mutex<Named>);

impl Recorder<'_> {
    fn note(&self, name: &str, tensor: Tensor) -> Tensor {
        lock(self.1).push((name.into(), tensor.clone()));
        tensor
    }
}

impl SimpleBackend for Recorder<'_> {
    fn get(&self, shape: Shape, name: &str, init: Init, _: DType, _: &Device) -> Result<Tensor> {
        Ok(self.note(name, self.0.get_with_hints(shape, name, init)?))
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        Ok(self.note(name, self.0.get_unchecked(name)?))
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.contains_tensor(name)
    }
}

fn builder(tensors: &Named) -> VarBuilder<'static> {
    holding(
        tensors
            .iter()
            .map(|(name, tensor)| (name.as_str(), tensor.clone()))
            .collect(),
    )
}

macro_rules! exposed {
    ($($layer:ident, $build:ident($($setting:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("[`candle_nn::", stringify!($layer), "`], with weights that can be placed and offloaded.")]
        #[derive(Clone, Debug)]
        #[allow(clippy::upper_case_acronyms, reason = "the name is candle-nn's")]
        pub struct $layer {
            layer: candle_nn::$layer,
            tensors: Named,
            settings: ($($type,)*),
        }

        #[doc = concat!("Loads the layer as [`candle_nn::", stringify!($build), "()`] does.")]
        pub fn $build($($setting: $type,)* vb: VarBuilder) -> Result<$layer> {
            let tensors = Mutex::default();
            let recorder = Box::new(Recorder(vb.clone(), &tensors));
            candle_nn::$build($($setting,)* VarBuilder::from_backend(recorder, vb.dtype(), vb.device().clone()))?;
            $layer::of(std::mem::take(&mut *lock(&tensors)), ($($setting,)*))
        }

        impl $layer {
            fn of(tensors: Named, settings: ($($type,)*)) -> Result<Self> {
                let ($($setting,)*) = settings;
                Ok(Self { layer: candle_nn::$build($($setting,)* builder(&tensors))?, tensors, settings })
            }
        }

        impl Shardable for $layer {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.leaf::<Self>(|visitor| self.tensors.iter().for_each(|(_, tensor)| visitor.tensor(tensor)));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if visitor.wants(self) {
                    let mut tensors = self.tensors.clone();
                    visitor.leaf::<Self>(|visitor| tensors.iter_mut().for_each(|(_,
                        tensor)| visitor.tensor_mut(tensor)));
                    let rebuilt = Self::of(tensors, self.settings);
                    visitor.store(self, rebuilt);
                }
            }

            duplicate_by_clone!();

            fn __census(census: &mut Census) {
                census.layer();
            }
        }

        owned_arguments!($layer);
    )*};
}

exposed! {
    GroupNorm, group_norm(num_groups: usize, num_channels: usize, eps: f64);
    LSTM, lstm(in_dim: usize, hidden_dim: usize, config: LSTMConfig);
    GRU, gru(in_dim: usize, hidden_dim: usize, config: GRUConfig);
}

impl GroupNorm {
    /// Makes the layer from its weights, as [`candle_nn::GroupNorm::new`] does.
    pub fn new(
        weight: Tensor,
        bias: Tensor,
        num_channels: usize,
        num_groups: usize,
        eps: f64,
    ) -> Result<Self> {
        let flat = [
            ("weight".into(), weight.flatten_all()?),
            ("bias".into(), bias.flatten_all()?),
        ];
        Self::of(flat.into(), (num_groups, num_channels, eps))
    }
}

impl Module for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layer.forward(input)
    }
}

macro_rules! recurrent {
    ($($layer:ident, $build:ident, $config:ty;)*) => {$(
        impl $layer {
            #[doc = concat!("The same as [`", stringify!($build), "`].")]
            pub fn new(in_dim: usize, hidden_dim: usize, config: $config, vb: VarBuilder) -> Result<Self> {
                $build(in_dim, hidden_dim, config, vb)
            }

            /// The settings that it was built with.
            pub fn config(&self) -> &$config {
                self.layer.config()
            }
        }

        impl RNN for $layer {
            type State = <candle_nn::$layer as RNN>::State;

            fn zero_state(&self, batch_dim: usize) -> Result<Self::State> {
                self.layer.zero_state(batch_dim)
            }

            fn step(&self, input: &Tensor, state: &Self::State) -> Result<Self::State> {
                self.layer.step(input, state)
            }

            fn states_to_tensor(&self, states: &[Self::State]) -> Result<Tensor> {
                self.layer.states_to_tensor(states)
            }
        }
    )*};
}

recurrent! {
    LSTM, lstm, LSTMConfig;
    GRU, gru, GRUConfig;
}
