//! `--linear-layers`.

use shardable_analyzer::FixOptions;

use super::{Fixed, fix, fix_with};

const LAYERS: &str = "use candle_nn::{LayerNorm, Linear, linear_no_bias};
pub struct Mlp { up: Linear, norm: LayerNorm }
pub fn project(vb: candle_nn::VarBuilder) -> candle_core::Result<Linear> { linear_no_bias(1, 1, vb) }
impl Mlp { fn dtype(&self) -> candle_core::DType { self.norm.weight().dtype() } }
";

fn with_linear_layers(user: &str) -> Fixed {
    let apart = "struct Apart { head: candle_nn::Linear }\n";
    let files = [
        ("lib.rs", "mod layers;\nmod user;\nmod apart;\n"),
        ("layers.rs", LAYERS),
        ("user.rs", user),
        ("apart.rs", apart),
    ];
    assert!(!fix(&files).texts.concat().contains("shardable::nn"));
    fix_with(&files, FixOptions::default().linear_layers(true))
}

#[test]
fn imports_and_paths_lead_to_our_layer() {
    let fixed = with_linear_layers(
        "use crate::layers::project;\nfn f(vb: V) { candle_nn::linear_b(1, 1, true, vb); }\n",
    );
    assert!(
        fixed.texts[1].contains("use shardable::nn::{Linear, linear_no_bias};"),
        "{}",
        fixed.texts[1]
    );
    assert!(fixed.texts[2].contains("{ shardable::nn::linear_b(1, 1, true, vb); }"));
    assert_eq!(fixed.notes, [""; 0]);
}

#[test]
fn a_file_that_reads_a_weight_keeps_candles_layer_with_those_that_it_shares_it_with() {
    let fixed = with_linear_layers(
        "use crate::layers::project;\nfn f(vb: V) { project(vb).unwrap().weight().dims(); }\n",
    );
    assert!(!fixed.texts[1].contains("shardable::nn"));
    assert!(fixed.texts[3].contains("head: shardable::nn::Linear"));
    assert!(
        fixed.notes[0].starts_with("2: candle-nn's `Linear` stays"),
        "{:?}",
        fixed.notes
    );
}

#[test]
fn an_import_keeps_the_name_that_it_was_given() {
    let fixed = with_linear_layers(
        "use candle_nn::linear_no_bias as linear;\nfn f(vb: V) { linear(1, 1, vb); }\n",
    );
    assert!(
        fixed.texts[2].starts_with("use shardable::nn::linear_no_bias as linear;\nfn f"),
        "{}",
        fixed.texts[2]
    );
}
