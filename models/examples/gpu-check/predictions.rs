//! Sets measured times beside those that a plan predicts from the cards' figures, which the virtual clock shares.

use anyhow::Result;
use candle_core::{D, DType, Tensor};
use shardable::{Loaded, Place, Workload};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Llama};

use crate::driver::Gpu;
use crate::subject::Subject;

const CHUNKS: usize = 8;
const TOKENS: usize = 8;

/// The model is in f16, and twice as wide as the other rows', so that its kernels take longer than their launches.
pub fn compare(width: usize, gpus: &[Gpu]) -> Result<bool> {
    let subject = Subject::write(2 * width)?;
    let (length, clients) = (2 * width, 2 * gpus.len());
    let mut cases = vec![
        ("one GPU", subject.resident(), length, 1),
        ("CPU offload", subject.offloaded(Place::Cpu), length, 1),
    ];
    if gpus.len() > 1 {
        let all = &subject.loader;
        cases.push(("all GPUs, in chunks", all.clone(), length / CHUNKS, 1));
        cases.push(("all GPUs, clients at once", all.clone(), length, clients));
    }
    for (name, loader, size, clients) in cases {
        let workload = Workload::inference(1, length).in_chunks(size);
        let loader = loader.dtype(DType::F16).workload(workload.at_once(clients));
        let model = subject.load(&loader)?;
        let Some(speed) = model.plan().speed() else {
            println!("  a card is not known, so nothing is predicted");
            break;
        };
        // The first round loads the kernels.
        measure(&model, gpus, [length, size, clients])?;
        let [prompt, token] = measure(&model, gpus, [length, size, clients])?;
        let predicted = [
            (clients * length) as f64 / speed.prefill,
            clients as f64 / speed.decode,
        ];
        for (what, measured, predicted) in [
            ("a prompt", prompt, predicted[0]),
            ("a token", token, predicted[1]),
        ] {
            println!(
                "  {name}, {what}: {} {:.3} ms, predicted {:.3} ms, ratio {:.2}",
                if shardable_simulator::is_virtual() {
                    "virtual"
                } else {
                    "measured"
                },
                1e3 * measured,
                1e3 * predicted,
                measured / predicted
            );
        }
    }
    Ok(true)
}

/// The seconds until every client has read its prompt, and those in which each then gets a token.
fn measure(
    model: &Loaded<Llama>,
    gpus: &[Gpu],
    [length, size, clients]: [usize; 3],
) -> Result<[f64; 2]> {
    let ids = Tensor::zeros((1, length), DType::U32, model.input_device())?;
    let mut caches = vec![Cache::default(); clients];
    let mut time = |work: &(dyn Fn(&mut Cache) -> candle_core::Result<()> + Sync)| {
        Gpu::seconds(gpus, || {
            std::thread::scope(|scope| {
                let threads =
                    Vec::from_iter(caches.iter_mut().map(|cache| scope.spawn(|| work(cache))));
                let mut outcomes = threads.into_iter().map(|thread| thread.join());
                Ok(outcomes.try_for_each(|it| {
                    it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })?)
            })
        })
    };
    let prompt =
        time(&|cache| shardable::in_chunks(&ids, size, |ids, _| model.step(ids, cache)).map(drop))?;
    let token = ids.narrow(1, 0, 1)?;
    let decode = time(&|cache| {
        (0..TOKENS).try_for_each(|_| {
            model
                .step(&token, cache)?
                .argmax(D::Minus1)?
                .to_vec1::<u32>()
                .map(drop)
        })
    })?;
    Ok([prompt, decode / TOKENS as f64])
}
