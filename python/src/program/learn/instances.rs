//! Learns each class once as it is written, and again for each set of arguments that may change what it holds.

use std::cell::OnceCell;

use super::learner::Learner;
use crate::program::items::{Attribute, Class, Given, Learnt, Member, Program};
use crate::program::members::{COMPUTED, drop_settings};
use crate::syntax::leak;
use crate::torch::{self, Layer};

/// The different sets of arguments for which one class is learnt anew.
const MAX_INSTANCES: usize = 64;

impl Class {
    /// The class as these arguments build it. That is itself, unless they change what it holds.
    pub(super) fn given(&'static self, program: &Program, given: Given) -> &'static Self {
        if let Some((_, known)) = self
            .instances
            .borrow()
            .iter()
            .find(|(known, _)| *known == given)
        {
            return known;
        }
        let at = self.instances.borrow().len();
        if at == MAX_INSTANCES || self.is_being_learnt.get() {
            return self;
        }
        self.instances.borrow_mut().push((given.clone(), self));
        let learnt = self.learn(program, Some(&given));
        let mut known: Vec<_> = self.instances.borrow().iter().map(|(_, it)| *it).collect();
        known.insert(0, self);
        let instance = known
            .into_iter()
            .find(|it| it.learnt(program) == Some(&learnt))
            .unwrap_or_else(|| {
                leak(Self {
                    written: Some(self),
                    learnt: OnceCell::from(learnt),
                    ..Self::unlearnt(
                        self.def,
                        self.module,
                        self.bases.clone(),
                        self.external_bases.clone(),
                    )
                })
            });
        self.instances.borrow_mut()[at].1 = instance;
        instance
    }

    fn learn(&'static self, program: &Program, given: Option<&Given>) -> Learnt {
        self.is_being_learnt.set(true);
        let learnt = learn(program, self, given);
        self.is_being_learnt.set(false);
        learnt
    }

    fn learnt(&'static self, program: &Program) -> Option<&'static Learnt> {
        if self.learnt.get().is_none() && !self.is_being_learnt.get() {
            self.learnt.get_or_init(|| self.learn(program, None));
        }
        self.learnt.get()
    }

    /// What `__init__` gives it, in order.
    pub fn attributes(&'static self, program: &Program) -> &'static [Attribute] {
        self.learnt(program).map_or(&[], |it| &it.attributes)
    }

    /// Whether it has many children of a class, as a stack has of its layers.
    pub fn repeats(&'static self, program: &Program, child: &Self) -> bool {
        self.learnt(program)
            .is_some_and(|it| it.repeated.contains(&child))
    }

    pub fn members(
        &'static self,
        program: &Program,
    ) -> impl Iterator<Item = &'static Member> + use<> {
        self.attributes(program)
            .iter()
            .flat_map(|attribute| &attribute.members)
    }
}

/// What `__init__` makes of these arguments, or of any.
fn learn(program: &Program, class: &'static Class, given: Option<&Given>) -> Learnt {
    let mut learner = Learner {
        program,
        class,
        learnt: Learnt::default(),
        depth: 0,
        fuel: 400,
        is_in_loop: false,
        is_switched_off: false,
    };
    match class.torch_base().map(torch::layer) {
        Some(Layer::Weighted) => ["weight", "bias"]
            .into_iter()
            .for_each(|name| learner.set(name, vec![Member::Parameter])),
        Some(Layer::List) => learner.set(COMPUTED, vec![Member::List(Vec::new())]),
        Some(Layer::Composite) => {
            let base = Member::Unknown(
                class.torch_base().unwrap_or_default().into(),
                class.location(),
            );
            learner.set(COMPUTED, vec![Member::List(vec![base])]);
        }
        _ => {}
    }
    let any = Given::any();
    match class.method("__init__") {
        Some(init) => drop(learner.follow_function(init, vec![Member::Own], given.unwrap_or(&any))),
        None => learner.init_of_torch(given.unwrap_or(&any)),
    }
    learner
        .learnt
        .attributes
        .iter_mut()
        .for_each(|it| drop_settings(&mut it.members));
    learner.learnt
}
