//! Offload changes no value, and no read of a weight is ever stale.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loaded, Place, Shardable, shardable};
use shardable_tests::toy::{
    Block, Construct, Tower, WIDTH, bits, chain, checkpoint, input, linear, list, pinned, plain,
};

/// The model with all that can be on disk there, its plain twin, and the names of the units that are streamed.
fn on_disk<M: Shardable>(construct: impl Construct<M>) -> (Loaded<M>, M, Vec<String>) {
    let folder = checkpoint(&construct);
    let model = pinned(&folder, &construct, |_| Place::Disk)
        .load(&construct)
        .unwrap();
    let streamed = model
        .plan()
        .units()
        .iter()
        .filter(|unit| unit.stored == Place::Disk)
        .map(|unit| unit.name.clone())
        .collect();
    (model, plain(&folder, &construct), streamed)
}

#[test]
fn concurrent_calls_give_the_resident_models_bits() {
    let (model, resident, streamed) = on_disk(Tower::new);
    assert_eq!(streamed.len(), 6, "{}", model.plan());
    let expected = bits(&resident.forward(&Tower::ids()).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..20).for_each(|_| {
                    assert_eq!(bits(&model.forward(&Tower::ids()).unwrap()), expected)
                })
            });
        }
    });
}

#[test]
fn a_clone_may_outlive_the_loaded_model() {
    let (model, resident, _) = on_disk(Tower::new);
    let clone = Tower::clone(&model);
    drop(model);
    assert_eq!(
        bits(&clone.forward(&Tower::ids()).unwrap()),
        bits(&resident.forward(&Tower::ids()).unwrap())
    );
}

#[derive(Shardable)]
#[shard(split)]
struct Reader {
    first: Linear,
    layers: Vec<Linear>,
    blocks: Vec<Block>,
}

#[shardable]
impl Reader {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            first: linear(vb.pp("first"))?,
            layers: list(5, vb.pp("layers"), linear)?,
            blocks: list(2, vb.pp("blocks"), Block::new)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = self.first.forward(x)?;
        x = self
            .layers
            .iter()
            .try_fold(x, |x, layer| layer.forward(&x))?;
        x = self
            .blocks
            .iter()
            .try_fold(x, |x, block| block.forward(&x))?;
        for weight in [
            self.first.weight(),
            self.layers[0].weight(),
            self.blocks.last().unwrap().up.weight(),
        ] {
            x = x.to_device(weight.device())?.matmul(weight)?;
        }
        Ok(x)
    }
}

#[test]
fn a_child_whose_weight_its_parent_reads_stays_resident() {
    let (model, resident, streamed) = on_disk(Reader::new);
    assert_eq!(
        streamed,
        ["layers.1", "layers.2", "layers.3", "layers.4", "blocks.0"]
    );
    assert_eq!(
        bits(&model.forward(&input()).unwrap()),
        bits(&resident.forward(&input()).unwrap())
    );
}

#[derive(Shardable)]
#[shard(no_split)]
struct Lender {
    table: Tensor,
    scale: f64,
}

impl Lender {
    fn row(&self, index: usize) -> Result<Tensor> {
        self.table.get(index)
    }

    fn scaled(&self, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.table)? * self.scale
    }

    fn table(&self) -> &Tensor {
        &self.table
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Library {
    layers: Vec<Lender>,
}

#[shardable]
impl Library {
    fn new(vb: VarBuilder) -> Result<Self> {
        let lender = |vb: VarBuilder| {
            let table = vb.get_with_hints(
                (WIDTH, WIDTH),
                "table",
                candle_nn::init::DEFAULT_KAIMING_NORMAL,
            )?;
            Ok(Lender {
                scale: table.sum_all()?.to_scalar::<f32>()?.into(),
                table,
            })
        };
        Ok(Self {
            layers: list(5, vb.pp("layers"), lender)?,
        })
    }

    fn rows(&self) -> Result<Tensor> {
        let rows = self
            .layers
            .iter()
            .map(|layer| layer.row(1)?.to_device(&candle_core::Device::Cpu));
        Tensor::cat(&rows.collect::<Result<Vec<_>>>()?, 0)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.scaled(&x))
    }

    fn borrowed(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            let table = layer.table();
            x = x.to_device(table.device())?.matmul(table)?;
        }
        Ok(x)
    }
}

#[test]
fn views_that_a_layer_returns_and_values_that_its_constructor_read_are_right() {
    let (model, resident, streamed) = on_disk(Library::new);
    assert_eq!(streamed.len(), 5);
    assert_eq!(
        bits(&model.rows().unwrap()),
        bits(&resident.rows().unwrap())
    );
    assert_eq!(
        bits(&model.forward(&input()).unwrap()),
        bits(&resident.forward(&input()).unwrap())
    );
}

#[test]
fn an_offloaded_layer_may_lend_its_weight() {
    let (model, resident, _) = on_disk(Library::new);
    assert_eq!(
        bits(&model.borrowed(&input()).unwrap()),
        bits(&resident.borrowed(&input()).unwrap())
    );
}

#[test]
fn a_weight_that_the_constructor_changed_stays_resident() {
    let construct = |vb: VarBuilder| {
        let mut tower = Tower::new(vb)?;
        tower.layers[2].up = Linear::new((tower.layers[2].up.weight() * 2.)?, None);
        tower.layers[3].up = Linear::new(tower.layers[3].up.weight().t()?, None);
        Ok(tower)
    };
    let (model, resident, streamed) = on_disk(construct);
    assert_eq!(
        streamed,
        ["layers.0", "layers.1", "layers.3", "layers.4", "layers.5"]
    );
    assert_eq!(
        bits(&model.forward(&Tower::ids()).unwrap()),
        bits(&resident.forward(&Tower::ids()).unwrap())
    );
}

#[test]
fn training_with_offload_is_refused() {
    let folder = checkpoint(Tower::new);
    let loader = pinned(&folder, Tower::new, |unit| {
        if unit == 3 { Place::Disk } else { Place::Cpu }
    });
    let error = loader
        .trainable(|name| name.starts_with("embed"))
        .load(Tower::new)
        .unwrap_err();
    assert!(
        error.to_string().contains("training cannot use offload"),
        "{error}"
    );

    let (model, ..) = on_disk(Reader::new);
    let error = model
        .forward(&candle_core::Var::from_tensor(&input()).unwrap())
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("gradients cannot pass through an offloaded layer"),
        "{error}"
    );
}

/// Two generic types of one name. Only this one's parent reads its children's weights.
mod reading {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    pub struct Chain<L> {
        pub layers: Vec<L>,
    }

    #[shardable]
    impl<L> Chain<L> {
        pub fn all(&self) -> &[L] {
            &self.layers
        }
    }
}

#[test]
fn a_generic_impl_does_not_affect_its_namesake() {
    let (model, _, streamed) = on_disk(|vb: VarBuilder| {
        Ok(reading::Chain {
            layers: list(4, vb, linear)?,
        })
    });
    assert_eq!((model.all().len(), streamed.len()), (4, 0));
    let (_, _, streamed) = on_disk(|vb: VarBuilder| chain(vb, linear));
    assert_eq!(streamed.len(), 4);
}
