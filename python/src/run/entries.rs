//! Starts a pass at the methods that a user calls, with any arguments that the user may give.

use foldhash::HashMap;
use shardable_analyzer::front_end::Trace;
use shardable_analyzer::report::OriginKind;

use super::arguments::{Arguments, GIVEN, SPREAD};
use super::nodes::Node;
use super::outcome::Outcome;
use super::state::{Built, Cuts, Run};
use crate::program::{Class, Function, Program};
use crate::transformers::is_plain_parameter;
use crate::value::{Doubt, Operand, Value};

/// The expressions that one run may evaluate.
const FUEL: usize = 400_000;

/// The methods that a model's user calls.
pub(crate) const ENTRIES: [&str; 2] = ["forward", "generate"];

/// Follows the `forward` of a class, and a model's own `generate`.
pub(crate) fn forward(program: &Program, class: &'static Class, cuts: Cuts) -> Outcome {
    follow(program, class, cuts, None).outcome
}

pub(super) fn follow<'a>(
    program: &'a Program,
    class: &'static Class,
    cuts: Cuts<'a>,
    built: Option<Built<'a>>,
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

    /// What a caller may pass. Any optional argument may be given, or not.
    fn arguments_of(&mut self, function: Function) -> Arguments {
        let mut arguments = Arguments::default();
        let beside = self.is_model().then_some(self.main);
        for parameter in function.def.parameters.iter_non_variadic_params().skip(1) {
            let (name, default) = (parameter.name().as_str(), parameter.default());
            let annotation = function.module.annotation(parameter);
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
            arguments.named.push((name, Operand::loose(value)));
        }
        let parameters = &function.def.parameters;
        if let Some(others) = &parameters.vararg {
            let label = (
                others.name.as_str().into(),
                function.module.location(&others.name),
            );
            let source = self.trace.add(OriginKind::Argument, label, beside, &[]);
            let value = beside.map_or(Value::Mixed(source), |_| Value::structure(source));
            arguments.named.push((SPREAD, Operand::loose(value)));
        }
        let given = (GIVEN, Operand::loose(Value::Plain));
        arguments
            .named
            .extend(parameters.kwarg.is_some().then_some(given));
        arguments
    }
}
