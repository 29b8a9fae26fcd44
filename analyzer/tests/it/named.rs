//! The fix names every model that has a stack, however its weights are kept and whoever may hold it.

use shardable_analyzer::{FixOptions, Outcome, Project, check};

const PRELUDE: &str = "use candle_core::{Module, Result, Tensor};
    use candle_nn::{Embedding, Linear, VarBuilder};
    use std::sync::Arc;";

/// Each model with its outcome, and the fixed text. A second fix must say the same and change nothing.
fn fixed(items: &str) -> (Vec<(String, Outcome)>, String) {
    let run = |text: &str| {
        let project = Project::new().text("lib.rs", text).file("lib.rs");
        let mut fix = project.fix(&FixOptions::default()).unwrap();
        let models = fix.models.into_iter().map(|it| (it.name, it.outcome));
        let after = fix.changes.pop().map_or(text.into(), |it| it.after);
        (models.collect(), after)
    };
    let first = run(&format!("{PRELUDE}\n{items}"));
    assert_eq!(run(&first.1), first);
    first
}

/// Checks that these are the models, and that all are split. Gives the fixed text.
#[track_caller]
fn splits(items: &str, names: &[&str]) -> String {
    let (models, text) = fixed(items);
    let expected = names.iter().map(|name| (name.to_string(), Outcome::Split));
    assert_eq!(models, Vec::from_iter(expected), "{text}");
    text
}

const RAW: &str = "struct Raw { up: Tensor }
    fn step(layer: &Raw, x: &Tensor) -> Result<Tensor> { x.matmul(&layer.up) }";

const RAW_LOOP: &str = "let mut x = x.clone();
    for layer in &self.layers { x = step(layer, &x)?; }
    Ok(x)";

#[test]
fn a_model_of_plain_tensors_is_split_and_its_weights_stay() {
    let free_loop = RAW_LOOP.replace("self", "net");
    let nested_loop = RAW_LOOP.replace("self", "self.all");
    for items in [
        format!(
            "struct Net {{ layers: Vec<Raw> }}
            impl Net {{ fn run(&self, x: &Tensor) -> Result<Tensor> {{ {RAW_LOOP} }} }}"
        ),
        format!(
            "struct Net {{ embed: Embedding, layers: Vec<Raw> }}
            impl Net {{ fn forward(&mut self, x: &Tensor) -> Result<Tensor> {{ {RAW_LOOP} }} }}"
        ),
        format!(
            "struct All {{ layers: Vec<Raw> }}
            struct Net {{ all: Arc<All> }}
            impl Net {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ {nested_loop} }} }}"
        ),
    ] {
        let text = splits(&format!("{RAW} {items}"), &["Net"]);
        assert!(text.contains("{ x.matmul(&layer.up) }"), "{text}");
    }
    // No attribute routes the calls of a free function, so these are named with that finding.
    for (function, more) in [
        ("net_forward", ""),
        ("run", "fn load(vb: VarBuilder) -> Result<Net> { todo!() }"),
    ] {
        let (models, text) = fixed(&format!(
            "{RAW} struct Net {{ layers: Vec<Raw> }} {more}
            fn {function}(net: &Net, x: &Tensor) -> Result<Tensor> {{ {free_loop} }}"
        ));
        assert_eq!(models, [("Net".into(), Outcome::Unproven)], "{text}");
    }
}

#[test]
fn plain_tensors_with_no_list_are_a_whole_model() {
    let (models, _) = fixed(&format!(
        "{RAW} struct Net {{ only: Raw }}
        impl Net {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ step(&self.only, x) }} }}"
    ));
    assert_eq!(models, [("Net".into(), Outcome::Whole)]);
}

#[test]
fn caches_and_data_are_no_models() {
    for items in [
        "struct Kv { keys: Tensor } struct Cache { layers: Vec<Kv> }
        impl Cache { fn append(&mut self, keys: &Tensor) -> Tensor { todo!() } }
        fn forward_cached(cache: &mut Cache, x: &Tensor) -> Tensor { todo!() }",
        "struct Entry { value: Tensor } struct Memo { known: Mutex<HashMap<usize, Entry>> }
        impl Memo { fn recall(&self, key: &Tensor) -> Tensor { todo!() } }",
        "struct Sample { pixels: Tensor } struct Batch { samples: Vec<Sample> }
        fn loss(batch: &Batch, logits: &Tensor) -> Tensor { todo!() }",
    ] {
        assert_eq!(fixed(items), (vec![], format!("{PRELUDE}\n{items}")));
    }
}

const STAGES: &str = "trait Stage { fn forward(&self, x: &Tensor) -> Result<Tensor>; }
    struct Block { proj: Linear }
    impl Stage for Block { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.proj.forward(x)? } }
    struct Deep { blocks: Vec<Block> }
    impl Stage for Deep {
        fn forward(&self, x: &Tensor) -> Result<Tensor> { self.blocks[0].forward(x) }
    }";

fn holder(field: &str, more: &str) -> String {
    format!(
        "{STAGES}
        struct Text {{ layers: {field} }}
        impl Text {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ self.layers[0].forward(x) }} }} {more}"
    )
}

#[test]
fn a_model_that_shares_a_trait_with_layers_is_split_too() {
    let builds_blocks = "impl Text { fn new(vb: VarBuilder) -> Self {
        Self { layers: vec![Box::new(Block { proj: todo!() })] } } }";
    let wraps = "struct Any(Box<dyn Stage>);
        impl Any { fn new() -> Self { Self(Box::new(Deep { blocks: todo!() })) } }
        impl Stage for Any { fn forward(&self, x: &Tensor) -> Result<Tensor> { self.0.forward(x) } }";
    for more in ["", builds_blocks, wraps] {
        splits(&holder("Vec<Box<dyn Stage>>", more), &["Deep", "Text"]);
    }
    let (models, _) = fixed(&holder("Vec<Arc<dyn Stage>>", ""));
    assert!(
        models.contains(&("Deep".into(), Outcome::Split)),
        "{models:?}"
    );
}

#[test]
fn a_layer_with_experts_stays_a_layer_where_its_holder_builds_it() {
    let builds = "fn layer(vb: VarBuilder) -> Box<dyn Stage> { Box::new(Deep { blocks: todo!() }) }
        impl Text { fn new(vb: VarBuilder) -> Self { Self { layers: vec![layer(vb)] } } }";
    let text = splits(&holder("Vec<Box<dyn Stage>>", builds), &["Text"]);
    assert_eq!(text.matches("#[shard(split)]").count(), 1, "{text}");
}

#[test]
fn a_pipeline_with_blocks_of_its_own_is_a_model_and_a_view_is_none() {
    let speech =
        "struct Speech { codec: Deep, blocks: Vec<Block>, tokenizer: tokenizers::Tokenizer }
        impl Speech { fn open(path: &str) -> Self { todo!() } }";
    splits(&format!("{STAGES}\n{speech}"), &["Speech"]);
    let view = "struct View<'a> { deep: &'a Deep, scale: f64 }
        impl View<'_> { fn forward(&self, x: &Tensor) -> Result<Tensor> { self.deep.forward(x) } }";
    splits(&format!("{STAGES}\n{view}"), &["Deep"]);
}

#[test]
fn the_macros_accept_the_bridges_of_plain_tensors() {
    let items = format!(
        "struct Raw {{ up: Tensor, down: Tensor }}
        fn step(layer: &Raw, x: &Tensor) -> Result<Tensor> {{ x.matmul(&layer.up)?.matmul(&layer.down) }}
        struct Net {{ layers: Vec<Raw> }}
        impl Net {{ fn run(&self, x: &Tensor) -> Result<Tensor> {{ {RAW_LOOP} }} }}"
    );
    let folder = tempfile::tempdir().unwrap();
    let errors = |text: &str| {
        let path = folder.path().join("net.rs");
        std::fs::write(&path, text).unwrap();
        let items = syn::parse_file(text).unwrap().items.into_iter();
        let errors = items.flat_map(|item| match item {
            syn::Item::Struct(def) => check::check_derive(&def.into(), Some(&path)),
            syn::Item::Impl(block) => check::check_impl(&block, Some(&path)),
            _ => Vec::new(),
        });
        errors.count()
    };
    let text = splits(&items, &["Net"]);
    assert_eq!(errors(&text), 0, "{text}");
    assert_eq!(errors(&text.replace(".to_device(&device)?", "")), 1);
}
