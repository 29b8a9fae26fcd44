//! Recomputation gives the gradients of a plain pass, or says why it cannot.

use std::cell::Cell;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::nn::Lora;
use shardable::{Loaded, Loader, Shardable, recompute, shardable};
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Trainable, folder, load, reference};
use shardable_tests::gpus::assert_fails;
use shardable_tests::toy::{checkpoint, input, linear, list};
use shardable_tests::training::{assert_same_gradients, disturb};

fn recomputes_its_gradients<M: Trainable>(name: &str) {
    let inputs = reference(name);
    let choices: [fn(Loader) -> Loader; 2] =
        [|it| it.trainable(|_| true), |it| it.lora(Lora::new(2))];
    for choice in choices {
        let model = load::<M>(&folder(name), choice);
        disturb(&model.vars());
        let loss = || model.training_loss(&inputs);
        let scaled = |loss: Result<Tensor>| (loss.unwrap() * 0.5).unwrap();
        assert_same_gradients(&scaled(recompute(loss)), &scaled(loss()), &model.vars());
    }
}
for_each_golden!(trainable recomputes_its_gradients);

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    inner: Linear,
    past: Option<Tensor>,
}

struct Named(Tensor);

impl Layer {
    fn pair(&self, x: &Tensor, skip: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        CALLS.set(CALLS.get() + 1);
        Ok(((self.inner.forward(x)?.tanh()? + skip)?, Some(x.sqr()?)))
    }

    fn infallible(&self, x: &Tensor) -> Tensor {
        self.inner.forward(x).unwrap()
    }

    fn named(&self, x: &Tensor) -> Result<Named> {
        self.inner.forward(x).map(Named)
    }

    fn noisy(&self, x: &Tensor) -> Result<Tensor> {
        candle_nn::ops::dropout(&self.inner.forward(&x.repeat((16, 1))?)?, 0.5)
    }

    fn cached(&mut self, x: &Tensor) -> Result<Tensor> {
        let sum = self.past.take().map_or(Ok(x.clone()), |past| past + x)?;
        self.past = Some(sum.detach());
        self.inner.forward(&sum)
    }

    fn clear(&mut self) {
        self.past = None;
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    /// Each layer is called twice, and the first result goes to all of them and to the loss.
    fn tangled(&self, x: &Tensor) -> Result<Tensor> {
        let skip = self.layers[0].infallible(x);
        let (mut x, mut extra) = (self.layers[1].named(&skip)?.0, skip.sum_all()?);
        for layer in self.layers.iter().chain(&self.layers) {
            let (next, side) = layer.pair(&(x * 0.5)?, &skip)?;
            let side = side.unwrap().mean_all()?;
            (x, extra) = (next, (extra.to_device(side.device())? + side)?);
        }
        x.sum_all()? + extra.to_device(x.device())?
    }

    fn noisy(&self, x: &Tensor) -> Result<Tensor> {
        self.layers[2].noisy(x)?.sum_all()
    }

    fn cached(&mut self, x: &Tensor, clears: bool) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.layers {
            if clears {
                layer.clear();
            }
            x = layer.cached(&x)?;
        }
        x.sqr()?.sum_all()
    }
}

fn net(trains: bool) -> Loaded<Net> {
    let construct = |vb: VarBuilder| {
        let layer = |vb: VarBuilder| {
            Ok(Layer {
                inner: linear(vb)?,
                past: None,
            })
        };
        Ok(Net {
            layers: list(3, vb, layer)?,
        })
    };
    let folder = checkpoint(construct);
    Loader::open(&folder)
        .unwrap()
        .trainable(move |_| trains)
        .load(construct)
        .unwrap()
}

#[test]
fn each_call_runs_twice_however_its_results_are_used() -> Result<()> {
    let model = net(true);
    let loss = recompute(|| model.tangled(&input()))?;
    assert_eq!(CALLS.get(), 2 * 6);
    assert_same_gradients(&loss, &model.tangled(&input())?, &model.vars());
    assert_fails(loss.backward(), "has one backward pass");
    Ok(())
}

#[test]
fn a_cache_must_be_cleared_and_dropout_is_refused() -> Result<()> {
    let mut model = net(true);
    let loss = recompute(|| model.cached(&input(), true))?;
    assert_same_gradients(&loss, &model.cached(&input(), true)?, &model.vars());
    assert_fails(
        recompute(|| model.cached(&input(), false)),
        "`2` gave other values",
    );
    assert_fails(recompute(|| model.noisy(&input())), "Switch dropout off");
    Ok(())
}

#[test]
fn a_closure_that_cannot_be_run_again_is_refused() {
    let (model, mut runs) = (net(true), 0);
    let wandering = || {
        runs += 1;
        if runs == 1 {
            model.tangled(&input())
        } else {
            model.noisy(&input())
        }
    };
    assert_fails(recompute(wandering), "made other calls");
    assert_fails(
        recompute(|| recompute(|| model.tangled(&input()))),
        "inside its own closure",
    );
    assert_fails(recompute(|| Ok(input())), "one element");
    let frozen = net(false);
    assert_fails(
        recompute(|| frozen.tangled(&input())),
        "nothing to recompute",
    );
}
