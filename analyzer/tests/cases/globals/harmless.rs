//! A whole type may transfer a global, and may read numbers from it.

static DEVICE: LazyLock<Device> = todo!();

static MASK: OnceLock<Tensor> = todo!();

const CPU: Device = Device::Cpu;

static BLAS: LazyLock<other::Blas> = todo!();

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    #[shard(skip)]
    rope: other::Rope,
}

impl Layer {
    pub fn transferred(&mut self, x: &Tensor) -> Result<Tensor> {
        x + shardable::transfer(MASK.get().unwrap(), x.device())?
    }

    pub fn through_the_host(&mut self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::ones(1, DType::F32, &CPU)?.to_device(x.device())?
    }

    pub fn only_the_shape(&mut self, x: &Tensor) -> Result<Tensor> {
        x * MASK.get().unwrap().dim(0)? as f64
    }

    pub fn number_of_a_skipped_field(&mut self, x: &Tensor) -> Result<Tensor> {
        x * self.rope.scale as f64
    }
}
