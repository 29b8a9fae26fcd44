//! Works out the `.to(...)` calls that mend one join, where that is simple.

use ruff_python_ast::Expr;
use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_text_size::Ranged;
use shardable_analyzer::front_end::{Source, Trace};
use shardable_analyzer::report::Location;

use crate::program::Module;
use crate::syntax::{elements_of, name_of};
use crate::value::{Operand, Value};

#[derive(Clone)]
pub(crate) struct Bridge {
    /// Each operand that moves, with the text to put before it and after it.
    pub wraps: Vec<(Location, String, String)>,
    /// The expression whose device they move to.
    pub anchor: Location,
}

/// An expression that can be evaluated once more for its device.
struct Anchor {
    text: String,
    expr: &'static Expr,
    source: Source,
    /// It is an operand, or is where an operand is.
    is_beside_operand: bool,
}

/// Names, attributes and plain indices, which do nothing when they are evaluated.
fn is_pure(expr: &Expr) -> bool {
    match expr {
        Expr::Name(_) | Expr::NumberLiteral(_) | Expr::StringLiteral(_) => true,
        Expr::Attribute(it) => is_pure(&it.value),
        Expr::Subscript(it) => is_pure(&it.value) && is_pure(&it.slice),
        Expr::UnaryOp(it) => is_pure(&it.operand),
        Expr::BinOp(it) => is_pure(&it.left) && is_pure(&it.right),
        _ => false,
    }
}

/// Whether a method call can follow it with no parentheses.
fn is_atom(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Name(_) | Expr::Attribute(_) | Expr::Subscript(_) | Expr::Call(_)
    )
}

/// The variables in an expression that must be tensors for it to work, or are passed on whole.
#[derive(Default)]
struct Names(Vec<&'static Expr>);

impl Visitor<'static> for Names {
    fn visit_expr(&mut self, expr: &'static Expr) {
        match expr {
            Expr::Name(_) => self.0.push(expr),
            Expr::If(_) | Expr::Lambda(_) | Expr::BoolOp(_) | Expr::Named(_) => {}
            // These may be parts of a structure.
            Expr::Attribute(it) if it.value.is_name_expr() => {}
            Expr::Subscript(it) if it.value.is_name_expr() && !it.slice.is_tuple_expr() => {}
            Expr::Call(call) if let Expr::Attribute(method) = &*call.func => {
                self.visit_expr(&method.value);
                call.arguments
                    .args
                    .first()
                    .into_iter()
                    .for_each(|first| self.visit_expr(first));
            }
            _ => walk_expr(self, expr),
        }
    }
}

/// The operands, with each list that is written out as its elements.
pub(crate) fn spelt_out(operands: &[Operand]) -> Vec<Operand> {
    let mut parts: Vec<Operand> = Vec::new();
    for operand in operands {
        match (operand.expr.and_then(elements_of), &operand.value) {
            (Some(exprs), Value::Tuple(values))
                if exprs.len() == values.len() && !exprs.iter().any(Expr::is_starred_expr) =>
            {
                parts.extend(
                    exprs
                        .iter()
                        .zip(values.iter())
                        .map(|(expr, value)| Operand {
                            expr: Some(expr),
                            value: value.clone(),
                        }),
                );
            }
            _ => parts.push(operand.clone()),
        }
    }
    parts
}

/// The bridge, and the source that it brings everything to. With `keeps_first`, the first operand cannot move.
pub(crate) fn plan(
    trace: &Trace,
    module: &Module,
    variables: &[(&'static str, Value)],
    operands: &[Operand],
    keeps_first: bool,
) -> Option<(Source, Bridge)> {
    let mut parts = spelt_out(operands);
    parts.retain(|part| !part.value.all_sources().is_empty());
    let is_on = |part: &Operand, source| {
        part.value
            .all_sources()
            .iter()
            .all(|own| trace.agree(*own, source))
    };

    let mut anchors = Vec::new();
    for part in &parts {
        let Some(expr) = part.expr else { continue };
        let mut add = |text: String, expr, source| {
            anchors.push(Anchor {
                text,
                expr,
                source,
                is_beside_operand: parts.iter().any(|it| is_on(it, source)),
            });
        };
        match &part.value {
            Value::Tensor(_, doubt) if doubt.is_number || (doubt.is_none && operands.len() > 2) => {
            }
            Value::Tensor(source, _) | Value::Mixed(source) if is_pure(expr) && is_atom(expr) => {
                add(module.text(expr).into(), expr, *source)
            }
            whole if whole.is_collection() && expr.is_name_expr() => add(
                format!("{}[0]", module.text(expr)),
                expr,
                whole.all_sources()[0],
            ),
            _ => {}
        }
        let mut names = Names::default();
        names.visit_expr(expr);
        for name in names
            .0
            .into_iter()
            .filter(|name| name.range() != expr.range())
        {
            match variables
                .iter()
                .find(|(known, _)| Some(*known) == name_of(name))
            {
                Some((text, Value::Tensor(source, doubt)))
                    if !doubt.is_none && !doubt.is_number =>
                {
                    add((*text).into(), name, *source)
                }
                Some((text, Value::Mixed(source))) => add((*text).into(), name, *source),
                _ => {}
            }
        }
    }
    anchors.retain(|anchor| {
        !trace.agree(anchor.source, Source::HOST)
            && (!keeps_first || is_on(&parts[0], anchor.source))
    });
    // The last anchor is tried first, so reverse them: among equal ranks the earliest, the operand itself, then wins.
    anchors.reverse();
    anchors.sort_by_key(|anchor| (anchor.is_beside_operand, trace.rank(anchor.source)));

    anchors.iter().rev().find_map(|anchor| {
        let wrap = |part: &Operand| {
            let (expr, to) = (part.expr?, format!(".to({}.device)", anchor.text));
            let (before, after) = match &part.value {
                Value::Tensor(_, doubt) if doubt.is_number => return None,
                // An optional argument of a function.
                Value::Tensor(_, doubt)
                    if doubt.is_none && operands.len() > 2 && expr.is_name_expr() =>
                {
                    (
                        format!("(None if {} is None else ", module.text(expr)),
                        format!("{to})"),
                    )
                }
                Value::Tensor(..) | Value::Mixed(_) if is_atom(expr) => (String::new(), to),
                Value::Tensor(..) | Value::Mixed(_) => ("(".into(), format!("){to}")),
                Value::Tuple(_) | Value::Bag(_)
                    if !expr.is_generator_expr() && !expr.is_if_expr() =>
                {
                    (format!("[part{to} for part in "), "]".into())
                }
                _ => return None,
            };
            Some((module.location(expr), before, after))
        };
        let wraps = parts
            .iter()
            .filter(|part| !is_on(part, anchor.source))
            .map(wrap)
            .collect::<Option<_>>()?;
        Some((
            anchor.source,
            Bridge {
                wraps,
                anchor: module.location(anchor.expr),
            },
        ))
    })
}
