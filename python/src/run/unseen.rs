//! What a pass cannot vouch for: code that was not resolved, and weights that are read while they may be offloaded.
//!
//! Every call that is neither followed nor in a table ends in `call_unknown`, so none is passed over in silence.

use ruff_python_ast::ExprAttribute;
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::{Location, OriginKind};

use super::arguments::{Arguments, told_device};
use super::frame::Frame;
use super::nodes::Key;
use super::outcome::Unseen;
use super::state::Run;
use crate::program::Function;
use crate::syntax::{brief, last_of};
use crate::value::Value;

impl Run<'_> {
    /// Inside a unit's `forward` everything is on one device, so nothing is noted there.
    pub(super) fn note_unseen(
        &mut self,
        frame: &Frame,
        location: Location,
        name: &str,
        may_be_child: bool,
    ) {
        let location = frame
            .site
            .filter(|_| !frame.function.module.is_reported)
            .unwrap_or(location);
        let is_in_unit = self
            .called
            .iter()
            .any(|node| self.nodes[*node].device.is_some());
        if !is_in_unit
            && self
                .outcome
                .unknowns
                .iter()
                .all(|known| known.location != location)
        {
            self.outcome.unknowns.push(Unseen {
                location,
                name: brief(name).into(),
                may_be_child,
            });
        }
    }

    /// Code that cannot be seen may compute with all that it is given, and put its result where it is told.
    pub(super) fn call_unknown(
        &mut self,
        frame: &Frame,
        callee: &Value,
        arguments: &Arguments,
        location: Location,
    ) -> Value {
        let name = self.callee_at(location);
        let computed = self.compute_all(frame, (&brief(name), None), arguments, location);
        let is_given_code = arguments.all().any(|operand| operand.value.holds_module());
        let is_told = told_device(arguments);
        if computed.is_some() || is_given_code || is_told.is_some() {
            self.note_unseen(frame, location, name, is_given_code || callee.is_opaque());
        }
        let nothing = if matches!(callee, Value::Plain | Value::Setting) {
            callee
        } else {
            &Value::Unresolved
        };
        is_told
            .or(computed)
            .map_or(nothing.clone(), Value::structure)
    }

    /// A tensor that is kept outside the model, in a global or a class, may be read back anywhere.
    pub(super) fn note_kept_outside(&mut self, frame: &Frame, place: Location, kept: &Value) {
        if !kept.all_sources().is_empty() {
            self.note_unseen(frame, place, self.callee_at(place), false);
        }
    }

    /// What is called, as it is written.
    pub(super) fn callee_at(&self, call: Location) -> &'static str {
        let text = self.program.text(call);
        let mut depth = 0;
        let opening = text.rfind(|letter| {
            depth += i32::from(letter == ')') - i32::from(letter == '(');
            depth == 0
        });
        opening
            .filter(|_| text.ends_with(')'))
            .map_or(text, |at| &text[..at])
    }

    /// Under offload, a module's parameters are meta tensors except while its own `forward` runs.
    pub(super) fn read_weight(
        &mut self,
        frame: &Frame,
        node: usize,
        value: Value,
        at: &ExprAttribute,
    ) -> Value {
        let module = frame.function.module;
        let Value::Tensor(source, doubt) = value else {
            return value;
        };
        if self.called.contains(&node)
            || !self.is_parameter(node, &at.attr)
            || self.is_brought_in(frame, node)
        {
            return value;
        }
        let kind = match self.nodes[node].class() {
            Some(_) => OriginKind::Parameter,
            None => OriginKind::Weight,
        };
        let label = (
            self.path(node, Key::Name(module.text(&at.attr))),
            module.location(at),
        );
        let read = self.trace.add(kind, label, Some(source), &[]);
        self.weights.insert(read, module.location(at));
        Value::Tensor(read, doubt)
    }

    /// Whether the code runs a module's hook itself, or has transformers' decorator do so.
    fn is_brought_in(&self, frame: &Frame, node: usize) -> bool {
        let text = frame.function.module.text(frame.function.def);
        let child = last_of(&self.nodes[node].label);
        let forces = |function: Function| {
            let mut decorators = function
                .def
                .decorator_list
                .iter()
                .map(|it| function.module.text(it));
            decorators.any(|it| it.contains("force_accelerate_hooks") && it.contains(child))
        };
        let running = self
            .called
            .iter()
            .filter_map(|node| self.nodes[*node].class()?.method("forward"));
        text.contains("align_module_device")
            || text.contains("_hf_hook")
            || running.chain([frame.function]).any(forces)
    }

    /// Notes the weights among tensors whose values are used.
    pub(super) fn use_weights(&mut self, sources: &[Source]) {
        self.outcome.offloaded.extend(
            sources
                .iter()
                .filter_map(|source| self.weights.remove(source)),
        );
    }
}
