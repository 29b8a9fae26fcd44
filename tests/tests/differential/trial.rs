//! Runs one model under several plans, and compares what its caller sees.

use std::fmt;

use candle_core::{Device, Result};
use candle_nn::VarBuilder;
use shardable::{DeviceMap, Loader, Place};
use tempfile::TempDir;

use crate::caller::{Record, stock};
use crate::case::{Case, follow};
use crate::script::Script;

/// Enough that each unit of nearly any model gets a GPU of its own.
pub const GPUS: usize = 16;

const APART: &str = "apart";
const DEALT: &str = "on two GPUs";
const OFFLOADED: &str = "offloaded";

const NO_OFFLOADED_TRAINING: &str = "gradients cannot pass through an offloaded layer";

/// How many models passed only by each exception to equal bits.
#[derive(Default)]
pub struct Leniency {
    rounded_gradients: usize,
    refused_offload: usize,
}

impl Leniency {
    pub fn add(&mut self, other: Self) {
        self.rounded_gradients += other.rounded_gradients;
        self.refused_offload += other.refused_offload;
    }
}

impl fmt::Display for Leniency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            rounded_gradients,
            refused_offload,
        } = self;
        write!(
            f,
            "{rounded_gradients} rounded a gradient in another way, and {refused_offload} could not train offloaded"
        )
    }
}

struct Runner<'a> {
    case: &'a Case,
    script: &'a Script,
    folder: TempDir,
    loader: Loader,
    /// In the order of calls.
    units: Vec<String>,
}

impl<'a> Runner<'a> {
    fn new(case: &'a Case, script: &'a Script) -> Result<Self> {
        let on_cpu = |vb: VarBuilder| (case.build)(vb, &stock(script, &Device::Cpu)?);
        let folder = case.checkpoint(script);
        let loader = Loader::open(&folder).map_err(candle_core::Error::msg)?;
        let description = loader.describe(on_cpu).map_err(candle_core::Error::msg)?;
        let units = description
            .units()
            .iter()
            .map(|unit| unit.name.clone())
            .collect();
        Ok(Self {
            case,
            script,
            folder,
            loader,
            units,
        })
    }

    fn pinned(&self, place: &dyn Fn(usize) -> Place) -> Loader {
        let units = self.units.iter().enumerate();
        let map = units.fold(DeviceMap::new(), |map, (index, name)| {
            map.pin(name, place(index))
        });
        self.loader.clone().device_map(map)
    }

    /// For each unit, whether it computes on the CPU, since it is offloaded and cannot stream.
    fn on_cpu(&self, place: &dyn Fn(usize) -> Place) -> Result<Vec<bool>> {
        let stock = stock(self.script, &Device::Cpu)?;
        let plan = self
            .pinned(place)
            .plan(|vb| (self.case.build)(vb, &stock))
            .map_err(candle_core::Error::msg)?;
        Ok(plan
            .units()
            .iter()
            .map(|unit| unit.executes == Place::Cpu)
            .collect())
    }

    /// `gpus` are those of the caller's two inputs. A caller on `input_device()` has only its stock on the first.
    fn run(
        &self,
        place: &dyn Fn(usize) -> Place,
        gpus: [usize; 2],
        expected: Option<&Record>,
    ) -> Result<Record> {
        let own = Device::new_cuda(gpus[0])?;
        let stock = stock(self.script, &own)?;
        let loaded = self.pinned(place).load(|vb| (self.case.build)(vb, &stock));
        let mut model = loaded.map_err(candle_core::Error::msg)?;
        let first = if self.script.uses_input_device {
            model.input_device().clone()
        } else {
            own
        };
        // A seed is set on one device, so a caller that sets one has all its inputs there.
        let is_one = gpus[0] == gpus[1] || self.case.kinds.draws;
        let second = if is_one {
            first.clone()
        } else {
            Device::new_cuda(gpus[1])?
        };
        follow(
            &mut **model,
            self.script,
            &stock,
            [&first, &second],
            expected,
        )
    }
}

/// Whether a failure of [`trial`] came only once the model had passed on one GPU.
pub fn needs_several_gpus(failure: &str) -> bool {
    [APART, DEALT, OFFLOADED]
        .iter()
        .any(|run| failure.starts_with(run))
}

/// Runs a model in plain candle, on one GPU, with each unit and each input on a GPU of its own, on two GPUs of which
/// one is the caller's, and with every other unit offloaded. Tells how a run failed, if one did.
pub fn trial(case: &Case, script: &Script) -> std::result::Result<Leniency, String> {
    let during = |run: &'static str| move |error: candle_core::Error| format!("{run}: {error}");
    let runner = Runner::new(case, script).map_err(during("in the dry run"))?;
    // Plain candle draws other numbers from a seed.
    let plain = (!case.kinds.draws)
        .then(|| case.run_plain(script, &runner.folder))
        .transpose()
        .map_err(during("in plain candle"))?;
    let one = runner
        .run(&|_| Place::Gpu(0), [0, 0], plain.as_ref())
        .map_err(during("on one GPU"))?;
    plain
        .map_or(Ok(()), |plain| compare(&one, &plain))
        .map_err(during("on one GPU"))?;

    let mut has_rounded = one.has_rounded;
    let mut check = |found: Record| {
        has_rounded |= found.has_rounded;
        compare(&found, &one)
    };
    let apart = runner.run(
        &|unit| Place::Gpu(1 + unit % (GPUS - 3)),
        [GPUS - 1, GPUS - 2],
        Some(&one),
    );
    apart.and_then(&mut check).map_err(during(APART))?;
    let dealt = runner.run(&|unit| Place::Gpu(unit % 2), [0, 0], Some(&one));
    dealt.and_then(&mut check).map_err(during(DEALT))?;
    let is_refused = match offloaded(&runner, &one) {
        Err(error) if case.kinds.variables && error.to_string().contains(NO_OFFLOADED_TRAINING) => {
            true
        }
        outcome => outcome.map(|()| false).map_err(during(OFFLOADED))?,
    };
    Ok(Leniency {
        rounded_gradients: has_rounded.into(),
        refused_offload: is_refused.into(),
    })
}

fn offloaded(runner: &Runner, expected: &Record) -> Result<()> {
    let resident = |unit: usize| Place::Gpu(1 + unit % 3);
    let alternate = |unit: usize| {
        if unit.is_multiple_of(2) {
            resident(unit)
        } else {
            Place::Cpu
        }
    };
    let on_cpu = runner.on_cpu(&alternate)?;
    // The CPU's generator takes no seed.
    let place = |unit: usize| {
        if on_cpu[unit] && runner.case.kinds.draws {
            resident(unit)
        } else {
            alternate(unit)
        }
    };
    let found = runner.run(&place, [GPUS - 1, GPUS - 2], Some(expected))?;
    compare(&found, expected).or_else(|error| {
        // The CPU rounds sums in another way. The bits must then be those of one GPU with only the same units on the
        // CPU, and the values close to those of one GPU.
        let mixed = |unit: usize| {
            if on_cpu[unit] {
                Place::Cpu
            } else {
                Place::Gpu(0)
            }
        };
        let is_rounding = on_cpu.contains(&true)
            && found.values.len() == expected.values.len()
            && found
                .values
                .iter()
                .zip(&expected.values)
                .all(|(found, expected)| is_close(found.1, expected.1, runner.script))
            && runner
                .run(&mixed, [0, 0], Some(expected))
                .is_ok_and(|mixed| mixed.values == found.values);
        if is_rounding { Ok(()) } else { Err(error) }
    })
}

fn compare(found: &Record, expected: &Record) -> Result<()> {
    let mut pairs = found.values.iter().zip(&expected.values);
    match pairs.find(|(found, expected)| found != expected) {
        Some(((step, found), (_, expected))) => {
            let [found, expected] = [found, expected].map(|bits| f32::from_bits(*bits));
            candle_core::bail!("step {step} reads {found}, and not {expected}")
        }
        None if found.values.len() != expected.values.len() => candle_core::bail!("other shapes"),
        None => Ok(()),
    }
}

/// Whether two floats, given as bits, differ by no more than rounding. That adds up from call to call.
fn is_close(found: u32, expected: u32, script: &Script) -> bool {
    let [x, y] = [found, expected].map(f32::from_bits);
    let room = if script.is_plain {
        f32::EPSILON
    } else {
        1e-4 * (1. + y.abs())
    };
    found.abs_diff(expected) <= 1 || (x - y).abs() <= room
}
