//! Infers the smallest safe `_no_split_modules` for one model, and checks the list that it declares.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashSet;
use shardable_analyzer::report::Location;

use super::survey::{Model, Survey, has_entry};
use crate::program::{Class, Member};
use crate::run::{self, Cuts, Outcome};
use crate::syntax::last_of;

impl Survey<'_> {
    pub(super) fn model(&mut self, class: &'static Class) -> Model {
        let (mut classes, mut layers, mut has_unknown_class) =
            (vec![class], HashSet::default(), false);
        self.descend(class, &mut |member, _| {
            match member {
                Member::Layer { name, .. } | Member::Composite(name) => layers.extend([&**name]),
                Member::Module(child) if !classes.contains(child) => classes.push(child),
                Member::Unknown(..) | Member::Change(..) => has_unknown_class = true,
                _ => {}
            }
            true
        });
        let (inferred, inferred_layers, bridges) = self.infer(class, &classes);
        let (declared, mut effective) = (self.lists.declared(class), HashSet::default());
        self.effective(class, 0, &mut effective);
        if declared.unread.is_some() {
            effective.extend(
                inferred
                    .iter()
                    .map(|it| it.name())
                    .chain(inferred_layers.iter().copied()),
            );
        }
        let is_whole = |child: &'static Class| {
            effective.contains(child.name()) && child.can_be_cut(self.program)
        };
        let is_as_inferred = self.outermost(class, &is_whole) == inferred
            && inferred_layers.is_empty()
            && layers.is_disjoint(&effective)
            && !has_unknown_class;
        let exposed = match is_as_inferred {
            true => bridges.clone(),
            false => run::forward(self.program, class, Cuts::AllBut(&effective)),
        };
        self.note(&exposed);
        let mut offloaded = exposed.offloaded.clone();
        for &child in &classes {
            let outcome = self.alone(child);
            offloaded.extend(&outcome.offloaded);
            has_unknown_class |=
                outcome.unknowns.iter().any(|it| it.may_be_child) || child.unseen_base().is_some();
        }
        Model {
            class,
            may_be_part: false,
            unseen: self.unseen(class, &effective, &exposed),
            declared,
            effective,
            inferred,
            inferred_layers,
            exposed,
            bridges: bridges.joins,
            classes,
            layers,
            has_unknown_class,
            offloaded,
        }
    }

    /// Adds the names in a class's list and in its children's lists to `names`, as transformers' `post_init` does.
    fn effective(&self, class: &'static Class, depth: usize, names: &mut HashSet<&'static str>) {
        names.extend(
            self.lists
                .declared(class)
                .names
                .iter()
                .map(|(name, _)| name),
        );
        for member in class
            .members(self.program)
            .filter(|_| depth == 0 || (class.is_model() && depth < 8))
        {
            if let Member::Module(child) = member {
                self.effective(child, depth + 1, names);
            }
        }
    }

    /// The names of the classes that hold the model's stack, or may hold it. To keep one whole would leave nothing to
    /// spread.
    fn trunk(&mut self, root: &'static Class) -> HashSet<&'static str> {
        let (program, mut links) = (self.program, vec![(root, root)]);
        self.descend(root, &mut |member, place| {
            if let (Member::Module(child), false) = (member, place.is_in_layer) {
                links.push((place.holder, child));
            }
            !place.is_in_layer
        });
        // A model with no other stack has its list of single layers.
        let has_list = |class: &'static Class| {
            !root.has_stack(program)
                && class
                    .members(program)
                    .any(|it| it.inner().is_some() && it.is_weighted(program))
        };
        let mut trunk = vec![root];
        for &(_, child) in &links {
            let may_hide = self.alone(child).unknowns.iter().any(|it| it.may_be_child);
            trunk
                .extend((child.has_stack(program) || may_hide || has_list(child)).then_some(child));
        }
        while let Some((holder, _)) = links
            .iter()
            .find(|(holder, it)| trunk.contains(it) && !trunk.contains(holder))
        {
            trunk.push(holder);
        }
        trunk.iter().map(|class| class.name()).collect()
    }

    /// The smallest list that mends what a list can, and the pass under it.
    fn infer(
        &mut self,
        root: &'static Class,
        classes: &[&'static Class],
    ) -> (Vec<&'static Class>, Vec<&'static str>, Outcome) {
        let trunk = self.trunk(root);
        let (mut joining, mut layers) = (HashSet::default(), BTreeSet::new());
        for &child in classes.iter().filter(|child| !trunk.contains(child.name())) {
            let outcome = self.alone(child);
            joining.extend(
                (!outcome.joins.is_empty() || outcome.is_incomplete).then_some(child.written()),
            );
        }
        // A class can also join what its children leave on different devices, which only the whole pass shows.
        loop {
            let inferred = self.outermost(root, &|child| joining.contains(child.written()));
            let list = inferred
                .iter()
                .map(|class| class.name())
                .chain(layers.iter().copied())
                .collect();
            let outcome = run::forward(self.program, root, Cuts::AllBut(&list));
            let count = joining.len() + layers.len();
            for found in outcome.joins.iter().filter(|it| it.is_cut) {
                match trunk.contains(found.class.name()) {
                    true => layers.extend(found.layer.filter(|name| !name.is_empty())),
                    false => joining.extend([found.class]),
                }
            }
            self.note(&outcome);
            if joining.len() + layers.len() == count {
                return (inferred, Vec::from_iter(layers), outcome);
            }
        }
    }

    fn unseen(
        &mut self,
        root: &'static Class,
        list: &HashSet<&str>,
        pass: &Outcome,
    ) -> Vec<(Location, Rc<str>)> {
        let (mut unseen, mut classes) = (Vec::new(), vec![root]);
        self.descend(root, &mut |member, _| {
            match member {
                Member::Module(child) if list.contains(child.name()) => return false,
                Member::Module(child) => classes.push(child),
                Member::Unknown(name, _) if list.contains(last_of(name)) => {}
                Member::Unknown(name, location) | Member::Change(name, location) => {
                    unseen.push((*location, name.clone()))
                }
                _ => {}
            }
            true
        });
        if !has_entry(root) && root.unseen_base().is_none() {
            unseen.push((root.location(), format!("{}.forward", root.name()).into()));
        }
        let mut calls = pass.unknowns.clone();
        for class in classes {
            unseen.extend(
                class
                    .unseen_base()
                    .map(|(name, location)| (*location, name.clone())),
            );
            // The pass took it for a unit, since it shows no child.
            if !class.can_be_cut(self.program) {
                calls.extend(self.alone(class).unknowns.iter().cloned());
            }
        }
        unseen.extend(calls.into_iter().map(|it| (it.location, it.name)));
        unseen
    }

    fn outermost(
        &self,
        root: &'static Class,
        is_whole: &dyn Fn(&'static Class) -> bool,
    ) -> Vec<&'static Class> {
        let mut found = Vec::new();
        self.descend(root, &mut |member, _| match member {
            Member::Module(child) if is_whole(child) => {
                found.push(child.written());
                false
            }
            _ => true,
        });
        found.sort_by_key(|class| (class.name(), class.location()));
        found.dedup();
        found
    }
}
