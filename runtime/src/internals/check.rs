//! Checks our assumptions in the user's own process, since a `[patch]` can put any code behind a tested version.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use candle_core::{CpuStorage, DType, Device, Error, InplaceOp1, Layout, Result, Tensor, Var};
use candle_nn::Func;

use super::lock::{StorageLock, lock_of, state_of};
use super::{Absent, OnePointer, Strider, Watch, has_no_clone, is_sole_owner, storage_address};

/// What we assume, and a test of it.
type Assumption = (&'static str, fn() -> Result<bool>);

/// Each test may rely on those before it.
const ASSUMPTIONS: [Assumption; 9] = [
    (
        "the clones of a `Tensor` share one `Arc`",
        clones_are_counted,
    ),
    (
        "the views of a tensor share the `Arc` around its storage",
        views_are_counted,
    ),
    (
        "parking_lot's `RwLock` keeps its state as version 0.12.5 does",
        lock_has_its_bits,
    ),
    (
        "an operation holds the lock around a storage",
        operations_hold_the_lock,
    ),
    (
        "a write in place is seen in that lock, and a read is not",
        writes_are_seen,
    ),
    (
        "an operation waits for a locked storage, and refuses one of the type `F8E8M0`",
        readers_wait,
    ),
    (
        "a `Func` is one pointer, which its clones share",
        closures_are_pointers,
    ),
    ("a `Var` is one `Tensor`", variables_are_tensors),
    ("`unfold` gives a view any strides", views_take_any_strides),
];

/// Fails, with the name of the assumption, if candle or parking_lot is not as we expect. It tests only once.
pub(crate) fn check_assumptions() -> Result<()> {
    static BROKEN: LazyLock<Option<&str>> = LazyLock::new(|| first_broken(&ASSUMPTIONS));
    BROKEN.map_or(Ok(()), |assumption| {
        Err(Error::Msg(format!(
            "shardable relies on the insides of candle-core, candle-nn and parking_lot, and in this build it is not \
             true that {assumption}. Remove the `[patch]` of that crate, or base it on the release that it replaces"
        )))
    })
}

fn first_broken(assumptions: &[Assumption]) -> Option<&'static str> {
    let holds = |test| matches!(std::panic::catch_unwind(test), Ok(Ok(true)));
    assumptions
        .iter()
        .find(|(_, test)| !holds(*test))
        .map(|(name, _)| *name)
}

fn sample() -> Result<Tensor> {
    Tensor::new(&[[1f32, 2.], [3., 4.]], &Device::Cpu)
}

fn clones_are_counted() -> Result<bool> {
    let tensor = sample()?;
    let clone = tensor.clone();
    let is_shared =
        size_of::<Tensor>() == size_of::<usize>() && std::ptr::eq(&**tensor.as_ref(), &*clone);
    if !is_shared || has_no_clone(&tensor) {
        return Ok(false);
    }
    drop(clone);
    Ok(has_no_clone(&tensor))
}

fn views_are_counted() -> Result<bool> {
    let tensor = sample()?;
    let view = tensor.t()?;
    if storage_address(&tensor) != storage_address(&view) || is_sole_owner(&tensor) {
        return Ok(false);
    }
    drop(view);
    Ok(is_sole_owner(&tensor))
}

fn lock_has_its_bits() -> Result<bool> {
    let storage = lock_of(&sample()?);
    let state = || state_of(&storage).load(Ordering::Relaxed);
    let writing = (storage.write(), state()).1;
    let reading = (storage.read(), state()).1;
    Ok([state(), writing, reading] == [0, 0b1000, 0b1_0000])
}

fn operations_hold_the_lock() -> Result<bool> {
    struct Probe(Arc<StorageLock>);
    impl InplaceOp1 for Probe {
        fn name(&self) -> &'static str {
            "shardable-probe"
        }

        fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> Result<()> {
            self.0
                .is_locked_exclusive()
                .then_some(())
                .ok_or(Error::Msg(String::new()))
        }
    }
    let tensor = sample()?;
    Ok(tensor.inplace_op1(&Probe(lock_of(&tensor))).is_ok())
}

fn writes_are_seen() -> Result<bool> {
    let tensor = sample()?;
    let watch = Watch::new(&tensor);
    tensor.neg()?;
    let is_read_seen = watch.is_written();
    tensor.slice_set(&sample()?, 0, 0)?;
    Ok(!is_read_seen && watch.is_written())
}

fn readers_wait() -> Result<bool> {
    let (tensor, absent) = Absent::new(&[2, 2], DType::F32, &Device::Cpu)?;
    let (shared, start) = (tensor.clone(), Instant::now());
    let reader = std::thread::Builder::new().spawn(move || shared.neg()?.to_vec2::<f32>())?;
    while !absent.is_awaited() {
        if reader.is_finished() || start.elapsed() > Duration::from_secs(30) {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    let mut present = absent.fill(Some(sample()?));
    let has_read = reader
        .join()
        .is_ok_and(|values| values.is_ok_and(|values| values[1] == [-3., -4.]));
    let is_withdrawn = present
        .withdraw()
        .is_some_and(|it| !it.is_changed && !it.absent.is_awaited());
    Ok(has_read && is_withdrawn && tensor.neg().is_err())
}

fn closures_are_pointers() -> Result<bool> {
    let [one, other] = [1., 2.].map(|factor| Func::new(move |x| x * factor));
    Ok(one.words().is_some() && one.words() == one.clone().words() && one.words() != other.words())
}

fn variables_are_tensors() -> Result<bool> {
    let variable = Var::from_tensor(&sample()?)?;
    Ok(std::ptr::addr_eq(&variable, variable.as_tensor()))
}

fn views_take_any_strides() -> Result<bool> {
    let layout = Layout::new((2, 2).into(), vec![0, 2], 1);
    let view = Strider::new(sample()?).view(&layout)?;
    Ok(*view.layout() == layout && view.to_vec2::<f32>()? == [[2., 4.]; 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tested_versions_meet_every_assumption() {
        check_assumptions().unwrap();
    }

    #[test]
    fn the_first_that_is_false_fails_or_panics_is_named() {
        let broken: [fn() -> Result<bool>; 3] = [
            || Ok(false),
            || Err(Error::UnsupportedDTypeForOp(DType::U8, "")),
            || std::panic::resume_unwind(Box::new(())),
        ];
        for test in broken {
            assert_eq!(
                first_broken(&[ASSUMPTIONS[0], ("second", test), ("third", test)]),
                Some("second")
            );
        }
    }
}
