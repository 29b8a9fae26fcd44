//! A mutable pointer may not point into an argument, even by way of its address.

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
        let pointer = address(x)? + 16;
        unsafe { kernel(pointer as *mut c_void) }; // error: [raw_pointer_write]
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }
}

fn address(tensor: &Tensor) -> Result<u64> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else {
        bail!("not on a GPU")
    };
    let slice = storage
        .as_cuda_slice::<f32>()?
        .slice(layout.start_offset()..);
    let (pointer, _guard) = slice.device_ptr(slice.stream());
    Ok(pointer)
}
