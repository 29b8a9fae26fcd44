//! A join in a model that a macro writes is reported at the call of the macro.

macro_rules! net {
    ($name:ident { $($field:ident),+ $(,)? } $last:tt) => {
        #[derive(Shardable)]
        #[shard(split)]
        struct $name { $($field: Linear),+ }

        #[shardable]
        impl $name {
            pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
                $(self.$field.forward(x)?)++
            }
        }
    };
}

net!(Net { a, b } 1); // error: [unbridged_join] at `net!(Net { a, b } 1)`
