//! Where edits go, and what they leave as it was.

use shardable_analyzer::FixOptions;

use super::{clean, fix, fix_with};

pub const MODEL: &str = "\
use candle_core::{Result, Tensor};
use candle_nn::{Linear, Module};

/// Größe ≠ size.
#[derive(Debug)] // Keep.
pub struct Model {
    layers: Vec<Linear>,
    bias: Tensor, /* Keep. */
}

impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut größe = x.clone();
        for layer in &self.layers {
            größe = layer.forward(&größe)?;
        }
        größe /* é */ + self.bias.t()?
    }
}
";

pub const FIXED: &str = "\
use candle_core::{Result, Tensor};
use candle_nn::{Linear, Module};
use shardable::{Shardable, shardable};

/// Größe ≠ size.
#[derive(Debug, Shardable)] // Keep.
#[shard(split)]
pub struct Model {
    layers: Vec<Linear>,
    bias: Tensor, /* Keep. */
}

#[shardable]
impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut größe = x.clone();
        for layer in &self.layers {
            größe = layer.forward(&größe)?;
        }
        let bias = self.bias.t()?;
        größe.to_device(bias.device())? /* é */ + bias
    }
}
";

#[test]
fn comments_marks_line_ends_and_tabs_are_kept() {
    let styles: [fn(&str) -> String; 5] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace("    ", "\t"),
        |text| text.trim_end().to_owned(),
    ];
    for style in styles {
        assert_eq!(clean(&style(MODEL)), style(FIXED));
    }
}

#[test]
fn code_with_no_model_is_left_alone() {
    let text = "struct Config { width: usize }\nstruct Batch { ids: candle_core::Tensor }\n";
    assert_eq!(clean(text), text);
}

const HEAD: &str = "struct Head(candle_nn::Linear);\n";
const DERIVED: &str = "#[derive(Shardable)]\nstruct Head(candle_nn::Linear);\n";

#[test]
fn the_import_goes_where_it_parts_nothing_from_its_item() {
    let cases = [
        ("", "use shardable::Shardable;\n\n"),
        ("\u{feff}", "\u{feff}use shardable::Shardable;\n\n"),
        (
            "//! File.\n\n/// Item.\n",
            "//! File.\n\nuse shardable::Shardable;\n\n/// Item.\n",
        ),
        (
            "//! File.\n/// Item.\n\n",
            "//! File.\nuse shardable::Shardable;\n\n/// Item.\n\n",
        ),
        (
            "/** Item. */\n",
            "use shardable::Shardable;\n\n/** Item. */\n",
        ),
        (
            "#![allow(unused)]\n/// Item.\n",
            "#![allow(unused)]\nuse shardable::Shardable;\n\n/// Item.\n",
        ),
        (
            "#[cfg(test)]\nuse a::B;\n",
            "use shardable::Shardable;\n\n#[cfg(test)]\nuse a::B;\n",
        ),
        (
            "use a::B; // Why.\nuse std::fmt;\n",
            "use a::B; // Why.\nuse shardable::Shardable;\nuse std::fmt;\n",
        ),
        (
            "use std::fmt;\n",
            "use shardable::Shardable;\nuse std::fmt;\n",
        ),
        (
            "use shardable::{Loader, Shardable};\n",
            "use shardable::{Loader, Shardable};\n",
        ),
    ];
    for (before, after) in cases {
        assert_eq!(
            clean(&format!("{before}{HEAD}")),
            format!("{after}{DERIVED}")
        );
    }
}

#[test]
fn a_name_that_an_import_cannot_give_is_written_in_full() {
    let full = "#[derive(shardable::Shardable)]";
    assert_eq!(
        clean(&format!("mod inner {{ {HEAD}}}")),
        format!("mod inner {{ {full} {HEAD}}}")
    );
    assert_eq!(
        clean(&format!("trait Shardable {{}}\n{HEAD}")),
        format!("trait Shardable {{}}\n{full}\n{HEAD}")
    );
}

#[test]
fn the_derive_joins_a_list_in_its_style() {
    let cases = [
        ("#[derive()]\n", "#[derive(Shardable)]\n"),
        (
            "#[derive(\n    Clone,\n)]\n#[repr(C)]\n",
            "#[derive(\n    Clone,\n    Shardable,\n)]\n#[repr(C)]\n",
        ),
        (
            "#[cfg_attr(test, derive(Debug))]\n",
            "#[cfg_attr(test, derive(Debug))]\n#[derive(Shardable)]\n",
        ),
    ];
    for (before, after) in cases {
        assert_eq!(
            clean(&format!("{before}{HEAD}")),
            format!("use shardable::Shardable;\n\n{after}{HEAD}")
        );
    }
}

#[test]
fn wrong_annotations_are_corrected() {
    let whole = FIXED
        .replace("shard(split)", "shard(residual, attention)")
        .replace("#[shardable]\n", "")
        .replace("{Shardable, shardable}", "Shardable");
    assert_eq!(clean(&whole), FIXED);
    assert_eq!(
        clean(&FIXED.replace("    bias:", "    #[shard(skip)]\n    bias:")),
        FIXED
    );
    let stale = format!(
        "use shardable::Shardable;\n{}",
        DERIVED.replace("struct", "#[shard(residual)]\nstruct")
    );
    assert_eq!(clean(&stale), stale.replace("#[shard(residual)]\n", ""));
}

#[test]
fn a_stack_that_is_meant_to_be_whole_stays_so() {
    let text = format!(
        "use shardable::Shardable;\n{}",
        MODEL.replace(
            "Debug)]",
            "Shardable)]\n#[shard(no_split, allow(trapped_stack))]"
        )
    );
    assert_eq!(clean(&text), text);
}

#[test]
fn drop_ins_replace_each_way_to_name_a_layer() {
    let model = "struct Model { layers: Vec<GroupNorm> }\nfn load(vb: \
        VarBuilder) { let group_norm = group_norm(1, 1, 0., vb); }\n";
    let cases = [
        (
            "use candle_nn::{GroupNorm, group_norm};",
            "use shardable::nn::{GroupNorm, group_norm};",
        ),
        (
            "use candle_nn::{group_norm, GroupNorm, Linear};",
            "use candle_nn::{Linear};\nuse shardable::nn::{group_norm, GroupNorm};",
        ),
        (
            "pub(crate) use candle_nn::{Linear, group_norm::GroupNorm};",
            "pub(crate) use candle_nn::{Linear};\npub(crate) use shardable::nn::GroupNorm;",
        ),
        (
            "use candle_nn::group_norm::GroupNorm;",
            "use shardable::nn::GroupNorm;",
        ),
        ("use candle_nn::*;", "use candle_nn::*;"),
        (
            "#[cfg(unix)]\nuse candle_nn::*;",
            "*;\n#[cfg(unix)]\nuse shardable::nn::GroupNorm;",
        ),
        (
            "#[cfg(unix)]\nuse candle_nn::{GroupNorm, Linear};",
            "Linear};\n#[cfg(unix)]\nuse shardable::nn::GroupNorm;",
        ),
    ];
    for (before, after) in cases {
        let fixed = clean(&format!("{before}\n{model}"));
        assert!(
            fixed.contains(after) && fixed.contains("nn::") && fixed.ends_with(model),
            "{fixed}"
        );
    }
}

#[test]
fn a_layer_that_crosses_files_is_replaced_in_all_of_them() {
    let root = "mod other;\nmod parts;\nstruct Model { layers: Vec<candle_nn::LSTM> }\n";
    let parts = "pub fn layer(vb: VarBuilder) -> Result<candle_nn::LSTM> { \
        candle_nn::rnn::lstm(1, 1, Default::default(), vb) }\n";
    let other = "fn gate(vb: VarBuilder) { candle_nn::gru(1, 1, Default::default(), vb); }\n";
    let fixed = fix(&[("lib.rs", root), ("parts.rs", parts), ("other.rs", other)]);
    assert_eq!(
        fixed.texts[1],
        parts
            .replace("candle_nn::rnn", "candle_nn")
            .replace("candle_nn", "shardable::nn")
    );
    assert_eq!(fixed.texts[2], other);
}

#[test]
fn a_trait_that_bounds_a_child_gets_the_supertrait() {
    let rest = "struct Plain;\nimpl Block<u8> for Plain {}\nstruct Model<B: Block<u8>> { head: \
        candle_nn::Linear, block: B }\n";
    for (before, after) in [
        ("Block<T: Copy>", "Block<T: Copy>: Shardable"),
        (
            "Block<T>: Send where T: Copy",
            "Block<T>: Send + Shardable where T: Copy",
        ),
    ] {
        let fixed = clean(&format!("trait {before} {{}}\n{rest}"));
        assert!(
            fixed.contains(&format!(
                "trait {after} {{}}\n#[derive(Shardable)]\nstruct Plain;"
            )),
            "{fixed}"
        );
    }
}

#[test]
fn an_attribute_on_a_statement_stays_on_it() {
    let text = MODEL.replace(
        "größe /* é */ + self.bias.t()?",
        "#[cfg(unix)]\n        let größe = größe.add(&self.bias.t()?)?;\n        Ok(größe)",
    );
    let expected = "#[cfg(unix)]\n        let größe = ({ let bias = self.bias.t()?; \
        größe.to_device(bias.device())?.add(&bias) })?;";
    assert!(clean(&text).contains(expected));
}

#[test]
fn a_plain_bridge_in_a_helper_becomes_a_transfer() {
    let with_helper = |bridge: &str| {
        let helper =
            format!("fn add(x: Tensor, y: &Tensor) -> Result<Tensor> {{\n    {bridge}? + y\n}}\n");
        FIXED.replace(
            "größe.to_device(bias.device())? /* é */ + bias",
            "add(größe, &bias)",
        ) + &helper
    };
    assert_eq!(
        clean(&with_helper("(x * 2.)?\n        .to_device(y.device())")),
        with_helper("shardable::transfer(&(x * 2.)?, y.device())")
    );
    assert_eq!(
        clean(&with_helper(
            "x.to_device(y.to_device(y.device())?.device())"
        )),
        with_helper("shardable::transfer(&x, y.to_device(y.device())?.device())")
    );
}

#[test]
fn a_place_that_gets_a_variable_is_borrowed() {
    let with = |join: &str| {
        clean(
            &MODEL
                .replace("größe /* é */ + self.bias.t()?", join)
                .replace("bias: Tensor", "all: Vec<Tensor>"),
        )
    };
    let indexed = with("größe + &self.all[(1 + 2) % 4]");
    assert!(
        indexed.contains("let all = &self.all[(1 + 2) % 4];") && indexed.contains("+ &*all"),
        "{indexed}"
    );
    let sliced = with("Tensor::stack(&self.all[1..], 0)");
    assert!(
        sliced.contains("let all = &self.all[1..];") && sliced.contains("(all[0].device())"),
        "{sliced}"
    );
}

#[test]
fn a_type_that_draws_is_declared_random_beside_its_other_declarations() {
    let layer = |attributes: &str, body: &str| {
        let text = format!(
            "{attributes} struct Layer {{ proj: Linear }}
            impl Layer {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ {body} }} }}"
        );
        let mut fixed = fix_with(
            &[("lib.rs", &text)],
            FixOptions::default().unsafe_fixes(true),
        );
        assert_eq!((fixed.notes, fixed.lints), (vec![], vec![]));
        fixed.texts.remove(0)
    };
    let (chain, sum) = (
        "self.proj.forward(x)?.randn_like(0., 1.)",
        "x + self.proj.forward(x)?.randn_like(0., 1.)?",
    );
    assert!(layer("", chain).contains("#[shard(random)]"));
    assert!(layer("", sum).contains("#[shard(residual, random)]"));
    let stale = layer("#[derive(Shardable)] #[shard(residual)]", chain);
    assert!(stale.contains("#[shard(random)]") && !stale.contains("residual"));
}

#[test]
fn a_struct_that_a_split_type_returns_gets_the_derive() {
    let fixed = clean(
        "pub struct Output { logits: Tensor }
        pub struct Model { layers: Vec<Linear> }
        impl Model {
            pub fn forward(&self, x: &Tensor) -> Result<Output> { Ok(Output { logits: self.layers[0].forward(x)? }) }
        }",
    );
    assert_eq!(fixed.matches("#[derive(Shardable)]").count(), 2, "{fixed}");
}

#[test]
fn a_bridge_moves_no_call_ahead_of_a_read_that_the_call_may_change() {
    let with = |result: &str| {
        let text = format!(
            "pub struct Model {{ layers: Vec<Linear>, step: usize }}
            fn mix(step: usize, a: &Tensor, b: &Tensor) -> Result<Tensor> {{ (a + b)? * step as f64 }}
            impl Model {{
                fn advance(&mut self, x: &Tensor) -> Result<Tensor> {{ self.step += 1; self.layers[1].forward(x) }}
                pub fn forward(&mut self, x: &Tensor, mut at: usize) -> Result<(usize, Tensor)> {{
                    let h = self.layers[0].forward(x)?;
                    Ok({result})
                }}
            }}"
        );
        let fixed = clean(&text);
        assert!(fixed.contains("shard(split)"), "{fixed}");
        fixed
    };
    for (result, read) in [
        ("(self.step, (&h + self.advance(&h)?)?)", "(self.step,"),
        (
            "(0, mix(self.step, &h, &self.advance(&h)?)?)",
            "(self.step,",
        ),
        ("(at, (&h + { at += 1; self.advance(&h)? })?)", "(at,"),
    ] {
        let fixed = with(result);
        assert!(
            fixed.find(read).unwrap() < fixed.find("self.advance").unwrap(),
            "{fixed}"
        );
    }
    assert!(with("(at, (&h + self.advance(&h)?)?)").contains("let advance = self.advance(&h)?;\n"));
}
