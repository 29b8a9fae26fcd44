//! A constructor counts only for what it stores.

fn noisy() -> Func<'static> {
    Func::new(|x| x.randn_like(0., 1.))
}

mod closure_from_a_function {
    use super::*;

    #[derive(Shardable)]
    // warning: [undeclared_random]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({ noisy() }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}

mod closure_with_dropout {
    use super::*;

    #[derive(Shardable)]
    // warning: [undeclared_random]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({
                    let drop = Dropout::new(0.1);
                    FuncT::new(move |x, train| drop.forward(x, train))
                }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}

mod sequence {
    use super::*;

    #[derive(Shardable)]
    // warning: [undeclared_random]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({ candle_nn::seq().add_fn(|x| x.rand_like(0., 1.)) }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}

mod boxed_dropout {
    use super::*;

    #[derive(Shardable)]
    // warning: [undeclared_random]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({ Dropout::new(0.1) }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}

mod table_drawn_once {
    use super::*;

    #[derive(Shardable)]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({
                    let t = Tensor::randn(0f32, 1., 8, vb.device())?;
                    Func::new(move |x| x + &t)
                }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}

mod tables_drawn_once {
    use super::*;

    #[derive(Shardable)]
    struct Stem {
        inner: Box<dyn ModuleT>,
    }

    impl Stem {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                inner: Box::new({
                    let t = std::array::from_fn(|_| Tensor::randn(0f32, 1., 8, vb.device()));
                    Func::new(move |x| x + &t[0])
                }),
            })
        }
    }

    #[derive(Shardable)]
    struct Outer {
        stem: Stem,
    }

    impl Outer {
        fn new(vb: VarBuilder) -> Result<Self> {
            Ok(Self {
                stem: Stem::new(vb)?,
            })
        }
    }
}
