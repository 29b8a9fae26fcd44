//! Variables and their parts, as things that can be borrowed and assigned.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, Kind, Place, Source};
use crate::ir::{Expr, ExprKind, Span};
use crate::library::Layer;
use crate::program::Ty;

/// How many references to references are followed.
const MAX_HOPS: usize = 8;

impl<'p> Flow<'_, 'p> {
    /// Puts a value in a slot of its own, and borrows it.
    pub(super) fn lend(&mut self, value: Val) -> Val {
        self.slots.push(value);
        Val::borrow(self.slots.len() - 1)
    }

    pub(super) fn slot(&self, local: u32) -> usize {
        self.frame.base + local as usize
    }

    /// A borrow of what `expr` names, or its value if it names no place.
    pub(super) fn place(&mut self, expr: &'p Expr) -> Val {
        match &expr.kind {
            ExprKind::Local(local) => match &self.slots[self.slot(*local)] {
                held @ Val::Borrow(_) => held.clone(),
                _ => Val::borrow(self.slot(*local)),
            },
            ExprKind::Path(path) => self
                .foreign_static(path, expr.span)
                .unwrap_or_else(|| self.eval(expr)),
            ExprKind::Deref(inner) => {
                let place = self.place(inner);
                match self.load(&place) {
                    opaque @ Val::Object(Ty::Layer(Layer::Opaque), _) => self.behind(opaque),
                    _ => place,
                }
            }
            ExprKind::Field(base, name) => {
                let mut base = self.place(base);
                for _ in 0..MAX_HOPS {
                    let has_field = match self.load(&base) {
                        Val::Record(id, _) | Val::Object(Ty::Named(id, _), _) => {
                            self.program.field(id, 0, name).is_some()
                        }
                        _ => false,
                    };
                    let Some(target) = (!has_field)
                        .then(|| self.dereferenced(&base, expr.span))
                        .flatten()
                    else {
                        break;
                    };
                    base = target;
                }
                let step = self.step_to(&base, None, name);
                self.project(&base, step)
            }
            ExprKind::Index(operands) => {
                let list = self.place(&operands[0]);
                let index = self.eval(&operands[1]);
                self.index(&list, &index, expr.span)
            }
            _ => self.eval(expr),
        }
    }

    /// `list[index]`, as a place if `list` is one.
    pub(super) fn index(&mut self, list: &Val, index: &Val, span: Span) -> Val {
        let whole = self.load(list);
        let mut names = ["index_mut", "index"].into_iter();
        if let Some(name) = names.find(|name| !self.own_methods(&whole, name).is_empty()) {
            let [list, index] = [list, index].map(|value| Arg::new(value.clone(), span));
            return self.invoke(&Invocation::unrouted(&list, name, &[index], span));
        }
        if let Some(target) = self.dereferenced(list, span)
            && matches!(self.load(&target), Val::Many(..))
        {
            return self.index(&target, index, span);
        }
        if matches!(index, Val::Many(Collection::Iter { .. }, _)) && matches!(whole, Val::Many(..))
        {
            return self.project(list, Access::Slice);
        }
        let key = self.key(index);
        self.project(list, Access::Element(Some(key)))
    }

    /// `*value`. A call finds an opaque child by address, so dereferencing the child makes its calls unrouted.
    pub(super) fn behind(&mut self, value: Val) -> Val {
        match value {
            Val::Object(Ty::Layer(Layer::Opaque), child) => {
                value.from(self.sources.vary(child, |target| target.unrouted = true))
            }
            other => other,
        }
    }

    /// The step to a field of a value. `variant` is the name by which a pattern calls it.
    pub(super) fn step_to(&mut self, base: &Val, variant: Option<&str>, name: &str) -> Access {
        let known = match self.load(base) {
            Val::Tuple(_) => name.parse().ok(),
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _) => {
                let variant = self.program.types[id]
                    .def
                    .variants
                    .iter()
                    .position(|known| Some(&**known) == variant);
                self.program.field(id, variant.unwrap_or(0), name)
            }
            _ => None,
        };
        Access::Field(
            known
                .or_else(|| name.parse().ok().filter(|_| variant.is_none()))
                .unwrap_or_else(|| hash(variant, name)),
        )
    }

    /// Takes a step into a value, or extends a borrow by it.
    pub(super) fn project(&mut self, value: &Val, step: Access) -> Val {
        match (value, step) {
            (Val::Borrow(places), _) => Val::Borrow(
                places
                    .iter()
                    .map(|place| Place {
                        slot: place.slot,
                        path: [&place.path[..], &[step]].concat(),
                    })
                    .collect(),
            ),
            (Val::Never, _) => value.clone(),
            (_, Access::Inside) => self.inside_of(value),
            (_, Access::Slice) => self.sources.shift(value),
            (Val::Record(_, parts) | Val::Tuple(parts), Access::Field(at)) if at < parts.len() => {
                parts[at].clone()
            }
            (Val::Object(ty, source), Access::Field(at)) => self.field_of(ty, *source, at),
            (Val::Opaque(source), Access::Field(at)) => self.member_of(&Ty::Unknown, *source, at),
            (Val::Many(Collection::Cell, _), _) => {
                let contents = self.opened(value);
                self.project(&contents, step)
            }
            (Val::Many(kind, element), Access::Element(key)) => {
                let key = key.unwrap_or_else(|| self.key(&Val::Plain));
                self.pick_from(*kind == Collection::List, element, key)
            }
            (Val::Maybe(inner), _) => self.project(inner, step),
            (Val::Blank, _) => Val::Blank,
            (_, Access::Element(Some(key))) if let Some(source) = value.source() => {
                let element = self
                    .parts
                    .get(&(source, key))
                    .cloned()
                    .unwrap_or_else(|| self.unknown_part(value, false));
                self.parts.insert((source, key), element.clone());
                element
            }
            _ => self.unknown_part(value, false),
        }
    }

    /// Some part of a value whose shape does not tell which.
    pub(super) fn unknown_part(&mut self, value: &Val, many: bool) -> Val {
        let sources = self.sources_of(value);
        let Some(&first) = sources.first() else {
            return Val::Plain;
        };
        // A tensor has no parts, so this was something else, such as a slice that was taken for an element.
        if self.sources[first].uniform
            && value.source().is_some()
            && !matches!(value, Val::Tensor(_))
        {
            return value.clone();
        }
        let part = self.opaque(Source {
            many,
            uniform: false,
            ..self.sources[first].clone()
        });
        let Val::Opaque(source) = part else {
            return part;
        };
        for other in sources {
            self.sources.widen(source, other);
        }
        if self.kind(first) == Kind::Child {
            Val::Object(Ty::Unknown, source)
        } else {
            part
        }
    }

    /// What an `Option` or a `Result` holds. A value that was not known to be one stands for itself.
    pub(super) fn inside_of(&mut self, value: &Val) -> Val {
        match value {
            Val::Maybe(inner) => (**inner).clone(),
            Val::Borrow(_) => self.project(value, Access::Inside),
            Val::Many(Collection::Iter { .. }, item) => self.pick_any(item),
            // A `collect` into a `Result`.
            Val::Many(Collection::List, element) => match &**element {
                Val::Maybe(inner) => Val::list((**inner).clone()),
                _ => value.clone(),
            },
            other => other.clone(),
        }
    }

    /// What a borrow points to, which may be another borrow.
    pub(super) fn read(&mut self, value: &Val) -> Val {
        self.read_within(value, MAX_HOPS)
    }

    fn read_within(&mut self, value: &Val, hops: usize) -> Val {
        let Val::Borrow(places) = value else {
            return value.clone();
        };
        // A value may hold a borrow of a part of itself.
        if self.depth > super::MAX_DEPTH || self.steps >= super::MAX_STEPS {
            self.give_up();
            return Val::Never;
        }
        let mut result = Val::Never;
        self.depth += 1;
        for place in places.iter() {
            let mut held = self.slots.get(place.slot).cloned().unwrap_or(Val::Never);
            for step in &place.path {
                let owner = self.load_within(&held, hops.saturating_sub(1));
                held = self.project(&owner, *step);
            }
            result = if places.len() == 1 {
                held
            } else {
                self.either(&result, &held)
            };
        }
        self.depth -= 1;
        result
    }

    /// The value behind any borrows.
    pub(super) fn load(&mut self, value: &Val) -> Val {
        self.load_within(value, MAX_HOPS)
    }

    fn load_within(&mut self, value: &Val, hops: usize) -> Val {
        match value {
            Val::Borrow(_) if hops == 0 => {
                self.give_up();
                Val::Never
            }
            Val::Borrow(_) => {
                let held = self.read_within(value, hops);
                self.load_within(&held, hops - 1)
            }
            other => other.clone(),
        }
    }
}

/// Stands for the name of a member whose number is not known.
pub(super) fn hash(variant: Option<&str>, name: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    (variant, name).hash(&mut hasher);
    hasher.finish() as usize
}
