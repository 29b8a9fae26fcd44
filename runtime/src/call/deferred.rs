//! Moves that happen only if the callee reads the tensor.
//!
//! The callee gets an [absent](Absent) tensor on its own device. A thread fills it if it is waited for.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};

use candle_core::{Device, Error, Result, Tensor, TensorId};

use crate::copies::{Keep, ModelId, Region, Request, Role, link_sent, send};
use crate::internals::{
    Absent, CloneCounter, Duty, Holders, Lookout, Retained, Strider, Watch, is_sole_owner,
};
use crate::sync::lock;

/// The deferred moves of one model. Its thread starts with the first.
#[derive(Default)]
pub(super) struct Deferred {
    moves: Arc<Moves>,
    thread: OnceLock<Option<Sender<Message>>>,
}

type Moves = Mutex<Book>;

#[derive(Default)]
struct Book {
    /// By the id of the tensor that is to be filled.
    pending: HashMap<TensorId, Move>,
    /// Those that have been made from a source with other holders, and are not yet one value with it.
    filled: Vec<Filled>,
}

struct Filled {
    made: Move,
    /// For the source and for its copy, from when they were equal.
    watches: [Watch; 2],
}

struct Move {
    source: Retained,
    target: Device,
    copy: CloneCounter,
    holders: Holders,
}

enum Message {
    /// Asks for the absent twin of a tensor. The thread makes it, since a lock is released where it was taken.
    Add(Retained, Device, Sender<Result<Tensor>>),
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
        let message = Message::Add(source.clone().into(), device.clone(), reply);
        let sent = thread.as_ref().and_then(|thread| thread.send(message).ok());
        let answer = sent.and_then(|()| answer.recv().ok());
        answer.ok_or_else(|| {
            Error::Msg("the thread that moves state is not running: load the model again".into())
        })?
    }

    /// The tensor that this one stands for, if it has not been used yet.
    pub fn source_of(&self, tensor: &Tensor) -> Option<Tensor> {
        self.thread.get()?;
        lock(&self.moves)
            .pending
            .get(&tensor.id())
            .map(|pending| pending.source.clone())
    }

    /// The same, if something else holds that tensor too.
    pub fn shared_source_of(&self, tensor: &Tensor) -> Option<Tensor> {
        self.thread.get()?;
        let moves = lock(&self.moves);
        let source = &moves.pending.get(&tensor.id())?.source;
        (!is_sole_owner(source)).then(|| Tensor::clone(source))
    }

    /// Enters the moves that a call has made among the copies that are kept equal. The thread cannot, since whoever has
    /// that table may be waiting for it.
    pub fn link_filled(&self, model: ModelId) {
        if self.thread.get().is_some() {
            let filled = std::mem::take(&mut lock(&self.moves).filled);
            for Filled { made, watches } in filled {
                let place = || "a tensor that follows reads".into();
                let request = Request {
                    role: Role::State,
                    keep: Some(Keep::for_pass()),
                    model: Some(model),
                    ..Request::to(&made.target, &place)
                };
                link_sent(made.source, made.copy.upgrade(), watches, &request);
            }
        }
    }

    /// Frees the sources that are no longer wanted, before the call needs their memory.
    pub fn begin_call(&self) {
        let Some(Some(thread)) = self.thread.get() else {
            return;
        };
        let moves = &mut lock(&self.moves).pending;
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
                let made = absent_like(&source, &target).map(|(tensor, absent)| {
                    let holders = absent.holders();
                    lock(moves).pending.insert(
                        tensor.id(),
                        Move {
                            source,
                            target,
                            copy: CloneCounter::of(&tensor),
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
                    let Some(wanted) = moves.pending.remove(&id).filter(|_| absent.is_alive())
                    else {
                        continue;
                    };
                    let watch =
                        (!is_sole_owner(&wanted.source)).then(|| Watch::new(&wanted.source));
                    let present = absent.fill(copy(&wanted));
                    if let Some(watch) = watch.filter(|_| present.has_values()) {
                        let watches = [watch, present.into_watch()];
                        moves.filled.push(Filled {
                            made: wanted,
                            watches,
                        });
                    }
                }
            }
        }
    }
}

/// An absent tensor that has gaps where this one has, as any other copy does.
fn absent_like(source: &Tensor, device: &Device) -> Result<(Tensor, Absent)> {
    let (strider, absent) = Strider::absent(source.dtype(), device)?;
    Ok((
        strider.view(&Region::of(source.layout()).place_of(source)?)?,
        absent,
    ))
}

fn copy(Move { source, target, .. }: &Move) -> Option<Tensor> {
    let values = send(source, &Region::of(source.layout()), target);
    // The reader is inside candle, which can only say that the tensor's type is wrong.
    values
        .inspect_err(|error| {
            crate::log::error(format_args!("shardable could not move state: {error}"))
        })
        .ok()
}
