//! Tells the models that a loader can build from the other outermost types with weights.

use crate::ir::{Receiver, Type};
use crate::library;
use crate::program::{Def, Program, ScopeId, TypeId};

#[derive(PartialEq, Eq)]
pub(super) enum Root {
    Model,
    /// It hands out weights, or helps a constructor to ask for them.
    Builder,
    /// Its constructors take quantized files, and none takes candle-nn's `VarBuilder`.
    Gguf,
}

pub(super) fn classify(program: &Program, id: TypeId) -> Root {
    let info = &program.types[id];
    let holds_builder = info
        .def
        .fields
        .iter()
        .any(|field| field.ty.names("VarBuilder"));
    if is_quantized_builder(program, id)
        || holds_builder && info.fields.iter().all(|ty| !program.facts(ty).tensors)
    {
        return Root::Builder;
    }
    let constructors = info
        .functions
        .iter()
        .map(|id| &program.functions[*id])
        .filter(|function| function.def.receiver == Receiver::None);
    let mut taken = Vec::new();
    for function in constructors {
        function
            .def
            .parameters
            .iter()
            .for_each(|parameter| meanings(program, function.scope, &parameter.ty, &mut taken));
    }
    let is_builder = |def: &Def| matches!(def, Def::Foreign { krate, name: "VarBuilder", .. } if library::is_candle(krate));
    let is_quantized = |def: &Def| match *def {
        Def::Foreign { owner, .. } => matches!(owner, "gguf_file" | "ggml_file"),
        Def::Type(id) => is_quantized_builder(program, id),
        _ => false,
    };
    if taken.iter().any(is_quantized) && !taken.iter().any(is_builder) {
        Root::Gguf
    } else {
        Root::Model
    }
}

/// Whether the type is a map of names to quantized tensors.
fn is_quantized_builder(program: &Program, id: TypeId) -> bool {
    let is_store = |ty: &Type| (ty.names("HashMap") || ty.names("BTreeMap")) && ty.names("QTensor");
    program.types[id]
        .def
        .fields
        .iter()
        .any(|field| is_store(&field.ty))
}

fn meanings<'p>(
    program: &Program<'p>,
    scope: ScopeId,
    written: &'p Type,
    found: &mut Vec<Def<'p>>,
) {
    match written {
        Type::Reference(inner) | Type::Mutable(inner) => meanings(program, scope, inner, found),
        Type::Path(path) => found.extend(program.resolve(scope, &path.segments)),
        _ => {}
    }
}
