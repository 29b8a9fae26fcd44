//! Notes which requests each tensor of the dry model came from, by the tensor's place in the model.

use std::collections::HashMap;

use super::dry_run::{Provenance, Request, Tracer};
use crate::Shardable;
use crate::held::{Holdings, TensorPath};
use crate::internals::serial_number;

/// Where a tensor came from.
pub(crate) enum Trace {
    /// It is the weight of this request, or a view of it.
    View(usize),
    /// It was computed from these requests.
    Computed(Vec<usize>),
    /// From no weight, or by a way that leaves no trace, such as `Var::from_tensor`.
    Unknown {
        /// Its rank in the order in which tensors were made.
        made: u64,
        /// How many requests came before it.
        after: usize,
    },
}

pub(super) fn of<M: Shardable>(model: &M, requests: &[Request]) -> HashMap<TensorPath, Trace> {
    let tracer = Tracer::new(requests);
    let tensors = Holdings::of("", |visitor| model.__visit(visitor)).tensors;
    let traces = tensors.into_iter().map(|held| {
        let trace = match tracer.trace(&held.tensor) {
            Provenance::View(request) => Trace::View(request),
            Provenance::Computed(sources) if !sources.is_empty() => Trace::Computed(sources),
            Provenance::Computed(_) => {
                let made = serial_number(held.tensor.id());
                let after =
                    requests.partition_point(|request| serial_number(request.variable) < made);
                Trace::Unknown { made, after }
            }
        };
        (held.path, trace)
    });
    traces.collect()
}
