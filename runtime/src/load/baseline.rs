//! What a model held when it was loaded, and which stored weight each of its tensors is. A save compares with that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use candle_core::{DType, Layout, Tensor, TensorId, Var};

use super::build::Job;
use super::lookalikes::Lookalikes;
use crate::held::{Held, Holdings, TensorPath};
use crate::internals::{Watch, has_no_clone, storage_address};
use crate::offload::Pager;
use crate::survey::{Hold, Request, Survey, Trace};
use crate::visit::Identity;
use crate::weights::{Read, is_under};

#[derive(Default)]
pub(crate) struct Baseline {
    pub tensors: HashMap<TensorPath, Original>,
    /// The weights that no walk reaches, as in a closure.
    pub hidden: Vec<Read>,
    /// The weights that the constructor copied into a part that no walk sees into, so that nothing shows a change.
    pub untracked: Vec<String>,
    /// The closures and opaque values of the units that hide weights, by their dotted paths.
    pub opaque: BTreeMap<String, Vec<Option<Identity>>>,
    /// The weights that a closure holds as well as a field.
    pub tied_out_of_sight: HashSet<String>,
    /// For each weight that another tensor was computed from, that tensor's place.
    pub derived: HashMap<String, TensorPath>,
}

/// A tensor as it was loaded.
pub(crate) struct Original {
    pub id: TensorId,
    pub holder: &'static str,
    pub layout: Layout,
    pub link: Link,
    pub storage: Storage,
}

/// What a tensor has to do with the checkpoint.
pub(crate) enum Link {
    /// It has the values of a stored weight, or of a part of one.
    Stored(View),
    /// The constructor made it from this weight, in a way that cannot be undone.
    Derived(String),
    /// Nothing. It is a table or a cache, unless it tracks gradients.
    Unrelated { is_trained: bool },
}

/// How a tensor's elements lie in a stored weight.
#[derive(Clone)]
pub(crate) struct View {
    pub name: String,
    /// The weight's shape, and the type that it was loaded as.
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    pub(super) fn new(request: &Request, layout: Layout) -> Self {
        Self {
            name: request.name.clone(),
            shape: request.shape.clone(),
            dtype: request.dtype,
            layout,
        }
    }

    /// Whether the tensor is the whole weight, in its shape and order.
    pub fn is_whole(&self) -> bool {
        self.layout.dims() == self.shape && self.layout.is_contiguous()
    }
}

/// How to learn that a tensor has been written in place.
pub(crate) enum Storage {
    Resident {
        address: usize,
        watch: Watch,
    },
    /// Asking the tensor would bring it in. `writes` is what the pager had counted by the end of the load.
    Offloaded {
        pager: Arc<Pager>,
        name: String,
        writes: u64,
    },
}

impl Original {
    /// Whether another tensor has taken its place.
    pub fn is_replaced_by(&self, tensor: &Tensor) -> bool {
        let is_alias = || {
            matches!(self.storage, Storage::Resident { address, .. } if address == storage_address(tensor))
                && *tensor.layout() == self.layout
        };
        tensor.id() != self.id && !is_alias()
    }

    pub fn is_written(&self) -> candle_core::Result<bool> {
        match &self.storage {
            Storage::Resident { watch, .. } => Ok(watch.is_written()),
            Storage::Offloaded {
                pager,
                name,
                writes,
            } => Ok(pager.writes(name)? != *writes),
        }
    }
}

/// The weights that the constructor keeps no trace of, in units that no walk sees into.
fn copied_out_of_sight(survey: &Survey) -> impl Iterator<Item = &str> {
    let opaque = survey.units.iter().filter(|unit| unit.part.is_opaque);
    let claims = opaque
        .flat_map(|unit| &unit.claims)
        .filter(|claim| claim.hold == Hold::Consumed);
    claims.map(|claim| survey.requests[claim.request].name.as_str())
}

/// The running statistics of each `BatchNorm` that may be hidden, as in a closure. candle would copy them to where
/// nothing can read them, unless it is given variables.
pub(super) fn hidden_statistics(survey: &Survey) -> HashSet<String> {
    let is_statistic = |name: &&str| {
        matches!(
            name.rsplit('.').next(),
            Some("running_mean" | "running_var")
        )
    };
    // Two layers that ask for the same statistics must not share them.
    let is_asked_once =
        |name: &&str| survey.requests.iter().filter(|it| it.name == *name).count() == 1;
    copied_out_of_sight(survey)
        .filter(is_statistic)
        .filter(is_asked_once)
        .map(String::from)
        .collect()
}

impl Baseline {
    pub(super) fn new(
        holdings: &Holdings,
        job: &Job,
        mut reads: Vec<Read>,
        variables: &[(String, Var)],
    ) -> candle_core::Result<Self> {
        let Job { survey, source, .. } = job;
        // Nothing is saved from a GGUF file.
        if source.base.checkpoint.gguf().is_some() {
            return Ok(Self::default());
        }
        reads.retain(|read| !read.variable.as_ref().is_some_and(has_no_clone));
        let requests: HashMap<_, _> = survey
            .requests
            .iter()
            .map(|it| ((it.name.as_str(), it.dtype), it))
            .collect();
        let read = reads.iter().map(|it| {
            (
                it.address,
                (it.name.as_str(), it.dtype),
                it.watch.is_written(),
            )
        });
        let trained = variables
            .iter()
            .map(|(name, it)| (storage_address(it), (name.as_str(), it.dtype()), false));
        // For each storage that holds a weight, its request and whether the constructor wrote to it.
        let weights: HashMap<usize, (&Request, bool)> = (read.chain(trained))
            .filter_map(|(address, key, is_written)| {
                Some((address, (*requests.get(&key)?, is_written)))
            })
            .collect();

        let mut in_order: Vec<_> = holdings
            .tensors
            .iter()
            .map(|held| (held, survey.traces.get(&held.path)))
            .collect();
        in_order.sort_by_key(|(_, trace)| match trace {
            Some(Trace::Unknown { made, .. }) => Some(*made),
            _ => None,
        });
        let (mut baseline, mut copies) = (Self::default(), Lookalikes::new(job));
        for (held, trace) in in_order {
            let Held {
                path,
                holder,
                tensor,
                ..
            } = held;
            let (storage, weight) = match job
                .streaming
                .of_trace(survey, trace)
                .filter(|(it, _)| !it.is_packed())
            {
                Some((request, pager)) => {
                    let (name, writes) = (request.name.clone(), pager.writes(&request.name)?);
                    (
                        Storage::Offloaded {
                            pager,
                            name,
                            writes,
                        },
                        Some((request, writes > 0)),
                    )
                }
                None => {
                    let (address, watch) = (storage_address(tensor), Watch::new(tensor));
                    (
                        Storage::Resident { address, watch },
                        weights.get(&address).copied(),
                    )
                }
            };
            let layout = tensor.layout().clone();
            let link = match weight {
                // Loading what was saved would repeat the constructor's write.
                Some((request, true)) => Link::Derived(request.name.clone()),
                Some((request, false)) => Link::Stored(View::new(request, layout.clone())),
                None => copies.link(held, trace),
            };
            if let (Link::Derived(_), Some(Trace::Computed(sources))) = (&link, trace) {
                let names = sources
                    .iter()
                    .map(|request| survey.requests[*request].name.clone());
                baseline
                    .derived
                    .extend(names.map(|name| (name, path.clone())));
            }
            baseline.tensors.insert(
                path.clone(),
                Original {
                    id: tensor.id(),
                    holder,
                    layout,
                    link,
                    storage,
                },
            );
        }

        baseline.note_hidden(holdings, survey, reads);
        Ok(baseline)
    }

    /// Notes the weights that no tensor of the model shows.
    fn note_hidden(&mut self, holdings: &Holdings, survey: &Survey, mut reads: Vec<Read>) {
        let shown: HashSet<&str> = (self.tensors.values())
            .filter_map(|original| match &original.link {
                Link::Stored(View { name, .. }) | Link::Derived(name) => Some(name.as_str()),
                Link::Unrelated { .. } => None,
            })
            .collect();
        let held_as = |hold: Hold| {
            let claims = survey.claims().filter(move |claim| claim.hold == hold);
            claims.map(|claim| survey.requests[claim.request].name.as_str())
        };
        let hidden: HashSet<&str> = held_as(Hold::Hidden).collect();
        self.tied_out_of_sight = held_as(Hold::HiddenTie).map(String::from).collect();
        for unit in &survey.units {
            if unit
                .claims
                .iter()
                .any(|claim| matches!(claim.hold, Hold::Hidden | Hold::HiddenTie))
            {
                let own = holdings
                    .opaque
                    .iter()
                    .filter(|(path, _)| is_under(path, &unit.part.path));
                self.opaque
                    .extend(own.map(|(path, identities)| (path.clone(), identities.clone())));
            }
        }
        let is_untracked =
            |name: &&str| !shown.contains(name) && reads.iter().all(|read| read.name != *name);
        self.untracked = copied_out_of_sight(survey)
            .filter(is_untracked)
            .map(String::from)
            .collect();
        reads.retain(|read| {
            !shown.contains(read.name.as_str())
                && (read.variable.is_some() || hidden.contains(read.name.as_str()))
        });
        for read in &mut reads {
            read.watch.restart();
        }
        self.hidden = reads;
    }
}
