//! What a pass knows of a model that was really built.

use super::nodes::Key;
use super::state::Run;
use crate::program::{COMPUTED, Member};

impl Run<'_> {
    /// What the built model holds under this key, if that is known.
    pub(super) fn as_built(&self, parent: usize, key: Key) -> Option<&'static Member> {
        let children = &self.built.as_ref()?.children;
        children.get(&*self.path(parent, key)).copied()
    }

    /// Whether no module of the built model that is under this key is cut.
    pub(super) fn is_built_whole(&self, parent: usize, key: Key) -> bool {
        self.built.as_ref().is_some_and(|built| {
            let path = self.path(parent, key).replace("[_]", "._");
            let parts = Vec::from_iter(path.split('.').filter(|part| *part != COMPUTED));
            let is_it = |module: &Vec<&str>| {
                module.len() == parts.len()
                    && (parts.iter().zip(module)).all(|(part, real)| part == real || *part == "_")
            };
            !built.cut.iter().any(is_it)
        })
    }
}
