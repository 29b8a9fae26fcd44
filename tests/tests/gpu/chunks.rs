//! A prompt in chunks gives the values of one GPU, whatever is done with each result. The machine fails on a race.

use candle_core::{D, DType, Device, IndexOp, Module, Result, Tensor, Var, bail};
use candle_nn::{Embedding, Linear, VarBuilder};
use shardable::testing::Kit;
use shardable::{Loaded, Loader, Place, Shardable, Ties, in_chunks, shardable};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Llama};
use shardable_tests::golden::{distance, folder, kit, load, reference};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{Block, Tower, WIDTH, bits, chain, checkpoint, linear, pinned};
use tempfile::TempDir;

fn ids(device: &Device) -> Result<Tensor> {
    Tensor::arange(0u32, 14, device)?.reshape((2, 7))
}

/// The tower on so many GPUs in order, with its head back on the first, tied, or on the last.
fn tower(folder: &TempDir, gpus: usize, is_tied: bool) -> Loaded<Tower> {
    let place = |unit: usize| {
        Place::Gpu(if unit == 7 && is_tied {
            0
        } else {
            unit * gpus / 8
        })
    };
    pinned(folder, Tower::new, place).load(Tower::new).unwrap()
}

fn assert_as_on_one_gpu(run: impl Fn(&Tower, &Device) -> Result<Tensor>) {
    let (_gpus, folder) = (machine(4, GIB), checkpoint(Tower::new));
    let one = tower(&folder, 1, true);
    let expected = bits(&run(&one, one.input_device()).unwrap());
    for (gpus, is_tied) in [(2, true), (4, true), (4, false)] {
        let model = tower(&folder, gpus, is_tied);
        let own = [0, 1].map(|gpu| Device::new_cuda(gpu).unwrap());
        for home in [model.input_device(), &own[0], &own[1], &Device::Cpu] {
            for _ in 0..2 {
                assert_eq!(
                    bits(&run(&model, home).unwrap()),
                    expected,
                    "{gpus} GPUs, {home:?}"
                );
            }
        }
    }
}

fn all_results(model: &Tower, home: &Device) -> Result<Vec<Tensor>> {
    let mut all = Vec::new();
    in_chunks(&ids(home)?, 2, |chunk, _| {
        model.forward(chunk).map(|it| all.push(it))
    })?;
    Ok(all)
}

#[test]
fn results_may_be_dropped_or_kept() {
    assert_as_on_one_gpu(|model, home| in_chunks(&ids(home)?, 2, |chunk, _| model.forward(chunk)));
    assert_as_on_one_gpu(|model, home| Tensor::cat(&all_results(model, home)?, 1));
}

#[test]
fn results_may_be_used_at_once_in_any_way() {
    assert_as_on_one_gpu(|model, home| {
        let mut total: Option<Tensor> = None;
        in_chunks(&ids(home)?, 2, |chunk, _| {
            let logits = model.forward(chunk)?;
            let next = model.forward(&logits.argmax(D::Minus1)?)?;
            logits.slice_set(&next.narrow(1, 0, 1)?.contiguous()?, 1, 0)?;
            let read = model.forward(chunk)?.flatten_all()?.to_vec1::<f32>()?[0];
            let product = model.forward(chunk)?.t()?.matmul(&logits)?;
            let sum = (product + f64::from(read))?;
            total = Some(total.take().map_or(Ok(sum.clone()), |total| total + sum)?);
            Ok(())
        })?;
        Ok(total.unwrap())
    });
}

#[test]
fn the_first_use_of_a_result_waits_for_it_whichever_operation_that_is() {
    let uses: [fn(&Tensor) -> Result<Tensor>; 9] = [
        |it| Tensor::cat(&[it, it], 2),
        |it| it.index_select(&Tensor::new(&[1u32], it.device())?, 0),
        |it| it.gather(&Tensor::zeros(it.shape(), DType::U32, it.device())?, 2),
        |it| {
            it.zeros_like()?
                .slice_assign(&[0..2, 0..1, 0..16], &it.narrow(1, 0, 1)?)
        },
        |it| it.matmul(&it.t()?),
        |it| it.to_dtype(DType::F16),
        |it| it.copy(),
        |it| it.to_device(&Device::Cpu),
        |it| it.zero_set().map(|()| it.clone()),
    ];
    for using in uses {
        assert_as_on_one_gpu(|model, home| {
            let mut all = Vec::new();
            in_chunks(&ids(home)?.narrow(1, 0, 6)?, 2, |chunk, _| {
                all.push(using(&model.forward(chunk)?)?);
                Ok(())
            })?;
            Tensor::cat(&all, 0)
        });
    }
}

#[test]
fn a_kept_result_may_go_to_other_gpus_and_outlive_later_passes() {
    assert_as_on_one_gpu(|model, home| {
        let (far, mut sent) = (Device::new_cuda(3)?, Vec::new());
        in_chunks(&ids(home)?, 2, |chunk, _| {
            sent.push(shardable::transfer(&model.forward(chunk)?, &far)?);
            Ok(())
        })?;
        let kept = all_results(model, home)?;
        model.forward(&ids(home)?)?;
        let kept = shardable::transfer(&Tensor::cat(&kept, 1)?, &far)?;
        Tensor::cat(&sent, 1)? + kept
    });
}

#[test]
fn gradients_pass_back_through_every_chunk() -> Result<()> {
    let (_gpus, folder) = (machine(4, GIB), checkpoint(Tower::new));
    let gradients = |gpus| {
        let place = |unit: usize| Place::Gpu(unit % 7 * gpus / 7);
        let loader = pinned(&folder, Tower::new, place).trainable(|name| name.contains("layers"));
        let model = loader.load(Tower::new)?;
        let logits = Tensor::cat(&all_results(&model, model.input_device())?, 1)?;
        let gradients = logits.sqr()?.sum_all()?.backward()?;
        let of = |variable: &Var| {
            gradients
                .get(variable)
                .unwrap()
                .flatten_all()?
                .to_device(&Device::Cpu)
        };
        Tensor::cat(&model.vars().iter().map(of).collect::<Result<Vec<_>>>()?, 0)
    };
    let (one, four) = (gradients(1)?, gradients(4)?);
    assert!(distance(&one, &four) <= 1e-5 * one.abs()?.max_all()?.to_scalar::<f32>()?);
    Ok(())
}

#[test]
fn chunks_may_nest_and_run_on_several_threads() {
    assert_as_on_one_gpu(|model, home| {
        let nested = || {
            let inner = |part: &Tensor, _| in_chunks(part, 2, |chunk, _| model.forward(chunk));
            in_chunks(&ids(home)?, 4, inner)?.to_device(&Device::Cpu)
        };
        let results =
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(nested)).map(|it| it.join()));
        Tensor::cat(&results.map(|result| result.unwrap().unwrap()), 0)
    });
}

#[test]
fn each_chunk_has_its_offset_and_bad_input_is_refused() -> Result<()> {
    let (ids, mut seen) = (ids(&Device::Cpu)?, Vec::new());
    let last = in_chunks(&ids, 3, |chunk, offset| {
        seen.push((offset, chunk.to_vec2::<u32>()?[1].clone()));
        Ok(offset)
    })?;
    assert_eq!(
        seen,
        [(0, vec![7, 8, 9]), (3, vec![10, 11, 12]), (6, vec![13])]
    );
    assert_eq!((last, in_chunks(&ids, usize::MAX, |_, at| Ok(at))?), (6, 0));
    assert_fails(in_chunks(&ids, 0, |_, _| Ok(())), "a size of 0");
    assert_fails(in_chunks(&ids.i(0)?, 2, |_, _| Ok(())), "(batch, length)");
    assert_fails(
        in_chunks(&ids.narrow(1, 0, 0)?, 2, |_, _| Ok(())),
        "at least one token",
    );
    Ok(())
}

#[test]
fn tracking_ends_and_memory_is_free_after_a_failure_and_after_success() -> Result<()> {
    let (gpus, folder) = (machine(2, GIB), checkpoint(Tower::new));
    let model = tower(&folder, 2, true);
    let (home, live) = (model.input_device(), gpus.report().gpu(0).live);
    let is_tracked = || home.as_cuda_device().unwrap().is_event_tracking();
    let failed = in_chunks(&ids(home)?, 2, |chunk, offset| match offset {
        4 => bail!("stopped"),
        _ => model.forward(chunk),
    });
    assert_fails(failed, "stopped");
    assert!(!is_tracked());
    let kept = all_results(&model, home)?;
    assert!(!is_tracked());
    drop(kept);
    assert_eq!((is_tracked(), gpus.report().gpu(0).live), (false, live));
    Ok(())
}

#[test]
fn a_write_to_a_tied_head_between_chunks_is_an_error() -> Result<()> {
    let (gpus, folder) = (machine(2, GIB), checkpoint(Tower::new));
    let model = tower(&folder, 2, true);
    let outcome = in_chunks(&ids(model.input_device())?, 2, |chunk, _| {
        model.forward(chunk)?;
        model.head.weight().zero_set()
    });
    assert_fails(outcome, "written in place during `in_chunks`");
    assert!(!gpus.take_races().is_empty());
    Ok(())
}

#[test]
fn llamas_read_a_padded_prompt_in_chunks_as_they_read_it_whole() -> Result<()> {
    let _gpus = machine(4, GIB);
    for name in [
        "llama-tied",
        "llama-untied",
        "mistral-sliding",
        "qwen2-yarn-sliding",
        "phi3-longrope",
    ] {
        let (model, io) = (load::<Llama>(&folder(name), |it| it), reference(name));
        let ids = io["input_ids"].to_device(model.input_device())?;
        let next = |(logits, mut cache): (Tensor, Cache)| {
            Tensor::cat(&[logits, model.step(&ids.narrow(1, 0, 1)?, &mut cache)?], 0)
        };
        let mask = io.get("attention_mask");
        let whole = next(model.prefill(&ids, mask)?)?;
        for size in [1, 2, 5] {
            let chunked = next(model.prefill_in_chunks(&ids, mask, size)?)?;
            let distance = distance(&chunked, &whole);
            assert!(distance < 1e-4, "{name} in chunks of {size}: {distance}");
        }
    }
    Ok(())
}

#[test]
fn a_tied_heads_loss_is_that_of_one_gpu() -> Result<()> {
    let (_gpus, name) = (machine(4, GIB), "llama-tied");
    let losses = |budgets: &str| {
        let model = load::<Llama>(&folder(name), |it| {
            it.max_memory(budgets.parse().unwrap()).ties(Ties::OneCopy)
        });
        let (ids, mut all) = (ids(model.input_device())?.narrow(1, 0, 6)?, Vec::new());
        in_chunks(&ids, 2, |chunk, _| {
            model.loss(chunk, None, chunk).map(|it| all.push(it))
        })?;
        Tensor::stack(&all, 0).map(|all| bits(&all))
    };
    assert_eq!(losses("4x1GiB")?, losses("1GiB")?);
    Ok(())
}

/// It keeps all its logits, and has a method of its own on its tied head.
#[derive(Shardable)]
#[shard(split)]
struct Keeper {
    embed: Embedding,
    layers: Vec<Block>,
    head: Linear,
    all: Option<Tensor>,
}

trait Rows {
    fn likeliest_rows(&self, x: &Tensor) -> Result<Tensor>;
}

impl Rows for Linear {
    fn likeliest_rows(&self, x: &Tensor) -> Result<Tensor> {
        let ids = self.forward(x)?.argmax(D::Minus1)?.flatten_all()?;
        self.weight().index_select(&ids, 0)
    }
}

#[shardable]
impl Keeper {
    fn new(vb: VarBuilder) -> Result<Self> {
        let Tower {
            embed,
            layers,
            head,
        } = Tower::new(vb)?;
        Ok(Self {
            embed,
            layers,
            head,
            all: None,
        })
    }

    fn forward(&mut self, ids: &Tensor) -> Result<(Tensor, Tensor)> {
        let mut x = self.embed.forward(ids)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        let mut logits = self.head.forward(&x)?;
        if let Some(all) = &self.all {
            logits = Tensor::cat(&[&all.to_device(logits.device())?, &logits], 1)?;
        }
        self.all = Some(logits.clone());
        Ok((logits, self.head.likeliest_rows(&x)?))
    }
}

#[test]
fn a_model_may_keep_its_tied_heads_output_and_call_other_methods_of_it() -> Result<()> {
    let (_gpus, folder) = (machine(4, GIB), checkpoint(Keeper::new));
    let outputs = |gpus: usize| {
        let place = |unit: usize| Place::Gpu(unit % 7 * gpus / 7);
        let mut model = pinned(&folder, Keeper::new, place).load(Keeper::new)?;
        let ids = ids(model.input_device())?;
        let (logits, rows) = in_chunks(&ids, 2, |chunk, _| model.forward(chunk))?;
        Result::Ok([bits(&logits), bits(&rows)])
    };
    assert_eq!(outputs(4)?, outputs(1)?);
    Ok(())
}

#[test]
fn the_kit_passes_a_model_that_allows_chunks() {
    let (_gpus, folder, io) = (
        machine(2, GIB),
        folder("llama-tied"),
        reference("llama-tied"),
    );
    let ids = &io["input_ids"];
    let report = kit::<Llama>(&folder, &io)
        .tolerance(1e-5)
        .chunks(ids, |model, size| {
            let mut cache = Cache::default();
            in_chunks(ids, size, |chunk, _| model.step(chunk, &mut cache))
        });
    assert_eq!(report.map(|it| (it.plans, it.compared)).unwrap(), (8, 8));
}

#[test]
fn the_kit_fails_a_model_that_takes_only_one_token_after_its_cache() -> Result<()> {
    let construct = |vb: VarBuilder| chain(vb, linear);
    let (_gpus, folder) = (machine(2, GIB), checkpoint(construct));
    let x = Tensor::ones((1, 6, WIDTH), DType::F32, &Device::Cpu)?;
    let kit = Kit::new(Loader::open(&folder)?, construct, |it| it.forward(&x));
    let outcome = kit.chunks(&x, |model, size| {
        let mut past: Option<Tensor> = None;
        in_chunks(&x, size, |chunk, _| {
            let new = model.forward(chunk)?.sum(1)?;
            let seen = past.take().filter(|_| chunk.dims()[1] == 1);
            Ok(past
                .insert(seen.map_or(Ok(new.clone()), |seen| seen + new)?)
                .clone())
        })
    });
    assert_fails(outcome, "in chunks of 2 on GPU 0: element 0");
    assert_fails(
        kit.chunks(&x.i((.., ..3))?, |_, _| Ok(())),
        "at least 4 tokens",
    );
    Ok(())
}
