//! State whose type is an associated one is checked as the type that it stands for.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

trait Step: Shardable {
    type State;
    fn step(&self, x: &Tensor, state: &mut Self::State) -> Result<Tensor>;
}

#[derive(Shardable)]
struct Keys {
    all: Vec<Tensor>,
}

#[derive(Shardable)]
#[shard(no_split)]
struct ReadsTheFirst(Linear);

impl Step for ReadsTheFirst {
    type State = Keys;
    fn step(&self, x: &Tensor, state: &mut Self::State) -> Result<Tensor> {
        self.0.forward(x)? + &state.all[0]
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Recurrent(Linear);

impl Step for Recurrent {
    type State = Tensor;
    fn step(&self, x: &Tensor, state: &mut Self::State) -> Result<Tensor> {
        self.0.forward(x)? + &*state
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    readers: Vec<ReadsTheFirst>,
    cells: Vec<Recurrent>,
}

#[shardable]
impl Model {
    pub fn reads(&self, x: &Tensor, keys: &mut Keys) -> Result<Tensor> {
        // error: [shared_state]
        (self.readers.iter()).try_fold(x.clone(), |x, layer| layer.step(&x, keys))
    }

    pub fn recurs(&self, x: &Tensor, state: &mut Tensor) -> Result<Tensor> {
        (self.cells.iter()).try_fold(x.clone(), |x, layer| layer.step(&x, state))
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Generic<L: Step> {
    layers: Vec<L>,
}

#[shardable]
impl<L: Step> Generic<L> {
    // `Step::State` has no `Shardable` bound, so nothing can move it.
    pub fn forward(&self, x: &Tensor, state: &mut L::State) -> Result<Tensor> {
        self.layers[0].step(x, state) // error: [not_shardable]
    }

    pub fn of_each_layer(&self, x: &Tensor, states: &mut [L::State]) -> Result<Tensor> {
        self.layers[0].step(x, &mut states[0]) // error: [not_shardable]
    }
}

#[shardable]
impl<L: Step> Generic<L> {
    pub fn bounded_here(&self, x: &Tensor, state: &mut L::State) -> Result<Tensor>
    where
        L::State: Shardable,
    {
        self.layers[0].step(x, state)
    }
}

trait Cell: Shardable {
    type Memory: Shardable;
    type Bare;
    fn start(&self, x: &Tensor) -> Self::Bare;
    fn resume(&self, bare: &mut Self::Bare);
    fn advance(&self, x: &Tensor, state: &mut Self::Memory) -> Result<Tensor>;
}

impl Cell for Recurrent {
    type Memory = Tensor;
    type Bare = Tensor;
    fn start(&self, x: &Tensor) -> Tensor {
        x.clone()
    }
    fn resume(&self, bare: &mut Tensor) {}
    fn advance(&self, x: &Tensor, state: &mut Tensor) -> Result<Tensor> {
        self.0.forward(x)? + &*state
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Bounded<L: Cell> {
    layers: Vec<L>,
}

#[shardable]
impl<L: Cell> Bounded<L> {
    pub fn forward(&self, x: &Tensor, state: &mut L::Memory) -> Result<Tensor> {
        self.layers[0].advance(x, state)
    }

    // The only implementor's type is `Shardable`, but this code is compiled without knowing that.
    pub fn unbounded(&self, x: &Tensor, bare: &mut L::Bare) {
        self.layers[0].resume(bare); // error: [not_shardable]
        self.layers[1].resume(&mut self.layers[0].start(x)); // error: [not_shardable]
    }
}
