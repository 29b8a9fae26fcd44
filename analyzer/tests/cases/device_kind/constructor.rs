//! Only a whole type's constructor may ask for the kind of its device.

mod whole {
    #[derive(Shardable)]
    #[shard(no_split, allow(trapped_stack))]
    struct Layer {
        a: Vec<Linear>,
        flash: bool,
    }

    impl Layer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                flash: vb.device().is_cuda(),
                a: vec![],
            })
        }
    }
}

mod split {
    #[derive(Shardable)]
    #[shard(split)]
    struct Layer {
        a: Vec<Linear>,
        flash: bool,
    }

    impl Layer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                // error: [device_kind_branch] at `vb.device().is_cuda()`
                flash: vb.device().is_cuda(),
                a: vec![],
            })
        }
    }
}
