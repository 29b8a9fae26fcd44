//! Calls and arguments of every shape reach the callee's device.

use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{Dropout, Linear, VarBuilder};
use shardable::{Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{Block, WIDTH, bits, checkpoint, dealt, input, linear, list, pinned};

/// Not `Clone`, and with a field that is skipped.
#[derive(Shardable)]
struct Extras {
    bias: Tensor,
    more: Vec<Option<Tensor>>,
    #[shard(skip)]
    label: Label,
}

#[derive(Clone)]
struct Label(usize);

#[derive(Shardable)]
struct Borrowed<'a> {
    bias: &'a Tensor,
    owned: Tensor,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Adder(Linear);

impl Adder {
    fn sum<'a>(&self, x: &Tensor, others: impl IntoIterator<Item = &'a Tensor>) -> Result<Tensor> {
        others
            .into_iter()
            .try_fold(self.0.forward(x)?, |sum, other| sum.broadcast_add(other))
    }

    fn option(&self, x: Tensor, a: Option<&Tensor>, b: Option<&[Tensor]>) -> Result<Tensor> {
        self.sum(&x, a.into_iter().chain(b.into_iter().flatten()))
    }

    fn masks(
        &self,
        x: &Tensor,
        masks: &[Option<&Tensor>],
        nested: &[Vec<Tensor>],
    ) -> Result<Tensor> {
        self.sum(
            x,
            masks
                .iter()
                .flatten()
                .copied()
                .chain(nested.iter().flatten()),
        )
    }

    fn pair(&self, (x, a): (&Tensor, &Tensor), b: &(Tensor, usize)) -> Result<Tensor> {
        self.sum(x, [a, &b.0])
    }

    fn structs(&self, x: &Tensor, extras: &Extras, borrowed: &Borrowed) -> Result<Tensor> {
        assert_eq!(extras.label.0, 7);
        self.sum(
            x,
            extras
                .more
                .iter()
                .flatten()
                .chain([&extras.bias, borrowed.bias, &borrowed.owned]),
        )
    }

    fn plain(
        &self,
        x: &Tensor,
        label: &Label,
        name: &str,
        scale: impl Fn(f64) -> f64,
        device: &Device,
    ) -> Result<Tensor> {
        self.sum(x, [&Tensor::ones(WIDTH, DType::F32, device)?])?
            * scale((label.0 + name.len()) as f64)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Adders(Vec<Adder>);

#[shardable]
impl Adders {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(4, vb.pp("layers"), |vb| linear(vb).map(Adder)).map(Self)
    }

    fn every_shape(&self, x: &Tensor) -> Result<Tensor> {
        let several = vec![x.clone(), x.clone()];
        let extras = Extras {
            bias: x.clone(),
            more: vec![None, Some(x.clone())],
            label: Label(7),
        };
        let (shared, variable, locked) = (
            Arc::new(x.clone()),
            Var::from_tensor(x)?,
            Mutex::new(x.clone()),
        );
        let mut h = x.clone();
        for layer in &self.0 {
            h = layer.option(h, Some(x), Some(&several))?;
            h = layer.option(h, None, None)?;
            h = layer.masks(&h, &[Some(x), None], std::slice::from_ref(&several))?;
            h = layer.pair((&shared, &variable), &(h, 1))?;
            h = layer.pair((&h, &locked.lock().unwrap()), &(x.clone(), 1))?;
            h = layer.structs(
                &h,
                &extras,
                &Borrowed {
                    bias: x,
                    owned: x.clone(),
                },
            )?;
            h = layer.plain(&h, &extras.label, "name", |n| n + 1., x.device())?;
        }
        Ok(h)
    }

    fn masked(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x.clone(), |h, layer| layer.option(h, Some(mask), None))
    }

    fn bridged(&self, x: &Tensor, device: &Device) -> Result<Tensor> {
        x.to_device(device)
    }
}

#[test]
fn options_slices_tuples_nested_lists_and_structs_move() {
    let _gpus = machine(4, GIB);
    let model = dealt(Adders::new, 4);
    let output = model.every_shape(&input()).unwrap();
    assert_eq!(
        output.device().location(),
        model.device_of(&model.0[3]).unwrap().location()
    );
}

#[test]
fn a_mask_is_copied_once_per_device_and_not_kept() {
    let gpus = machine(2, GIB);
    let folder = checkpoint(Adders::new);
    let model = pinned(&folder, Adders::new, |unit| Place::Gpu(unit / 2))
        .load(Adders::new)
        .unwrap();
    let x = input().to_device(model.input_device()).unwrap();
    let mask = x.sin().unwrap();
    gpus.reset();
    let live = gpus.report().gpu(1).live;
    model.masked(&x, &mask).unwrap();
    assert_eq!(
        gpus.report().between_gpus().count,
        3,
        "the hidden state, the mask and the result"
    );
    assert_eq!(gpus.report().gpu(1).live, live);
}

#[test]
fn only_the_bytes_that_a_view_covers_move() {
    let gpus = machine(2, GIB);
    let model = dealt(Adders::new, 2);
    let target = model.device_of(&model.0[1]).unwrap();
    let table = Tensor::arange(0f32, 4096., &Device::Cpu)
        .unwrap()
        .reshape((64, 64))
        .unwrap();
    type View = fn(&Tensor) -> Result<Tensor>;
    let views: [(View, u64); 4] = [
        (|table| table.narrow(0, 0, 2), 128),
        (|table| table.narrow(1, 5, 3), 192),
        (|table| table.narrow(0, 9, 1)?.broadcast_as((1000, 64)), 64),
        (|table| table.t(), 4096),
    ];
    for (view, elements) in views {
        let source = view(&table.to_device(model.input_device()).unwrap()).unwrap();
        gpus.reset();
        let moved = model.bridged(&source, &target).unwrap();
        assert_eq!(gpus.report().between(0, 1).bytes, 4 * elements);
        assert_eq!(
            bits(&moved.to_device(&Device::Cpu).unwrap()),
            bits(&view(&table).unwrap())
        );
    }
}

#[derive(Shardable)]
enum Either {
    Dense(Linear),
    Residual { block: Box<Block> },
}

#[derive(Shardable)]
#[shard(split)]
struct Stack<L> {
    layers: Vec<L>,
}

#[shardable]
impl<L: Module> Module for Stack<L> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (0..self.layers.len()).try_fold(x.clone(), |x, index| self.layers[index].forward(&x))
    }
}

trait Layer: Shardable + Module {}
impl Layer for Block {}

#[derive(Shardable)]
#[shard(split)]
struct Mixed {
    optional: Option<Linear>,
    variants: Vec<Either>,
    generic: Stack<Block>,
    pairs: Vec<(Linear, Linear)>,
    objects: Vec<Box<dyn Layer>>,
    locked: Mutex<Linear>,
    dropout: Dropout,
    last: Arc<Linear>,
}

#[shardable]
impl Mixed {
    fn new(vb: VarBuilder) -> Result<Self> {
        let block = Box::new(Block::new(vb.pp("residual"))?);
        Ok(Self {
            optional: Some(linear(vb.pp("optional"))?),
            variants: vec![
                Either::Dense(linear(vb.pp("dense"))?),
                Either::Residual { block },
            ],
            generic: Stack {
                layers: list(2, vb.pp("generic"), Block::new)?,
            },
            pairs: list(2, vb.pp("pairs"), |vb| {
                Ok((linear(vb.pp("a"))?, linear(vb.pp("b"))?))
            })?,
            objects: list(2, vb.pp("objects"), |vb| {
                Ok(Box::new(Block::new(vb)?) as Box<dyn Layer>)
            })?,
            locked: Mutex::new(linear(vb.pp("locked"))?),
            dropout: Dropout::new(0.1),
            last: Arc::new(linear(vb.pp("last"))?),
        })
    }

    fn forward(&self, x: &Tensor) -> std::result::Result<Vec<Tensor>, Box<dyn std::error::Error>> {
        let mut x = x.apply(&self.optional.as_ref())?;
        for variant in &self.variants {
            x = match variant {
                Either::Dense(layer) => x.apply_t(layer, false)?,
                Either::Residual { block } => block.forward(&x)?,
            };
        }
        x = self.generic.forward(&x)?;
        let mut next = 0..;
        for _ in 0..self.pairs.len() {
            x = self.pairs[next.next().unwrap()].0.forward(&x)?;
        }
        for ((_, second), object) in self.pairs.iter().zip(&self.objects) {
            x = object.forward(&second.forward(&x)?)?;
        }
        x = self
            .locked
            .lock()
            .unwrap()
            .forward(&self.dropout.forward_t(&x, false)?)?;
        Ok(vec![
            self.last.forward(&x)?,
            self.optional.as_ref().unwrap().forward(&x)?,
        ])
    }
}

#[test]
fn children_are_reached_through_options_enums_generics_objects_and_locks() {
    let _gpus = machine(4, GIB);
    for gpus in [2, 3, 4] {
        let model = dealt(Mixed::new, gpus);
        assert_eq!(model.plan().units().len(), 13);
        assert_eq!(model.forward(&input()).unwrap().len(), 2);
    }
}

#[test]
fn a_call_that_is_not_routed_fails_across_devices() {
    let _gpus = machine(2, GIB);
    let model = dealt(Adders::new, 2);
    let x = input().to_device(model.input_device()).unwrap();
    let error = model.0[1].option(x, None, None).unwrap_err();
    assert!(error.to_string().contains("device mismatch"), "{error}");
}
