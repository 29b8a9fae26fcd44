//! A value is followed through closures, guards and errors.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }

    fn hooked(&self, x: &Tensor, hook: impl FnMut(&mut Tensor)) -> Result<Tensor> {
        todo!()
    }
}

fn step(h: &mut Tensor, y: &Tensor, x: &Tensor) -> Result<()> {
    *h = y.clone();
    y.dims2()?;
    *h = x.clone();
    Ok(())
}

struct Beam(Tensor);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn captured_before_assignment(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = y;
        let add = move || h + x; // error: [unbridged_join]
        h = x;
        add()
    }

    // error: [unanalysed_code]
    pub fn closures_in_a_list(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut all = vec![];
        for layer in &self.layers {
            let h = layer.forward(x)?;
            all.push(move |z: &Tensor| z + &h); // error: [unbridged_join]
        }
        all[0](x)
    }

    pub fn assigned_in_a_guard(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mut h = x;
        match 1 {
            _ if {
                h = y;
                flag
            } =>
            {
                x.relu()
            }
            _ => h + x, // error: [unbridged_join]
        }
    }

    pub fn error_ignored(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        step(&mut h, y, x).ok();
        h + x // error: [unbridged_join]
    }

    pub fn error_dropped(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        drop(step(&mut h, y, x));
        h + x // error: [unbridged_join]
    }

    pub fn sweep_that_may_fail(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![y.clone()];
        let _ = all.iter_mut().try_for_each(|h| {
            *h = h.to_device(x.device())?;
            Ok(())
        });
        x + &all[0] // error: [unbridged_join]
    }

    pub fn key_of_a_map(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut beams = BTreeMap::new();
        beams.insert(Beam(y.clone()), 1);
        // error: [unbridged_join]
        // error: [unbridged_join]
        x + &beams.keys().next().unwrap().0
    }

    pub fn hook_that_assigns(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.layers[0].hooked(x, |h| *h = y.clone()) // error: [unbridged_join]
    }

    pub fn sweep_that_may_break(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mut all = vec![x.clone(), y.clone()];
        for h in all.iter_mut() {
            if flag {
                break;
            }
            *h = h.to_device(x.device())?;
        }
        Tensor::cat(&all, 0) // error: [unbridged_join]
    }

    pub fn moved_only_if_already_there(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = y.clone();
        if h.device().same_device(x.device()) {
            h = h.to_device(x.device())?;
        }
        h + x // error: [unbridged_join]
    }
}
