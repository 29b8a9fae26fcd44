//! Finds where data decides which element of a list runs. That is what makes the list a set of experts.
//!
//! A value *varies* unless it is made of literals, of `self` and of the counters of loops. This is an estimate, and
//! nothing that is safe rests on it.

use std::collections::HashSet;

use crate::ir::{Expr, ExprKind, Function, Local, Pattern, Span};

/// The elements that are picked by a value that varies, and the method calls that only some turns of a loop reach.
pub(super) fn by_data(function: &Function) -> HashSet<Span> {
    let mut search = Search::default();
    (search.steady).extend(function.is_method().then_some(0));
    function.body.iter().for_each(|body| search.walk(body));
    search.found
}

#[derive(Default)]
struct Search {
    found: HashSet<Span>,
    /// The variables that do not vary.
    steady: HashSet<Local>,
    /// The first variable of the innermost loop, or of a closure that is given items.
    turn: Option<Local>,
    /// Some turns of that loop do not come here.
    is_skipped: bool,
}

impl Search {
    fn varies(&self, expr: &Expr) -> bool {
        expr.has_local(|local| !self.steady.contains(&local))
    }

    /// Whether it varies, and has a variable of the innermost loop.
    fn varies_by_turn(&self, expr: &Expr) -> bool {
        self.varies(expr)
            && self
                .turn
                .is_some_and(|first| expr.has_local(|local| local >= first))
    }

    fn steady(&mut self, pattern: &Pattern) {
        if let Pattern::Bind { local, .. } = pattern {
            self.steady.insert(*local);
        }
        pattern.parts().into_iter().for_each(|it| self.steady(it));
    }

    fn bind(&mut self, pattern: &Pattern, value: &Expr) {
        if !self.varies(value) {
            self.steady(pattern);
        }
    }

    /// Binds one item of an iterator.
    fn bind_item(&mut self, pattern: &Pattern, items: &Expr) {
        match (&items.kind, pattern) {
            (ExprKind::Range { .. }, _) => self.steady(pattern),
            (ExprKind::Method(call), _) => match (&*call.name, pattern, &call.arguments[..]) {
                ("enumerate", Pattern::Tuple(pair), []) if let [counter, item] = &pair[..] => {
                    self.steady(counter);
                    self.bind_item(item, &call.receiver);
                }
                ("zip", Pattern::Tuple(pair), [other]) if let [left, right] = &pair[..] => {
                    self.bind_item(left, &call.receiver);
                    self.bind_item(right, other);
                }
                ("rev" | "skip" | "take" | "step_by" | "into_iter", ..) => {
                    self.bind_item(pattern, &call.receiver)
                }
                _ => self.bind(pattern, items),
            },
            _ => self.bind(pattern, items),
        }
    }

    /// Notes that the variable behind a place may now hold something of `value`.
    fn change(&mut self, mut place: &Expr, value: &Expr) {
        let varies = self.is_skipped || self.varies(place) || self.varies(value);
        while let ExprKind::Index(_) | ExprKind::Field(..) | ExprKind::Deref(_) = place.kind {
            place = place.parts()[0];
        }
        if let ExprKind::Local(local @ 1..) = place.kind
            && varies
        {
            self.steady.remove(&local);
        }
    }

    fn turns(&mut self, first: Local, body: &Expr) {
        let outer = (self.turn.replace(first), self.is_skipped);
        self.walk(body);
        (self.turn, self.is_skipped) = outer;
    }

    /// Walks the branches of a choice. One that ends the turn skips what follows the choice too.
    fn branches<'e>(&mut self, is_by_turn: bool, branches: impl Iterator<Item = &'e Expr>) {
        let (outer, mut leaves) = (self.is_skipped, false);
        for branch in branches {
            self.is_skipped = outer || is_by_turn;
            self.walk(branch);
            let mut ends_turn =
                |it: &Expr| matches!(it.kind, ExprKind::Continue(_) | ExprKind::Return(_));
            leaves |= self.is_skipped && branch.any(&mut ends_turn);
        }
        self.is_skipped = outer || leaves;
    }

    fn walk(&mut self, expr: &Expr) {
        use ExprKind as E;
        match &expr.kind {
            E::Let(statement) => {
                self.walk(&statement.value);
                self.bind(&statement.pattern, &statement.value);
                let is_by_turn = self.varies_by_turn(&statement.value);
                self.branches(is_by_turn, statement.otherwise.iter());
            }
            E::Test(test) => {
                self.walk(&test.1);
                self.bind(&test.0, &test.1);
            }
            E::If(parts) => {
                self.walk(&parts[0]);
                self.branches(self.varies_by_turn(&parts[0]), parts[1..].iter());
            }
            E::Match(subject, arms) => {
                self.walk(subject);
                arms.iter().for_each(|arm| self.bind(&arm.pattern, subject));
                let bodies = arms.iter().map(|arm| &arm.body);
                self.branches(self.varies_by_turn(subject), bodies);
            }
            E::Loop(repeat) => {
                if let Some((pattern, items)) = &repeat.each {
                    self.walk(items);
                    self.bind_item(pattern, items);
                }
                self.turns(repeat.locals.start, &repeat.body);
            }
            E::Method(call) => {
                self.walk(&call.receiver);
                for argument in &call.arguments {
                    let E::Closure(closure) = &argument.kind else {
                        self.walk(argument);
                        continue;
                    };
                    if let Some(item) = closure.parameters.last() {
                        self.bind_item(item, &call.receiver);
                    }
                    self.turns(closure.locals.start, &closure.body);
                }
                let picks = matches!(&*call.name, "get" | "get_mut" | "nth" | "filter" | "find");
                if self.is_skipped || picks && call.arguments.iter().any(|it| self.varies(it)) {
                    self.found.insert(expr.span);
                }
                let is_variable = call.may_change || !matches!(call.receiver.kind, E::Local(_));
                for argument in call.arguments.iter().filter(|_| is_variable) {
                    self.change(&call.receiver, argument);
                }
            }
            other => {
                expr.parts().into_iter().for_each(|part| self.walk(part));
                match other {
                    E::Assign(sides) | E::Update(_, sides) => self.change(&sides[0], &sides[1]),
                    E::Index(pair) if !matches!(pair[1].kind, E::Range { .. }) => {
                        let is_chosen = self.varies(&pair[1]);
                        self.found.extend(is_chosen.then_some(expr.span));
                    }
                    _ => {}
                }
            }
        }
    }
}
