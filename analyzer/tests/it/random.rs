//! Which types have to be declared `random`.

use shardable_analyzer::lints::Level;

use crate::{found, lint, model};

/// The types that are told to declare it.
fn undeclared(code: &str) -> Vec<String> {
    let analysis = lint(code);
    let found = found(&analysis).into_iter();
    let names = found.filter(|(lint, _)| *lint == "undeclared_random");
    names.map(|(_, name)| name.into()).collect()
}

fn layer(body: &str) -> String {
    format!(
        "use candle_nn::{{Activation, Dropout, Linear, ops}};
        #[derive(Shardable)] #[shard(no_split)]
        struct Layer {{ proj: Linear, drop: Dropout, maybe: Option<Dropout>, act: Activation }}
        impl Layer {{
            pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {{ {body} }}
        }}
        fn noise(x: &Tensor) -> Result<Tensor> {{ x.rand_like(0., 1.) }}
        fn dropped(drop: &Dropout, x: &Tensor, train: bool) -> Result<Tensor> {{ drop.forward(x, train) }}
        struct Jitter;
        impl Jitter {{ fn shake(&self, x: &Tensor) -> Result<Tensor> {{ noise(x) }} }}"
    )
}

#[test]
fn each_way_to_draw_on_a_device_is_found() {
    for body in [
        "Tensor::randn(0f32, 1., 8, x.device())",
        "Ok(Var::rand(0f32, 1., 8, x.device())?.into_inner())",
        "x.randn_like(0., 1.)",
        "other::unknown(x)?.randn_like(0., 1.)",
        "ops::dropout(x, 0.1)",
        "self.drop.forward(x, train)",
        "self.drop.forward_t(x, true)",
        "x.apply_t(&self.drop, train)",
        "x.apply_t(&self.maybe.as_ref(), train)",
        "Dropout::new(0.1).forward(x, train)",
        "let mut on = false; if train { on = true } self.drop.forward(x, on)",
        "candle_nn::sampling::gumbel_softmax(x, 1., 0)",
        "LogitsProcessor::from_sampling(1, Sampling::GumbelSoftmax { temperature: 1. }).sample(x)?; Ok(x.clone())",
        "noise(x)",
        "dropped(&self.drop, x, train)",
        "Jitter.shake(x)",
    ] {
        let code = format!(
            "use candle_transformers::generation::LogitsProcessor; {}",
            layer(body)
        );
        assert_eq!(undeclared(&code), ["Layer"], "{body}");
        let declared = code.replace("no_split", "no_split, random");
        assert_eq!(found(&lint(&declared)), [], "{body}");
    }
}

#[test]
fn what_draws_nothing_on_a_device_needs_no_declaration() {
    for body in [
        "self.drop.forward(x, false)",
        "x.apply_t(&self.drop, false)",
        "dropped(&self.drop, x, false)",
        "x.apply_t(&self.act, train)",
        "Tensor::randn(0f32, 1., 8, &Device::Cpu)?.to_device(x.device())",
        "noise(&x.to_device(&Device::Cpu)?)",
    ] {
        assert_eq!(found(&lint(&layer(body))), [], "{body}");
    }
}

#[test]
fn it_is_an_error_only_where_a_seed_is_set() {
    let level = |rest: &str| {
        lint(&(model("x.rand_like(0., 1.)") + rest)).findings[0]
            .lint
            .level
    };
    assert_eq!(level(""), Level::Warn);
    assert_eq!(level("fn main() { device().set_seed(1); }"), Level::Deny);
}

#[test]
fn a_child_answers_for_itself_unless_it_is_hidden() {
    let holder = |field: &str| {
        format!(
            "#[derive(Shardable)] struct Path {{ rate: f32 }}
            impl Module for Path {{
                fn forward(&self, x: &Tensor) -> Result<Tensor> {{ candle_nn::ops::dropout(x, self.rate) }}
            }}
            #[derive(Shardable)] #[shard(no_split)] struct Layer {{ proj: Linear, {field} }}
            impl Layer {{
                fn new(vb: VarBuilder) -> Result<Self> {{
                    Ok(Self {{ proj: linear(8, 8, vb)?, path: Box::new(Path {{ rate: 0.1 }}) }})
                }}
                fn forward(&self, x: &Tensor) -> Result<Tensor> {{ self.path.forward(x) }}
            }}"
        )
    };
    assert_eq!(undeclared(&holder("path: Box<Path>")), ["Path"]);
    for hidden in ["#[shard(opaque)] path: Box<Path>", "path: Box<dyn Module>"] {
        assert_eq!(undeclared(&holder(hidden)), ["Path", "Layer"], "{hidden}");
    }
}

#[test]
fn a_constructor_counts_only_for_what_it_stores() {
    let stem = |made: &str| {
        undeclared(&format!(
            "#[derive(Shardable)] struct Stem {{ inner: Box<dyn ModuleT> }}
            fn noisy() -> Func<'static> {{ Func::new(|x| x.randn_like(0., 1.)) }}
            impl Stem {{ fn new(vb: VarBuilder) -> Result<Self> {{ Ok(Self {{ inner: Box::new({{ {made} }}) }}) }} }}
            #[derive(Shardable)] struct Outer {{ stem: Stem }}
            impl Outer {{ fn new(vb: VarBuilder) -> Result<Self> {{ Ok(Self {{ stem: Stem::new(vb)? }}) }} }}"
        ))
    };
    for made in [
        "noisy()",
        "let drop = Dropout::new(0.1); FuncT::new(move |x, train| drop.forward(x, train))",
        "candle_nn::seq().add_fn(|x| x.rand_like(0., 1.))",
        "Dropout::new(0.1)",
    ] {
        assert_eq!(stem(made), ["Stem"], "{made}");
    }
    for made in [
        "let t = Tensor::randn(0f32, 1., 8, vb.device())?; Func::new(move |x| x + &t)",
        "let t = std::array::from_fn(|_| Tensor::randn(0f32, 1., 8, vb.device())); Func::new(move |x| x + &t[0])",
    ] {
        assert_eq!(stem(made), [""; 0], "{made}");
    }
}
