//! Work that is timed on the virtual clock, for the benchmark of speed and for the tests of overlap.

use std::path::Path;

use candle_core::{D, DType, Device, Result, Tensor};
use shardable::{Loaded, Loader};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Llama};
use shardable_planner::{Card, MaxMemory};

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
