//! How the times of calls add up: within a device, and over the devices of a pipeline.

/// The time of some calls on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    /// A streamed unit computes while the next is uploaded, so it counts as the longer of the two.
    pub(super) total: f64,
    /// The longest that any call waits for its weights. One unit is uploaded ahead, so one wait can be saved.
    pub(super) wait: f64,
}

impl Span {
    pub fn new(compute: f64, upload: f64) -> Self {
        Self {
            total: compute.max(upload),
            wait: (upload - compute).max(0.0),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            wait: self.wait.max(other.wait),
        }
    }
}

/// One pass through some units of one device: for a chunk of the prompt, or for a token.
#[derive(Clone, Copy, Default)]
pub(super) struct Pass {
    /// Of one request, and of them all. Requests that are in step share each upload.
    pub(super) one: Span,
    pub(super) all: Span,
    pub(super) uploads: f64,
    /// One copy of the hidden state over the device's link.
    pub(super) copy: f64,
}

impl Pass {
    fn and(self, other: Self) -> Self {
        Self {
            one: self.one.and(other.one),
            all: self.all.and(other.all),
            uploads: self.uploads + other.uploads,
            copy: self.copy.max(other.copy),
        }
    }
}

/// Some units that one device executes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stage {
    pub(super) prefill: Pass,
    pub(super) decode: Pass,
    pub(super) units: usize,
    /// The neighbours that its units have in the model.
    pub(super) neighbours: usize,
    /// The pairs of neighbours that are both in it. Whoever adds stages together counts these.
    pub joins: usize,
    /// Whether it has a tied head that ends the model, and whether it has the unit before that.
    pub(super) has_tied_head: bool,
    pub(super) has_last_but_one: bool,
}

impl Stage {
    pub fn and(&self, other: &Self) -> Self {
        Self {
            prefill: self.prefill.and(other.prefill),
            decode: self.decode.and(other.decode),
            units: self.units + other.units,
            neighbours: self.neighbours + other.neighbours,
            joins: self.joins + other.joins,
            has_tied_head: self.has_tied_head || other.has_tied_head,
            has_last_but_one: self.has_last_but_one || other.has_last_but_one,
        }
    }

    /// Whether a pass comes to it at most once. Otherwise its next chunk waits in the queue behind the end of this one.
    /// A request's return for a tied head alone does not count, since its thread waits and not the GPU.
    pub fn is_one_run(&self) -> bool {
        self.units <= self.joins + 1 + usize::from(self.has_tied_head && !self.has_last_but_one)
    }
}

/// The time of some stages: the parts that add up, and the parts in which the slowest stage rules.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// The first chunk through every stage, and then the other chunks through the slowest.
    pub(super) first_chunk: f64,
    pub(super) other_chunks: f64,
    /// One token through every stage, and a token of each request through the slowest.
    pub(super) token: f64,
    pub(super) round: f64,
}

impl Pace {
    pub fn and(self, other: Self) -> Self {
        Self {
            first_chunk: self.first_chunk + other.first_chunk,
            token: self.token + other.token,
            ..self.behind(other)
        }
    }

    /// This, in a pipeline whose slowest stage is no quicker than that of `other`.
    pub fn behind(self, other: Self) -> Self {
        Self {
            other_chunks: self.other_chunks.max(other.other_chunks),
            round: self.round.max(other.round),
            ..self
        }
    }

    /// The lesser of each part.
    pub fn min(self, other: Self) -> Self {
        Self {
            first_chunk: self.first_chunk.min(other.first_chunk),
            other_chunks: self.other_chunks.min(other.other_chunks),
            token: self.token.min(other.token),
            round: self.round.min(other.round),
        }
    }

    /// Whether no part is slower than that of `other`.
    pub fn covers(self, other: Self) -> bool {
        self.first_chunk <= other.first_chunk
            && self.other_chunks <= other.other_chunks
            && self.token <= other.token
            && self.round <= other.round
    }

    /// The time to read the prompts of all requests.
    pub fn prefill(self) -> f64 {
        self.first_chunk + self.other_chunks
    }

    /// The time for each request to get a token.
    pub fn decode(self) -> f64 {
        self.token.max(self.round)
    }
}
