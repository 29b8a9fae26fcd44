//! What the loader learns from a constructor, and what it hands to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, Optimizer, SGD, VarBuilder};
use shardable::{Loader, MaxMemory, Shardable, shardable};
use shardable_tests::toy::{Block, Construct, Tower, WIDTH, bits, checkpoint, linear, list, plain};

fn unit_names<M: Shardable>(construct: impl Construct<M>) -> Vec<String> {
    let plan = Loader::open(checkpoint(&construct))
        .unwrap()
        .plan(&construct)
        .unwrap();
    plan.units().iter().map(|unit| unit.name.clone()).collect()
}

#[derive(Shardable)]
#[shard(split)]
struct Shuffled {
    head: Linear,
    norms: Vec<Linear>,
    layers: Vec<Block>,
    experts: HashMap<usize, Linear>,
    embed: Linear,
}

#[shardable]
impl Shuffled {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            head: linear(vb.pp("out"))?,
            norms: list(2, vb.pp("norms"), linear)?,
            layers: list(2, vb.pp("h"), Block::new)?,
            experts: list(3, vb.pp("experts"), linear)?
                .into_iter()
                .enumerate()
                .collect(),
            embed: linear(vb.pp("in"))?,
        })
    }

    fn body(&self, x: Tensor) -> Result<Tensor> {
        let x = self
            .layers
            .iter()
            .zip(&self.norms)
            .try_fold(x, |x, (layer, norm)| norm.forward(&layer.forward(&x)?))?;
        self.experts[&1].forward(&x)
    }
}

#[shardable]
impl Module for Shuffled {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.body(x.apply(&self.embed)?)?)
    }
}

#[test]
fn units_are_in_the_order_of_their_calls_under_their_checkpoint_names() {
    let expected = [
        "in",
        "h.0",
        "norms.0",
        "h.1",
        "norms.1",
        "experts.0",
        "experts.1",
        "experts.2",
        "out",
    ];
    assert_eq!(unit_names(Shuffled::new), expected);
}

#[test]
fn a_type_knows_its_no_split_modules() {
    #[derive(Shardable)]
    struct Wrapper(Linear);

    #[derive(Shardable)]
    #[shard(no_split)]
    struct Recursive(Option<Box<Recursive>>, Block);

    #[derive(Shardable)]
    #[shard(split)]
    struct Holder(Wrapper, Box<Recursive>);

    assert_eq!(Tower::no_split_modules(), ["Block"]);
    assert_eq!(Holder::no_split_modules(), ["Recursive"]);
    assert_eq!(
        <(Tower, Holder, Shuffled)>::no_split_modules(),
        ["Block", "Recursive"]
    );
}

#[test]
fn every_conversion_gives_candles_bits() {
    const TYPES: [DType; 5] = [DType::F32, DType::BF16, DType::F16, DType::F64, DType::I64];
    let folder = tempfile::tempdir().unwrap();
    let values = (Tensor::arange(0f32, 140_001., &Device::Cpu)
        .unwrap()
        .sin()
        .unwrap()
        * 300.)
        .unwrap();
    let stored: HashMap<_, _> = TYPES
        .map(|dtype| (dtype.as_str(), values.to_dtype(dtype).unwrap()))
        .into();
    candle_core::safetensors::save(&stored, folder.path().join("model.safetensors")).unwrap();
    for to in TYPES {
        let construct = |vb: VarBuilder| {
            TYPES
                .iter()
                .map(|from| vb.get(140_001, from.as_str()))
                .collect::<Result<Vec<_>>>()
        };
        let loaded = Loader::open(&folder)
            .unwrap()
            .dtype(to)
            .load(construct)
            .unwrap();
        for (from, tensor) in TYPES.iter().zip(loaded.iter()) {
            assert_eq!(tensor.dtype(), to);
            assert!(
                bits(tensor) == bits(&stored[from.as_str()].to_dtype(to).unwrap()),
                "{from:?} to {to:?}"
            );
        }
    }
}

#[test]
fn a_weight_is_charged_at_its_loaded_size_and_a_tied_one_once() {
    let folder = checkpoint(Tower::new);
    let loader = Loader::open(&folder).unwrap();
    let weights = |dtype| {
        loader
            .clone()
            .dtype(dtype)
            .plan(Tower::new)
            .unwrap()
            .devices()[0]
            .weights
    };
    let elements = (16 * WIDTH + 12 * (WIDTH * WIDTH + WIDTH)) as u64;
    assert_eq!(
        (weights(DType::BF16), weights(DType::F64)),
        (2 * elements, 8 * elements)
    );
}

#[test]
fn all_missing_and_misshapen_tensors_are_listed_but_not_those_only_probed() {
    let construct = |vb: VarBuilder| {
        let optional = linear(vb.pp("optional")).ok();
        Ok((
            optional,
            linear(vb.pp("absent"))?,
            vb.get((3, 3), "embed.weight")?,
            vb.get(1, "also_absent")?,
        ))
    };
    let error = Loader::open(checkpoint(Tower::new))
        .unwrap()
        .load(construct)
        .unwrap_err()
        .to_string();
    for fault in [
        "`absent.weight` is missing",
        "`absent.bias` is missing",
        "`also_absent` is missing",
        "`embed.weight` has shape [16, 8]",
    ] {
        assert!(error.contains(fault), "{error}");
    }
    assert!(!error.contains("optional"), "{error}");
}

#[test]
fn progress_ends_at_the_total_and_a_model_that_does_not_fit_reads_nothing() {
    let (folder, seen) = (checkpoint(Tower::new), Arc::new(Mutex::new(Vec::new())));
    let log = seen.clone();
    let loader = Loader::open(&folder)
        .unwrap()
        .progress(move |progress| log.lock().unwrap().push((progress.loaded, progress.total)));
    let error = loader
        .clone()
        .max_memory(MaxMemory::new().cpu(1000))
        .load(Tower::new)
        .unwrap_err();
    assert_eq!(error.shortfall(), Some(3968 - 1000), "{error}");
    assert_eq!(error.kind(), shardable::ErrorKind::DoesNotFit);
    assert!(seen.lock().unwrap().is_empty());

    loader.load(Tower::new).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.is_sorted());
    assert_eq!((seen.len(), seen.last()), (25, Some(&(3968, 3968))));
}

#[test]
fn a_fresh_head_and_chosen_weights_train() {
    let construct = |vb: VarBuilder| {
        Ok(Tower {
            head: candle_nn::linear(WIDTH, 3, vb.pp("classifier"))?,
            ..Tower::new(vb)?
        })
    };
    let folder = checkpoint(Tower::new);
    let loader = Loader::open(&folder)
        .unwrap()
        .trainable(|name| name.starts_with("classifier") || name == "layers.5.up.bias");
    assert!(
        loader
            .clone()
            .fresh("classifer")
            .load(Tower::new)
            .unwrap_err()
            .to_string()
            .contains("`classifer`")
    );

    let model = loader.fresh("classifier").load(construct).unwrap();
    let names: Vec<_> = model.named_vars().map(|(name, _)| name).collect();
    assert_eq!(
        names,
        ["classifier.weight", "classifier.bias", "layers.5.up.bias"]
    );
    assert_eq!(
        bits(model.layers[5].up.bias().unwrap()),
        bits(plain(&folder, Tower::new).layers[5].up.bias().unwrap())
    );
    let labels = Tensor::new(&[0u32, 1, 2, 0], &Device::Cpu).unwrap();
    let loss =
        || candle_nn::loss::cross_entropy(&model.forward(&Tower::ids()).unwrap(), &labels).unwrap();
    let (first, mut optimizer) = (loss(), SGD::new(model.vars(), 1e-3).unwrap());
    (0..5).for_each(|_| optimizer.backward_step(&loss()).unwrap());
    assert!(loss().to_scalar::<f32>().unwrap() < first.to_scalar::<f32>().unwrap());
}

#[test]
fn a_variable_that_the_constructor_copies_is_refused() {
    let construct = |vb: VarBuilder| {
        Ok(Linear::new(
            (vb.get((16, WIDTH), "embed.weight")? * 2.)?,
            None,
        ))
    };
    let error = Loader::open(checkpoint(Tower::new))
        .unwrap()
        .trainable(|_| true)
        .load(construct)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`embed.weight` cannot be trained"),
        "{error}"
    );
}

#[test]
fn an_error_tells_its_kind() {
    use shardable::ErrorKind;

    let folder = checkpoint(Tower::new);
    let loader = Loader::open(&folder).unwrap();
    let broken = |_: VarBuilder| -> Result<Tower> { candle_core::bail!("no") };
    let errors = [
        Loader::open(folder.path().join("absent")).unwrap_err(),
        loader.load(|vb| Tower::new(vb.pp("absent"))).unwrap_err(),
        loader.load(broken).unwrap_err(),
        loader.headroom(2.0).load(Tower::new).unwrap_err(),
    ];
    let kinds = [
        ErrorKind::Checkpoint,
        ErrorKind::Checkpoint,
        ErrorKind::Constructor,
        ErrorKind::Refused,
    ];
    assert_eq!(errors.map(|error| error.kind()), kinds);
}

#[test]
fn the_loader_is_told_how_many_copies_a_tied_weight_may_have() {
    let construct = |root: VarBuilder| {
        shardable_tests::toy::chain(root.clone(), |vb| {
            Ok(Linear::new(
                vb.get((64, 64), "weight")?,
                Some(root.get(64, "tied")?),
            ))
        })
    };
    let folder = checkpoint(construct);
    let loader = Loader::open(&folder)
        .unwrap()
        .max_memory("2x1MiB".parse().unwrap());
    let gpus = |ties| {
        let plan = loader.clone().ties(ties).plan(construct).unwrap();
        plan.devices()
            .iter()
            .filter(|usage| usage.weights > 0)
            .count()
    };
    assert_eq!(
        [shardable::Ties::OneCopy, shardable::Ties::Copied].map(gpus),
        [1, 2]
    );
}
