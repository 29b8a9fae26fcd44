//! What the evaluator tells its observers.

use super::Val;
use super::task::Viewpoint;
use crate::domain::{Key, Operation, Sources};
use crate::ids::{FnId, Src, TypeId};
use crate::program::{Program, Ty};
use crate::report::{Location, Operand};

/// A fact, with the function and the location where it was found.
#[derive(Clone)]
pub(crate) struct At<T> {
    pub function: Option<FnId>,
    pub location: Location,
    pub what: T,
}

impl<T> At<T> {
    pub fn new(function: impl Into<Option<FnId>>, location: Location, what: T) -> Self {
        Self {
            function: function.into(),
            location,
            what,
        }
    }

    /// Adds it to a list, unless that has something at its place.
    pub fn add_to(self, found: &mut Vec<Self>) {
        if found.iter().all(|known| known.location != self.location) {
            found.push(self);
        }
    }
}

/// Answers one question about the code that is evaluated. A loop shows each event once for every turn.
pub(crate) trait Observer {
    fn see(&mut self, event: &Event, scene: &Scene);
}

/// Where an event happens.
pub(crate) struct Scene<'s, 'p> {
    pub program: &'s Program<'p>,
    pub sources: &'s Sources,
    pub viewpoint: Viewpoint<'s>,
    /// The place in the subject's own code. For an event in a helper, that is the helper's call.
    pub own: At<()>,
    /// Where the operator, or the name of the function, starts there.
    pub operator: usize,
    /// The place in the helper, if it is in one.
    pub inner: Option<At<()>>,
    /// The functions that are running, outermost first, each with the number of its call.
    pub running: &'s [(FnId, usize)],
    /// It is in a closure that other code may keep, and call later.
    pub is_deferred: bool,
}

impl Scene<'_, '_> {
    /// Something at the place in the subject's own code.
    pub fn at<T>(&self, what: T) -> At<T> {
        At::new(self.own.function, self.own.location, what)
    }

    /// Puts `what` at the event's exact location, even if that is inside a helper.
    pub fn here<T>(&self, what: T) -> At<T> {
        let here = self.inner.as_ref().unwrap_or(&self.own);
        At::new(here.function, here.location, what)
    }
}

pub(crate) enum Event<'e> {
    Enters(FnId),
    /// A method is not stepped into, since it is running already.
    Recurses(FnId),
    /// The running function counts on `#[shardable]` to move something.
    Routes,
    /// The data of these tensors is needed.
    Uses(&'e [Src]),
    /// Values that are on one device go into an operation.
    Agrees(Operation<'e>),
    /// Values that may be on different devices go into an operation: a join.
    Meets {
        operation: Operation<'e>,
        sources: &'e [Src],
        /// The operands in the subject's own code, and which of them should stay where it is.
        own: &'e (Vec<Operand>, usize),
        /// The same for the first operation of candle that joins in a helper, as it is written there.
        within: Option<&'e (Vec<Operand>, usize)>,
    },
    Bridges {
        inputs: &'e [Src],
        target: Src,
        is_ordered: bool,
    },
    TestsKind,
    /// The code asks which tensor this is: for its id, whether it is a variable, or for its gradient.
    Identifies(Src),
    /// Random numbers are drawn on the device of these.
    Draws(&'e [Src]),
    /// They are drawn after a draw that may have been on another device, and nothing has set a seed since.
    DrawsAgain,
    /// A struct or an enum of the program is made, with these fields.
    Makes(TypeId, &'e [Val]),
    /// A child is called, and nothing that it is given stays behind.
    Calls(&'e [Src]),
    /// `#[shardable]` moves the arguments of a call to the child. A child that `is_split` moves them itself.
    Sends {
        is_split: bool,
        ty: &'e Ty,
        child: Src,
        targets: &'e [FnId],
        arguments: &'e [Sent],
        output: &'e Ty,
    },
    /// One of candle's kernels runs that has no path for the CPU. It has a `receiver` if it is a method.
    NeedsGpu {
        name: &'static str,
        receiver: Option<Src>,
    },
    /// A field of this value is named. Only [`Viewpoint::Function`] tells of it.
    Selects(&'e Val),
    /// Code that cannot be seen is given tensors.
    Unknown(&'e str),
    /// A macro that cannot be seen may leave the function here.
    MayLeave,
    /// Tensors are assigned to something. It `is_kept` if that is in a field or an argument.
    Stores {
        sources: &'e [Src],
        is_kept: bool,
    },
    /// This very tensor is written in place.
    WritesInto(Src),
    /// A tensor is used while one on another device has a write that has not been carried.
    ReadsStale,
    /// The function ends. `sources` are all in its result, and `tensors` are those that are sure to be tensors or
    /// devices.
    Returns {
        sources: &'e [Src],
        tensors: &'e [Src],
        /// Their devices depend on the receiver alone.
        is_steady: bool,
    },
    /// The function is too large to follow, so the events so far prove nothing.
    GivesUp,
}

/// An argument of a call of a child.
pub(crate) struct Sent {
    pub location: Location,
    /// Its sources; none if the attribute leaves it where it is.
    pub sources: Vec<Src>,
    /// It has tensors, and the attribute leaves it where it is.
    pub stays: bool,
    /// The types of the structs, layers and unknown values in it.
    pub types: Vec<Ty>,
    /// The attribute moves its parts one by one.
    pub is_unpacked: bool,
    pub has_closure: bool,
    /// It may be known to the compiler only by a trait, whatever its `types` are.
    pub may_be_erased: bool,
    /// The number that it is, if that can be recognised.
    pub key: Option<Key>,
}
