//! Tells models from the other types that hold weights: servers, pipelines and wrappers of a `VarBuilder`.

use std::collections::HashSet;

use index_vec::{IndexVec, index_vec};

use super::{Program, Ty, reachable};
use crate::domain::Collection;
use crate::ids::{FnId, TypeId};
use crate::ir;

/// What the program does with one type.
#[derive(Clone, Default)]
struct Uses {
    /// The functions that construct it.
    makers: Vec<FnId>,
    /// Whether a function takes it by `&mut`.
    is_changed: bool,
    /// Whether a function with `forward` in its name takes it first.
    is_run: bool,
    /// Whether it is in a field of a type.
    is_held: bool,
}

impl Program<'_> {
    /// The models and their parts. What only holds a model, and has no part in computing with it, is left out.
    pub(super) fn models(&self) -> HashSet<TypeId> {
        let weighted =
            |id: &TypeId| self.types[*id].facts.is_model && !self.types[*id].facts.loaded;
        let uses = self.uses();
        let certain = (self.types.indices().filter(weighted))
            .filter(|id| !self.is_view(*id) && self.is_surely_model(*id, &uses[*id].makers));
        let mut models = self.inside(certain);
        models.retain(weighted);
        models
    }

    /// Finds weights in structs of plain tensors, which only the model around them tells from tables and caches.
    pub(super) fn find_raw_weights(&mut self) {
        let (uses, mut found) = (self.uses(), Vec::new());
        let may_be_model = |id: &TypeId| !self.types[*id].is_builder && !self.is_view(*id);
        for id in self.types.indices().filter(may_be_model) {
            let own = &uses[id];
            let is_evident = self.has_forward(id) || self.is_loaded(&own.makers);
            let computes = !own.is_changed && self.computes(id);
            if (is_evident || own.is_run || computes || self.types[id].def.is_split())
                && !self.holds_stack(vec![id])
            {
                found.extend(reachable(self, self.raw_layers(id, &uses), |part, _| {
                    !uses[part].is_changed
                }));
                found.extend((is_evident && !own.is_held).then_some(id));
            }
        }
        found.retain(|id| self.has_tensor(*id));
        for id in found {
            let facts = &mut self.types[id].facts;
            facts.weights = true;
            // One file proves nothing, since the code that changes a cache may be in another.
            facts.is_model |= !self.is_fragment;
        }
        self.gather_facts();
    }

    /// Whether the type only borrows its weights, so that no loader can build it.
    fn is_view(&self, id: TypeId) -> bool {
        let info = &self.types[id];
        let owns = |(field, ty): (&ir::Field, &Ty)| {
            let is_borrowed = matches!(field.ty, ir::Type::Reference(_) | ir::Type::Mutable(_));
            !is_borrowed && *ty != Ty::Device && self.facts(ty).holds_any()
        };
        !info.is_annotated() && !info.typed().any(owns)
    }

    fn uses(&self) -> IndexVec<TypeId, Uses> {
        let mut uses = index_vec![Uses::default(); self.types.len()];
        for (function, info) in self.functions.iter_enumerated() {
            let (signature, is_method) = (self.signature(function), self.is_method(function));
            let made = match &signature.output {
                Ty::Maybe(inner) => inner,
                other => other,
            };
            for id in made.candidates() {
                uses[id].makers.extend((!is_method).then_some(function));
            }
            let this = (self.target(function), info.def.changes_self());
            let others = (signature.parameters.iter().enumerate())
                .map(|(at, ty)| (ty, self.takes_state(function, at)));
            let taken = is_method.then_some(this).into_iter().chain(others);
            for (at, (ty, is_changed)) in taken.enumerate() {
                for id in ty.candidates() {
                    uses[id].is_changed |= is_changed;
                    uses[id].is_run |=
                        at == 0 && (is_method || !is_changed) && info.def.name.contains("forward");
                }
            }
        }
        for (part, _) in self.types.indices().flat_map(|id| self.children(id)) {
            uses[part].is_held = true;
        }
        uses
    }

    /// The structs that a model has lists of, but for its caches and tables.
    fn raw_layers(&self, model: TypeId, uses: &IndexVec<TypeId, Uses>) -> Vec<TypeId> {
        // The layers of a model inside this one are that model's to find.
        let inside = reachable(self, vec![model], |part, is_listed| {
            !is_listed && !self.types[part].facts.is_model && !uses[part].is_changed
        });
        // In a model that has other weights, a struct of tensors that computes may be a rotary table and no layer.
        let may_be_table = |id: TypeId| self.types[model].facts.is_model && self.computes(id);
        let is_layer =
            |id: TypeId| self.has_forward(id) || !uses[id].is_changed && !may_be_table(id);
        let fields = inside.iter().flat_map(|part| &self.types[*part].fields);
        let held = (fields.filter(|ty| !ty.any(&Ty::is_cell))).flat_map(|ty| self.held_in(ty));
        Vec::from_iter(held.filter_map(|(id, listed)| (listed && is_layer(id)).then_some(id)))
    }

    /// Whether the type, or one inside it, has a field that is just a tensor.
    fn has_tensor(&self, id: TypeId) -> bool {
        (self.inside([id]).iter()).any(|part| self.types[*part].fields.contains(&Ty::Tensor))
    }

    fn has_forward(&self, id: TypeId) -> bool {
        (self.types[id].functions.iter()).any(|method| is_forward(self.functions[*method].def))
    }

    fn is_loaded(&self, makers: &[FnId]) -> bool {
        makers.iter().any(|maker| self.takes_builder(*maker))
    }

    /// Whether the type is a model itself, and not just a holder of one. `makers` are the functions that construct it.
    fn is_surely_model(&self, id: TypeId, makers: &[FnId]) -> bool {
        let info = &self.types[id];
        let computes = self.computes(id);
        let has_forward = self.has_forward(id);
        let holds_model = info.has_field(|ty| self.holds_stack(self.implementors(ty)));
        let has_list = info.has_field(|ty| self.is_list_of_models(ty));
        if info.is_annotated()
            || self.is_loaded(makers)
            || info.has_field(|ty| self.is_list_of_blocks(ty))
            || info.has_field(Ty::is_weighted_layer) && (computes || !holds_model)
            || has_list && (has_forward || info.functions.is_empty())
        {
            return true;
        }
        // No loader can build a type that opens a checkpoint itself.
        let mut parameters = (makers.iter()).flat_map(|maker| &self.signature(*maker).parameters);
        let opens_checkpoint = !makers.is_empty()
            && parameters.all(|ty| *ty == Ty::Device || !self.facts(ty).holds_any())
            && (info.fields.iter()).any(|ty| self.facts(ty).is_model);
        // It keeps a tokenizer, a sampler or the like beside a model.
        let is_application =
            holds_model && info.has_field(|ty| matches!(ty, Ty::Inert | Ty::Foreign));
        !opens_checkpoint && (computes && !is_application || has_forward)
    }

    fn is_list_of_models(&self, ty: &Ty) -> bool {
        matches!(ty, Ty::Many(Collection::List | Collection::Map, element) if self.facts(element).is_model)
    }

    /// Whether the type is a list of the parts of one model. A list whose elements all have stacks of their own is a
    /// list of complete models, and does not count.
    fn is_list_of_blocks(&self, ty: &Ty) -> bool {
        let (mut named, has_stack) = (self.named_in(ty), |id: &TypeId| self.holds_stack(vec![*id]));
        named.retain(|id| self.types[*id].facts.is_model);
        self.is_list_of_models(ty) && (named.is_empty() || !named.iter().all(has_stack))
    }

    /// Whether one of the types has a list of blocks somewhere inside.
    fn holds_stack(&self, types: Vec<TypeId>) -> bool {
        self.has_inside(types, |ty| self.is_list_of_models(ty))
    }

    /// The types that only carry weights to a constructor, as the settings of a layer do.
    pub(super) fn settings(&self) -> HashSet<TypeId> {
        let is_maker = |function: &FnId| {
            !self.is_method(*function) && self.facts(&self.signature(*function).output).is_model
        };
        let parameters = (self.functions.indices().filter(is_maker))
            .flat_map(|maker| &self.signature(maker).parameters);
        let has_code = |id: &TypeId| {
            let mut functions = self.types[*id].functions.iter();
            self.types[*id].is_annotated()
                || functions.any(|function| {
                    self.is_method(*function) && self.handles_tensors(*function)
                        || self.is_constructor(*function)
                })
        };
        parameters
            .flat_map(Ty::candidates)
            .filter(|id| !has_code(id))
            .collect()
    }

    /// Whether a method of the type makes tensors of tensors, as a model's does.
    fn computes(&self, id: TypeId) -> bool {
        self.has_forward(id)
            || self.methods_of(id).any(|method| {
                self.signature(method).output.has_tensor() && self.takes(method, Ty::has_tensor)
            })
    }

    /// Whether the type hands out weights to constructors.
    pub fn is_builder(&self, ty: &Ty) -> bool {
        ty.any(&|ty| {
            *ty == Ty::Builder || ty.candidates().iter().any(|id| self.types[*id].is_builder)
        })
    }

    /// Whether a type holds a `VarBuilder`, or quantized tensors by name, and no layer. Its fields' facts must be
    /// known.
    pub(super) fn wraps_builder(&self, id: TypeId) -> bool {
        let info = &self.types[id];
        let is_store = |at: &usize| {
            self.is_builder(&info.fields[*at]) || is_quantized_store(&info.def.fields[*at].ty)
        };
        let (stores, others): (Vec<_>, Vec<_>) = (0..info.fields.len()).partition(is_store);
        !stores.is_empty()
            && !info.is_annotated()
            && others.iter().all(|at| {
                !info.fields[*at].any(&|ty| ty.is_weighted_layer() || self.is_list_of_blocks(ty))
            })
            && !self.computes(id)
    }
}

pub(super) fn is_forward(function: &ir::Function) -> bool {
    function.is_method() && matches!(&*function.name, "forward" | "forward_t")
}

/// Whether the type is a map of names to quantized tensors.
fn is_quantized_store(ty: &ir::Type) -> bool {
    (ty.names("HashMap") || ty.names("BTreeMap")) && ty.names("QTensor")
}
