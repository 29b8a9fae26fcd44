//! A request's model is the loaded one: a call of it is routed, and a use of its child is not.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::{Loaded, Request, in_chunks};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, offset: usize) -> Result<Tensor> {
        self.layers[0].forward(x)
    }
}

fn answers(model: &Loaded<Model>, ids: &Tensor) -> Result<Tensor> {
    let mut own = model.for_request()?;
    let logits = in_chunks(ids, 512, |chunk, offset| own.forward(chunk, offset))?;
    let mut other = model.for_request().expect("no cache is filled");
    goes_on(&mut own, &logits)? + other.forward(ids, 0)?
}

fn goes_on(model: &mut Request<'_, Model>, x: &Tensor) -> Result<Tensor> {
    model.forward(x, 1)? + x
}

fn reaches_in(model: &Loaded<Model>, x: &Tensor) -> Result<Tensor> {
    model.for_request()?.layers[1].forward(x) // error: [unrouted_call]
}

fn reaches_into_a_request(model: &Request<'_, Model>, x: &Tensor) -> Result<Tensor> {
    model.layers[1].forward(x) // error: [unrouted_call]
}
