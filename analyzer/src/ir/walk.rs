//! Searches an expression.

use super::{Closure, Expr, ExprKind, Function, Local, Pattern};

impl Closure {
    /// Whether it borrows a variable from around it, and so cannot outlive the function that makes it.
    pub fn borrows(&self) -> bool {
        self.captures.is_empty() && self.body.has_local(|local| local < self.locals.start)
    }
}

impl Function {
    /// Whether `test` holds for any expression in its body.
    pub fn has<'e>(&'e self, mut test: impl FnMut(&'e Expr) -> bool) -> bool {
        self.body.as_ref().is_some_and(|body| body.any(&mut test))
    }
}

impl Expr {
    /// Whether `test` holds for this expression or any inside it.
    pub fn any<'e>(&'e self, test: &mut impl FnMut(&'e Expr) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.any(test))
    }

    /// Whether it mentions a variable that passes `test`.
    pub fn has_local(&self, test: impl Fn(Local) -> bool) -> bool {
        self.any(&mut |part| matches!(part.kind, ExprKind::Local(local) if test(local)))
    }

    /// The elements of `[a, b]`, `vec![a, b]` or a reference to one.
    pub fn elements(&self) -> Option<&[Expr]> {
        match &self.kind {
            ExprKind::Borrow(inner) => inner.elements(),
            ExprKind::List(elements) => Some(elements),
            _ => None,
        }
    }

    /// The expressions directly inside this one, in the order of the source.
    pub fn parts(&self) -> Vec<&Expr> {
        use ExprKind as E;
        match &self.kind {
            E::Integer(_) | E::Local(_) | E::Path(_) | E::Continue(_) | E::Carry => Vec::new(),
            E::Plain(all)
            | E::Prints(all)
            | E::Tuple(all)
            | E::List(all)
            | E::Either(all)
            | E::Fail(all)
            | E::Unknown(_, all)
            | E::Range { bounds: all, .. } => all.iter().collect(),
            E::Field(inner, _)
            | E::Borrow(inner)
            | E::BorrowMut(inner)
            | E::Deref(inner)
            | E::Try(inner)
            | E::Not(inner)
            | E::Labelled(_, inner)
            | E::Break(_, inner)
            | E::Return(inner) => vec![inner],
            E::Index(pair)
            | E::Arithmetic(_, pair)
            | E::Update(_, pair)
            | E::Assign(pair)
            | E::Compare(_, pair)
            | E::And(pair)
            | E::Or(pair) => pair.iter().collect(),
            E::Struct { fields, rest, .. } => fields
                .iter()
                .map(|(_, field)| field)
                .chain(rest.as_deref())
                .collect(),
            E::Call(function, arguments) => [&**function].into_iter().chain(arguments).collect(),
            E::Method(call) => [&call.receiver]
                .into_iter()
                .chain(&call.arguments)
                .collect(),
            E::Closure(closure) => vec![&closure.body],
            E::Block(statements, value) => statements.iter().chain(value.as_deref()).collect(),
            E::Let(statement) => [&statement.value]
                .into_iter()
                .chain(&statement.otherwise)
                .collect(),
            E::Familiar(call) => vec![&call.1],
            E::Test(test) => vec![&test.1],
            E::If(parts) => parts.iter().collect(),
            E::Match(subject, arms) => [&**subject]
                .into_iter()
                .chain(
                    arms.iter()
                        .flat_map(|arm| arm.guard.iter().chain([&arm.body])),
                )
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

impl Pattern {
    /// The patterns directly inside this one.
    pub fn parts(&self) -> Vec<&Pattern> {
        match self {
            Self::Ignore | Self::Rest => Vec::new(),
            Self::Bind { inner, .. } => inner.as_deref().into_iter().collect(),
            Self::Typed(typed) => vec![&typed.0],
            Self::Tuple(members) | Self::Or(members) => members.iter().collect(),
            Self::Slice(elements) => elements.iter().map(|(element, _)| element).collect(),
            Self::Struct(_, fields, _) => fields.iter().map(|(_, field)| field).collect(),
        }
    }

    /// Whether it binds anything by `ref mut`.
    pub fn borrows(&self) -> bool {
        matches!(self, Self::Bind { borrows: true, .. })
            || self.parts().into_iter().any(Self::borrows)
    }
}
