//! Moves that happen only if the callee reads the tensor.
//!
//! The callee gets an [absent](Absent) tensor on its own device. A thread fills it if it is waited for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use candle_core::{Device, Result, Tensor, TensorId};

use crate::hardware::{wait_for, while_bound};
use crate::internals::{Absent, Present, is_sole_owner};
use crate::sync::lock;
use crate::transfer::{free_in_order, transfer};

/// The deferred moves of one model. Its thread runs only while there are any.
#[derive(Default)]
pub(super) struct Deferred(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    moves: HashMap<TensorId, Move>,
    /// Source tensors whose move is done or is no longer wanted, waiting to be freed.
    spent: Vec<Tensor>,
    /// The tensors that the thread has filled. They are held here so that it never frees one that a GPU is using.
    filled: Vec<(Present, Device)>,
    has_thread: bool,
    /// Whether a move was added since the thread last looked.
    is_busy: bool,
}

struct Move {
    absent: Absent,
    source: Tensor,
    target: Device,
}

impl Deferred {
    /// A tensor on `device` that gets the values of `source` when it is first used.
    pub fn add(&self, source: &Tensor, device: &Device) -> Result<Tensor> {
        // If the source is itself absent, it is waited for now. The thread could not wait for itself.
        drop(source.storage_and_layout());
        let (tensor, absent) = Absent::new(source.dims(), source.dtype(), device)?;
        let mut state = lock(&self.0);
        if !state.has_thread {
            let shared = self.0.clone();
            std::thread::Builder::new()
                .name("shardable-mover".into())
                .spawn(move || serve(&shared))?;
        }
        (state.has_thread, state.is_busy) = (true, true);
        state.moves.insert(
            tensor.id(),
            Move {
                absent,
                source: source.clone(),
                target: device.clone(),
            },
        );
        Ok(tensor)
    }

    /// The tensor that this one stands for, if it has not been used yet.
    pub fn source_of(&self, tensor: &Tensor) -> Option<Tensor> {
        lock(&self.0)
            .moves
            .get(&tensor.id())
            .map(|pending| pending.source.clone())
    }

    /// Frees the spent sources. The thread that calls the model need not wait first, since its frees are queued behind
    /// its own GPU work.
    pub fn forget_spent(&self) {
        let mut state = lock(&self.0);
        state.note_dropped();
        state.spent.drain(..).for_each(free_in_order);
        state
            .filled
            .drain(..)
            .for_each(|(present, device)| while_bound(&device, || drop(present)));
    }
}

impl State {
    fn note_dropped(&mut self) {
        let dropped = self
            .moves
            .extract_if(|_, pending| !pending.absent.is_alive());
        self.spent
            .extend(dropped.map(|(_, pending)| pending.source));
    }
}

/// This thread has streams of its own, so it waits for the others' before it copies or frees anything.
fn serve(shared: &Mutex<State>) {
    let mut last_busy = Instant::now();
    loop {
        std::thread::sleep(Absent::pause(last_busy.elapsed()));
        let mut state = lock(shared);
        if std::mem::take(&mut state.is_busy) {
            last_busy = Instant::now();
        }
        let awaited: Vec<_> = state
            .moves
            .extract_if(|_, pending| pending.absent.is_awaited())
            .collect();
        for (
            _,
            Move {
                absent,
                source,
                target,
            },
        ) in awaited
        {
            let values = copy(&source, &target);
            state.spent.push(source);
            // The reader is inside candle, which can only say that the tensor's type is wrong.
            let values = values.inspect_err(|error| {
                crate::log::error(format_args!("shardable could not move state: {error}"))
            });
            state
                .filled
                .extend(absent.fill(values.ok()).map(|present| (present, target)));
        }
        state.note_dropped();
        // A source that is held elsewhere too may still get more GPU work, so only the others are freed here.
        for source in state.spent.extract_if(.., |source| is_sole_owner(source)) {
            // A GPU that fails here fails its next operation too.
            drop(wait_for(source.device()));
        }
        for (_present, device) in state
            .filled
            .extract_if(.., |(present, _)| !present.is_alive())
        {
            drop(wait_for(&device));
        }
        state.has_thread =
            !(state.moves.is_empty() && state.spent.is_empty() && state.filled.is_empty());
        if !state.has_thread {
            return;
        }
    }
}

fn copy(source: &Tensor, target: &Device) -> Result<Tensor> {
    wait_for(source.device())?;
    let values = transfer(source, target)?.contiguous()?;
    source.device().synchronize()?;
    target.synchronize()?;
    Ok(values)
}
