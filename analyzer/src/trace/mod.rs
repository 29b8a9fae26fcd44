//! Follows marked values through code: which variable, field or closure holds each.
//!
//! The evaluator in [`flow`](crate::flow) knows devices, and forgets all that is no tensor. This follows anything that
//! a set of [`Rules`] marks, such as a flag or a pointer. Both branches of each choice run, and each loop runs twice,
//! so what is made inside a loop can be told from what its turns share.

pub(crate) mod captures;
mod eval;
pub(crate) mod pointers;

use std::collections::BTreeSet;

use crate::flow::At;
use crate::ir::{self, Local, Span};
use crate::library::Function;
use crate::program::{FnId, Program, Ty, TypeId};
use crate::report::Location;

/// How many expressions may be evaluated from one entry.
const MAX_STEPS: usize = 1_000_000;
/// How many functions and closures deep calls are followed.
const MAX_CALLS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fact<M> {
    /// The value is of this type, or is a collection of it.
    Type(TypeId),
    Closure(usize),
    Mark(M),
}

/// What is known of a value. Each fact has the fields that lead to it, the innermost first.
type Facts<M> = BTreeSet<(Vec<Box<str>>, Fact<M>)>;

/// A call of a function or a method, or an operator.
struct Call<'c, M> {
    krate: &'c str,
    /// The type or the module of a function. It is empty for a method.
    owner: &'c str,
    name: &'c str,
    row: Option<Function>,
    /// The receiver, then the arguments.
    operands: &'c [Facts<M>],
    location: Location,
}

/// What is marked, and what becomes of the marks.
trait Rules: Sized {
    type Mark: Copy + Ord;

    /// The result of a call. Without one, the program's own code is run, and other code passes on all that it is given.
    fn call(trace: &mut Trace<Self>, call: &Call<Self::Mark>) -> Option<Facts<Self::Mark>>;

    /// A value is bound to a parameter or a variable whose type is written.
    fn typed(
        trace: &mut Trace<Self>,
        value: &mut Facts<Self::Mark>,
        ty: (&ir::Type, &Ty),
        location: Location,
    );

    /// A struct or an enum is made.
    fn built(_: &mut Trace<Self>, _: TypeId, _fields: &mut [(usize, Facts<Self::Mark>)]) {}

    fn follows(_: &Trace<Self>, _: FnId) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
struct Frame {
    function: FnId,
    /// Where its locals start.
    base: usize,
}

#[derive(Clone)]
struct Closure<'p, M> {
    def: &'p ir::Closure,
    frame: Frame,
    /// What it took or borrowed when it was made.
    captured: Vec<(Local, Facts<M>)>,
    was_called: bool,
}

struct Trace<'a, 'p, R: Rules> {
    program: &'a Program<'p>,
    rules: R,
    /// The locals of every call so far, since a closure may outlive its function.
    slots: Vec<Facts<R::Mark>>,
    frame: Frame,
    /// The running functions and closures, each with what it has returned so far.
    running: Vec<(FnId, Facts<R::Mark>)>,
    entered: BTreeSet<FnId>,
    closures: Vec<Closure<'p, R::Mark>>,
    steps: usize,
    /// An entry that was too large to follow to its end.
    unfinished: Option<FnId>,
}

impl<'a, 'p, R: Rules> Trace<'a, 'p, R> {
    fn new(program: &'a Program<'p>, rules: R) -> Self {
        Self {
            program,
            rules,
            slots: Vec::new(),
            frame: Frame {
                function: FnId::new(0),
                base: 0,
            },
            running: Vec::new(),
            entered: BTreeSet::new(),
            closures: Vec::new(),
            steps: 0,
            unfinished: None,
        }
    }

    /// Runs a function with `given` as each argument, and then the closures that nothing was seen to call.
    fn start(&mut self, function: FnId, given: &Facts<R::Mark>) {
        let count = self.program.functions[function].def.parameters.len() + 1;
        let mut next = self.closures.len();
        self.steps = 0;
        self.enter(function, &vec![given.clone(); count]);
        while let Some(closure) = self.closures.get(next) {
            if !closure.was_called {
                self.call_closure(next, &[]);
            }
            next += 1;
        }
        self.unfinished = self
            .unfinished
            .or((self.steps > MAX_STEPS).then_some(function));
    }

    fn enter(&mut self, function: FnId, arguments: &[Facts<R::Mark>]) -> Facts<R::Mark> {
        let (program, base) = (self.program, self.slots.len());
        let def = program.functions[function].def;
        let is_running = self.running.iter().any(|(running, _)| *running == function);
        let Some(body) = def.body.as_ref().filter(|_| !is_running) else {
            return Facts::new();
        };
        self.entered.insert(function);
        self.slots.resize(base + def.locals as usize, Facts::new());
        self.within(Frame { function, base }, |trace| {
            let mut arguments = arguments.iter().cloned();
            if program.is_method(function) {
                trace.slots[base] = &arguments.next().unwrap_or_default()
                    | &trace.types_in(program.target(function));
            }
            for parameter in &def.parameters {
                let value = trace.declared(
                    arguments.next().unwrap_or_default(),
                    &parameter.ty,
                    parameter.span,
                );
                trace.bind(&parameter.pattern, &value);
            }
            trace.eval(body)
        })
    }

    fn within(
        &mut self,
        frame: Frame,
        body: impl FnOnce(&mut Self) -> Facts<R::Mark>,
    ) -> Facts<R::Mark> {
        if self.running.len() > MAX_CALLS {
            return Facts::new();
        }
        let outer = std::mem::replace(&mut self.frame, frame);
        self.running.push((frame.function, Facts::new()));
        let mut value = body(self);
        value.extend(
            self.running
                .pop()
                .into_iter()
                .flat_map(|(_, returned)| returned),
        );
        self.frame = outer;
        value
    }

    /// Calls a closure. The last argument stands for any further ones.
    fn call_closure(&mut self, at: usize, arguments: &[Facts<R::Mark>]) -> Facts<R::Mark> {
        self.closures[at].was_called = true;
        let Closure {
            def,
            frame,
            captured,
            ..
        } = self.closures[at].clone();
        self.within(frame, |trace| {
            for (local, value) in captured.into_iter().filter(|_| !def.captures.is_empty()) {
                trace.slots[frame.base + local as usize] = value;
            }
            for (at, parameter) in def.parameters.iter().enumerate() {
                trace.bind(
                    parameter,
                    arguments
                        .get(at)
                        .or(arguments.last())
                        .unwrap_or(&Facts::new()),
                );
            }
            trace.eval(&def.body)
        })
    }

    fn declared(
        &mut self,
        mut value: Facts<R::Mark>,
        written: &'p ir::Type,
        span: Span,
    ) -> Facts<R::Mark> {
        let ty = self
            .program
            .ty(written, &self.program.context(self.frame.function));
        value.extend(self.types_in(&ty));
        R::typed(self, &mut value, (written, &ty), self.locate(span));
        value
    }

    fn types_in(&self, ty: &Ty) -> Facts<R::Mark> {
        let mut types = Facts::new();
        self.program.each_named(ty, false, &mut |id, _| {
            types.extend([(Vec::new(), Fact::Type(id))])
        });
        types
    }

    /// The methods of this name that a value may have.
    fn methods(&self, value: &Facts<R::Mark>, name: &str) -> Vec<FnId> {
        types(value)
            .flat_map(|id| self.program.methods(id, name))
            .collect()
    }

    fn locate(&self, span: Span) -> Location {
        Location::new(self.program.functions[self.frame.function].file, span)
    }

    fn at<T>(&self, location: Location, what: T) -> At<T> {
        At {
            function: Some(self.frame.function),
            location,
            what,
        }
    }
}

fn marked<M: Ord>(marks: impl IntoIterator<Item = M>) -> Facts<M> {
    marks
        .into_iter()
        .map(|mark| (Vec::new(), Fact::Mark(mark)))
        .collect()
}

/// The marks of a value and of all its parts.
fn marks<'f, M: Copy + 'f>(
    values: impl IntoIterator<Item = &'f Facts<M>>,
) -> impl Iterator<Item = M> {
    values
        .into_iter()
        .flatten()
        .filter_map(|(_, fact)| match fact {
            Fact::Mark(mark) => Some(*mark),
            _ => None,
        })
}

fn types<M>(value: &Facts<M>) -> impl Iterator<Item = TypeId> {
    value.iter().filter_map(|(path, fact)| match fact {
        Fact::Type(id) if path.is_empty() => Some(*id),
        _ => None,
    })
}

fn closures<M>(value: &Facts<M>) -> impl Iterator<Item = usize> {
    value.iter().filter_map(|(path, fact)| match fact {
        Fact::Closure(at) if path.is_empty() => Some(*at),
        _ => None,
    })
}

/// A value as the field `name` of another.
fn nested<M: Ord>(value: Facts<M>, name: &str) -> impl Iterator<Item = (Vec<Box<str>>, Fact<M>)> {
    value.into_iter().map(move |(mut path, fact)| {
        path.push(name.into());
        (path, fact)
    })
}
