//! Finds the models among the classes of the reported files.

use foldhash::{HashMap, HashSet};

use super::survey::{Model, Survey, has_entry};
use crate::lists::Lists;
use crate::program::{Class, Member, Program};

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
        let reported = program.reported();
        let has_layer = |class: &'static Class| class.members(program).any(Member::is_real_child);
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
}
