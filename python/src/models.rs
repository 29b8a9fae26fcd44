//! Infers the smallest safe `_no_split_modules` for each model, and checks the list that the model declares.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use shardable_analyzer::report::{Finding, Join, ListCheck, Location};
use shardable_analyzer::{Analysis, front_end};

use crate::lists::{Declared, Lists};
use crate::program::Program;
use crate::program::classes::Class;
use crate::program::members::Member;
use crate::run::{self, Cuts, ENTRIES, Found, Outcome};
use crate::syntax::last_of;

pub(crate) struct Model {
    pub class: &'static Class,
    /// It is a plain module with no stack, so it may be a layer of a model that was not given.
    pub may_be_part: bool,
    pub declared: Declared,
    /// Its own list and those of its children.
    pub effective: HashSet<&'static str>,
    pub inferred: Vec<&'static Class>,
    /// The classes of torch that the list needs as well.
    pub inferred_layers: Vec<&'static str>,
    /// The joins under the effective list, and those under the inferred one.
    pub exposed: Outcome,
    pub bridges: Vec<Found>,
    /// Every class under it.
    pub classes: Vec<&'static Class>,
    /// The names of the classes of torch that are under it.
    pub layers: HashSet<&'static str>,
    /// The children, bases and calls whose code cannot be seen, outside the modules that its list keeps whole.
    pub unseen: Vec<(Location, Rc<str>)>,
    /// Whether it may have a module of a class that is not known, also in those.
    pub has_unknown_class: bool,
    /// The reads of a parameter outside its module's `forward`.
    pub offloaded: Vec<Location>,
}

impl Model {
    /// The names that its list should have, and does not.
    pub fn lacking(&self) -> impl Iterator<Item = &'static str> {
        let names = self
            .inferred
            .iter()
            .map(|class| class.name())
            .chain(self.inferred_layers.iter().copied());
        names.filter(|name| !self.effective.contains(name))
    }
}

pub(crate) struct Survey<'p> {
    pub program: &'p Program,
    pub lists: Lists<'p>,
    pub models: Vec<Model>,
    /// What each class does when it alone is cut, in the order in which they were met.
    classes: Vec<(&'static Class, Outcome)>,
    positions: HashMap<&'static Class, usize>,
    /// The same for the classes whose arguments change what they hold.
    instances: HashMap<&'static Class, Outcome>,
}

fn has_entry(class: &'static Class) -> bool {
    ENTRIES.iter().any(|name| class.method(name).is_some())
}

/// Where a member is in its model.
#[derive(Clone, Copy)]
struct Place {
    holder: &'static Class,
    /// It is one of many like it, or is inside such a one.
    is_in_layer: bool,
}

impl<'p> Survey<'p> {
    pub fn of(program: &'p Program) -> Self {
        Self::of_some(program, &|_| true)
    }

    /// Starts only from the wanted classes of the reported files.
    pub fn of_some(program: &'p Program, is_wanted: &dyn Fn(&Class) -> bool) -> Self {
        let mut survey = Self {
            program,
            lists: Lists::of(program),
            models: Vec::new(),
            classes: Vec::new(),
            positions: HashMap::default(),
            instances: HashMap::default(),
        };
        let reported = program
            .modules()
            .into_iter()
            .filter(|module| module.is_reported);
        let has_layer = |class: &'static Class| {
            class.members(program).any(|it| {
                matches!(
                    it,
                    Member::Module(_)
                        | Member::Layer {
                            is_weighted: true,
                            ..
                        }
                )
            })
        };
        let classes: Vec<_> = reported
            .flat_map(|module| program.classes(module).iter().copied())
            .collect();
        let bases: HashSet<_> = classes
            .iter()
            .flat_map(|class| class.lineage().skip(1))
            .collect();
        let mut plain = Vec::new();
        for class in classes
            .into_iter()
            .filter(|class| is_wanted(class))
            .filter(|class| {
                class.is_module() || (class.unseen_base().is_some() && has_layer(class))
            })
        {
            survey.position(class);
            let is_final = class.is_model() && class.has_parts(program) && !bases.contains(class);
            if !has_entry(class) && class.unseen_base().is_none() && !is_final {
                continue;
            }
            if class.is_model() || survey.lists.is_set_on(class) {
                let model = survey.model(class);
                survey.models.push(model);
            } else if !class.module.is_in_library() {
                plain.push(class);
            }
        }
        survey.add_plain(&plain);
        survey
    }

    /// accelerate takes any module, so one that no other holds is a model too. Beside a model, one with no stack is
    /// taken for a spare part.
    fn add_plain(&mut self, plain: &[&'static Class]) {
        let mut held: HashSet<&Class> = HashSet::default();
        for root in self
            .models
            .iter()
            .map(|it| it.class)
            .chain(plain.iter().copied())
        {
            self.descend(root, &mut |member, _| {
                if let Member::Module(child) = member {
                    held.extend(child.lineage().filter(|it| *it != root));
                }
                true
            });
        }
        // A base is checked as the classes that extend it.
        held.extend(self.models.iter().flat_map(|it| it.class.lineage()));
        let (stacks, others): (Vec<_>, Vec<_>) = plain
            .iter()
            .filter(|it| !held.contains(**it))
            .partition(|it| it.has_stack(self.program));
        for class in stacks {
            let model = self.model(class);
            self.models.push(model);
        }
        let folders: HashSet<_> = self
            .models
            .iter()
            .map(|it| &it.class.module.folder)
            .collect();
        for class in others
            .into_iter()
            .filter(|it: &&Class| !folders.contains(&it.module.folder))
        {
            let model = Model {
                may_be_part: true,
                ..self.model(class)
            };
            if class.is_weighted(self.program) || !model.unseen.is_empty() {
                self.models.push(model);
            }
        }
    }

    fn follow_alone(&self, class: &'static Class) -> Outcome {
        let mut outcome = run::forward(self.program, class, Cuts::OneClass);
        if !class.can_be_cut(self.program) {
            outcome.unknowns.retain(|it| it.may_be_child);
            (outcome.joins, outcome.is_incomplete) = (Vec::new(), false);
        }
        outcome
    }

    fn position(&mut self, class: &'static Class) -> usize {
        let class = class.written();
        if !self.positions.contains_key(class) {
            self.positions.insert(class, self.classes.len());
            self.classes.push((class, self.follow_alone(class)));
        }
        self.positions[class]
    }

    /// What a class does when it alone is cut.
    fn alone(&mut self, class: &'static Class) -> &Outcome {
        let at = self.position(class);
        if class == class.written() {
            return &self.classes[at].1;
        }
        if !self.instances.contains_key(class) {
            let outcome = self.follow_alone(class);
            self.note(&outcome);
            self.instances.insert(class, outcome);
        }
        &self.instances[class]
    }

    /// Visits what is under `root`. Each class is entered once inside a layer and once outside, if it is in both
    /// places. `visit` says whether to go further in.
    fn descend(&self, root: &'static Class, visit: &mut dyn FnMut(&'static Member, Place) -> bool) {
        let (mut pending, mut seen) = (vec![(root, false)], HashSet::default());
        while let Some((holder, is_in_layer)) = pending.pop() {
            for member in holder.members(self.program) {
                member.each(false, &mut |member, is_listed| {
                    let child = if let Member::Module(child) = member {
                        Some(*child)
                    } else {
                        None
                    };
                    let is_in_layer = is_in_layer
                        || (is_listed && child.is_some_and(|it| holder.repeats(self.program, it)));
                    if visit(
                        member,
                        Place {
                            holder,
                            is_in_layer,
                        },
                    ) {
                        pending.extend(
                            child
                                .map(|it| (it, is_in_layer))
                                .filter(|it| seen.insert(*it)),
                        );
                    }
                });
            }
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

    fn model(&mut self, class: &'static Class) -> Model {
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

    /// Adds a pass's joins to those of their classes.
    fn note(&mut self, outcome: &Outcome) {
        for found in &outcome.joins {
            let at = self.position(found.class);
            let joins = &mut self.classes[at].1.joins;
            if !joins.iter().any(|known| {
                known.class == found.class && known.join.location == found.join.location
            }) {
                joins.push(found.clone());
            }
        }
    }

    /// Each pass that was followed, with its class.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static Class, &Outcome)> {
        let classes = self
            .classes
            .iter()
            .map(|(class, outcome)| (*class, outcome));
        classes.chain(
            self.models
                .iter()
                .map(|model| (model.class, &model.exposed)),
        )
    }

    pub fn report(mut self, mut findings: Vec<Finding>) -> Analysis {
        let program = self.program;
        let mut unknowns = BTreeSet::new();
        // A join in a child's method was found by following its parent.
        for at in 0..self.classes.len() {
            let (class, outcome) = &mut self.classes[at];
            let class = *class;
            let others = Outcome {
                joins: outcome
                    .joins
                    .extract_if(.., |it| it.class != class)
                    .collect(),
                ..Outcome::default()
            };
            self.note(&others);
        }
        unknowns.extend(
            self.outcomes()
                .flat_map(|(_, outcome)| &outcome.unknowns)
                .map(|it| (it.location, it.name.clone())),
        );
        unknowns.extend(
            self.models
                .iter()
                .flat_map(|model| model.unseen.iter().cloned()),
        );
        findings.sort_by_key(|finding| (finding.location, finding.lint.name));
        findings.dedup_by_key(|finding| (finding.location, finding.lint.name));

        let placed = |joins: &[Found]| -> Vec<(usize, Join)> {
            let mut joins: Vec<_> = joins
                .iter()
                .map(|it| (self.positions[it.class], it.join.clone()))
                .collect();
            joins.sort_by_key(|(class, join)| (join.location, *class));
            joins.dedup_by_key(|(class, join)| (join.location, *class));
            joins
        };
        // torch's own classes have no source here, so each stands at a model that needs it.
        let of_torch = self.models.iter().flat_map(|it| {
            it.inferred_layers
                .iter()
                .map(|name| (*name, it.class.location()))
        });
        let mut of_torch: Vec<_> = of_torch.collect();
        of_torch.sort();
        of_torch.dedup_by_key(|(name, _)| *name);
        let root = |model: &Model| {
            let names = model
                .declared
                .names
                .iter()
                .map(|(name, _)| (*name).to_owned());
            let declared = (!model.declared.is_missing).then(|| names.collect());
            let own = model.inferred.iter().map(|it| self.positions[it]);
            let of_torch = model
                .inferred_layers
                .iter()
                .filter_map(|name| of_torch.iter().position(|it| it.0 == *name));
            let list = ListCheck {
                declared,
                exposed: placed(&model.exposed.joins),
                bridges: placed(&model.bridges),
            };
            front_end::root(
                self.positions[model.class],
                own.chain(of_torch.map(|at| self.classes.len() + at))
                    .collect(),
                list,
            )
        };
        let roots = self.models.iter().map(root).collect();
        let mut layers: HashSet<&Class> = HashSet::default();
        for (class, _) in &self.classes {
            for member in class.members(program) {
                member.each(false, &mut |member, is_listed| {
                    layers.extend(if let Member::Module(child) = member {
                        is_listed.then_some(child.written())
                    } else {
                        None
                    });
                });
            }
        }
        layers.extend(
            self.models
                .iter()
                .flat_map(|model| model.inferred.iter().copied()),
        );
        let class = |(class, outcome): (&'static Class, Outcome)| {
            let holds_layers = |it: &&crate::program::members::Attribute| {
                it.members.iter().any(|member| member.has_stack(program))
            };
            let stack = class
                .attributes(program)
                .iter()
                .find(holds_layers)
                .filter(|_| !layers.contains(class));
            let joins = outcome.joins.into_iter().map(|found| found.join).collect();
            front_end::class(
                class.name(),
                class.location(),
                joins,
                stack.map(|it| it.name),
            )
        };
        let of_torch = of_torch
            .into_iter()
            .map(|(name, at)| front_end::class(name, at, Vec::new(), None));
        let types = self
            .classes
            .into_iter()
            .map(class)
            .chain(of_torch)
            .collect();
        let file = |module: &crate::program::Module| {
            front_end::file(
                module.file.path.clone(),
                module.file.text.clone(),
                module.is_reported,
            )
        };
        let files = program.modules().into_iter().map(file).collect();
        let unknowns = unknowns
            .into_iter()
            .map(|(location, name)| (location, name.to_string()));
        front_end::analysis(files, types, roots, findings, unknowns)
    }
}
