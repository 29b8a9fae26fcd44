//! A whole type may not count on the device of a global, or of what it skips.

static DEVICE: LazyLock<Device> = todo!();

static MASK: OnceLock<Tensor> = todo!();

const CPU: Device = Device::Cpu;

static BLAS: LazyLock<other::Blas> = todo!();

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    last: Option<Tensor>,
    #[shard(skip)]
    rope: other::Rope,
}

impl Layer {
    pub fn global_device(&mut self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::ones(1, DType::F32, &DEVICE)? // error: [global_tensor]
    }

    pub fn cell_filled_once(&mut self, x: &Tensor) -> Result<Tensor> {
        x * MASK.get_or_init(|| x.ones_like().unwrap()) // error: [global_tensor]
    }

    pub fn unknown_handle(&mut self, x: &Tensor) -> Result<Tensor> {
        BLAS.matmul(x, self.proj.weight()) // error: [global_tensor]
    }

    pub fn device_opened_by_number(&mut self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::ones(1, DType::F32, &Device::new_cuda(0)?)? // error: [global_tensor]
    }

    pub fn unknown_static(&mut self, x: &Tensor) -> Result<Tensor> {
        x + &*other::TABLE // error: [global_tensor]
    }

    pub fn given_to_a_child(&mut self, x: &Tensor) -> Result<Tensor> {
        self.proj.forward(MASK.get().unwrap()) // error: [global_tensor]
    }

    // error: [global_tensor]
    pub fn returned(&mut self, x: &Tensor) -> Result<Tensor> {
        Ok(MASK.get().unwrap().clone())
    }

    pub fn stored(&mut self, x: &Tensor) -> Result<Tensor> {
        self.last = MASK.get().cloned(); // error: [global_tensor]
        x.relu()
    }

    pub fn skipped_field(&mut self, x: &Tensor) -> Result<Tensor> {
        self.rope.apply(x) // error: [skipped_tensors]
    }

    pub fn plain_bridge(&mut self, x: &Tensor) -> Result<Tensor> {
        x + MASK.get().unwrap().to_device(x.device())? // error: [unordered_bridge]
    }
}
