//! Follows `forward` with each tensor reduced to its source, and notes where two sources meet.

mod builtins;
mod calls;
mod collections;
mod expressions;
mod functions;
mod library;
pub(crate) mod meetings;
mod modules;
mod placement;
mod statements;
mod unseen;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ruff_python_ast::Expr;
use ruff_text_size::TextRange;
use shardable_analyzer::front_end::{Merge, Purpose, Source, Trace};
use shardable_analyzer::report::{Join, Location, OriginKind};

use self::calls::Arguments;
use self::collections::{GIVEN, SPREAD};
use self::modules::Call;
use self::placement::{Key, Node};
pub(crate) use self::unseen::Unseen;
use crate::bridge::{self, Bridge};
use crate::program::classes::Class;
use crate::program::{Function, Program};
use crate::transformers::is_plain_parameter;
use crate::value::{Doubt, Operand, Value, Variables};

/// The expressions that one run may evaluate.
const FUEL: usize = 400_000;

/// The methods that a model's user calls.
pub(crate) const ENTRIES: [&str; 2] = ["forward", "generate"];

/// A join, with the class whose method it is in or under.
#[derive(Clone)]
pub(crate) struct Found {
    pub class: &'static Class,
    pub join: Join,
    pub bridge: Option<Bridge>,
    /// The class was cut when the join happened, so adding it to `_no_split_modules` would mend the join.
    pub is_cut: bool,
    /// The class of torch's own layer that the join is inside, if it is inside one.
    pub layer: Option<&'static str>,
}

impl Found {
    /// Where the operation itself is.
    pub fn place(&self) -> Location {
        self.join.inner.unwrap_or(self.join.location)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Outcome {
    pub joins: Vec<Found>,
    /// What could touch placed tensors or modules, and could not be seen.
    pub unknowns: Vec<Unseen>,
    /// The reads of a parameter outside its module's `forward`.
    pub offloaded: Vec<Location>,
    /// The operands that were a number or `None` at some time, and so cannot be asked for a device.
    pub numbers: Vec<Location>,
    pub is_incomplete: bool,
}

/// Which modules are kept whole.
#[derive(Clone, Copy)]
pub(crate) enum Cuts<'a> {
    /// The class is a model that was loaded with this list.
    AllBut(&'a HashSet<&'static str>),
    /// Only the class itself is looked into. Each argument and each child may be anywhere.
    OneClass,
}

/// One call in progress.
struct Frame {
    function: Function,
    /// `None` once the path has ended.
    variables: Option<Variables>,
    /// The module whose method this is, or is called from, and that method's name.
    owner: (usize, &'static str),
    /// In a helper, the call in that method that led here.
    site: Option<Location>,
    returned: Option<Value>,
    broken: Option<Variables>,
    continued: Option<Variables>,
    /// The variables that are lists of the caller, each with the caller's expression if it is an argument.
    borrowed: Vec<(&'static str, Option<&'static Expr>)>,
    nonlocal: Vec<&'static str>,
    global: Vec<&'static str>,
    /// What those lists and the nonlocal variables were changed to.
    changes: Vec<(&'static Expr, Value)>,
}

/// The element that was taken from a list, by the list's address. The list is kept, so that its address is not reused.
type Elements = HashMap<(*const Value, Key), (Rc<[Value]>, Value)>;

struct Run<'a> {
    program: &'a Program,
    cuts: Cuts<'a>,
    trace: Trace,
    /// Where the root's hook puts the arguments, which is where the first unit is.
    main: Source,
    nodes: Vec<Node>,
    children: HashMap<(usize, Key, usize), usize>,
    /// The parts that were taken of a value, so that the same part has the same source.
    parts: HashMap<(Source, Key), Source>,
    elements: Elements,
    /// What was assigned to a module's attribute during the pass.
    stored: HashMap<(usize, &'static str), Value>,
    /// The modules whose `forward` is running.
    called: Vec<usize>,
    /// Earlier calls of cut modules, which another with arguments on the same devices will repeat.
    calls: HashMap<usize, Vec<Call>>,
    /// How often a device was chosen by something that may differ from call to call.
    choices: usize,
    /// The merges of the alternatives of one attribute, by the first. The config makes that choice once.
    alternatives: HashMap<usize, Merge>,
    /// The parameters that were read from outside and not yet used, each with where.
    weights: HashMap<Source, Location>,
    /// The changes that the last function made to its caller's variables.
    changes: Vec<(&'static Expr, Value)>,
    /// The functions that are running.
    stack: Vec<usize>,
    fuel: usize,
    outcome: Outcome,
    /// Set if the run is of a model that was really built.
    built: Option<meetings::Built<'a>>,
}

/// Follows the `forward` of a class, and a model's own `generate`.
pub(crate) fn forward(program: &Program, class: &'static Class, cuts: Cuts) -> Outcome {
    follow(program, class, cuts, None).outcome
}

fn follow<'a>(
    program: &'a Program,
    class: &'static Class,
    cuts: Cuts<'a>,
    built: Option<meetings::Built<'a>>,
) -> Run<'a> {
    let mut trace = Trace::default();
    let main = trace.add(
        OriginKind::Device,
        ("the first device".into(), class.location()),
        None,
        &[],
    );
    let mut run = Run {
        program,
        cuts,
        trace,
        main,
        nodes: vec![Node::root(
            class,
            matches!(cuts, Cuts::AllBut(_)) && built.is_none(),
        )],
        children: HashMap::default(),
        parts: HashMap::default(),
        elements: HashMap::default(),
        stored: HashMap::default(),
        called: Vec::new(),
        calls: HashMap::default(),
        choices: 0,
        alternatives: HashMap::default(),
        weights: HashMap::default(),
        changes: Vec::new(),
        stack: Vec::new(),
        fuel: FUEL,
        outcome: Outcome::default(),
        built,
    };
    let count = if matches!(cuts, Cuts::AllBut(_)) {
        ENTRIES.len()
    } else {
        1
    };
    ENTRIES[..count]
        .iter()
        .for_each(|name| run.start(class, name));
    run
}

impl Run<'_> {
    fn start(&mut self, class: &'static Class, name: &'static str) {
        let Some(function) = class.method(name) else {
            return;
        };
        self.called = Vec::from_iter((name == "forward").then_some(0));
        self.stored.clear();
        let arguments = self.arguments_of(function);
        self.enter(function, Some(0), arguments, (0, name), None);
        self.outcome.is_incomplete |= self.fuel == 0;
    }

    /// What a caller may have put in `**kwargs` under this name.
    fn keyword(&mut self, name: &'static str, location: Location) -> Value {
        if is_plain_parameter(name, "") || name.starts_with("output_") {
            return Value::Plain;
        }
        let beside = matches!(self.cuts, Cuts::AllBut(_)).then_some(self.main);
        let (trace, label) = (&mut self.trace, (name.into(), location));
        let known = self.parts.entry((Source::HOST, Key::Name(name)));
        let source = *known.or_insert_with(|| trace.add(OriginKind::Argument, label, beside, &[]));
        // Nothing says that it is a tensor, so no bridge is written for it.
        Value::Tensor(
            source,
            Doubt {
                is_none: true,
                is_number: true,
                is_structure: true,
            },
        )
    }

    /// What a caller may pass. Any optional argument may be given, or not.
    fn arguments_of(&mut self, function: Function) -> Arguments {
        let mut arguments = Arguments::default();
        let beside = matches!(self.cuts, Cuts::AllBut(_)).then_some(self.main);
        for parameter in function.def.parameters.iter_non_variadic_params().skip(1) {
            let (name, default) = (parameter.name().as_str(), parameter.default());
            let annotation = parameter
                .annotation()
                .map_or("", |it| function.module.text(it));
            let is_literal =
                default.is_some_and(|it| it.is_literal_expr() && !it.is_none_literal_expr());
            // A model's first input is a tensor, whatever its name.
            let is_input = arguments.named.is_empty() && beside.is_some() && annotation.is_empty();
            let value = if is_literal || (is_plain_parameter(name, annotation) && !is_input) {
                Value::Plain
            } else {
                let label = (name.into(), function.module.location(parameter.name()));
                let source = self.trace.add(OriginKind::Argument, label, beside, &[]);
                let is_structure = annotation.is_empty()
                    || annotation.contains("[torch")
                    || annotation.contains("Output");
                match beside {
                    None if is_structure => Value::Mixed(source),
                    _ => Value::Tensor(
                        source,
                        Doubt {
                            is_none: default.is_some(),
                            is_number: false,
                            is_structure,
                        },
                    ),
                }
            };
            arguments.named.push((name, Operand { expr: None, value }));
        }
        let parameters = &function.def.parameters;
        if let Some(others) = &parameters.vararg {
            let label = (
                others.name.as_str().into(),
                function.module.location(&others.name),
            );
            let source = self.trace.add(OriginKind::Argument, label, beside, &[]);
            let value = beside.map_or(Value::Mixed(source), |_| Value::structure(source));
            arguments
                .named
                .push((SPREAD, Operand { expr: None, value }));
        }
        let given = (
            GIVEN,
            Operand {
                expr: None,
                value: Value::Plain,
            },
        );
        arguments
            .named
            .extend(parameters.kwarg.is_some().then_some(given));
        arguments
    }

    /// The source of what is computed from `operands`, if they hold tensors. With no `purpose`, the code cannot be
    /// seen.
    ///
    /// After a join the result is where its bridge would put it, so that one mistake is one finding.
    fn compute(
        &mut self,
        frame: &Frame,
        (name, purpose): (&str, Option<Purpose>),
        range: TextRange,
        operands: &[Operand],
    ) -> Option<Source> {
        let mut sources = Vec::new();
        operands
            .iter()
            .for_each(|operand| operand.value.sources(&mut sources));
        let latest = sources
            .iter()
            .copied()
            .max_by_key(|source| self.trace.rank(*source))?;
        self.use_weights(&sources);
        let unresolved = operands
            .iter()
            .filter(|it| matches!(it.value, Value::Unresolved));
        for expr in unresolved
            .filter_map(|it| it.expr)
            .filter(|_| purpose.is_some())
        {
            let module = frame.function.module;
            self.note_unseen(frame, module.location(expr), module.text(expr), true);
        }
        if sources
            .iter()
            .all(|source| self.trace.agree(*source, latest))
        {
            return Some(latest);
        }
        let module = frame.function.module;
        let here = module.location(&range);
        let variables = frame.variables.as_deref().unwrap_or_default();
        let bridged = bridge::plan(
            &self.trace,
            module,
            variables,
            operands,
            purpose == Some(Purpose::Write),
        );
        let target = bridged.as_ref().map_or(latest, |(target, _)| *target);
        let (node, method) = (&self.nodes[frame.owner.0], frame.owner.1);
        let class = node.class()?.written();
        let location = frame.site.unwrap_or(here);
        if let Some(built) = &mut self.built {
            built.met.push((location, sources));
        }
        let is_known = |found: &Found| {
            found.class == class && found.place() == here && found.join.location == location
        };
        if !self.outcome.joins.iter().any(is_known) {
            let mut located: Vec<(Location, Source)> = Vec::new();
            for operand in &bridge::spelt_out(operands) {
                let place = operand.expr.map_or(here, |expr| module.location(expr));
                for source in operand.value.all_sources() {
                    if located.len() < 3
                        && located
                            .iter()
                            .all(|(_, known)| !self.trace.agree(*known, source))
                    {
                        located.push((place, source));
                    }
                }
            }
            self.outcome.joins.push(Found {
                class,
                join: self.trace.join(
                    (name, purpose),
                    (method, location),
                    frame.site.map(|_| here),
                    &located,
                ),
                bridge: bridged
                    .filter(|_| purpose.is_some())
                    .map(|(_, bridge)| bridge),
                is_cut: node.device.is_none(),
                layer: None,
            });
        }
        Some(target)
    }
}
