//! Each lint against the examples of its own explanation, and the ways to allow one.

use shardable_analyzer::lints;

use crate::{found, lint, model};

#[test]
fn each_explanation_shows_code_that_fails_and_code_that_passes() {
    for rule in lints::ALL {
        let examples: Vec<_> = rule
            .explanation
            .split("```rust")
            .skip(1)
            .map(|block| block.split("```").next().unwrap())
            .collect();
        let [bad, good] = examples[..] else {
            panic!("`{}` has a bad example and a good one", rule.name)
        };
        let analysis = lint(bad);
        let names: Vec<_> = found(&analysis).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, [rule.name]);
        assert!(!analysis.findings[0].help.is_empty());
        // A shorter good example replaces the first item only.
        let rest = bad
            .split_once("\n\n")
            .filter(|_| good.matches("struct").count() < bad.matches("struct").count());
        assert_eq!(
            found(&lint(&format!(
                "{good}{}",
                rest.map_or("", |(_, rest)| rest)
            ))),
            [],
            "{}",
            rule.name
        );
    }
}

#[test]
fn a_finding_is_allowed_on_its_type_its_impl_or_its_field() {
    let code = model("x + &self.table");
    assert_eq!(found(&lint(&code)).len(), 1);
    for (plain, allowing) in [
        ("#[shard(split)]", "#[shard(split, allow(unbridged_join))]"),
        ("#[shardable]", "#[shardable(allow(unbridged_join))]"),
        ("table:", "#[shard(allow(unbridged_join))] table:"),
    ] {
        assert_eq!(
            found(&lint(&code.replace(plain, allowing))),
            [],
            "{allowing}"
        );
        assert_eq!(
            found(&lint(&code.replace(
                plain,
                &allowing.replace("unbridged_join", "trapped_stack")
            )))
            .len(),
            1
        );
    }
    assert_eq!(
        found(&lint(
            &code.replace("scale:", "#[shard(allow(unbridged_join))] scale:")
        ))
        .len(),
        1
    );
}

#[test]
fn a_caller_may_use_a_child_only_on_its_device() {
    let caller = |body: &str| {
        model("x.apply(&self.a)")
            + &format!(
                "impl Model {{ fn new(vb: VarBuilder) -> Result<Self> {{ todo!() }} }} \
                 fn main() {{ let model = shardable::Loader::open(\"dir\")?.dtype(F32).load(|vb| \
                 Model::new(vb))?; let ids = Tensor::new(&[1u32], &Device::Cpu)?; {body}; }}"
            )
    };
    assert_eq!(
        found(&lint(&caller("model.embed.forward(&ids)?"))),
        [("unrouted_call", "model.embed.forward(&ids)")]
    );
    assert_eq!(
        found(&lint(&caller(
            "model.embed.forward(&ids.to_device(&model.device_of(&model.embed)?)?)?"
        ))),
        []
    );
    assert_eq!(
        found(&lint(&caller("(model.forward(&ids, &ids, true)? + ids)?"))),
        []
    );
}

#[test]
fn an_argument_that_the_attribute_leaves_in_place_is_reported() {
    assert_eq!(
        found(&lint(&model("self.layers[0].masked(x, y as _)"))),
        [("unrouted_call", "self.layers[0].masked(x, y as _)")]
    );
    assert_eq!(
        found(&lint(&model("self.layers[0].masked(x, y.into())"))),
        []
    );
}

#[test]
fn a_child_behind_a_trait_object_is_not_routed() {
    let helper = "#[shardable] impl Model { fn pick(&self) -> &dyn Module { &self.a } } \
        struct Step<'a> { module: &'a dyn Module }";
    for body in [
        "let m: &dyn Module = &self.a; m.forward(x)",
        "(&self.a as &dyn Module).forward(x)",
        "let m: Box<dyn Module> = Box::new(self.a.clone()); x.apply(&m)",
        "let all: [&dyn Module; 2] = [&self.a, &self.b]; for m in all { m.forward(x)?; } x.relu()",
        "let mut all: Vec<&dyn Module> = vec![]; all.push(&self.a); all[0].forward(x)",
        "let run = |m: &dyn Module| m.forward(x); run(&self.a)",
        "let step = Step { module: &self.a }; step.module.forward(x)",
        "self.pick().forward(x)",
    ] {
        let analysis = lint(&(model(body) + helper));
        assert_eq!(
            found(&analysis)
                .iter()
                .map(|(lint, _)| *lint)
                .collect::<Vec<_>>(),
            ["unrouted_call"],
            "{body}"
        );
    }
    assert_eq!(
        found(&lint(&model(
            "let m: &Linear = if flag { &self.a } else { &self.b }; m.forward(x)"
        ))),
        []
    );
}

#[test]
fn a_closure_may_capture_a_table_on_the_builders_device() {
    let code = "#[derive(Shardable)] struct Stem { shift: candle_nn::Func<'static> }
        impl Stem { fn new(vb: candle_nn::VarBuilder) -> Result<Self> {
            let t = Tensor::zeros(4, DType::F32, vb.device())?;
            Ok(Self { shift: Func::new(move |x| x + &t) })
        } }";
    assert_eq!(found(&lint(code)), []);
}

#[test]
fn a_plain_bridge_is_reported_in_a_helper_and_in_a_cache_unless_it_involves_the_host() {
    let helper = |body: &str| {
        let call = model("helper(&self.a.forward(x)?, &self.b.forward(x)?)");
        lint(&format!(
            "{call} fn helper(x: &Tensor, y: &Tensor) -> Result<Tensor> {{ {body} }}"
        ))
    };
    assert_eq!(
        found(&helper("x + y.to_device(x.device())?")),
        [("unordered_bridge", "y.to_device(x.device())")]
    );
    for safe in [
        "x + shardable::transfer(y, x.device())?",
        "x + y.to_device(&Device::Cpu)?.to_device(x.device())?",
    ] {
        assert_eq!(found(&helper(safe)), [], "{safe}");
    }
    let cache = "#[derive(Shardable)] struct Cache { keys: Vec<Tensor> }
        impl Cache { fn reorder(&mut self, beams: &Tensor) -> Result<()> {
            for key in &mut self.keys { *key = key.index_select(&beams.to_device(key.device())?, 0)?; }
            Ok(())
        } }";
    assert_eq!(
        found(&lint(cache)),
        [("unordered_bridge", "beams.to_device(key.device())")]
    );
}

#[test]
fn an_unannotated_model_is_told_what_it_lacks_or_else_that_it_is_not_adopted() {
    let plain = "struct Plain { a: Linear } impl Plain { fn forward(&self, x: \
        &Tensor) -> Result<Tensor> { x + x.apply(&self.a)? } }";
    assert_eq!(found(&lint(plain)), [("missing_declaration", "Plain")]);
    let beside = |other: &str| model("x.relu()") + other;
    assert_eq!(found(&lint(&beside(plain))), [("unadopted_model", "Plain")]);
    let allowed = format!("#[cfg_attr(any(), shard(allow(unadopted_model)))] {plain}");
    assert_eq!(found(&lint(&beside(&allowed))), []);
}

#[test]
fn only_a_whole_types_constructor_may_ask_for_the_kind_of_its_device() {
    let code = |declaration: &str| {
        format!(
            "#[derive(Shardable)] {declaration} struct Layer {{ a: Vec<Linear>, flash: bool }}
            impl Layer {{ fn new(vb: VarBuilder) -> Result<Self> {{ Ok(Self {{ flash: \
            vb.device().is_cuda(), a: vec![] }}) }} }}"
        )
    };
    assert_eq!(
        found(&lint(&code("#[shard(no_split, allow(trapped_stack))]"))),
        []
    );
    assert_eq!(
        found(&lint(&code("#[shard(split)]"))),
        [("device_kind_branch", "vb.device().is_cuda()")]
    );
}

#[test]
fn a_split_types_constructor_may_refuse_a_kind_of_device() {
    let with = |test: &str| {
        crate::lints(&format!(
            "#[derive(Shardable)] #[shard(split)] struct Model {{ layers: Vec<Linear>, fused: bool }}
            impl Model {{ fn new(vb: VarBuilder) -> Result<Self> {{ let mut fused = false; \
            {test}; Ok(Self {{ layers: vec![], fused }}) }} }}"
        ))
    };
    for test in [
        "match vb.device() { Device::Cuda(_) => {} _ => candle_core::bail!(\"no GPU\") }",
        "if !vb.device().is_cuda() { return Err(no_gpu()); }",
    ] {
        assert_eq!(with(test), [""; 0], "{test}");
    }
    for test in [
        "if vb.device().is_cuda() { fused = true }",
        "fused = match vb.device() { Device::Cuda(_) => true, _ => false }",
        "fused = if vb.device().is_cuda() { true } else { false }",
        "if vb.device().is_cuda() { return Self::fused(vb); }",
    ] {
        assert_eq!(with(test), ["device_kind_branch"], "{test}");
    }
}
