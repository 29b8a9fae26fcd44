//! A split type's constructor may refuse a kind of device, and may not otherwise depend on it.

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
    fused: bool,
}

impl Model {
    fn bails(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        match vb.device() {
            Device::Cuda(_) => {}
            _ => candle_core::bail!("no GPU"),
        };
        Ok(Self {
            layers: vec![],
            fused,
        })
    }

    fn returns_an_error(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        if !vb.device().is_cuda() {
            return Err(no_gpu());
        };
        Ok(Self {
            layers: vec![],
            fused,
        })
    }

    fn sets_a_flag(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        // error: [device_kind_branch]
        if vb.device().is_cuda() {
            fused = true
        };
        Ok(Self {
            layers: vec![],
            fused,
        })
    }

    fn flag_from_a_match(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        fused = match vb.device() {
            Device::Cuda(_) => true, // error: [device_kind_branch]
            _ => false,
        };
        Ok(Self {
            layers: vec![],
            fused,
        })
    }

    fn flag_from_an_if(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        fused = if vb.device().is_cuda() { true } else { false }; // error: [device_kind_branch]
        Ok(Self {
            layers: vec![],
            fused,
        })
    }

    fn builds_another_way(vb: VarBuilder) -> Result<Self> {
        let mut fused = false;
        // error: [device_kind_branch]
        if vb.device().is_cuda() {
            return Self::fused(vb);
        };
        Ok(Self {
            layers: vec![],
            fused,
        })
    }
}
