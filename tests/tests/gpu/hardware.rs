//! What the loader makes of each kind of card, link and host.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::nn::{Int8, Linear};
use shardable::{Error, ErrorKind, Loader, MaxMemory, Place};
use shardable_tests::gpus::{Fault, GIB, MIB, Setup, VirtualGpus, assert_fails, machine, take};
use shardable_tests::quantized::wave;
use shardable_tests::toy::{Chain, Tower, bits, chain, checkpoint, dealt, pinned};
use tempfile::TempDir;

fn small(vb: VarBuilder) -> Result<Chain<Linear>> {
    chain(vb, |vb| shardable::nn::linear(64, 64, vb))
}

/// Four weights of 9 MiB, each more than is staged at once.
fn large(vb: VarBuilder) -> Result<Chain<Linear>> {
    chain(vb, |vb| shardable::nn::linear_no_bias(1536, 1536, vb))
}

fn cards(capabilities: &[u32], built_for: u32) -> VirtualGpus {
    let setup = Setup::new(&vec![GIB; capabilities.len()]).compute(true);
    take(setup.compute_caps(capabilities).built_for(built_for))
}

fn load_small(configure: impl Fn(Loader) -> Loader) -> std::result::Result<(), Error> {
    configure(Loader::open(checkpoint(small))?)
        .load(small)
        .map(drop)
}

fn in_8_bits(loader: Loader) -> Loader {
    loader.quantize(Int8::new())
}

#[test]
fn a_quantized_kernel_that_does_nothing_is_found_on_reused_memory() {
    let gpus = cards(&[90], 80);
    gpus.inject(Fault::MemoryIsReused { gpu: 0 });
    load_small(|loader| loader).unwrap();
    assert_fails(
        load_small(in_8_bits),
        "GPU 0 cannot run the quantized kernels",
    );
    assert_fails(load_small(in_8_bits), "`CUDA_COMPUTE_CAP=90`");
}

#[test]
fn two_cards_of_one_generation_need_a_build_for_the_lower() {
    let gpus = cards(&[89, 86], 89);
    assert_fails(load_small(in_8_bits), "`CUDA_COMPUTE_CAP=86`");
    drop(gpus);
    let _gpus = cards(&[89, 86], 86);
    load_small(in_8_bits).unwrap();
}

#[test]
fn no_build_runs_quantized_kernels_on_two_generations() {
    let _gpus = cards(&[80, 90], 80);
    load_small(|loader| loader).unwrap();
    assert_fails(
        load_small(in_8_bits),
        "GPU 1 cannot run the quantized kernels",
    );
    assert_fails(load_small(in_8_bits), "Keep one generation");
}

#[test]
fn an_old_driver_and_a_full_gpu_are_not_blamed_on_the_build() {
    let gpus = machine(1, GIB);
    gpus.inject(Fault::DriverIsTooOld { gpu: 0 });
    let old = load_small(|loader| loader).unwrap_err();
    drop(gpus);
    let _gpus = machine(1, 64);
    let full = load_small(|loader| loader.max_memory(MaxMemory::new().gpu(0, GIB))).unwrap_err();
    assert_eq!(full.kind(), ErrorKind::OutOfMemory);
    for (error, remedy) in [(old, "Update the driver"), (full, "stop what fills it")] {
        let text = error.to_string();
        assert!(
            text.contains(remedy) && !text.contains("CUDA_COMPUTE_CAP"),
            "{text}"
        );
    }
}

fn bf16_checkpoint() -> Result<TempDir> {
    let folder = checkpoint(small);
    let file = folder.path().join("model.safetensors");
    let mut weights = candle_core::safetensors::load(&file, &Device::Cpu)?;
    for weight in weights.values_mut() {
        *weight = weight.to_dtype(DType::BF16)?;
    }
    candle_core::safetensors::save(&weights, &file).map(|()| folder)
}

#[test]
fn a_card_without_bf16_gets_f16_unless_bf16_was_asked_for() -> Result<()> {
    let _gpus = cards(&[75], 75);
    let loader = Loader::open(bf16_checkpoint()?)?;
    let input = wave(&[1, 64]).to_dtype(DType::F16)?;
    let (chosen, named) = (
        loader.load(small)?,
        loader.clone().dtype(DType::F16).load(small)?,
    );
    assert_eq!(
        bits(&chosen.forward(&input)?),
        bits(&named.forward(&input)?)
    );

    let remedy = "one has 75. Load the model with `.dtype(DType::F16)`";
    assert_fails(loader.load(|vb| small(vb.to_dtype(DType::BF16))), remedy);
    assert_fails(loader.dtype(DType::BF16).load(small), remedy);
    Ok(())
}

#[test]
fn a_build_without_bf16_is_named_on_a_card_that_has_it() {
    let _gpus = cards(&[86], 75);
    assert_fails(
        load_small(|loader| loader.dtype(DType::BF16)),
        "`CUDA_COMPUTE_CAP=86`",
    );
}

#[test]
fn peer_access_is_used_where_it_works() {
    let folder = checkpoint(Tower::new);
    let run = |fault: Option<Fault>| {
        let gpus = machine(2, GIB);
        fault.into_iter().for_each(|fault| gpus.inject(fault));
        let model = pinned(&folder, Tower::new, |unit| Place::Gpu(unit % 2))
            .load(Tower::new)
            .unwrap();
        gpus.reset();
        let (logits, report) = (bits(&model.forward(&Tower::ids()).unwrap()), gpus.report());
        (
            logits,
            [report.between_gpus().count, report.over_peer_access().count],
        )
    };
    let (expected, copies) = run(None);
    assert_eq!(copies, [7, 7]);
    for fault in [
        Fault::NoPeerAccess { between: [0, 1] },
        Fault::PeerAccessDeliversZeros { from: 1, to: 0 },
    ] {
        assert_eq!(run(Some(fault)), (expected.clone(), [7, 0]), "{fault:?}");
    }
}

#[test]
fn a_link_that_a_model_uses_is_not_tested_again() {
    let gpus = machine(2, GIB);
    gpus.inject(Fault::PeerAccessDeliversZeros { from: 0, to: 1 });
    let _first = dealt(small, 2);
    gpus.reset();
    dealt(small, 2);
    assert_eq!(gpus.report().over_peer_access().count, 0);
}

#[test]
fn a_load_reads_each_piece_while_the_one_before_is_sent() -> Result<()> {
    let (gpus, folder) = (machine(2, GIB), checkpoint(large));
    let loader = pinned(&folder, large, |unit| Place::Gpu(unit / 2));
    let model = loader.load(large)?;
    let report = gpus.report();
    assert_eq!(
        [0, 1].map(|gpu| report.gpu(gpu).overlapped_uploads),
        [3, 4],
        "all of 8 pieces but the first"
    );
    assert_eq!(report.pinned(), 0);
    let stored =
        candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu)?;
    assert!(bits(&model.layers[3].weight()?) == bits(&stored["layers.3.weight"]));

    in_8_bits(loader).load(large)?;
    assert!(
        gpus.report()
            .gpus()
            .iter()
            .all(|gpu| gpu.blocking_uploads == 0)
    );
    Ok(())
}

#[test]
fn offloaded_weights_are_pinned_up_to_a_limit() -> Result<()> {
    let (gpus, folder) = (machine(1, GIB), checkpoint(large));
    let loader =
        |place| pinned(&folder, large, |_| place).max_memory("0=1GiB,cpu=1GiB".parse().unwrap());
    let input = Tensor::ones((1, 1536), DType::F32, &Device::Cpu)?;
    let expected = bits(&loader(Place::Gpu(0)).load(large)?.forward(&input)?);
    for (loader, bytes) in [
        (loader(Place::Cpu), 36 * MIB),
        (loader(Place::Cpu).max_pinned(20 * MIB), 18 * MIB),
    ] {
        let model = loader.load(large)?;
        assert_eq!(gpus.report().pinned(), bytes);
        assert!(bits(&model.forward(&input)?) == expected);
    }
    assert_eq!(gpus.report().gpu(0).blocking_uploads, 0);
    Ok(())
}
