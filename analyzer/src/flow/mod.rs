//! Abstract interpretation of one method, as if each field of its type had a device of its own.
//!
//! A value keeps its shape (tuples, lists, options, structs), and each tensor in it is reduced to a
//! [`Source`]. Helpers are stepped into. A call of a child is summarised by the child's signature
//! and placement. An operation on two sources is a join.

mod calls;
mod children;
mod collections;
mod control;
mod eval;
mod functions;
mod instances;
mod iterators;
mod joins;
mod merge;
mod methods;
mod options;
mod patterns;
mod places;
mod positions;
mod source;
mod state;
mod tensors;
mod unknown;
mod value;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::ir::{self, Span};
use crate::program::{FileId, FnId, Mode, Program, Ty, TypeId};
use crate::report::{Join, Location, Origin};
use calls::Callable;
use control::Exit;
pub(crate) use positions::{Positions, stored_positions};
use source::{Key, Kind, Source, Src};
use value::Val;

/// How many expressions one method may evaluate, its helpers and loops included.
const MAX_STEPS: usize = 200_000;
/// How many parts one value may have.
const MAX_NODES: usize = 4_096;
/// How deep evaluation may recurse.
const MAX_DEPTH: usize = 2_000;

/// Where a child's tensors live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    Whole,
    Split,
    /// It is not annotated yet, and may become either.
    Open,
}

/// Something found in a function.
pub(crate) struct At<T> {
    pub function: Option<FnId>,
    pub location: Location,
    pub what: T,
}

/// State that the runtime's default treatment of a call's arguments gets wrong.
#[derive(PartialEq)]
pub(crate) struct Hazard {
    /// The field of the state that is concerned, if it is in one.
    pub field: Option<(TypeId, usize)>,
    /// The state, as the callee names it.
    pub label: Rc<str>,
    /// It is changed in place, as opposed to being indexed by another layer's position.
    pub in_place: bool,
    /// Where the callee does so.
    pub inner: Location,
}

/// What the methods of one type do.
#[derive(Default)]
pub(crate) struct Observations {
    pub joins: Vec<At<Join>>,
    /// Unbridged reads of a child's weight that meet nothing.
    pub weight_reads: Vec<At<Origin>>,
    pub kind_tests: Vec<At<()>>,
    /// Calls of candle's own `to_device` that may be between two GPUs, each with whether its target is an element
    /// of one of the type's lists. Their places are their own, even in a helper.
    pub plain_bridges: Vec<At<bool>>,
    pub hazards: Vec<At<Hazard>>,
    /// Types that cross a routed call and do not implement `Shardable`; none for one of another crate.
    pub unshardable: Vec<At<Option<TypeId>>>,
    /// Constructs that were given tensors and could not be seen through.
    pub unknowns: Vec<At<String>>,
    /// Whether it multiplies a child's output by itself, as attention on one fused projection does.
    pub multiplies_activations: bool,
    /// Functions that count on `#[shardable]` to move something.
    pub routing: HashSet<FnId>,
    /// Functions that were evaluated.
    pub visited: HashSet<FnId>,
    /// Methods that were not stepped into because they were already running.
    pub recursive: Vec<FnId>,
}

/// What is to be analysed.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a, 'p> {
    pub program: &'a Program<'p>,
    pub placements: &'a [Placement],
    /// The type whose fields are taken to be apart. With none, the code is a caller of models.
    pub subject: Option<TypeId>,
    /// Whether to look inside children for what they do to their arguments.
    pub checks_state: bool,
    /// The fields that hold their layer's position in its stack.
    pub positions: &'a Positions,
}

/// A running function.
#[derive(Clone)]
struct Frame {
    function: FnId,
    file: FileId,
    /// Where its locals start.
    base: usize,
    /// Tells its closures whether it still runs.
    serial: usize,
    /// In a helper: the call in the subject's own code that led here.
    site: Option<Rc<Site>>,
}

struct Site {
    function: FnId,
    location: Location,
    focus: u32,
    operands: Vec<Arg>,
}

/// An evaluated operand.
#[derive(Clone)]
struct Arg {
    value: Val,
    span: Span,
}

struct Flow<'a, 'p> {
    program: &'a Program<'p>,
    task: Task<'a, 'p>,
    seen: &'a mut Observations,
    sources: Vec<Source>,
    /// The parts already taken from a source, so that taking one twice gives one device.
    parts: HashMap<(Src, Key), Val>,
    callables: Vec<Callable<'p>>,
    /// The locals of every running function.
    slots: Vec<Val>,
    /// Whether this point can be reached.
    live: bool,
    frame: Frame,
    running: Vec<(FnId, usize)>,
    serials: usize,
    exits: Vec<Exit>,
    /// Weights that were computed with, and by which function.
    read_weights: Vec<(Src, Option<FnId>)>,
    /// Devices that something was bridged to, or that a join is already reported for.
    settled: HashSet<Src>,
    /// Set while inside a child, looking only for hazards.
    inside: Option<state::Inside>,
    /// Set while running a constructor: the pushes that put an element at its loop's position.
    building: Option<Vec<Span>>,
    probed: HashSet<(Option<FnId>, Location)>,
    steps: usize,
    depth: usize,
}

/// Evaluates `function` with a source of its own for each argument.
pub(crate) fn run(task: Task, function: FnId, seen: &mut Observations) {
    let first_join = seen.joins.len();
    let mut flow = Flow::new(task, function, seen);
    flow.start(function);
    flow.finish(function, first_join);
}

impl<'a, 'p> Flow<'a, 'p> {
    fn new(task: Task<'a, 'p>, function: FnId, seen: &'a mut Observations) -> Self {
        let (program, info) = (task.program, &task.program.functions[function]);
        Self {
            program,
            task,
            seen,
            sources: vec![Source::new(
                Kind::Host,
                "the host".into(),
                Location::default(),
            )],
            parts: HashMap::new(),
            callables: Vec::new(),
            slots: Vec::new(),
            live: true,
            frame: Frame {
                function,
                file: info.file,
                base: 0,
                serial: 0,
                site: None,
            },
            running: Vec::new(),
            serials: 0,
            exits: Vec::new(),
            read_weights: Vec::new(),
            settled: HashSet::new(),
            inside: None,
            building: None,
            probed: HashSet::new(),
            steps: 0,
            depth: 0,
        }
    }

    fn start(&mut self, function: FnId) -> Val {
        let mut arguments = Vec::new();
        if self.program.functions[function].def.receiver != ir::Receiver::None {
            let this = self.receiver(function);
            arguments.push(self.lend(this));
        }
        arguments.extend(self.parameters(function, |_| Kind::Argument));
        self.enter(function, arguments, None)
    }

    fn proving(&self) -> bool {
        self.program.mode == Mode::Prove
    }

    fn locate(&self, span: Span) -> Location {
        Location::new(self.frame.file, span)
    }

    /// Attributes something at `span` to the subject's own code.
    fn at<T>(&self, span: Span, what: T) -> At<T> {
        match &self.frame.site {
            Some(site) => At {
                function: Some(site.function),
                location: site.location,
                what,
            },
            None => At {
                function: Some(self.frame.function),
                location: self.locate(span),
                what,
            },
        }
    }

    /// Gives up on a value that has doubled its way to a size that no real code has.
    fn bounded(&mut self, value: Val) -> Val {
        let nodes = std::cell::Cell::new(0);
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

    /// `self`, at the start of a method.
    fn receiver(&mut self, function: FnId) -> Val {
        let Some(subject) = self.task.subject else {
            let info = &self.program.functions[function];
            let ty = info.owner.map_or(Ty::Unknown, |owner| {
                self.program.impls[owner].target.clone()
            });
            let source = self.source(Kind::Argument, "self".into(), info.def.name_span);
            return self.instance(&ty, source);
        };
        let info = &self.program.types[subject];
        let fields =
            info.def
                .fields
                .iter()
                .zip(&info.fields)
                .enumerate()
                .map(|(at, (field, ty))| {
                    if matches!(ty, Ty::Plain | Ty::Inert) {
                        return Val::Plain;
                    }
                    let label = match info.def.variants.get(field.variant) {
                        Some(variant) => format!("{variant}.{}", field.name).into(),
                        None => Rc::from(&*field.name),
                    };
                    let source = Source {
                        own_field: Some(at),
                        field: Some((subject, at)),
                        skipped: field.skip,
                        ..Source::new(Kind::Own, label, Location::new(info.file, field.span))
                    };
                    let source = self.add(source);
                    self.instance(ty, source)
                });
        Val::Record(subject, fields.collect())
    }

    /// A fresh value for each parameter, of the kind that `kind` gives its position.
    fn parameters(&mut self, function: FnId, kind: impl Fn(usize) -> Kind) -> Vec<Val> {
        let info = &self.program.functions[function];
        let parameters = info
            .def
            .parameters
            .iter()
            .zip(&self.program.signature(function).parameters);
        let value = |(at, (parameter, ty)): (usize, (&ir::Parameter, &Ty))| {
            let source = self.add(Source::new(
                kind(at),
                Rc::from(&*parameter.name),
                Location::new(info.file, parameter.span),
            ));
            let value = self.instance(ty, source);
            if matches!(parameter.ty, ir::Type::Mutable(_)) {
                self.lend(value)
            } else {
                value
            }
        };
        parameters.enumerate().map(value).collect()
    }

    fn finish(mut self, function: FnId, first_join: usize) {
        joins::group_attention(&mut self.seen.joins[first_join..]);
        for (weight, function) in std::mem::take(&mut self.read_weights) {
            let origin = self.origin(weight);
            let location = origin.location;
            if !self.settled.contains(&self.device(weight))
                && self
                    .seen
                    .weight_reads
                    .iter()
                    .all(|read| read.location != location)
            {
                self.seen.weight_reads.push(At {
                    function,
                    location,
                    what: origin,
                });
            }
        }
        if self.steps >= MAX_STEPS && !self.proving() {
            let info = &self.program.functions[function];
            let location = Location::new(info.file, info.def.name_span);
            let what = format!(
                "`{}` is too large or too deeply nested to follow",
                info.def.name
            );
            self.seen.joins.push(At {
                function: Some(function),
                location,
                what: Join::unseen(&what, location),
            });
            self.seen.unknowns.push(At {
                function: Some(function),
                location,
                what,
            });
        }
    }
}
