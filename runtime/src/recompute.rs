//! Gradient checkpointing that needs no change to a model.
//!
//! candle's graph cannot be read or run again, and a routed call's arguments may borrow, so they cannot be kept either.
//! The user's closure makes them again instead: it runs once for each unit, and the calls of the others are skipped.

use std::collections::HashMap;
use std::sync::Mutex;

use candle_core::{DType, Error, Result, Tensor, TensorId, bail};

use crate::call::tape::{self, Entry, Tape};
use crate::gradient::{accumulate, with_backward};
use crate::sync::lock;
use crate::transfer::copy_to;

/// Computes a loss and its gradients while keeping only what passes between a loaded model's units.
///
/// Returns the loss. Call `backward`, or an optimizer's `backward_step`, on it only once. The gradients are the same as
/// without `recompute`.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// # use candle_nn::{AdamW, Optimizer};
/// fn step(optimizer: &mut AdamW, loss: impl Fn() -> Result<Tensor>) -> Result<()> {
///     optimizer.backward_step(&shardable::recompute(|| loss())?)
/// }
/// ```
///
/// `loss` is called once for the forward pass. It is then called for each unit, from the last to the first, and only
/// that unit computes. So it must do the same each time, and pass errors on, since one ends each of those runs. A unit
/// that gives other values the second time, as with dropout or a cache that `loss` does not clear, is an error.
pub fn recompute(mut loss: impl FnMut() -> Result<Tensor>) -> Result<Tensor> {
    if tape::is_running() {
        bail!("`recompute` was called inside its own closure; keep only the outer one");
    }
    let mut tape = Tape::default();
    let mut value = tape.during(&mut loss)?;
    if value.elem_count() != 1 {
        bail!(
            "`recompute` needs a loss of one element, and got the shape {:?}",
            value.shape()
        );
    }
    if tape.entries.iter().all(|entry| entry.cuts.is_empty()) {
        bail!(
            "`recompute` found nothing to recompute: its closure must call a model that a \
             `Loader` loaded with `trainable` \
             or `lora`, whose units return tensors"
        );
    }
    let mut sums = Sums::default();
    sums.add_gradients_of(&value)?;
    // This lets go of the graph behind it.
    value = value.detach();

    for index in (0..tape.entries.len()).rev() {
        let seeds: Vec<_> = tape.entries[index]
            .cuts
            .iter()
            .map(|cut| sums.take(cut))
            .collect();
        if seeds.iter().all(Option::is_none) {
            continue;
        }
        tape.target = Some(index);
        let ended = tape.during(&mut loss).err();
        let (Some(again), entry) = (tape.again.take(), &tape.entries[index]) else {
            return Err(ended.unwrap_or_else(|| changed(&tape.entries[index])));
        };
        if !are_equal(&entry.cuts, &again)? {
            return Err(changed(entry));
        }
        let zero = Tensor::zeros((), DType::F32, again[0].device())?;
        let seeded = with_gradients(zero, &again, seeds, false)?;
        sums.add_gradients_of(&seeded)?;
    }
    let (variables, gradients): (Vec<_>, _) = sums
        .found
        .into_iter()
        .filter(|(_, sum)| sum.is_some())
        .unzip();
    with_gradients(value, &variables, gradients, true)
}

fn changed(entry: &Entry) -> Error {
    let name = entry
        .unit
        .planned
        .as_ref()
        .map_or("a closure", |(_, name)| name);
    Error::Msg(format!(
        "`{name}` gave other values when `recompute` ran it again, \
         so its gradients would be wrong. Switch dropout off, \
         clear the model's caches inside the closure, and let units pass tensors on only by returning them"
    ))
}

fn are_equal(first: &[Tensor], again: &[Tensor]) -> Result<bool> {
    let mut are_equal = first.len() == again.len();
    for (first, again) in first
        .iter()
        .zip(again)
        .map(|(a, b)| (a.detach(), b.detach()))
    {
        // NaN is left for the loss to show.
        let differs = || {
            (first.ne(&again)? * first.eq(&first)?)?
                .max_all()?
                .to_scalar::<u8>()
        };
        are_equal &= first.shape() == again.shape() && (first.elem_count() == 0 || differs()? == 0);
    }
    Ok(are_equal)
}

/// A scalar whose backward pass gives `inputs` these gradients. They are handed over, and not copied.
fn with_gradients(
    value: Tensor,
    inputs: &[Tensor],
    gradients: Vec<Option<Tensor>>,
    may_be_scaled: bool,
) -> Result<Tensor> {
    let gradients = Mutex::new(Some(gradients));
    with_backward(value, &Vec::from_iter(inputs), move |scale| {
        let Some(gradients) = lock(&gradients).take() else {
            bail!(
                "the loss that `recompute` returns has one backward pass; keep the gradients that it gave"
            );
        };
        let scaled = |gradient: Tensor| {
            let scale =
                copy_to(&scale.reshape(())?, gradient.device())?.to_dtype(gradient.dtype())?;
            gradient.broadcast_mul(&scale)
        };
        match may_be_scaled {
            true => gradients
                .into_iter()
                .map(|it| it.map(scaled).transpose())
                .collect(),
            false => Ok(gradients),
        }
    })
}

/// The gradient so far of each variable, in the order in which they were found.
#[derive(Default)]
struct Sums {
    found: Vec<(Tensor, Option<Tensor>)>,
    places: HashMap<TensorId, usize>,
}

impl Sums {
    fn add_gradients_of(&mut self, scalar: &Tensor) -> Result<()> {
        let mut gradients = scalar.backward()?;
        for variable in scalar
            .sorted_nodes()
            .into_iter()
            .filter(|node| node.is_variable())
        {
            let place = *self.places.entry(variable.id()).or_insert(self.found.len());
            if place == self.found.len() {
                self.found.push((variable.clone(), None));
            }
            if let Some(gradient) = gradients.remove(variable) {
                accumulate(&mut self.found[place].1, gradient.detach())?;
            }
        }
        Ok(())
    }

    fn take(&mut self, variable: &Tensor) -> Option<Tensor> {
        self.found[*self.places.get(&variable.id())?].1.take()
    }
}
