//! The rows of speed. Each sets our time beside a peer's in the same run, and passes if both ran.

use std::time::Instant;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use shardable::Place;
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;

use crate::subject::Subject;

const ROUNDS: usize = 5;

/// The two take turns, after a warm-up. Dropping a result is not timed.
fn compare<A, B>(
    peer_name: &str,
    mut ours: impl FnMut() -> Result<A>,
    mut peer: impl FnMut() -> Result<B>,
) -> Result<bool> {
    fn milliseconds<T>(work: &mut impl FnMut() -> Result<T>) -> Result<f64> {
        let start = Instant::now();
        let _result = work()?;
        Ok(1e3 * start.elapsed().as_secs_f64())
    }
    let round = |_| Ok([milliseconds(&mut ours)?, milliseconds(&mut peer)?]);
    let mut rounds = (0..=ROUNDS)
        .map(round)
        .collect::<Result<Vec<_>>>()?
        .split_off(1);
    rounds.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    let [ours, peer] = rounds[ROUNDS / 2];
    println!(
        "  {ours:.2} ms, which is {:.2} times the {peer:.2} ms of {peer_name}",
        ours / peer
    );
    Ok(true)
}

/// Decodes one more token at each call, and waits for it.
fn decoder(model: &Llama) -> Result<impl FnMut() -> Result<Tensor>> {
    let token = Tensor::new(&[[1u32]], &Device::Cpu)?;
    let (_, mut cache) = model.prefill(&token, None)?;
    Ok(move || Ok(model.step(&token, &mut cache)?.to_device(&Device::Cpu)?))
}

pub fn load(subject: &Subject) -> Result<bool> {
    let (loader, gpu) = (subject.resident(), Device::new_cuda(0)?);
    let with_candle = || {
        // SAFETY: the file is this process's own, and is no longer written.
        let weights =
            unsafe { VarBuilder::from_mmaped_safetensors(&[subject.file()], DType::F32, &gpu) }?;
        let model = Llama::new(&subject.config, weights)?;
        gpu.synchronize()?;
        Ok(model)
    };
    compare("candle's own loader", || subject.load(&loader), with_candle)
}

/// A token on all GPUs, beside one on the first alone, or on the CPU if there is no other.
pub fn decode(subject: &Subject, gpus: usize) -> Result<bool> {
    let (name, peer) = match gpus {
        1 => ("the CPU", subject.on_cpu()),
        _ => ("one GPU", subject.resident()),
    };
    let (ours, peer) = (subject.load(&subject.loader)?, subject.load(&peer)?);
    compare(name, decoder(&ours)?, decoder(&peer)?)
}

/// A token under CPU offload, beside a plain upload of as many bytes as it streams.
pub fn offload(subject: &Subject) -> Result<bool> {
    let model = subject.load(&subject.offloaded(Place::Cpu))?;
    let streamed = model
        .plan()
        .device(Place::Cpu)
        .map_or(0, |host| host.weights);
    let (bytes, gpu) = (
        Tensor::new(vec![1u8; streamed as usize], &Device::Cpu)?,
        model.input_device(),
    );
    let upload = || {
        let copy = bytes.to_device(gpu)?;
        gpu.synchronize()?;
        Ok(copy)
    };
    compare("only uploading its weights", decoder(&model)?, upload)
}
