//! Searches a type for the parts that the runtime cannot move.

use std::collections::HashSet;

use super::Obstacle;
use crate::ids::{ScopeId, TypeId};
use crate::ir::Type;
use crate::library::{self, Class, Layer};
use crate::program::{Context, Def, Program, Ty};

/// How the runtime reaches a part of an argument.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    /// It is in a copy, made for the callee.
    pub is_copied: bool,
    /// It is changed where it is, so a reference in it cannot be pointed at a copy.
    pub is_in_place: bool,
    /// It is behind a shared reference, whose cells are written back.
    pub is_borrowed: bool,
}

pub(super) struct Search<'a, 'p> {
    program: &'a Program<'p>,
    pub found: Vec<Obstacle>,
    seen: HashSet<(TypeId, Reach)>,
    /// The types that have been searched for a `Drop`.
    copied: HashSet<TypeId>,
    /// How many more steps the search may take. Without a limit, cyclic aliases would never end.
    fuel: usize,
}

impl<'a, 'p> Search<'a, 'p> {
    pub(super) fn new(program: &'a Program<'p>) -> Self {
        Self {
            program,
            found: Vec::new(),
            seen: HashSet::new(),
            copied: HashSet::new(),
            fuel: 4096,
        }
    }

    pub(super) fn add_if(&mut self, is_met: bool, obstacle: Obstacle) {
        self.found.extend(is_met.then_some(obstacle));
    }

    /// Finds the parts of a type that are not `Shardable`. A trait object counts only if it `is_given` as one.
    pub(super) fn lacks(&mut self, ty: &Ty, is_given: bool) {
        for id in ty.candidates() {
            self.add_if(!self.program.types[id].is_shardable, Obstacle::Lacks(id));
        }
        self.found.extend(match ty {
            Ty::Inert | Ty::Unknown | Ty::Foreign | Ty::Builder => Some(Obstacle::Foreign),
            Ty::Layer(Layer::Hidden | Layer::Opaque) => Some(Obstacle::Hidden),
            Ty::Layer(Layer::Closures) if is_given => Some(Obstacle::Hidden),
            Ty::Bounded(bounds) if is_given && !bounds.is_shardable => Some(Obstacle::Unbounded),
            _ => None,
        });
        ty.parts()
            .iter()
            .for_each(|part| self.lacks(part, is_given));
    }

    pub(super) fn written(
        &mut self,
        written: &'p Type,
        scope: ScopeId,
        context: &Context<'p>,
        mut reach: Reach,
    ) {
        self.fuel = self.fuel.saturating_sub(1);
        if self.fuel == 0 {
            return self.found.push(Obstacle::Foreign);
        }
        let facts = self.program.facts(&self.program.ty(written, context));
        let in_place = Reach {
            is_in_place: true,
            ..reach
        };
        match written {
            Type::Mutable(_) if reach.is_copied => self.found.push(Obstacle::Exclusive),
            _ if !facts.holds_any() && !reach.is_copied => {}
            Type::Reference(_) if !facts.holds_any() => {}
            Type::Reference(_) if reach.is_in_place && facts.tensors && !facts.cells => {
                self.found.push(Obstacle::Borrowed)
            }
            Type::Reference(inner) => {
                reach.is_borrowed = true;
                reach.is_copied = true;
                self.written(inner, scope, context, reach)
            }
            Type::Mutable(inner) => self.written(inner, scope, context, in_place),
            Type::Slice(inner) => self.written(inner, scope, context, reach),
            Type::Tuple(members) => {
                if reach.is_copied && facts.tensors {
                    self.copy_written(written, scope);
                }
                members
                    .iter()
                    .for_each(|member| self.written(member, scope, context, reach));
            }
            Type::Path(path) => {
                let mut inner = reach;
                for def in self.program.resolve(scope, &path.segments) {
                    match def {
                        Def::Type(id) => self.fields(id, reach),
                        Def::Alias(scope, alias) => self.written(
                            &alias.target,
                            scope,
                            &Context::of_impl(scope, &alias.generics),
                            reach,
                        ),
                        Def::Foreign { krate, name, .. } => match library::class(krate, name) {
                            Some((Class::Guard, _)) if reach.is_copied && !self.seen.is_empty() => {
                                self.found.push(Obstacle::Exclusive)
                            }
                            _ if !facts.holds_any() => return,
                            Some((Class::Layer(_), false)) => self.found.push(Obstacle::Hidden),
                            Some((_, false)) => self.found.push(Obstacle::Foreign),
                            Some((Class::Pointer, _)) => inner = in_place,
                            Some((Class::Cell, _)) => (inner, inner.is_copied) = (in_place, false),
                            Some((Class::SharedPointer, _)) => {
                                (inner, inner.is_copied) = (in_place, true);
                                for id in self.program.ty(written, context).candidates() {
                                    let is_shared = !reach.is_borrowed && self.has_own_state(id);
                                    self.add_if(is_shared, Obstacle::Shared(id));
                                }
                            }
                            _ => {}
                        },
                        _ => {}
                    }
                }
                path.arguments
                    .iter()
                    .for_each(|argument| self.written(argument, scope, context, inner));
            }
            Type::Bounded(_) | Type::Function(_) | Type::MutablePointer | Type::Unknown => {}
        }
    }

    pub(super) fn fields(&mut self, id: TypeId, reach: Reach) {
        let info = &self.program.types[id];
        if !info.def.derives
            || info.def.is_manual
            || !info.facts.holds_any()
            || !self.seen.insert((id, reach))
        {
            return;
        }
        if reach.is_copied && self.has_tensors_outside_cells(id) {
            self.copy_type(id);
        }
        let context = Context::of_impl(info.scope, &info.def.generics);
        for (at, (field, ty)) in info.typed().enumerate() {
            if !field.skip {
                self.add_if(ty.any(&Ty::hides_tensors), Obstacle::Hidden);
                self.written(&field.ty, info.scope, &context, reach);
            } else if reach.is_copied
                && !self.can_copy_skipped(&field.ty, ty, info.def.derives_clone)
            {
                self.found.push(Obstacle::Skipped(id, at));
            }
        }
    }

    /// Finds the types with a `Drop` that a copy of this one would have to duplicate.
    fn copy_type(&mut self, id: TypeId) {
        let info = &self.program.types[id];
        if !info.def.derives || self.is_clone(id) || !self.copied.insert(id) {
            return;
        }
        if self.has_drop(id) {
            return self.found.push(Obstacle::Unique(id));
        }
        for field in info.def.fields.iter().filter(|field| !field.skip) {
            self.copy_written(&field.ty, info.scope);
        }
    }

    fn copy_written(&mut self, written: &'p Type, scope: ScopeId) {
        self.fuel = self.fuel.saturating_sub(1);
        let inner = match written {
            _ if self.fuel == 0 => return self.found.push(Obstacle::Foreign),
            Type::Slice(inner) => std::slice::from_ref(&**inner),
            Type::Tuple(members) => members,
            Type::Path(path) => {
                for def in self.program.resolve(scope, &path.segments) {
                    match def {
                        Def::Type(id) => self.copy_type(id),
                        Def::Alias(scope, alias) => self.copy_written(&alias.target, scope),
                        Def::Foreign { krate, name, .. }
                            if matches!(
                                library::class(krate, name),
                                Some((Class::SharedPointer, _))
                            ) =>
                        {
                            return;
                        }
                        _ => {}
                    }
                }
                &path.arguments
            }
            _ => return,
        };
        inner.iter().for_each(|part| self.copy_written(part, scope));
    }

    fn is_clone(&self, id: TypeId) -> bool {
        self.program.types[id].def.derives_clone || !self.program.methods(id, "clone").is_empty()
    }

    fn has_drop(&self, id: TypeId) -> bool {
        !self.program.methods(id, "drop").is_empty()
    }

    fn has_tensors_outside_cells(&self, id: TypeId) -> bool {
        let mut fields = self.program.types[id].fields.iter();
        fields.any(|ty| !ty.is_cell() && self.program.facts(ty).tensors)
    }

    fn can_copy_skipped(&self, written: &Type, ty: &Ty, is_cloned: bool) -> bool {
        let is_borrowed = |part: &Type| matches!(part, Type::Reference(_));
        let lacks_clone = |id: &TypeId| !self.is_clone(*id);
        let is_unique = |part: &Ty| part.candidates().iter().any(lacks_clone) || part.is_erased();
        written.any(&is_borrowed)
            || written.has_shared_pointer()
            || !has_cell(written, ty)
                && (is_cloned || !ty.any(&is_unique) && !written.has_mutable())
    }

    /// Whether a struct has a `Drop`, or a cell that is not behind a pointer of its own, beside tensors outside any
    /// cell.
    fn has_own_state(&self, id: TypeId) -> bool {
        let info = &self.program.types[id];
        let mut fields = info.typed();
        let is_memo = |written: &Type| {
            ["Arc", "Rc", "OnceLock", "OnceCell"]
                .iter()
                .any(|name| written.names(name))
        };
        self.has_tensors_outside_cells(id)
            && (fields.any(|(field, ty)| ty.any(&Ty::is_cell) && !is_memo(&field.ty))
                || self.has_drop(id))
    }
}

/// Whether a field can be changed through a shared reference.
pub(crate) fn has_cell(written: &Type, ty: &Ty) -> bool {
    written.any(&|part| matches!(part, Type::Path(path) if path.last().starts_with("Atomic")))
        || ty.any(&Ty::is_cell)
}
