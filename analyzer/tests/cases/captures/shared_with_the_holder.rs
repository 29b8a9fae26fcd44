//! One closure may share state with its own unit, and not with a split type.

mod whole {
    #[derive(Shardable)]
    #[shard(no_split)]
    struct Part {
        inner: Func<'static>,
        #[shard(skip)]
        flag: Arc<AtomicBool>,
    }

    impl Part {
        fn new(vb: VarBuilder) -> Self {
            let flag = Arc::new(AtomicBool::new(false));
            let seen = flag.clone();
            Self {
                inner: Func::new(move |x| apply(x, seen.load(Relaxed))),
                flag,
            }
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Net {
        parts: Vec<Part>,
    }

    fn net(vb: VarBuilder) -> Net {
        Net {
            parts: (0..4).map(|i| Part::new(vb.pp(i))).collect(),
        }
    }
}

mod split {
    #[derive(Shardable)]
    #[shard(split)]
    struct Part {
        inner: Func<'static>,
        #[shard(skip)]
        flag: Arc<AtomicBool>,
    }

    impl Part {
        fn new(vb: VarBuilder) -> Self {
            let flag = Arc::new(AtomicBool::new(false)); // error: [captured_state]
            let seen = flag.clone();
            Self {
                inner: Func::new(move |x| apply(x, seen.load(Relaxed))),
                flag,
            }
        }
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Net {
        parts: Vec<Part>,
    }

    fn net(vb: VarBuilder) -> Net {
        Net {
            parts: (0..4).map(|i| Part::new(vb.pp(i))).collect(),
        }
    }
}
