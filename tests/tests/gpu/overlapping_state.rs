//! Overlapping views that layers on one device get in turn, and so in a copy each.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, devices, machine};
use shardable_tests::toy::{WIDTH, assert_as_plain, dealt, input, linear, list};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer(Linear);

impl Layer {
    fn forward(&self, x: &Tensor, window: &mut Tensor) -> Result<Tensor> {
        let y = (self.0.forward(x)? + &*window)?.tanh()?;
        window.slice_set(&y, 0, 0)?;
        Ok(y)
    }

    fn with_sum(&self, x: &Tensor, all: &mut [Tensor; 2]) -> Result<Tensor> {
        (self.0.forward(x)? + &all[0])? + &all[1]
    }

    fn with_both(&self, x: &Tensor, window: &mut Tensor, earlier: &mut Tensor) -> Result<Tensor> {
        self.forward(x, window)? + &*earlier
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Layer>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(3, vb, |vb| linear(vb).map(Layer)).map(Self)
    }

    fn forward(&self, x: &Tensor, windows: &mut [Tensor]) -> Result<Tensor> {
        let mut x = x.clone();
        for (layer, window) in self.0.iter().zip(windows) {
            x = layer.forward(&x, window)?;
        }
        Ok(x)
    }

    fn after_clones(
        &self,
        x: &Tensor,
        clones: &mut [Tensor; 2],
        window: &mut Tensor,
    ) -> Result<Tensor> {
        let x = self.0[0].with_sum(x, clones)?;
        self.0[1].forward(&x, window)
    }

    fn with_both(&self, x: &Tensor, first: &mut Tensor, second: &mut Tensor) -> Result<Tensor> {
        let x = self.0[0].forward(x, first)?;
        self.0[1].with_both(&x, second, first)
    }
}

/// A buffer, and three windows that each share a row with the next.
fn windows(device: &Device) -> Result<(Tensor, Vec<Tensor>)> {
    let buffer = Tensor::zeros((4, WIDTH), DType::F32, device)?;
    let windows = (0..3)
        .map(|row| buffer.narrow(0, row, 2))
        .collect::<Result<_>>()?;
    Ok((buffer, windows))
}

#[test]
fn each_layer_reads_what_the_last_one_wrote() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let (buffer, mut windows) = windows(device)?;
        let result = net.forward(&input().to_device(device)?, &mut windows)?;
        Tensor::cat(&[result, buffer], 0)
    });
}

#[test]
fn state_that_holds_a_view_twice_does_not_stop_a_write_to_another() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let (buffer, mut windows) = windows(device)?;
        let mut clones = [windows[0].clone(), windows[0].clone()];
        let result = net.after_clones(&input().to_device(device)?, &mut clones, &mut windows[1])?;
        Tensor::cat(&[result, buffer], 0)
    });
}

#[test]
fn a_layer_that_is_given_both_copies_may_not_write_one() {
    let _gpus = machine(1, GIB);
    let [own] = devices();
    let (model, (_buffer, mut windows)) = (dealt(Net::new, 1), windows(&own).unwrap());
    let [first, second, _] = &mut windows[..] else {
        unreachable!()
    };
    let outcome = model.with_both(&input().to_device(&own).unwrap(), first, second);
    assert_fails(outcome, "holds another view of it in a copy of its own");
}

/// A layer that keeps a view of the first window that it is shown.
#[derive(Shardable)]
#[shard(no_split)]
struct Keeper {
    layer: Layer,
    kept: Option<Tensor>,
}

impl Keeper {
    fn keep(&mut self, window: &Tensor) -> Result<Tensor> {
        let view = window.narrow(0, 0, 2)?;
        Ok(self.kept.get_or_insert(view).clone())
    }

    fn write_and_read(&self, x: &Tensor, window: &mut Tensor) -> Result<Tensor> {
        self.layer.forward(x, window)? + self.kept.as_ref().unwrap()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Keeping {
    keeper: Keeper,
    writer: Layer,
}

#[shardable]
impl Keeping {
    fn new(vb: VarBuilder) -> Result<Self> {
        let layer = Layer(linear(vb.pp("keeper"))?);
        Ok(Self {
            keeper: Keeper { layer, kept: None },
            writer: Layer(linear(vb.pp("writer"))?),
        })
    }

    fn another_writes(
        &mut self,
        x: &Tensor,
        first: &Tensor,
        second: &mut Tensor,
    ) -> Result<Tensor> {
        self.keeper.keep(first)?;
        self.writer.forward(x, second)?;
        self.keeper.keep(first)?.copy()
    }

    fn the_keeper_writes(
        &mut self,
        x: &Tensor,
        first: &Tensor,
        second: &mut Tensor,
    ) -> Result<Tensor> {
        self.keeper.keep(first)?;
        self.keeper.write_and_read(x, second)
    }

    fn the_writer_is_shown_it(
        &mut self,
        x: &Tensor,
        first: &Tensor,
        second: &mut Tensor,
    ) -> Result<Tensor> {
        let mut kept = self.keeper.keep(first)?;
        self.writer.with_both(x, second, &mut kept)
    }
}

#[test]
fn a_view_that_a_layer_keeps_stops_only_the_writes_of_layers_that_can_read_it() -> Result<()> {
    type Method = fn(&mut Keeping, &Tensor, &Tensor, &mut Tensor) -> Result<Tensor>;
    let run = |model: &mut Keeping, device: &Device, method: Method| {
        let (_buffer, windows) = windows(device)?;
        method(
            model,
            &input().to_device(device)?,
            &windows[0],
            &mut windows[1].clone(),
        )
    };
    let _gpus = machine(4, GIB);
    assert_as_plain(Keeping::new, |model, device| {
        model.keeper.kept = None;
        run(model, device, Keeping::another_writes)
    });
    let [own] = devices();
    for method in [Keeping::the_keeper_writes, Keeping::the_writer_is_shown_it] {
        let outcome = run(&mut dealt(Keeping::new, 1), &own, method);
        assert_fails(outcome, "holds another view of it in a copy of its own");
    }
    Ok(())
}
