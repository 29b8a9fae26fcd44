//! Constructors whose errors are not candle's.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use candle_core::Module;
use candle_nn::{Linear, VarBuilder};
use shardable::Loader;
use shardable_tests::toy::{bits, checkpoint, input, linear, plain};

fn head(vb: VarBuilder) -> anyhow::Result<Linear> {
    linear(vb).context("no head")
}

fn failing(_: VarBuilder) -> anyhow::Result<Linear> {
    let cause = std::io::Error::new(ErrorKind::NotFound, "it is gone");
    Err(cause).context("no vocabulary").context("no tokenizer")
}

const FAILED: &str = "the model's constructor failed: no tokenizer: no vocabulary: it is gone";

#[test]
fn the_model_has_the_checkpoints_values() {
    let folder = checkpoint(linear);
    let model = Loader::open(&folder).unwrap().try_load(head).unwrap();
    assert_eq!(
        bits(&model.forward(&input()).unwrap()),
        bits(&plain(&folder, linear).forward(&input()).unwrap())
    );
}

#[test]
fn the_text_and_the_causes_survive_in_the_dry_run_and_after_it() {
    let folder = checkpoint(linear);
    for passes_once in [false, true] {
        let passes = AtomicBool::new(passes_once);
        let outcome = Loader::open(&folder).unwrap().try_load(|vb| {
            match passes.swap(false, Ordering::Relaxed) {
                true => head(vb),
                false => failing(vb),
            }
        });
        let error = anyhow::Error::from(outcome.err().unwrap());
        assert_eq!(format!("{error:#}"), FAILED);
        let cause = error.root_cause().downcast_ref::<std::io::Error>();
        assert_eq!(cause.unwrap().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn candles_error_gets_the_causes_as_text() {
    let folder = checkpoint(linear);
    let error = Loader::open(&folder).unwrap().try_load(failing).err();
    let text = candle_core::Error::from(error.unwrap()).to_string();
    assert_eq!(text.lines().next(), Some(FAILED));
}

#[test]
fn a_string_will_do() {
    let folder = checkpoint(linear);
    let loader = Loader::open(&folder).unwrap();
    let error = loader.try_load(|_| Err::<Linear, _>("too wide")).err();
    assert_eq!(
        error.unwrap().to_string(),
        "the model's constructor failed: too wide"
    );
}

#[test]
fn missing_weights_are_all_listed_even_under_a_context() {
    let folder = checkpoint(linear);
    let loader = Loader::open(&folder).unwrap();
    let outcome = loader.try_load(|vb| anyhow::Ok((head(vb.pp("a"))?, head(vb.pp("b"))?)));
    let text = outcome.err().unwrap().to_string();
    assert!(
        text.contains("a.weight") && text.contains("b.weight"),
        "{text}"
    );
}
