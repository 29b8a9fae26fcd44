//! One observer for each question that is asked of the evaluator. The macros ask only the first four.

mod coverage;
mod joins;
mod summaries;
mod weights;

#[cfg(feature = "files")]
pub(crate) mod arguments;
#[cfg(feature = "files")]
pub(crate) mod bridges;
#[cfg(feature = "files")]
pub(crate) mod draws;
#[cfg(feature = "files")]
pub(crate) mod kinds;
#[cfg(feature = "files")]
pub(crate) mod positions;
#[cfg(feature = "files")]
pub(crate) mod state;
#[cfg(feature = "files")]
pub(crate) mod unknowns;
#[cfg(feature = "files")]
pub(crate) mod unplaced;
#[cfg(feature = "files")]
pub(crate) mod writes;

use crate::flow::{Event, Observer, Scene};

/// What the methods of one type do.
#[derive(Default)]
pub(crate) struct Observations {
    pub joins: joins::Joins,
    pub coverage: coverage::Coverage,
    pub summaries: summaries::Summaries,
    pub weights: weights::WeightReads,
    #[cfg(feature = "files")]
    pub arguments: arguments::Arguments,
    #[cfg(feature = "files")]
    pub bridges: bridges::PlainBridges,
    #[cfg(feature = "files")]
    pub draws: draws::Draws,
    #[cfg(feature = "files")]
    pub kinds: kinds::KindTests,
    #[cfg(feature = "files")]
    pub calls: state::Calls,
    #[cfg(feature = "files")]
    pub unknowns: unknowns::Unknowns,
    #[cfg(feature = "files")]
    pub unplaced: unplaced::Unplaced,
    #[cfg(feature = "files")]
    pub writes: writes::LostWrites,
}

impl Observer for Observations {
    fn see(&mut self, event: &Event, scene: &Scene) {
        self.joins.see(event, scene);
        self.coverage.see(event, scene);
        self.summaries.see(event, scene);
        self.weights.see(event, scene);
        #[cfg(feature = "files")]
        {
            self.arguments.see(event, scene);
            self.bridges.see(event, scene);
            self.draws.see(event, scene);
            self.kinds.see(event, scene);
            self.calls.see(event, scene);
            self.unknowns.see(event, scene);
            self.unplaced.see(event, scene);
            self.writes.see(event, scene);
        }
    }
}
