//! Sends a method call to the code that knows its receiver.

use super::source::{Kind, Source};
use super::value::Val;
use super::{Arg, Flow};
use crate::ir::{self, ExprKind, MethodCall, Receiver, Span};
use crate::program::{Collection, Ty};
use crate::routing::Route;

/// An evaluated method call.
#[derive(Clone)]
pub(super) struct Invocation<'c> {
    /// The receiver as a value. It is a borrow only if the code made one.
    pub receiver: Arg,
    /// The receiver as something to assign to.
    pub place: Val,
    pub name: &'c str,
    pub turbofish: Option<&'c ir::Type>,
    pub arguments: &'c [Arg],
    pub route: Option<Route>,
    pub unmoved: &'c [usize],
    pub span: Span,
}

impl<'c> Invocation<'c> {
    pub fn unrouted(receiver: &Arg, name: &'c str, arguments: &'c [Arg], span: Span) -> Self {
        Self {
            receiver: receiver.clone(),
            place: receiver.value.clone(),
            name,
            turbofish: None,
            arguments,
            route: None,
            unmoved: &[],
            span,
        }
    }

    /// The receiver, then the arguments.
    pub fn operands(&self, receiver: &Val) -> Vec<Arg> {
        [
            &[Arg {
                value: receiver.clone(),
                span: self.receiver.span,
            }],
            self.arguments,
        ]
        .concat()
    }
}

impl<'p> Flow<'_, 'p> {
    pub(super) fn method_expr(&mut self, call: &'p MethodCall, span: Span) -> Val {
        let place = self.place(&call.receiver);
        let value = match call.receiver.kind {
            ExprKind::Local(local) => self.slots[self.slot(local)].clone(),
            ExprKind::Field(..) | ExprKind::Index(_) | ExprKind::Deref(_) => {
                let held = self.read(&place);
                self.note_weights(&held, call.receiver.span)
            }
            _ => self
                .foreign_static(&call.receiver)
                .unwrap_or_else(|| place.clone()),
        };
        let arguments = self.operands(&call.arguments);
        // The subject's impls count as `#[shardable]`: one that lacks it is one mistake, reported apart.
        let is_rewritten = self.task.subject.is_some() && self.frame.site.is_none();
        // A bridge is a bridge with or without it. Only its order depends on the attribute.
        let owner = self.program.functions[self.frame.function].owner;
        let is_ordered = owner.is_some_and(|owner| self.program.impls[owner].def.shardable);
        let value = self.invoke(&Invocation {
            receiver: Arg {
                value,
                span: call.receiver.span,
            },
            place,
            name: &call.name,
            turbofish: call.turbofish.as_ref(),
            arguments: &arguments,
            route: call.route.filter(|route| {
                if *route == Route::Bridge {
                    is_ordered
                } else {
                    is_rewritten
                }
            }),
            unmoved: &call.unmoved,
            span,
        });
        self.bounded(value)
    }

    pub(super) fn invoke(&mut self, call: &Invocation) -> Val {
        if !self.live {
            return Val::Never;
        }
        let this = self.load(&call.receiver.value);
        let known = match &this {
            Val::Record(id, _) => self.program.methods(*id, call.name),
            Val::Object(ty, _) => self.targets(ty, call.name),
            _ => Vec::new(),
        };
        if known.is_empty()
            && let Some(value) = self.any_value_method(&this, call)
        {
            return value;
        }
        let value = match &this {
            Val::Never => Some(Val::Never),
            Val::Object(ty, source)
                if self.kind(*source) == Kind::Child && self.program.facts(ty).holds_any() =>
            {
                Some(self.call_child(ty, *source, &known, call))
            }
            Val::Object(Ty::Layer(layer), source) => Some(self.layer_method(*layer, *source, call)),
            Val::Record(..) | Val::Object(..) if !known.is_empty() => {
                let is_mutable = known.iter().any(|function| {
                    self.program.functions[*function].def.receiver == Receiver::Mutable
                });
                let receiver = match &call.place {
                    Val::Borrow(_) if is_mutable => call.place.clone(),
                    _ => this.clone(),
                };
                Some(self.call_any(&known, &call.operands(&receiver), call.span))
            }
            Val::Record(id, _) if !self.program.methods(*id, "next").is_empty() => {
                self.iterator_method(call)
            }
            Val::Tensor(source) => self.tensor_method(*source, call),
            Val::Device(_) => self.device_method(call),
            Val::Maybe(_) => self
                .option_method(call)
                .or_else(|| self.through_option(&this, call)),
            Val::Many(Collection::Cell, contents) => Some(self.cell_method(contents, call)),
            Val::Many(Collection::Iter { .. }, _) => self
                .iterator_method(call)
                .or_else(|| self.option_method(call)),
            Val::Many(kind, element) => self
                .collection_method(*kind, element, call)
                .or_else(|| self.iterator_method(call))
                .or_else(|| self.option_method(call)),
            Val::Opaque(source) => self.opaque_method(*source, call),
            Val::Lost if call.name == "to_device" => self.bridge(&this, call),
            Val::Lost => None,
            _ if this.is_scalar() => self.plain_method(call),
            _ => None,
        };
        value.unwrap_or_else(|| self.unknown_method(&this, call))
    }

    /// Methods that any value has, through its references and pointers.
    fn any_value_method(&mut self, this: &Val, call: &Invocation) -> Option<Val> {
        if matches!(this, Val::Many(Collection::Cell, _)) && call.name.starts_with("borrow") {
            return None;
        }
        Some(match (call.name, call.arguments) {
            (
                "clone" | "to_owned" | "into_owned" | "as_ref" | "as_deref" | "as_slice" | "borrow"
                | "deref" | "into" | "to_vec" | "into_boxed_slice" | "into_vec" | "cloned"
                | "copied",
                [],
            ) => this.map(false, &mut |leaf, listed| match leaf {
                Val::Borrow(_) if !listed => self.load(leaf),
                _ => leaf.clone(),
            }),
            ("try_into", []) => Val::maybe(this.clone()),
            (
                "as_mut" | "as_deref_mut" | "as_mut_slice" | "borrow_mut" | "deref_mut" | "by_ref",
                [],
            ) => call.place.clone(),
            ("clone_from", [other]) => {
                let other = self.load(&other.value);
                self.write(&call.place, other, call.span);
                Val::Plain
            }
            ("device_of", [child]) => {
                let child = self.load(&child.value);
                Val::Device(child.source()?)
            }
            // The other methods of `Loaded`.
            ("plan" | "input_device" | "vars" | "named_vars", [])
                if matches!(this, Val::Object(Ty::Named(..), _)) && self.task.subject.is_none() =>
            {
                let source = self.source(
                    Kind::Unknown,
                    format!("`.{}()`", call.name).into(),
                    call.span,
                );
                Val::Opaque(source)
            }
            // `Loader::load`, which gives what its constructor builds.
            ("load", [constructor])
                if matches!(constructor.value, Val::Callable(_))
                    && !matches!(this, Val::Record(..) | Val::Object(..)) =>
            {
                self.call_back(&constructor.value, call.span)
            }
            _ => return None,
        })
    }

    /// `Option<&M>` is a module too.
    fn through_option(&mut self, this: &Val, call: &Invocation) -> Option<Val> {
        let [input, ..] = call.arguments else {
            return None;
        };
        matches!(call.name, "forward" | "forward_t").then(|| {
            let receiver = Arg {
                value: self.inside_of(this),
                span: call.receiver.span,
            };
            let unchanged = Val::maybe(self.load(&input.value));
            self.perhaps(unchanged, |flow| {
                flow.invoke(&Invocation {
                    place: receiver.value.clone(),
                    receiver: receiver.clone(),
                    ..call.clone()
                })
            })
        })
    }

    fn plain_method(&mut self, call: &Invocation) -> Option<Val> {
        match (call.name, call.arguments) {
            ("then", [function]) => {
                return Some(Val::maybe(
                    self.perhaps(Val::Never, |flow| flow.call_with(function, [])),
                ));
            }
            // A lock that `Default` made, whose contents are not followed.
            ("lock" | "try_lock" | "read" | "write", []) => {
                let source = Source::new(Kind::Unknown, "a lock".into(), self.locate(call.span));
                return Some(Val::maybe(self.opaque(Source {
                    many: true,
                    ..source
                })));
            }
            ("then_some", [value]) => return Some(Val::maybe(value.value.clone())),
            ("iter" | "into_iter" | "enumerate" | "zip" | "chain", _) => {
                return self.iterator_method(call);
            }
            _ => {}
        }
        let is_given_any = call.arguments.iter().any(|argument| {
            self.carries(&argument.value)
                || argument.value.any(&|part| matches!(part, Val::Callable(_)))
        });
        if !is_given_any {
            return self
                .program
                .extensions(call.name)
                .is_empty()
                .then_some(Val::Plain);
        }
        // It may be a collection that `Default` made.
        self.iterator_method(call)
            .or_else(|| self.option_method(call))
            .or_else(|| self.collection_method(Collection::List, &Val::Never, call))
    }

    /// A value of an unknown type is taken for whatever has a method of this name.
    fn opaque_method(&mut self, source: usize, call: &Invocation) -> Option<Val> {
        match call.name {
            "len" | "is_empty" | "is_some" | "is_none" | "is_ok" | "is_err" => Some(Val::Plain),
            "unwrap" | "expect" | "map_err" | "context" | "with_context" | "ok" => {
                Some(Val::Opaque(source))
            }
            "get" | "first" | "last" | "flatten" | "sum" | "max" | "min" => {
                Some(self.unknown_part(&Val::Opaque(source), false))
            }
            "iter" | "into_iter" | "enumerate" | "zip" | "chain" | "rev" | "map" | "collect" => {
                self.iterator_method(call)
            }
            _ => self
                .tensor_method(source, call)
                .or_else(|| self.device_method(call)),
        }
    }

    pub(super) fn unknown_method(&mut self, this: &Val, call: &Invocation) -> Val {
        let fits = |function: &usize| {
            let info = &self.program.functions[*function];
            let fits = match info.owner.map(|owner| &self.program.impls[owner].target) {
                // A trait's default, or an impl for every type.
                None | Some(Ty::Bounded(_)) => !matches!(this, Val::Opaque(_)),
                Some(Ty::Plain | Ty::Inert) => this.is_scalar(),
                Some(target) => matches!(
                    (target, this),
                    (Ty::Tensor, Val::Tensor(_))
                        | (Ty::Device, Val::Device(_))
                        | (Ty::Many(..), Val::Many(..))
                        | (Ty::Maybe(_), Val::Maybe(_))
                        | (Ty::Tuple(_), Val::Tuple(_))
                ),
            };
            fits && info.def.receiver != Receiver::None
                && info.def.parameters.len() == call.arguments.len()
        };
        let extensions: Vec<_> = self
            .program
            .extensions(call.name)
            .iter()
            .copied()
            .filter(fits)
            .collect();
        if !extensions.is_empty() && *this != Val::Lost {
            return self.call_any(&extensions, &call.operands(this), call.span);
        }
        let holds_any = call.operands(this).iter().any(|operand| {
            self.carries(&operand.value) || matches!(operand.value, Val::Callable(_))
        });
        if !holds_any && !matches!(this, Val::Record(..) | Val::Object(..)) {
            return Val::Plain;
        }
        // A tensor is a handle that methods do not replace. Anything else may be changed.
        let receiver = if matches!(this, Val::Tensor(_) | Val::Device(_) | Val::Opaque(_)) {
            this
        } else {
            &call.place
        };
        self.unknown_call(
            &format!("`.{}()`", call.name),
            &call.operands(receiver),
            call.span,
        )
    }
}
