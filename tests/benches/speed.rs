//! Full-size models on several virtual GPUs against one, in virtual time. Run it under `simulate`.

use std::path::Path;
use std::sync::Mutex;

use candle_core::{DType, Device, Result, Tensor};
use shardable::{Loaded, Loader, Place, Strategy, Workload};
use shardable_models::llama::Llama;
use shardable_tests::random_experts::decode_both_ways;
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::speed::{
    Rates, decode, llama, on_threads, random_plans, rank_correlations, read_prompt, seconds,
    timed_machine, tokens,
};

const FOUR: &str = "4xRTX A6000";
/// One card of that speed which holds any of the models.
const ONE: &str = "RTX A6000 (memory 192GiB)";
const PROMPT: usize = 8192;
const CHUNK: usize = Workload::CHUNK;
const REPLY: usize = 16;

fn row(work: &str, peer: &str, ours: f64, theirs: f64) {
    let gain = theirs / ours;
    println!("| {work} | {peer} | {ours:.3} s | {theirs:.3} s | {gain:.2} |");
}

fn time<T>(
    checkpoint: &Path,
    cards: &str,
    configure: impl FnOnce(Loader) -> Loader,
    work: impl FnOnce(&Loaded<Llama>) -> Result<T>,
) -> f64 {
    let gpus = timed_machine(cards);
    let model = llama(checkpoint, cards, configure);
    seconds(&gpus, || work(&model))
}

fn prompts(name: &str, checkpoint: &Path) {
    let read = |has_barrier: bool| {
        move |model: &Loaded<Llama>| {
            // To use a result makes the first GPU wait for the last.
            let after = |logits: &Tensor| match has_barrier {
                true => logits.sum_all().map(drop),
                false => Ok(()),
            };
            read_prompt(model, &tokens(PROMPT, model.input_device()), CHUNK, after)
        }
    };
    let workload = Workload::inference(1, PROMPT).in_chunks(CHUNK).reply(0);
    let fastest = |loader: Loader| loader.workload(workload).strategy(Strategy::Fastest);
    let one = time(checkpoint, ONE, |it| it, read(false));
    for (how, four) in [
        ("`auto`", time(checkpoint, FOUR, |it| it, read(false))),
        ("`fastest`", time(checkpoint, FOUR, fastest, read(false))),
        ("a barrier", time(checkpoint, FOUR, |it| it, read(true))),
    ] {
        row(&format!("{name}, a prompt, {how}"), "one GPU", four, one);
    }
}

fn clients(checkpoint: &Path) {
    let serve = |count: usize, has_barrier: bool| {
        move |model: &Loaded<Llama>| {
            let barrier = Mutex::new(());
            on_threads(count, || {
                let _alone = has_barrier.then(|| barrier.lock());
                decode(model, model.input_device(), REPLY)
            })
        }
    };
    for (how, count, has_barrier) in [
        ("1 client", 1, false),
        ("8 clients", 8, false),
        ("8 clients, a barrier", 8, true),
    ] {
        let one = time(checkpoint, ONE, |it| it, serve(count, false));
        let four = time(checkpoint, FOUR, |it| it, serve(count, has_barrier));
        row(&format!("8B, {how}"), "one GPU", four, one);
    }
}

fn offload(checkpoint: &Path) -> Result<()> {
    for budget in ["4GiB", "8GiB", "14GiB"] {
        let gpus = timed_machine(ONE);
        let model = llama(checkpoint, &format!("0={budget},cpu=64GiB"), |it| it);
        let gpu = model.input_device();
        let streamed = model.plan().device(Place::Cpu).map_or(0, |it| it.weights);
        let piece = Tensor::zeros(streamed as usize / 64, DType::U8, &Device::Cpu)?;
        let upload = || (0..64 * REPLY).try_for_each(|_| piece.to_device(gpu).map(drop));
        let upload = seconds(&gpus, upload);
        for (how, count) in [("1 client", 1), ("4 clients", 4)] {
            let ours = seconds(&gpus, || on_threads(count, || decode(&model, gpu, REPLY)));
            let work = format!("8B with {budget} on the GPU, {how}");
            row(&work, "the uploads of one", ours, upload);
        }
    }
    Ok(())
}

fn experts() {
    let [ours, whole] =
        decode_both_ways(sparse_checkpoint("qwen3-30b-a3b").path(), "RTX 3060", REPLY);
    row(
        "Qwen3-30B-A3B, a token",
        "whole layers offloaded",
        ours.seconds,
        whole.seconds,
    );
    for it in [ours, whole] {
        let (attentions, uploaded, estimated) =
            (it.attentions, it.uploaded as f64 / 1e9, it.estimated);
        println!(
            "{attentions} attentions on the GPU, {uploaded:.2} GB uploaded, {estimated:.3} s estimated"
        );
    }
}

fn main() -> Result<()> {
    if !shardable_simulator::is_virtual() {
        eprintln!("The rows of virtual time need `simulate`: see docs/figures.md.");
        return Ok(());
    }
    let small = sparse_checkpoint("llama-3.1-8b");
    prompts("8B", small.path());
    prompts("70B", sparse_checkpoint("llama-3.1-70b").path());
    prompts("1B, tied", sparse_checkpoint("llama-3.2-1b").path());
    clients(small.path());
    offload(small.path())?;
    experts();

    let plans = random_plans(small.path(), 32, 50);
    let correlations = rank_correlations(&plans);
    for (phase, name) in ["prefill", "decode"].into_iter().enumerate() {
        let error = |it: &Rates| (it.estimated[phase] / it.clocked[phase] - 1.).abs();
        let mut errors: Vec<f64> = plans.iter().map(error).collect();
        errors.sort_by(f64::total_cmp);
        println!(
            "{name} of {} random plans: rank correlation {:.3}, median error {:.1}%",
            plans.len(),
            correlations[phase],
            100. * errors[errors.len() / 2]
        );
    }
    Ok(())
}
