//! Follows `forward` with each tensor reduced to its source, and notes where two sources meet.

mod calls;
mod collections;
mod expressions;
mod library;
pub(crate) mod meetings;
mod placement;
mod statements;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ruff_text_size::TextRange;
use shardable_analyzer::front_end::{Purpose, Source, Trace};
use shardable_analyzer::report::{Join, Location, OriginKind};

use self::calls::Arguments;
use self::placement::{Key, Node};
use crate::bridge::{self, Bridge};
use crate::program::classes::Class;
use crate::program::{Function, Program};
use crate::transformers::is_plain_parameter;
use crate::value::{Doubt, Operand, Value, Variables};

/// The expressions that one run may evaluate.
const FUEL: usize = 400_000;

/// A join, with the class whose method it is in or under.
#[derive(Clone)]
pub(crate) struct Found {
    pub class: &'static Class,
    pub join: Join,
    pub bridge: Option<Bridge>,
    /// The class was cut when the join happened, so adding it to `_no_split_modules` would mend the join.
    pub is_cut: bool,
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
    /// The functions that were given tensors and could not be seen.
    pub unknowns: Vec<(Location, Rc<str>)>,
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
    /// The functions that are running.
    stack: Vec<usize>,
    fuel: usize,
    outcome: Outcome,
    /// Set if the run is of a model that was really built.
    built: Option<meetings::Built<'a>>,
}

/// Follows the `forward` of a class.
pub(crate) fn forward(program: &Program, class: &'static Class, cuts: Cuts) -> Outcome {
    follow(program, class, cuts, None).map_or_else(Outcome::default, |run| run.outcome)
}

fn follow<'a>(
    program: &'a Program,
    class: &'static Class,
    cuts: Cuts<'a>,
    built: Option<meetings::Built<'a>>,
) -> Option<Run<'a>> {
    let function = class.method("forward")?;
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
        stack: Vec::new(),
        fuel: FUEL,
        outcome: Outcome::default(),
        built,
    };
    let arguments = run.arguments_of(function);
    run.enter(function, Some(0), arguments, (0, "forward"), None);
    run.outcome.is_incomplete |= run.fuel == 0;
    Some(run)
}

impl Run<'_> {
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
            let value = if is_literal || is_plain_parameter(name, annotation) {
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
        let class = node.class()?;
        let location = frame.site.unwrap_or(here);
        if let Some(built) = &mut self.built {
            built.met.push((location, sources));
        }
        let is_known = |found: &Found| {
            found.class == class && found.place() == here && found.join.location == location
        };
        if !self.outcome.joins.iter().any(is_known) {
            let mut located: Vec<(Location, Source)> = Vec::new();
            for operand in operands {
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
            });
        }
        Some(target)
    }
}
