//! Which calls `#[shardable]` rewrites.
//!
//! The attribute sees no types, so it routes every call that *may* be a call of a child, and the
//! compiler's method dispatch sorts out the rest. The attribute and the lint both read this table:
//! a use of a child that is not in it was not rewritten.

mod arguments;
mod kinds;
mod methods;
mod origin;
mod walk;

use std::collections::{HashMap, HashSet};

use syn::{Expr, ExprAssign, ExprMethodCall, ImplItemFn, Macro, Stmt};

pub use self::arguments::{moves, parts};
pub use self::kinds::asks_device_kind;
pub(crate) use self::kinds::is_stored_kind_test;
pub use self::origin::Place;

/// How a method call is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// `child.method(arguments)`: the arguments for which [`moves`] holds go to the receiver's device.
    ///
    /// It also serves `child.list.push(x)`, and `x.i(&rows)`, where candle's own move would be a race.
    Call,
    /// `x.apply(child)` or `x.apply_t(child, train)`: the receiver goes to the first argument's device.
    Apply,
    /// `a.apply(b)` where both come from `self`: whichever is a child gets the other.
    ApplyEither,
    /// `x.to_device(device)`.
    Bridge,
}

/// One use of something under `self`, in the order of evaluation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    /// What is done with it.
    pub kind: UseKind,
    /// The named fields that lead to it from `self`, or the name of the method for [`UseKind::Method`].
    pub path: Vec<String>,
    /// The element of a list that is meant, where the code names one; -1 is the last.
    pub element: Option<isize>,
    /// The innermost loop around it, numbered from 1 within the method; 0 outside any loop.
    pub in_loop: usize,
}

/// What a [`Use`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UseKind {
    /// A routed call.
    Call,
    /// A routed call with no arguments whose result is used, so it may hand out a weight.
    Get,
    /// A routed call with no arguments whose result is dropped, such as the reset of a cache.
    Signal,
    /// Any other use of the value.
    Read,
    /// A call of another method of `self`.
    Method,
}

/// Something under `self`, or a view of all of it, that is an argument of a routed call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loan {
    /// What is passed.
    pub from: Place,
    /// Whether it is not that place, but what a method with no arguments gives of it.
    pub is_by_getter: bool,
    /// The callee.
    pub to: Place,
}

/// The routed calls of one method. It is keyed by address, so ask about the very tree it was made of.
#[derive(Default)]
pub struct Routes {
    calls: HashMap<*const ExprMethodCall, Route>,
    stores: HashSet<*const ExprAssign>,
    /// The statements that may write into a tensor.
    writes: HashSet<*const Stmt>,
    /// How many of the calls index something that is no child.
    indexings: usize,
    vectors: HashMap<*const Macro, Vec<Expr>>,
    uses: Vec<Use>,
    loans: Vec<Loan>,
}

impl Routes {
    /// Finds the routed calls of a method. Functions without `self`, `const` and `async` ones have none.
    pub fn of(method: &ImplItemFn) -> Self {
        let sig = &method.sig;
        if sig.receiver().is_none() || sig.constness.is_some() || sig.asyncness.is_some() {
            return Self::default();
        }
        walk::routes(&method.block)
    }

    /// How this call is rewritten, if it is.
    pub fn call(&self, call: &ExprMethodCall) -> Option<Route> {
        self.calls.get(&std::ptr::from_ref(call)).copied()
    }

    /// Whether an assignment may be to a field of a child, whose device the value must then go to.
    pub fn stores_into_child(&self, assign: &ExprAssign) -> bool {
        self.stores.contains(&std::ptr::from_ref(assign))
    }

    /// The parsed elements of a `vec![a, b]`. Ask [`Routes::call`] about these, not about a parse of your own.
    pub fn elements(&self, vector: &Macro) -> Option<&[Expr]> {
        self.vectors
            .get(&std::ptr::from_ref(vector))
            .map(Vec::as_slice)
    }

    /// Like [`Routes::elements`], for rewriting them in place.
    pub fn take_elements(&mut self, vector: &Macro) -> Option<Vec<Expr>> {
        self.vectors.remove(&std::ptr::from_ref(vector))
    }

    /// Whether the statement may write in place, so that the runtime is asked to carry writes to copies after it.
    pub fn carries_after(&self, statement: &Stmt) -> bool {
        self.writes.contains(&std::ptr::from_ref(statement)) && self.is_rewritten()
    }

    /// Whether the method is changed at all. A method that only calls other methods of `self` is changed too, since
    /// each of those calls would otherwise be a pass of its own.
    pub fn is_rewritten(&self) -> bool {
        let calls_own = self.uses.iter().any(|used| used.kind == UseKind::Method);
        calls_own || !self.calls.is_empty() || !self.stores.is_empty()
    }

    /// Whether it may call a child or bridge. Most indexing needs nothing, so that is left to the analysis.
    pub(crate) fn needs_attribute(&self) -> bool {
        self.calls.len() > self.indexings || !self.stores.is_empty()
    }

    /// What the method does with the fields of `self`.
    pub fn uses(&self) -> &[Use] {
        &self.uses
    }

    /// What it passes to children from under `self`.
    pub fn loans(&self) -> &[Loan] {
        &self.loans
    }
}

fn is_path(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Path(path) if path.path.is_ident(name))
}

#[cfg(test)]
mod tests;
