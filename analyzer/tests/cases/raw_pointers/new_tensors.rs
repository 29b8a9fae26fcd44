//! A mutable pointer may point into a new tensor, and an operation that takes the lock may write any.

use candle_core::{Storage, Tensor};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    total: Tensor,
}

impl Layer {
    pub fn new_zeros(&self, x: &Tensor) -> Result<()> {
        fill(&x.zeros_like()?);
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }

    pub fn output(&self, x: &Tensor) -> Result<()> {
        fill(&self.proj.forward(x)?);
        Ok(())
    }

    pub fn reads_an_argument_and_writes_zeros(&self, x: &Tensor) -> Result<()> {
        let out = Tensor::zeros(x.shape(), x.dtype(), x.device())?;
        unsafe { kernel(address(x)? as *const c_void, address(&out)? as *mut c_void) };
        Ok(())
    }

    pub fn pointer_into_a_vector(&self, x: &Tensor) -> Result<()> {
        let mut copy = vec![0];
        copy[0] = address(x)?;
        unsafe { kernel(copy.as_mut_ptr() as *mut u8) };
        Ok(())
    }

    pub fn custom_op_on_a_copy(&self, x: &Tensor) -> Result<()> {
        x.copy()?.apply_op2_no_bwd(x, &Scatter);
        Ok(())
    }

    pub fn op_that_takes_the_lock(&self, x: &Tensor) -> Result<()> {
        self.total.inplace_op2(x, &Locked);
        Ok(())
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

fn fill(tensor: &Tensor) -> Result<()> {
    match &*tensor.storage_and_layout().0 {
        Storage::Cpu(cpu) => unsafe { cpu.as_slice::<f32>()?.as_ptr().cast_mut().write(1.) },
        _ => {}
    }
    Ok(())
}

struct Scatter;

impl CustomOp2 for Scatter {
    fn cpu_fwd(
        &self,
        to: &CpuStorage,
        _: &Layout,
        from: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        unsafe { *(to.as_slice::<f32>()?.as_ptr() as *mut f32) = from.as_slice::<f32>()?[0] }
        todo!()
    }
}

struct Locked;

impl InplaceOp2 for Locked {
    fn cuda_fwd(
        &self,
        to: &mut CudaStorage,
        _: &Layout,
        from: &CudaStorage,
        _: &Layout,
    ) -> Result<()> {
        unsafe { copy(to.device_ptr() as *mut f32, from.device_ptr() as *const f32) }
    }
}
