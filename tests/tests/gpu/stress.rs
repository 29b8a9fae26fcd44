//! Many threads call one model, while some calls fail or panic halfway. No other call may hang, race or be wrong.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use candle_core::{Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use rayon::prelude::*;
use shardable::nn::{Int8, Linear};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{bits, checkpoint, list, pinned};

const WIDTH: usize = 64;
const LAYERS: usize = 8;
const CALLS: u64 = 48;
const THREADS: u64 = 6;

/// What goes wrong in a request, and at which layer.
#[derive(Clone, Copy, PartialEq, Shardable)]
enum Mishap {
    None,
    Error(usize),
    Panic(usize),
}

#[derive(Shardable)]
#[shard(residual)]
struct Layer(Linear);

impl Layer {
    fn forward(
        &self,
        x: &Tensor,
        at: usize,
        mishap: Mishap,
        past: &mut Option<Tensor>,
    ) -> Result<Tensor> {
        let x = (self.0.forward(x)?.tanh()? + x)?;
        match mishap {
            Mishap::Error(layer) if layer == at => bail!("injected"),
            // Unlike `panic!`, this prints nothing.
            Mishap::Panic(layer) if layer == at => resume_unwind(Box::new(())),
            _ => past
                .replace(x.clone())
                .map_or(Ok(x.clone()), |past| past + x),
        }
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        let layer = |vb: VarBuilder| shardable::nn::linear(WIDTH, WIDTH, vb).map(Layer);
        Ok(Self {
            layers: list(LAYERS, vb.pp("layers"), layer)?,
        })
    }

    fn step(&self, x: &Tensor, mishap: Mishap, cache: &mut [Option<Tensor>]) -> Result<Tensor> {
        let mut x = x.clone();
        for (at, (layer, past)) in self.layers.iter().zip(cache).enumerate() {
            x = layer.forward(&x, at, mishap, past)?;
        }
        Ok(x)
    }
}

/// Two steps on the seed's input, and perhaps a read of a weight outside any call. A mishap gives nothing.
fn request(net: &Net, seed: u64) -> Option<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let x = Tensor::from_iter((0..WIDTH).map(|_| random.f32()), &Device::Cpu)
        .unwrap()
        .unsqueeze(0)
        .unwrap();
    let (layer, reads) = (random.usize(..LAYERS), random.bool());
    let mishap = random
        .choice([
            Mishap::None,
            Mishap::None,
            Mishap::Error(layer),
            Mishap::Panic(layer),
        ])
        .unwrap();
    let mut cache = vec![None; LAYERS];
    let first = net.step(&x, Mishap::None, &mut cache).unwrap();
    let outcome = catch_unwind(AssertUnwindSafe(|| net.step(&first, mishap, &mut cache)));
    let output = match (mishap, outcome) {
        (Mishap::None, Ok(output)) => output.unwrap(),
        (Mishap::Error(_), Ok(Err(error))) if error.to_string().starts_with("injected") => {
            return None;
        }
        (Mishap::Panic(_), Err(_)) => return None,
        (_, outcome) => panic!("seed {seed} gave {outcome:?}"),
    };
    let mut values = bits(&output);
    if reads {
        values.extend(bits(&net.layers[layer].0.weight().unwrap()));
    }
    Some(values)
}

fn stress(reference: Loader, loader: Loader) {
    let reference = reference.load(Net::new).unwrap();
    let expected: Vec<_> = (0..CALLS).map(|seed| request(&reference, seed)).collect();
    let model = loader.load(Net::new).unwrap();
    let check = |seed: u64| {
        assert_eq!(
            request(&model, seed),
            expected[seed as usize],
            "seed {seed}"
        )
    };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(THREADS as usize)
        .build()
        .unwrap();
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || {
                (0..CALLS)
                    .filter(|seed| seed % THREADS == thread)
                    .for_each(check)
            });
        }
        scope.spawn(|| pool.install(|| (0..CALLS).into_par_iter().for_each(check)));
        (0..CALLS).into_par_iter().for_each(check);
    });
}

/// Runs the dense and the 8-bit model under a plan. A hang fails the test, where it would otherwise never end.
fn stress_with(budgets: &'static str, home: Place, place: fn(usize) -> Place) {
    let _gpus = machine(3, GIB);
    let (done, finished) = channel::<()>();
    let work = std::thread::spawn(move || {
        let _done = done;
        let folder = checkpoint(Net::new);
        let loader = |place: &dyn Fn(usize) -> Place| {
            pinned(&folder, Net::new, place).max_memory(budgets.parse().unwrap())
        };
        stress(loader(&|_| home), loader(&place));
        stress(
            loader(&|_| home).quantize(Int8::new()),
            loader(&place).quantize(Int8::new()),
        );
    });
    assert_eq!(
        finished.recv_timeout(Duration::from_secs(600)),
        Err(RecvTimeoutError::Disconnected),
        "it hangs"
    );
    work.join().unwrap();
}

#[test]
fn resident_on_three_gpus() {
    stress_with("3x1GiB", Place::Gpu(0), |unit| Place::Gpu(unit % 3));
}

#[test]
fn offloaded_beside_two_gpus() {
    let place = |unit| {
        [
            Place::Gpu(0),
            Place::Cpu,
            Place::Disk,
            Place::Disk,
            Place::Gpu(1),
            Place::Cpu,
            Place::Cpu,
            Place::Disk,
        ][unit]
    };
    stress_with("0=1GiB,1=1GiB,cpu=1GiB,disk=1GiB", Place::Gpu(0), place);
}

#[test]
fn offloaded_with_no_gpu() {
    stress_with("cpu=1GiB,disk=1GiB", Place::Cpu, |_| Place::Disk);
}
