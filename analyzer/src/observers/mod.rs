//! One observer for each question that is asked of the evaluator.

pub(crate) mod arguments;
pub(crate) mod bridges;
mod coverage;
pub(crate) mod draws;
mod joins;
pub(crate) mod kinds;
pub(crate) mod positions;
pub(crate) mod state;
mod summaries;
pub(crate) mod unknowns;
pub(crate) mod unplaced;
mod weights;
pub(crate) mod writes;

use crate::flow::{Event, Observer, Scene};

/// What the methods of one type do.
#[derive(Default)]
pub(crate) struct Observations {
    pub joins: joins::Joins,
    pub coverage: coverage::Coverage,
    pub summaries: summaries::Summaries,
    pub weights: weights::WeightReads,
    pub arguments: arguments::Arguments,
    pub bridges: bridges::PlainBridges,
    pub draws: draws::Draws,
    pub kinds: kinds::KindTests,
    pub calls: state::Calls,
    pub unknowns: unknowns::Unknowns,
    pub unplaced: unplaced::Unplaced,
    pub writes: writes::LostWrites,
}

impl Observer for Observations {
    fn see(&mut self, event: &Event, scene: &Scene) {
        self.joins.see(event, scene);
        self.coverage.see(event, scene);
        self.summaries.see(event, scene);
        self.weights.see(event, scene);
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
