//! Calls of children that live elsewhere give the values, the gradients and the random numbers of one GPU.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, recompute, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::mixture::{Mixture, rows};
use shardable_tests::toy::{Block, bits, chain, checkpoint, input, linear, list};

use super::{Bare, DEALS, ON_ONE, assert_same_apart, bare, loader};

#[test]
fn experts_give_the_values_of_one_gpu_wherever_they_are() {
    assert_same_apart(Mixture::new, |model| {
        model.forward(&rows(3), &[0, 4, 5, 15])
    });
}

#[test]
fn a_layer_may_have_nothing_but_children() {
    assert_same_apart(|vb| chain(vb, bare), |model| model.forward(&input()));
}

#[derive(Shardable)]
#[shard(residual)]
enum Nested {
    Two {
        #[shard(apart)]
        inner: Vec<Bare>,
        own: Linear,
    },
}

#[shardable]
impl Module for Nested {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Self::Two { inner, own } = self;
        let mut sum = own.forward(x)?;
        for child in inner {
            sum = (sum + child.forward(x)?)?;
        }
        Ok(sum)
    }
}

#[test]
fn a_child_is_whole_although_it_declares_children() {
    let nested = |vb: VarBuilder| {
        Ok(Nested::Two {
            inner: list(2, vb.pp("inner"), bare)?,
            own: linear(vb.pp("own"))?,
        })
    };
    assert_same_apart(|vb| chain(vb, nested), |model| model.forward(&input()));
}

#[test]
fn gradients_pass_through_children_on_other_gpus() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Mixture::new));
    let gradients = |deal, recomputes: bool| {
        let model = loader(&folder, Mixture::new, deal)
            .trainable(|_| true)
            .load(Mixture::new)
            .unwrap();
        let loss = || model.forward(&rows(2), &[1, 2])?.sqr()?.mean_all();
        let found = match recomputes {
            true => recompute(loss).unwrap().backward().unwrap(),
            false => loss().unwrap().backward().unwrap(),
        };
        let all = model
            .vars()
            .into_iter()
            .filter_map(|variable| found.get(&variable).map(bits));
        let mut all = Vec::from_iter(all);
        all.sort();
        all
    };
    for recomputes in [false, true] {
        let expected = gradients(ON_ONE, recomputes);
        assert_eq!(expected.len(), 3 * 5);
        assert_eq!(gradients(DEALS[1], recomputes), expected);
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Picky {
    project: Linear,
}

impl Picky {
    /// Gives a view of its argument, its projection, and a number that it has computed on the CPU.
    fn forward(&self, x: &Tensor, on_cpu: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        Ok((
            x.narrow(0, 1, 1)?,
            self.project.forward(x)?,
            (on_cpu + Tensor::new(1f32, &Device::Cpu)?)?,
        ))
    }
}

#[derive(Shardable)]
#[shard(residual)]
struct Writing {
    own: Picky,
    #[shard(apart)]
    child: Picky,
}

#[shardable]
impl Module for Writing {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (_, x, number) = self.own.forward(x, &Tensor::new(2f32, &Device::Cpu)?)?;
        let (view, y, number) = self.child.forward(&x, &number)?;
        view.slice_set(&y.narrow(0, 0, 1)?, 0, 0)?;
        let number = (number * Tensor::new(0.1f32, &Device::Cpu)?)?.to_scalar::<f32>()?;
        x * f64::from(number)
    }
}

#[test]
fn a_view_of_an_argument_comes_back_as_a_view_and_what_is_on_the_cpu_stays() {
    let picky = |vb: VarBuilder| {
        Ok::<_, candle_core::Error>(Picky {
            project: linear(vb)?,
        })
    };
    let writing = |vb: VarBuilder| {
        Ok(Writing {
            own: picky(vb.pp("own"))?,
            child: picky(vb.pp("child"))?,
        })
    };
    let construct = |vb: VarBuilder| chain(vb, writing);
    let (_gpus, folder) = (machine(3, GIB), checkpoint(construct));
    let outputs = [ON_ONE, DEALS[0], DEALS[1], DEALS[3]].map(|deal| {
        bits(
            &loader(&folder, construct, deal)
                .load(construct)
                .unwrap()
                .forward(&input())
                .unwrap(),
        )
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}

#[derive(Shardable)]
#[shard(residual, random)]
struct Noisy {
    #[shard(apart)]
    block: Block,
    own: Linear,
}

#[shardable]
impl Module for Noisy {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = (self.block.forward(x)? + x.randn_like(0., 1.)?)?;
        self.own.forward(&y)? + x.randn_like(0., 1.)?
    }
}

#[test]
fn a_host_draws_the_same_numbers_wherever_its_child_is() {
    let noisy = |vb: VarBuilder| {
        Ok(Noisy {
            block: Block::new(vb.pp("block"))?,
            own: linear(vb.pp("own"))?,
        })
    };
    let construct = |vb: VarBuilder| chain(vb, noisy);
    let (_gpus, folder) = (machine(3, GIB), checkpoint(construct));
    let outputs = [ON_ONE, DEALS[0], DEALS[1]].map(|deal| {
        let model = loader(&folder, construct, deal).load(construct).unwrap();
        model.input_device().set_seed(7).unwrap();
        bits(
            &model
                .forward(&input().to_device(model.input_device()).unwrap())
                .unwrap(),
        )
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}
