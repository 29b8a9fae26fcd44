//! Fine-tuning the full-size GPTQ Llama 3.1 8B over four GPUs, which transformers fills unevenly.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Optimizer as _, VarBuilder};
use shardable::nn::Lora;
use shardable::{Loaded, Loader, MaxMemory, Optimizer, Place, Plan, Planner, Workload};
use shardable_models::generation::{Greedy, LanguageModel};
use shardable_models::llama::Llama;
use shardable_tests::golden::Model;
use shardable_tests::gpus::{GIB, accounting_machine};
use shardable_tests::sparse::{headers_dir, sparse_checkpoint};
use tempfile::TempDir;

const NAME: &str = "llama-3.1-8b-gptq-int4";

fn llama(vb: VarBuilder) -> Result<Llama> {
    Llama::build(&headers_dir(NAME), vb)
}

fn with_adapters(folder: &TempDir) -> Loader {
    let lora = Lora::new(8).targets(["q_proj", "v_proj"]);
    Loader::open(folder).unwrap().lora(lora)
}

fn ids(batch: usize, length: usize) -> Result<Tensor> {
    Tensor::ones((batch, length), DType::U32, &Device::Cpu)
}

fn layers_per_gpu(plan: &Plan) -> [usize; 4] {
    std::array::from_fn(|gpu| {
        let layers = plan
            .units()
            .iter()
            .filter(|unit| unit.name.starts_with("model.layers."));
        layers.filter(|unit| unit.stored == Place::Gpu(gpu)).count()
    })
}

/// One step of AdamW, in which every adapter must get a gradient on its own GPU.
fn train(model: &Loaded<Llama>, ids: &Tensor) -> Result<()> {
    let mut optimizer = AdamW::new_lr(model.vars(), 1e-4)?;
    let gradients = model.loss(ids, None, ids)?.backward()?;
    assert!(model.vars().len() >= 32 * 2 * 2);
    for (name, variable) in model.named_vars() {
        let gradient = gradients.get(variable).expect(name);
        assert!(variable.device().is_cuda() && gradient.device().same_device(variable.device()));
        assert_eq!(gradient.shape(), variable.shape());
    }
    optimizer.step(&gradients)
}

#[test]
fn the_fullest_gpu_holds_as_little_as_any_cut_allows() {
    let gpus = accounting_machine(4, 24 * GIB);
    let folder = sparse_checkpoint(NAME);
    let model = Loader::open(&folder).unwrap().load(llama).unwrap();
    let (plan, loaded) = (model.plan().clone(), gpus.report());
    // candle keeps the workspace that a GPU's first quantized product made, which may have been in this test.
    drop(model);
    let left = gpus.report();
    assert!(left.gpus().iter().all(|gpu| gpu.live < 1024), "{left}");
    let held = Vec::from_iter((0..4).map(|gpu| loaded.gpu(gpu).live - left.gpu(gpu).live));
    let planned = plan.devices().iter().map(|device| device.weights);
    assert_eq!(held, planned.take(4).collect::<Vec<_>>());

    let sizes: Vec<_> = plan.units().iter().map(|unit| unit.weights).collect();
    let (count, sum) = (sizes.len(), |from: usize, to: usize| {
        sizes[from..to].iter().sum::<u64>()
    });
    let cuts = (0..=count)
        .flat_map(|a| (a..=count).flat_map(move |b| (b..=count).map(move |c| (a, b, c))));
    let best = cuts
        .map(|(a, b, c)| sum(0, a).max(sum(a, b)).max(sum(b, c)).max(sum(c, count)))
        .min();
    assert_eq!(held.iter().copied().max(), best);

    let stored = folder
        .path()
        .join("model.safetensors")
        .metadata()
        .unwrap()
        .len();
    assert!(
        held.iter().sum::<u64>() < stored * 106 / 100,
        "{held:?} from {stored}"
    );
}

#[test]
fn a_lora_step_fits_at_the_largest_batch_that_the_plan_names() -> Result<()> {
    let folder = sparse_checkpoint(NAME);
    step_at_largest_batch(with_adapters(&folder))?;
    step_at_largest_batch(Loader::open(&folder).unwrap().lora(Lora::new(2)))
}

fn step_at_largest_batch(loader: Loader) -> Result<()> {
    let gpus = accounting_machine(4, 24 * GIB);
    let workload = |batch| Workload::training(batch, 512, Optimizer::AdamW).in_blocks();
    let description = loader.describe(llama).unwrap();
    let budgets: MaxMemory = "4x24GiB".parse().unwrap();
    let loader = loader.max_memory(budgets.clone());
    let planner = Planner::new(&description, budgets).workload(workload(1));
    let batch = planner.largest_batch().unwrap();
    assert!(batch > 1, "{batch}");
    assert!(
        loader
            .clone()
            .workload(workload(batch + 1))
            .plan(llama)
            .is_err()
    );

    let model = loader.workload(workload(batch)).load(llama).unwrap();
    eprintln!("{}", model.plan());
    train(&model, &ids(batch, 512)?)?;
    for (gpu, planned) in gpus.report().gpus().iter().zip(model.plan().devices()) {
        assert!(
            gpu.peak <= planned.peak,
            "{} for {}",
            gpu.peak,
            planned.peak
        );
    }
    Ok(())
}

#[test]
fn the_manual_map_generates_and_trains() -> Result<()> {
    let _gpus = accounting_machine(4, 24 * GIB);
    let folder = sparse_checkpoint(NAME);
    let map = "0=0-10,1=11-18,2=19-26,3=27-31".parse().unwrap();
    let model = with_adapters(&folder).device_map(map).load(llama).unwrap();
    assert_eq!(layers_per_gpu(model.plan()), [11, 8, 8, 5]);
    let tokens = Greedy::new(&*model, &ids(2, 16)?, None)
        .take(2)
        .collect::<Result<Vec<_>>>()?;
    assert_eq!(tokens.len(), 2);
    train(&model, &ids(2, 128)?)
}

/// Rank 64 on all seven projections, at 8,192 tokens.
#[test]
fn the_long_fine_tune_runs_above_batch_1_within_its_plan() -> Result<()> {
    let folder = sparse_checkpoint(NAME);
    let loader = Loader::open(&folder)?
        .lora(Lora::new(64))
        .max_memory("4x24GiB".parse().unwrap());
    let at = |batch| Workload::training(batch, 8192, Optimizer::AdamW).recompute();
    let loss = |model: &mut Loaded<Llama>, work: Workload| {
        let ids = ids(work.batch(), work.length())?;
        shardable::recompute(|| model.loss(&ids, None, &ids))
    };
    let gpus = accounting_machine(1, 4096 * GIB);
    let profile = loader.measure(llama, &[at(2)], loss)?;
    drop(gpus);

    let description = loader.describe(llama)?;
    let estimated = Planner::new(&description, "4x24GiB".parse().unwrap()).workload(at(2));
    let measured = estimated.clone().profile(profile.clone());
    let manual = measured
        .clone()
        .device_map("0=0-10,1=11-18,2=19-26,3=27-31".parse().unwrap());
    let [by_estimate, batch, by_map] =
        [&estimated, &measured, &manual].map(|it| it.largest_batch().unwrap());
    println!(
        "largest batch: {batch}; by the estimate: {by_estimate}; under the manual map: {by_map}"
    );
    assert!(by_estimate >= 2 && batch >= by_map);

    let gpus = accounting_machine(4, 24 * GIB);
    for (loader, batch, tolerance) in [
        (loader.clone().profile(profile), batch, 1.05),
        (loader, by_estimate, 1.5),
    ] {
        gpus.reset();
        let mut model = loader.workload(at(batch)).load(llama)?;
        assert_eq!(model.vars().len(), 32 * 7 * 2);
        let mut optimizer = AdamW::new_lr(model.vars(), 1e-4)?;
        optimizer.backward_step(&loss(&mut model, at(batch))?)?;
        let report = gpus.report();
        let ratios = report
            .gpus()
            .iter()
            .zip(model.plan().devices())
            .map(|(gpu, it)| it.peak as f64 / gpu.peak as f64);
        let ratios: Vec<f64> = ratios.collect();
        println!("{}\npredicted / measured {ratios:.4?}", model.plan());
        assert!(ratios.iter().all(|ratio| (1.0..=tolerance).contains(ratio)));
    }
    Ok(())
}
