//! The [`Kit`] checks a model at every cut, under CPU offload and under disk offload.
//!
//! A check that cannot run on this machine fails. With no GPUs, run the tests through
//! `cargo shard-lint simulate --compute`. On virtual GPUs a race fails a check too.

mod trial;

use std::collections::BTreeSet;
use std::fmt;

use candle_core::{DType, Device, Tensor};
use shardable_planner::{MaxMemory, Place, Unit};

use self::trial::Trial;
use crate::constructor::{Construct, Constructor, boxed};
use crate::error::with_sources;
use crate::hardware;
use crate::visit::tensors_of;
use crate::{Loader, Shardable};

/// The second pass meets whatever the first left in caches and offload buffers.
const PASSES: usize = 2;
const UNLIMITED: u64 = 1 << 50;
const SPLIT_IT: &str = "Declare the owner of its layers `#[shard(split)]`";

type Run<'a, M> = Box<dyn Fn(&mut M) -> candle_core::Result<Vec<Tensor>> + 'a>;

/// Loads a model under many plans, and compares each one's outputs with those on a single device.
///
/// ```no_run
/// # use candle_core::{DType, Device, Module, Tensor};
/// # let construct = |vb: candle_nn::VarBuilder| candle_nn::linear(8, 8, vb);
/// use shardable::Loader;
/// use shardable::testing::Kit;
///
/// let input = Tensor::ones((1, 8), DType::F32, &Device::Cpu)?;
/// let kit = Kit::new(Loader::open("tests/tiny-model")?, construct, |model| model.forward(&input));
/// println!("{}", kit.all()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Kit<'a, M> {
    loader: Loader,
    construct: Box<Construct<'a, M>>,
    run: Run<'a, M>,
    tolerance: f64,
}

/// What a check covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The plans that ran.
    pub plans: usize,
    /// Those whose values were compared. On virtual GPUs that do not compute, only shapes are.
    pub compared: usize,
}

/// Why a check failed, or could not run.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

/// An output, read back to the host.
struct Output {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl<'a, M: Shardable> Kit<'a, M> {
    /// `construct` builds the model, as for a [`Loader`]. `run` calls the model and returns the tensors to compare:
    /// one, or any tuple, list or struct of them.
    ///
    /// `run` is called twice on each loaded model. The loader's budgets and device map are replaced.
    pub fn new<O: Shardable>(
        loader: Loader,
        construct: impl Constructor<M> + 'a,
        run: impl Fn(&mut M) -> candle_core::Result<O> + 'a,
    ) -> Self {
        Self {
            loader,
            construct: Box::new(move |vb| construct(vb).map_err(boxed)),
            run: Box::new(move |model| run(model).map(|outputs| tensors_of(&outputs))),
            tolerance: 1e-5,
        }
    }

    /// Lets a value differ from the expected `x` by `tolerance * (1 + |x|)`. The default is 1e-5.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.tolerance = tolerance;
        self
    }

    /// Runs the three checks.
    pub fn all(&self) -> Result<Report, Failure> {
        Ok(self
            .every_cut()?
            .and(self.cpu_offload()?)
            .and(self.disk_offload()?))
    }

    /// Splits the model over two GPUs at each place where it can be cut. That separates every pair
    /// of its units at least once. Then it puts the children that are declared `apart` on the second GPU.
    pub fn every_cut(&self) -> Result<Report, Failure> {
        let budgets = gpus(2, "cutting a model")?;
        let ordinals: Vec<_> = budgets
            .gpus()
            .map(|(ordinal, _)| Place::Gpu(ordinal))
            .collect();
        let units = self.units()?;
        let trials: Vec<_> = (1..units.len())
            .filter(|&cut| !units[cut].glued)
            .map(|cut| {
                Trial::new(
                    format!(
                        "cut between `{}` and `{}`",
                        units[cut - 1].name,
                        units[cut].name
                    ),
                    (0..units.len())
                        .map(|i| ordinals[usize::from(i >= cut)])
                        .collect(),
                )
            })
            .chain(Trial::of_children(&units, ordinals[0], ordinals[1]))
            .collect();
        if trials.is_empty() {
            return Err(Failure(format!(
                "this model cannot be cut anywhere. {SPLIT_IT}"
            )));
        }
        self.check(&budgets, ordinals[0], &units, &trials)
    }

    /// Streams weights from host memory to a GPU: first with every unit offloaded, then with alternate units, and then
    /// with only the children that are declared `apart`.
    pub fn cpu_offload(&self) -> Result<Report, Failure> {
        self.offload(gpus(1, "CPU offload")?.cpu(UNLIMITED), Place::Cpu)
    }

    /// Like `cpu_offload`, but streams from disk: to the CPU, and also to a GPU if there is one.
    pub fn disk_offload(&self) -> Result<Report, Failure> {
        let with_disk = |budgets: MaxMemory| budgets.cpu(UNLIMITED).disk(UNLIMITED);
        let report = self.offload(with_disk(MaxMemory::new()), Place::Disk)?;
        if free_gpus()?.is_empty() {
            return Ok(report);
        }
        Ok(report.and(self.offload(with_disk(gpus(1, "disk offload")?), Place::Disk)?))
    }

    /// Checks that the model gives the same values for a prompt in chunks as for the whole, which some masks do not
    /// allow.
    ///
    /// `read` is given a newly loaded model and the size of a chunk. It passes `ids` by
    /// [`in_chunks`](crate::in_chunks), with an empty cache, and returns what must not depend on that size, such as the
    /// logits of the last position. The sizes are 1, 2, 3 and a little over half of `ids`. They are tried on one
    /// device, and then over two GPUs if there are two. Sums are rounded in another order, so 16-bit floats need a
    /// [`tolerance`](Self::tolerance).
    pub fn chunks<O: Shardable>(
        &self,
        ids: &Tensor,
        read: impl Fn(&mut M, usize) -> candle_core::Result<O>,
    ) -> Result<Report, Failure> {
        let length = ids.dim(1).ok().filter(|length| *length >= 4).ok_or_else(|| {
            Failure(format!(
                "to try chunks, the ids need the shape (batch, length) and at least 4 tokens, and not {:?}",
                ids.shape()
            ))
        })?;
        let (units, count) = (self.units()?, free_gpus()?.len().min(2));
        let budgets = gpus(count, "chunks")?;
        let devices: Vec<_> = budgets.gpus().map(|(gpu, _)| Place::Gpu(gpu)).collect();
        let home = devices.first().copied().unwrap_or(Place::Cpu);
        let mut layouts = vec![(format!("on {home}"), vec![home; units.len()])];
        let cuts = (1..units.len()).filter(|&cut| !units[cut].glued);
        if let (Some(cut), 2) = (cuts.min_by_key(|cut| cut.abs_diff(units.len() / 2)), count) {
            let places = (0..units.len()).map(|unit| devices[usize::from(unit >= cut)]);
            layouts.push(("on two GPUs".into(), places.collect()));
        }
        let outputs = |places: &[Place], size| {
            let run = |model: &mut M| read(model, size).map(|outputs| tensors_of(&outputs));
            without_races(|| {
                self.outputs(
                    &budgets,
                    &units,
                    &Trial::new(String::new(), places.to_vec()),
                    &run,
                    1,
                )
            })
        };
        let expected = outputs(&layouts[0].1, length)
            .map_err(|error| Failure(format!("with the whole prompt on {home}: {error}")))?;
        let tolerance = self.tolerance_on(home, &expected)?;
        let sizes = BTreeSet::from([1, 2, 3, length / 2 + 1]);
        for (title, places) in &layouts {
            for &size in &sizes {
                let outcome = outputs(places, size)
                    .and_then(|got| compare(&got, &expected, tolerance, "for the whole prompt"));
                outcome.map_err(|error| {
                    Failure(format!(
                        "in chunks of {size} {title}: {error}. A chunk's mask must cover the cached tokens and its \
                         own, and its positions must begin at its offset"
                    ))
                })?;
            }
        }
        Ok(Report::of(layouts.len() * sizes.len(), tolerance))
    }

    fn offload(&self, budgets: MaxMemory, store: Place) -> Result<Report, Failure> {
        let home = budgets
            .gpus()
            .next()
            .map_or(Place::Cpu, |(ordinal, _)| Place::Gpu(ordinal));
        let units = self.units()?;
        let can_stream = |unit: &Unit| !unit.resident && !has_tied_weight(unit, &units);
        let trial = |which: &str, every: usize| Trial {
            title: format!("{which} unit offloaded to {store} and run on {home}"),
            // Units that are glued together, as by a lock that they share, are kept in one place.
            places: (units.chunk_by(|_, next| next.glued).enumerate())
                .flat_map(|(i, run)| {
                    let is_offloaded = i % every == 0 && run.iter().all(can_stream);
                    vec![if is_offloaded { store } else { home }; run.len()]
                })
                .collect(),
            children: None,
        };
        let mut trials = vec![trial("every", 1), trial("every other", 2)];
        trials.retain(|trial| trial.places.contains(&store));
        trials.extend(Trial::of_children(&units, home, store));
        if trials.is_empty() {
            return Err(Failure(format!(
                "no unit of this model can be offloaded. {SPLIT_IT}"
            )));
        }
        self.check(&budgets, home, &units, &trials)
    }

    fn units(&self) -> Result<Vec<Unit>, Failure> {
        Ok(self
            .loader
            .describe(&self.construct)
            .map_err(failure)?
            .units()
            .to_vec())
    }

    fn check(
        &self,
        budgets: &MaxMemory,
        home: Place,
        units: &[Unit],
        trials: &[Trial],
    ) -> Result<Report, Failure> {
        let outputs = |trial: &Trial| {
            without_races(|| self.outputs(budgets, units, trial, &self.run, PASSES))
        };
        let expected = outputs(&Trial::new(String::new(), vec![home; units.len()]))
            .map_err(|error| Failure(format!("with the whole model on {home}: {error}")))?;
        let tolerance = self.tolerance_on(home, &expected)?;
        for trial @ Trial { title, .. } in trials {
            outputs(trial)
                .and_then(|got| compare(&got, &expected, tolerance, "on a single device"))
                .map_err(|error| Failure(format!("{title}: {error}")))?;
        }
        Ok(Report::of(trials.len(), tolerance))
    }

    /// How far values may be from the expected ones, if the device gives any.
    fn tolerance_on(&self, home: Place, expected: &[Output]) -> Result<Option<f64>, Failure> {
        if expected.iter().all(|output| output.values.is_empty()) {
            return Err(Failure(
                "the closure that runs the model returned no tensor to compare".into(),
            ));
        }
        let computes = computes(&hardware::open(home).map_err(failure)?).map_err(failure)?;
        Ok(computes.then_some(self.tolerance))
    }

    /// The outputs of all passes, with each unit kept in its place.
    fn outputs(
        &self,
        budgets: &MaxMemory,
        units: &[Unit],
        trial: &Trial,
        run: &dyn Fn(&mut M) -> candle_core::Result<Vec<Tensor>>,
        passes: usize,
    ) -> Result<Vec<Output>, Failure> {
        let loader = self
            .loader
            .clone()
            .max_memory(budgets.clone())
            .device_map(trial.device_map(units));
        let mut model = loader.try_load(&self.construct).map_err(failure)?;
        trial.require_followed(model.plan())?;
        let mut outputs = Vec::new();
        for _ in 0..passes {
            for tensor in run(&mut model).map_err(failure)? {
                outputs.push(read_back(&tensor).map_err(failure)?);
            }
        }
        Ok(outputs)
    }
}

/// Whether a unit shares a weight with another. Such a unit is never streamed: pinned to host memory, it would compute
/// on the CPU, which rounds differently from a GPU.
fn has_tied_weight(unit: &Unit, all: &[Unit]) -> bool {
    let weights = || {
        all.iter()
            .flat_map(|unit| &unit.tensors)
            .filter(|tensor| !tensor.shape.is_empty())
    };
    let users = |key: &str| weights().filter(|other| other.key == key).count();
    unit.tensors.iter().any(|tensor| users(&tensor.key) > 1)
}

fn failure(error: impl std::error::Error) -> Failure {
    Failure(with_sources(&error))
}

/// Fails if virtual GPUs saw a race during `work`. Its values may well be right, by luck.
#[cfg(feature = "cuda")]
fn without_races<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let (outcome, races) = shardable_simulator::races_during(work).map_err(failure)?;
    match races.first() {
        Some(race) if outcome.is_ok() => Err(Failure(format!(
            "a race: {race}. Move tensors with `shardable::transfer`, between GPUs and also between your own \
             handle of a GPU and the model's"
        ))),
        _ => outcome,
    }
}

#[cfg(not(feature = "cuda"))]
fn without_races<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    work()
}

fn free_gpus() -> Result<Vec<(usize, u64)>, Failure> {
    let free = hardware::free_memory().map_err(failure)?;
    Ok(free.gpus().filter(|&(_, bytes)| bytes > 0).collect())
}

/// Budgets for exactly `count` GPUs.
fn gpus(count: usize, purpose: &str) -> Result<MaxMemory, Failure> {
    let free = free_gpus()?;
    let Some(chosen) = free.get(..count) else {
        return Err(Failure(format!(
            "{purpose} needs {count} of this machine's GPUs, and it has {}. Use virtual ones: \
             `cargo shard-lint simulate --gpus 2x24GiB --compute -- test --features shardable/cuda`",
            free.len()
        )));
    };
    Ok(chosen
        .iter()
        .fold(MaxMemory::new(), |budgets, &(ordinal, bytes)| {
            budgets.gpu(ordinal, bytes)
        }))
}

/// Whether arithmetic on a device gives results. A virtual GPU's does so only on request.
fn computes(device: &Device) -> candle_core::Result<bool> {
    Ok(Tensor::new(&[3f32], device)?.sqr()?.to_vec1::<f32>()? == [9.])
}

fn read_back(tensor: &Tensor) -> candle_core::Result<Output> {
    let host = tensor.to_device(&Device::Cpu)?;
    Ok(Output {
        shape: tensor.dims().to_vec(),
        values: host.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?,
    })
}

/// Compares shapes, and values too if there is a tolerance. `origin` says where the expected ones are from.
fn compare(
    got: &[Output],
    expected: &[Output],
    tolerance: Option<f64>,
    origin: &str,
) -> Result<(), Failure> {
    if got.len() != expected.len() {
        return Err(Failure(format!(
            "{} outputs in all, instead of {}",
            got.len(),
            expected.len()
        )));
    }
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        if got.shape != expected.shape {
            return Err(Failure(format!(
                "output {index} has shape {:?} instead of {:?}",
                got.shape, expected.shape
            )));
        }
        let Some(tolerance) = tolerance else { continue };
        let close = |a: f64, b: f64| {
            a == b || (b.is_finite() && (a - b).abs() <= tolerance * (1. + b.abs()))
        };
        let mut pairs = got.values.iter().zip(&expected.values).enumerate();
        if let Some((element, (a, b))) = pairs.find(|(_, (a, b))| !close(**a, **b)) {
            return Err(Failure(format!(
                "element {element} of output {index} is {a}, and {b} {origin}"
            )));
        }
    }
    Ok(())
}

impl Report {
    fn of(plans: usize, tolerance: Option<f64>) -> Self {
        Self {
            plans,
            compared: tolerance.map_or(0, |_| plans),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            plans: self.plans + other.plans,
            compared: self.compared + other.compared,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} plans ran; values were compared under {}",
            self.plans, self.compared
        )?;
        if self.compared < self.plans {
            f.write_str(
                ". Under the rest only shapes were, since these virtual GPUs do not compute: \
                 give `simulate` the flag `--compute`",
            )?;
        }
        Ok(())
    }
}

/// As a failed test prints it.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<M> fmt::Debug for Kit<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kit")
            .field("loader", &self.loader)
            .finish_non_exhaustive()
    }
}
