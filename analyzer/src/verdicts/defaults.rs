//! Combines the summaries of a trait's default method. It has one for each type that inherits it, and a caller must
//! allow for all of them.

use std::collections::{HashMap, HashSet};

use crate::flow::Summary;
use crate::program::{FnId, Program, TypeId};

/// For each default method: the inheriting types that are not yet analysed, and the combined summary of the rest.
pub(super) struct Defaults(HashMap<FnId, (HashSet<TypeId>, Summary)>);

impl Defaults {
    pub fn of(program: &Program) -> Self {
        let mut all: HashMap<_, (HashSet<_>, _)> = HashMap::new();
        for (id, info) in program.types.iter_enumerated() {
            let inherited = (info.functions.iter())
                .filter(|function| program.functions[**function].owner.is_none());
            for function in inherited {
                all.entry(*function).or_default().0.insert(id);
            }
        }
        Self(all)
    }

    /// Takes a method's summary for one type, and gives the one for all types once that is known.
    pub fn complete(&mut self, function: FnId, ty: TypeId, summary: Summary) -> Option<Summary> {
        let Some((waiting, all)) = self.0.get_mut(&function) else {
            return Some(summary);
        };
        waiting.remove(&ty);
        *all = all.or(summary);
        waiting.is_empty().then_some(*all)
    }
}
