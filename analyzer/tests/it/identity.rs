//! Code that tells a tensor from its copy: by its identity, or by writing past its lock.

use crate::{lints, model};

/// The lints of a whole layer with this body, beside these other items.
fn layer(body: &str, items: &str) -> Vec<&'static str> {
    lints(&format!(
        "use candle_core::{{Storage, Tensor, Var, backprop::GradStore}};
        #[derive(Shardable)] struct State {{ keys: Vec<Tensor> }}
        #[derive(Shardable)] #[shard(no_split)]
        struct Layer {{ proj: Linear, total: Tensor }}
        impl Layer {{
            pub fn forward(&self, x: &Tensor, state: &mut State, grads: &GradStore) -> Result<()> {{ {body}; Ok(()) }}
            fn key(&self, of: &Tensor) -> TensorId {{ of.id() }}
            fn own_key(&self) -> TensorId {{ self.key(&self.total) }}
        }}
        {items}"
    ))
}

#[test]
fn a_layer_may_not_ask_which_tensor_its_argument_is() {
    for body in [
        "x.id()",
        "x.clone().id()",
        "self.key(x)",
        "state.keys[0].id()",
        "x.is_variable()",
        "grads.get(x)",
        "self.proj.forward(x)?.backward()?.get(x)",
        "self.proj.forward(x)?.backward()?.remove(&x)",
    ] {
        assert_eq!(layer(body, ""), ["tensor_identity"], "{body}");
    }
    let stored = "#[derive(Shardable)] struct Stem { inner: Func<'static> }
        fn stem() -> Stem { Stem { inner: Func::new(|x| { remember(x.id()); x.relu() }) } }";
    assert_eq!(lints(stored), ["tensor_identity"]);
}

#[test]
fn it_may_ask_of_its_own_tensors_and_a_split_type_of_any() {
    for body in [
        "self.total.id()",
        "self.proj.weight().is_variable()",
        "self.proj.forward(x)?.id()",
        "grads.get(&self.total)",
        "let v = Var::from_tensor(&x.detach())?; self.proj.forward(&v)?.backward()?.get(&v)",
        "x.get(0)",
    ] {
        assert_eq!(layer(body, ""), [""; 0], "{body}");
    }
    assert_eq!(lints(&model("x.id(); self.a.forward(x)")), [""; 0]);
}

const KERNELS: &str = "
    fn address(tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!(\"not on a GPU\") };
        let slice = storage.as_cuda_slice::<f32>()?.slice(layout.start_offset()..);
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
        fn cpu_fwd(&self, to: &CpuStorage, _: &Layout, from: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
            unsafe { *(to.as_slice::<f32>()?.as_ptr() as *mut f32) = from.as_slice::<f32>()?[0] }
            todo!()
        }
    }
    struct Locked;
    impl InplaceOp2 for Locked {
        fn cuda_fwd(&self, to: &mut CudaStorage, _: &Layout, from: &CudaStorage, _: &Layout) -> Result<()> {
            unsafe { copy(to.device_ptr() as *mut f32, from.device_ptr() as *const f32) }
        }
    }";

#[test]
fn a_mutable_pointer_may_point_only_into_a_new_tensor() {
    for body in [
        "fill(x)",
        "fill(&self.total)",
        "fill(&state.keys[0].narrow(0, 0, 1)?.contiguous()?)",
        "let pointer = address(x)? + 16; unsafe { kernel(pointer as *mut c_void) }",
        "self.total.apply_op2_no_bwd(x, &Scatter)",
    ] {
        assert_eq!(layer(body, KERNELS), ["raw_pointer_write"], "{body}");
    }
    for body in [
        "fill(&x.zeros_like()?)",
        "fill(&self.proj.forward(x)?)",
        "let out = Tensor::zeros(x.shape(), x.dtype(), x.device())?;
         unsafe { kernel(address(x)? as *const c_void, address(&out)? as *mut c_void) }",
        "let mut copy = vec![0]; copy[0] = address(x)?; unsafe { kernel(copy.as_mut_ptr() as *mut u8) }",
        "x.copy()?.apply_op2_no_bwd(x, &Scatter)",
        "self.total.inplace_op2(x, &Locked)",
    ] {
        assert_eq!(layer(body, KERNELS), [""; 0], "{body}");
    }
}
