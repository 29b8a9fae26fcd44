//! What an error tells a program, with no use of its text.

use anyhow::Context;
use candle_core::{DType, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Error, ErrorKind, Loader, MaxMemory, Place, Remedy, TensorFault};
use shardable_tests::toy::{Tower, WIDTH, checkpoint, linear};

fn missing(error: &Error) -> Vec<&str> {
    let names = error.tensors().iter().filter_map(|fault| match fault {
        TensorFault::Missing { name, .. } => Some(name.as_str()),
        _ => None,
    });
    names.collect()
}

#[test]
fn each_remedy_of_a_model_that_does_not_fit_is_enough() -> anyhow::Result<()> {
    let folder = checkpoint(Tower::new);
    let budgets = MaxMemory::new().gpu(0, 3000);
    let loader = Loader::open(&folder)?.max_memory(budgets.clone());
    let error = loader.plan(Tower::new).unwrap_err();
    let facts = error.does_not_fit().unwrap();
    assert_eq!(
        (facts.device, facts.headroom, facts.has),
        (Place::Gpu(0), 300, 3000)
    );
    assert_eq!(
        (error.place(), error.budget()),
        (Some(Place::Gpu(0)), Some(3000))
    );
    assert_eq!(error.shortfall(), Some(facts.needs - 2700));

    let enough = Vec::from_iter(
        error
            .remedies()
            .iter()
            .filter_map(|it| it.budgets(&budgets)),
    );
    assert_eq!(enough.len(), 4, "{error}");
    for budgets in enough {
        loader.clone().max_memory(budgets).plan(Tower::new)?;
    }
    assert_eq!(error.remedies().last(), Some(&Remedy::SmallerDtype));
    loader.clone().dtype(DType::BF16).plan(Tower::new)?;

    let hopeless = loader.max_memory(MaxMemory::new().gpu(0, 1000));
    let error = hopeless.plan(Tower::new).unwrap_err();
    assert!(!error.remedies().contains(&Remedy::SmallerDtype), "{error}");
    Ok(())
}

#[test]
fn candles_errors_are_told_apart_through_anyhow() {
    let folder = checkpoint(linear);
    let loader = Loader::open(&folder).unwrap();
    // With no shape given, the constructor cannot be run past the fault.
    let errors = [
        loader.plan(|vb| anyhow::Ok(vb.get_unchecked("absent")?)),
        loader.plan(|vb| vb.get_unchecked("absent").context("a").context("b")),
        loader.plan(|vb| {
            vb.get_unchecked("absent")
                .map_err(|it| it.context("a").bt())
        }),
    ];
    for error in errors.map(Result::unwrap_err) {
        assert_eq!(
            (error.kind(), missing(&error)),
            (ErrorKind::Checkpoint, vec!["absent"])
        );
        assert!(error.path().unwrap().starts_with(&folder));
    }

    let error = (loader.plan(|vb| anyhow::Ok(vb.get(3, "bias")?))).unwrap_err();
    let [
        TensorFault::Misshapen {
            name,
            expected,
            found,
            file,
            ..
        },
    ] = error.tensors()
    else {
        panic!("{error}");
    };
    assert_eq!(
        (&name[..], &expected[..], &found[..]),
        ("bias", &[3][..], &[WIDTH][..])
    );
    assert_eq!(*file, folder.path().join("model.safetensors"));

    let error = (loader.plan(|vb| anyhow::Ok(vb.get(WIDTH, "bias")?.t()?))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Constructor);
    let cause = error.find_cause();
    assert!(
        matches!(
            cause,
            Some(candle_core::Error::UnexpectedNumberOfDims { .. })
        ),
        "{error}"
    );
}

#[test]
fn a_missing_tensor_is_listed_beside_the_constructors_own_words() {
    let folder = checkpoint(linear);
    let construct = |vb: VarBuilder| linear(vb.pp("head")).map_err(|_| "bring a head");
    let error = Loader::open(&folder).unwrap().plan(construct).unwrap_err();
    assert_eq!(missing(&error), ["head.bias", "head.weight"]);
    assert!(error.to_string().ends_with("bring a head"), "{error}");
}

#[test]
fn an_optional_tensor_is_not_blamed_for_an_error_that_names_it() {
    let folder = checkpoint(linear);
    let construct = |vb: VarBuilder| -> anyhow::Result<Linear> {
        let _scale: Option<Tensor> = vb.get(1, "scale").ok();
        anyhow::bail!("the config has no scale")
    };
    let error = Loader::open(&folder).unwrap().plan(construct).unwrap_err();
    assert_eq!(
        (error.kind(), error.tensors()),
        (ErrorKind::Constructor, &[][..])
    );
}

#[test]
fn a_failed_load_names_its_unit_and_its_file() -> anyhow::Result<()> {
    let folder = checkpoint(Tower::new);
    let (loader, file) = (
        Loader::open(&folder)?,
        folder.path().join("model.safetensors"),
    );
    let config = folder.path().join("config.json");
    assert_eq!(
        loader.file("config.json").unwrap_err().path(),
        Some(&*config)
    );

    let plan = loader.plan(Tower::new)?;
    std::fs::write(&file, "")?;
    let error = loader.load(Tower::new).unwrap_err();
    assert_eq!(
        (error.kind(), error.path()),
        (ErrorKind::Checkpoint, Some(&*file)),
        "{error}"
    );
    assert_eq!(error.place(), Some(Place::Cpu), "{error}");
    assert!(
        plan.units()
            .iter()
            .any(|unit| Some(&*unit.name) == error.unit())
    );
    Ok(())
}
