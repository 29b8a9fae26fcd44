//! Finds the stored weights whose values the model no longer has, and refuses the changes that no file can hold.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use candle_core::{Layout, Tensor};

use super::adapted_layer;
use super::weight::{Part, Weight};
use crate::error::{Error, Result};
use crate::held::{Held, Holdings, TensorPath};
use crate::load::{Link, Loaded, Origin, View};

const SHOW_IT: &str = "hold the weights in fields that are `Shardable`";

/// How a model differs from the files that it was loaded from.
pub(super) struct Changes<'a> {
    /// The variables, and each other weight that has new values.
    pub weights: BTreeMap<String, Weight<'a>>,
    /// The matrices of adapters that the model has dropped, as by merging them.
    pub dropped: BTreeSet<String>,
}

impl<'a> Changes<'a> {
    pub fn of<M>(model: &'a Loaded<M>) -> Result<Self> {
        let (origin, holdings) = (&model.origin, model.holdings());
        let variables: HashMap<_, _> = model
            .named_vars()
            .map(|(name, it)| (name, it.as_tensor()))
            .collect();
        let mut search = Search {
            origin,
            parts: variables.keys().map(|name| (*name, Vec::new())).collect(),
            variables,
            found: HashSet::new(),
            unsaved: Vec::new(),
        };
        holdings
            .tensors
            .iter()
            .try_for_each(|held| search.compare(held))?;
        search.compare_hidden(&holdings)?;
        let dropped = search.dropped()?;

        let mut weights = BTreeMap::new();
        for (name, parts) in search
            .parts
            .into_iter()
            .filter(|(name, _)| !dropped.contains(*name))
        {
            let variable = search.variables.get(name).copied();
            let Some(weight) = Weight::if_changed(&origin.source, name, variable, parts)? else {
                continue;
            };
            if let Some(path) = origin.baseline.derived.get(name) {
                return Err(Error::refused(format!(
                    "`{name}` has changed, and `{path}`, which the constructor computed from it, has not, so a saved \
                     model would not be this one: do that computation in the forward pass"
                )));
            }
            weights.insert(name.to_owned(), weight);
        }
        warn("as the checkpoint has no place for them", &search.unsaved);
        warn(
            "as the constructor copied them into a closure or an opaque field, where no change can be seen",
            &origin.baseline.untracked,
        );
        Ok(Self { weights, dropped })
    }
}

/// Compares a model with its baseline.
struct Search<'a> {
    origin: &'a Origin,
    variables: HashMap<&'a str, &'a Tensor>,
    /// The tensors that stand for each stored weight.
    parts: BTreeMap<&'a str, Vec<Part>>,
    /// The places of the baseline that the model still has.
    found: HashSet<&'a TensorPath>,
    /// The places of the tensors that are new or have changed, and seem to be caches.
    unsaved: Vec<String>,
}

impl Search<'_> {
    fn compare(&mut self, held: &Held) -> Result<()> {
        let (
            Origin {
                source, baseline, ..
            },
            tensor,
        ) = (self.origin, &held.tensor);
        let known = baseline.tensors.get_key_value(&held.path);
        let Some((path, original)) = known.filter(|(_, it)| it.holder == held.holder) else {
            return self.note_unrelated(held, tensor.is_variable());
        };
        self.found.insert(path);
        let is_replaced = original.is_replaced_by(tensor);
        let is_touched = is_replaced || original.is_written()?;
        match &original.link {
            Link::Stored(View { name, .. })
                if is_replaced && baseline.tied_out_of_sight.contains(name) =>
            {
                Err(Error::refused(format!(
                    "`{path}` has been replaced, while a closure or an opaque field still holds `{name}` as it was \
                     loaded: write the new values in place, or {SHOW_IT}"
                )))
            }
            Link::Stored(view) => {
                // A variable is read as it is now, so a write to it is no news.
                let is_touched = match self.variables.contains_key(view.name.as_str()) {
                    true => is_replaced,
                    false => is_touched || source.is_fresh(&view.name),
                };
                let part = Part {
                    place: path.to_string(),
                    tensor: tensor.clone(),
                    view: view.clone(),
                    is_touched,
                };
                self.parts.entry(&view.name).or_default().push(part);
                Ok(())
            }
            _ if !is_touched => Ok(()),
            Link::Derived(name) => Err(Error::refused(format!(
                "`{path}` has changed, and cannot be saved: the constructor computes it from `{name}`, and that \
                 cannot be undone. Keep the weight as it is read, and compute in the forward pass"
            ))),
            Link::Unrelated { is_trained } => {
                self.note_unrelated(held, *is_trained || tensor.is_variable())
            }
        }
    }

    /// Deals with a tensor that is new or has changed, and that no stored weight stands for.
    fn note_unrelated(&mut self, held: &Held, is_trained: bool) -> Result<()> {
        let path = &held.path;
        if is_trained || held.is_in_layer() {
            return Err(Error::refused(format!(
                "`{path}` is a weight that is new or has changed, and the checkpoint has no name for it: have the \
                 constructor read it from its `VarBuilder`, with `Loader::fresh` if it is new, or store it yourself"
            )));
        }
        // A cache of the model's own looks like any other tensor, and is no reason to refuse.
        if !held.is_in_cache() {
            self.unsaved.push(path.to_string());
        }
        Ok(())
    }

    fn compare_hidden(&mut self, holdings: &Holdings) -> Result<()> {
        let baseline = &self.origin.baseline;
        for read in &baseline.hidden {
            let (name, is_written) = (&read.name, read.watch.is_written());
            if let Some(tensor) = read.variable.clone() {
                let layout = Layout::contiguous(tensor.shape());
                let view = View {
                    name: name.clone(),
                    shape: tensor.dims().into(),
                    dtype: read.dtype,
                    layout,
                };

                self.parts.entry(name).or_default().push(Part {
                    place: name.clone(),
                    tensor,
                    view,
                    is_touched: is_written,
                });
            } else if is_written || !read.watch.is_alive() {
                return Err(Error::refused(format!(
                    "`{name}` has been changed or replaced inside a closure or an opaque field, where it cannot be \
                     read: {SHOW_IT}"
                )));
            }
        }
        match baseline
            .opaque
            .iter()
            .find(|(path, was)| holdings.opaque.get(*path) != Some(was))
        {
            Some((path, _)) => Err(Error::refused(format!(
                "`{path}` hides weights and has been replaced or moved, so what it now holds cannot be read: {SHOW_IT}"
            ))),
            None => Ok(()),
        }
    }

    /// The adapters that the model no longer holds. Any other weight that has gone is an error.
    fn dropped(&self) -> Result<BTreeSet<String>> {
        let Origin { baseline, lora, .. } = self.origin;
        let (mut dropped, mut lost) = (BTreeSet::new(), BTreeSet::new());
        for (path, original) in baseline
            .tensors
            .iter()
            .filter(|(path, _)| !self.found.contains(path))
        {
            match &original.link {
                Link::Stored(View { name, .. })
                    if lora.is_some() && adapted_layer(name).is_some() =>
                {
                    dropped.insert(name.clone())
                }
                Link::Stored(View { name, .. }) | Link::Derived(name) => {
                    lost.insert((name, path.to_string()))
                }
                Link::Unrelated { .. } => continue,
            };
        }
        match lost.first() {
            Some((name, path)) => Err(Error::refused(format!(
                "`{name}` was loaded into `{path}`, which the model no longer has or which is locked, so a saved \
                 model would not be this one: keep the model's structure, or store its tensors yourself"
            ))),
            None => Ok(dropped),
        }
    }
}

fn warn(reason: &str, names: &[String]) {
    if let Some(first) = names.first() {
        crate::log::warn(format_args!(
            "shardable does not save the values of {} of the model's tensors, such as `{first}`, {reason}",
            names.len()
        ));
    }
}
