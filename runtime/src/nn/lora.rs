//! Low-rank adapters: `y = W x + (alpha / rank) B A x`, in which only `A` and `B` are trained.

use candle_core::{DType, Result, Tensor, bail};
use candle_nn::{Init, VarBuilder};

use super::options::{is_in, is_in_body};
use super::{BLOCK_ELEMENTS, row_blocks};
use crate::gradient::{accumulate, with_backward};
use crate::weights::ADAPTER_MATRICES;

/// Adds a LoRA adapter to each chosen [`Linear`](super::Linear), dense or quantized.
///
/// `B` starts at zero, so the model's outputs do not change until it is trained. Adapters are f32
/// whatever the model's type, since an optimizer's small steps vanish in 16 bits.
///
/// ```no_run
/// # use shardable::{Loader, nn::Lora};
/// let loader = Loader::open("model")?.lora(Lora::new(8).alpha(16.0).targets(["q_proj", "v_proj"]));
/// # Ok::<(), shardable::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lora {
    pub(super) rank: usize,
    pub(super) alpha: f64,
    pub(super) targets: Option<Vec<String>>,
}

impl Lora {
    /// Adapters of this rank, on every layer of the model's stacks.
    pub fn new(rank: usize) -> Self {
        Self {
            rank,
            alpha: rank as f64,
            targets: None,
        }
    }

    /// Scales each adapter's output by `alpha / rank`. The default is the rank.
    #[must_use]
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.alpha = alpha;
        self
    }

    /// Adapts only these modules. Each is a run of whole segments of a tensor's name, such as
    /// `q_proj` or `layers.31.mlp`.
    #[must_use]
    pub fn targets(mut self, modules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.targets
            .get_or_insert_default()
            .extend(modules.into_iter().map(Into::into));
        self
    }

    /// What each adapter's product is multiplied by.
    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    /// Whether to adapt the weight `name`, in a checkpoint of these tensors.
    pub(super) fn covers<'a>(&self, name: &str, names: impl Iterator<Item = &'a str>) -> bool {
        match &self.targets {
            Some(targets) => targets.iter().any(|module| is_in(name, module)),
            None => is_in_body(name, names),
        }
    }

    pub(super) fn adapter(&self, rows: usize, columns: usize, vb: &VarBuilder) -> Result<Adapter> {
        let Self { rank, alpha, .. } = *self;
        if rank == 0 || !alpha.is_finite() {
            bail!("LoRA needs a rank of at least 1 and a finite alpha, not {rank} and {alpha}");
        }
        let (vb, bound) = (vb.to_dtype(DType::F32), (columns as f64).sqrt().recip());
        Ok(Adapter {
            down: vb.get_with_hints(
                (rank, columns),
                ADAPTER_MATRICES[0],
                Init::Uniform {
                    lo: -bound,
                    up: bound,
                },
            )?,
            up: vb.get_with_hints((rows, rank), ADAPTER_MATRICES[1], Init::Const(0.))?,
            scale: self.scale(),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Adapter {
    pub down: Tensor,
    pub up: Tensor,
    scale: f64,
}

impl Adapter {
    /// The layer's output with this added, for a matrix of inputs.
    ///
    /// It works in f32 on a block of rows at a time, and the graph keeps none of that.
    pub fn add_to(&self, output: &Tensor, input: &Tensor) -> Result<Tensor> {
        if input.elem_count() == 0 || output.elem_count() == 0 {
            return Ok(output.clone());
        }
        let (x, dtype, scale) = (input.detach(), input.dtype(), self.scale);
        let (down, up) = (self.down.detach(), self.up.detach());
        let (count, rows) = (
            input.dim(0)?,
            BLOCK_ELEMENTS / input.dim(1)?.max(output.dim(1)?),
        );
        let wide =
            |tensor: &Tensor, (start, len)| tensor.narrow(0, start, len)?.to_dtype(DType::F32);
        let sum = |block @ (start, len)| {
            let narrow = (wide(&x, block)?.matmul(&down.t()?)? * scale)?;
            output.detach().narrow(0, start, len)? + narrow.matmul(&up.t()?)?.to_dtype(dtype)?
        };
        let sum = Tensor::cat(
            &row_blocks(count, rows)
                .map(sum)
                .collect::<Result<Vec<_>>>()?,
            0,
        )?;
        with_backward(
            sum,
            &[output, input, &self.down, &self.up],
            move |gradient| {
                let (mut of_input, mut of_down, mut of_up) = (Vec::new(), None, None);
                let gradient = gradient.contiguous()?;
                for block in row_blocks(count, rows) {
                    let (x, gradient) = (wide(&x, block)?, wide(&gradient, block)?);
                    let (narrow, of_narrow) = (
                        (x.matmul(&down.t()?)? * scale)?,
                        (gradient.matmul(&up)? * scale)?,
                    );
                    accumulate(&mut of_up, gradient.t()?.matmul(&narrow)?)?;
                    accumulate(&mut of_down, of_narrow.t()?.matmul(&x)?)?;
                    of_input.push(of_narrow.matmul(&down)?.to_dtype(dtype)?);
                }
                Ok(vec![
                    Some(gradient),
                    Some(Tensor::cat(&of_input, 0)?),
                    of_down,
                    of_up,
                ])
            },
        )
    }

    /// What it adds to the layer's weight.
    pub fn delta(&self) -> Result<Tensor> {
        (&self.up * self.scale)?.matmul(&self.down)
    }
}
