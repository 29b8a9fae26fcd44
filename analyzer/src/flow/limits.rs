//! Every limit of the evaluator. Past a limit, a value counts as unknown or the method is reported as not analysed.

/// How many expressions one method may evaluate, its helpers and loops included.
const MAX_STEPS: usize = 200_000;
/// After how many steps a helper that was followed before counts as unknown code.
const MAX_REPEATING_STEPS: usize = 10_000;
/// How deep evaluation may recurse.
const MAX_DEPTH: usize = 2_000;
/// How many parts one value may have.
pub(super) const MAX_NODES: usize = 4_096;
/// How many helpers deep the analysis steps.
pub(super) const MAX_CALLS: usize = 32;
/// How many turns a loop may take to settle. Each variable that feeds another adds one.
pub(super) const MAX_TURNS: usize = 16;
/// How many references to references are followed, and how deep the fields of a type are spelt out.
pub(super) const MAX_NESTING: usize = 8;

/// How much work has been done.
#[derive(Default)]
pub(super) struct Budget {
    steps: usize,
    depth: usize,
}

impl Budget {
    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
    }

    pub fn allows_repeats(&self) -> bool {
        self.steps < MAX_REPEATING_STEPS
    }

    /// Ends the evaluation, which is then reported, if a limit `is_passed`. Gives whether it has ended.
    pub fn end_if(&mut self, is_passed: bool) -> bool {
        self.spend(if is_passed { MAX_STEPS } else { 0 });
        self.steps >= MAX_STEPS
    }

    /// Goes one level down, with this many sources made so far. Gives whether work may go on.
    pub fn descend(&mut self, sources: usize) -> bool {
        self.depth += 1;
        !self.end_if(self.depth > MAX_DEPTH || sources >= MAX_STEPS)
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }
}
