//! Chooses what the caller of a model does. That is data and not code, so it takes no time to compile.

use fastrand::Rng;

use crate::parts::SIDE;
use crate::views::{BUFFER, Cut};

/// What a model's statements use.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Kinds {
    pub views: bool,
    pub variables: bool,
    pub draws: bool,
}

/// A number in a step picks one of what the caller has at that time, counting round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Calls the model, and reads the results.
    Call {
        flag: bool,
        swaps_inputs: bool,
    },
    /// Computes with the last results and a tensor of the caller's.
    Mix,
    /// Makes a result the next first input.
    Feed(usize),
    /// Writes a result in place.
    WriteResult(usize),
    /// Writes a view in place.
    WriteView(usize),
    /// Reads every view and buffer.
    ReadViews,
    /// Reads the last results again.
    ReadResults,
    /// Takes an optimizer's step on a loss of the last results.
    Train,
    Seed(u64),
    /// Adds noise to the first input.
    Draw,
}

#[derive(Debug)]
pub struct Script {
    pub steps: Vec<Step>,
    /// Whether it only calls a model that has none of the [`Kinds`].
    pub is_plain: bool,
    /// If not, the caller has a `Device::new_cuda` handle.
    pub uses_input_device: bool,
    pub uses_adam: bool,
    /// The caller's views of its buffer. Where two are equal, one is a clone of the other.
    pub cuts: Vec<Cut>,
}

/// As many as [`Caller`](crate::caller::Caller) and a constructor take.
const CUTS: usize = 10;

impl Script {
    pub fn new(seed: u64, kinds: Kinds) -> Self {
        let mut random = Rng::with_seed(seed);
        let is_plain = kinds == Kinds::default() && random.bool();
        let mut cuts = Vec::new();
        for _ in 0..if kinds.views { CUTS } else { 1 } {
            let repeated = cuts.last().copied().filter(|_| random.u8(..6) == 0);
            cuts.push(repeated.unwrap_or_else(|| cut(&mut random)));
        }
        Self {
            steps: if is_plain {
                plain_steps()
            } else {
                steps(&mut random, kinds)
            },
            is_plain,
            uses_input_device: !is_plain && random.bool(),
            uses_adam: random.bool(),
            cuts,
        }
    }

    /// Whether the caller computes with results, or writes them.
    pub fn uses_results(&self) -> bool {
        let uses = |step: &Step| {
            matches!(
                step,
                Step::Mix | Step::Feed(_) | Step::WriteResult(_) | Step::Train
            )
        };
        self.steps.iter().any(uses)
    }
}

fn cut(random: &mut Rng) -> Cut {
    let (start, stride) = match random.u8(..3) {
        0 => (random.usize(..BUFFER / (SIDE * SIDE)) * SIDE * SIDE, SIDE),
        1 => (random.usize(..=BUFFER - SIDE * SIDE), SIDE),
        _ => (
            random.usize(..=SIDE) * 2 * SIDE + random.usize(..3) * SIDE / 2,
            2 * SIDE,
        ),
    };
    Cut {
        start,
        stride,
        is_transposed: random.u8(..4) == 0,
    }
}

/// Down both branches, and with the inputs swapped.
fn plain_steps() -> Vec<Step> {
    let calls = |swaps_inputs| [true, false].map(|flag| Step::Call { flag, swaps_inputs });
    [false, true].map(calls).concat()
}

fn steps(random: &mut Rng, kinds: Kinds) -> Vec<Step> {
    let mut steps = Vec::from_iter(kinds.draws.then(|| Step::Seed(random.u64(..1000))));
    for flag in [true, false, random.bool(), random.bool()] {
        steps.push(Step::Call {
            flag,
            swaps_inputs: false,
        });
        if kinds.variables && random.u8(..4) > 0 {
            steps.push(Step::Train);
        }
        for _ in 0..random.usize(..4) {
            let pick = random.usize(..60);
            let mut choices = vec![
                Step::Mix,
                Step::Feed(pick),
                Step::WriteResult(pick),
                Step::ReadResults,
            ];
            if kinds.views {
                choices.extend([Step::WriteView(pick), Step::ReadViews].repeat(2));
            }
            if kinds.draws {
                choices.extend([Step::Seed(pick as u64), Step::Draw]);
            }
            steps.extend(random.choice(choices));
        }
    }
    steps.extend(kinds.views.then_some(Step::ReadViews));
    steps
}
