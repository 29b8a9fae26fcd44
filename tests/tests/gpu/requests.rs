//! Requests at once, each with a model of its own. The machine fails a test that has a race.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::{Linear, VarBuilder};
use shardable::{Loaded, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{
    Block, Chain, Construct, WIDTH, bits, chain, checkpoint, dealt, input, linear, list, pinned,
};

/// It keeps state in each of the ways that models do, and is not `Clone`.
#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    linear: Linear,
    past: Option<Tensor>,
    cache: KvCache,
    buffer: Tensor,
    locked: Mutex<Option<Tensor>>,
    table: Arc<Tensor>,
    steps: usize,
}

impl Layer {
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let x = (self.linear.forward(x)? + &*self.table)?.tanh()?;
        let (keys, _) = self.cache.append(&x, &x)?;
        self.buffer.slice_set(&x, 0, 2 * self.steps)?;
        self.steps += 1;
        let kept = [
            self.past.replace(x.clone()),
            self.locked.lock().unwrap().replace(x.sin()?),
        ];
        let seen = (keys.sum_keepdim(0)? + self.buffer.sum_keepdim(0)?)?;
        (kept.iter().flatten()).try_fold(x.broadcast_add(&seen)?, |x, kept| x + kept)
    }

    fn spoil_table(&self) -> Result<()> {
        self.table.zero_set()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Layer>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        let table = Arc::new(Tensor::ones((2, WIDTH), DType::F32, vb.device())?);
        let layer = |vb: VarBuilder| {
            Ok(Layer {
                past: None,
                cache: KvCache::new(0, 8),
                buffer: Tensor::zeros((8, WIDTH), DType::F32, vb.device())?,
                locked: Mutex::default(),
                table: table.clone(),
                steps: 0,
                linear: linear(vb)?,
            })
        };
        list(4, vb, layer).map(Self)
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.0 {
            x = layer.forward(&x)?;
        }
        Ok(x)
    }

    fn spoil_table(&self) -> Result<()> {
        for layer in self.0.iter().skip(1).take(1) {
            layer.spoil_table()?;
        }
        Ok(())
    }
}

fn generate(net: &mut Net, start: &Tensor) -> Vec<u32> {
    bits(
        &(0..4)
            .try_fold(start.clone(), |x, _| net.forward(&x))
            .unwrap(),
    )
}

#[test]
fn each_request_gets_what_a_new_model_on_one_gpu_gives() {
    let (_gpus, folder) = (machine(4, GIB), checkpoint(Net::new));
    let load = |place: fn(usize) -> Place| {
        let budgets = "4x1GiB,cpu=1GiB".parse().unwrap();
        pinned(&folder, Net::new, place)
            .max_memory(budgets)
            .load(Net::new)
            .unwrap()
    };
    let start = |model: &Loaded<Net>, request: usize| {
        (input() * request as f64)
            .and_then(|x| x.to_device(model.input_device()))
            .unwrap()
    };
    let expected = [0, 1, 2, 3].map(|request| {
        let mut model = load(|_| Place::Gpu(0));
        let start = start(&model, request);
        generate(&mut model, &start)
    });
    for place in [
        |_| Place::Gpu(0),
        Place::Gpu,
        |unit| Place::Gpu(unit % 2),
        |_| Place::Cpu,
    ] {
        let model = &load(place);
        let serve = |request| generate(&mut model.for_request().unwrap(), &start(model, request));
        for _ in 0..2 {
            let got = std::thread::scope(|scope| {
                [0, 1, 2, 3]
                    .map(|it| scope.spawn(move || serve(it)))
                    .map(|it| it.join().unwrap())
            });
            assert_eq!(got, expected, "{}", model.plan());
        }
    }
}

#[test]
fn a_request_copies_no_weight_and_no_table() -> Result<()> {
    let (gpus, model) = (machine(1, GIB), dealt(Net::new, 1));
    let before = gpus.report().gpu(0).live;
    let request = model.for_request()?;
    assert_eq!(
        gpus.report().gpu(0).live - before,
        4 * (8 * WIDTH * 4) as u64
    );
    drop(request);
    assert_eq!(gpus.report().gpu(0).live, before);
    Ok(())
}

#[test]
fn state_that_requests_would_share_is_an_error() -> Result<()> {
    let _gpus = machine(4, GIB);
    for gpus in [1, 4] {
        let mut model = dealt(Net::new, gpus);
        let mut request = model.for_request()?;
        let outcome = request
            .spoil_table()
            .and_then(|()| request.forward(&input()));
        assert_fails(outcome, "table` was written in place");
        drop(request);
        model.forward(&input())?;
        assert_fails(model.for_request(), "the cache at `0.0.cache");
    }

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Counted(Linear, Arc<Mutex<usize>>);
    let counted = |vb: VarBuilder| chain(vb, |vb| Ok(Counted(linear(vb)?, Arc::default())));
    assert_fails(
        dealt(counted, 2).for_request(),
        "share the `Mutex` in `layers.0`",
    );
    Ok(())
}

#[derive(Shardable)]
#[shard(no_split)]
struct Opaque(#[shard(opaque)] Block);

impl Module for Opaque {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

#[test]
fn layers_that_are_known_by_their_addresses_are_found_in_a_request() -> Result<()> {
    let _gpus = machine(2, GIB);
    let model = dealt(
        |vb: VarBuilder| chain(vb, |vb| Block::new(vb).map(Opaque)),
        2,
    );
    let expected = bits(&model.forward(&input())?);
    assert_eq!(bits(&model.for_request()?.forward(&input())?), expected);
    Ok(())
}

/// It lets no call through until a second has come.
#[derive(Shardable)]
#[shard(no_split)]
struct Meeting(Linear, #[shard(skip)] Arc<Barrier>);

impl Module for Meeting {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.1.wait();
        self.0.forward(x)
    }
}

fn meetings() -> impl Construct<Chain<Meeting>> {
    |vb: VarBuilder| chain(vb, |vb| Ok(Meeting(linear(vb)?, Arc::new(Barrier::new(2)))))
}

#[test]
fn passes_that_wait_for_each_other_are_not_kept_in_line() {
    let (_gpus, model) = (machine(2, GIB), dealt(meetings(), 2));
    let run = || Vec::from_iter((0..20).map(|_| bits(&model.forward(&input()).unwrap())));
    let [one, other] = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(run))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(one, other);
}

#[derive(Shardable)]
#[shard(split)]
struct Looper(Vec<Linear>);

#[shardable]
impl Looper {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(6, vb, linear).map(Self)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.0.iter()).try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    /// Calls the first layer again and again, and tells whether it was stopped before it gave up.
    fn spin(&self, calls: &AtomicUsize, is_stopped: &AtomicBool) -> Result<bool> {
        while !is_stopped.load(Ordering::SeqCst) && calls.fetch_add(1, Ordering::SeqCst) < 100_000 {
            self.0[0].forward(&input())?;
        }
        Ok(is_stopped.load(Ordering::SeqCst))
    }
}

#[test]
fn a_pass_that_loops_on_one_unit_lets_others_through() -> Result<()> {
    let (_gpus, folder) = (machine(2, GIB), checkpoint(Looper::new));
    for (budgets, place) in [
        (
            "2x1GiB",
            (|unit| Place::Gpu(unit / 3)) as fn(usize) -> Place,
        ),
        ("1GiB,cpu=1GiB", |_| Place::Cpu),
    ] {
        let loader = pinned(&folder, Looper::new, place).max_memory(budgets.parse().unwrap());
        let model = loader.load(Looper::new)?;
        let (calls, is_stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let was_stopped = std::thread::scope(|scope| {
            let spinner = scope.spawn(|| model.spin(&calls, &is_stopped));
            while calls.load(Ordering::SeqCst) < 2 {
                std::thread::yield_now();
            }
            model.forward(&input())?;
            is_stopped.store(true, Ordering::SeqCst);
            spinner.join().unwrap()
        })?;
        assert!(was_stopped, "{budgets}");
    }
    Ok(())
}
