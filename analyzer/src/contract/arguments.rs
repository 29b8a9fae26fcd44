//! Which arguments the runtime can move to a callee.

use super::Obstacle;
use super::search::{Reach, Search, has_cell};
use crate::flow::Sent;
use crate::ids::{FnId, TypeId};
use crate::ir::Type;
use crate::library::{self, Bound, Layer};
use crate::program::{Program, Ty};

/// Every reason why the runtime cannot move `argument`. `parameter` is the callee and the argument's position.
/// `is_watched` means that the call is also given a closure, or the same value again.
pub(crate) fn obstacles(
    program: &Program,
    parameter: Option<(FnId, usize)>,
    argument: &Sent,
    is_watched: bool,
) -> Vec<Obstacle> {
    let given = &argument.types;
    let (mut search, mut reach) = (Search::new(program), Reach::default());
    let parameter =
        parameter.filter(|(function, at)| *at < program.signature(*function).parameters.len());
    let declared = parameter.map(|(function, at)| &program.signature(function).parameters[at]);
    // The runtime goes by the argument's own type, and a generic parameter says little about that type.
    let is_generic = declared.is_none_or(|ty| ty.any(&Ty::is_erased));
    if let (Some((function, at)), Some(declared)) = (parameter, declared) {
        let (info, context) = (&program.functions[function], program.context(function));
        let written = &info.def.parameters[at].ty;
        search.lacks(declared, false);
        search.written(written, info.scope, &context, reach);
        // The items of a collection that is known only by its traits.
        let generics = (info.def.generics.iter()).filter(|generic| written.names(&generic.name));
        let own = match written {
            Type::Bounded(bounds) => &bounds[..],
            _ => &[],
        };
        let bounds = generics.flat_map(|generic| &generic.bounds).chain(own);
        let bounds = bounds.filter(|it| library::bound("", it.last()) != Some(Bound::Callable));
        for item in bounds.flat_map(|bound| &bound.arguments) {
            search.written(item, info.scope, &context, reach);
        }
        let is_erased = |ty: &Ty| matches!(ty, Ty::Bounded(bounds) if bounds.is_shardable);
        let is_borrowed = |inner: &Type| matches!(inner, Type::Reference(_));
        let is_wrapped = match written {
            Type::Reference(inner) | Type::Mutable(inner) => inner.any(&is_borrowed),
            other => other.any(&is_borrowed) && !argument.is_unpacked,
        };
        search.add_if(is_wrapped && given.iter().any(is_erased), Obstacle::Wrapped);
        let is_closure = |ty: &Ty| *ty == Ty::Layer(Layer::Closures);
        let is_unbounded = declared.any(&|ty| ty.is_unbounded() && !is_closure(ty));
        search.add_if(argument.may_be_erased && is_unbounded, Obstacle::Unbounded);
        search.add_if(
            argument.may_be_erased && declared.any(&is_closure),
            Obstacle::Hidden,
        );
        reach.is_in_place = matches!(written, Type::Mutable(_));
        (reach.is_copied, reach.is_borrowed) = [matches!(written, Type::Reference(_)); 2].into();
    }
    for ty in given.iter().filter(|ty| is_generic || **ty != Ty::Unknown) {
        search.lacks(ty, true);
        for id in ty.candidates().into_iter().filter(|_| is_generic) {
            search.fields(id, reach);
        }
    }
    let types = (declared.into_iter().chain(given)).flat_map(|ty| program.named_in(ty));
    let has_cells = |id: TypeId| (program.types[id].typed()).any(|(it, ty)| has_cell(&it.ty, ty));
    if is_watched
        && (declared.is_some_and(|ty| program.facts(ty).cells)
            || program.inside(types).into_iter().any(has_cells))
    {
        search.found.push(Obstacle::Watched);
    }
    search.found
}
