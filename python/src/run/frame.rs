//! One call in progress, and its variables.

use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{BoolOp, CmpOp, Expr, UnaryOp};
use shardable_analyzer::report::Location;

use crate::program::Function;
use crate::syntax::name_of;
use crate::value::{Value, Variables};

/// One call in progress.
pub(super) struct Frame {
    pub function: Function,
    /// `None` once the path has ended.
    pub variables: Option<Variables>,
    /// The module whose method this is, or is called from, and that method's name.
    pub owner: (usize, &'static str),
    /// In a helper, the call in that method that led here.
    pub site: Option<Location>,
    pub returned: Option<Value>,
    pub broken: Option<Variables>,
    pub continued: Option<Variables>,
    /// The variables that are lists of the caller, each with the caller's expression if it is an argument.
    pub borrowed: Vec<(&'static str, Option<&'static Expr>)>,
    pub nonlocal: Vec<&'static str>,
    pub global: Vec<&'static str>,
    /// What those lists and the nonlocal variables were changed to.
    pub changes: Vec<(&'static Expr, Value)>,
}

impl Frame {
    pub(super) fn new(
        function: Function,
        variables: Variables,
        owner: (usize, &'static str),
        site: Option<Location>,
    ) -> Self {
        Self {
            function,
            variables: Some(variables),
            owner,
            site,
            returned: None,
            broken: None,
            continued: None,
            borrowed: Vec::new(),
            changes: Vec::new(),
            nonlocal: Vec::new(),
            global: Vec::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.variables
            .as_ref()?
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &'static str, value: Value) {
        let Some(variables) = &mut self.variables else {
            return;
        };
        match variables.iter_mut().find(|(known, _)| *known == name) {
            Some(variable) => variable.1 = value,
            None => variables.push((name, value)),
        }
    }

    /// Whether a test may go another way in the next call: it reads a variable, other than to see if that is `None`.
    pub fn may_vary(&self, test: &'static Expr) -> bool {
        struct Reads<'f>(&'f Frame, bool);
        impl Visitor<'static> for Reads<'_> {
            fn visit_expr(&mut self, expr: &'static Expr) {
                match expr {
                    Expr::Compare(it) if it.comparators[0].is_none_literal_expr() => {}
                    Expr::Name(name) => {
                        self.1 |= name.id != "self" && self.0.get(&name.id).is_some()
                    }
                    _ => walk_expr(self, expr),
                }
            }
        }
        let mut reads = Reads(self, false);
        reads.visit_expr(test);
        reads.1
    }

    /// Learns which variables are `None` where a test has this result.
    pub(super) fn assume(&mut self, test: &'static Expr, result: bool) {
        match test {
            Expr::UnaryOp(it) if it.op == UnaryOp::Not => self.assume(&it.operand, !result),
            Expr::BoolOp(it) if (it.op == BoolOp::And) == result => {
                it.values.iter().for_each(|part| self.assume(part, result))
            }
            Expr::Compare(it)
                if let (Some(name), [op @ (CmpOp::Is | CmpOp::IsNot)], [Expr::NoneLiteral(_)]) =
                    (name_of(&it.left), &*it.ops, &*it.comparators) =>
            {
                match self.get(name).cloned() {
                    Some(_) if (*op == CmpOp::Is) == result => self.set(name, Value::None),
                    Some(Value::Tensor(source, mut doubt)) => {
                        doubt.is_none = false;
                        self.set(name, Value::Tensor(source, doubt));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
}
