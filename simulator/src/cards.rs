//! Gives virtual GPUs the speed of real cards.

use shardable_planner::Card;

use crate::setup::{Setup, Speed};

impl Setup {
    /// Which card each GPU is, which starts the [clock](crate::Report::seconds). The last one also goes for any further
    /// GPUs. They keep their capacities and their compute capabilities.
    pub fn cards(mut self, cards: &[Card]) -> Self {
        let speed = |card: &Card| Speed {
            card: card.to_string(),
            memory: (card.bandwidth() * Card::BANDWIDTH_SHARE) as u64,
            arithmetic: (card.flops() * Card::ARITHMETIC_SHARE) as u64,
            link: card.link() as u64,
        };
        self.speeds = cards.iter().map(speed).collect();
        self
    }
}
