//! Puts values out of the loader's sight, and finds those that are then held twice.

use std::collections::{BTreeMap, BTreeSet};

use super::{Constructor, Kind, Mark};
use crate::report::Location;
use crate::trace::{Closure, Fact, Facts, Trace, closures, marks, nested, types};

impl Trace<'_, '_, Constructor> {
    /// Notes a use of a device, unless the constructor of another placed type answers for it.
    pub(super) fn note_device(&mut self, location: Location, origin: Location) {
        let program = self.program;
        let owner = self.running.iter().rev().find_map(|(function, _)| {
            (program.types.indices())
                .find(|id| program.types[*id].def.derives && program.builds(*function, *id))
        });
        if owner.is_none_or(|owner| owner == self.rules.subject) {
            self.at(location, origin)
                .add_to(&mut self.rules.found.devices);
        }
    }

    /// Runs code that is called only once the model is loaded. A table in what it gives is one that it computed with.
    fn run_later(&mut self, location: Location, run: impl FnOnce(&mut Self) -> Facts<Mark>) {
        let outer = std::mem::replace(&mut self.rules.is_hidden, true);
        let result = run(self);
        self.rules.is_hidden = outer;
        for mark in marks([&result]) {
            if let Mark::Table(origin) = mark {
                self.note_device(location, origin);
            }
        }
    }

    /// Puts a value out of the loader's sight. It is one layer if it `is_whole`, and else may be a list of them.
    pub(super) fn hide(&mut self, value: &Facts<Mark>, is_whole: bool) -> Facts<Mark> {
        let program = self.program;
        for function in types(value)
            .flat_map(|id| &program.types[id].functions)
            .filter(|function| program.is_method(**function))
        {
            let info = &program.functions[*function];
            let location = Location::new(info.file, info.def.name_span);
            self.run_later(location, |trace| {
                trace.enter(*function, std::slice::from_ref(value))
            });
        }
        let whole = is_whole.then(|| self.holder());
        let mut hidden = held(value, |old| whole.or(old), true);
        for at in closures(value) {
            let Closure {
                def,
                frame,
                captured,
                ..
            } = self.closures[at].clone();
            let location = Location::new(program.functions[frame.function].file, def.body.span);
            self.run_later(location, |trace| trace.call_closure(at, &[]));
            let (holder, mut inside) = (whole.or(Some(self.holder())), Facts::new());
            for (_, value) in captured {
                let inner = value
                    .iter()
                    .filter(|(_, fact)| matches!(fact, Fact::Closure(_)));
                inside.extend(
                    self.hide(&inner.cloned().collect(), true)
                        .into_iter()
                        .chain(value),
                );
            }
            hidden.extend(held(&inside, |_| holder, true));
        }
        hidden.retain(|(_, fact)| matches!(fact, Fact::Mark(Mark::Made { .. })));
        hidden
    }

    /// Finds the values that a split type's fields hold twice, at least once out of sight.
    pub(super) fn find_shared(&mut self, fields: &[(usize, Facts<Mark>)]) {
        let (program, info) = (self.program, &self.program.types[self.rules.subject]);
        if program.writes_in_place && !self.rules.is_hidden {
            let this = fields
                .iter()
                .flat_map(|(at, value)| nested(value.clone(), &info.def.fields[*at].name));
            let this = [this
                .filter(|(_, fact)| matches!(fact, Fact::Mark(Mark::Made { .. })))
                .collect()];
            for function in info
                .functions
                .iter()
                .filter(|function| program.is_method(**function))
            {
                self.run_later(Location::default(), |trace| trace.enter(*function, &this));
            }
        }
        let mut holders: BTreeMap<usize, (BTreeSet<_>, bool)> = BTreeMap::new();
        for (at, field) in fields {
            for mark in marks([field]) {
                if let Mark::Made {
                    value,
                    holder,
                    is_hidden,
                } = mark
                {
                    let (all, any_hidden) = holders.entry(value).or_default();
                    all.insert((at, holder));
                    *any_hidden |= is_hidden;
                }
            }
        }
        let shared = holders
            .into_iter()
            .filter(|(_, (all, is_hidden))| all.len() > 1 && *is_hidden);
        for made in shared.filter_map(|(value, _)| self.rules.made.get(value)) {
            if made.what != Kind::Tensor {
                made.clone().add_to(&mut self.rules.found.shared);
            }
        }
    }
}

/// The value, once what was made in it has another holder, and perhaps is hidden.
pub(super) fn held(
    value: &Facts<Mark>,
    change: impl Fn(Option<usize>) -> Option<usize>,
    hides: bool,
) -> Facts<Mark> {
    let changed = |fact: &Fact<Mark>| match *fact {
        Fact::Mark(Mark::Made {
            value,
            holder,
            is_hidden,
        }) => Fact::Mark(Mark::Made {
            value,
            holder: change(holder.filter(|_| is_hidden || hides)),
            is_hidden: is_hidden || hides,
        }),
        other => other,
    };
    value
        .iter()
        .map(|(path, fact)| (path.clone(), changed(fact)))
        .collect()
}
