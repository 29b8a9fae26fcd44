//! Draws are independent, and after a seed they are the same under every plan on GPUs.

use std::collections::HashSet;

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Dropout, Linear, VarBuilder};
use shardable::{Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::toy::{
    Block, WIDTH, bits, chain, checkpoint, dealt, input, linear, list, pinned,
};

#[derive(Shardable)]
#[shard(no_split, random)]
struct Noisy(Linear);

impl Noisy {
    fn noise(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.randn_like(0., 1.)
    }
}

#[derive(Shardable)]
#[shard(split, random)]
struct Net {
    layers: Vec<Noisy>,
    dropout: Dropout,
    device: Device,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            device: vb.device().clone(),
            layers: list(4, vb, |vb| linear(vb).map(Noisy))?,
            dropout: Dropout::new(0.5),
        })
    }

    fn generate(&self, seed: u64) -> Result<Vec<Tensor>> {
        self.device.set_seed(seed)?;
        self.draws(&Tensor::randn(0f32, 1., (2, WIDTH), &self.device)?)
    }

    fn seed_last(&self, x: &Tensor) -> Result<()> {
        self.layers[3].noise(x)?.device().set_seed(5)
    }

    /// What each layer draws, and then what this draws on each one's device.
    fn draws(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let (mut all, mut own) = (Vec::new(), Vec::new());
        for layer in &self.layers {
            all.push(layer.noise(x)?);
        }
        for noise in &all {
            own.push(noise.rand_like(0., 1.)?);
            own.push(self.dropout.forward(noise, true)?);
        }
        for noise in &all {
            own.push(in_a_helper(noise)?);
        }
        all.extend(own);
        Ok(all)
    }
}

fn in_a_helper(x: &Tensor) -> Result<Tensor> {
    x.randn_like(0., 2.)
}

/// The draws of two passes, and of the caller between and after them.
fn draws(net: &Net, device: &Device) -> Result<Vec<Vec<u32>>> {
    let (x, mut all) = (input().to_device(device)?, Vec::new());
    for _ in 0..2 {
        all.extend(net.draws(&x)?);
        all.push(x.randn_like(0., 1.)?);
    }
    Ok(all.iter().map(bits).collect())
}

fn are_distinct(draws: &[Vec<u32>]) -> bool {
    draws.iter().collect::<HashSet<_>>().len() == draws.len()
}

#[test]
fn with_no_seed_no_two_draws_are_equal() -> Result<()> {
    let _gpus = machine(4, GIB);
    let [own] = devices();
    assert!(are_distinct(&draws(&dealt(Net::new, 4), &own)?));
    Ok(())
}

#[test]
fn a_seed_gives_the_same_distinct_draws_each_time_and_under_every_plan() -> Result<()> {
    let _gpus = machine(4, GIB);
    let (folder, [own]) = (checkpoint(Net::new), devices());
    let mut seen = HashSet::new();
    for gpus in 1..=4 {
        let net = pinned(&folder, Net::new, |unit| Place::Gpu(unit % gpus)).load(Net::new)?;
        for (device, seed) in [(&own, 1), (&own, 1), (net.input_device(), 1), (&own, 2)] {
            device.set_seed(seed)?;
            let drawn = draws(&net, device)?;
            assert!(are_distinct(&drawn));
            seen.insert((seed, drawn));
        }
    }
    let seen = Vec::from_iter(seen);
    assert!(seen.len() == 2 && seen[0].1 != seen[1].1);
    Ok(())
}

#[test]
fn a_seed_that_the_model_sets_counts_too() -> Result<()> {
    let _gpus = machine(4, GIB);
    let mut seen = HashSet::new();
    for gpus in [1, 3] {
        let net = dealt(Net::new, gpus);
        for seed in [1, 2, 1] {
            let drawn: Vec<_> = net
                .generate(seed)?
                .iter()
                .step_by(3)
                .take(2)
                .map(bits)
                .collect();
            assert!(are_distinct(&drawn));
            seen.insert(drawn);
        }
    }
    assert_eq!(seen.len(), 2);
    Ok(())
}

#[test]
fn a_seed_on_a_later_gpu_carries_on_into_the_next_pass() -> Result<()> {
    let _gpus = machine(4, GIB);
    let next_draw = |gpus| {
        let net = dealt(Net::new, gpus);
        net.seed_last(&input())?;
        Ok::<_, candle_core::Error>(bits(&net.draws(&input())?[0]))
    };
    assert_eq!(next_draw(1)?, next_draw(4)?);
    Ok(())
}

#[test]
fn a_model_that_draws_nothing_leaves_the_callers_generator_alone() -> Result<()> {
    let _gpus = machine(2, GIB);
    let (net, [own]) = (dealt(|vb| chain(vb, Block::new), 2), devices());
    let x = input().to_device(&own)?;
    own.set_seed(7)?;
    let expected = bits(&x.randn_like(0., 1.)?);
    own.set_seed(7)?;
    net.forward(&x)?;
    assert_eq!(bits(&x.randn_like(0., 1.)?), expected);
    Ok(())
}
