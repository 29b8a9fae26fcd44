//! What an attribute of a module may hold.

use std::rc::Rc;

use ruff_python_ast::{Expr, Parameters, Stmt};
use shardable_analyzer::report::Location;

use crate::program::classes::Class;
use crate::program::{Function, Program, Symbol};

/// The name of the attributes that are set under a computed name.
pub(crate) const COMPUTED: &str = "*";
const MAX_ALTERNATIVES: usize = 64;

/// One thing that an attribute may hold.
#[derive(Clone, PartialEq)]
pub(crate) enum Member {
    Module(&'static Class),
    /// One of torch's own layers, which has no children.
    Layer {
        /// Its class, or nothing if that is not known.
        name: Rc<str>,
        is_weighted: bool,
    },
    /// A layer of torch that has children and joins them, by its class: a `TransformerEncoderLayer`, or a layer under
    /// `weight_norm`. It is cut unless listed.
    Composite(Rc<str>),
    /// A child whose code cannot be seen, with what made it.
    Unknown(Rc<str>, Location),
    /// A `ModuleList`, a `ModuleDict` or a `Sequential`, with all that it may hold.
    List(Vec<Member>),
    /// What a list holds under this name.
    Named(&'static str, Vec<Member>),
    Parameter,
    Buffer {
        is_persistent: bool,
    },
    /// A tensor that is neither a parameter nor a buffer, and so stays on the CPU.
    Tensor,
    /// An instance of a class that is no module.
    Object(&'static Class),
    /// A class or a function, to be called later.
    Symbol(Symbol),
    /// One of the module's own methods.
    Method(Function),
    Closure(Code),
    /// The module that is being built.
    Own,
    /// Something that the outermost caller gave, such as a part of the config.
    Setting,
    /// What code that cannot be seen gave. It may be a child, a weight or a number.
    Unresolved,
    /// No value, but a change to the module's children or calls that is not followed.
    Change(Rc<str>, Location),
}

/// A lambda, or a function in another.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub parameters: Option<&'static Parameters>,
    pub body: Result<&'static [Stmt], &'static Expr>,
    pub around: Function,
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        let address = |code: &Self| code.body.map(<[_]>::as_ptr).map_err(std::ptr::from_ref);
        address(self) == address(other)
    }
}

#[derive(PartialEq)]
pub(crate) struct Attribute {
    pub name: &'static str,
    /// None, if it is set to something such as a number of the config.
    pub members: Vec<Member>,
}

impl Member {
    pub fn layer(name: &str, is_weighted: bool) -> Self {
        Self::Layer {
            name: name.into(),
            is_weighted,
        }
    }

    /// What it holds, if it is a list or an entry of one.
    pub fn inner(&self) -> Option<&[Self]> {
        match self {
            Self::List(members) | Self::Named(_, members) => Some(members),
            _ => None,
        }
    }

    /// A list of parameters is a child too.
    pub fn is_module(&self) -> bool {
        match self.inner() {
            Some(members) => members
                .iter()
                .any(|it| it.is_module() || *it == Self::Parameter),
            None => matches!(
                self,
                Self::Module(_) | Self::Layer { .. } | Self::Composite(_) | Self::Unknown(..)
            ),
        }
    }

    pub fn is_weighted(&self, program: &Program) -> bool {
        match self {
            Self::Module(class) => class.is_weighted(program),
            Self::Layer { is_weighted, .. } => *is_weighted,
            Self::List(members) | Self::Named(_, members) => {
                members.iter().any(|it| it.is_weighted(program))
            }
            Self::Composite(_) | Self::Unknown(..) | Self::Parameter | Self::Buffer { .. } => true,
            _ => false,
        }
    }

    /// A list of single layers is too small to count. A child that cannot be seen may be a whole model.
    pub fn has_stack(&self, program: &Program) -> bool {
        let is_layer = |member: &Self| match member {
            Self::Module(class) => class.has_parts(program),
            Self::Composite(name) => name.starts_with("Transformer"),
            _ => false,
        };
        match self {
            Self::Module(class) => class.has_stack(program),
            Self::List(members) | Self::Named(_, members) => members
                .iter()
                .any(|member| is_layer(member) || member.has_stack(program)),
            Self::Unknown(..) => true,
            _ => false,
        }
    }

    /// Visits all that it is or holds, but for lists, and says whether each is in a list.
    pub fn each<'a>(&'a self, is_listed: bool, visit: &mut dyn FnMut(&'a Self, bool)) {
        match self.inner() {
            Some(members) => members.iter().for_each(|member| member.each(true, visit)),
            None => visit(self, is_listed),
        }
    }
}

/// Adds alternatives. Two lists become one, and so do two entries of one name.
pub(super) fn extend(members: &mut Vec<Member>, more: impl IntoIterator<Item = Member>) {
    for member in more {
        let same = members.iter_mut().find_map(|known| match (known, &member) {
            (Member::List(known), Member::List(new)) => Some((known, new)),
            (Member::Named(name, known), Member::Named(other, new)) if name == other => {
                Some((known, new))
            }
            _ => None,
        });
        if let Some((known, new)) = same {
            extend(known, new.clone());
        } else if !members.contains(&member) && members.len() <= MAX_ALTERNATIVES {
            let is_last = members.len() == MAX_ALTERNATIVES;
            members.push(if is_last { Member::Unresolved } else { member });
        }
    }
}

/// Drops the settings, but for those that stand beside a child and so may be one. What stands beside an activation is
/// taken for another.
pub(super) fn drop_settings(members: &mut Vec<Member>) {
    members.retain_mut(|member| match member {
        Member::List(inner) | Member::Named(_, inner) if !inner.is_empty() => {
            if !inner.iter().any(Member::is_module) {
                drop_settings(inner);
            }
            !inner.is_empty()
        }
        _ => true,
    });
    if !members.iter().any(|it| {
        matches!(
            it,
            Member::Module(_)
                | Member::Layer {
                    is_weighted: true,
                    ..
                }
        )
    }) {
        members.retain(|member| *member != Member::Setting);
    }
}

/// The entries of the lists among these, and the others themselves.
pub(super) fn entries(members: Vec<Member>) -> Vec<Member> {
    let mut flat = Vec::new();
    for member in members {
        match member {
            Member::List(inner) => extend(&mut flat, inner),
            other => extend(&mut flat, [other]),
        }
    }
    flat
}

/// What a list of these entries may give for a name, or for any key.
pub(crate) fn elements<'a>(entries: &'a [Member], name: Option<&str>) -> Vec<&'a Member> {
    let is_it = |entry: &Member| matches!(entry, Member::Named(own, _) if Some(*own) == name);
    let is_found = entries.iter().any(is_it);
    let chosen = |entry: &'a Member| match entry {
        Member::Named(_, members) if is_it(entry) || name.is_none() => &members[..],
        Member::Named(..) => &[],
        _ if is_found => &[],
        other => std::slice::from_ref(other),
    };
    entries.iter().flat_map(chosen).collect()
}
