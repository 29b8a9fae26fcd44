//! Infers the smallest safe `_no_split_modules` for each model, and checks the list that the model declares.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ruff_python_ast::Expr;
use shardable_analyzer::report::{Finding, Join, ListCheck, Location};
use shardable_analyzer::{Analysis, front_end};

use crate::program::Program;
use crate::program::classes::Class;
use crate::program::members::Member;
use crate::run::{self, Cuts, Found, Outcome};
use crate::syntax::{elements_of, text_of};

pub(crate) const LIST: &str = "_no_split_modules";

pub(crate) struct Model {
    pub class: &'static Class,
    /// Its own list and those of its children.
    pub effective: HashSet<&'static str>,
    pub inferred: Vec<&'static Class>,
    /// The joins under the effective list, and those under the inferred one.
    pub exposed: Outcome,
    pub bridges: Vec<Found>,
    /// Every class under it.
    pub classes: Vec<&'static Class>,
    /// The names of the classes of torch that are under it.
    pub layers: HashSet<&'static str>,
    /// The children and bases whose code cannot be seen.
    pub unseen: Vec<(Location, Rc<str>)>,
}

pub(crate) struct Survey<'p> {
    pub program: &'p Program,
    pub models: Vec<Model>,
    /// What each class does when it alone is cut, in the order in which they were met.
    classes: Vec<(&'static Class, Outcome)>,
    positions: HashMap<&'static Class, usize>,
}

/// The names in a class's list, each with its expression. It is `None` if there is no list.
pub(crate) fn declared(class: &'static Class) -> Option<Vec<(&'static str, &'static Expr)>> {
    fn names(expr: &'static Expr, found: &mut Vec<(&'static str, &'static Expr)>) {
        match expr {
            Expr::BinOp(sum) => [&sum.left, &sum.right]
                .into_iter()
                .for_each(|side| names(side, found)),
            Expr::Call(call) => call
                .arguments
                .args
                .iter()
                .for_each(|argument| names(argument, found)),
            _ if let Some(name) = text_of(expr) => found.push((name, expr)),
            _ => elements_of(expr)
                .unwrap_or_default()
                .iter()
                .for_each(|element| names(element, found)),
        }
    }
    let (list, _) = class
        .constant(LIST)
        .filter(|(list, _)| !list.is_none_literal_expr())?;
    let mut found = Vec::new();
    names(list, &mut found);
    Some(found)
}

/// Each class that a member is or holds, and whether it is an element of a list.
fn classes_in(
    member: &'static Member,
    is_listed: bool,
    visit: &mut dyn FnMut(&'static Member, bool),
) {
    match member {
        Member::List(members) => members
            .iter()
            .for_each(|member| classes_in(member, true, visit)),
        _ => visit(member, is_listed),
    }
}

impl<'p> Survey<'p> {
    pub fn of(program: &'p Program) -> Self {
        Self::of_some(program, &|_| true)
    }

    /// Starts only from the wanted classes of the reported files.
    pub fn of_some(program: &'p Program, is_wanted: &dyn Fn(&Class) -> bool) -> Self {
        let mut survey = Self {
            program,
            models: Vec::new(),
            classes: Vec::new(),
            positions: HashMap::default(),
        };
        let reported = program
            .modules()
            .into_iter()
            .filter(|module| module.is_reported);
        for class in reported
            .flat_map(|module| program.classes(module))
            .filter(|class| is_wanted(class) && class.is_module())
        {
            survey.position(class);
            let has_code = class.method("forward").is_some() || class.unseen_base().is_some();
            let may_be_model = class.is_model() || class.constant(LIST).is_some();
            if may_be_model && has_code && class.is_weighted(program) {
                let model = survey.model(class);
                survey.models.push(model);
            }
        }
        survey
    }

    fn position(&mut self, class: &'static Class) -> usize {
        if !self.positions.contains_key(class) {
            let outcome = match class.can_be_cut(self.program) {
                true => run::forward(self.program, class, Cuts::OneClass),
                false => Outcome::default(),
            };
            self.positions.insert(class, self.classes.len());
            self.classes.push((class, outcome));
        }
        self.positions[class]
    }

    /// Visits each class under `root` once as a part of the trunk and once as a part of a layer, if it is either. The
    /// trunk is what holds the layers: to keep it whole would leave nothing to spread. `visit` says whether to go
    /// further in.
    fn descend(&self, root: &'static Class, visit: &mut dyn FnMut(&'static Member, bool) -> bool) {
        let (mut pending, mut seen) = (vec![(root, false)], HashSet::default());
        while let Some((class, is_in_layer)) = pending.pop() {
            for member in class.members(self.program) {
                classes_in(member, is_in_layer, &mut |member, is_in_layer| {
                    let is_trunk = !is_in_layer && member.has_stack(self.program);
                    if let Member::Module(child) = member {
                        if seen.insert((*child, is_in_layer)) && visit(member, is_trunk) {
                            pending.push((child, is_in_layer));
                        }
                    } else {
                        visit(member, is_trunk);
                    }
                });
            }
        }
    }

    /// Adds the names in a class's list and in its children's lists to `names`, as transformers' `post_init` does.
    fn effective(&self, class: &'static Class, depth: usize, names: &mut HashSet<&'static str>) {
        names.extend(declared(class).into_iter().flatten().map(|(name, _)| name));
        for member in class
            .members(self.program)
            .filter(|_| class.is_model() && depth < 8)
        {
            if let Member::Module(child) = member {
                self.effective(child, depth + 1, names);
            }
        }
    }

    fn model(&mut self, class: &'static Class) -> Model {
        let (mut classes, mut unseen, mut trunk) = (vec![class], Vec::new(), vec![class]);
        let mut layers = HashSet::default();
        self.descend(class, &mut |member, is_trunk| {
            match member {
                Member::Layer { name, .. } | Member::Reparametrised(name) => {
                    layers.extend([&**name])
                }
                Member::Module(child) => {
                    classes.push(child);
                    trunk.extend(is_trunk.then_some(child));
                }
                Member::Unknown(name, location) => unseen.push((*location, name.clone())),
                _ => {}
            }
            true
        });
        unseen.extend(
            classes
                .iter()
                .filter_map(|it| it.unseen_base())
                .map(|(name, location)| (*location, name.clone())),
        );
        let mut joining = HashSet::default();
        for &child in classes.iter().filter(|child| !trunk.contains(child)) {
            let at = self.position(child);
            let outcome = &self.classes[at].1;
            joining.extend((!outcome.joins.is_empty() || outcome.is_incomplete).then_some(child));
        }
        // A class can also join what its children leave on different devices, which only the whole pass shows.
        let (inferred, bridges) = loop {
            let inferred = self.outermost(class, &|child| joining.contains(child));
            let list = inferred.iter().map(|class| class.name()).collect();
            let outcome = run::forward(self.program, class, Cuts::AllBut(&list));
            let count = joining.len();
            joining.extend(
                outcome
                    .joins
                    .iter()
                    .filter(|it| it.is_cut && !trunk.contains(&it.class))
                    .map(|it| it.class),
            );
            self.note(&outcome);
            if joining.len() == count {
                break (inferred, outcome);
            }
        };
        let mut effective = HashSet::default();
        self.effective(class, 0, &mut effective);
        let is_whole = |child: &'static Class| {
            effective.contains(child.name()) && child.can_be_cut(self.program)
        };
        let exposed =
            match self.outermost(class, &is_whole) == inferred && layers.is_disjoint(&effective) {
                true => bridges.clone(),
                false => run::forward(self.program, class, Cuts::AllBut(&effective)),
            };
        self.note(&exposed);
        Model {
            class,
            effective,
            inferred,
            exposed,
            bridges: bridges.joins,
            classes,
            layers,
            unseen,
        }
    }

    fn outermost(
        &self,
        root: &'static Class,
        is_whole: &dyn Fn(&'static Class) -> bool,
    ) -> Vec<&'static Class> {
        let mut found = Vec::new();
        self.descend(root, &mut |member, _| match member {
            Member::Module(child) if is_whole(child) => {
                found.push(*child);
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
                .flat_map(|(_, outcome)| outcome.unknowns.iter().cloned()),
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
        let root = |model: &Model| {
            let declared = declared(model.class)
                .map(|names| names.iter().map(|(name, _)| (*name).to_owned()).collect());
            let list = ListCheck {
                declared,
                exposed: placed(&model.exposed.joins),
                bridges: placed(&model.bridges),
            };
            front_end::root(
                self.positions[model.class],
                model.inferred.iter().map(|it| self.positions[it]).collect(),
                list,
            )
        };
        let roots = self.models.iter().map(root).collect();
        let mut layers: HashSet<&Class> = HashSet::default();
        for (class, _) in &self.classes {
            for member in class.members(program) {
                classes_in(member, false, &mut |member, is_listed| {
                    layers.extend(if let Member::Module(child) = member {
                        is_listed.then_some(*child)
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
        let types = self.classes.into_iter().map(class).collect();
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
