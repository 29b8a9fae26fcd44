//! Roots, stacks and the declarations that follow from them.

use shardable_analyzer::attrs::Declaration;
use shardable_analyzer::report::Verdict;

use crate::{lint, named};

const MIXTURE: &str = "
    struct Expert {
        up: Linear,
        down: Linear,
    }
    impl Expert {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.apply(&self.up)?.apply(&self.down)
        }
    }
    struct Moe {
        experts: Vec<Expert>,
    }
    impl Moe {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.experts[0].forward(x)? * self.experts[1].forward(x)?
        }
    }
    struct Layer {
        norm: RmsNorm,
        moe: Moe,
    }
    impl Layer {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.moe.forward(&x.apply(&self.norm)?)
        }
    }
    struct Body {
        positions: Tensor,
        layers: Vec<Layer>,
    }
    impl Body {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.layers
                .iter()
                .try_fold((x + &self.positions)?, |x, layer| layer.forward(&x))
        }
    }
    struct Cache {
        keys: Vec<Tensor>,
    }
    pub struct Model {
        body: Body,
        head: Linear,
    }
    impl Model {
        pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.body.forward(x)?.apply(&self.head)
        }
    }";

#[test]
fn only_the_outermost_stack_is_split() {
    let analysis = lint(MIXTURE);
    let conclusions = ["Expert", "Moe", "Layer", "Body", "Model"]
        .map(|name| named(&analysis, name))
        .map(|ty| (ty.verdict, &ty.inferred[..]));
    let split = (Verdict::Split, &[Declaration::Split][..]);
    assert_eq!(
        conclusions,
        [
            (Verdict::Split, &[][..]),
            (Verdict::NoSplit, &[Declaration::NoSplit]),
            (Verdict::Split, &[]),
            split,
            split
        ]
    );
    let [root] = &analysis.roots[..] else {
        panic!("one root")
    };
    let names = |ids: &[usize]| {
        ids.iter()
            .map(|id| analysis.types[*id].name.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [
            names(&[root.ty]),
            names(&root.no_split_modules),
            names(&root.bridged)
        ],
        [["Model"], ["Moe"], ["Body"]]
    );
}

#[test]
fn the_results_of_a_child_are_together_only_if_it_is_whole() {
    let joins = |attributes: &str, second: &str| {
        let code = format!(
            "{attributes}
            struct Child {{
                a: Linear,
                b: Linear,
            }}
            impl Child {{
                fn pair(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {{
                    Ok((x.apply(&self.a)?, {second}?))
                }}
            }}
            struct Parent {{
                child: Child,
            }}
            impl Parent {{
                fn forward(&self, x: &Tensor) -> Result<Tensor> {{
                    let (p, q) = self.child.pair(x)?;
                    p + q
                }}
            }}"
        );
        named(&lint(&code), "Parent").joins.len()
    };
    assert_eq!(joins("#[derive(Shardable)]", "x.apply(&self.b)"), 0);
    assert_eq!(
        joins("#[derive(Shardable)] #[shard(split)]", "x.apply(&self.b)"),
        1
    );
    assert_eq!(joins("", "x.apply(&self.b)"), 1);
    assert_eq!(joins("", "(x + x.apply(&self.b)?)"), 0);
}

#[test]
fn arguments_meet_only_in_a_child_that_can_hold_nothing() {
    let joins = |field: &str| {
        let code = format!(
            "struct Child {{
                {field}
            }}
            impl Child {{
                fn add(&self, p: &Tensor, q: &Tensor) -> Result<Tensor> {{
                    p + q
                }}
            }}
            struct Parent {{
                child: Child,
            }}
            impl Parent {{
                fn forward(&self, p: &Tensor, q: &Tensor) -> Result<Tensor> {{
                    self.child.add(p, q)
                }}
            }}"
        );
        named(&lint(&code), "Parent").joins.len()
    };
    assert_eq!(
        [
            "",
            "a: Option<Linear>",
            "a: KvCache",
            "a: Linear",
            "a: Device"
        ]
        .map(joins),
        [1, 0, 0, 0, 0]
    );
}
