//! What accelerate makes of a class: whether it has weights, can be cut, or holds a stack of layers.

use std::cell::Cell;

use super::items::{Class, Member, Program};

impl Class {
    /// Whether it has children, and weights somewhere.
    pub fn has_parts(&'static self, program: &Program) -> bool {
        self.members(program).any(Member::is_module) && self.is_weighted(program)
    }

    /// Whether accelerate cuts it unless it is listed.
    pub fn can_be_cut(&'static self, program: &Program) -> bool {
        remembered(&self.can_be_cut, || {
            self.has_parts(program) && !self.is_layer_with_tail(program)
        })
    }

    /// Children with no weights go with the layer before them. A map that has them all on one device names their
    /// parent in their place, which then gets the hook.
    fn is_layer_with_tail(&'static self, program: &Program) -> bool {
        let counts =
            |it: &Member| it.is_module() || it.is_weighted(program) || *it == Member::Unresolved;
        let parts = self
            .attributes(program)
            .iter()
            .filter(|it| it.members.iter().any(counts));
        let parts: Vec<_> = parts.map(|it| &it.members).collect();
        let is_bare = |it: &Member| !it.is_weighted(program) && *it != Member::Unresolved;
        matches!(&parts[..], [first, tail @ ..]
            if !tail.is_empty()
                && first.iter().all(Member::is_weighted_layer)
                && tail.iter().copied().flatten().all(is_bare))
            && self.unseen_base().is_none()
    }

    pub fn is_weighted(&'static self, program: &Program) -> bool {
        remembered(&self.is_weighted, || {
            self.unseen_base().is_some()
                || self
                    .members(program)
                    .any(|member| member.is_weighted(program))
        })
    }

    /// Whether it holds a list of layers, at any depth.
    pub fn has_stack(&'static self, program: &Program) -> bool {
        remembered(&self.has_stack, || {
            self.members(program)
                .any(|member| member.has_stack(program))
        })
    }
}

impl Member {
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
}

/// Caches the result of `find`. The answer is `false` while `find` runs, so a class that holds itself cannot loop.
fn remembered(answer: &Cell<Option<bool>>, find: impl FnOnce() -> bool) -> bool {
    if answer.get().is_none() {
        answer.set(Some(false));
        answer.set(Some(find()));
    }
    answer.get() == Some(true)
}
