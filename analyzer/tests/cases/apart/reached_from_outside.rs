//! Outer types, free functions and callers reach the child too.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Clone, Shardable)]
#[shard(no_split)]
struct Expert { up: Linear, down: Linear, width: usize }

impl Module for Expert {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { self.down.forward(&self.up.forward(x)?) }
}

#[derive(Shardable)]
#[shard(residual)]
struct Host { #[shard(apart)] experts: Vec<Expert>, gate: Linear }

impl Host { // error: [missing_shardable] "`Host.experts` is apart" with a cut
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.experts[0].forward(x)? }
}

#[derive(Shardable)]
#[shard(residual)]
struct Layer { host: Host }

impl Layer { // error: [missing_shardable] "`impl Layer` calls it"
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.host.experts[0].forward(x)? }
    fn first(&self) -> &Tensor { self.host.experts[0].up.weight() } // error: [unsafe_apart] "used directly"
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Layer> }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = (layer.host.experts[1].forward(&x)? + layer.forward(&x)?)?;
        }
        Ok(x)
    }
}

fn probe(host: &Host, x: &Tensor) -> Result<Tensor> {
    host.experts[0].forward(x) // error: [unsafe_apart] "is not routed"
}

fn prune(model: &mut Model) {
    let Host { experts, .. } = &mut model.layers[0].host;
    experts.truncate(2); // error: [unsafe_apart] "replaced"
    println!("{}", model.layers[0].host.experts.len());
}

fn of_unknown_type(x: &Tensor) -> Result<()> {
    other::registry().experts.reverse(); // error: [unsafe_apart]
    Ok(())
}

struct Server { model: Model }

#[shardable]
impl Server {
    fn answer(&self, x: &Tensor) {
        // error: [unrouted_call]
        self.model.layers[0].host.experts[0].forward(x); // error: [unsafe_apart] "is not routed"
    }
}
