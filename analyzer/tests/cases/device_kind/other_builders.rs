//! A split type's constructor may not ask for a device's kind, whatever it gets its weights from.

type Weights<'a> = candle_nn::VarBuilder<'a>;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
    flash: bool,
}

impl Model {
    fn from_alias(vb: Weights) -> Self {
        // error: [device_kind_branch] at `vb.device().is_cuda()`
        let flash = vb.device().is_cuda();
        Self {
            layers: vec![],
            flash,
        }
    }

    fn from_shards(vb: ShardedVarBuilder) -> Self {
        // error: [device_kind_branch] at `vb.device().is_cuda()`
        let flash = vb.device().is_cuda();
        Self {
            layers: vec![],
            flash,
        }
    }

    fn from_gguf(header: gguf_file::Content, file: &mut File, device: &Device) -> Self {
        // error: [device_kind_branch] at `device.is_cuda()`
        let flash = device.is_cuda();
        Self {
            layers: vec![],
            flash,
        }
    }

    fn best_dtype(device: &Device) -> DType {
        if device.is_cuda() {
            DType::BF16
        } else {
            DType::F32
        }
    }
}
