//! Searches an expression.

use super::{Expr, ExprKind};

impl Expr {
    /// Whether `test` holds for this expression or any inside it.
    pub fn any<'e>(&'e self, test: &mut impl FnMut(&'e Expr) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.any(test))
    }

    fn parts(&self) -> Vec<&Expr> {
        use ExprKind as E;
        match &self.kind {
            E::Integer(_) | E::Local(_) | E::Path(_) | E::Continue(_) => Vec::new(),
            E::Field(inner, _)
            | E::Borrow(inner)
            | E::BorrowMut(inner)
            | E::Deref(inner)
            | E::Try(inner)
            | E::Labelled(_, inner)
            | E::Break(_, inner)
            | E::Return(inner) => vec![inner],
            E::Plain(all)
            | E::Tuple(all)
            | E::List(all)
            | E::Range { bounds: all, .. }
            | E::Either(all)
            | E::Fail(all)
            | E::Unknown(_, all) => all.iter().collect(),
            E::Index(pair)
            | E::Arithmetic(_, pair)
            | E::Update(_, pair)
            | E::Assign(pair)
            | E::And(pair)
            | E::Or(pair) => pair.iter().collect(),
            E::Struct { fields, rest, .. } => fields
                .iter()
                .map(|(_, field)| field)
                .chain(rest.as_deref())
                .collect(),
            E::Call(function, arguments) => arguments.iter().chain([&**function]).collect(),
            E::Method(call) => call.arguments.iter().chain([&call.receiver]).collect(),
            E::Closure(closure) => vec![&closure.body],
            E::Block(statements, value) => statements.iter().chain(value.as_deref()).collect(),
            E::Let(statement) => statement
                .otherwise
                .iter()
                .chain([&statement.value])
                .collect(),
            E::Test(test) => vec![&test.1],
            E::If(parts) => parts.iter().collect(),
            E::Match(subject, arms) => arms
                .iter()
                .flat_map(|arm| arm.guard.iter().chain([&arm.body]))
                .chain([&**subject])
                .collect(),
            E::Loop(repeat) => repeat
                .each
                .iter()
                .map(|(_, items)| items)
                .chain([&repeat.body])
                .collect(),
        }
    }
}
