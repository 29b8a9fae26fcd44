//! What is asked of functions: which a name may mean, and what they take.

use super::{Def, Program, Ty, TypeInfo, reachable};
use crate::domain::Collection;
use crate::ids::{FnId, TypeId};
use crate::ir;
use crate::report::Location;

impl<'p> Program<'p> {
    /// What a path means in a function.
    pub fn meanings(&self, function: FnId, path: &'p ir::Path) -> Vec<Def<'p>> {
        let function = &self.functions[function];
        let owner = function.owner.map(|owner| &self.impls[owner]);
        let outer = owner.map_or(&[][..], |owner| &owner.def.generics);
        let is_generic =
            |name| (function.def.generics.iter().chain(outer)).any(|it| it.name == name);
        let candidates = owner.map_or(Vec::new(), |owner| owner.target.candidates());
        let this = || candidates.iter().copied();
        let mut defs: Vec<_> = match &path.segments[..] {
            [first] if &**first == "Self" => this().map(Def::Type).collect(),
            [first, name] if &**first == "Self" && this().next().is_some() => {
                this().flat_map(|id| self.associated(id, name)).collect()
            }
            [first, name] if is_generic(first.clone()) || &**first == "Self" => {
                vec![Def::Associated(None, name)]
            }
            segments => self.resolve(function.scope, segments),
        };
        defs.retain(|def| !matches!(def, Def::Module(_) | Def::Trait(_)));
        defs.extend(defs.is_empty().then_some(Def::Missing));
        defs
    }

    /// What the paths and the struct literals in a function's body mean.
    pub fn named_by(&self, function: FnId) -> Vec<Def<'p>> {
        let mut defs = Vec::new();
        self.functions[function].def.has(|expr| {
            if let ir::ExprKind::Path(path) | ir::ExprKind::Struct { path, .. } = &expr.kind {
                defs.extend(self.meanings(function, path));
            }
            false
        });
        defs
    }

    /// A type's functions of one name. There are several under `#[cfg]`, or from several traits.
    pub fn methods(&self, ty: TypeId, name: &str) -> Vec<FnId> {
        let found = self.named(&self.types[ty].functions, name);
        // candle gives every `Module` a `forward_t`.
        if found.is_empty() && name == "forward_t" {
            self.methods(ty, "forward")
        } else {
            found
        }
    }

    pub fn named(&self, functions: &[FnId], name: &str) -> Vec<FnId> {
        let is_named = |id: &FnId| *self.functions[*id].def.name == *name;
        functions.iter().copied().filter(is_named).collect()
    }

    /// The functions of a type that take `self`.
    pub fn methods_of(&self, ty: TypeId) -> impl Iterator<Item = FnId> {
        (self.types[ty].functions.iter().copied()).filter(|id| self.is_method(*id))
    }

    /// The methods that a call of `name` on a value of this type may run.
    pub fn targets(&self, ty: &Ty, name: &str) -> Vec<FnId> {
        let types = self.implementors(ty).into_iter();
        let mut targets: Vec<_> = types.flat_map(|id| self.methods(id, name)).collect();
        if let Ty::Bounded(bounds) = ty {
            let traits = bounds.traits.iter().map(|id| &self.traits[*id]);
            let unseen = traits.filter(|info| info.is_open || info.implementors.is_empty());
            targets.extend(unseen.flat_map(|info| self.named(&info.functions, name)));
        }
        targets.retain(|function| self.is_method(*function));
        targets
    }

    /// The output of a method as one of a type's traits declares it, if that hides the real one.
    pub fn erased_output(&self, ty: &Ty, name: &str) -> Option<&Ty> {
        let Ty::Bounded(bounds) = ty else { return None };
        let traits = bounds.traits.iter().map(|id| &self.traits[*id]);
        let mut outputs = traits
            .flat_map(|info| self.named(&info.functions, name))
            .map(|id| &self.signature(id).output);
        outputs.find(|output| output.any(&Ty::is_erased))
    }

    /// The program's methods of this name on types of other crates.
    pub fn extensions(&self, name: &str) -> &[FnId] {
        self.extensions.get(name).map_or(&[], Vec::as_slice)
    }

    /// Its functions of this name in impls of other crates' traits.
    pub fn implicit(&self, name: &str) -> &[FnId] {
        self.implicit.get(name).map_or(&[], Vec::as_slice)
    }

    /// Where a span of a function's code is.
    pub fn locate(&self, function: FnId, span: ir::Span) -> Location {
        Location::new(self.functions[function].file, span)
    }

    /// The type that a function's impl is for.
    pub fn target(&self, function: FnId) -> &Ty {
        self.functions[function]
            .owner
            .map_or(&Ty::Unknown, |owner| &self.impls[owner].target)
    }

    /// Whether a function is in a `#[shardable]` impl.
    pub fn has_attribute(&self, function: FnId) -> bool {
        (self.functions[function].owner).is_some_and(|owner| self.impls[owner].def.shardable)
    }

    /// Whether a function is in an impl that allows a lint.
    pub fn impl_allows(&self, function: Option<FnId>, lint: &str) -> bool {
        let owner = function.and_then(|function| self.functions[function].owner);
        owner.is_some_and(|id| (self.impls[id].def.allow.iter()).any(|(name, _)| **name == *lint))
    }

    /// Whether a function belongs to a type that passes a test.
    pub fn is_of(&self, function: FnId, test: impl Fn(&TypeInfo) -> bool) -> bool {
        let owners = self.target(function).candidates();
        owners.iter().any(|id| test(&self.types[*id]))
    }

    pub fn is_method(&self, function: FnId) -> bool {
        self.functions[function].def.is_method()
    }

    /// Whether a function's argument `at` is state: it is passed by `&mut`, or has tensors behind a lock.
    pub fn takes_state(&self, function: FnId, at: usize) -> bool {
        let written = &self.functions[function].def.parameters[at].ty;
        written.has_mutable() || self.facts(&self.signature(function).parameters[at]).cells
    }

    /// Whether a type is per-layer state: it has lists of tensors and no weights, and layers take it as state. Each
    /// element is then on its layer's device.
    pub fn is_layer_state(&self, id: TypeId) -> bool {
        let states = self.states.get_or_init(|| {
            let mut found = Vec::new();
            let is_of_layer = |function: &FnId| self.facts(self.target(*function)).weights;
            for function in self.functions.indices().filter(is_of_layer) {
                let parameters = self.signature(function).parameters.iter().enumerate();
                let taken = parameters.filter(|(at, _)| self.takes_state(function, *at));
                let held = taken.flat_map(|(_, ty)| self.held_in(ty));
                found.extend(held.filter_map(|(id, listed)| (!listed).then_some(id)));
            }
            reachable(self, found, |_, listed| !listed)
        });
        let is_list =
            |ty: &Ty| matches!(ty, Ty::Many(Collection::List, _)) && self.facts(ty).tensors;
        let facts = self.types[id].facts;
        !facts.weights
            && facts.tensors
            && states.contains(&id)
            && self.has_inside(vec![id], is_list)
    }

    /// The functions that a call of `name` through a type parameter or a trait may run.
    pub fn implementations(&self, name: &str) -> Vec<FnId> {
        let declaring = self
            .traits
            .iter()
            .filter(|info| !self.named(&info.functions, name).is_empty());
        let mut found: Vec<_> = declaring
            .flat_map(|info| &info.implementors)
            .flat_map(|id| self.methods(*id, name))
            .collect();
        found.extend(self.extensions(name));
        found.sort();
        found.dedup();
        found
    }

    /// Whether any file calls a method or a function of this name.
    pub fn mentions(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.called.contains(name))
    }

    /// The functions that name this one by a path.
    pub fn callers(&self, callee: FnId) -> &[FnId] {
        let callers = self.callers.get_or_init(|| {
            let mut callers = std::collections::HashMap::<_, Vec<_>>::new();
            for caller in self.functions.indices() {
                for def in self.named_by(caller) {
                    if let Def::Function(callee) = def {
                        callers.entry(callee).or_default().push(caller);
                    }
                }
            }
            callers.values_mut().for_each(Vec::dedup);
            callers
        });
        callers.get(&callee).map_or(&[], Vec::as_slice)
    }

    /// Whether a function takes no `self`, and gives a value of this type.
    pub fn builds(&self, function: FnId, ty: TypeId) -> bool {
        let is_built = |part: &Ty| part.candidates().contains(&ty);
        !self.is_method(function) && self.signature(function).output.any(&is_built)
    }

    /// The functions that [build](Self::builds) a type, wherever they are written.
    pub fn makers(&self, ty: TypeId) -> impl Iterator<Item = FnId> {
        self.functions
            .indices()
            .filter(move |id| self.builds(*id, ty))
    }

    /// Whether a function loads weights. What it does with them is the loader's concern.
    pub fn is_constructor(&self, function: FnId) -> bool {
        !self.is_method(function)
            && self.takes_builder(function)
            && self.facts(&self.signature(function).output).weights
    }

    /// Whether a function takes a `VarBuilder`, under any name, or a wrapper of one.
    pub fn takes_builder(&self, function: FnId) -> bool {
        // A builder from another crate can be recognised only by its name.
        let is_named = |ty: &ir::Type| matches!(ty, ir::Type::Path(path) if path.last().ends_with("VarBuilder"));
        let mut written = self.functions[function].def.parameters.iter();
        written.any(|parameter| parameter.ty.any(&is_named))
            || self.takes(function, |ty| self.is_builder(ty))
    }

    /// Whether a function takes the header of a GGUF file. The loader gives such a constructor its device too.
    pub fn takes_gguf(&self, function: FnId) -> bool {
        (self.functions[function].def.parameters.iter()).any(|it| it.ty.names("Content"))
    }

    /// Whether the type of one of a function's parameters passes `test`.
    pub fn takes(&self, function: FnId, test: impl FnMut(&Ty) -> bool) -> bool {
        self.signature(function).parameters.iter().any(test)
    }

    /// Whether a function takes or gives a tensor.
    pub fn handles_tensors(&self, function: FnId) -> bool {
        self.takes(function, Ty::has_tensor) || self.signature(function).output.has_tensor()
    }
}

impl Def<'_> {
    /// The type that it makes, and which variant of it.
    pub fn variant(&self) -> Option<(TypeId, usize)> {
        match *self {
            Def::Type(id) => Some((id, 0)),
            Def::Variant(id, variant) => Some((id, variant)),
            _ => None,
        }
    }
}
