//! The linear layer.

use candle_core::{Device, Error, Module, Result, Tensor};
use candle_nn::{Init, VarBuilder};

use super::lora::Adapter;
use super::packed::Packed;
use super::product;
use super::{Blocks, Context, Lora};
use crate::Shardable;
use crate::impls::{duplicate_by_clone, owned_arguments};
use crate::traits::Census;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};
use crate::weights::{ADAPTER_MATRICES, scales_of, tile};

#[derive(Clone, Debug)]
enum Weight {
    Dense(Tensor),
    Packed(Packed),
}

/// `y = x Wᵀ + b`, as [`candle_nn::Linear`], with a weight that may be quantized.
///
/// The model's code does not choose. Under a [`Loader`](crate::Loader) the weight is 4-bit if the
/// checkpoint is GPTQ, as stored if it is GGUF, 8-bit after [`quantize`](crate::Loader::quantize), and
/// otherwise dense, with the scales of an FP8 checkpoint applied;
/// [`lora`](crate::Loader::lora) adds an adapter to any of them. Gradients always reach the input.
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
    adapter: Option<Adapter>,
}

/// Loads a layer with a bias, as [`candle_nn::linear()`] does.
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// Loads a layer with no bias, as [`candle_nn::linear_no_bias`] does.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// Loads a layer with or without a bias, as [`candle_nn::linear_b`] does.
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    let Some((context, name)) = Context::locate(&vb, "weight") else {
        return candle_nn::linear_b(in_dim, out_dim, bias, vb).map(Linear::from);
    };
    let checkpoint = &context.source.weights.checkpoint;
    if let Some(scales) = scales_of(checkpoint, &name).filter(|_| !context.source.is_fresh(&name)) {
        tile(checkpoint, &name, &scales)?;
        context.stage.scale(&name, &scales);
    }
    let mut layer = match Blocks::find(&context.source, &context.options, &name, out_dim, in_dim)? {
        None => candle_nn::linear_b(in_dim, out_dim, bias, vb.clone())?.into(),
        Some(blocks) => {
            let weight = Weight::Packed(context.stage.packed(blocks, vb.dtype())?);
            let bias = bias
                .then(|| vb.get_with_hints(out_dim, "bias", Init::Const(0.)))
                .transpose()?;
            Linear {
                weight,
                bias,
                adapter: None,
            }
        }
    };
    let names = checkpoint.tensors().map(|(name, _)| name);
    let stored = format!("{}{}", name.trim_end_matches("weight"), ADAPTER_MATRICES[0]);
    let is_adapted = |lora: &&Lora| match context.source.adds_adapters {
        true => lora.covers(&name, names),
        false => checkpoint.get(&stored).is_some(),
    };
    if let Some(lora) = context.options.lora.as_ref().filter(is_adapted) {
        layer.adapter = Some(lora.adapter(out_dim, in_dim, &vb)?);
    }
    Ok(layer)
}

impl Linear {
    /// A dense layer of these tensors, such as a head that is tied to an embedding.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self {
            weight: Weight::Dense(weight),
            bias,
            adapter: None,
        }
    }

    /// The `out_dim × in_dim` weight. That of a dense layer with no adapter costs nothing; any
    /// other is computed at each call, dequantized and with the adapter merged in.
    pub fn weight(&self) -> Result<Tensor> {
        let weight = match &self.weight {
            Weight::Dense(weight) => weight.clone(),
            Weight::Packed(weight) => weight.dequantize()?,
        };
        match &self.adapter {
            Some(adapter) => adapter.delta()?.to_dtype(weight.dtype())? + weight,
            None => Ok(weight),
        }
    }

    /// The bias, which is never quantized.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// The device that it computes on.
    pub fn device(&self) -> &Device {
        match &self.weight {
            Weight::Dense(weight) => weight.device(),
            Weight::Packed(weight) => weight.device(),
        }
    }

    /// Whether its weight is held in blocks of 8 bits or fewer.
    pub fn is_quantized(&self) -> bool {
        matches!(self.weight, Weight::Packed(_))
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

/// Whether a product with `weight` is valid, needs no gradient for the weight, and gains from [`product::Frozen`].
fn is_frozen(weight: &Tensor, input: &Tensor) -> bool {
    let is_faster =
        input.rank() > 1 && product::Frozen::spares_widening(weight, input.elem_count());
    (input.track_op() || is_faster)
        && !weight.track_op()
        && weight.rank() == 2
        && input.dtype() == weight.dtype()
        && is_on(input, weight.device())
        && input.elem_count() > 0
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (rows, columns) = match &self.weight {
            Weight::Dense(weight) if self.adapter.is_none() && !is_frozen(weight, input) => {
                // On the CPU, candle 0.11 gives wrong values for a batch of transposed matrices.
                let layer = candle_nn::Linear::new(weight.clone(), self.bias.clone());
                return layer.forward(&input.contiguous()?);
            }
            Weight::Dense(weight) => weight.dims2()?,
            Weight::Packed(weight) => (weight.format.rows, weight.format.columns),
        };
        let Some((_, batch)) = input
            .dims()
            .split_last()
            .filter(|(width, _)| **width == columns)
        else {
            let (lhs, rhs) = (input.shape().clone(), (columns, rows).into());
            return Err(Error::ShapeMismatchBinaryOp {
                lhs,
                rhs,
                op: "linear",
            }
            .bt());
        };
        let matrix = input.reshape((batch.iter().product::<usize>(), columns))?;
        let mut output = match &self.weight {
            Weight::Dense(weight) if is_frozen(weight, input) => {
                matrix.apply_op1(product::Frozen(weight.clone()))?
            }
            Weight::Dense(weight) => matrix.matmul(&weight.t()?)?,
            Weight::Packed(weight) => weight.forward(&matrix)?,
        };
        if let Some(adapter) = &self.adapter {
            output = adapter.add_to(&output, &matrix)?;
        }
        if let Some(bias) = &self.bias {
            output = output.broadcast_add(bias)?;
        }
        output.reshape([batch, &[rows]].concat())
    }
}

impl Shardable for Linear {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.leaf::<Self>(|visitor| {
            match &self.weight {
                Weight::Dense(weight) => visitor.tensor(weight),
                Weight::Packed(weight) => weight.visit(visitor),
            }
            // Named, so that each is found again when the others have come or gone.
            visitor.within(Node::Field("bias"), |visitor| self.bias.__visit(visitor));
            if let Some(Adapter { down, up, .. }) = &self.adapter {
                visitor.within(Node::Field("lora_A"), |visitor| visitor.tensor(down));
                visitor.within(Node::Field("lora_B"), |visitor| visitor.tensor(up));
            }
        });
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        visitor.leaf::<Self>(|visitor| {
            match &mut self.weight {
                Weight::Dense(weight) => visitor.tensor_mut(weight),
                Weight::Packed(weight) => weight.visit_mut(visitor),
            }
            visitor.within(Node::Field("bias"), |visitor| {
                self.bias.__visit_mut(visitor)
            });
            if let Some(Adapter { down, up, .. }) = &mut self.adapter {
                visitor.within(Node::Field("lora_A"), |visitor| visitor.tensor_mut(down));
                visitor.within(Node::Field("lora_B"), |visitor| visitor.tensor_mut(up));
            }
        });
    }

    duplicate_by_clone!();

    fn __census(census: &mut Census) {
        census.layer();
    }
}

owned_arguments!(Linear);
