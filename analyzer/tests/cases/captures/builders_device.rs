//! A closure may capture a table on the builder's device.

#[derive(Shardable)]
struct Stem {
    shift: candle_nn::Func<'static>,
}

impl Stem {
    fn new(vb: candle_nn::VarBuilder) -> Result<Self> {
        let t = Tensor::zeros(4, DType::F32, vb.device())?;
        Ok(Self {
            shift: Func::new(move |x| x + &t),
        })
    }
}
