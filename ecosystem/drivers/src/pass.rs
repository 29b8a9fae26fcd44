//! What a driver's calls are given: inputs, and a place for outputs.

use std::cell::RefCell;

use candle_core::{DType, Device, Result, Shape, Tensor};
use shardable_simulator::VirtualGpus;

use crate::checkpoint::noise;
use crate::config::IMAGE;
use crate::outputs::Outputs;

/// The tokens of a prompt.
pub const PROMPT: usize = 5;
/// The tokens decoded after it.
const DECODED: usize = 6;

/// One run of a model under one plan.
pub struct Pass<'a> {
    /// Where inputs are made.
    pub device: Device,
    dtype: DType,
    gpus: &'a VirtualGpus,
    /// Set where the run computes real values.
    outputs: Option<RefCell<Outputs>>,
    decoding: RefCell<Option<Decoding>>,
}

/// What leaves a GPU, for another or for the host, while a token is decoded.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Decoding {
    /// The bytes of the second token. The first may still bring state to its layers.
    bytes: u64,
    /// The most bytes that any later token adds to those of the one before it.
    growth: u64,
    /// The same, for the worst single link.
    link_growth: u64,
}

impl<'a> Pass<'a> {
    /// `has_values` tells whether outputs are really computed.
    pub fn new(device: Device, dtype: DType, gpus: &'a VirtualGpus, has_values: bool) -> Self {
        Self {
            device,
            dtype,
            gpus,
            outputs: has_values.then(RefCell::default),
            decoding: RefCell::default(),
        }
    }

    /// The outputs, and the cost of decoding.
    pub fn finish(self) -> (Option<Outputs>, Option<Decoding>) {
        (
            self.outputs.map(RefCell::into_inner),
            self.decoding.into_inner(),
        )
    }

    /// Token ids below 8, none of them zero.
    pub fn ids(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let ids = (0..shape.elem_count() as u32).map(|at| 1 + at % 7);
        Tensor::from_vec(ids.collect(), shape, &self.device)
    }

    /// A batch of one prompt.
    pub fn prompt(&self) -> Result<Tensor> {
        self.ids((1, PROMPT))
    }

    /// The same value for each token of the prompt, as a mask or as token types.
    pub fn per_token(&self, value: u32) -> Result<Tensor> {
        Tensor::new(&[[value; PROMPT]], &self.device)
    }

    /// Numbers between 0 and 1.
    pub fn floats(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let values = noise(shape.dims()).take(shape.elem_count()).collect();
        Tensor::from_vec(values, shape, &self.device)?.to_dtype(self.dtype)
    }

    /// A batch of one image of the small model's size.
    pub fn image(&self) -> Result<Tensor> {
        self.image_of(IMAGE)
    }

    /// A batch of one square image.
    pub fn image_of(&self, side: usize) -> Result<Tensor> {
        self.floats((1, 3, side, side))
    }

    /// Takes an output.
    pub fn keep(&self, output: Tensor) -> Result<()> {
        // Some faults of a kernel are only reported by the GPU's next call.
        output.device().synchronize()?;
        match &self.outputs {
            Some(outputs) => outputs.borrow_mut().push(&output),
            None => Ok(()),
        }
    }

    /// Takes several outputs.
    pub fn keep_all(&self, outputs: impl Into<Vec<Tensor>>) -> Result<()> {
        outputs
            .into()
            .into_iter()
            .try_for_each(|output| self.keep(output))
    }

    /// Takes two outputs.
    pub fn keep_pair(&self, (first, second): (Tensor, Tensor)) -> Result<()> {
        self.keep_all([first, second])
    }

    /// Calls `step` with a prompt at position 0, and then decodes.
    pub fn generate(&self, mut step: impl FnMut(&Tensor, usize) -> Result<Tensor>) -> Result<()> {
        self.keep(step(&self.prompt()?, 0)?)?;
        self.decode(PROMPT, step)
    }

    /// Calls `step` with one token at each position from `start`, and counts the copies.
    pub fn decode(
        &self,
        start: usize,
        mut step: impl FnMut(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<()> {
        let mut tokens = Vec::new();
        for position in start..start + DECODED {
            let before = self.bytes_by_link();
            let output = step(&self.ids((1, 1))?, position)?;
            let links = self.bytes_by_link().into_iter().zip(before);
            tokens.push(links.map(|(after, before)| after - before).collect::<Vec<_>>());
            self.keep(output)?;
        }
        let pairs = || tokens[1..].windows(2).map(|pair| (&pair[0], &pair[1]));
        let total = |links: &Vec<u64>| links.iter().sum::<u64>();
        let growth = pairs().map(|(old, new)| total(new).saturating_sub(total(old)));
        let links = pairs().flat_map(|(old, new)| old.iter().zip(new));
        self.decoding.replace(Some(Decoding {
            bytes: total(&tokens[1]),
            growth: growth.max().unwrap_or(0),
            link_growth: links
                .map(|(old, new)| new.saturating_sub(*old))
                .max()
                .unwrap_or(0),
        }));
        Ok(())
    }

    fn bytes_by_link(&self) -> Vec<u64> {
        let report = &self.gpus.report();
        let gpus = || 0..report.gpus().len();
        let direct = gpus().flat_map(|from| gpus().map(move |to| report.between(from, to).bytes));
        direct
            .chain(report.gpus().iter().map(|gpu| gpu.downloads.bytes))
            .collect()
    }
}
