//! Runs the constructor on weights that take no memory, and records what it asks for.
//!
//! Each weight is one zero, broadcast. That zero is a variable, so whatever is computed from it
//! carries its origin in candle's gradient graph.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::cpu_backend::CpuDevice;
use candle_core::quantized::QTensor;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Device, Layout, Result, Shape, Tensor, TensorId, Var,
};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};

use crate::constructor::{BoxedError, Construct};
use crate::error::causes;
use crate::internals::storage_address;
use crate::nn::{Blocks, Context, Options, Packed, Stage};
use crate::sync::lock;
use crate::weights::{Mapped, Source, bytes_on_gpu};

/// One weight that the constructor asked for.
pub(crate) struct Request {
    /// The checkpoint's name for it, or a [second name](Form::second_name).
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub bytes: u64,
    pub form: Form,
    pub(super) variable: TensorId,
    /// Keeps the storage's address from being reused.
    storage: Tensor,
    witness: Weak<()>,
}

/// What a weight is loaded as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Dense,
    /// Blocks, in one of our own layers.
    Packed,
    /// Blocks, in a `QTensor` that the model keeps.
    Kept,
}

impl Form {
    /// A GGUF tensor counts as two weights if it is loaded in two forms, such as an embedding that is also the head.
    /// One form keeps the tensor's name, and this gives the name of the other.
    pub fn second_name(self, name: &str) -> String {
        match self {
            Self::Dense => name.into(),
            Self::Packed => format!("{name}#packed"),
            Self::Kept => format!("{name}#kept"),
        }
    }
}

impl Request {
    pub fn is_packed(&self) -> bool {
        self.form != Form::Dense
    }

    /// Whether it has a second name.
    pub fn is_second(&self) -> bool {
        self.is_packed() && self.name.ends_with(&self.form.second_name(""))
    }

    /// Whether the weight, or anything computed from it, still exists.
    pub(super) fn is_held(&self) -> bool {
        self.witness.strong_count() > 0
    }
}

/// Rides in the gradient graph of everything made from one weight, and dies with the last of those.
struct Witness {
    _alive: Arc<()>,
    /// The shape of its result, which is all zeros.
    shape: Shape,
}

impl CustomOp1 for Witness {
    fn name(&self) -> &'static str {
        "shardable-witness"
    }

    fn cpu_fwd(&self, zero: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        let count = self.shape.elem_count();
        let zeros = match zero {
            CpuStorage::BF16(_) => CpuStorage::BF16(untouched_zeros(count)?),
            CpuStorage::F16(_) => CpuStorage::F16(untouched_zeros(count)?),
            CpuStorage::F32(_) => CpuStorage::F32(untouched_zeros(count)?),
            other => CpuDevice.zeros_impl(&self.shape, other.dtype())?,
        };
        Ok((zeros, self.shape.clone()))
    }

    fn cuda_fwd(&self, zero: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        Ok((
            zero.device().zeros_impl(&self.shape, zero.dtype())?,
            self.shape.clone(),
        ))
    }
}

/// The system gives these no memory until they are written.
fn untouched_zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count).map_err(|()| {
        candle_core::Error::Msg(format!(
            "no address space for a stand-in of {count} elements"
        ))
    })
}

/// The name and the shape of a tensor that was asked for, and that is absent or has another shape.
type Fault = (String, Option<Vec<usize>>);

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    faults: Vec<Fault>,
    scaled: HashMap<String, String>,
}

/// Leaves out the `QTensor`s that were only passed on, and tells apart the forms of one GGUF tensor.
fn as_loaded(mut requests: Vec<Request>, source: &Source) -> Vec<Request> {
    if source.weights.checkpoint.gguf().is_some() {
        requests.retain(|request| request.form != Form::Kept || request.is_held());
        let asked: HashSet<_> = requests
            .iter()
            .map(|it| (it.name.clone(), it.form))
            .collect();
        for request in &mut requests {
            let mut earlier = [Form::Dense, Form::Packed]
                .into_iter()
                .take_while(|form| *form != request.form);
            if earlier.any(|form| asked.contains(&(request.name.clone(), form))) {
                request.name = request.form.second_name(&request.name);
            }
        }
    }
    requests
}

/// The backend of a dry run.
pub(super) struct DryRun {
    source: Source,
    device: Device,
    /// If set, faults are noted and passed over, except under these names, which the constructor only probes.
    probed: Option<HashSet<String>>,
    /// Whether each stand-in is contiguous, as some operations demand. That costs address space.
    is_dense: bool,
    log: Mutex<Log>,
}

impl Stage for DryRun {
    fn dense(&self, name: &str, dtype: DType) -> Result<Tensor> {
        self.check(name, None)?;
        self.stand_in(name, &self.source.weights.entry(name)?.shape, dtype, None)
    }

    fn quantized(&self, mut weight: Mapped) -> Result<QTensor> {
        let entry = self.source.weights.entry(&weight.name)?;
        let size = (Form::Kept, bytes_on_gpu(entry.bytes(), weight.dtype));
        weight.stand_in =
            Some(self.stand_in(&weight.name, &entry.shape, DType::F32, Some(size))?);
        weight.into_tensor()
    }

    fn scale(&self, weight: &str, scales: &str) {
        lock(&self.log).scaled.insert(weight.into(), scales.into());
    }

    /// Each stored tensor gets a stand-in, which is charged at its packed size.
    fn packed(&self, blocks: Blocks, dtype: DType) -> Result<Packed> {
        let mut others = Vec::new();
        for stored in &blocks.tensors {
            self.check(&stored.name, Some(&stored.shape))?;
            others.push(self.stand_in(
                &stored.name,
                &stored.shape,
                DType::F32,
                Some((Form::Packed, stored.bytes)),
            )?);
        }
        Ok(Packed::planned(blocks, dtype, others.remove(0), others))
    }
}

impl DryRun {
    fn check(&self, name: &str, shape: Option<&[usize]>) -> Result<()> {
        self.source.weights.check(name, shape).or_else(|error| {
            lock(&self.log)
                .faults
                .push((name.into(), shape.map(<[_]>::to_vec)));
            if self
                .probed
                .as_ref()
                .is_some_and(|probed| !probed.contains(name))
            {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    fn stand_in(
        &self,
        name: &str,
        shape: &[usize],
        dtype: DType,
        packed: Option<(Form, u64)>,
    ) -> Result<Tensor> {
        let (variable, witness) = (Var::zeros((), dtype, &self.device)?, Arc::new(()));
        let zero = variable.apply_op1(Witness {
            _alive: witness.clone(),
            shape: if self.is_dense {
                shape.into()
            } else {
                ().into()
            },
        })?;
        let dense = shape
            .iter()
            .fold(dtype.size_in_bytes() as u64, |bytes, len| {
                bytes.saturating_mul(*len as u64)
            });
        let (form, bytes) = packed.unwrap_or((Form::Dense, dense));
        lock(&self.log).requests.push(Request {
            name: name.into(),
            shape: shape.to_vec(),
            dtype,
            bytes,
            form,
            variable: variable.id(),
            storage: zero.detach(),
            witness: Arc::downgrade(&witness),
        });
        zero.broadcast_as(shape)
    }
}

struct Backend(Arc<DryRun>);

impl SimpleBackend for Backend {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, _: &Device) -> Result<Tensor> {
        if !self.0.source.is_fresh(name) {
            self.0.check(name, Some(shape.dims()))?;
        }
        self.0.stand_in(name, shape.dims(), dtype, None)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, _: &Device) -> Result<Tensor> {
        self.0.dense(name, dtype)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        Context::probe(&self.0.source.weights, name)
    }
}

/// What a dry run built.
pub(super) struct Built<M> {
    pub model: M,
    pub requests: Vec<Request>,
    /// For each weight that is read with its scales applied, the name of the tensor of scales.
    pub scaled: HashMap<String, String>,
    /// It lives for as long as anything keeps the `VarBuilder`.
    pub backend: Weak<DryRun>,
}

/// Builds the model with no weights. If it cannot, the error lists every tensor that is missing or misshapen.
pub(super) fn dry_run<M>(
    source: &Source,
    options: &Options,
    gpu: &dyn Fn() -> Option<Device>,
    construct: &Construct<'_, M>,
) -> crate::error::Result<Built<M>> {
    let attempt = |device: &Device, is_dense, probed| {
        let run = Arc::new(DryRun {
            source: source.clone(),
            device: device.clone(),
            probed,
            is_dense,
            log: Mutex::default(),
        });
        let builder =
            VarBuilder::from_backend(Box::new(Backend(run.clone())), source.dtype, device.clone());
        let context = Context {
            source: source.clone(),
            options: options.clone(),
            stage: run.clone(),
        };
        let model = context.during(|| construct(builder));
        let log = std::mem::take(&mut *lock(&run.log));
        (model.map(|model| (model, Arc::downgrade(&run))), log)
    };
    // Runs the constructor as if the checkpoint had all that it needs. Gives whether it then succeeds, and the error
    // that lists what it needed.
    let without_faults = |failed: &Failed| {
        // The constructor went on after each fault but the last, so those were probes for optional weights.
        let (_, probes) = failed.faults.split_last()?;
        let probed: HashSet<_> = probes.iter().map(|(name, _)| name.clone()).collect();
        let (model, log) = attempt(&failed.device, failed.is_dense, Some(probed.clone()));
        let needed = log.faults.iter().filter(|(name, _)| !probed.contains(name));
        let needed = needed.map(|(name, shape)| (name.as_str(), shape.as_deref()));
        Some((
            model.is_ok(),
            source.weights.checkpoint.require(needed).err()?,
        ))
    };
    // A constructor may need contiguous weights, or insist on a GPU.
    let mut failures = Vec::new();
    let devices = std::iter::once(Device::Cpu).chain(std::iter::once_with(gpu).flatten());
    for (device, is_dense) in devices.flat_map(|device| [(device.clone(), false), (device, true)]) {
        let (outcome, log) = attempt(&device, is_dense, None);
        let failed = match outcome {
            Ok((model, backend)) => {
                return Ok(Built {
                    model,
                    requests: as_loaded(log.requests, source),
                    scaled: log.scaled,
                    backend,
                });
            }
            Err(error) => Failed {
                device,
                is_dense,
                error,
                progress: log.requests.len(),
                faults: log.faults,
            },
        };
        if failed.passes_on_last_fault()
            && let Some((_, mismatch)) = without_faults(&failed)
        {
            return Err(mismatch.into());
        }
        failures.push(failed);
    }
    // The constructor may have put a fault in words of its own. Then it succeeds once the faults are gone.
    let mismatch = (failures.iter().filter_map(without_faults)).find(|(succeeds, _)| *succeeds);
    let furthest = failures.into_iter().rev().max_by_key(|it| it.progress);
    let error = furthest.expect("the CPU is always tried").error;
    Err(match mismatch {
        Some((_, mismatch)) => crate::Error::mismatch(mismatch, error),
        None => crate::Error::constructor(error),
    })
}

/// A run in which the constructor failed.
struct Failed {
    device: Device,
    is_dense: bool,
    error: BoxedError,
    /// How many weights it was given.
    progress: usize,
    faults: Vec<Fault>,
}

impl Failed {
    /// Whether its error is the one that it was given for the last fault, under any number of contexts.
    fn passes_on_last_fault(&self) -> bool {
        let Some((name, shape)) = self.faults.last() else {
            return false;
        };
        causes(&*self.error).any(|cause| match cause.downcast_ref() {
            Some(candle_core::Error::CannotFindTensor { path }) => path == name,
            Some(candle_core::Error::UnexpectedShape { expected, .. }) => {
                Some(expected.dims()) == shape.as_deref()
            }
            _ => false,
        })
    }
}

/// Where a tensor of the dry model came from.
pub(super) enum Provenance {
    /// It is the weight of this request, or a view of it.
    View(usize),
    /// It was computed from these requests; from none if it is a buffer.
    Computed(Vec<usize>),
}

/// Finds the [`Provenance`] of tensors.
pub(super) struct Tracer {
    by_storage: HashMap<usize, usize>,
    by_variable: HashMap<TensorId, usize>,
}

impl Tracer {
    pub fn new(requests: &[Request]) -> Self {
        let numbered = || requests.iter().zip(0..);
        Self {
            by_storage: numbered()
                .map(|(request, index)| (storage_address(&request.storage), index))
                .collect(),
            by_variable: numbered()
                .map(|(request, index)| (request.variable, index))
                .collect(),
        }
    }

    pub fn trace(&self, tensor: &Tensor) -> Provenance {
        if let Some(request) = self.by_storage.get(&storage_address(tensor)) {
            return Provenance::View(*request);
        }
        Provenance::Computed(self.sources(tensor))
    }

    pub fn is_view(&self, tensor: &Tensor) -> bool {
        self.by_storage.contains_key(&storage_address(tensor))
    }

    /// The requests in a tensor's graph.
    pub fn sources(&self, tensor: &Tensor) -> Vec<usize> {
        let nodes = tensor.sorted_nodes();
        let mut sources: Vec<_> = nodes
            .iter()
            .filter_map(|node| self.by_variable.get(&node.id()).copied())
            .collect();
        sources.sort_unstable();
        sources
    }
}
