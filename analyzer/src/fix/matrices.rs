//! Which layers are one weight matrix: linear layers, convolutions, and the types that wrap one.

use crate::apart::{FieldId, Form, form};
use crate::ids::{ScopeId, TypeId};
use crate::ir::{Expr, ExprKind, Type};
use crate::program::{Def, Program, Ty};

/// How many aliases and wrappers deep a type is followed.
const MAX_DEPTH: usize = 8;

/// Whether a field holds one such layer.
pub(super) fn is_in(program: &Program, field: FieldId) -> bool {
    let info = &program.types[field.0];
    form(program, field) == Some(Form::Layer)
        && names_one(program, info.scope, &info.def.fields[field.1].ty, 0)
}

/// Whether a type of the program is one.
pub(super) fn is_wrapper(program: &Program, id: TypeId) -> bool {
    wraps_one(program, id, 0)
}

fn names_one<'p>(program: &Program<'p>, scope: ScopeId, written: &'p Type, depth: usize) -> bool {
    let is_one = |def: Def<'p>| match def {
        Def::Foreign { name, .. } => matches!(
            name,
            "Linear" | "QMatMul" | "Conv1d" | "Conv2d" | "ConvTranspose1d" | "ConvTranspose2d"
        ),
        Def::Alias(scope, alias) => names_one(program, scope, &alias.target, depth + 1),
        Def::Type(id) => wraps_one(program, id, depth + 1),
        _ => false,
    };
    depth < MAX_DEPTH && program.defs_in(scope, written).into_iter().any(is_one)
}

/// Each variant has one such layer, or else a raw weight that the type multiplies by. It may have a bias too.
fn wraps_one(program: &Program, id: TypeId, depth: usize) -> bool {
    let info = &program.types[id];
    let multiplies = || {
        let mut functions = info.functions.iter().map(|id| program.functions[*id].def);
        functions.any(|def| def.has(is_product))
    };
    (0..info.def.variants.len().max(1)).all(|variant| {
        let fields = || info.typed().filter(|(field, _)| field.variant == variant);
        let layers = Vec::from_iter(fields().filter(|(_, ty)| program.facts(ty).weights));
        let tensors = fields().filter(|(_, ty)| ty.has_tensor());
        match (&layers[..], tensors.count()) {
            ([(field, ty)], ..=1) => {
                !matches!(ty, Ty::Many(..)) && names_one(program, info.scope, &field.ty, depth)
            }
            ([], 1..=2) => multiplies(),
            _ => false,
        }
    })
}

fn is_product(expr: &Expr) -> bool {
    let is_one = |name: &str| name.ends_with("matmul") || name.starts_with("conv");
    matches!(&expr.kind, ExprKind::Method(call) if is_one(&call.name))
}
