//! Whatever a host does with such a child, other than calling it.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Clone, Shardable)]
#[shard(no_split)]
struct Expert { up: Linear, down: Linear, width: usize }

impl Module for Expert {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { self.down.forward(&self.up.forward(x)?) }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Host { #[shard(apart)] experts: Vec<Expert>, #[shard(apart)] shared: Option<Expert>, spare: Expert }

fn run(expert: &Expert, x: &Tensor) -> Result<Tensor> { expert.forward(x) }

#[shardable]
impl Host {
    pub fn opened(&self, x: &Tensor) -> Result<Tensor> {
        self.experts[0].up.forward(x)?; // error: [unsafe_apart] "used directly" at `self.experts[0].up` with a cut
        for expert in &self.experts { x.matmul(expert.down.weight())?; } // error: [unsafe_apart] at `expert.down`
        let Expert { up, width, .. } = &self.experts[1]; // error: [unsafe_apart] "used directly"
        up.forward(x)
    }
    pub fn handed_on(&self, x: &Tensor) -> Result<Tensor> {
        run(&self.experts[0], x)?; // error: [unsafe_apart] "handed to code" at `&self.experts[0]`
        Module::forward(&self.experts[0], x)?; // error: [unsafe_apart] "handed to code"
        self.helper(self.shared.as_ref(), x)?; // error: [unsafe_apart] "handed to code"
        self.experts.iter().for_each(inspect); // error: [unsafe_apart] at `inspect`
        self.experts.par_iter().count(); // error: [unsafe_apart]
        let call = |expert: &Expert| expert.forward(x);
        call(&self.experts[1]) // error: [unsafe_apart] "handed to code"
    }
    fn helper(&self, expert: Option<&Expert>, x: &Tensor) -> Result<Tensor> { expert.unwrap().forward(x) }
    pub fn accessor(&self, at: usize) -> &Expert {
        &self.experts[at] // error: [unsafe_apart] "handed to code"
    }
    pub fn collected(&self, x: &Tensor) -> Result<Tensor> {
        let (mut chosen, mut best) = (Vec::new(), &self.spare);
        chosen.push(&self.experts[0]); // error: [unsafe_apart]
        best = &self.experts[1]; // error: [unsafe_apart]
        chosen[0].forward(&best.forward(x)?)
    }
    pub fn unrouted(&self, x: &Tensor) -> Result<Tensor> {
        let erased: &dyn Module = &self.experts[0];
        erased.forward(x)?; // error: [unsafe_apart] "is not routed"
        println!("{}", self.experts[0].forward(x)?); // error: [unsafe_apart] "is not routed"
        timed!(self.experts[0].forward(x)) // error: [unsafe_apart] "a macro"
    }
    pub async fn later(&self, x: &Tensor) -> Result<Tensor> {
        self.experts[0].forward(x) // error: [unsafe_apart] "is not routed"
    }
    pub fn changed(&mut self, other: &mut Host, new: Expert) {
        self.experts[0] = new.clone(); // error: [unsafe_apart] "replaced"
        self.experts[0].up = new.up.clone(); // error: [unsafe_apart] "used directly"
        self.experts.push(new); // error: [unsafe_apart] "replaced"
        self.experts.swap(0, 1); // error: [unsafe_apart] "reordered"
        self.experts.clear(); // error: [unsafe_apart]
        self.spare = self.experts[1].clone(); // error: [unsafe_apart] "copied without its host"
        self.shared.take(); // error: [unsafe_apart]
        for expert in self.experts.iter_mut() { *expert = self.spare.clone(); } // error: [unsafe_apart] "replaced"
        let [a, b] = [0, 1];
        std::mem::swap(&mut self.spare, &mut other.experts[a]); // error: [unsafe_apart] at `&mut other.experts[a]`
    }
    pub fn mixed(&self, other: &Host) -> Self {
        let spare = self.spare.clone();
        Self { experts: other.experts.clone(), shared: None, spare } // error: [unsafe_apart] "without its host"
    }
}

#[shardable(allow(unsafe_apart))]
impl Host {
    pub fn allowed(&self) -> &Tensor { self.experts[0].up.weight() }
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Host> }
