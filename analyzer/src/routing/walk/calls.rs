//! Decides how each method call is routed, and what its result may be.

use syn::{Expr, ExprMethodCall};

use super::{Walk, is_plain_place, literal_index};
use crate::library;
use crate::routing::methods::{self, ContainerMethod};
use crate::routing::origin::Origin;
use crate::routing::{Loan, Route, Use, UseKind, is_path};

impl Walk {
    pub(super) fn method_call(&mut self, call: &ExprMethodCall, result_used: bool) -> Origin {
        let name = call.method.to_string();
        let receiver = self.expr(&call.receiver);
        self.writes += usize::from(library::may_write(&name));
        if name == "to_device" && call.args.len() == 1 && result_used {
            self.note(UseKind::Read, &receiver);
            self.expr(&call.args[0]);
            self.route(call, Route::Bridge);
            return Origin::default();
        }
        if is_path(&call.receiver, "self") {
            call.args.iter().for_each(|argument| self.read(argument));
            let in_loop = self.in_loop;
            self.routes.uses.push(Use {
                kind: UseKind::Method,
                path: vec![name],
                element: None,
                in_loop,
            });
            return Origin::returned();
        }
        if let Some(step) = methods::step(&name, call.args.len()) {
            return self.step(call, step, receiver);
        }
        let arguments: Vec<_> = call
            .args
            .iter()
            .map(|argument| self.expr(argument))
            .collect();
        let is_apply = matches!(
            (name.as_str(), arguments.len()),
            ("apply", 1) | ("apply_t", 2)
        );
        // In `self.rope.apply(&q)`, a `q` that merely came out of a method is not the callee.
        let applied = arguments.first().filter(|module| {
            is_apply
                && module.may_be_child()
                && (receiver.places.is_empty() || !module.places.is_empty())
        });
        if let Some(module) = applied {
            self.note(UseKind::Read, &receiver);
            self.note_call(UseKind::Call, module);
            self.note_loans(std::slice::from_ref(&receiver), module);
            self.route(
                call,
                if receiver.may_be_child() {
                    Route::ApplyEither
                } else {
                    Route::Apply
                },
            );
            return Origin::default();
        }
        arguments
            .iter()
            .for_each(|argument| self.note(UseKind::Read, argument));
        let mut result = Origin::default();
        if methods::views_all(&name) {
            result.views = receiver.held();
        } else if arguments.is_empty() && name != "bias" {
            result.views = receiver
                .places
                .iter()
                .map(|place| (place.clone(), true))
                .collect();
        }
        if !receiver.may_be_child() {
            if name == "i" && !self.frozen && call.args.iter().any(may_be_rows) {
                self.routes.indexings += 1;
                self.route(call, Route::Call);
            }
            return result;
        }
        self.note_loans(&arguments, &receiver);
        let kind = match (arguments.is_empty(), result_used) {
            (true, true) if methods::gives_weight(&name) => UseKind::Read,
            (true, true) => UseKind::Get,
            (true, false) => UseKind::Signal,
            (false, _) => UseKind::Call,
        };
        self.note_call(kind, &receiver);
        self.route(call, Route::Call);
        // An accessor takes nothing, or an index.
        result.returned = call
            .args
            .iter()
            .all(|argument| literal_index(argument).is_some());
        result
    }

    /// Walks the arguments of a method of a container, and gives what they may evaluate to.
    fn arguments(&mut self, call: &ExprMethodCall, contents: &Origin) -> Origin {
        call.args
            .iter()
            .fold(Origin::default(), |origin, argument| {
                origin.or(match argument {
                    Expr::Closure(closure) => self.looped(|walk| walk.closure(closure, contents)),
                    other => self.expr(other),
                })
            })
    }

    fn note_loans(&mut self, arguments: &[Origin], callee: &Origin) {
        for (from, is_by_getter) in arguments.iter().flat_map(Origin::held) {
            for to in callee.places.iter().filter(|to| !to.path.is_empty()) {
                let loan = Loan {
                    from: from.clone(),
                    is_by_getter,
                    to: to.clone(),
                };
                if !self.routes.loans.contains(&loan) {
                    self.routes.loans.push(loan);
                }
            }
        }
    }

    fn note_call(&mut self, kind: UseKind, callee: &Origin) {
        self.note(if self.frozen { UseKind::Read } else { kind }, callee);
    }

    fn route(&mut self, call: &ExprMethodCall, route: Route) {
        if !self.frozen {
            self.routes.calls.insert(call, route);
        }
    }

    fn step(&mut self, call: &ExprMethodCall, step: ContainerMethod, contents: Origin) -> Origin {
        let arguments = self.arguments(call, &contents);
        match step {
            ContainerMethod::Through => contents,
            ContainerMethod::Element => contents.element(match call.args.first() {
                Some(index) => literal_index(index),
                None if call.method.to_string().starts_with("first") => Some(0),
                None => Some(-1),
            }),
            ContainerMethod::Either => contents.or(arguments),
            ContainerMethod::Enumerate => Origin::tuple(vec![Origin::default(), contents]),
            ContainerMethod::Zip => Origin::tuple(vec![contents, arguments]),
            ContainerMethod::Map => {
                if !matches!(call.args.last(), Some(Expr::Closure(_))) {
                    self.note(UseKind::Read, &contents);
                }
                arguments
            }
            ContainerMethod::Inspect => Origin::default(),
            ContainerMethod::Store => {
                if contents.is_inside_child()
                    && is_plain_place(&call.receiver)
                    && call.method != "entry"
                {
                    self.route(call, Route::Call);
                }
                self.store(&call.receiver, arguments);
                Origin::default()
            }
        }
    }
}

/// Whether an index may be, or hold, a reference to a tensor.
fn may_be_rows(index: &Expr) -> bool {
    match crate::routing::parts(index) {
        Some(parts) => parts.into_iter().any(may_be_rows),
        None => matches!(index, Expr::Reference(_) | Expr::Path(_)),
    }
}
