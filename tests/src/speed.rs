//! Work that is timed on the virtual clock, for the benchmark of speed and for the tests of overlap.

use std::path::Path;

use candle_core::{D, DType, Device, Result, Tensor};
use shardable::{Card, DeviceMap, Loaded, Loader, MaxMemory, Place, Workload};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Llama};

use crate::golden::load;
use crate::gpus::{Setup, VirtualGpus, take};

/// Takes the machine, with GPUs of these cards that only keep accounts.
pub fn timed_machine(cards: &str) -> VirtualGpus {
    let gpus: MaxMemory = cards.parse().unwrap();
    let cards: Vec<Card> = (gpus.gpus().map(|(gpu, _)| gpus.card(gpu).unwrap().clone())).collect();
    let capacities: Vec<u64> = cards.iter().map(Card::memory).collect();
    take(Setup::new(&capacities).compute(false).cards(&cards))
}

/// A Llama within these budgets.
pub fn llama(
    checkpoint: &Path,
    budgets: &str,
    configure: impl FnOnce(Loader) -> Loader,
) -> Loaded<Llama> {
    load(checkpoint, |loader| {
        configure(loader.max_memory(budgets.parse().unwrap()))
    })
}

/// The virtual seconds until some work, and all that it has queued, is finished.
pub fn seconds<T>(gpus: &VirtualGpus, work: impl FnOnce() -> Result<T>) -> f64 {
    gpus.reset();
    let _result = work().unwrap();
    gpus.report().seconds()
}

/// One sequence of so many tokens.
pub fn tokens(length: usize, device: &Device) -> Tensor {
    Tensor::zeros((1, length), DType::U32, device).unwrap()
}

/// Reads a prompt in chunks, and does `after` after each. Each chunk's logits are computed and handed back.
pub fn read_prompt(
    model: &Llama,
    ids: &Tensor,
    size: usize,
    after: impl Fn(&Tensor) -> Result<()>,
) -> Result<Tensor> {
    let mut cache = Cache::default();
    shardable::in_chunks(ids, size, |chunk, _| {
        let logits = model.step(chunk, &mut cache)?;
        after(&logits).map(|()| logits)
    })
}

/// Decodes so many tokens, each of which is read by the host before the next begins.
pub fn decode(model: &Llama, device: &Device, count: usize) -> Result<()> {
    let mut cache = Cache::default();
    for _ in 0..count {
        let logits = model.step(&Tensor::new(&[[0u32]], device)?, &mut cache)?;
        logits.argmax(D::Minus1)?.to_vec1::<u32>()?;
    }
    Ok(())
}

/// Does some work on each of so many threads at once.
pub fn on_threads(count: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().try_for_each(|it| it.join().unwrap())
    })
}

/// The estimated and the clocked tokens a second of one plan, each for the prompt and for decoding.
pub struct Rates {
    /// What the plan says.
    pub estimated: [f64; 2],
    /// What the clock says.
    pub clocked: [f64; 2],
}

/// Times random plans for a Llama of so many layers: up to four mixed cards, any cuts, and in a third of them CPU
/// offload. In half of them the prompt comes in chunks.
pub fn random_plans(checkpoint: &Path, layers: usize, count: usize) -> Vec<Rates> {
    const CARDS: [&str; 6] = ["4090", "3090", "3060", "A6000", "L4", "A100"];
    const PROMPT: usize = 1024;
    let mut random = fastrand::Rng::with_seed(1);
    let time = |_| {
        let count = random.usize(1..=4);
        let card = |_| format!("{} (memory 40GiB)", CARDS[random.usize(..CARDS.len())]);
        let cards = Vec::from_iter((0..count).map(card)).join(",");
        let mut cuts = Vec::from_iter((1..count).map(|_| random.usize(..layers)));
        cuts.sort_unstable();
        let offloaded = [0, 0, random.usize(1..=layers / 4)][random.usize(..3)];
        let place = |layer| match layer >= layers - offloaded {
            true => Place::Cpu,
            false => Place::Gpu(cuts.partition_point(|cut| *cut <= layer)),
        };
        let map = (0..layers).fold(DeviceMap::new(), |map, layer| {
            map.layers(layer..=layer, place(layer))
        });
        let chunk = [256, PROMPT][random.usize(..2)];
        let workload = Workload::inference(1, PROMPT).in_chunks(chunk);

        let gpus = timed_machine(&cards);
        let model = llama(checkpoint, &format!("{cards},cpu=64GiB"), |loader| {
            loader.device_map(map).workload(workload).max_pinned(0)
        });
        let (ids, mut cache) = (tokens(PROMPT, model.input_device()), Cache::default());
        let read = || shardable::in_chunks(&ids, chunk, |ids, _| model.step(ids, &mut cache));
        let prefill = PROMPT as f64 / seconds(&gpus, read);
        let token = tokens(1, model.input_device());
        let step = |_| {
            model
                .step(&token, &mut cache)?
                .argmax(1)?
                .to_vec1::<u32>()
                .map(drop)
        };
        let decode = 2. / seconds(&gpus, || (0..2).try_for_each(step));
        let speed = model.plan().speed().expect("the cards are known");
        Rates {
            estimated: [speed.prefill, speed.decode],
            clocked: [prefill, decode],
        }
    };
    (0..count).map(time).collect()
}

/// Spearman's correlation between the estimates and the clock, for the prompt and for decoding.
pub fn rank_correlations(plans: &[Rates]) -> [f64; 2] {
    let ranks = |values: Vec<f64>| -> Vec<f64> {
        let count = |is: &dyn Fn(&&f64) -> bool| values.iter().filter(is).count() as f64;
        let rank =
            |x: &f64| count(&|it| *it < x) + (count(&|it| *it == x) - values.len() as f64) / 2.;
        values.iter().map(rank).collect()
    };
    [0, 1].map(|phase| {
        let estimated = ranks(plans.iter().map(|it| it.estimated[phase]).collect());
        let clocked = ranks(plans.iter().map(|it| it.clocked[phase]).collect());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        dot(&estimated, &clocked) / (dot(&estimated, &estimated) * dot(&clocked, &clocked)).sqrt()
    })
}
