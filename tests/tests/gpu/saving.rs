//! A save writes what the model holds, under every plan, or refuses by name.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNorm, BatchNormConfig, Func, FuncT, Linear, VarBuilder};
use shardable::nn::Lora;
use shardable::{Loaded, Loader, Place, Shardable, shardable};
use shardable_tests::golden::distance;
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{
    Block, Chain, Construct, Tower, WIDTH, bits, chain, checkpoint, input, linear, list, pinned,
};
use shardable_tests::training::disturb;
use tempfile::{TempDir, tempdir};

/// Loaders for the CPU, for three GPUs, and for offload from the host and from disk.
fn plans<M: Shardable>(base: &TempDir, construct: impl Construct<M>) -> Vec<Loader> {
    let on = |budgets: &str, place: &dyn Fn(usize) -> Place| {
        pinned(base, &construct, place).max_memory(budgets.parse().unwrap())
    };
    vec![
        on("cpu=1GiB", &|_| Place::Cpu),
        on("3x1GiB", &|unit| Place::Gpu(unit % 3)),
        on("0=1GiB,cpu=1GiB", &|_| Place::Cpu),
        on("0=1GiB,disk=1GiB", &|_| Place::Disk),
        on("cpu=1GiB,disk=1GiB", &|_| Place::Disk),
    ]
}

fn on_cpu(folder: impl AsRef<Path>) -> Loader {
    Loader::open(folder.as_ref())
        .unwrap()
        .max_memory("cpu=1GiB".parse().unwrap())
}

fn stored(folder: &TempDir) -> HashMap<String, Tensor> {
    candle_core::safetensors::load(folder.path().join("model.safetensors"), &Device::Cpu).unwrap()
}

fn saved<M>(model: &Loaded<M>) -> TempDir {
    let folder = tempdir().unwrap();
    model.save(folder.path()).unwrap();
    folder
}

/// The names of the tensors whose type, shape or bits differ between two checkpoints.
fn differences(one: &TempDir, other: &TempDir) -> Vec<String> {
    let (one, other) = (stored(one), stored(other));
    assert_eq!(one.len(), other.len());
    let contents = |tensor: &Tensor| (tensor.dtype(), tensor.dims().to_vec(), bits(tensor));
    let differs = |name: &&String| contents(&one[*name]) != contents(&other[*name]);
    let mut names: Vec<_> = one.keys().filter(differs).cloned().collect();
    names.sort();
    names
}

/// Under each plan: changes a model, saves it in both ways, and checks that what is loaded again computes the same,
/// and that only the `expected` tensors differ from the base's.
#[track_caller]
fn assert_saved<M: Shardable>(
    construct: impl Construct<M>,
    change: impl Fn(&mut M) -> Result<()>,
    run: impl Fn(&M) -> Result<Tensor>,
    expected: &[&str],
) {
    let _gpus = machine(3, GIB);
    let base = checkpoint(&construct);
    let run = |model: &M| run(model).unwrap().to_device(&Device::Cpu).unwrap();
    for loader in plans(&base, &construct) {
        let mut model = loader.load(&construct).unwrap();
        let before = run(&model);
        assert_eq!(
            differences(&base, &saved(&model)),
            [""; 0],
            "{}",
            model.plan()
        );
        change(&mut model).unwrap();
        let (whole, apart) = (saved(&model), tempdir().unwrap());
        assert_eq!(differences(&base, &whole), expected, "{}", model.plan());
        model
            .save_trained(apart.path().join("model.safetensors"))
            .unwrap();
        assert_eq!(stored(&apart).len(), expected.len());
        assert!(distance(&run(&model), &before) > 1e-3);
        for again in [on_cpu(&whole), on_cpu(&base).overlay(&apart).unwrap()] {
            assert!(
                distance(&run(&again.load(&construct).unwrap()), &run(&model)) < 1e-4,
                "{}",
                model.plan()
            );
        }
    }
}

/// Under each plan, a save of the changed model must fail with this cause, and write nothing.
#[track_caller]
fn assert_refused<M: Shardable>(
    construct: impl Construct<M>,
    change: impl Fn(&mut M) -> Result<()>,
    cause: &str,
) {
    let _gpus = machine(3, GIB);
    let (base, out) = (checkpoint(&construct), tempdir().unwrap());
    for loader in plans(&base, &construct) {
        let mut model = loader.load(&construct).unwrap();
        assert_eq!(differences(&base, &saved(&model)), [""; 0]);
        change(&mut model).unwrap();
        assert_fails(model.save(out.path()), cause);
        assert_fails(
            model.save_trained(out.path().join("trained.safetensors")),
            cause,
        );
        assert_eq!(out.path().read_dir().unwrap().count(), 0);
    }
}

fn blocks(vb: VarBuilder) -> Result<Chain<Block>> {
    chain(vb, Block::new)
}

fn forward<L: Module + Shardable>(model: &Chain<L>) -> Result<Tensor> {
    model.forward(&input())
}

fn add_in_place(tensor: &Tensor) -> Result<()> {
    tensor.slice_set(&(tensor.detach() + 0.5)?, 0, 0)
}

fn shifted(layer: &Linear) -> Result<Linear> {
    Ok(Linear::new((layer.weight() + 0.5)?, layer.bias().cloned()))
}

#[test]
fn weights_that_were_written_or_replaced_are_saved() {
    let change = |model: &mut Chain<Block>| {
        add_in_place(model.layers[0].up.weight())?;
        model.layers[1].down.weight().get(2)?.zero_set()?;
        model.layers[2].up = shifted(&model.layers[2].up)?;
        // These two keep their values.
        let Block { up, down } = &mut model.layers[3];
        up.weight().slice_set(&up.weight().copy()?, 0, 0)?;
        *down = Linear::new(down.weight().copy()?, down.bias().cloned());
        // An offloaded weight must remember the write once it has left its device.
        forward(model).map(drop)
    };
    let changed = [
        "layers.0.up.weight",
        "layers.1.down.weight",
        "layers.2.up.weight",
    ];
    assert_saved(blocks, change, forward, &changed);
}

#[test]
fn unchanged_weights_keep_their_bytes_when_loaded_in_another_type() -> Result<()> {
    let _gpus = machine(3, GIB);
    let base = checkpoint(blocks);
    for loader in plans(&base, blocks) {
        let mut model = loader.dtype(DType::F16).load(blocks)?;
        add_in_place(model.layers[1].up.weight())?;
        let layer = &mut model.layers[2].up;
        *layer = Linear::new(layer.weight().copy()?, layer.bias().cloned());
        let out = saved(&model);
        assert_eq!(differences(&base, &out), ["layers.1.up.weight"]);
        assert_eq!(
            bits(&stored(&out)["layers.1.up.weight"]),
            bits(model.layers[1].up.weight())
        );
    }
    Ok(())
}

#[derive(Shardable)]
#[shard(no_split)]
struct Normed {
    proj: Linear,
    /// The fields are neither named nor ordered as the weights are, and all statistics start out equal.
    late: BatchNorm,
    early: BatchNorm,
}

impl Normed {
    fn new(vb: VarBuilder) -> Result<Self> {
        let plain = BatchNormConfig {
            affine: false,
            ..Default::default()
        };
        Ok(Self {
            early: candle_nn::batch_norm(WIDTH, plain, vb.pp("a"))?,
            late: candle_nn::batch_norm(WIDTH, plain, vb.pp("b"))?,
            proj: linear(vb.pp("proj"))?,
        })
    }
}

impl ModuleT for Normed {
    fn forward_t(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        let x = x.apply_t(&self.early, train)?.apply(&self.proj)?;
        Ok(x.apply_t(&self.late, train)?.exp()?.detach())
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Pair<L> {
    layers: Vec<L>,
}

#[shardable]
impl<L: ModuleT> Pair<L> {
    fn forward(&self, train: bool) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(input(), |x, layer| layer.forward_t(&x, train))
    }
}

fn pair<L>(vb: VarBuilder, layer: impl Construct<L>) -> Result<Pair<L>> {
    Ok(Pair {
        layers: list(2, vb.pp("layers"), layer)?,
    })
}

fn statistics(modules: &[&str]) -> Vec<String> {
    let both = |module| ["mean", "var"].map(|it| format!("layers.{module}.running_{it}"));
    modules.iter().flat_map(both).collect()
}

#[test]
fn the_running_statistics_of_a_batch_norm_are_saved() {
    let changed = statistics(&["0.a", "0.b", "1.a", "1.b"]);
    assert_saved(
        |vb: VarBuilder| pair(vb, Normed::new),
        |model| model.forward(true).map(drop),
        |model| model.forward(false),
        &Vec::from_iter(changed.iter().map(String::as_str)),
    );
}

#[test]
fn statistics_are_saved_beside_trained_and_fresh_weights() -> Result<()> {
    let _gpus = machine(3, GIB);
    let construct = |vb: VarBuilder| pair(vb, Normed::new);
    let base = checkpoint(construct);
    for loader in plans(&base, construct).into_iter().take(2) {
        let model = loader
            .fresh("layers.1")
            .trainable(|name| !name.contains("0.b"))
            .load(construct)?;
        disturb(&model.vars());
        model.forward(true)?;
        let out = saved(&model);
        let again = on_cpu(&out).load(construct)?;
        assert!(
            distance(
                &again.forward(false)?,
                &model.forward(false)?.to_device(&Device::Cpu)?
            ) < 1e-4
        );
    }
    Ok(())
}

#[test]
fn the_statistics_of_a_batch_norm_in_a_closure_are_saved() -> Result<()> {
    let _gpus = machine(3, GIB);
    let hidden = |vb: VarBuilder| {
        Normed::new(vb).map(|layer| FuncT::new(move |x, train| layer.forward_t(x, train)))
    };
    let construct = |vb: VarBuilder| pair(vb, hidden);
    let base = checkpoint(construct);
    for loader in plans(&base, construct).into_iter().take(2) {
        let model = loader.load(construct)?;
        model.forward(true)?;
        let out = saved(&model);
        assert_eq!(
            differences(&base, &out),
            statistics(&["0.a", "0.b", "1.a", "1.b"])
        );
        let again = on_cpu(&out).load(construct)?;
        assert!(
            distance(
                &again.forward(false)?,
                &model.forward(false)?.to_device(&Device::Cpu)?
            ) < 1e-4
        );
    }
    Ok(())
}

/// Matrices that the constructor takes from the stored ones without changing a value.
#[derive(Shardable)]
#[shard(no_split)]
struct Matrices(Vec<Tensor>);

impl Module for Matrices {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let product = |x: Tensor, matrix: &Tensor| {
            x.matmul(&matrix.detach().to_dtype(DType::F32)?.contiguous()?)?
                .sin()
        };
        self.0
            .iter()
            .filter(|it| it.rank() == 2)
            .try_fold(x.clone(), product)
    }
}

fn matrices(
    vb: VarBuilder,
    rows: usize,
    arrange: impl Fn(Tensor) -> Result<Vec<Tensor>>,
) -> Result<Chain<Matrices>> {
    chain(vb, |vb: VarBuilder| {
        arrange(vb.get_with_hints(
            (rows, WIDTH),
            "weight",
            candle_nn::init::DEFAULT_KAIMING_NORMAL,
        )?)
        .map(Matrices)
    })
}

#[test]
fn views_and_copies_are_saved_as_the_weight_that_they_came_from() {
    type Arrange = fn(Tensor) -> Result<Vec<Tensor>>;
    let arrangements: [(usize, Arrange); 7] = [
        (WIDTH, |weight| Ok(vec![weight.t()?])),
        (WIDTH, |weight| Ok(vec![weight.t()?.contiguous()?])),
        (WIDTH, |weight| {
            Ok(vec![weight.flatten_all()?.reshape((WIDTH, WIDTH))?])
        }),
        (WIDTH, |weight| Ok(vec![weight.copy()?])),
        (WIDTH, |weight| Ok(vec![weight.to_dtype(DType::F64)?])),
        (WIDTH, |weight| {
            Ok(vec![Var::from_tensor(&weight)?.into_inner()])
        }),
        (3 * WIDTH, |fused| fused.chunk(3, 0)),
    ];
    for (rows, arrange) in arrangements {
        let change = |model: &mut Chain<Matrices>| {
            let matrix = model.layers[2].0.last_mut().unwrap();
            *matrix = matrix.detach().broadcast_add(&matrix.detach().get(0)?)?;
            Ok(())
        };
        assert_saved(
            |vb: VarBuilder| matrices(vb, rows, arrange),
            change,
            forward,
            &["layers.2.weight"],
        );
    }
}

#[test]
fn a_change_to_what_the_constructor_computed_is_refused() {
    assert_refused(
        |vb: VarBuilder| matrices(vb, WIDTH, |weight| Ok(vec![(weight * 2.)?])),
        |model| add_in_place(&model.layers[1].0[0]),
        "the constructor computes it from `layers.1.weight`",
    );
    assert_refused(
        |vb: VarBuilder| matrices(vb, WIDTH, |weight| Ok(vec![(&weight * 2.)?, weight])),
        |model| add_in_place(&model.layers[1].0[1]),
        "`layers.1.weight` has changed, and `layers.1.0.0`",
    );
}

#[test]
fn a_change_of_structure_is_refused() {
    assert_refused(
        blocks,
        |model| {
            model.layers.truncate(3);
            Ok(())
        },
        "`layers.3.down.bias` was loaded into",
    );
    let extend = |model: &mut Chain<Block>| {
        model.layers.push(model.layers[0].clone());
        Ok(())
    };
    assert_refused(blocks, extend, "the checkpoint has no name for it");
}

#[test]
fn a_trained_variable_that_the_checkpoint_lacks_is_refused() {
    let with_own = |weight: Tensor| {
        Ok(vec![
            Var::ones((WIDTH, WIDTH), DType::F32, weight.device())?.into_inner(),
            weight,
        ])
    };
    assert_refused(
        |vb: VarBuilder| matrices(vb, WIDTH, with_own),
        |model| add_in_place(&model.layers[1].0[0]),
        "`layers.1.0.0` is a weight that is new or has changed",
    );
}

#[test]
fn a_closure_that_was_replaced_is_refused() {
    let _gpus = machine(3, GIB);
    let hidden = |vb: VarBuilder| linear(vb).map(|layer| Func::new(move |x| layer.forward(x)));
    let construct = |vb: VarBuilder| chain(vb, hidden);
    let base = checkpoint(construct);
    for loader in plans(&base, construct).into_iter().take(2) {
        let mut model = loader.load(construct).unwrap();
        assert_eq!(differences(&base, &saved(&model)), [""; 0]);
        let inner = model.layers[1].clone();
        model.layers[1] = Func::new(move |x| x.apply(&inner)? * 2.);
        assert_fails(
            model.save(tempdir().unwrap()),
            "`layers.1` hides weights and has been replaced",
        );
        model.layers[1] = Func::new(Tensor::tanh);
        assert_fails(
            model.save(tempdir().unwrap()),
            "`layers.1.weight` has been changed or replaced",
        );
    }
}

#[test]
fn tied_weights_are_saved_only_while_they_agree() -> Result<()> {
    let _gpus = machine(3, GIB);
    let base = checkpoint(Tower::new);
    for loader in plans(&base, Tower::new).into_iter().take(2) {
        let mut model = loader.load(Tower::new)?;
        model.head = shifted(&model.head)?;
        assert_fails(
            model.save(tempdir()?),
            "both loaded from `embed.weight` and no longer agree",
        );
        model.embed = candle_nn::Embedding::new((model.embed.embeddings() + 0.5)?, WIDTH);
        assert_eq!(differences(&base, &saved(&model)), ["embed.weight"]);
    }
    Ok(())
}

#[test]
fn a_cache_is_no_reason_to_refuse() {
    let change = |model: &mut Chain<Matrices>| {
        let layer = &mut model.layers[0].0;
        layer.push(Tensor::ones(WIDTH, DType::F32, layer[0].device())?);
        add_in_place(&layer[0])
    };
    assert_saved(
        |vb: VarBuilder| matrices(vb, WIDTH, |it| Ok(vec![it])),
        change,
        forward,
        &["layers.0.weight"],
    );
}

#[test]
fn an_adapter_that_the_program_merged_is_not_merged_again() -> Result<()> {
    let _gpus = machine(3, GIB);
    let construct =
        |vb: VarBuilder| chain(vb, |vb: VarBuilder| shardable::nn::linear(WIDTH, WIDTH, vb));
    let base = checkpoint(construct);
    for loader in plans(&base, construct).into_iter().take(2) {
        let mut model = loader.lora(Lora::new(2)).load(construct)?;
        disturb(&model.vars());
        let layer = &mut model.layers[1];
        *layer = shardable::nn::Linear::new(layer.weight()?.detach(), layer.bias().cloned());
        let (adapters, expected) = (tempdir()?, forward(&model)?.to_device(&Device::Cpu)?);
        model.save_adapters(&adapters)?;
        let whole = saved(&model);
        for again in [on_cpu(&whole), on_cpu(&base).adapters(&adapters)?] {
            assert!(distance(&forward(&*again.load(construct)?)?, &expected) < 1e-4);
        }
    }
    Ok(())
}

#[test]
fn a_dense_weight_may_take_the_place_of_an_eight_bit_one() -> Result<()> {
    let _gpus = machine(3, GIB);
    let construct = |vb: VarBuilder| chain(vb, |vb: VarBuilder| shardable::nn::linear(32, 32, vb));
    let base = checkpoint(construct);
    for loader in plans(&base, construct) {
        let mut model = loader
            .quantize(shardable::nn::Int8::new())
            .load(construct)?;
        let layer = &mut model.layers[1];
        assert!(layer.is_quantized());
        *layer = shardable::nn::Linear::new((layer.weight()? + 0.5)?, layer.bias().cloned());
        let out = saved(&model);
        assert_eq!(differences(&base, &out), ["layers.1.weight"]);
        assert_eq!(
            bits(&stored(&out)["layers.1.weight"]),
            bits(&model.layers[1].weight()?)
        );
    }
    Ok(())
}
