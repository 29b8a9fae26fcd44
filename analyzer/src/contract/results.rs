//! Which results the runtime can move back to a caller.

use super::Obstacle;
use super::search::{Reach, Search};
use crate::domain::Collection;
use crate::ids::{FnId, ScopeId};
use crate::ir::{Generic, Parameter, Path, Type};
use crate::library;
use crate::program::{Def, Program, Ty};

/// Every reason why the runtime cannot move what a method returns.
pub(crate) fn result_obstacles(program: &Program, function: FnId) -> Vec<Obstacle> {
    let (info, context) = (&program.functions[function], program.context(function));
    let (mut search, mut written) = (Search::new(program), &info.def.output);
    if let Type::Path(path) = written
        && let Some((value, error)) = result_parts(program, info.scope, path, 0)
    {
        search.add_if(!error, Obstacle::Error);
        written = value;
    }
    let ty = program.ty(written, &context);
    let is_lazy = |part: &Ty| matches!(part, Ty::Many(Collection::Iter { .. }, _));
    search.add_if(ty.any(&is_lazy), Obstacle::Hidden);
    if ty != Ty::Unknown && program.facts(&ty).holds_any() {
        search.lacks(&ty, true);
        let reach = Reach {
            is_in_place: true,
            ..Reach::default()
        };
        search.written(written, info.scope, &context, reach);
    }
    // The lint has its own words only for a missing derive and for the error type, so the other obstacles become one.
    let mut found = Vec::new();
    for obstacle in search.found {
        let obstacle = match obstacle {
            Obstacle::Lacks(_) | Obstacle::Error => obstacle,
            _ => Obstacle::Foreign,
        };
        found.extend((!found.contains(&obstacle)).then_some(obstacle));
    }
    found
}

/// The results that the runtime brings back from a child that is apart. `T` is a `Tensor`.
const COME_BACK: &str = "T Option<T> Vec<T> (T,T) (T,Option<T>) (Option<T>,T) (T,Vec<T>) (T,(T,T)) \
    (T,Option<(T,T)>) (T,T,T) (T,Option<T>,Option<T>)";

/// Whether all the tensors that a method of such a child returns are brought back.
pub(crate) fn comes_back(program: &Program, function: FnId) -> bool {
    let info = &program.functions[function];
    let (written, converts) = match &info.def.output {
        Type::Path(path) if let Some(parts) = result_parts(program, info.scope, path, 0) => parts,
        bare => (bare, true),
    };
    let is_listed = |shape: String| COME_BACK.split_whitespace().any(|listed| listed == shape);
    !program
        .facts(&program.signature(function).output)
        .holds_any()
        || converts && shape(program, info.scope, written, 0).is_some_and(is_listed)
}

/// A type as [`COME_BACK`] writes it.
fn shape<'p>(program: &Program<'p>, scope: ScopeId, ty: &'p Type, depth: usize) -> Option<String> {
    let all = |types: &'p [Type]| {
        let shapes = types.iter().map(|ty| shape(program, scope, ty, depth + 1));
        Some(shapes.collect::<Option<Vec<_>>>()?.join(","))
    };
    match ty {
        _ if depth > 6 => None,
        Type::Tuple(members) => Some(format!("({})", all(members)?)),
        Type::Path(path) => match program.resolve(scope, &path.segments)[..] {
            [Def::Alias(scope, alias)] => shape(program, scope, &alias.target, depth + 1),
            [Def::Foreign { krate, name, .. }] if library::class(krate, name).is_some() => {
                match name {
                    "Tensor" => Some("T".into()),
                    _ => Some(format!("{name}<{}>", all(&path.arguments)?)),
                }
            }
            _ => None,
        },
        _ => None,
    }
}

/// If the path is a `Result` or an alias of one: its value, and whether its error may convert from candle's.
fn result_parts<'p>(
    program: &Program<'p>,
    scope: ScopeId,
    path: &'p Path,
    depth: usize,
) -> Option<(&'p Type, bool)> {
    let (value, converts) = match program.resolve(scope, &path.segments).first()? {
        Def::Alias(scope, alias) if let (Type::Path(target), ..8) = (&alias.target, depth) => {
            let (value, converts) = result_parts(program, *scope, target, depth + 1)?;
            let is_parameter = |generic: &Generic| matches!(value, Type::Path(named) if *named.last() == *generic.name);
            let given = alias.generics.iter().position(is_parameter);
            (
                given.map_or(Some(value), |at| path.arguments.get(at))?,
                converts,
            )
        }
        Def::Foreign {
            owner,
            name: "Result",
            ..
        } => (path.arguments.first()?, *owner != "io"),
        Def::Missing if path.last() == "Result" => (path.arguments.first()?, true),
        _ => return None,
    };
    let error = path.arguments.get(1);
    Some((
        value,
        error.map_or(converts, |error| {
            converts_from_candle(program, scope, error)
        }),
    ))
}

/// Whether an error type can be made from candle's error. Another crate's error and a type parameter are assumed to.
fn converts_from_candle<'p>(program: &Program<'p>, scope: ScopeId, error: &'p Type) -> bool {
    let Type::Path(path) = error else {
        return false;
    };
    let is_candles = |scope, ty: &'p Type| {
        let is_error = |def: &Def| match def {
            Def::Foreign { krate, name, .. } => {
                *name == "Error" && (krate.is_empty() || library::is_candle(krate))
            }
            _ => false,
        };
        matches!(ty, Type::Path(path) if program.resolve(scope, &path.segments).iter().any(is_error))
    };
    program
        .resolve(scope, &path.segments)
        .iter()
        .all(|def| match *def {
            Def::Type(id) => {
                let info = &program.types[id];
                let takes_candles = |from: &FnId| {
                    let from = &program.functions[*from];
                    let is_given = |parameter: &'p Parameter| is_candles(from.scope, &parameter.ty);
                    from.def.parameters.iter().any(is_given)
                        || from
                            .owner
                            .is_some_and(|owner| !program.impls[owner].def.generics.is_empty())
                };
                program.methods(id, "from").iter().any(takes_candles)
                    || (info.def.fields.iter())
                        .any(|field| field.converts && is_candles(info.scope, &field.ty))
            }
            Def::Foreign { krate, name, .. } => {
                name == "Box" || !library::is_std(krate) && !library::is_primitive(name)
            }
            _ => true,
        })
}
