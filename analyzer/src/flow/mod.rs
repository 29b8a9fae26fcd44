//! The evaluator: runs one Rust function on the values of the [`domain`](crate::domain).
//!
//! It steps into helpers, and sums up a call of a child by the child's signature and placement. It draws no
//! conclusions: it tells an [`Observer`] what happens. Whatever it has no rule for goes to `unknown.rs`.
//!
//! [`Flow`] has the rules, and three types have all that changes. None of those runs code or tells of events.
//! [`State`] has the values, [`Stack`] the running functions, and [`Jumps`] the paths that wait to be merged.

mod accessors;
mod calls;
mod children;
mod closures;
mod collections;
mod control;
mod conversions;
mod declared;
mod eval;
mod event;
mod foreign;
mod functions;
mod guards;
mod iterators;
mod joins;
mod jumps;
mod limits;
mod loops;
mod methods;
mod options;
mod patterns;
mod places;
mod rows;
mod sending;
mod stack;
mod start;
mod state;
mod stores;
mod task;
mod tensors;
mod unknown;
mod unnamed;

pub(crate) use self::event::{At, Event, Observer, Scene, Sent};
pub(crate) use self::task::{Callee, Division, Positions, Task, Viewpoint};
use self::{jumps::Jumps, stack::Stack, state::State};
use crate::domain::{Kind, Source, Value};
use crate::ids::{FnId, Src};
use crate::ir::Span;
use crate::program::{Program, Ty};

pub(crate) type Val = Value<Ty>;

/// An evaluated operand.
#[derive(Clone)]
struct Arg {
    value: Val,
    span: Span,
}

impl Val {
    fn at(&self, span: Span) -> Arg {
        let value = self.clone();
        Arg { value, span }
    }
}

struct Flow<'a, 'p> {
    program: &'a Program<'p>,
    task: Task<'a, 'p>,
    observer: &'a mut dyn Observer,
    state: State<'a, 'p>,
    stack: Stack<'p>,
    jumps: Jumps,
}

/// Evaluates `function` with a source of its own for each argument, and gives its result.
pub(crate) fn run(task: Task, function: FnId, observer: &mut dyn Observer) -> Val {
    let mut flow = Flow {
        program: task.program,
        task,
        observer,
        state: State::new(task),
        stack: Stack::new(function, task.program.functions[function].file),
        jumps: Jumps::new(),
    };
    flow.start(function)
}

impl Flow<'_, '_> {
    fn is_building(&self) -> bool {
        matches!(self.task.viewpoint, Viewpoint::Building)
    }

    /// A source on a device of its own.
    fn source(&mut self, kind: Kind, label: &str, span: Span) -> Src {
        let location = self.stack.locate(span);
        self.state.add(Source::new(kind, label.into(), location))
    }

    fn tell(&mut self, event: Event, span: Span) {
        let (own, operator, inner) = self.stack.attribute(span);
        let scene = Scene {
            program: self.program,
            sources: &self.state,
            viewpoint: self.task.viewpoint,
            own,
            operator,
            inner,
            running: &self.stack.running,
            is_deferred: self.stack.is_deferred,
        };
        self.observer.see(&event, &scene);
    }
}
