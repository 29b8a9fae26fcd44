//! A stored closure may not count on the device of a global.

static DEVICE: LazyLock<Device> = todo!();

static MASK: OnceLock<Tensor> = todo!();

const CPU: Device = Device::Cpu;

static BLAS: LazyLock<other::Blas> = todo!();

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    last: Option<Tensor>,
    shift: Func<'static>,
    #[shard(skip)]
    rope: other::Rope,
}

impl Layer {
    fn new(vb: VarBuilder) -> Result<Self> {
        let t = Tensor::ones(1, DType::F32, &DEVICE)?;
        Ok(Self {
            shift: Func::new(move |x| x + &t), // error: [global_tensor]
            ..todo()
        })
    }
}
