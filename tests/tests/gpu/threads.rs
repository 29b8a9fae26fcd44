//! Threads that share a model, and state that passes between them. The machine fails a test that has a race.

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::toy::{
    Chain, assert_same_when_dealt, bits, chain, dealt, input, linear, list,
};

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
fn a_cache_can_be_dropped_on_a_thread_that_never_used_a_gpu() {
    let gpus = machine(2, GIB);
    let model = dealt(Net::new, 2);
    let live = || [0, 1].map(|gpu| gpus.report().gpu(gpu).live);
    let (before, mut cache) = (live(), vec![None; 4]);
    let expected = bits(&model.step(&mut cache).unwrap());
    on_new_thread(|| drop(cache));
    // The result was in the cache too, so its copy waits for the model's next use, in case it has been written.
    assert_eq!(live(), [before[0] + 4 * expected.len() as u64, before[1]]);
    assert_eq!(model.0.len(), 4);
    assert_eq!(live(), before);
    assert_eq!(bits(&model.step(&mut vec![None; 4]).unwrap()), expected);
}

#[test]
fn a_tensor_of_the_callers_own_handle_can_be_freed_there() {
    let gpus = machine(1, GIB);
    let (model, [own]) = (dealt(Net::new, 1), devices());
    let before = gpus.report().gpu(0).live;
    let tensor = input().to_device(&own).unwrap();
    own.synchronize().unwrap();
    on_new_thread(|| model.free(tensor)).unwrap();
    assert_eq!(gpus.report().gpu(0).live, before);
}

#[test]
fn no_thread_waits_for_a_gpu_during_a_resident_pass() {
    let gpus = machine(4, GIB);
    let (model, mut cache) = (dealt(Net::new, 4), vec![None; 4]);
    gpus.reset();
    model.step(&mut cache).unwrap();
    on_new_thread(|| model.step(&mut cache)).unwrap();
    let output = model.step(&mut cache).unwrap();
    assert_eq!(gpus.report().waits(), 0);
    bits(&output);
    assert_eq!(gpus.report().waits(), 1, "reading the result is a wait");
}

fn quantized(vb: VarBuilder) -> Result<Chain<QMatMul>> {
    chain(vb, |vb| {
        let weight = vb.get((32, 32), "weight")?;
        QMatMul::from_qtensor(QTensor::quantize(&weight, GgmlDType::Q8_0)?)
    })
}

/// candle keeps a scratch buffer for each handle, and has no way to free it.
#[test]
fn later_loads_and_threads_add_no_scratch_buffer() {
    let (gpus, x) = (
        machine(2, GIB),
        Tensor::ones((1, 32), DType::F32, &Device::Cpu).unwrap(),
    );
    let live_after_a_load = || {
        on_new_thread(|| dealt(quantized, 2).forward(&x).map(drop)).unwrap();
        [0, 1].map(|gpu| gpus.report().gpu(gpu).live)
    };
    assert_eq!(live_after_a_load(), live_after_a_load());
}

#[test]
fn threads_share_candles_own_quantized_layer() {
    let gpus = machine(2, GIB);
    let model = dealt(quantized, 2);
    let run = || model.forward(&Tensor::ones((1, 32), DType::F32, &Device::Cpu)?);
    let expected = bits(&run().unwrap());
    gpus.reset();
    let outputs = std::thread::scope(|scope| {
        let threads =
            [(); 2].map(|()| scope.spawn(|| Vec::from_iter((0..10).map(|_| run().unwrap()))));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    assert_eq!(gpus.report().waits(), 0);
    assert!(outputs.iter().all(|output| bits(output) == expected));
}
