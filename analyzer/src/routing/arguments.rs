//! Which parts of the arguments of a routed call are handed to the runtime.

use syn::{Block, Expr, Pat, Stmt};

use super::is_path;

/// The parts of an argument that are routed one by one: the inside of `Some(..)`, parentheses or a tuple.
///
/// Leaving that shell at the call keeps the coercions that the parameter's type asks for.
pub fn parts(argument: &Expr) -> Option<Vec<&Expr>> {
    match argument {
        Expr::Paren(inner) => Some(vec![&inner.expr]),
        Expr::Tuple(tuple) => Some(tuple.elems.iter().collect()),
        Expr::Call(call) if is_path(&call.func, "Some") => Some(call.args.iter().collect()),
        _ => None,
    }
}

/// Whether an argument of a routed call, or one of its [`parts`], is handed to the runtime.
///
/// It is not when it plainly holds no tensor, or is a closure, which takes its signature from the parameter.
/// Tensors inside a closure or a cast stay where they are.
pub fn moves(argument: &Expr) -> bool {
    match argument {
        Expr::Lit(_) | Expr::Closure(_) | Expr::Range(_) | Expr::Cast(_) => false,
        Expr::Reference(inner) => moves(&inner.expr),
        Expr::Unary(inner) => moves(&inner.expr),
        Expr::Try(inner) => moves(&inner.expr),
        Expr::Paren(inner) => moves(&inner.expr),
        Expr::Group(inner) => moves(&inner.expr),
        Expr::Array(array) => array.elems.iter().any(moves),
        _ => !is_path(argument, "None") && !gives_untyped_closure(argument),
    }
}

/// Whether the value is a closure with a parameter that has no type, or a pointer to one, or an option of one.
fn gives_untyped_closure(value: &Expr) -> bool {
    let ends_with_one = |block: &Block| match block.stmts.last() {
        Some(Stmt::Expr(last, None)) => gives_untyped_closure(last),
        _ => false,
    };
    match value {
        Expr::Closure(closure) => {
            (closure.inputs.iter()).any(|input| !matches!(input, Pat::Type(_)))
        }
        Expr::Reference(inner) => gives_untyped_closure(&inner.expr),
        Expr::Paren(inner) => gives_untyped_closure(&inner.expr),
        Expr::Group(inner) => gives_untyped_closure(&inner.expr),
        Expr::Block(inner) => ends_with_one(&inner.block),
        Expr::If(branch) => {
            ends_with_one(&branch.then_branch)
                || (branch.else_branch.iter()).any(|(_, other)| gives_untyped_closure(other))
        }
        Expr::Match(choice) => (choice.arms.iter()).any(|arm| gives_untyped_closure(&arm.body)),
        Expr::Call(call) => is_wrapper(&call.func) && call.args.iter().any(gives_untyped_closure),
        _ => false,
    }
}

/// Whether a function is `Some`, or the `new` of a pointer.
fn is_wrapper(function: &Expr) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let segments = function.path.segments.iter();
    let names: Vec<_> = segments.map(|segment| &segment.ident).collect();
    match names[..] {
        [name] => name == "Some",
        [.., pointer, name] => {
            name == "new" && ["Box", "Rc", "Arc"].iter().any(|known| pointer == known)
        }
        [] => false,
    }
}
