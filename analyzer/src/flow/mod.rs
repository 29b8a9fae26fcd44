//! The evaluator: runs one Rust function on the values of the [`domain`](crate::domain).
//!
//! It steps into helpers, and sums up a call of a child by the child's signature and placement. It draws no
//! conclusions: it tells an [`Observer`] what happens.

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
mod instances;
mod iterators;
mod joins;
mod loops;
mod methods;
mod options;
mod patterns;
mod places;
mod positions;
mod rows;
mod sending;
mod slots;
mod start;
mod stores;
mod task;
mod tensors;
mod unknown;
mod unnamed;
mod values;
mod writes;

use std::cell::Cell;
use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};
use index_vec::IndexVec;

pub(crate) use event::{At, Event, Observer, Scene, Sent};
pub(crate) use task::{Callee, Positions};
pub(crate) use task::{Division, Task, Viewpoint};

use crate::domain::{Key, Sources, Value};
use crate::ids::{CallableId, FileId, FnId, Src};
use crate::ir::Span;
use crate::program::{Program, Ty};
use crate::report::Location;
use closures::Callable;
use control::Exit;
use slots::Slots;

pub(crate) type Val = Value<Ty>;

/// How many expressions one method may evaluate, its helpers and loops included.
const MAX_STEPS: usize = 200_000;
/// How many parts one value may have.
const MAX_NODES: usize = 4_096;
/// How deep evaluation may recurse.
const MAX_DEPTH: usize = 2_000;

/// A running function.
#[derive(Clone)]
struct Frame {
    function: FnId,
    file: FileId,
    /// Where its locals start.
    base: usize,
    /// A unique number for this call, by which a closure can tell whether the function that made it is still running.
    serial: usize,
    /// In a helper: the call in the subject's own code that led here.
    site: Option<Rc<Site>>,
}

struct Site {
    function: FnId,
    location: Location,
    focus: u32,
    operands: Vec<Arg>,
    has_join: Cell<bool>,
}

/// An evaluated operand.
#[derive(Clone)]
struct Arg {
    value: Val,
    span: Span,
}

impl Arg {
    fn new(value: Val, span: Span) -> Self {
        Self { value, span }
    }
}

struct Flow<'a, 'p> {
    program: &'a Program<'p>,
    task: Task<'a, 'p>,
    observer: &'a mut dyn Observer,
    sources: Sources,
    /// The parts already taken from a source, so that taking one twice gives one device.
    parts: HashMap<(Src, Key), Val>,
    callables: IndexVec<CallableId, Callable<'p>>,
    /// The locals of every running function.
    slots: Slots,
    /// Whether this point can be reached.
    live: bool,
    frame: Frame,
    running: Vec<(FnId, usize)>,
    serials: usize,
    exits: Vec<Exit>,
    /// Whether the code may go on after the expression that is being evaluated gives an error.
    catching: bool,
    /// The pushes that put an element at its loop's position.
    counted_pushes: Vec<Span>,
    /// The slot that has the tensors which are written, and whose copies are not. Paths merge it like any variable.
    uncarried: usize,
    /// Counts the changes to what is known outside the slots, so that a loop can tell whether it has settled.
    other_changes: usize,
    /// The number that stands for a callee's position in its stack.
    position: Option<Src>,
    /// Whether the running code is in a closure that other code may keep, and call later.
    is_deferred: bool,
    steps: usize,
    depth: usize,
}

/// Evaluates `function` with a source of its own for each argument, and gives its result.
pub(crate) fn run(task: Task, function: FnId, observer: &mut dyn Observer) -> Val {
    let file = task.program.functions[function].file;
    let mut flow = Flow {
        program: task.program,
        task,
        observer,
        sources: Sources::default(),
        parts: HashMap::new(),
        callables: IndexVec::new(),
        slots: Slots::default(),
        live: true,
        frame: Frame {
            function,
            file,
            base: 0,
            serial: 0,
            site: None,
        },
        running: Vec::new(),
        serials: 0,
        exits: Vec::new(),
        catching: false,
        counted_pushes: Vec::new(),
        uncarried: 0,
        other_changes: 0,
        position: None,
        is_deferred: false,
        steps: 0,
        depth: 0,
    };
    flow.start(function)
}

impl Flow<'_, '_> {
    fn is_building(&self) -> bool {
        matches!(self.task.viewpoint, Viewpoint::Building)
    }

    fn locate(&self, span: Span) -> Location {
        Location::new(self.frame.file, span)
    }

    /// The place in the subject's own code that something at `span` is attributed to.
    fn own_location(&self, span: Span) -> Location {
        (self.frame.site.as_ref()).map_or_else(|| self.locate(span), |site| site.location)
    }

    fn tell(&mut self, event: Event, span: Span) {
        let here = At {
            function: Some(self.frame.function),
            location: self.locate(span),
            what: (),
        };
        let (own, operator, inner) = match &self.frame.site {
            Some(site) => (
                At {
                    function: Some(site.function),
                    location: site.location,
                    what: (),
                },
                site.focus,
                Some(here),
            ),
            None => (here, span.focus, None),
        };
        let scene = Scene {
            program: self.program,
            sources: &self.sources,
            viewpoint: self.task.viewpoint,
            own,
            operator: operator as usize,
            inner,
            running: &self.running,
            is_deferred: self.is_deferred,
        };
        self.observer.see(&event, &scene);
    }

    /// Gives up on a value that has doubled its way to a size that no real code has.
    fn bounded(&mut self, value: Val) -> Val {
        let nodes = Cell::new(0);
        if value.any(&|_| nodes.replace(nodes.get() + 1) > MAX_NODES) {
            self.give_up();
            return Val::Never;
        }
        self.steps += nodes.get() / 16;
        value
    }

    fn give_up(&mut self) {
        self.steps = MAX_STEPS;
        self.live = false;
    }
}
