//! What is lent to a layer arrives on its device, and what the layer writes to it comes back.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Mutex, RwLock};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{WIDTH, assert_same_when_dealt, dealt, input, linear, list};

trait Bias: Shardable {
    fn add_to(&self, x: &Tensor) -> Result<Tensor>;
}

impl Bias for Tensor {
    fn add_to(&self, x: &Tensor) -> Result<Tensor> {
        x + self
    }
}

impl Bias for Box<[Tensor]> {
    fn add_to(&self, x: &Tensor) -> Result<Tensor> {
        self.iter().try_fold(x.clone(), |sum, bias| sum + bias)
    }
}

#[derive(Shardable)]
struct Context {
    mask: Tensor,
    losses: RefCell<Vec<Tensor>>,
    calls: Cell<u32>,
    sizes: Mutex<Vec<usize>>,
    guard: Rc<Guard>,
}

/// Counts its drops.
#[derive(Shardable)]
struct Guard(Rc<Cell<u32>>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.set(self.0.get() + 1);
    }
}

impl Context {
    fn new(drops: &Rc<Cell<u32>>) -> Self {
        Self {
            mask: input(),
            losses: RefCell::default(),
            calls: Cell::new(0),
            sizes: Mutex::default(),
            guard: Rc::new(Guard(drops.clone())),
        }
    }
}

#[derive(Shardable)]
struct Position(Tensor);

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn biased(&self, x: &Tensor, bias: &(impl Bias + ?Sized)) -> Result<Tensor> {
        bias.add_to(&self.0.forward(x)?)
    }

    fn owning(&self, x: Cow<Tensor>, bias: impl Bias) -> Result<Tensor> {
        self.biased(&x, &bias)
    }

    fn logging(&self, x: &Tensor, context: &Context) -> Result<Tensor> {
        let x = self.biased(x, &context.mask)?;
        let mut losses = context.losses.borrow_mut();
        let sum = losses
            .iter()
            .try_fold(x.clone(), |sum, earlier| sum + earlier)?;
        losses.push(sum);
        context.calls.set(context.calls.get() + 1);
        context.sizes.lock().unwrap().push(x.elem_count());
        Ok(x)
    }

    fn owning_context(&self, x: &Tensor, context: Rc<Context>) -> Result<Tensor> {
        self.logging(x, &context)
    }

    fn reading(
        &self,
        x: &Tensor,
        cell: &RefCell<Tensor>,
        shared: &RwLock<Tensor>,
        _held: &Mutex<Tensor>,
    ) -> Result<Tensor> {
        self.biased(x, &*cell.borrow())? + &*shared.read().unwrap()
    }

    fn marking(&self, x: &Tensor, row: usize, marks: &Tensor) -> Result<Tensor> {
        let x = self.0.forward(x)?.broadcast_add(&marks.sum(0)?)?;
        marks.contiguous()?.slice_set(&x.narrow(0, 0, 1)?, 0, row)?;
        Ok(x)
    }

    fn positioned(&self, x: &Tensor, position: &mut Position) -> Result<Tensor> {
        self.biased(x, &position.0)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(4, vb.pp("layers"), |vb| linear(vb).map(Layer))?,
        })
    }

    fn every_kind<B: Bias + Clone>(
        &self,
        x: &Tensor,
        object: &dyn Bias,
        generic: &B,
    ) -> Result<Tensor> {
        let boxed: Box<[Tensor]> = Box::new([x.clone(), x.sin()?]);
        let mut h = x.clone();
        for layer in &self.layers {
            h = layer.biased(&h, &boxed)?;
            h = layer.biased(&h, object)?;
            h = layer.biased(&h, generic)?;
            h = layer.owning(Cow::Owned(h), generic.clone())?;
            h = layer.owning(Cow::Borrowed(x), h)?;
        }
        Ok(h)
    }

    fn logged(&self, x: &Tensor, context: &Context) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.logging(&x, context))
    }

    fn logged_by_value(&self, x: &Tensor, context: &Rc<Context>) -> Result<Tensor> {
        self.layers.iter().try_fold(x.clone(), |x, layer| {
            layer.owning_context(&x, context.clone())
        })
    }

    fn under_guards(&self, x: &Tensor) -> Result<Tensor> {
        let (cell, shared, held) = (
            RefCell::new(x.clone()),
            RwLock::new(x.cos()?),
            Mutex::new(x.clone()),
        );
        let _guards = (cell.borrow(), shared.read().unwrap(), held.lock().unwrap());
        self.layers.iter().try_fold(x.clone(), |x, layer| {
            layer.reading(&x, &cell, &shared, &held)
        })
    }

    fn rewritten_between_calls(&self, x: &Tensor) -> Result<Tensor> {
        let (buffer, mut h) = (x.zeros_like()?, x.clone());
        for step in 0..3 {
            for layer in &self.layers {
                buffer.slice_set(&h.narrow(0, 0, 1)?.to_device(buffer.device())?, 0, step % 2)?;
                h = layer.biased(&h, &buffer)?.tanh()?;
            }
        }
        Ok(h)
    }

    fn marked(&self, x: &Tensor, marks: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (row, layer)| layer.marking(&x, row, marks))
    }

    fn step(&self, x: &Tensor, position: &mut Position) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.positioned(&x, position))
    }
}

#[test]
fn cows_boxed_slices_trait_objects_and_generic_values_move() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        net.every_kind(&input(), &input().cos()?, &input().exp()?)
    });
}

#[test]
fn writes_to_the_cells_of_a_lent_struct_come_back_and_it_is_dropped_once() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        let drops = Rc::default();
        let context = Context::new(&drops);
        net.logged(&input(), &context)?;
        assert_eq!(
            (
                context.calls.get(),
                context.sizes.lock().unwrap().len(),
                drops.get()
            ),
            (4, 4, 0)
        );
        let last = context.losses.borrow()[3].clone();
        drop(context);
        assert_eq!(drops.get(), 1);
        Ok(last)
    });
}

#[test]
fn a_copy_whose_writes_could_not_come_back_is_refused() {
    let _gpus = machine(2, GIB);
    let context = Rc::new(Context::new(&Rc::default()));
    assert_fails(
        dealt(Net::new, 2).logged_by_value(&input(), &context),
        "a copy would lose the writes to its cells",
    );
}

#[test]
fn the_parent_may_hold_guards_on_what_it_passes() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| net.under_guards(&input()));
}

#[test]
fn a_copy_follows_writes_to_its_original() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| net.rewritten_between_calls(&input()));
    assert_same_when_dealt(Net::new, |net| {
        let handle = input();
        let mut position = Position(handle.clone());
        let x = net.step(&input(), &mut position)?;
        position.0.get(0)?.zero_set()?;
        let x = net.step(&x, &mut position)?;
        handle.get(1)?.one_set()?;
        net.step(&x, &mut position)
    });
}

#[test]
fn an_original_follows_writes_to_its_copy() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        let marks = Tensor::zeros((4, WIDTH), DType::F32, &Device::Cpu)?;
        net.marked(&input(), &marks)?;
        assert!(marks.abs()?.sum(1)?.min(0)?.to_scalar::<f32>()? > 0.);
        Ok(marks)
    });
}

#[test]
fn a_write_to_the_contiguous_form_of_a_strided_argument_does_not_reach_it() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        let wide = Tensor::zeros((4, 2 * WIDTH), DType::F32, &Device::Cpu)?;
        net.marked(&input(), &wide.narrow(1, 0, WIDTH)?)?;
        assert_eq!(wide.abs()?.sum_all()?.to_scalar::<f32>()?, 0.);
        Ok(wide)
    });
}
