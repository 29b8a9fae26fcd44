//! Follows marks on values that the evaluator in [`flow`](crate::flow) forgets, such as a flag or a pointer.
//!
//! A value is only the set of marks on any of its parts, and code that is not followed passes on all that it is given.
//! Both branches of each choice run. Each loop runs twice, so what a turn makes can be told from what turns share.

pub(crate) mod captures;
mod eval;
pub(crate) mod pointers;

use std::collections::BTreeSet;

use crate::flow::At;
use crate::ids::{FnId, TypeId};
use crate::ir::{self, Span};
use crate::library::Function;
use crate::program::{Program, Ty};
use crate::report::Location;

/// How many expressions may be evaluated from one entry.
const MAX_STEPS: usize = 1_000_000;
/// How many functions deep calls are followed.
const MAX_CALLS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// The value is of this type, or is a collection of it.
    Type(TypeId),
    /// A tensor that the traced code allocated.
    Fresh,
    /// An argument or a field.
    Given,
    /// The storage of a tensor that is not fresh, or a pointer into it, with the place where it was opened.
    Storage(Location),
    /// A builder, a device that follows the plan or is the CPU, or what is made on one.
    Placed,
    /// A device that no plan places, or what is made on it, with where it comes from.
    Unplaced(Location),
    /// One of the values that a constructor has made, by its number.
    Made(usize),
}

type Marks = BTreeSet<Mark>;

/// A call of a function or a method of another crate.
struct Call<'c> {
    krate: &'c str,
    /// The type or the module of a function. It is empty for a method.
    owner: &'c str,
    name: &'c str,
    row: Option<Function>,
    /// The receiver, then the arguments.
    operands: &'c [Marks],
    location: Location,
}

/// What is marked, and what becomes of the marks.
trait Rules: Sized {
    /// The result of a call, unless it has the marks of all its operands.
    fn call(trace: &mut Trace<Self>, call: &Call) -> Option<Marks>;

    /// A value is seen to have a type.
    fn typed(trace: &mut Trace<Self>, value: &mut Marks, ty: (&ir::Type, &Ty), location: Location);

    /// A struct or an enum is made of these fields.
    fn built(_: &mut Trace<Self>, _: TypeId, _: &[(usize, Marks)]) {}

    /// Values are put side by side in a list.
    fn listed(&mut self, _: &[Marks]) {}

    fn follows(_: &Trace<Self>, _: FnId) -> bool {
        true
    }
}

/// A running function.
struct Frame {
    function: FnId,
    locals: Vec<Marks>,
    returned: Marks,
}

struct Trace<'a, 'p, R> {
    program: &'a Program<'p>,
    rules: R,
    running: Vec<Frame>,
    entered: BTreeSet<FnId>,
    /// Whether the running code is in the closure that a loader was given.
    is_loading: bool,
    steps: usize,
    /// An entry that was too large to follow to its end.
    unfinished: Option<FnId>,
}

impl<'a, 'p, R: Rules> Trace<'a, 'p, R> {
    fn new(program: &'a Program<'p>, rules: R) -> Self {
        Self {
            program,
            rules,
            running: Vec::new(),
            entered: BTreeSet::new(),
            is_loading: false,
            steps: 0,
            unfinished: None,
        }
    }

    /// Runs a function with `given` as each argument.
    fn start(&mut self, function: FnId, given: &Marks) {
        let count = self.program.functions[function].def.parameters.len() + 1;
        self.steps = 0;
        self.enter(function, &vec![given.clone(); count]);
        if self.steps > MAX_STEPS {
            self.unfinished.get_or_insert(function);
        }
    }

    fn enter(&mut self, function: FnId, arguments: &[Marks]) -> Marks {
        let (program, def) = (self.program, self.program.functions[function].def);
        let is_running = self.running.iter().any(|frame| frame.function == function);
        let Some(body) = def.body.as_ref().filter(|_| !is_running) else {
            return arguments.iter().flatten().copied().collect();
        };
        if self.running.len() > MAX_CALLS {
            self.steps = MAX_STEPS;
        }
        self.entered.insert(function);
        let (mut locals, mut arguments) = (
            vec![Marks::new(); def.locals as usize],
            arguments.iter().cloned(),
        );
        if program.is_method(function) {
            locals[0] =
                &arguments.next().unwrap_or_default() | &self.types_in(program.target(function));
        }
        let returned = Marks::new();
        self.running.push(Frame {
            function,
            locals,
            returned,
        });
        for parameter in &def.parameters {
            let value = self.declared(
                arguments.next().unwrap_or_default(),
                &parameter.ty,
                parameter.span,
            );
            self.bind(&parameter.pattern, &value);
        }
        let value = &self.eval(body) | &self.frame().returned;
        self.running.pop();
        value
    }

    fn frame(&mut self) -> &mut Frame {
        self.running
            .last_mut()
            .expect("only a function's body is evaluated")
    }

    fn declared(&mut self, mut value: Marks, written: &'p ir::Type, span: Span) -> Marks {
        let context = self.program.context(self.frame().function);
        let (ty, location) = (
            self.program.ty(written, &context),
            self.at(span, ()).location,
        );
        value.extend(self.types_in(&ty));
        R::typed(self, &mut value, (written, &ty), location);
        value
    }

    fn types_in(&self, ty: &Ty) -> Marks {
        self.program
            .named_in(ty)
            .into_iter()
            .map(Mark::Type)
            .collect()
    }

    /// The methods of this name that a value may have.
    fn methods(&self, value: &Marks, name: &str) -> Vec<FnId> {
        types(value)
            .flat_map(|id| self.program.methods(id, name))
            .collect()
    }

    fn at<T>(&mut self, span: Span, what: T) -> At<T> {
        let function = self.frame().function;
        At::new(function, self.program.locate(function, span), what)
    }
}

fn types(value: &Marks) -> impl Iterator<Item = TypeId> {
    value.iter().filter_map(|mark| match mark {
        Mark::Type(id) => Some(*id),
        _ => None,
    })
}

/// The marks of any of the values that pass a test.
fn those(values: &[Marks], test: impl Fn(&Mark) -> bool) -> Marks {
    values.iter().flatten().copied().filter(test).collect()
}
