//! Runs one model under each plan, and reports.

use std::panic::{AssertUnwindSafe, catch_unwind};

use candle_core::{DType, Error, Result, bail};
use candle_nn::VarBuilder;
use shardable_simulator::{GIB, Setup, VirtualGpus};

use crate::checkpoint::{Checkpoint, Lacks, Shapes, shapes_of};
use crate::outputs::Outputs;
use crate::pass::{Decoding, Pass};
use crate::placed::{self, Layout, Model, Profile};

/// One line of the output.
#[derive(Default, serde::Serialize)]
pub struct Outcome {
    model: &'static str,
    plan: &'static str,
    /// The input that makes the copies of decoding grow, if the driver knows of one.
    grows_with: Option<&'static str>,
    error: Option<String>,
    /// The pieces that a plan can place.
    pub units: usize,
    /// The children of those that a plan can place apart.
    pub children: usize,
    /// The GPUs that hold weights.
    pub gpus: usize,
    #[serde(skip)]
    outputs: Option<Outputs>,
    digest: Option<String>,
    /// How far the outputs are from those on one GPU.
    distance: Option<f32>,
    is_16_bit: bool,
    /// Whether the CPU computes a quantized product, for which it rounds the input otherwise than a GPU.
    rounds_otherwise: bool,
    decoding: Option<Decoding>,
    /// One for each GPU, if the plan was made from a profile.
    pub peaks: Vec<Peak>,
}

/// The most bytes that a GPU holds during a driver's calls.
#[derive(serde::Serialize)]
pub struct Peak {
    /// By the plan.
    pub planned: u64,
    /// By the virtual GPU's own count.
    pub measured: u64,
}

impl Outcome {
    /// Makes a driver's calls, and notes what they gave.
    pub fn record(&mut self, pass: Pass, calls: &mut dyn FnMut(&Pass) -> Result<()>) -> Result<()> {
        calls(&pass)?;
        (self.outputs, self.decoding) = pass.finish();
        self.digest = self.outputs.as_ref().map(Outputs::digest);
        Ok(())
    }
}

/// A model of a family.
pub struct Case {
    name: &'static str,
    given: Shapes,
    /// The metadata, if the model reads GGUF.
    gguf: Option<serde_json::Value>,
    lacks: Lacks,
    dtype: DType,
    uses_cpu: bool,
    is_costly: bool,
    has_values: bool,
    grows_with: Option<&'static str>,
}

/// Starts a case.
pub fn case(name: &'static str) -> Case {
    Case {
        name,
        given: Shapes::new(),
        gguf: None,
        lacks: |_, _| false,
        dtype: DType::F32,
        uses_cpu: true,
        is_costly: false,
        has_values: true,
        grows_with: None,
    }
}

/// Drives a family that has one model.
pub fn drive<M: Model>(
    construct: impl Fn(VarBuilder<'static>) -> Result<M>,
    calls: impl Fn(&mut M, &Pass) -> Result<()>,
) {
    case("").drive(construct, calls);
}

impl Case {
    /// Tells it from the family's other models.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Puts a tensor in the checkpoint that the constructor probes for, or reads without a shape.
    pub fn with(mut self, name: &str, shape: &[usize]) -> Self {
        self.given.insert(name.into(), shape.into());
        self
    }

    /// Gives the model a GGUF file of exactly these tensors.
    pub fn gguf(self, metadata: serde_json::Value, given: Shapes) -> Self {
        Self { gguf: Some(metadata), given, ..self }
    }

    /// Keeps out of the checkpoint the optional tensors that `lacks` accepts.
    pub fn without(self, lacks: Lacks) -> Self {
        Self { lacks, ..self }
    }

    /// Computes in this type, which the model demands.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Leaves out the plans that compute units on the CPU, for a model that is too slow there or needs CUDA kernels.
    pub fn gpu_only(self) -> Self {
        Self {
            uses_cpu: false,
            ..self
        }
    }

    /// Uses only one GPU and one split, for a model that takes many seconds to load in a debug build.
    pub fn costly(self) -> Self {
        Self {
            is_costly: true,
            ..self
        }
    }

    /// Runs only on GPUs that do not compute, for a model whose fixed input would take minutes.
    pub fn without_values(self) -> Self {
        Self {
            has_values: false,
            ..self.gpu_only()
        }
    }

    /// Names an input of every layer that has one element for each cached position.
    pub fn grows_with(mut self, input: &'static str) -> Self {
        self.grows_with = Some(input);
        self
    }

    /// Loads the model under each plan, and makes the calls.
    pub fn drive<M: Model>(
        self,
        construct: impl Fn(VarBuilder<'static>) -> Result<M>,
        calls: impl Fn(&mut M, &Pass) -> Result<()>,
    ) {
        self.under_each_plan(
            &|vb| construct(vb).map(drop),
            &|checkpoint, gpus| placed::measure(checkpoint, gpus, &construct, &calls),
            &|checkpoint, layout, profile, gpus, outcome| {
                placed::run(checkpoint, layout, profile, gpus, outcome, &construct, &calls)
            },
        );
    }

    fn under_each_plan(
        self,
        construct: &dyn Fn(VarBuilder<'static>) -> Result<()>,
        measure: &dyn Fn(&Checkpoint, &VirtualGpus) -> Result<Profile>,
        run: &Run,
    ) {
        let outcome = |plan| Outcome {
            model: self.name,
            plan,
            grows_with: self.grows_with,
            is_16_bit: self.dtype.size_in_bytes() == 2,
            ..Outcome::default()
        };
        let print = |outcome: Outcome| println!("{}", serde_json::json!(outcome));
        let checkpoint = match caught(|| match &self.gguf {
            Some(metadata) => Checkpoint::gguf(metadata, &self.given),
            None => Checkpoint::safetensors(&shapes_of(self.given.clone(), self.lacks, self.dtype, construct)?,
                self.dtype),
        }) {
            Ok(checkpoint) if self.has_values => checkpoint,
            Ok(checkpoint) => checkpoint.without_values(),
            Err(error) => {
                let error = Some(error);
                return print(Outcome {
                    error,
                    ..outcome("checkpoint")
                });
            }
        };
        let layouts = if self.is_costly {
            &placed::LAYOUTS[..2]
        } else {
            placed::LAYOUTS
        };
        let machine = |gpus| {
            let setup = Setup::new(&vec![80 * GIB; gpus]).compute(checkpoint.is_filled);
            VirtualGpus::with(&setup).map_err(Error::wrap)
        };
        // First, or it would not see the scratch buffers that quantized kernels keep from an earlier run.
        let profile = (layouts.iter().any(|layout| layout.gpus > 1))
            .then(|| caught(|| measure(&checkpoint, &machine(1)?)));
        let (mut is_whole, mut has_children, mut on_one_gpu) = (false, false, None);
        for layout in layouts {
            let is_left_out = match layout.place_of_children() {
                Some(_) => !has_children,
                None => layout.uses_cpu() && !(self.uses_cpu && checkpoint.suits_cpu),
            };
            if is_left_out || (is_whole && layout.gpus > 0) {
                continue;
            }
            let mut outcome = outcome(layout.name);
            outcome.rounds_otherwise = checkpoint.is_gguf && layout.uses_cpu();
            outcome.error = caught(|| {
                let profile = match profile.as_ref().filter(|_| layout.gpus > 1) {
                    Some(Ok(profile)) => Some(profile),
                    Some(Err(error)) => bail!("no profile could be measured: {error}"),
                    None => None,
                };
                // Releasing the machine panics if the driver refused any call, or saw a race.
                let gpus = machine(layout.gpus)?;
                run(&checkpoint, layout, profile, &gpus, &mut outcome)?;
                match (outcome.outputs.take(), &on_one_gpu) {
                    (outputs, _) if layout.gpus == 1 => on_one_gpu = outputs,
                    (Some(outputs), Some(expected)) => {
                        outcome.distance = Some(outputs.distance(expected)?)
                    }
                    _ => {}
                }
                Ok(())
            })
            .err();
            is_whole |= outcome.units == 1 && layout.gpus > 1;
            has_children |= outcome.children > 0;
            print(outcome);
        }
    }
}

type Run<'a> =
    dyn Fn(&Checkpoint, &Layout, Option<&Profile>, &VirtualGpus, &mut Outcome) -> Result<()> + 'a;

/// The result, with a panic as an error.
fn caught<T>(work: impl FnOnce() -> Result<T>) -> std::result::Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("panic: {}", text.unwrap_or("no message")))
        }
    }
}
