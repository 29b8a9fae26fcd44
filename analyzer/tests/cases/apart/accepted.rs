//! The ways in which a host may reach and call a child that is apart.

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
struct Host {
    #[shard(apart)] experts: Vec<Expert>,
    #[shard(apart)] shared: Option<Box<Expert>>,
    #[shard(apart)] sparse: Vec<Option<Arc<Expert>>>,
    #[shard(apart)] proj: Linear,
    near: Expert,
    scale: Tensor,
}

#[shardable]
impl Host {
    pub fn indexed(&self, x: &Tensor, ids: &[u32]) -> Result<Tensor> {
        x + self.experts[ids[0] as usize].forward(x)?
    }
    pub fn named_first(&self, x: &Tensor, at: usize) -> Result<Tensor> {
        let experts = &self.experts;
        let expert = &experts[at % experts.len()];
        expert.forward(&x.narrow(1, 0, expert.width)?)
    }
    pub fn looked_up(&self, x: &Tensor, at: usize) -> Result<Tensor> {
        let Some(first) = self.experts.first() else { bail!("no experts") };
        let other = self.experts.get(at).ok_or_else(|| Error::msg("no such expert"))?;
        first.forward(x)? + other.forward(x)? + self.experts.last().unwrap().forward(x)?
    }
    pub fn skipping(&self, x: &Tensor, rows: &[Vec<u32>]) -> Result<Tensor> {
        let mut sum = x.zeros_like()?;
        for (at, (expert, rows)) in self.experts.iter().zip(rows).enumerate().skip(1) {
            if rows.is_empty() || at == 7 { continue }
            sum = (sum + expert.forward(x)?)?;
        }
        for (_, expert) in rows.iter().zip(&self.experts[1..]) { sum = (sum + x.apply(expert)?)?; }
        Ok(sum)
    }
    pub fn in_closures(&self, x: &Tensor, ids: &[usize]) -> Result<Tensor> {
        let all: Vec<_> = self.experts.iter().map(|it| it.forward(x)).collect::<Result<_>>()?;
        let chosen = ids.iter().map(|at| &self.experts[*at]).filter(|it| it.width > 0);
        let folded = chosen.rev().try_fold(x.clone(), |x, expert| expert.forward(&x))?;
        let run = move |at: usize| self.experts[at].forward(x);
        Tensor::stack(&all, 0)?.sum(0)? + folded + run(0)?
    }
    pub fn optional(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = match &self.shared { Some(shared) => shared.forward(x)?, None => x.clone() };
        if let Some(ref shared) = self.shared { y = (y + shared.forward(x)?)?; }
        for expert in self.sparse.iter().flatten() { y = expert.forward(&y)?; }
        self.shared.as_deref().map_or(Ok(y), |it| it.forward(x))
    }
    pub fn either(&self, x: &Tensor, is_far: bool) -> Result<Tensor> {
        let expert = if is_far { &self.experts[0] } else { &self.near };
        if let [first, .., last] = &self.experts[..] { return first.forward(&last.forward(x)?); }
        expert.forward(x)
    }
    pub fn destructured(&self, x: &Tensor) -> Result<Tensor> {
        let Self { proj, scale, .. } = self;
        x.broadcast_mul(scale)?.apply(proj)?.apply_t(&self.proj, false)
    }
}

// Nothing here calls a child, so it needs no attribute.
impl Host {
    fn count(&self) -> usize { self.experts.len() + usize::from(self.shared.is_some()) + self.experts[0].width }
    fn show(&self) { println!("{:?}", self.proj) }
    fn new(experts: Vec<Expert>, proj: Linear, near: Expert, scale: Tensor) -> Self {
        Self { experts, shared: None, sparse: Vec::new(), proj, near, scale }
    }
}

impl Clone for Host {
    fn clone(&self) -> Self {
        Self {
            experts: self.experts.clone(),
            shared: self.shared.clone(),
            sparse: self.sparse.clone(),
            proj: self.proj.clone(),
            near: self.near.clone(),
            scale: self.scale.clone(),
        }
    }
}

impl Debug for Host {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result { f.debug_struct("Host").field("proj", &self.proj).finish() }
}

// Fields of the same name in other types are not the host's.
struct Config { experts: Vec<usize>, proj: (usize, usize) }

fn read_config() -> Result<Config> { todo!() }

fn sizes(config: &Config) -> Result<usize> {
    let other = read_config()?;
    Ok(total(&config.experts) + total(&other.experts) + other.proj.0)
}

#[derive(Shardable)]
#[shard(no_split)]
enum Feed { Dense(Expert), Sparse { gate: Linear, #[shard(apart)] experts: Vec<Expert> }, Far(#[shard(apart)] Expert) }

#[shardable]
impl Module for Feed {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => x.matmul(dense.up.weight()),
            Feed::Sparse { gate, experts: all } => all[0].forward(x)? * gate.forward(x)?,
            Self::Far(far) => far.forward(x),
        }
    }
}

// The outermost declaration wins, and the inner ones are no finding.
#[derive(Shardable)]
#[shard(residual)]
struct Layer { #[shard(apart)] feed: Feed }

#[shardable]
impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.feed.forward(x)? }
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<(Host, Layer)> }
