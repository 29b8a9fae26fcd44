//! Moves that happen only if the callee reads the tensor.
//!
//! The callee gets an [absent](Absent) tensor on its own device. A thread fills it if it is waited for.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};

use candle_core::{Device, Error, Result, Tensor, TensorId};

use crate::internals::{Absent, Duty, Holders, Lookout};
use crate::sync::lock;
use crate::transfer::transfer;

/// The deferred moves of one model. Its thread starts with the first.
#[derive(Default)]
pub(super) struct Deferred {
    moves: Arc<Moves>,
    thread: OnceLock<Option<Sender<Message>>>,
}

/// By the id of the tensor that is to be filled.
type Moves = Mutex<HashMap<TensorId, Move>>;

struct Move {
    source: Tensor,
    target: Device,
    holders: Holders,
}

enum Message {
    /// Asks for the absent twin of a tensor. The thread makes it, since a lock is released where it was taken.
    Add(Tensor, Device, Sender<Result<Tensor>>),
    /// Tells that a call has begun, which may read one.
    Call,
}

impl Deferred {
    /// A tensor on `device` that gets the values of `source` when it is first used.
    pub fn add(&self, source: &Tensor, device: &Device) -> Result<Tensor> {
        // If the source is itself absent, it is waited for now. The thread could not wait for itself.
        drop(source.storage_and_layout());
        let thread = self.thread.get_or_init(|| {
            let ((sender, messages), moves) = (channel(), self.moves.clone());
            let thread = std::thread::Builder::new().name("shardable-mover".into());
            thread
                .spawn(move || serve(&moves, Lookout::new(messages)))
                .ok()
                .map(|_| sender)
        });
        let (reply, answer) = channel();
        let message = Message::Add(source.clone(), device.clone(), reply);
        let sent = thread.as_ref().and_then(|thread| thread.send(message).ok());
        let answer = sent.and_then(|()| answer.recv().ok());
        answer.ok_or_else(|| {
            Error::Msg("the thread that moves state is not running: load the model again".into())
        })?
    }

    /// The tensor that this one stands for, if it has not been used yet.
    pub fn source_of(&self, tensor: &Tensor) -> Option<Tensor> {
        lock(&self.moves)
            .get(&tensor.id())
            .map(|pending| pending.source.clone())
    }

    /// Frees the sources that are no longer wanted, before the call needs their memory.
    pub fn begin_call(&self) {
        let Some(Some(thread)) = self.thread.get() else {
            return;
        };
        let mut moves = lock(&self.moves);
        moves.retain(|_, pending| pending.holders.are_left());
        if !moves.is_empty() {
            drop(thread.send(Message::Call));
        }
    }
}

fn serve(moves: &Moves, mut lookout: Lookout<Message>) {
    let mut held = HashMap::new();
    while let Some(duty) = lookout.next(held.len()) {
        match duty {
            Duty::Handle(Message::Add(source, target, reply)) => {
                let made =
                    Absent::new(source.dims(), source.dtype(), &target).map(|(tensor, absent)| {
                        let holders = absent.holders();
                        lock(moves).insert(
                            tensor.id(),
                            Move {
                                source,
                                target,
                                holders,
                            },
                        );
                        held.insert(tensor.id(), absent);
                        tensor
                    });
                drop(reply.send(made));
                lookout.alert();
            }
            Duty::Handle(Message::Call) => lookout.alert(),
            Duty::Look => {
                for (id, absent) in
                    held.extract_if(|_, absent| absent.is_awaited() || !absent.is_alive())
                {
                    let mut moves = lock(moves);
                    let wanted = moves.remove(&id).filter(|_| absent.is_alive());
                    absent.fill(wanted.and_then(copy));
                }
            }
        }
    }
}

fn copy(Move { source, target, .. }: Move) -> Option<Tensor> {
    let values = transfer(&source, &target).and_then(|values| values.contiguous());
    // The reader is inside candle, which can only say that the tensor's type is wrong.
    values
        .inspect_err(|error| {
            crate::log::error(format_args!("shardable could not move state: {error}"))
        })
        .ok()
}
