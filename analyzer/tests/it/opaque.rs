//! Fields that are declared opaque, types that list their own members, and what is known of other crates.

use shardable_analyzer::{FixOptions, Project};

use crate::{lints, model};

fn with(body: &str) -> Vec<&'static str> {
    let fields = "#[shard(opaque)] head: Arc<dyn quant::Method>, #[shard(opaque)] extra: Option<Box<quant::Layer>>,
        #[shard(opaque)] blocks: Vec<quant::Block>";
    let items = "impl Block { fn step(&self, cache: &mut Tensor) {} }
        fn project(head: &Arc<dyn quant::Method>, x: &Tensor) -> Result<Tensor> { head.forward(x) }";
    lints(&(model(body).replace("scale: f64", fields) + items))
}

#[test]
fn an_opaque_field_is_a_whole_child() {
    for body in [
        "self.head.forward(x)? + self.head.run(x, y)?",
        "let mut h = x.clone(); for block in &self.blocks { h = block.run(&h, y)?; } self.head.forward(&h)",
        "match &self.extra { Some(extra) => extra.forward(x), None => x.relu() }",
        "let device = shardable::device_of_opaque(&self.head, x.device()); project(&self.head, &x.to_device(&device)?)",
    ] {
        assert_eq!(with(body), [""; 0], "{body}");
    }
    assert_eq!(with("x + self.head.forward(x)?"), ["unbridged_join"]);
}

#[test]
fn a_call_cannot_find_what_is_inside_an_opaque_field() {
    for body in [
        "(*self.head).forward(x)",
        "self.head.inner.forward(x)",
        "self.head.as_ref().forward(x)",
        "self.extra.as_deref().unwrap().forward(x)",
        "self.blocks.clone()[0].forward(x)",
        "project(&self.head, x)",
        "self.layers[0].step(self.head.cache_mut()); x.relu()",
    ] {
        assert!(
            matches!(with(body)[..], ["unrouted_call" | "unbridged_join"]),
            "{body}"
        );
    }
}

#[test]
fn a_type_in_an_opaque_field_may_not_reach_a_global() {
    let code = "static TABLE: OnceLock<Tensor> = OnceLock::new();
        trait Method { fn run(&self, x: &Tensor) -> Result<Tensor>; }
        struct Shifted { weight: Tensor }
        impl Method for Shifted { fn run(&self, x: &Tensor) -> Result<Tensor> { x + TABLE.get().unwrap() } }
        #[derive(Shardable)] struct Head { #[shard(opaque)] method: Arc<dyn Method> }";
    assert_eq!(lints(code), ["global_tensor"]);
}

#[test]
fn a_manual_type_lists_each_field_twice() {
    let code = |listed: &str| {
        format!(
            "#[derive(Shardable)] #[shard(manual)] struct Rows {{ keys: small::Vec<Tensor>, \
             values: Tensor, count: usize }}
            impl Members for Rows {{
                fn members(&self) -> impl Iterator {{ self.keys.iter().chain([&self.values]) }}
                fn members_mut(&mut self) -> impl Iterator {{ self.keys.iter_mut(){listed} }}
            }}"
        )
    };
    assert_eq!(lints(&code(".chain([&mut self.values])")), [""; 0]);
    assert_eq!(lints(&code("")), ["skipped_tensors"]);
}

#[test]
fn a_sampler_gives_a_number_and_other_unknown_code_may_give_a_tensor() {
    let body = "let mut tokens = Vec::new(); for layer in &self.layers {
        let h = candle_transformers::utils::apply_repeat_penalty(&layer.forward(x)?, 1.1, &tokens)?;
        tokens.push(sampler.sample(&h)?); } x.relu()";
    let made_by = |krate: &str| {
        lints(&model(&format!(
            "let mut sampler = {krate}::generation::LogitsProcessor::new(0); {body}"
        )))
    };
    assert_eq!(made_by("candle_transformers"), [""; 0]);
    assert!(made_by("other").contains(&"unbridged_join"));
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

#[test]
fn a_child_that_is_chosen_beside_a_trait_object_becomes_one() {
    let calling = |body: &str| {
        let code = crate::model(body).replace("scale: f64", "custom: Option<Box<dyn Module>>");
        crate::lints(&code)
    };
    for chosen in [
        "self.custom.as_deref().unwrap_or(&self.a)",
        "self.custom.as_deref().unwrap_or_else(|| &self.a)",
        "(match &self.custom { Some(custom) => custom.as_ref(), None => &self.a })",
        "(if flag { &self.a } else { &**self.custom.as_ref().unwrap() })",
    ] {
        assert_eq!(
            calling(&format!("{chosen}.forward(x)")),
            ["unrouted_call"],
            "{chosen}"
        );
    }
    let apart =
        "match &self.custom { Some(custom) => custom.forward(x), None => self.a.forward(x) }";
    assert_eq!(calling(apart), [""; 0]);
}
