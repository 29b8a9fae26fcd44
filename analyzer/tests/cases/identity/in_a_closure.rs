//! A stored closure may not ask which tensor its argument is.

#[derive(Shardable)]
struct Stem {
    inner: Func<'static>,
}

fn stem() -> Stem {
    Stem {
        inner: Func::new(|x| {
            remember(x.id()); // error: [tensor_identity]
            x.relu()
        }),
    }
}
