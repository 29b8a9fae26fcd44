//! Several GPUs work at once. Times are virtual, so they are the same in every run. `benches/speed.rs` has the figures.

use std::path::Path;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loaded, Place, Shardable, Workload, shardable};
use shardable_models::generation::{Greedy, LanguageModel};
use shardable_models::llama::{Cache, Llama};
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::speed::{
    decode, llama, on_threads, random_plans, rank_correlations, read_prompt, seconds,
    timed_machine, tokens,
};
use shardable_tests::toy::{checkpoint, list, pinned};

const CARDS: &str = "4xRTX A6000";
/// Its head is tied, and so goes back to the first GPU.
const TIED: &str = "llama-3.2-1b";

/// How many times as quick the work is on four GPUs as on one.
fn gain<T>(checkpoint: &Path, work: impl Fn(&Loaded<Llama>) -> Result<T>) -> f64 {
    let [one, four] = ["44GiB", "4x44GiB"].map(|budgets| {
        let (gpus, model) = (timed_machine(CARDS), llama(checkpoint, budgets, |it| it));
        seconds(&gpus, || work(&model))
    });
    one / four
}

/// The devices that callers make their inputs on.
const HOMES: [fn(&Loaded<Llama>) -> Device; 3] = [
    |model| model.input_device().clone(),
    |_| Device::new_cuda(0).unwrap(),
    |_| Device::Cpu,
];

#[test]
fn chunks_overlap_with_a_tied_head_wherever_the_results_go() {
    let checkpoint = sparse_checkpoint(TIED);
    for home in HOMES {
        let gain = gain(checkpoint.path(), |model| {
            let (ids, mut cache, mut all) = (tokens(4096, &home(model)), Cache::default(), vec![]);
            shardable::in_chunks(&ids, 256, |chunk, _| {
                all.push(model.step(chunk, &mut cache)?);
                Ok(())
            })?;
            Tensor::cat(&all, 0)
        });
        assert!(gain > 2.4, "{gain}");
    }
}

#[test]
fn a_barrier_after_each_chunk_loses_the_gain() {
    let gain = gain(sparse_checkpoint(TIED).path(), |model| {
        let ids = tokens(4096, model.input_device());
        read_prompt(model, &ids, 256, |logits| logits.sum_all().map(drop))
    });
    assert!(gain < 1.05, "{gain}");
}

#[test]
fn generation_reads_its_prompt_in_chunks() {
    let gain = gain(sparse_checkpoint("llama-3.1-8b").path(), |model| {
        let ids = tokens(8192, &Device::Cpu);
        Greedy::new(&**model, &ids, None).next().unwrap()
    });
    assert!(gain > 2.9, "{gain}");
}

#[derive(Shardable)]
#[shard(no_split)]
struct Biased(Linear);

impl Biased {
    fn forward(&self, x: &Tensor, bias: &Tensor) -> Result<Tensor> {
        (0..8).try_fold(x.clone(), |x, _| self.0.forward(&x))? + bias
    }
}

/// Every layer takes one tensor of the caller's, or one that was made for it on the host.
#[derive(Shardable)]
#[shard(split)]
struct Masked(Vec<Biased>);

#[shardable]
impl Masked {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(4, vb, |vb| {
            candle_nn::linear_no_bias(1024, 1024, vb).map(Biased)
        })
        .map(Self)
    }

    fn forward(&self, x: &Tensor, is_from_host: bool) -> Result<Tensor> {
        let mut y = x.clone();
        for (index, layer) in self.0.iter().enumerate() {
            let bias = match is_from_host && index == 3 {
                true => Tensor::zeros(x.shape(), DType::F32, &Device::Cpu)?,
                false => x.clone(),
            };
            y = layer.forward(&y, &bias)?;
        }
        Ok(y)
    }
}

#[test]
fn an_argument_of_later_layers_does_not_hold_up_the_next_chunk() -> Result<()> {
    let folder = checkpoint(Masked::new);
    let gpus = timed_machine("4xRTX 3060 (arithmetic 5TFLOPS)");
    let time = |count: usize, is_from_host| {
        let model =
            pinned(&folder, Masked::new, |unit| Place::Gpu(unit % count)).load(Masked::new)?;
        let x = Tensor::zeros((1, 16 * 64, 1024), DType::F32, model.input_device())?;
        let read = || shardable::in_chunks(&x, 64, |x, _| model.forward(x, is_from_host));
        Result::Ok(seconds(&gpus, read))
    };
    for is_from_host in [false, true] {
        let gain = time(1, is_from_host)? / time(4, is_from_host)?;
        assert!(gain > 3., "{gain}");
    }
    Ok(())
}

#[test]
fn clients_go_through_the_gpus_one_behind_the_other() {
    let checkpoint = sparse_checkpoint(TIED);
    let gpus = timed_machine(CARDS);
    let time = |budgets, clients, home: fn(&Loaded<Llama>) -> Device| {
        let model = llama(checkpoint.path(), budgets, |it| it);
        let home = home(&model);
        seconds(&gpus, || on_threads(clients, || decode(&model, &home, 6))) / clients as f64
    };
    let one = time("44GiB", 1, HOMES[0]);
    for (clients, least) in [(1, 0.97), (2, 1.6), (8, 2.8)] {
        for home in HOMES {
            let gain = one / time("4x44GiB", clients, home);
            assert!(gain > least, "{clients} clients: {gain}");
        }
    }
}

#[test]
fn the_prompts_of_several_clients_overlap_although_each_uploads_a_mask() {
    let checkpoint = sparse_checkpoint(TIED);
    let gain = gain(checkpoint.path(), |model| {
        let ids = tokens(512, model.input_device());
        let read = |_| {
            model
                .prefill(&ids, None)?
                .0
                .argmax(1)?
                .to_vec1::<u32>()
                .map(drop)
        };
        on_threads(6, || (0..3).try_for_each(read))
    });
    assert!(gain > 2.5, "{gain}");
}

#[test]
fn offloaded_requests_share_each_upload_and_the_link_stays_busy() {
    let (checkpoint, gpus) = (sparse_checkpoint(TIED), timed_machine(CARDS));
    let model = llama(checkpoint.path(), "0=1400MiB,cpu=8GiB", |it| it);
    let streamed = model.plan().device(Place::Cpu).unwrap().weights as f64;
    for clients in [1, 4] {
        let serve = || on_threads(clients, || decode(&model, model.input_device(), 6));
        let (time, uploaded) = (seconds(&gpus, serve), gpus.report().uploads().bytes as f64);
        assert!(
            uploaded < 1.05 * 6. * streamed,
            "{clients}: {uploaded} of {streamed}"
        );
        assert!(time < 1.1 * 6. * streamed / 25e9, "{clients}: {time} s");
    }
}

#[test]
fn a_request_that_comes_late_falls_into_step() {
    let (checkpoint, gpus) = (sparse_checkpoint(TIED), timed_machine(CARDS));
    let model = llama(checkpoint.path(), "0=1400MiB,cpu=8GiB", |it| it);
    let streamed = model.plan().device(Place::Cpu).unwrap().weights as f64;
    let other = Device::new_cuda(1).unwrap();
    let square = Tensor::zeros((10_000, 10_000), DType::F16, &other).unwrap();
    other.synchronize().unwrap();
    gpus.reset();
    std::thread::scope(|scope| {
        scope.spawn(|| decode(&model, model.input_device(), 8).unwrap());
        // This takes about half as long as a token.
        square
            .matmul(&square)
            .and_then(|_| other.synchronize())
            .unwrap();
        decode(&model, model.input_device(), 8).unwrap();
    });
    let tokens = gpus.report().uploads().bytes as f64 / streamed;
    assert!((8.1..9.5).contains(&tokens), "{tokens}");
}

#[test]
fn the_estimate_ranks_plans_as_the_clock_does() {
    let plans = random_plans(sparse_checkpoint("llama-3.1-8b").path(), 32, 12);
    let correlations = rank_correlations(&plans);
    assert!(correlations.iter().all(|it| *it >= 0.9), "{correlations:?}");
}

#[test]
fn chunks_stay_within_their_plan_and_need_less_than_the_whole_prompt() -> Result<()> {
    for name in [TIED, "llama-3.1-8b"] {
        let (checkpoint, gpus) = (sparse_checkpoint(name), timed_machine(CARDS));
        let load = |workload| llama(checkpoint.path(), "4x44GiB", |it| it.workload(workload));
        let room = |model: &Loaded<Llama>| model.plan().device(Place::Gpu(1)).unwrap().activations;
        let whole = Workload::inference(1, 8192);
        let (for_whole, model) = (room(&load(whole)), load(whole.in_chunks(512)));
        assert!(room(&model) < for_whole / 8);
        gpus.reset();
        read_prompt(&model, &tokens(8192, model.input_device()), 512, |_| Ok(()))?;
        for (gpu, used) in gpus.report().gpus().iter().enumerate() {
            let ratio =
                model.plan().device(Place::Gpu(gpu)).unwrap().peak as f64 / used.peak as f64;
            assert!((1.0..1.25).contains(&ratio), "{name} on GPU {gpu}: {ratio}");
        }
    }
    Ok(())
}
