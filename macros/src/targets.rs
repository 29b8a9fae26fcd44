//! Tells a bridge to the CPU from one to a layer which a plan has put on the CPU, by how its target is written.
//! The two devices are equal at run time, but on one GPU only the first makes a value of its own.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, Ident, Local, Pat};

use crate::syntax::{bound_by, last_name};

/// The runtime's `Target`, which says what each stands for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Fixed,
    Layer,
    Unknown,
}

impl Target {
    pub fn tokens(self) -> TokenStream {
        match self {
            Self::Fixed => quote!(::shardable::__private::Target::Fixed),
            Self::Layer => quote!(::shardable::__private::Target::Layer),
            Self::Unknown => quote!(::shardable::__private::Target::Unknown),
        }
    }
}

/// The local variables in scope that keep the value of their `let`.
#[derive(Clone, Default)]
pub(crate) struct Targets(Vec<(Ident, Target)>);

impl Targets {
    pub fn of(&self, expr: &Expr) -> Target {
        match expr {
            Expr::Reference(inner) => self.of(&inner.expr),
            Expr::Paren(inner) => self.of(&inner.expr),
            Expr::Group(inner) => self.of(&inner.expr),
            Expr::Try(inner) => self.of(&inner.expr),
            Expr::Unary(inner) => self.of(&inner.expr),
            Expr::MethodCall(call) => match call.method.to_string().as_str() {
                "clone" | "unwrap" | "expect" => self.of(&call.receiver),
                // A `device` method of `self` is the user's own, and may give anything.
                "device" if !is_self(&call.receiver) => Target::Layer,
                _ => Target::Unknown,
            },
            Expr::Call(call) => match last_name(&call.func).as_str() {
                "device_of" | "device_of_opaque" => Target::Layer,
                _ => Target::Unknown,
            },
            // The loader gives a stored `Device` its layer's.
            Expr::Field(field) if is_self(&field.base) => Target::Layer,
            Expr::Path(_) if last_name(expr).starts_with(char::is_uppercase) => Target::Fixed,
            Expr::Path(name) => (self.0.iter())
                .find(|(local, _)| name.path.is_ident(local))
                .map_or(Target::Unknown, |(_, target)| *target),
            _ => Target::Unknown,
        }
    }

    /// The variable to which a `let` gives a value for good.
    pub fn fixed_by(&self, local: &Local) -> Option<(Ident, Target)> {
        let pattern = match &local.pat {
            Pat::Type(typed) => &*typed.pat,
            other => other,
        };
        match pattern {
            Pat::Ident(name) if name.mutability.is_none() => {
                Some((name.ident.clone(), self.of(&local.init.as_ref()?.expr)))
            }
            _ => None,
        }
    }

    /// Forgets the names that a pattern shadows, and notes the one that it binds for good.
    pub fn bind(&mut self, pattern: &Pat, bound: Option<(Ident, Target)>) {
        let shadows = bound_by(pattern);
        self.0.retain(|(name, _)| !shadows.contains(name));
        self.0.extend(bound);
    }
}

fn is_self(expr: &Expr) -> bool {
    last_name(expr) == "self"
}
