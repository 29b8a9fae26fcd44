//! A mutable pointer is reported in a crate that has no cast to one.

#[derive(Shardable)]
struct Counter {
    total: Tensor,
}

impl Counter {
    fn count(&self) -> Result<()> {
        if let Storage::Cpu(values) = &*self.total.storage_and_layout().0 {
            // error: [raw_pointer_write] at `*mut f32`
            let first: *mut f32 =
                unsafe { std::mem::transmute(values.as_slice::<f32>()?.as_ptr()) };
            unsafe { *first += 1. }
        }
        Ok(())
    }
}
