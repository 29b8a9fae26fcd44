//! A mutable pointer may not point into a field.

use candle_core::{Storage, Tensor, backprop::GradStore};

#[derive(Shardable)]
struct State {
    keys: Vec<Tensor>,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    total: Tensor,
}

impl Layer {
    pub fn forward(&self, x: &Tensor, state: &mut State, grads: &GradStore) -> Result<()> {
        fill(&self.total);
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }
}

fn fill(tensor: &Tensor) -> Result<()> {
    match &*tensor.storage_and_layout().0 {
        // error: [raw_pointer_write]
        Storage::Cpu(cpu) => unsafe { cpu.as_slice::<f32>()?.as_ptr().cast_mut().write(1.) },
        _ => {}
    }
    Ok(())
}
