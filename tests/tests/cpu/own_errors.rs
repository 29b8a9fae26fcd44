//! Constructors whose errors are not candle's.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use candle_core::Module;
use candle_nn::{Linear, VarBuilder};
use shardable::testing::Kit;
use shardable::{Loader, Workload};
use shardable_tests::toy::{Tower, bits, checkpoint, input, linear, plain};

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

#[test]
fn a_plan_takes_a_constructor_of_any_form() -> anyhow::Result<()> {
    type Boxed = Box<dyn std::error::Error + Send + Sync>;
    fn generic<M: shardable::Shardable>(
        loader: &Loader,
        construct: impl Fn(VarBuilder) -> candle_core::Result<M>,
    ) -> Result<shardable::Plan, shardable::Error> {
        loader.plan(&construct)
    }

    let folder = checkpoint(linear);
    let loader = Loader::open(&folder)?.max_memory("1GiB".parse()?);
    let object: Box<dyn Fn(VarBuilder) -> anyhow::Result<Linear>> = Box::new(head);
    // Only its use by `load` gives this closure an error type.
    let unnamed = |vb: VarBuilder| Ok(linear(vb)?.clone());
    let plans = [
        loader.plan(head)?,
        loader.plan::<Linear>(linear)?,
        loader.plan(&object)?,
        loader.plan(unnamed)?,
        loader.plan(|vb| linear(vb.clone()).context("no head"))?,
        loader.plan(|vb| linear(vb).map_err(|error| error.to_string()))?,
        loader.plan(|vb| anyhow::Ok(linear(vb)?))?,
        loader.plan(|vb| Ok::<_, Boxed>(head(vb)?))?,
        loader.plan(|vb| -> candle_core::Result<_> { Ok(linear(vb)?.clone()) })?,
        generic(&loader, linear)?,
    ];
    assert!(plans.iter().all(|plan| *plan == plans[0]));
    assert_eq!(loader.describe(head)?, loader.describe::<Linear>(linear)?);
    Loader::open(&folder)?.load(unnamed)?;
    Ok(())
}

#[test]
fn the_kit_and_a_profile_take_them_too() -> anyhow::Result<()> {
    let folder = checkpoint(Tower::new);
    let (loader, tower) = (Loader::open(&folder)?, |vb| {
        Tower::new(vb).context("no tower")
    });
    let kit = Kit::new(loader.clone(), tower, |model| model.forward(&Tower::ids()));
    assert!(kit.disk_offload()?.compared > 0);

    let kit = Kit::new(loader.clone(), failing, |model| model.forward(&input()));
    assert_eq!(kit.disk_offload().unwrap_err().to_string(), FAILED);

    let nothing: [Workload; 0] = [];
    let refusal = loader.measure(tower, &nothing, |model, _| model.forward(&Tower::ids()));
    assert_eq!(refusal.unwrap_err().kind(), shardable::ErrorKind::Refused);
    Ok(())
}
