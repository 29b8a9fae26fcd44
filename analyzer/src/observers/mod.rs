//! One observer for each question that is asked of the evaluator.

pub(crate) mod arguments;
pub(crate) mod bridges;
mod coverage;
pub(crate) mod draws;
mod joins;
pub(crate) mod kernels;
pub(crate) mod positions;
pub(crate) mod state;
pub(crate) mod unplaced;
mod weights;
pub(crate) mod writes;

use crate::flow::{Event, Observer, Scene};

/// What the methods of one type do.
#[derive(Default)]
pub(crate) struct Observations {
    pub joins: joins::Joins,
    pub coverage: coverage::Coverage,
    pub weights: weights::WeightReads,
    pub arguments: arguments::Arguments,
    pub bridges: bridges::PlainBridges,
    pub draws: draws::Draws,
    pub kernels: kernels::Kernels,
    pub calls: state::Calls,
    pub unplaced: unplaced::Unplaced,
    pub writes: writes::LostWrites,
}

impl Observer for Observations {
    fn see(&mut self, event: &Event, scene: &Scene) {
        self.joins.see(event, scene);
        self.coverage.see(event, scene);
        self.weights.see(event, scene);
        self.arguments.see(event, scene);
        self.bridges.see(event, scene);
        self.draws.see(event, scene);
        self.kernels.see(event, scene);
        self.calls.see(event, scene);
        self.unplaced.see(event, scene);
        self.writes.see(event, scene);
    }
}
