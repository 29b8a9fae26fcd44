//! The changes that make a model fit.

use std::fmt;

use crate::{Bytes, Card, MaxMemory, Place, Workload};

/// A change with which a model fits. Sizes are in bytes, and are rounded up to the digits that the message shows.
///
/// ```
/// use shardable_planner::{MaxMemory, PlanError, Remedy};
///
/// /// Budgets that fit with no other GPUs, if there are any.
/// fn with_offload(error: &PlanError, given: &MaxMemory) -> Option<MaxMemory> {
///     let remedies = &error.does_not_fit()?.remedies;
///     remedies.iter().find(|remedy| matches!(remedy, Remedy::Offload { .. }))?.budgets(given)
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Give each of the same GPUs a larger budget.
    #[non_exhaustive]
    LargerGpus {
        /// Their numbers.
        gpus: Vec<usize>,
        /// The budget of each.
        bytes: u64,
    },
    /// Use more GPUs, each like the largest that was given.
    #[non_exhaustive]
    MoreGpus {
        /// How many there are in all.
        count: usize,
        /// The budget of each.
        bytes: u64,
        /// Their card, if it is known.
        card: Option<Card>,
    },
    /// Give the host, on which the model runs since there is no GPU, a larger budget.
    #[non_exhaustive]
    MoreHostMemory {
        /// That budget.
        bytes: u64,
    },
    /// Allow offload, or more of it.
    #[non_exhaustive]
    Offload {
        /// [`Place::Cpu`] or [`Place::Disk`].
        to: Place,
        /// The budget to give it.
        bytes: u64,
        /// If layers would then be computed on the CPU though that was not asked for: how many, and of how many.
        layers_on_cpu: Option<(usize, usize)>,
    },
    /// Plan for less work. At least one of the two workloads is given, and either is enough.
    #[non_exhaustive]
    LessWork {
        /// The largest batch that fits at the same length.
        smaller_batch: Option<Workload>,
        /// The longest sequences that fit at the same batch.
        shorter_length: Option<Workload>,
    },
    /// Pass the prompt in chunks, with `shardable::in_chunks`. Not every model's mask allows that.
    #[non_exhaustive]
    InChunks {
        /// The tokens of one chunk, for [`Workload::in_chunks`].
        tokens: usize,
    },
    /// Set the headroom to 0.
    NoHeadroom,
    /// Leave out the device map.
    NoDeviceMap,
    /// Load the weights as f16 or bf16. Only a `Loader` offers this, since it takes another run of the constructor.
    SmallerDtype,
}

impl Remedy {
    /// The budgets that fit, made from those that did not. It is `None` if the remedy changes no budget.
    pub fn budgets(&self, given: &MaxMemory) -> Option<MaxMemory> {
        let given = given.clone();
        Some(match self {
            Self::LargerGpus { gpus, bytes } => {
                (gpus.iter()).fold(given, |all, gpu| all.gpu(*gpu, *bytes))
            }
            Self::MoreGpus { count, bytes, card } => {
                let host = [Place::Cpu, Place::Disk].into_iter();
                let host = host.filter_map(|place| Some((place, given.get(place)?)));
                let host = host.fold(MaxMemory::new(), |all, (place, it)| all.with(place, it));
                (0..*count).fold(host, |all, gpu| match card {
                    Some(card) => all.gpu(gpu, *bytes).with_card(gpu, card.clone()),
                    None => all.gpu(gpu, *bytes),
                })
            }
            Self::MoreHostMemory { bytes } => given.cpu(*bytes),
            Self::Offload { to, bytes, .. } => given.with(*to, *bytes),
            Self::LessWork { .. }
            | Self::InChunks { .. }
            | Self::NoHeadroom
            | Self::NoDeviceMap
            | Self::SmallerDtype => return None,
        })
    }
}

/// One line, whose budgets can be pasted.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: &u64| Bytes(*bytes).as_budget();
        match self {
            Self::LargerGpus { gpus, bytes } if gpus.iter().copied().eq(0..gpus.len()) => {
                write!(f, "larger GPUs: {}x{}", gpus.len(), size(bytes))
            }
            Self::LargerGpus { gpus, bytes } => {
                let each = gpus.iter().map(|gpu| format!("{gpu}={}", size(bytes)));
                write!(f, "larger GPUs: {}", Vec::from_iter(each).join(","))
            }
            Self::MoreGpus { count, bytes, card } => match card {
                Some(card) if card.budget() == *bytes => write!(f, "more GPUs: {count}x{card}"),
                Some(card) => write!(f, "more GPUs: {count}x{card}@{}", size(bytes)),
                None => write!(f, "more GPUs: {count}x{}", size(bytes)),
            },
            Self::MoreHostMemory { bytes } => write!(f, "more host memory: cpu={}", size(bytes)),
            Self::Offload {
                to,
                bytes,
                layers_on_cpu,
            } => {
                let (name, key) = match to {
                    Place::Disk => ("disk", "disk"),
                    _ => ("host memory", "cpu"),
                };
                write!(f, "offload to {name}")?;
                if let Some((moved, all)) = layers_on_cpu {
                    write!(f, ", with {moved} of {all} layers computed on the CPU")?;
                }
                write!(f, ": {key}={}", size(bytes))
            }
            Self::LessWork {
                smaller_batch,
                shorter_length,
            } => match (smaller_batch, shorter_length) {
                (Some(smaller), Some(shorter)) => {
                    let (batch, length) = (smaller.batch, shorter.length);
                    write!(f, "less work: batch {batch}, or length {length}")
                }
                (Some(it), None) => {
                    write!(f, "less work: batch {} at length {}", it.batch, it.length)
                }
                (None, Some(it)) => {
                    write!(f, "less work: length {} at batch {}", it.length, it.batch)
                }
                (None, None) => f.write_str("less work"),
            },
            Self::InChunks { tokens } => {
                write!(f, "the prompt in chunks: {tokens} tokens at a time")
            }
            Self::NoHeadroom => f.write_str("a smaller headroom, or a workload in its place"),
            Self::NoDeviceMap => f.write_str("no device map"),
            Self::SmallerDtype => f.write_str("a smaller dtype: f16 or bf16"),
        }
    }
}
