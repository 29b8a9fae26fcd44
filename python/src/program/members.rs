//! What an attribute of a module may hold.

use super::items::{Class, Member};

/// The name of the attributes that are set under a computed name.
pub(crate) const COMPUTED: &str = "*";
const MAX_ALTERNATIVES: usize = 64;

impl Member {
    pub fn layer(name: &str, is_weighted: bool) -> Self {
        Self::Layer {
            name: name.into(),
            is_weighted,
        }
    }

    pub fn is_weighted_layer(&self) -> bool {
        matches!(
            self,
            Self::Layer {
                is_weighted: true,
                ..
            }
        )
    }

    /// Its class, if it is a module whose source is read.
    pub fn class(&self) -> Option<&'static Class> {
        match self {
            Self::Module(class) => Some(class),
            _ => None,
        }
    }

    /// Whether it is sure to be a child, and not just an activation.
    pub fn is_real_child(&self) -> bool {
        self.class().is_some() || self.is_weighted_layer()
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
    if !members.iter().any(Member::is_real_child) {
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
