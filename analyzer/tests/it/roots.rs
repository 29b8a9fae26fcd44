//! Which types are models, and what the fix says of each and of its fields.

use shardable_analyzer::{FixOptions, Outcome, Project};

const MODEL: &str = "use candle_core::{Result, Tensor};
    struct Block { proj: Linear }
    impl Block { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.proj.forward(x)? } }
    struct Model { blocks: Vec<Block> }
    impl Model { fn forward(&self, x: &Tensor) -> Result<Tensor> { self.blocks[0].forward(x) } }";

fn project(items: &str) -> Project {
    Project::new()
        .text("lib.rs", format!("{MODEL} {items}"))
        .file("lib.rs")
}

fn roots(items: &str) -> Vec<String> {
    let analysis = project(items).infer();
    (analysis
        .roots
        .iter()
        .map(|root| analysis.types[root.ty].name.clone()))
    .collect()
}

#[test]
fn what_only_holds_a_model_or_weights_is_no_root() {
    for items in [
        "struct Server {
            replicas: Vec<Arc<Mutex<Model>>>,
        }
        impl Server {
            fn serve(&self, text: &str) -> String {
                todo!()
            }
        }",
        "struct Chat {
            model: Model,
        }
        impl Chat {
            fn open(path: &str) -> Result<Self> {
                todo!()
            }
            fn step(&self, x: &Tensor) -> Result<Tensor> {
                todo!()
            }
        }",
        "struct Chat {
            model: Model,
            tokenizer: tokenizers::Tokenizer,
        }
        impl Chat {
            fn step(&self, x: &Tensor) -> Result<Tensor> {
                todo!()
            }
        }",
        "enum Settings {
            Dense(Linear),
            Packed { weight: QTensor },
        }
        impl Block {
            fn new(settings: Settings) -> Self {
                todo!()
            }
        }",
        "enum Source<'a> {
            Dense(VarBuilder<'a>),
            Packed(HashMap<String, QTensor>),
        }
        impl Source<'_> {
            fn get(&self) -> Tensor {
                todo!()
            }
        }",
        "trait Filter { fn apply(&self, x: &Tensor) -> Tensor; } impl<F: Fn()> Filter for F {}
        struct Sampler { filters: Vec<Box<dyn Filter>> } impl Sampler { fn sample(&self, x: &Tensor) -> u32 { 0 } }",
    ] {
        assert_eq!(roots(items), ["Model"], "{items}");
    }
}

#[test]
fn what_computes_with_a_model_or_is_built_from_weights_is_one() {
    for items in [
        "impl Outer { fn new(vb: VarBuilder) -> Result<Self> { todo!() } }",
        "impl Outer {
            fn new(model: Model) -> Self {
                todo!()
            }
            fn encode(&self, x: &Tensor) -> Result<Tensor> {
                todo!()
            }
        }",
        "impl Outer {
            fn open(path: &str) -> Self {
                todo!()
            }
        }
        struct Top(Outer);
        impl Top {
            fn new(vb: VarBuilder) -> Self {
                todo!()
            }
        }",
    ] {
        let expected = if items.contains("Top") {
            "Top"
        } else {
            "Outer"
        };
        assert_eq!(
            roots(&format!("struct Outer {{ model: Model }} {items}")),
            [expected],
            "{items}"
        );
    }
}

#[test]
fn the_fix_tells_what_became_of_each_model() {
    let items = "
        struct Head {
            proj: Linear,
        }
        impl Head {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                self.proj.forward(x)
            }
        }
        struct Stuck {
            blocks: Vec<Block>,
        }
        impl Stuck {
            fn forward(&self, x: &Tensor) -> Tensor {
                mix!(x, self.blocks[0].forward(x))
            }
        }
        struct Pair {
            stuck: Stuck,
            blocks: Vec<Block>,
        }
        impl Pair {
            fn new(vb: VarBuilder) -> Self {
                todo!()
            }
        }
        struct Alone {
            blocks: Vec<Block>,
        }
        impl Alone {
            fn forward(&self, x: &Tensor) -> Tensor {
                mix!(x, self.blocks[0].forward(x))
            }
        }
        struct Foreign {
            blocks: Vec<other::Block>,
        }
        impl Foreign {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                self.blocks[0].forward(x)
            }
        }
        struct Picker {
            proj: Linear,
        }
        impl Picker {
            fn pick<'a>(&self, x: &'a Tensor) -> &'a Tensor {
                x
            }
        }
        struct Picks {
            all: Vec<Picker>,
        }
        impl Picks {
            fn forward(&self, x: &Tensor) -> Tensor {
                self.all[0].pick(x).clone()
            }
        }
        struct Asks {
            blocks: Vec<Block>,
        }
        impl Asks {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                if x.device().is_cpu() {
                    x.relu()
                } else {
                    self.blocks[0].forward(x)
                }
            }
        }
        struct Packed {
            blocks: Vec<QMatMul>,
        }
        impl Packed {
            fn new(file: candle_core::quantized::gguf_file::Content) -> Self {
                todo!()
            }
        }
        macro_rules! stack {
            ($name:ident) => {
                struct $name {
                    blocks: Vec<Block>,
                }
                impl $name {
                    fn new(vb: VarBuilder) -> Self {
                        todo!()
                    }
                }
            };
        }
        stack!(Written);";
    let fix = project(items).fix(&FixOptions::default()).unwrap();
    let expected = [
        ("Model", Outcome::Split, "It can be offloaded"),
        (
            "Foreign",
            Outcome::Split,
            "in `Foreign.blocks` cannot be offloaded",
        ),
        ("Packed", Outcome::Split, ""),
        (
            "Pair",
            Outcome::PartlySplit,
            "`Stuck` stays whole until this is mended: in `forward`",
        ),
        ("Asks", Outcome::Unproven, "`device_kind_branch`"),
        ("Head", Outcome::Whole, "no list of layers"),
        ("Alone", Outcome::Whole, "inside a macro"),
        ("Picks", Outcome::Whole, "borrows from its argument `x`"),
        ("Written", Outcome::Left, "a macro writes it"),
    ];
    assert_eq!(fix.models.len(), expected.len());
    for (model, (name, outcome, remark)) in fix.models.iter().zip(expected) {
        assert_eq!((&*model.name, model.outcome), (name, outcome));
        assert!(model.remark.contains(remark), "{model:?}");
    }
}

#[test]
fn the_fix_skips_what_cannot_hold_tensors_and_declares_the_rest_opaque() {
    let code = "use facade::tracing;
        struct Model { layers: Vec<Linear>, span: tracing::Span, kind: candle_nn::init::NonLinearity,
            fft: Arc<dyn fft::Plan>, client: web::Client, rows: web::List<Tensor>, head: quant::Linear }";
    let project = Project::new()
        .text("lib.rs", code)
        .file("lib.rs")
        .tensorless("web");
    let fixed = &project.fix(&FixOptions::default()).unwrap().changes[0].after;
    let words = fixed.split_whitespace().collect::<Vec<_>>().join(" ");
    for field in [
        "skip)] span",
        "skip)] kind",
        "opaque)] fft",
        "skip)] client",
        "opaque)] rows",
        "opaque)] head",
    ] {
        assert!(words.contains(field), "{field} in {fixed}");
    }
}
