//! The facts about a model that does not fit, and the message that is made of them.

use std::fmt;

use crate::{Bytes, Place, Remedy, Workload};

/// The device that lacks the most room, and the changes that would be enough. Sizes are in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DoesNotFit {
    /// The fullest device, under the placement that comes closest to fitting.
    pub device: Place,
    /// The most that it would hold.
    pub needs: u64,
    /// What it must keep free besides.
    pub headroom: u64,
    /// Its budget.
    pub has: u64,
    /// Each of these has been planned, and is enough by itself. A stored plan that no longer fits has none.
    pub remedies: Vec<Remedy>,
    pub(crate) attempt: Attempt,
}

/// What was tried.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// A search for a new plan. The sizes are sums over all devices.
    Search {
        needs: u64,
        weights: u64,
        budgets: u64,
        workload: Option<Workload>,
        /// What else stands in the way, as a line each.
        obstacles: Vec<String>,
    },
    /// A stored plan.
    Replay { may_be_misnumbered: bool },
}

impl DoesNotFit {
    /// The bytes that the device lacks.
    pub fn shortfall(&self) -> u64 {
        (self.needs.saturating_add(self.headroom)).saturating_sub(self.has)
    }

    /// The message, up to its list of remedies.
    #[doc(hidden)]
    pub fn cause(&self) -> String {
        let headroom = match self.headroom {
            0 => String::new(),
            bytes => format!(" plus {} of headroom", Bytes(bytes)),
        };
        let lack = format!(
            "{} needs {}{headroom} and has {}, so it is {} short",
            self.device,
            Bytes(self.needs),
            Bytes(self.has),
            Bytes(self.shortfall()),
        );
        match &self.attempt {
            Attempt::Search {
                needs,
                weights,
                budgets,
                workload,
                obstacles,
            } => {
                let parts = workload.map_or(String::new(), |workload| {
                    format!(" ({} of weights, and {workload})", Bytes(*weights))
                });
                let sums = format!(
                    "the model does not fit: at best {lack}\nin all it needs {}{parts}, and the budgets add up to {}",
                    Bytes(*needs),
                    Bytes(*budgets)
                );
                obstacles.iter().fold(sums, |all, line| all + "\n" + line)
            }
            Attempt::Replay { may_be_misnumbered } => {
                let hint = match may_be_misnumbered {
                    true => {
                        "; if it was made in nvidia-smi's order of the cards, set CUDA_DEVICE_ORDER=PCI_BUS_ID"
                    }
                    false => "",
                };
                format!("the plan no longer fits: {lack}{hint}")
            }
        }
    }
}

impl fmt::Display for DoesNotFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause())?;
        if !self.remedies.is_empty() {
            f.write_str("\nit would fit with any of:")?;
        }
        (self.remedies.iter()).try_for_each(|remedy| write!(f, "\n  {remedy}"))
    }
}
