//! Which state may stay with its layers, and which has to follow the call.

use crate::{found, lint};

/// Whether the lint asks for `follow`, given the layer's body, the model's loop and how the layers are built.
fn follows(layer: &str, each: &str, built: &str) -> bool {
    let code = format!(
        "#[derive(Shardable)] struct Cache {{ kvs: Vec<Option<Tensor>>, cos: Tensor, masks: HashMap<usize, Tensor> }}
        #[derive(Shardable)] #[shard(no_split)] struct Attention {{ proj: Linear, number: usize }}
        impl Attention {{
            fn new(number: usize, vb: VarBuilder) -> Result<Self> {{ Ok(Self {{ proj: linear(1, 1, vb)?, number }}) }}
            fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {{ \
            {layer}; self.proj.forward(x) }}
        }}
        #[derive(Shardable)] struct Layer {{ attention: Attention }}
        impl Layer {{
            fn new(vb: VarBuilder, number: usize) -> Result<Self> {{ Ok(Layer {{ attention: \
            Attention::new(number, vb)? }}) }}
            fn forward(&self, x: &Tensor, i: usize, cache: &mut Cache) -> Result<Tensor> {{ \
            self.attention.forward(x, i, cache) }}
        }}
        #[derive(Shardable)] #[shard(split)] struct Model {{ layers: Vec<Layer> }}
        #[shardable] impl Model {{
            fn new(vb: VarBuilder) -> Result<Self> {{ {built}; Ok(Self {{ layers }}) }}
            fn forward(&self, x: &Tensor, cache: &mut Cache) -> Result<Tensor> {{ let mut x = \
            x.clone(); {each} {{ x = layer.forward(&x, i, cache)?; }} Ok(x) }}
        }}"
    );
    let analysis = lint(&code);
    assert!(
        found(&analysis)
            .iter()
            .all(|(lint, _)| *lint == "shared_state"),
        "{:?}",
        analysis.findings
    );
    assert_eq!(
        found(&lint(
            &code
                .replace("kvs:", "#[shard(follow)] kvs:")
                .replace("cos:", "#[shard(follow)] cos:")
        )),
        []
    );
    !analysis.findings.is_empty()
}

const EACH: &str = "for (i, layer) in self.layers.iter().enumerate()";
const BUILT: &str =
    "let layers = (0..4).map(|i| Layer::new(vb.pp(i), i)).collect::<Result<Vec<_>>>()?";
const OWN: &str =
    "if let Some(old) = &cache.kvs[i] { cache.kvs[i] = Some(Tensor::cat(&[old, x], 1)?) }";

#[test]
fn a_layer_may_use_its_own_element_and_read_shared_tables() {
    for layer in [
        OWN,
        "cache.kvs[i] = Some(x.clone()); x + cache.kvs[i].as_ref().unwrap()",
        "cache.kvs.get_mut(i).unwrap().take()",
        "x * cache.kvs[0].as_ref().map_or(0, |old| old.dims()[0]) as f64",
        "cache.masks.insert(3, (x * &cache.cos)?)",
        "cache.cos.zeros_like()?.slice_set(x, 0, 0)?",
        "cache.kvs[i].as_ref().unwrap().slice_set(x, 0, 0)?",
    ] {
        assert!(!follows(layer, EACH, BUILT), "{layer}");
    }
    for each in [
        "for (i, layer) in self.layers.iter().enumerate().skip(1).rev()",
        "for i in 0..4 { let layer = &self.layers[i]; x = layer.forward(&x, i, cache)?; } for (i, \
         layer) in (0..).zip(&self.layers)",
    ] {
        assert!(!follows(OWN, each, BUILT), "{each}");
    }
}

#[test]
fn any_other_element_or_a_write_in_place_needs_follow() {
    for layer in [
        "x + cache.kvs[i - 1].clone().unwrap()",
        "return Ok(cache.kvs[0].clone().unwrap())",
        "cache.kvs[i] = cache.kvs.last().unwrap().clone()",
        "for old in cache.kvs.iter().flatten() { old.relu()?; }",
        "cache.kvs[1..][i].as_ref().unwrap().relu()?",
        "cache.kvs.swap(0, 1)",
        "other::peek(cache)",
        "cache.cos.narrow(0, 0, 1)?.slice_set(x, 0, 0)?",
    ] {
        assert!(follows(layer, EACH, BUILT), "{layer}");
    }
    for each in [
        "for (i, layer) in self.layers.iter().skip(1).enumerate()",
        "for (i, layer) in self.layers[1..].iter().enumerate()",
        "for (i, layer) in self.layers.iter().rev().enumerate()",
        "let i = 0; for layer in &self.layers",
    ] {
        assert!(follows(OWN, each, BUILT), "{each}");
    }
}

#[test]
fn a_stored_index_counts_if_the_constructor_gives_each_layer_its_position() {
    let (layer, each) = (
        "x + cache.kvs[self.number].clone().unwrap()",
        "let i = 0; for layer in &self.layers",
    );
    let pushed = |range: &str, step: &str| {
        format!("let mut layers = Vec::new(); for n in {range} {{ {step} }}")
    };
    let push = "let layer = Layer::new(vb.pp(n), n)?; layers.push(layer);";
    assert!(!follows(layer, each, BUILT));
    assert!(!follows(layer, each, &pushed("0..4", push)));
    let edited = |edit: &str| format!("{} for n in 0..4 {{ {edit} }}", pushed("0..4", push));
    assert!(!follows(
        layer,
        each,
        &edited("layers[n].attention.proj = linear(1, 1, vb.pp(n))?;")
    ));
    for built in [
        edited("layers[0].attention.number = n;"),
        format!("{BUILT}; fn renumber(layer: &mut Attention) {{ layer.number = 0 }}"),
        edited("layers[0] = Layer::new(vb.pp(n), n)?;"),
        BUILT.replace("0..4", "1..4"),
        BUILT.replace(", i)", ", i / 2)"),
        BUILT.replace(".collect", ".rev().collect"),
        pushed("0..4", &format!("if n == 1 {{ continue }} {push}")),
        pushed("0..4", &format!("{push} {push}")),
        pushed("0..4", push) + " layers.reverse()",
        format!("{} for n in 0..4 {{ {push} }}", pushed("0..4", push)),
    ] {
        assert!(follows(layer, each, &built), "{built}");
    }
}

#[test]
fn a_skipped_switch_may_not_be_shared_inside_a_table() {
    let code = |rope: &str| {
        format!(
            "#[derive(Shardable)] struct Rope {{ {rope} }} #[derive(Shardable)] struct Layer {{ \
             proj: Linear, rope: Arc<Rope> }}"
        )
    };
    let switch = "#[shard(skip)] on: std::sync::atomic::AtomicBool";
    assert_eq!(
        crate::lints(&code(&format!("cos: Tensor, {switch}"))),
        ["shared_state"]
    );
    assert_eq!(crate::lints(&code(switch)), [""; 0]);
}
