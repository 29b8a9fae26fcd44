//! A split child may change what it hands out and holds.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(no_split)]
struct Affine {
    scale: Tensor,
    shift: Tensor,
}

impl Affine {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x * &self.scale + &self.shift
    }

    fn shift_mut(&mut self) -> &mut Tensor {
        &mut self.shift
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Stack {
    experts: Vec<Linear>,
    head: Linear,
    active: usize,
    extra: Affine,
}

#[shardable]
impl Stack {
    fn head(&self) -> &Linear {
        &self.head
    }

    fn current(&self) -> &Linear {
        &self.experts[self.active]
    }

    fn install(&mut self, extra: Affine) {
        self.extra = extra
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    s: Stack,
    own: Affine,
    cell: RefCell<Vec<Affine>>,
}

#[shardable]
impl Model {
    pub fn same_child_twice(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.s.head().forward(x)? + self.s.head().forward(y)?
    }

    pub fn choice_changed(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = self.s.current().forward(x)?;
        self.s.active = 1;
        h + self.s.current().forward(x)? // error: [unbridged_join]
    }

    pub fn part_installed(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        self.s.install(Affine {
            scale: x.clone(),
            shift: y.clone(),
        });
        x.relu()
    }

    pub fn part_pushed_to_a_cell(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        self.cell.borrow_mut().push(Affine {
            scale: x.clone(),
            shift: y.clone(),
        });
        x.relu()
    }

    pub fn assigned_through_a_method(&mut self, x: &Tensor) -> Result<Tensor> {
        *self.own.shift_mut() = x.clone(); // error: [unrouted_call]
        x.relu()
    }

    pub fn assigned_in_a_closure(&mut self, x: &Tensor) -> Result<Tensor> {
        let set = |extra: &mut Affine| extra.shift = x.clone(); // error: [unrouted_call]
        set(&mut self.s.extra);
        x.relu()
    }
}
