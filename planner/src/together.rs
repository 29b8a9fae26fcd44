//! Several models that share the devices, and take turns to run.

use std::collections::HashSet;

use crate::error::{Result, refuse};
use crate::{Child, ChildKind, Description, TensorSpec, Unit};

impl Description {
    /// Several models as one, in the order in which they run. Each name goes before the names of that model's units.
    ///
    /// [`Plan::part`](crate::Plan::part) gives each model its share of the plan.
    pub fn together(models: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Result<Self> {
        let (mut all, mut names) = (Self::new(Vec::new()), HashSet::new());
        for (name, model) in models {
            let name: String = name.into();
            if name.is_empty() || name.contains('.') || !names.insert(name.clone()) {
                refuse!("`{name}` cannot name a model: give each a name of its own, with no dot");
            }
            if !model.parts.is_empty() {
                refuse!("`{name}` is several models itself; list those one by one");
            }
            model.validate()?;
            let units = model.units.iter().map(|unit| unit.under(&name));
            all.units.extend(units);
            let unused = model.unused.iter().map(|tensor| tensor.under(&name));
            all.unused.extend(unused);
            all.assumed |= model.assumed;
            all.parts.push((name, model));
        }
        Ok(all)
    }

    /// Whether its units are those of its parts, if it has any.
    pub(crate) fn agrees_with_parts(&self) -> bool {
        self.parts.is_empty() || Self::together(self.parts.clone()).is_ok_and(|all| all == *self)
    }
}

fn under(model: &str, name: &str) -> String {
    match name {
        "" => model.into(),
        _ => format!("{model}.{name}"),
    }
}

impl Unit {
    fn under(&self, model: &str) -> Self {
        Self {
            name: under(model, &self.name),
            stack: (self.stack.as_ref()).map(|(list, index)| (under(model, list), *index)),
            tensors: self.tensors.iter().map(|each| each.under(model)).collect(),
            children: self.children.iter().map(|each| each.under(model)).collect(),
            ..self.clone()
        }
    }
}

impl Child {
    fn under(&self, model: &str) -> Self {
        let mut child = self.clone();
        child.name = under(model, &self.name);
        if let ChildKind::Expert { list, .. } = &mut child.kind {
            *list = under(model, list);
        }
        child
    }
}

impl TensorSpec {
    fn under(&self, model: &str) -> Self {
        Self {
            child: self.child,
            ..Self::new(under(model, &self.key), self.bytes, &self.shape, self.kind)
        }
    }
}
