//! Takes parts of values, and follows borrows.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::State;
use crate::domain::{Access, Collection, HOST, Key, Kind, Language, Layers, Source, Sources};
use crate::flow::limits::MAX_NESTING;
use crate::flow::{Val, Viewpoint};
use crate::ids::Src;
use crate::library::Layer;
use crate::program::Ty;

impl State<'_, '_> {
    /// What `key` gave for `owner` before, or else what `make` gives now.
    pub fn recall(&mut self, owner: Src, key: Key, make: impl FnOnce(&mut Self) -> Val) -> Val {
        let known = self.parts.get(&(owner, key)).cloned();
        known.unwrap_or_else(|| {
            let made = make(self);
            self.parts.insert((owner, key), made.clone());
            made
        })
    }

    /// Forgets the parts that were taken from sources that have changed.
    pub fn forget_parts(&mut self, has_changed: impl Fn(&Sources, Src, Key) -> bool) {
        let (known, sources) = (self.parts.len(), &self.sources);
        self.budget.spend(known / 32);
        (self.parts).retain(|(owner, key), _| !has_changed(sources, *owner, *key));
        self.changes += known - self.parts.len();
    }

    pub fn changes(&self) -> usize {
        self.changes
    }

    /// A part of an object that is the same each time `key` asks for it.
    pub fn remembered(
        &mut self,
        (owner, source): (&Ty, Src),
        key: Key,
        ty: &Ty,
        describe: impl FnOnce(&mut Source),
    ) -> Val {
        if matches!(ty, Ty::Plain | Ty::Inert) {
            return Val::Plain;
        }
        self.recall(source, key, |state| {
            let uniform = state.is_uniform(owner, source);
            let parent = state.vary(source, |parent| {
                parent.uniform = uniform;
                parent.familiar |= matches!(owner, Ty::Layer(layer) if layer.is_known());
                describe(parent);
            });
            match key {
                Key::Scalar(number) => state[parent].newest = state[parent].newest.max(number),
                Key::Field(id, at) if state.program.types[id].def.fields[at].skip => {
                    state[parent].unplaced.get_or_insert(parent);
                }
                _ => {}
            }
            let (value, is_many) = (state.instance(ty, parent), state.is_many(source));
            state.renew(&value, |_| is_many, |source| source.many = true)
        })
    }

    pub(super) fn field_of(&mut self, ty: &Ty, source: Src, at: usize) -> Val {
        let (id, arguments) = match ty {
            Ty::Named(id, arguments) if at < self.program.types[*id].fields.len() => {
                (*id, arguments)
            }
            _ => return self.member_of(ty, source, at),
        };
        if let (Viewpoint::Callee(callee), Some(position)) = (self.task.viewpoint, self.position)
            && self[source].kind == Kind::Child
            && callee.fields.contains(&(id, at))
        {
            return Val::Scalar(position);
        }
        let info = &self.program.types[id];
        let (field, inner) = (&info.def.fields[at], info.fields[at].with(arguments));
        self.remembered((ty, source), Key::Field(id, at), &inner, |part| {
            if info.def.variants.is_empty() {
                part.label = format!("{}.{}", part.label, field.name).into();
            }
            part.field = Some((id, at));
            part.unrouted |= field.skip;
            part.follows |= field.follow;
        })
    }

    /// A part of a value whose fields are not known.
    fn member_of(&mut self, ty: &Ty, source: Src, hash: usize) -> Val {
        if !self.program.facts(ty).holds_any() {
            return Val::Plain;
        }
        self.remembered((ty, source), Key::Member(hash), &Ty::Unknown, |part| {
            // A call finds an opaque child by its address, which its parts do not have.
            part.unrouted |= *ty == Ty::Layer(Layer::Opaque);
        })
    }

    /// A number that is equal to no other.
    pub fn scalar(&mut self) -> Src {
        self.apart(HOST, |number| number.kind = Kind::Scalar)
    }

    /// What an index names, or a key of its own if it cannot be recognised again.
    pub fn key(&mut self, index: &Val) -> Key {
        index.key().unwrap_or_else(|| Key::Scalar(self.scalar()))
    }

    /// The element at `key`, of a collection whose elements are described by `element`. `by_position` says that `key`
    /// is a position in a list, and so tells which layer's state is read.
    pub fn pick(&mut self, element: &Val, key: Key, by_position: bool) -> Val {
        let (number, newest) = match key {
            Key::Scalar(identity) => (Val::Scalar(identity), identity),
            Key::Integer(number) => (Val::Integer(number), HOST),
            _ => (Val::Plain, HOST),
        };
        let is_own = match (key, self.task.viewpoint) {
            (Key::Integer(number), Viewpoint::Callee(callee)) => callee.literal == Some(number),
            _ => self.position.map(Key::Scalar) == Some(key),
        };
        element.map(|leaf, listed| match (leaf, leaf.source()) {
            (Val::Counter, _) if !listed => number.clone(),
            (Val::Borrow(_), _) if !listed => leaf.map_places(|place| place.at(key)),
            (_, Some(old)) if self.is_many(old) => {
                // An inner collection stays one, under a name of its own.
                let name = if listed { old } else { self.device(old) };
                let known = self.parts.get(&(name, key)).and_then(Val::source);
                let new = known
                    .filter(|known| self.is_many(*known) == listed)
                    .unwrap_or_else(|| {
                        let new = self.apart(old, |new| {
                            (new.many, new.position) = (listed, (!new.shifted).then_some(key));
                            match new.layers {
                                Layers::All(_) if !by_position => {}
                                Layers::All(_) if is_own => {
                                    (new.kind, new.layers) = (Kind::Argument, Layers::This)
                                }
                                Layers::All(list) => new.layers = Layers::Other(list),
                                _ => {}
                            }
                        });
                        self[new].newest = newest.max(self[old].newest);
                        self.parts.insert((name, key), Val::Tensor(new));
                        new
                    });
                let is_state = self[old].kind == Kind::State;
                leaf.with_source(if is_state { new } else { self.rebase(old, new) })
            }
            _ => leaf.clone(),
        })
    }

    /// Any one element.
    pub fn pick_any(&mut self, element: &Val) -> Val {
        let key = self.key(&Val::Plain);
        self.pick(element, key, true)
    }

    /// Any one item of an aligned iterator, with its position left as a counter.
    pub fn pick_counted(&mut self, item: &Val) -> Val {
        let position = self.scalar();
        let picked = self.pick(item, Key::Scalar(position), true);
        picked.map(|leaf, _| match leaf {
            Val::Scalar(number) if *number == position => Val::Counter,
            _ => leaf.clone(),
        })
    }

    /// The slots that hold a tensor from the layer at `key`, in the list whose elements are `layers`.
    pub fn holders_of_output(&self, layers: Src, key: Key) -> Vec<usize> {
        let part = |owner, key| self.parts.get(&(self.device(owner), key))?.source();
        let output = part(layers, key).and_then(|layer| part(layer, Key::Output));
        let holds = |slot: &usize| matches!(self.slots[*slot], Val::Tensor(own) if Some(self.device(own)) == output);
        (0..self.slots.len()).filter(holds).collect()
    }

    /// Goes on in the knowledge that the device of `moved` is that of `fixed`.
    pub fn identify(&mut self, moved: Src, fixed: Src) {
        for slot in 0..self.slots.len() {
            let known = self.sources.identify(&self.slots[slot], moved, fixed);
            self.slots.set(slot, known);
        }
    }

    /// A lazy cell stands for its contents.
    pub fn opened(&mut self, value: &Val) -> Val {
        let Val::Many(Collection::Cell, contents) = value else {
            return value.clone();
        };
        let key = self.key(&Val::Plain);
        self.pick(contents, key, false)
    }

    /// Takes a step into a value, or extends a borrow by it.
    pub fn project(&mut self, value: &Val, step: Access) -> Val {
        match (value, step) {
            (Val::Borrow(_), _) => value.map_places(|place| place.then(step)),
            (Val::Never, _) => Val::Never,
            (_, Access::Inside) => self.inside_of(value),
            (_, Access::Slice) => self.shift(value),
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
                self.pick(element, key, *kind == Collection::List)
            }
            (Val::Maybe(inner), _) => self.project(inner, step),
            (Val::Blank, _) => Val::Blank,
            (_, Access::Element(Some(key))) if let Some(source) = value.source() => {
                self.recall(source, key, |state| state.unknown_part(value, false))
            }
            _ => self.unknown_part(value, false),
        }
    }

    /// A tuple of the first `count` members of `tuple`, each wrapped, as `unzip` gives.
    pub fn unzip(&mut self, tuple: &Val, count: usize, wrap: fn(Val) -> Val) -> Val {
        let members = (0..count).map(|at| wrap(self.project(tuple, Access::Field(at))));
        Val::Tuple(members.collect())
    }

    /// Some part of a value whose shape does not tell which.
    pub fn unknown_part(&mut self, value: &Val, many: bool) -> Val {
        let sources = self.sources_of(value);
        let Some(&first) = sources.first() else {
            return Val::Plain;
        };
        // A tensor has no parts, so this was something else, such as a slice that was taken for an element.
        if self[first].uniform && value.source().is_some() && !matches!(value, Val::Tensor(_)) {
            return value.clone();
        }
        let part = self.apart(first, |part| {
            (part.many, part.uniform, part.is_guess) = (many, false, true)
        });
        for other in sources {
            self.widen(part, other);
        }
        match self[first].kind {
            Kind::Child => Val::Object(Ty::Unknown, part),
            _ => Val::Opaque(part),
        }
    }

    /// What an `Option` or a `Result` holds. A value that was not known to be one stands for itself.
    pub fn inside_of(&mut self, value: &Val) -> Val {
        match value {
            Val::Maybe(inner) => (**inner).clone(),
            Val::Borrow(_) => self.project(value, Access::Inside),
            Val::Many(Collection::Iter { .. }, item) => self.pick_any(item),
            // A `collect` into a `Result`.
            Val::Many(Collection::List, element) if let Val::Maybe(inner) = &**element => {
                Val::list((**inner).clone())
            }
            other => other.clone(),
        }
    }

    /// `*value`. A call finds an opaque child by address, so dereferencing the child makes its calls unrouted.
    pub fn behind(&mut self, value: &Val) -> Val {
        match value {
            Val::Object(Ty::Layer(Layer::Opaque), child) => {
                value.with_source(self.unrouted(*child))
            }
            other => other.clone(),
        }
    }

    /// What a borrow points to, which may be another borrow.
    pub fn read(&mut self, value: &Val) -> Val {
        self.read_within(value, MAX_NESTING)
    }

    fn read_within(&mut self, value: &Val, hops: usize) -> Val {
        let Val::Borrow(places) = value else {
            return value.clone();
        };
        // A value may hold a borrow of a part of itself.
        let (may_go_on, mut result) = (self.budget.descend(0), Val::Never);
        for place in places.iter().filter(|_| may_go_on) {
            let mut held = self.slots.get(place.slot).cloned().unwrap_or(Val::Never);
            for step in &place.path {
                let owner = self.load_within(&held, hops.saturating_sub(1));
                held = self.project(&owner, *step);
            }
            result = self.either(&result, &held);
        }
        self.budget.ascend();
        result
    }

    pub(super) fn load_within(&mut self, value: &Val, hops: usize) -> Val {
        match value {
            Val::Borrow(_) if self.budget.end_if(hops == 0) => Val::Never,
            Val::Borrow(_) => {
                let held = self.read_within(value, hops);
                self.load_within(&held, hops - 1)
            }
            other => other.clone(),
        }
    }
}

/// Stands for the name of a member whose number is not known.
pub(in crate::flow) fn hash(variant: Option<&str>, name: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    (variant, name).hash(&mut hasher);
    hasher.finish() as usize
}
