//! Finds tests of a stored device's kind, such as `self.device.is_cpu()`. The attribute records them, and the loader
//! makes sure that the answer holds for every layer, so the lint accepts them.

use syn::visit::{self, Visit};
use syn::{Expr, ExprMethodCall, ItemImpl, Macro};

use crate::library::tests_device_kind;

/// Whether a call is like `self.device.is_cpu()`.
pub(crate) fn is_stored_kind_test(call: &ExprMethodCall) -> bool {
    let mut base = &*call.receiver;
    while let Expr::Field(field) = base {
        base = &field.base;
    }
    matches!(*call.receiver, Expr::Field(_))
        && super::is_path(base, "self")
        && tests_device_kind(&call.method.to_string())
}

/// Whether an impl may ask a device that its type stores whether it is a CPU or a GPU.
pub fn asks_device_kind(item: &ItemImpl) -> bool {
    let mut search = Search(false);
    search.visit_item_impl(item);
    search.0
}

struct Search(bool);

impl Visit<'_> for Search {
    fn visit_expr_method_call(&mut self, call: &ExprMethodCall) {
        self.0 |= is_stored_kind_test(call);
        visit::visit_expr_method_call(self, call);
    }

    fn visit_macro(&mut self, invocation: &Macro) {
        let text = invocation.tokens.to_string();
        self.0 |= text
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(tests_device_kind);
    }
}
