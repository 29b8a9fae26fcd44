//! The values that meet in a join, and the type that each one's place asks for.

use super::site::{Site, operands};
use crate::edit::changes::range;
use crate::ids::FnId;
use crate::ir::{self, Expr, ExprKind};
use crate::library;
use crate::program::Def;
use crate::report::{Join, Operand, OriginKind, Shape};

/// What a value is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Tensor,
    /// A `Result` that an operator takes as it is.
    Fallible,
    Optional,
    List,
    Device,
    /// A whole child, whose device the runtime can tell.
    Child,
    /// Something that can neither be moved nor tell its device.
    Other,
}

/// How the operation takes a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Passing {
    /// As a receiver, or behind a `&` that is written already.
    Borrowed,
    /// By value. An operator takes a reference just as well.
    Owned,
    /// As the reference that it is.
    Reference,
    /// In a list whose elements are all values or all references, with nothing to tell which.
    Listed,
    Unknown,
}

/// One value of a join.
pub(super) struct Part<'j, 'p> {
    /// The expression, without the `&` or the `Some` around it.
    pub value: &'p Expr,
    pub form: Form,
    pub passing: Passing,
    pub operand: &'j Operand,
    /// The end of what is written, which is past that of `value` for a list that is made a slice.
    pub end: usize,
}

impl Part<'_, '_> {
    /// Whether the code may have put it on the CPU by choice.
    pub fn is_on_host(&self) -> bool {
        self.operand
            .origins
            .iter()
            .any(|origin| origin.kind == OriginKind::Host)
    }
}

/// Whether the joining expression is an operation of candle, whose signature is known.
pub(super) fn is_candles(site: &Site, join: &Join) -> bool {
    let calls_child = join
        .operands
        .first()
        .is_some_and(|operand| operand.shape == Shape::Child);
    join.inner.is_none()
        && match &site.join.kind {
            ExprKind::Method(call) => {
                library::method(library::Receiver::Tensor, &call.name).is_some() && !calls_child
            }
            ExprKind::Call(function, _) => match &function.kind {
                ExprKind::Path(path) => site.foreign_crate(path).is_some_and(|krate| {
                    library::is_candle(krate) || krate.is_empty() && &*path.segments[0] == "Tensor"
                }),
                _ => false,
            },
            _ => true,
        }
}

/// The join's values in the order of the source, unless one of them has no expression of its own.
pub(super) fn of<'j, 'p>(site: &Site<'_, 'p>, join: &'j Join) -> Option<Vec<Part<'j, 'p>>> {
    let is_candles = is_candles(site, join);
    let has_reference = |ty: &ir::Type| ty.any(&|ty| matches!(ty, ir::Type::Reference(_)));
    let mut parts = Vec::new();
    for operand in &join.operands {
        let is_it = |expr: &&Expr| range(expr.span) == operand.location.range();
        let written = operands(site.join);
        let Some(at) = written.iter().position(is_it) else {
            let list = written
                .into_iter()
                .filter_map(Expr::elements)
                .find(|list| list.iter().any(|element| is_it(&element)))?;
            parts.push(element(list.iter().find(is_it)?, list, operand));
            continue;
        };
        let expr = written[at];
        let declared = if is_candles {
            Vec::new()
        } else {
            parameters(site, at)
        };
        if let (Shape::List, Some(list)) = (operand.shape, expr.elements()) {
            parts.extend(list.iter().map(|each| element(each, list, operand)));
            continue;
        }
        let is_operator = matches!(site.join.kind, ExprKind::Arithmetic(..));
        let is_receiver = at == 0 && !is_operator;
        let some = inside_some(expr);
        let (value, is_borrowed) = match &some.unwrap_or(expr).kind {
            ExprKind::Borrow(inner) if !is_receiver => (&**inner, true),
            _ => (some.unwrap_or(expr), is_receiver),
        };
        let form = match operand.shape {
            Shape::Child if operand.shows_device => Form::Child,
            _ if matches!(value.kind, ExprKind::BorrowMut(_)) => Form::Other,
            Shape::Tensor => Form::Tensor,
            Shape::Wrapped if some.is_some() => Form::Tensor,
            Shape::Wrapped if is_operator => Form::Fallible,
            Shape::Wrapped if !is_receiver && all(&declared, |ty| ty.names("Option")) => {
                Form::Optional
            }
            Shape::List if is_candles || all(&declared, is_list_of_values) => Form::List,
            Shape::Device => Form::Device,
            Shape::Other
                if is_candles && is_borrowed && !is_list_operation(join) && operand.is_untyped =>
            {
                Form::Tensor
            }
            _ => Form::Other,
        };
        let passing = match form {
            _ if is_borrowed => Passing::Borrowed,
            _ if is_operator || form == Form::Tensor && is_value(value) => Passing::Owned,
            _ if is_candles && join.operation != "new" => Passing::Reference,
            _ if all(&declared, ir::Type::has_mutable) => Passing::Unknown,
            _ if all(&declared, has_reference) => Passing::Reference,
            _ if all(&declared, |ty| !has_reference(ty)) => Passing::Owned,
            _ => Passing::Unknown,
        };
        let is_lent_list = form == Form::List && passing != Passing::Owned;
        parts.push(Part {
            value: if is_lent_list {
                whole_list(site, value)
            } else {
                value
            },
            form,
            passing,
            operand,
            end: some.unwrap_or(expr).span.end as usize,
        });
    }
    parts.sort_by_key(|part| part.value.span.start);
    Some(parts)
}

/// `list` for `list[..]` and `list.as_slice()`.
fn whole_list<'p>(site: &Site, value: &'p Expr) -> &'p Expr {
    match &value.kind {
        ExprKind::Index(pair) if site.text(&pair[1]) == ".." => &pair[0],
        ExprKind::Method(call) if &*call.name == "as_slice" => &call.receiver,
        _ => value,
    }
}

fn is_list_operation(join: &Join) -> bool {
    matches!(&*join.operation, "cat" | "stack" | "meshgrid")
}

fn element<'j, 'p>(written: &'p Expr, list: &'p [Expr], operand: &'j Operand) -> Part<'j, 'p> {
    let (value, passing) = match &written.kind {
        ExprKind::Borrow(inner) => (&**inner, Passing::Borrowed),
        _ if list
            .iter()
            .any(|other| matches!(other.kind, ExprKind::Borrow(_))) =>
        {
            (written, Passing::Reference)
        }
        _ if list.iter().any(is_value) => (written, Passing::Owned),
        _ => (written, Passing::Listed),
    };
    Part {
        value,
        form: Form::Tensor,
        passing,
        operand,
        end: written.span.end as usize,
    }
}

/// Whether the expression plainly gives a tensor, and not a reference to one.
fn is_value(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Method(call) => &*call.name == "clone",
        ExprKind::Try(inner) => match &inner.kind {
            ExprKind::Method(call) => {
                library::method(library::Receiver::Tensor, &call.name).is_some()
                    || matches!(&*call.name, "forward" | "apply" | "to_device")
            }
            other => matches!(other, ExprKind::Arithmetic(..)),
        },
        _ => false,
    }
}

fn inside_some(expr: &Expr) -> Option<&Expr> {
    match &expr.kind {
        ExprKind::Call(function, arguments)
            if matches!(&function.kind, ExprKind::Path(path)
                if path.last() == "Some") =>
        {
            arguments.first()
        }
        _ => None,
    }
}

/// The declared type of the call's operand at a position, in each function that the call may run.
fn parameters<'p>(site: &Site<'_, 'p>, position: usize) -> Vec<&'p ir::Type> {
    let program = site.program;
    let caller = &program.functions[site.function];
    let functions: Vec<_> = match &site.join.kind {
        ExprKind::Method(call) => {
            let fits = |id: &FnId| {
                let def = program.functions[*id].def;
                def.name == call.name
                    && def.is_method()
                    && def.parameters.len() == call.arguments.len()
            };
            let is_near = |id: &FnId| program.functions[*id].file == caller.file;
            let (near, far): (Vec<_>, _) =
                program.functions.indices().filter(fits).partition(is_near);
            if near.is_empty() { far } else { near }
        }
        ExprKind::Call(function, _) => match &function.kind {
            ExprKind::Path(path) if &*path.segments[0] == "Self" => caller
                .owner
                .iter()
                .flat_map(|owner| program.impls[*owner].target.candidates())
                .flat_map(|id| program.methods(id, path.last()))
                .collect(),
            ExprKind::Path(path) => (program.resolve(caller.scope, &path.segments).iter())
                .filter_map(|def| match def {
                    Def::Function(id) => Some(*id),
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    };
    let declared = |id: FnId| {
        let def = program.functions[id].def;
        let passes_receiver = def.is_method() && matches!(site.join.kind, ExprKind::Call(..));
        let at = position.checked_sub(1 + usize::from(passes_receiver))?;
        Some(&def.parameters.get(at)?.ty)
    };
    functions.into_iter().filter_map(declared).collect()
}

fn all(declared: &[&ir::Type], test: impl Fn(&ir::Type) -> bool) -> bool {
    !declared.is_empty() && declared.iter().all(|ty| test(ty))
}

fn is_list_of_values(ty: &ir::Type) -> bool {
    match ty {
        ir::Type::Reference(inner) => is_list_of_values(inner),
        ir::Type::Slice(element) => matches!(**element, ir::Type::Path(_)),
        ir::Type::Path(path) => {
            path.last() == "Vec" && matches!(path.arguments[..], [ir::Type::Path(_)])
        }
        _ => false,
    }
}
