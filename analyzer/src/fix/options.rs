//! What a fix is asked to do.

/// Settings for [`Project::fix`](crate::Project::fix).
#[derive(Clone, Debug, Default)]
pub struct FixOptions {
    ignored: Vec<String>,
    pub(super) sorts_capitals_first: bool,
    pub(super) replaces_linear: bool,
}

impl FixOptions {
    /// Leaves the findings of a lint alone, unless the code needs their fix to compile.
    pub fn ignore(mut self, lint: &str) -> Self {
        self.ignored.push(lint.into());
        self
    }

    /// Sorts imported names as rustfmt does for the edition of this year.
    pub fn edition(mut self, year: u16) -> Self {
        self.sorts_capitals_first = year >= 2024;
        self
    }

    /// Also puts in the linear layer that 8-bit and LoRA need.
    pub fn linear_layers(mut self, enabled: bool) -> Self {
        self.replaces_linear = enabled;
        self
    }

    pub(super) fn ignores(&self, lint: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored == lint)
    }
}
