//! A model that a macro writes is clean if its layers only follow each other.

macro_rules! net {
    ($name:ident { $($field:ident),+ $(,)? } $last:tt) => {
        #[derive(Shardable)]
        #[shard(split)]
        struct $name { $($field: Linear),+ }

        #[shardable]
        impl $name {
            pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
                $(let x = self.$field.forward(&x)?;)+
                x * $last
            }
        }
    };
}

net!(Net { a, b, } 1);
