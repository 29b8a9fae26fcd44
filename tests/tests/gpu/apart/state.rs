//! Children that live elsewhere keep their caches, and what is written to them.

use std::sync::Arc;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::mixture::{Mixture, rows, within};
use shardable_tests::toy::{WIDTH, bits, checkpoint, input, linear, list};
use tempfile::TempDir;

use super::{DEALS, ON_ONE, assert_same_apart, loader};

/// It keeps a table that all layers share, its device and a cache, and hands out that cache.
#[derive(Shardable)]
#[shard(no_split)]
struct Remembering {
    project: Linear,
    table: Arc<Tensor>,
    device: Device,
    last: Option<Tensor>,
}

impl Remembering {
    fn forward(&mut self, x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let ones = Tensor::ones(WIDTH, DType::F32, &self.device)?;
        let y = self
            .project
            .forward(x)?
            .broadcast_mul(&(&*self.table + ones)?)?;
        Ok((y.clone(), self.last.replace(y)))
    }

    fn double(&mut self) -> Result<()> {
        self.project = Linear::new((self.project.weight() * 2.)?, None);
        (self.table, self.last) = (Arc::new(self.table.copy()?), None);
        Ok(())
    }
}

#[derive(Shardable)]
#[shard(residual)]
struct Host {
    #[shard(apart)]
    child: Remembering,
    table: Arc<Tensor>,
    own: Linear,
}

#[shardable]
impl Host {
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let (now, before) = self.child.forward(x)?;
        let x = (self.own.forward(x)? + now)?
            .broadcast_add(&self.table)?
            .tanh()?;
        before.map_or(Ok(x.clone()), |before| x + before)
    }

    fn double(&mut self) -> Result<()> {
        self.child.double()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Hosts {
    layers: Vec<Host>,
}

#[shardable]
impl Hosts {
    fn new(vb: VarBuilder) -> Result<Self> {
        let table = Arc::new(Tensor::arange(0f32, WIDTH as f32, vb.device())?.cos()?);
        let host = |vb: VarBuilder| {
            let (project, device) = (linear(vb.pp("child"))?, vb.device().clone());
            let child = Remembering {
                project,
                table: table.clone(),
                device,
                last: None,
            };
            Ok(Host {
                child,
                table: table.clone(),
                own: linear(vb.pp("own"))?,
            })
        };
        Ok(Self {
            layers: list(3, vb.pp("layers"), host)?,
        })
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.layers {
            x = layer.forward(&x)?;
        }
        Ok(x)
    }

    /// Calls each child itself, and joins the result with one of its host's.
    fn reach_in(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.layers {
            x = (layer.child.forward(&x)?.0 + layer.own.forward(&x)?)?;
        }
        Ok(x)
    }

    fn double(&mut self) -> Result<()> {
        for layer in &mut self.layers {
            layer.double()?;
        }
        Ok(())
    }
}

#[test]
fn a_child_keeps_its_cache_its_table_and_its_device() {
    assert_same_apart(Hosts::new, |model| model.forward(&input()));
}

#[test]
fn the_owner_of_a_stack_may_call_a_child_itself() {
    assert_same_apart(Hosts::new, |model| model.reach_in(&input()));
}

#[test]
fn a_child_whose_weights_were_replaced_still_sends_its_result_back() {
    assert_same_apart(Hosts::new, |model| {
        model.double().and_then(|()| model.forward(&input()))
    });
}

#[test]
fn each_request_has_the_caches_of_its_children_to_itself() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Hosts::new));
    let outputs = [ON_ONE, DEALS[1]].map(|deal| {
        let model = loader(&folder, Hosts::new, deal).load(Hosts::new).unwrap();
        [(); 2].map(|()| bits(&model.for_request().unwrap().forward(&input()).unwrap()))
    });
    assert_eq!(
        outputs,
        [
            [&outputs[0][0]; 2].map(Clone::clone),
            [&outputs[0][0]; 2].map(Clone::clone)
        ]
    );
}

#[test]
fn a_save_has_what_was_written_to_children_wherever_they_are() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Mixture::new));
    let outputs = [ON_ONE, DEALS[1], DEALS[3]].map(|deal| {
        let model = loader(&folder, Mixture::new, deal)
            .load(Mixture::new)
            .unwrap();
        for expert in &model.layers[1].experts[..3] {
            let weight = expert.up.weight();
            weight.slice_set(&(weight * 2.).unwrap(), 0, 0).unwrap();
        }
        let (saved, run) = (TempDir::new().unwrap(), |model: &Mixture| {
            bits(&model.forward(&rows(1), &[0, 1, 2]).unwrap())
        });
        model.save(saved.path()).unwrap();
        let again = within(&saved, "0=1GiB").load(Mixture::new).unwrap();
        assert_eq!(run(&again), run(&model));
        run(&again)
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}
