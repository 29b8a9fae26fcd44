//! Tells models from the other types that hold weights: servers, pipelines and wrappers of a `VarBuilder`.

use std::collections::HashSet;

use super::{Collection, FnId, Program, Ty, TypeId, reachable};
use crate::ir::{self, Receiver};
use crate::library::Layer;

impl Program<'_> {
    /// The models and their parts. What only holds a model, and has no part in computing with it, is left out.
    pub(super) fn models(&self) -> HashSet<TypeId> {
        let mut makers: index_vec::IndexVec<TypeId, Vec<FnId>> =
            self.types.iter().map(|_| Vec::new()).collect();
        for function in self.functions.indices() {
            let made = match &self.signature(function).output {
                Ty::Maybe(inner) => inner,
                other => other,
            };
            for id in made.candidates() {
                makers[id].extend((!self.is_method(function)).then_some(function));
            }
        }
        let weighted = |id: &TypeId| self.types[*id].facts.is_model;
        let certain = (self.types.indices().filter(weighted))
            .filter(|id| self.is_surely_model(*id, &makers[*id]));
        let mut models = reachable(self, certain.collect(), |_, _| true);
        models.retain(weighted);
        models
    }

    /// Whether the type is a model itself, and not just a holder of one. `makers` are the functions that construct it.
    fn is_surely_model(&self, id: TypeId, makers: &[FnId]) -> bool {
        let info = &self.types[id];
        let has_field =
            |test: &dyn Fn(&Ty) -> bool| info.fields.iter().any(|field| field.any(&test));
        let mut methods = info.functions.iter().copied();
        let computes = methods.clone().any(|method| self.computes(method));
        let holds_model =
            (info.fields.iter()).any(|ty| self.facts(ty).is_model && self.holds_stack(ty));
        if info.is_annotated()
            || makers.iter().any(|maker| self.takes_builder(*maker))
            || !holds_model && info.fields.iter().any(|ty| self.has_own_layers(ty))
            || computes && has_field(&|ty| matches!(ty, Ty::Layer(Layer::Weighted | Layer::Hidden)))
            || info.functions.is_empty() && has_field(&|ty| self.is_list_of_models(ty))
        {
            return true;
        }
        // No loader can build a type that opens a checkpoint itself.
        let mut parameters = (makers.iter()).flat_map(|maker| &self.signature(*maker).parameters);
        let opens_checkpoint = !makers.is_empty()
            && parameters.all(|ty| *ty == Ty::Device || !self.facts(ty).holds_any())
            && (info.fields.iter()).any(|ty| self.facts(ty).is_model);
        // It keeps a tokenizer, a sampler or the like beside a model.
        let is_application = holds_model && has_field(&|ty| matches!(ty, Ty::Inert | Ty::Foreign));
        !opens_checkpoint
            && (computes && !is_application
                || methods.any(|method| is_forward(self.functions[method].def)))
    }

    /// Whether a field is a layer of candle, or a list of blocks. A list of whole models is neither.
    fn has_own_layers(&self, field: &Ty) -> bool {
        field.any(&|ty| {
            matches!(ty, Ty::Layer(Layer::Weighted | Layer::Hidden))
                || self.is_list_of_models(ty) && !self.holds_stack(ty)
        })
    }

    fn is_list_of_models(&self, ty: &Ty) -> bool {
        matches!(ty, Ty::Many(Collection::List | Collection::Map, element) if self.facts(element).is_model)
    }

    /// Whether a type that a field names has a list of blocks somewhere inside.
    fn holds_stack(&self, field: &Ty) -> bool {
        let mut named = Vec::new();
        self.each_named(field, false, &mut |id, _| named.push(id));
        let inside = reachable(self, named, |_, _| true);
        let mut fields = inside.iter().flat_map(|id| &self.types[*id].fields);
        fields.any(|ty| ty.any(&|ty| self.is_list_of_models(ty)))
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

    /// Whether a method makes tensors of tensors, as a model's does.
    fn computes(&self, function: FnId) -> bool {
        let (signature, is_tensor) = (self.signature(function), |ty: &Ty| *ty == Ty::Tensor);
        is_forward(self.functions[function].def)
            || self.is_method(function)
                && signature.output.any(&is_tensor)
                && signature.parameters.iter().any(|ty| ty.any(&is_tensor))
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
            && others
                .iter()
                .all(|at| !self.has_own_layers(&info.fields[*at]))
            && (info.functions.iter()).all(|function| !self.computes(*function))
    }
}

pub(super) fn is_forward(function: &ir::Function) -> bool {
    function.receiver != Receiver::None && matches!(&*function.name, "forward" | "forward_t")
}

/// Whether the type is a map of names to quantized tensors.
fn is_quantized_store(ty: &ir::Type) -> bool {
    (ty.names("HashMap") || ty.names("BTreeMap")) && ty.names("QTensor")
}
