//! State that passes between threads. The machine fails a test that has a race.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_violation, machine};
use shardable_tests::toy::{assert_same_when_dealt, bits, dealt, input, linear, list};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn forward(&self, x: &Tensor, past: &mut Option<Tensor>) -> Result<Tensor> {
        let x = self.0.forward(x)?;
        past.replace(x.clone())
            .map_or(Ok(x.clone()), |past| past + x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Layer>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(4, vb, |vb| linear(vb).map(Layer)).map(Self)
    }

    fn step(&self, cache: &mut [Option<Tensor>]) -> Result<Tensor> {
        self.0
            .iter()
            .zip(cache)
            .try_fold(input(), |x, (layer, past)| layer.forward(&x, past))
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn the_steps_of_a_generation_may_run_on_different_threads() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        let mut cache = vec![None; 4];
        net.step(&mut cache)?;
        for _ in 0..3 {
            on_new_thread(|| net.step(&mut cache).map(drop))?;
        }
        on_new_thread(|| net.step(&mut cache))
    });
}

#[test]
fn a_cache_can_be_freed_on_a_thread_that_never_used_a_gpu() {
    let gpus = machine(2, GIB);
    let model = dealt(Net::new, 2);
    let before = gpus.report().gpu(0).live;
    let mut cache = vec![None; 4];
    model.step(&mut cache).unwrap();
    on_new_thread(|| model.free(cache)).unwrap();
    assert_eq!(gpus.report().gpu(0).live, before);
}

#[test]
fn a_served_model_survives_a_cache_that_is_plainly_dropped_there() {
    let gpus = machine(2, GIB);
    let model = dealt(Net::new, 2);
    let mut cache = vec![None; 4];
    let expected = on_new_thread(|| bits(&model.step(&mut cache).unwrap()));
    on_new_thread(|| drop(cache));
    assert_violation(&gpus, "has not used a GPU");
    assert_eq!(bits(&model.step(&mut vec![None; 4]).unwrap()), expected);
}
