//! A prompt in chunks, of which each GPU works on another at one time.
//!
//! A pass only queues work, so the next chunk can start at once, unless the first GPU's stream has been told to wait
//! for the last GPU. Two things come back to it: a result, and the input of a tied head. Both go to its
//! [side](Side) instead.

use std::cell::RefCell;
use std::sync::{Arc, Once};

use candle_core::{Device, Result, Tensor, bail};

use crate::copies::has_relatives;
use crate::hardware::Side;
use crate::internals::{Hold, Watch, has_no_clone, storage_address};
use crate::transfer::{Detour, MUST_NOT_BLOCK, copy_by, copy_to};

/// What the chunks before the last have used.
#[derive(Default)]
struct Ahead {
    /// They are dropped first, so that what follows is freed after their work.
    sides: Vec<Side>,
    /// The results that came by a side, each with its index. The caller's own drop of one would wait for it.
    results: Vec<(usize, Hold)>,
    /// What sides read, which is older than they are. So nothing makes a write or a free wait for them.
    weights: Vec<(Tensor, Watch)>,
}

impl Ahead {
    /// The index of the side that serves a handle, which is made to follow that handle's work. If none can be had,
    /// chunks only overlap less.
    fn side_for(&mut self, device: &Device) -> Option<(usize, Device)> {
        if !self.sides.iter().any(|side| side.serves(device)) {
            self.sides.push(Side::of(device).ok()??);
        }
        let at = self.sides.iter().position(|side| side.serves(device))?;
        Some((at, self.sides[at].catch_up().ok()?.clone()))
    }

    fn result_of(&self, tensor: &Tensor) -> Option<&(usize, Hold)> {
        let address = storage_address(tensor);
        (self.results.iter()).find(|(_, hold)| Arc::as_ptr(hold).addr() == address)
    }

    fn free_dropped(&mut self) -> Result<()> {
        for (side, result) in std::mem::take(&mut self.results) {
            match result.into_last() {
                Ok(storage) => self.sides[side].free(storage)?,
                Err(result) => self.results.push((side, result)),
            }
        }
        Ok(())
    }
}

thread_local! {
    static AHEAD: RefCell<Option<Ahead>> = const { RefCell::new(None) };
}

/// Calls `step` on each run of `size` positions of `ids`, along dimension 1, and returns the last result.
///
/// `step` is given the chunk and its offset in `ids`. A model that is on several GPUs then works on several chunks at
/// once, and any model needs less memory for activations.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// # struct Model;
/// # impl Model { fn forward(&mut self, ids: &Tensor, _: usize) -> Result<Tensor> { Ok(ids.clone()) } }
/// # let (mut model, ids) = (Model, Tensor::arange(0u32, 2000, &candle_core::Device::Cpu)?.unsqueeze(0)?);
/// let logits = shardable::in_chunks(&ids, 512, |chunk, offset| model.forward(chunk, offset))?;
/// # assert_eq!(logits.dims(), [1, 464]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// The model must keep a cache, and its mask must allow for several new tokens after cached ones, which
/// [`Kit::chunks`](crate::testing::Kit::chunks) checks. `step` may use each result as it likes, but the first GPU then
/// waits for that result before it starts the next chunk. So keep the results, and use them afterwards.
pub fn in_chunks<T>(
    ids: &Tensor,
    size: usize,
    mut step: impl FnMut(&Tensor, usize) -> Result<T>,
) -> Result<T> {
    let length = match *ids.dims() {
        [_, length, ..] if length > 0 => length,
        _ => bail!(
            "`in_chunks` cuts along dimension 1, so it needs the shape (batch, length) with at least one token, \
             and not {:?}",
            ids.shape()
        ),
    };
    if size == 0 {
        bail!("`in_chunks` was given a size of 0; give the tokens in a chunk, such as 512");
    }
    let mut run = |offset: usize| {
        let chunk = ids.narrow(1, offset, size.min(length - offset))?;
        step(&chunk.contiguous()?, offset)
    };
    let last = (length - 1) / size * size;
    let mut lead = Lead::begin();
    for offset in (0..last).step_by(size) {
        run(offset)?;
        AHEAD.with_borrow_mut(|ahead| ahead.as_mut().map_or(Ok(()), Ahead::free_dropped))?;
    }
    lead.end();
    let result = run(last)?;
    lead.check()?;
    Ok(result)
}

/// The chunks before the last. Their sides are given back only after the last is queued, which thus need not wait.
struct Lead {
    /// Inside another call of `in_chunks`, all chunks are ahead of that one's last.
    is_outermost: bool,
    ended: Option<Ahead>,
}

impl Lead {
    fn begin() -> Self {
        let is_outermost = !is_ahead();
        MUST_NOT_BLOCK.set(true);
        AHEAD.with_borrow_mut(|ahead| _ = ahead.get_or_insert_default());
        Self {
            is_outermost,
            ended: None,
        }
    }

    fn end(&mut self) {
        if std::mem::take(&mut self.is_outermost) {
            self.ended = AHEAD.take();
        }
    }

    fn check(&self) -> Result<()> {
        let mut weights = self.ended.iter().flat_map(|ahead| &ahead.weights);
        if weights.any(|(_, watch)| watch.is_written()) {
            bail!(
                "a tied head's weight was written in place during `in_chunks`, while earlier chunks may still have \
                 been reading it; write to it before or after, or pass the chunks in a loop of your own"
            );
        }
        Ok(())
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.end();
        MUST_NOT_BLOCK.set(is_ahead());
    }
}

/// Whether this thread is in a chunk that another will follow.
pub(super) fn is_ahead() -> bool {
    AHEAD.with_borrow(Option::is_some)
}

/// Whether a tensor has come by a side, and is the only one on its storage.
pub(super) fn is_sole_late(tensor: &Tensor) -> bool {
    AHEAD.with_borrow(|ahead| {
        let held = ahead.as_ref().and_then(|ahead| ahead.result_of(tensor));
        held.is_some_and(|(_, hold)| Arc::strong_count(hold) == 2)
    }) && has_no_clone(tensor)
        && !has_relatives(tensor)
}

/// Copies a result to a handle, which does not wait for it if a chunk will follow.
pub(super) fn bring(result: &Tensor, home: &Device) -> Result<Tensor> {
    let route = AHEAD.with_borrow_mut(|ahead| {
        let ahead = ahead.as_mut()?;
        // What has come by a side goes on from there. A view with gaps would first be packed on its own stream.
        let source = ahead.result_of(result).filter(|_| result.is_contiguous());
        let from = source.and_then(|(side, _)| ahead.sides[*side].catch_up().ok().cloned());
        let (at, to) = ahead.side_for(home)?;
        Some((at, Detour { from, to }))
    });
    let Some((at, detour)) = route else {
        return copy_to(result, home);
    };
    let copy = copy_by(result, home, Some(&detour))?;
    let held = (at, Hold::of(&copy));
    AHEAD.with_borrow_mut(|ahead| ahead.as_mut().map(|ahead| ahead.results.push(held)));
    Ok(copy)
}

/// The side on which a tied head with these weights is to run, if a chunk will follow.
pub(super) fn side_for(weights: &[Tensor], device: &Device) -> Option<Device> {
    AHEAD.with_borrow_mut(|ahead| {
        let ahead = ahead.as_mut()?;
        for weight in weights {
            if ahead.weights.iter().all(|(it, _)| it.id() != weight.id()) {
                ahead.weights.push((weight.clone(), Watch::new(weight)));
            }
        }
        ahead.side_for(device).map(|(_, side)| side)
    })
}

/// Says, once, that a tied head that cannot run on a side is holding up the chunks.
pub(super) fn warn_of_head() {
    static WARNING: Once = Once::new();
    if is_ahead() {
        WARNING.call_once(|| {
            crate::log::warn(
                "the GPUs cannot work on several chunks at once, since each chunk goes back to an earlier GPU for a \
                 tied weight; load the model with `.ties(Ties::Copied)`",
            );
        });
    }
}
