//! The arguments of a call in `__init__`.

use crate::program::items::{Argument, Given, Member};
use crate::torch;

impl Given {
    pub(super) fn any() -> Self {
        Self {
            is_open: true,
            ..Self::default()
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Argument> {
        self.positional
            .iter()
            .chain(self.named.iter().map(|(_, it)| it))
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.all().flat_map(|it| &it.members)
    }

    pub(super) fn first(&self) -> Vec<Member> {
        self.all()
            .next()
            .map_or(Vec::new(), |it| it.members.clone())
    }

    pub(super) fn rest(&self) -> Self {
        Self {
            positional: self.positional.iter().skip(1).cloned().collect(),
            ..self.clone()
        }
    }

    pub(super) fn find(&self, name: &str, position: usize) -> Option<&Argument> {
        let named = self.named.iter().find(|(known, _)| *known == name);
        named.map(|(_, it)| it).or(self.positional.get(position))
    }

    /// Whether a switch is sure to be off.
    pub(super) fn is_off(&self, (name, position, default): torch::Switch) -> bool {
        self.find(name, position)
            .map_or(!default && !self.is_open, |it| it.flag == Some(false))
    }

    /// The same for another class's `__init__`, where `self` is something else.
    pub(super) fn handed_on(&self) -> Self {
        let mut given = self.clone();
        for argument in given
            .positional
            .iter_mut()
            .chain(given.named.iter_mut().map(|(_, it)| it))
        {
            argument
                .members
                .retain(|it| !matches!(it, Member::Own | Member::Method(_)));
        }
        given
    }
}
