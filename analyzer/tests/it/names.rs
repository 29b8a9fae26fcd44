//! Names are resolved through modules, imports and aliases, never guessed.

use crate::{lint_files, named};

const WEIGHTED: &str = "
    pub struct Attention {
        proj: candle_nn::Linear,
    }
    impl Attention {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.proj.forward(x)
        }
    }";
const WEIGHTLESS: &str = "
    pub struct Attention;
    impl Attention {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.relu()
        }
    }";

#[test]
fn namesakes_are_told_apart_by_their_imports() {
    for (import, ty) in [
        ("use crate::X::Attention;", "Attention"),
        ("use super::X::{self, Attention as Inner};", "Inner"),
        ("use super::X::*;", "Attention"),
        ("use crate::X as m;", "m::Attention"),
        ("", "std::sync::Arc<crate::X::Attention>"),
        (
            "type Boxed<T> = Box<T>; type A = Boxed<super::X::Attention>;",
            "A",
        ),
        (
            "mod a { pub use super::b::*; } mod b { pub use super::a::*; pub use crate::X::Attention; }",
            "a::Attention",
        ),
    ] {
        for (module, joins) in [("heavy", 1), ("light", 0)] {
            let block = format!(
                "{import}
                struct Block {{
                    attn: {ty},
                }}
                impl Block {{
                    fn forward(&self, x: &Tensor) -> Result<Tensor> {{
                        x + self.attn.forward(x)?
                    }}
                }}"
            );
            let analysis = lint_files(&[
                (
                    "c/lib.rs",
                    "mod heavy; #[path = \"odd/name.rs\"] mod light; mod block;",
                ),
                ("c/heavy/mod.rs", WEIGHTED),
                ("c/odd/name.rs", WEIGHTLESS),
                ("c/block.rs", &block.replace('X', module)),
            ]);
            assert_eq!(
                named(&analysis, "Block").joins.len(),
                joins,
                "{import} {ty} {module}"
            );
        }
    }
}

#[test]
fn a_local_type_shadows_candles_and_candles_may_be_renamed() {
    let block = "
        struct Block {
            a: Linear,
        }
        impl Block {
            fn forward(&self, x: &T) -> Result<T> {
                x + self.a.forward(x)?
            }
        }
        use candle::Tensor as T;";
    let joins = |prefix: &str| {
        named(
            &lint_files(&[("lib.rs", &format!("{prefix} {block}"))]),
            "Block",
        )
        .joins
        .len()
    };
    assert_eq!(joins(&WEIGHTLESS.replace("Attention", "Linear")), 0);
    assert_eq!(joins("use candle_nn as nn; use nn::Conv2d as Linear;"), 1);
    assert_eq!(joins("use candle_nn::Dropout as Linear;"), 0);
    assert_eq!(joins("use elsewhere::Linear;"), 1);
}

#[test]
fn impls_in_other_files_and_default_methods_count() {
    let analysis = lint_files(&[
        (
            "lib.rs",
            "
            mod more;
            pub struct A {
                a: Linear,
            }
            pub struct B {
                a: Linear,
            }
            trait Layer {
                fn inner(&self, x: &Tensor) -> Result<Tensor>;
                fn outer(&self, x: &Tensor) -> Result<Tensor> {
                    x + self.inner(x)?
                }
            }
            impl Layer for B {
                fn inner(&self, x: &Tensor) -> Result<Tensor> {
                    self.a.forward(x)
                }
            }",
        ),
        (
            "more.rs",
            "impl crate::A { pub fn other(&self, x: &Tensor) -> Result<Tensor> { x + self.a.forward(x)? } }",
        ),
    ]);
    assert_eq!(named(&analysis, "A").joins[0].location.file, 1);
    assert_eq!(named(&analysis, "B").joins[0].method, "outer");
}
